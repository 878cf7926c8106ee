"""The share of a node that the host agent takes, with every wake-up counted."""

import asyncio
from argparse import Namespace

from benchmarks import watched_node
from benchmarks.floors import Floors
from benchmarks.namespaces import in_own_namespaces
from benchmarks.node_jobs import running_jobs
from benchmarks.results import heading, note, row
from benchmarks.rig import open_rig
from benchmarks.stand_in_step import NUDGE
from benchmarks.watched_node import WatchedNode, pass_through


async def measure(options: Namespace) -> None:
    with running_jobs(options.jobs, processes=1) as jobs:
        async with open_rig() as rig:
            node = WatchedNode(rig, jobs, options.interval)
            await node.start()
            await node.cycles(options.settle, NUDGE)
            with Floors(jobs) as floors:
                costs = await node.cycles(options.cycles, NUDGE, floors.run, pass_through)
            await node.check()
    heading(
        f"A host agent with {options.jobs} one-process Slurm jobs, every {options.interval:g} s "
        f"for {options.cycles * options.interval:g} s",
        "a bare read of each task's CPU time, memory and I/O; the agent through /proc",
    )
    for source, cost in costs.items():
        share = 100 * cost.cpu_per_cycle / options.interval
        row(f"{source}: share of one core", share, "%")
        row(f"{source}: peak RSS", cost.peak_resident / 1e6, "MB")
        row(f"{source}: children, and their page faults", sum(cost[2:]))
        floor = 100 * floors.mean(source) / options.interval
        row(f"{source}: against its reads alone", share, "%", baseline=floor)
    if "cgroup" in costs:
        cgroup, proc = (1000 * costs[source].cpu_per_cycle for source in ("cgroup", "proc"))
        row("A cycle through cgroups", cgroup, "ms", baseline=proc)
    note("since each sample, every process has run, faulted and written, and another has started")
    node.remarks()


def main() -> None:
    options = watched_node.parser(__doc__, jobs=128, cycles=30).parse_args()
    if options.inside:
        asyncio.run(measure(options))
    else:
        in_own_namespaces("host_share")


if __name__ == "__main__":
    main()
