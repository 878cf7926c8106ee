"""What the kernel charges for the files with a sample's figures: kept open, and not parsed."""

import asyncio
import os
import resource
import statistics
import time

from benchmarks.node_jobs import Jobs

_OF_A_CGROUP = {"cpuacct": "cpuacct.usage", "memory": "memory.stat"}


class Floors:
    def __init__(self, jobs: Jobs) -> None:
        self._paths = {
            "proc": [f"/proc/{pid}/{name}" for pid in jobs.pids() for name in ("stat", "io")],
            "cgroup": [f"/proc/{pid}/io" for pid in jobs.pids()]
            + [
                str(folder / _OF_A_CGROUP[controller])
                for job in jobs.by_id.values()
                for controller, folder in job.folders.items()
                if controller in _OF_A_CGROUP
            ],
        }
        self._files: dict[str, list[int]] = {}
        self._times: dict[str, list[float]] = {source: [] for source in self._paths}

    def __enter__(self) -> "Floors":
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        for source, paths in self._paths.items():
            self._files[source] = [os.open(path, os.O_RDONLY) for path in paths]
        # The first read of each allocates its buffer.
        for source in self._files:
            self._read(source)
        return self

    def __exit__(self, *error: object) -> None:
        for files in self._files.values():
            for descriptor in files:
                os.close(descriptor)

    async def run(self) -> None:
        for source, times in self._times.items():
            # An agent, too, comes to its files after a rest.
            await asyncio.sleep(0.2)
            began = time.thread_time()
            self._read(source)
            times.append(time.thread_time() - began)

    def mean(self, source: str) -> float:
        return statistics.mean(self._times[source])

    def _read(self, source: str) -> None:
        for descriptor in self._files[source]:
            os.pread(descriptor, 4096, 0)
