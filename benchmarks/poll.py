"""A poll of 20,000 unchanged waiting jobs on each lab, against the scheduler's commands alone."""

import argparse
import asyncio
import os
import resource
import statistics
import subprocess
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from unittest import mock
from urllib.parse import quote

from benchmarks.namespaces import INSIDE, in_lab
from benchmarks.results import BenchmarkError, heading, note, row
from benchmarks.rig import PATIENCE, TOPICS, Rig, open_rig
from benchmarks.sizes import CLUSTER
from drmon.api.connection import PAGE_SIZE
from drmon_agents.scheduler import commands, service
from drmon_agents.systems.gridengine import tracker
from drmon_agents.systems.registry import find_system
from drmon_bus.config.settings import SchedulerSettings
from drmon_bus.service.lifecycle import Lifecycle
from drmon_schemas.api import Page
from drmon_schemas.codec import decode
from drmon_schemas.enums import JobState
from drmon_schemas.jobs import JobInfo
from drmon_schemas.topics import Channel, Kind

SYSTEMS = ("gridengine", "slurm")
LAB = {
    "GE_LAB_NODES": "1",
    "SLURM_LAB_CGROUP": "none",
    "SLURM_LAB_CONF": "MaxJobCount=1000000\nSchedulerParameters=defer",
}
HOLDS = {
    "gridengine": (["qhold"], ["qrls"]),
    "slurm": (["scontrol", "hold"], ["scontrol", "release"]),
}
#: The time limit that each job asks for, in seconds.
WALLCLOCK = 3600


class Command(NamedTuple):
    words: list[str]
    env: Mapping[str, str]
    stdin: str | None


class Spent(NamedTuple):
    wall: float
    #: The CPU time of this process and its children, without the scheduler's own server.
    cpu: float

    @classmethod
    def so_far(cls) -> "Spent":
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return cls(time.monotonic(), time.process_time() + children.ru_utime + children.ru_stime)

    def since(self, before: "Spent") -> "Spent":
        return Spent(self.wall - before.wall, self.cpu - before.cpu)


def _run(*words: str, user: str | None = None) -> str:
    return subprocess.run(
        words, user=user, group=user, cwd="/", check=True, capture_output=True
    ).stdout.decode()


def fill_gridengine(count: int) -> set[str]:
    def listed() -> list[str]:
        return [line.split()[0] for line in _run("qstat", "-u", "*").splitlines()[2:]]

    _run("qmod", "-d", "*")
    ids = listed()
    for number in range(len(ids), min(100, count)):
        request = "-N", f"job{number}", "-l", f"h_rt={WALLCLOCK},h_vmem={number + 1}G"
        ids.append(_run("qsub", "-terse", "-b", "y", *request, "true", user="alice").strip())
    # One qresub copies many jobs, far faster than as many qsubs.
    for have in range(len(ids), count, 100):
        _run("qresub", *ids[: min(100, count - have)], user="alice")
    return set(listed())


def fill_slurm(count: int) -> set[str]:
    def listed() -> list[str]:
        return _run("squeue", "-h", "-o", "%i").split()

    def submit(number: int) -> None:
        request = "-J", f"job{number}", "-t", str(WALLCLOCK // 60), "--mem", "100"
        _run("sbatch", "-o", os.devnull, *request, "--wrap", "true")

    _run("scontrol", "update", "PartitionName=batch", "State=DOWN")
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(submit, range(len(listed()), count)))
    return set(listed())


class TimedAgent(service.Agent):
    """The real agent, but it polls only when it is told to."""

    def __init__(self, settings: SchedulerSettings, life: Lifecycle) -> None:
        if not (system := find_system(settings)):
            raise BenchmarkError(f"the agent did not find {settings.scheduler}")
        super().__init__(settings, system.name, system.scheduler, lambda settings: None, life)
        self._turn = asyncio.Semaphore(0)
        self._results: asyncio.Queue[tuple[Spent, str | None]] = asyncio.Queue()
        #: Whether the last poll had anything to report.
        self.news = True

    async def poll(self) -> tuple[Spent, list[Command]]:
        with mock.patch.object(commands, "run", wraps=commands.run) as run:
            self._turn.release()
            self._poll_now.set()
            spent, error = await self._results.get()
        if error:
            raise BenchmarkError(f"a poll failed: {error}")
        return spent, [
            Command([*map(str, call.args)], call.kwargs["env"], call.kwargs.get("stdin"))
            for call in run.call_args_list
        ]

    async def delivered(self) -> bool:
        return not self._uplink.outbox.backlog

    async def _poll(self) -> str | None:
        await self._turn.acquire()
        backlog, before = self._uplink.outbox.backlog, Spent.so_far()
        error = await super()._poll()
        self.news = self._uplink.outbox.backlog > backlog
        self._results.put_nowait((Spent.so_far().since(before), error))
        return error


def _alone(ran: list[Command]) -> Spent:
    before = Spent.so_far()
    for words, env, stdin in ran:
        subprocess.run(words, env=env, input=(stdin or "").encode(), capture_output=True)
    return Spent.so_far().since(before)


async def _sent(rig: Rig, polls: int) -> int:
    """Bytes of topics and payloads so far, once so many polls have each ended with a status."""

    async def all_in() -> bool:
        return rig.output("listener").count(b'"pollOk":true') >= polls

    await rig.until(all_in, "the agent's status")
    return len(rig.output("listener"))


async def _check(rig: Rig, waiting: set[str], held: str) -> None:
    states, query = {}, ""
    while True:
        text = await rig.get(f"/api/v1/jobs?tasks=false&limit={PAGE_SIZE}{query}")
        page = decode(text, Page[JobInfo])
        for job in page.items:
            if not job.current or job.current.wallclock_limit != WALLCLOCK:
                raise BenchmarkError(f"job {job.job_id} lacks its request")
            states[job.job_id] = job.job_state
        if not page.next:
            break
        query = f"&cursor={quote(page.next)}"
    if states != dict.fromkeys(waiting, JobState.QUEUED) | {held: JobState.QUEUED_HELD}:
        raise BenchmarkError(f"the daemon's {len(states)} jobs differ from the {len(waiting)} here")


async def _rounds(rig: Rig, agent: TimedAgent, system: str, waiting: set[str], count: int) -> None:
    # A Grid Engine agent reads the requests of a few hundred new jobs in each poll.
    with mock.patch.object(tracker, "DETAILS_PER_POLL", 5000):
        while agent.news:
            await agent.poll()
            await rig.until(agent.delivered, "the daemon's receipt")
    topic = f"{rig.broker_url}/{TOPICS.all_of(Kind.SCHEDULER, Channel.STATUS).rpartition('/')[0]}/#"
    rig.start("listener", ["mosquitto_sub", "-v", "-L", topic])
    # The first status is the retained one.
    before = await _sent(rig, 1)
    polls, alone = [], []
    for _ in range(count):
        spent, ran = await agent.poll()
        polls.append(spent)
        alone.append(await asyncio.to_thread(_alone, ran))
    sent = await _sent(rig, 1 + count) - before
    held = min(waiting)
    hold, release = HOLDS[system]
    _run(*hold, held)
    await agent.poll()
    _run(*release, held)
    await rig.until(agent.delivered, "the daemon's receipt")
    await _check(rig, waiting, held)
    heading(
        f"A poll of {system}: {len(waiting):,} waiting jobs, nothing changed; median of {count}",
        "the same commands alone, after each poll",
    )
    wall, cpu = map(statistics.median, zip(*polls, strict=True))
    bare_wall, bare_cpu = map(statistics.median, zip(*alone, strict=True))
    row("Time, commands included", wall, "s", baseline=bare_wall)
    row("CPU, without the scheduler's server", cpu, "s", baseline=bare_cpu)
    row("Sent for each poll", sent / count, "B")
    note("the daemon has every job and its request, and the next poll showed a new hold")


async def measure(options: argparse.Namespace) -> None:
    system = options.inside
    waiting = (fill_slurm if system == "slurm" else fill_gridengine)(options.jobs)
    if len(waiting) != options.jobs:
        raise BenchmarkError(f"{system} lists {len(waiting)} jobs of {options.jobs}")
    async with open_rig() as rig, asyncio.TaskGroup() as group:
        await rig.start_daemon()
        settings = SchedulerSettings(
            broker=(rig.broker_url,),
            cluster=CLUSTER,
            state_dir=str(rig.folder / "agent"),
            scheduler=system,
            command_timeout=PATIENCE,
        )
        life = Lifecycle()
        agent = TimedAgent(settings, life)
        group.create_task(agent.run())
        await _rounds(rig, agent, system, waiting, options.rounds)
        life.stop()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--scheduler", choices=SYSTEMS, help="only this one")
    add("--jobs", type=int, default=20_000, help="waiting jobs")
    add("--rounds", type=int, default=7, help="polls to measure")
    add(INSIDE, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        asyncio.run(measure(options))
        return
    for system in [options.scheduler] if options.scheduler else SYSTEMS:
        in_lab("poll", system, LAB)


if __name__ == "__main__":
    main()
