"""From a job's line in Grid Engine's accounting file to its event, with polls far apart."""

import argparse
import asyncio
import os
import statistics
import subprocess
import sys
from pathlib import Path

import orjson

from benchmarks.namespaces import INSIDE, in_lab
from benchmarks.results import BenchmarkError, heading, note, row
from benchmarks.rig import Rig, open_rig
from benchmarks.sizes import CLUSTER


async def _submit(status: int) -> str:
    flags = ["-terse", "-b", "y", "-o", os.devnull, "-j", "y"]
    command = ["qsub", *flags, "exit", str(status)]
    done = await asyncio.to_thread(
        subprocess.run,
        command,
        user="alice",
        group="alice",
        cwd="/",
        check=True,
        capture_output=True,
    )
    return done.stdout.decode().strip()


def _accounted_at(accounting: Path, job_id: str) -> float | None:
    """The file's mtime, which a late read cannot move. No other job runs that could add a line."""
    lines = (line.split(":") for line in accounting.read_text().splitlines())
    return accounting.stat().st_mtime if any(f[5:6] == [job_id] for f in lines) else None


async def _delay(rig: Rig, accounting: Path, status: int) -> float:
    job_id = await _submit(status)

    ends = []

    async def announced() -> bool:
        for line in rig.output("listener").split(b"\n")[:-1]:
            stamp, _, payload = line.partition(b" ")
            job = orjson.loads(payload).get("job", {}) if payload else {}
            if job.get("jobId") == job_id and job["jobState"] in ("DONE", "FAILED"):
                ends.append((float(stamp), job["jobState"], job["exitStatus"]))
        return bool(ends)

    await rig.until(announced, f"the end of job {job_id}")
    if ends[0][1:] != ("FAILED" if status else "DONE", status):
        raise BenchmarkError(f"job {job_id} exited with {status}, but its event says {ends[0][1:]}")
    if not (written := _accounted_at(accounting, job_id)):
        raise BenchmarkError(f"job {job_id} has an event for its end, but no accounting line")
    return ends[0][0] - written


async def measure(options: argparse.Namespace) -> None:
    accounting = Path(os.environ["SGE_ROOT"], os.environ["SGE_CELL"], "common/accounting")
    async with open_rig() as rig:
        await rig.start_daemon()
        topics = f"{rig.broker_url}/drmon/v1/{CLUSTER}/#"
        rig.start("listener", ["mosquitto_sub", "-F", "%U %p", "-L", topics])
        agent = [sys.executable, "-m", "drmon", "agent", "scheduler", "--scheduler", "gridengine"]
        place = ["--broker", rig.broker_url, "--cluster", CLUSTER]
        own = ["--state-dir", rig.folder / "agent", "--interval", options.interval]
        rig.start("agent", [*agent, *place, *own])

        async def polled() -> bool:
            return b'"pollOk":true' in rig.output("listener")

        await rig.until(polled, "the first poll")
        delays = [await _delay(rig, accounting, status) for status in range(options.jobs)]
    heading(
        f"From a line in the accounting file to the event at a subscriber: {options.jobs} jobs",
        "the poll interval",
    )
    row("Median", statistics.median(delays), "s")
    row("Longest", max(delays), "s", baseline=options.interval)
    note("each event has the job's state and exit status")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--jobs", type=int, default=20, choices=range(1, 99), metavar="N", help="one at a time")
    add("--interval", type=float, default=600.0, help="seconds between polls")
    add(INSIDE, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        asyncio.run(measure(options))
    else:
        in_lab("job_end", "gridengine", {"GE_LAB_NODES": "1"})


if __name__ == "__main__":
    main()
