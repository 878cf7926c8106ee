"""The kinds of job.

Each function submits one, and then cancels, suspends or resizes it as needed.
"""

import random
import time
from dataclasses import dataclass, field

from tests.harness.waiting import wait_for

PATIENCE = 240
#: Enough for the report to suggest limits.
RECURRENCES = 5


@dataclass
class Job:
    """A job's script, its random numbers, and the times of the commands that acted on it."""

    name: str
    batch: object
    home: object
    seed: str
    #: The long run has longer waits and more memory.
    scale: int
    host: str | None = "node1"
    #: None while drmon does not poll.
    site: object = None
    ids: list = field(default_factory=list)
    #: For each act, the times before and after its command.
    acts: dict = field(default_factory=dict)
    tasks: int = 0

    def __post_init__(self):
        self.random = random.Random(f"{self.seed} {self.name}")
        self.script, self.gate = self.home / f"{self.name}.sh", self.home / f"{self.name}.go"

    def burn(self):
        return f"burn {self.random.uniform(0.3, 0.6) * self.scale:.2f}"

    def size(self):
        return self.random.randint(60, 100) * self.scale

    def sleep(self):
        """The action that sleeps for longer than the default interval."""
        return f"sleep {self.random.uniform(11, 14 * self.scale):.1f}"

    def submit(self, *lines, times=1, minutes=20, mib=800, ranks=1, tasks=0, at_once=0, more=()):
        options = self.batch.options(self.name, self.host, minutes, mib, ranks, tasks, at_once)
        header = [f"{self.batch.prefix} {option}" for option in (*options, *more)]
        log = f"export WORK_LOG=$PWD/logs/{self.batch.log_name}"
        self.script.write_text("\n".join(["#!/bin/bash", *header, "", log, *lines, ""]))
        self.script.chmod(0o644)
        self.tasks = tasks
        before = time.time()
        self.ids = [self.batch.submit_script(self.script) for _ in range(times)]
        self.acts["submit"] = before, time.time()

    def waits(self):
        """The action that waits for `release`."""
        return f"await {self.gate}"

    def until_waiting(self, count=1):
        """Wait until `count` of the job's programs wait, counted over all attempts and tasks."""
        mark = self.gate.with_suffix(".go.waiting")
        wait_for(lambda: mark.stat().st_size >= count, f"{self.name} to wait", PATIENCE)

    def until_polled(self):
        if self.site:
            self.site.job(self.ids[0], PATIENCE)

    def release(self):
        self.gate.touch()

    def linger(self):
        """Let a state last for longer than the default interval, so that it has a length."""
        time.sleep(self.random.uniform(12, 14 * self.scale))

    def act(self, name, until=None):
        """With `until`, the act lasts until a poll has shown that state."""
        before = time.time()
        getattr(self.batch, name)(self.ids[0])
        if until and self.site:
            self.site.job(self.ids[0], PATIENCE, jobState=until)
        self.acts[name] = before, time.time()

    def step(self, actions, name="work"):
        """A step on Slurm, and a child of the script elsewhere."""
        srun = f"./work run srun --job-name={name} " if self.batch.system == "slurm" else ""
        return f"{srun}./work {actions}"


def short(job):
    job.submit(f"./work hold {job.size()} {job.burn()} sleep 2.5 cache 4")


def brief(job):
    job.submit("./work burn 0.1")


def failing(job):
    job.submit(f"./work hold {job.size()} {job.burn()} {job.sleep()} cache 4 exit 3")


def signalled(job):
    job.submit(f"exec ./work hold {job.size()} {job.burn()} sleep 4 signal 9")


def short_steps(job):
    steps = [job.step(f"hold {job.size()} burn 0.2 cache 2", f"part{i}") for i in range(3)]
    job.submit("./work sleep 4", *steps, f"./work {job.sleep()}")


def failing_step(job):
    job.submit(job.step(f"{job.burn()} sleep 2 exit 7"), job.step(job.sleep()), "true")


def early_spike(job):
    job.submit(f"./work sleep 2 hold {2 * job.size()} free hold 20 {job.burn()} {job.sleep()}")


def page_cache(job):
    job.submit(f"./work hold {job.size()} cache {job.size()} {job.burn()} {job.sleep()}")


def ranks(job):
    job.submit(job.batch.on_each_slot(f"./work hold 40 {job.burn()} {job.sleep()}"), ranks=2)


def nodes(job):
    job.host = None
    job.submit(job.batch.on_each_slot(f"./work hold 40 burn 0.3 {job.sleep()}"), ranks=4)


def cancelled(job):
    """The job is busy when it is killed, so that no sample has all of its CPU time."""
    job.release()
    job.submit(job.step(f"hold {job.size()} sleep 3 burn 0.2 {job.waits()} burn 4 sleep 600"))
    job.until_waiting()
    job.act("cancel")


def out_of_time(job):
    minutes = 1 if job.batch.system == "slurm" else 0.25
    job.submit(f"./work hold {job.size()} {job.burn()} {job.waits()}", minutes=minutes)


def out_of_memory(job):
    job.submit(job.step(f"{job.burn()} hold 20 {job.sleep()} hold 400 sleep 5"), mib=job.size())


def suspended(job):
    job.submit(f"./work hold {job.size()} {job.burn()} sleep 2 {job.waits()} sleep 2", ranks=4)
    job.until_waiting()
    job.act("suspend", until="SUSPENDED")
    job.linger()
    job.act("resume", until="RUNNING")
    job.release()


def resized(job):
    job.host = None
    work = job.batch.on_each_slot("./work hold 30 burn 0.2 sleep 2")
    job.submit(work, f"./work {job.sleep()} {job.waits()} {job.burn()} sleep 6", ranks=4)
    job.until_waiting()
    job.act("shrink")
    job.release()


def requeued(job):
    job.submit(f"./work hold {job.size()} {job.burn()} {job.sleep()} {job.waits()}")
    job.until_waiting()
    job.act("requeue_held")
    job.batch.release(job.ids[0])
    job.until_waiting(2)
    job.release()


def array(job):
    """Two tasks fail, and the last three are cancelled while they wait."""
    first, second = job.random.sample(range(1, 7), 2)
    status = f"$(({job.batch.task_variable} == {first} || {job.batch.task_variable} == {second}))"
    job.submit(f"./work hold 30 burn 0.1 {job.waits()} sleep 2 exit {status}", tasks=9, at_once=3)
    job.until_waiting(3)
    job.until_polled()
    job.batch.cancel_tasks(job.ids[0], 7, 9)
    job.release()


def cancelled_array(job):
    job.submit(f"./work hold 30 burn 0.1 {job.waits()}", tasks=200, at_once=2)
    job.until_waiting(2)
    job.until_polled()
    job.act("cancel")


def steady(job):
    """On Slurm, the job asks for memory by the node, and for several CPUs."""
    more = ["-c 4"] if job.batch.system == "slurm" else []
    job.submit(f"./work hold {job.size()} burn 0.1 {job.sleep()}", times=RECURRENCES, more=more)


def late_spike(job):
    """On Slurm, the job asks for memory by the CPU."""
    asks = {"mib": 0, "more": ["-c 2 --mem-per-cpu=400M"]} if job.batch.system == "slurm" else {}
    job.submit(f"./work hold 20 {job.sleep()} hold {job.size()}", times=RECURRENCES, **asks)


def spike_in_a_step(job):
    lines = "./work sleep 5", job.step(f"hold {job.size()}"), "./work sleep 7"
    job.submit(*lines, times=RECURRENCES)


def shared_memory(job):
    job.submit(f"./work share {job.size() // 4 * 4} 12", times=RECURRENCES)


def step_out_of_memory(job):
    """The script succeeds, but its step needs a fifth more memory than the job has."""
    mib = job.size()
    lines = "./work sleep 5", job.step(f"hold {mib * 6 // 5} sleep 1"), "./work sleep 6", "true"
    job.submit(*lines, times=RECURRENCES, mib=mib)


def midway(job):
    """The job has ended a step, and passed its peak, by the time that drmon starts."""
    later = f"./work hold 30 {job.waits()} {job.sleep()} burn 0.2"
    job.submit(job.step(f"hold {job.size()} {job.burn()}"), later)
    job.until_waiting()
