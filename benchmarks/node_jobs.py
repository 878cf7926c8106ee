"""Real processes in real v1 cgroups, made beneath the caller's own and laid out as Slurm does."""

import contextlib
import os
import secrets
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks import stand_in_step
from benchmarks.results import BenchmarkError
from drmon_agents.host.kernel.cgroupfs import Mounts
from drmon_schemas.jobs import TaskUsage

CONTROLLERS = ("cpuacct", "memory", "freezer")


class Job(NamedTuple):
    #: The job's first process, then its children.
    processes: list[psutil.Process]
    folders: dict[str, Path]


class Jobs(NamedTuple):
    by_id: dict[str, Job]
    #: By controller, the cgroup above all the jobs. Empty if the machine has no writable v1.
    tops: dict[str, Path]

    def pids(self) -> list[int]:
        return [process.pid for job in self.by_id.values() for process in job.processes]

    def nudge(self, number: int) -> None:
        for job in self.by_id.values():
            os.killpg(job.processes[0].pid, number)

    def written(self) -> int:
        return sum(p.io_counters().write_chars for j in self.by_id.values() for p in j.processes)

    def check(self, tasks: list[TaskUsage], source: str) -> None:
        """Compares a sample that was taken at rest with what psutil and the cgroups say."""
        if sorted(task.job_id for task in tasks) != sorted(self.by_id):
            raise BenchmarkError(f"a sample has {len(tasks)} tasks for {len(self.by_id)} jobs")
        for task in tasks:
            processes, folders = self.by_id[task.job_id]
            counters = [process.io_counters() for process in processes]
            sizes = [process.memory_info() for process in processes]
            cpu = sum(sum(process.cpu_times()[:4]) for process in processes)
            # A forked process shares an unknown part of its parent's pages.
            least, most = sizes[0].rss - sizes[0].shared, sum(size.rss for size in sizes)
            if source == "cgroup":
                cpu = int((folders["cpuacct"] / "cpuacct.usage").read_text()) / 1e9
                words = (folders["memory"] / "memory.stat").read_text().split()
                least = most = int(words[words.index("total_rss") + 1])
            right = (
                task.source == source
                and task.processes == len(processes)
                and task.read_bytes == sum(io.read_chars for io in counters)
                and task.written_bytes == sum(io.write_chars for io in counters)
                and abs((task.cpu_time or 0) - cpu) < 1e-5
                # The kernel keeps its counts of pages in batches.
                and least - 2**19 <= (task.memory or -(2**20)) <= most + 2**19
            )
            if not right:
                raise BenchmarkError(
                    f"expected {source}, {cpu} s, {least} to {most} bytes and {counters}: {task}"
                )


@contextlib.contextmanager
def running_jobs(count: int, processes: int) -> Iterator[Jobs]:
    own = Mounts(Path("/")).folders_of(Path("/proc/self/cgroup").read_bytes())
    usable = all(name in own and os.access(own[name].path, os.W_OK) for name in CONTROLLERS)
    top = f"drmon-bench.{secrets.token_hex(4)}"
    jobs = Jobs({}, {name: Path(own[name].path, top) for name in CONTROLLERS if usable})
    with contextlib.ExitStack() as stack:
        for path in jobs.tops.values():
            stack.callback(_remove, path)
        for number in range(1, count + 1):
            below = f"slurm/uid_{number % 10}/job_{number}/step_batch/task_0"
            folders = {name: path / below for name, path in jobs.tops.items()}
            jobs.by_id[str(number)] = stack.enter_context(_job(number, processes, folders))
        yield jobs


@contextlib.contextmanager
def _job(number: int, processes: int, folders: dict[str, Path]) -> Iterator[Job]:
    for folder in folders.values():
        folder.mkdir(parents=True)
    environment = {
        "FOLDERS": ":".join(map(str, folders.values())),
        "PROCESSES": str(processes),
        "PYTHONHOME": sys.base_prefix,
    }
    with open(stand_in_step.__file__) as script:
        stepd = subprocess.Popen(
            [f"slurmstepd: [{number}.batch]"],
            executable=sys.executable,
            env=environment,
            stdin=script,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
    assert stepd.stdout
    leader = int(stepd.stdout.readline())
    try:
        children = Path(f"/proc/{leader}/task/{leader}/children")
        family = (
            [psutil.Process(int(pid)) for pid in children.read_text().split()]
            if children.exists()
            else psutil.Process(leader).children()
        )
        yield Job([psutil.Process(leader), *family], folders)
    finally:
        os.killpg(leader, signal.SIGKILL)
        stepd.communicate()


def _remove(top: Path) -> None:
    # A cgroup is busy until its last process has finished dying.
    while top.exists():
        for folder, _, _ in os.walk(top, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(folder)
