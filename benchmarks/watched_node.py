"""Two real host agents on the same processes: one sees their cgroups, and one only /proc."""

import argparse
import asyncio
import shlex
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks import stand_in_step
from benchmarks.namespaces import INSIDE
from benchmarks.node_jobs import Jobs
from benchmarks.results import note
from benchmarks.rig import TOPICS, Rig
from benchmarks.sizes import CLUSTER
from drmon_agents.host.kernel.cgroupfs import Mounts
from drmon_schemas.codec import decode
from drmon_schemas.delivery import Sample
from drmon_schemas.topics import Channel, Kind, Sender

#: Makes slurmd's spool, which the agent watches on every Slurm node.
_SPOOL = "mount -t tmpfs tmpfs /var/spool && mkdir /var/spool/slurmd"


class Cost(NamedTuple):
    """One agent's cost over a whole number of its cycles."""

    cpu_per_cycle: float
    peak_resident: int
    #: The agent's live children, and the page faults of the children that it reaped meanwhile.
    children: int
    children_faults: int


def parser(description: str | None, jobs: int, cycles: int = 6) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = made.add_argument
    add("--jobs", type=int, default=jobs, help="jobs on the node")
    add("--interval", type=float, default=10.0, help="seconds between samples")
    add("--settle", type=int, default=7, help="cycles to skip: a young task is read more often")
    add("--cycles", type=int, default=cycles, help="cycles to measure; not all do the same work")
    add(INSIDE, help=argparse.SUPPRESS)
    return made


def cpu_of(pid: int) -> float:
    """A process's CPU time to the nanosecond. The clock's id is as from clock_getcpuclockid(3)."""
    return time.clock_gettime(~pid << 3 | 2)


async def pass_through() -> None:
    """Runs a short process. Its pid makes the agents check for new processes."""
    await (await asyncio.create_subprocess_exec("true")).wait()


def _peak_resident(pid: int) -> int:
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])


class WatchedNode:
    def __init__(self, rig: Rig, jobs: Jobs, interval: float) -> None:
        self._rig, self._jobs, self._interval = rig, jobs, interval
        self.sources = ["proc", "cgroup"] if jobs.tops else ["proc"]
        self._written = jobs.written()

    async def start(self) -> None:
        await self._rig.start_daemon()
        points = Mounts(Path("/")).tops
        binds = (
            ["mount", "--bind", str(top), points[n].mount] for n, top in self._jobs.tops.items()
        )
        views = {
            "proc": "mount -t tmpfs tmpfs /sys/fs/cgroup",
            "cgroup": " && ".join(map(shlex.join, binds)),
        }
        for source in self.sources:
            topic = TOPICS.of(Sender(Kind.HOST, source), Channel.USAGE)
            listener = ["mosquitto_sub", "-L", f"{self._rig.broker_url}/{topic}"]
            self._rig.start(f"{source}-samples", listener)
            setup = f"{views[source]} && {_SPOOL}"
            view = ["unshare", "--mount", "sh", "-c", f'{setup} && exec "$@"', "sh"]
            agent = [sys.executable, "-m", "drmon", "agent", "host", "--scheduler", "slurm"]
            place = ["--broker", self._rig.broker_url, "--cluster", CLUSTER, "--name", source]
            own = ["--state-dir", self._rig.folder / source, "--interval", self._interval]
            self._rig.start(source, [*view, *agent, *place, *own])

    async def cycles(
        self, count: int, nudge: int | None, *between: Callable[[], Awaitable[None]]
    ) -> dict[str, Cost]:
        """`nudge` is a signal that makes every process of every job run between any two samples."""
        await self._next_samples()
        before = {source: self._spent(source) for source in self.sources}
        nudging = asyncio.create_task(self._keep_nudging(nudge)) if nudge else None
        for _ in range(count):
            for work in between:
                await work()
            await self._next_samples()
        if nudging:
            nudging.cancel()
        costs = {}
        for source, (cpu, samples, faults) in before.items():
            cpu_now, samples_now, faults_now = self._spent(source)
            pid = self._rig.processes[source].pid
            costs[source] = Cost(
                (cpu_now - cpu) / max(1, samples_now - samples),
                _peak_resident(pid),
                len(psutil.Process(pid).children()),
                faults_now - faults,
            )
        return costs

    async def check(self) -> None:
        async def at_rest() -> bool:
            return self._jobs.written() == self._written

        await self._rig.until(at_rest, "the jobs to write what they were told to", pause=0.2)
        # The next sample may have been begun already.
        await self._next_samples()
        await self._next_samples()
        for source in self.sources:
            last = self._rig.output(f"{source}-samples").split(b"\n")[-2]
            self._jobs.check(decode(last, Sample).tasks, source)

    def remarks(self) -> None:
        note("each task's processes, CPU time, memory and I/O agree with psutil and the cgroups")
        if "cgroup" not in self.sources:
            note("skipped the cgroups: this needs writable v1 cpuacct, memory and freezer")

    async def _keep_nudging(self, number: int) -> None:
        while True:
            self._jobs.nudge(number)
            self._written += len(self._jobs.pids()) * stand_in_step.BYTES
            await asyncio.sleep(self._interval / 3)

    def _count(self, source: str) -> int:
        return self._rig.output(f"{source}-samples").count(b"\n")

    def _spent(self, source: str) -> tuple[float, int, int]:
        pid = self._rig.processes[source].pid
        stat = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return cpu_of(pid), self._count(source), int(stat[8])

    async def _next_samples(self) -> None:
        before = {source: self._count(source) for source in self.sources}

        async def arrived() -> bool:
            return all(self._count(source) > count for source, count in before.items())

        await self._rig.until(arrived, "a sample from each agent", pause=self._interval / 20)
