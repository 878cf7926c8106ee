"""The host agent's CPU for a whole cycle, against prometheus-process-exporter and a bare loop."""

import asyncio
import os
import re
import socket
import statistics
import time
import urllib.request
from argparse import Namespace

from benchmarks import watched_node
from benchmarks.floors import Floors
from benchmarks.namespaces import in_own_namespaces, installed
from benchmarks.node_jobs import running_jobs
from benchmarks.results import BenchmarkError, heading, note, row
from benchmarks.rig import Rig, open_rig
from benchmarks.stand_in_step import CHURN, NUDGE, PAGES
from benchmarks.watched_node import Cost, WatchedNode, cpu_of, pass_through

EXPORTER = "prometheus-process-exporter"
PHASES = (
    (NUDGE, "a few page faults", ()),
    (CHURN, f"at least {PAGES} page faults", ()),
    (NUDGE, "a few page faults, and another process starts", (pass_through,)),
)


def bare_loop(pids: list[int]) -> tuple[int, int]:
    """Ticks and bytes written, from `stat` and `io`: the least that any reader of /proc does."""

    def read(path: str) -> bytes:
        descriptor = os.open(path, os.O_RDONLY)
        text = os.read(descriptor, 4096)
        os.close(descriptor)
        return text

    ticks = written = 0
    for pid in pids:
        fields = read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
        ticks += int(fields[11]) + int(fields[12])
        written += int(read(f"/proc/{pid}/io").split()[3])
    return ticks, written


class Baselines:
    """The exporter and the bare loop, each run once in every cycle of the agents."""

    def __init__(self, rig: Rig, pids: list[int]) -> None:
        self._rig, self._pids = rig, pids
        self.bare: list[float] = []
        self.exporter: list[float] = []
        self._url = ""

    async def start(self) -> None:
        if not (program := installed(EXPORTER)):
            return
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        self._url = f"http://{address}/metrics"
        self._rig.start(EXPORTER, [program, "-procnames", "job", "-web.listen-address", address])
        await self._rig.until(lambda: asyncio.to_thread(self._scrape), "the exporter")

    async def run(self) -> None:
        began = time.thread_time()
        bare_loop(self._pids)
        self.bare.append(time.thread_time() - began)
        if self._url:
            pid = self._rig.processes[EXPORTER].pid
            began = cpu_of(pid)
            page = await asyncio.to_thread(self._scrape)
            self.exporter.append(cpu_of(pid) - began)
            seen = re.search(r'namegroup_num_procs\{groupname="job"\} (\d+)', page)
            if not seen or int(seen[1]) != len(self._pids):
                raise BenchmarkError(f"the exporter did not see all {len(self._pids)} processes")

    def _scrape(self) -> str:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self._url) as response:
            return str(response.read().decode())


def _rows(costs: dict[str, Cost], baselines: Baselines, floors: Floors) -> None:
    proc = 1000 * costs["proc"].cpu_per_cycle
    if baselines.exporter:
        exporter = 1000 * statistics.mean(baselines.exporter)
        row("/proc, against the exporter", proc, "ms", baseline=exporter)
    else:
        note(f"skipped the exporter: the Debian package {EXPORTER} is not installed")
    bare = 1000 * statistics.mean(baselines.bare)
    row("/proc, against the bare loop", proc, "ms", baseline=bare)
    if "cgroup" in costs:
        cgroup = 1000 * costs["cgroup"].cpu_per_cycle
        row("cgroups, against /proc", cgroup, "ms", baseline=proc)
        least = {source: 1000 * floors.mean(source) for source in costs}
        row("their unavoidable reads alone", least["cgroup"], "ms", baseline=least["proc"])


async def measure(options: Namespace) -> None:
    with running_jobs(options.jobs, options.processes) as jobs:
        async with open_rig() as rig:
            node, baselines = WatchedNode(rig, jobs, options.interval), Baselines(rig, jobs.pids())
            await node.start()
            await baselines.start()
            await node.cycles(options.settle, NUDGE)
            heading(
                f"A host agent's cycle: {options.jobs * options.processes:,} processes in "
                f"{options.jobs} Slurm jobs, every {options.interval:g} s",
                f"a scrape of {EXPORTER}; a loop that reads stat and io; the agent through /proc",
            )
            for nudge, what, more in PHASES:
                baselines.bare, baselines.exporter = [], []
                with Floors(jobs) as floors:
                    costs = await node.cycles(
                        options.cycles, nudge, baselines.run, floors.run, *more
                    )
                await node.check()
                note(f"between samples, every process runs, writes and takes {what}:")
                _rows(costs, baselines, floors)
            note("between samples, no process runs:")
            for source, cost in (await node.cycles(options.cycles, None)).items():
                row(f"Through {source}", 1000 * cost.cpu_per_cycle, "ms")
    node.remarks()


def main() -> None:
    parser = watched_node.parser(__doc__, jobs=100)
    parser.add_argument("--processes", type=int, default=10, help="in each job")
    options = parser.parse_args()
    if options.inside:
        asyncio.run(measure(options))
    else:
        in_own_namespaces("host_cycle")


if __name__ == "__main__":
    main()
