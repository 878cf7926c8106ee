"""The CPU that `drmon jobs` takes to list 50 jobs, against the start of a bare interpreter."""

import argparse
import asyncio
import os
import re
import resource
import statistics
import subprocess
import sys

from benchmarks import sizes
from benchmarks.results import BenchmarkError, heading, note, row
from benchmarks.rig import PATIENCE, open_rig
from drmon_schemas.api import Page
from drmon_schemas.codec import decode
from drmon_schemas.jobs import JobInfo


def _cpu(*arguments: str) -> tuple[float, str]:
    """Run Python. Return its CPU time in milliseconds, and its output."""
    # An installed drmon has its bytecode, so the first run must be able to write it.
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("DRMON_", "PYTHONDONT"))}
    environment = kept | {"DRMON_CONFIG": os.devnull, "COLUMNS": "160"}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    text = subprocess.check_output([sys.executable, *arguments], env=environment, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return 1000 * (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime), text


async def measure(options: argparse.Namespace) -> None:
    async with open_rig() as rig:
        await rig.start_daemon()
        counts = [f"--tasks={options.jobs}", "--hosts=10", "--waiting=0", "--end-rate=0"]
        serial = [f"--{kind}=0" for kind in sizes.MIX]
        rig.start_simulator([*counts, *serial, "--interval=1"], PATIENCE)

        async def measured() -> list[str]:
            jobs = decode(await rig.get("/api/v1/jobs?limit=1000"), Page[JobInfo]).items
            whole = len(jobs) == options.jobs and all(job.cpu_time is not None for job in jobs)
            return [job.job_id for job in jobs] if whole else []

        await rig.until(measured, "the jobs and their usage")
        url = re.findall(r"serving (\S+)", rig.log("daemon"))[-1]
        ids, listings, bare = await measured(), [], []
        for _ in range(1 + options.rounds):
            cpu, table = _cpu("-m", "drmon", "jobs", "--url", url)
            if sorted(line.split()[0] for line in table.splitlines()[1:]) != sorted(ids):
                raise BenchmarkError(f"the table does not list the daemon's jobs:\n{table}")
            listings.append(cpu)
            bare.append(_cpu("-c", "")[0])
    heading(
        f"drmon jobs with {options.jobs} running jobs; median of {options.rounds}", "python -c ''"
    )
    cpu, baseline = statistics.median(listings[1:]), statistics.median(bare[1:])
    row("CPU", cpu, "ms", baseline=baseline)
    note("each table lists every job that the daemon has")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--jobs", type=int, default=50, help="at most 1,000")
    parser.add_argument("--rounds", type=int, default=11, help="runs to measure")
    asyncio.run(measure(parser.parse_args()))


if __name__ == "__main__":
    main()
