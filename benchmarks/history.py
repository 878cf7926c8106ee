"""What history costs: bytes on disk, reports, pages, an idle daemon, pruning and an import."""

import argparse
import asyncio
import contextlib
import csv
import random
import sqlite3
import statistics
import sys
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

import orjson

from benchmarks import past_jobs
from benchmarks.past_jobs import DAY
from benchmarks.results import BenchmarkError, heading, note, row
from benchmarks.rig import Rig, open_rig
from benchmarks.sizes import CLUSTER
from drmon_bus.config.settings import DaemonSettings
from drmon_daemon.storage import events
from drmon_daemon.storage.persistence import load_job
from drmon_daemon.storage.retention import Retention
from drmon_daemon.storage.schema import FILE_NAME
from drmon_daemon.storage.store import Store

PAGE = 100
GROUPINGS = ("owner", "account", "name", "machine", "day", "account,owner", "day,account")
#: Each filter, and whether any job passes it. One that none passes must look at every block.
FILTERS = {
    "": True,
    "owner=ada3&state=FAILED": True,
    "machine=sim00007": True,
    "owner=ada3&state=RUNNING": False,
    "account=grant1&qos=low&project=physics&owner=ada": False,
    "name=no-such-job": False,
    "machine=sim00007&account=none": False,
    "search=no-such-job": False,
}


def _used_bytes(store: Store) -> int:
    return (store.pragma("page_count") - store.pragma("freelist_count")) * store.pragma("page_size")


def _sizes(folder: Path, jobs: int, ranks: int) -> None:
    """The baseline is the JSON of the job or the event."""
    with contextlib.closing(Store(folder)) as store:
        empty = _used_bytes(store)
    past_jobs.watch(folder, jobs, ranks)
    with contextlib.closing(Store(folder)) as store, contextlib.closing(store.reader()) as reader:
        log, whole = reader.events(0, 10 * jobs), _used_bytes(store)
        with store.transaction() as db:
            events.clear(db)
        size, stored = _used_bytes(store), list(reader.recent_jobs(0))
    if sum(bool(load_job(body).end and body.cells) for body in stored) != jobs:
        raise BenchmarkError("not every job has ended, with a series")
    plain = statistics.mean(len(body.text) + len(body.cells) for body in stored)
    kind = "serial" if ranks == 1 else f"{ranks}-rank"
    row(f"A finished {kind} job, with its indexes", (size - empty) / jobs, "B", baseline=plain)
    plain = statistics.mean(len(event.body) for event in log)
    row(f"An event of a {kind} job", (whole - size) / len(log), "B", baseline=plain)


async def _cost(rig: Rig, path: str, right: Callable[[Any], bool], rounds: int) -> float:
    """The daemon's median CPU time for a request, in milliseconds."""
    times = []
    for _ in range(rounds):
        before = (await rig.ask()).cpu
        body = await rig.get(f"/api/v1/{path}")
        times.append((await rig.ask()).cpu - before)
        if not right(orjson.loads(body)):
            raise BenchmarkError(f"{path} gave a wrong answer: {body[:500]!r}")
    return 1000 * statistics.median(times)


async def _queries(rig: Rig, jobs: int, rounds: int) -> None:
    # Past a million jobs, the range holds the latest million.
    first = time.time() - 30 * DAY
    with contextlib.closing(sqlite3.connect(rig.state / FILE_NAME)) as db:
        query = "SELECT sum(first_seen >= ?1), sum(kept_from >= ?1) FROM jobs"
        least, most = db.execute(query, [first]).fetchone()

    def adds_up(report: Any) -> bool:
        total, parts = report["total"], [item["slotTime"] or 0 for item in report["items"]]
        whole = report["omitted"] or abs(sum(parts) / total["slotTime"] - 1) < 1e-6
        return bool(whole and least <= total["jobs"] <= most)

    for by in GROUPINGS:
        cost = await _cost(rig, f"report?by={by}&since={first}", adds_up, rounds)
        row(f"30-day report by {by}", cost, "ms")
    note(f"the range holds {most:,} jobs")
    for text, passes in FILTERS.items():

        def is_right(page: Any, passes: bool = passes) -> bool:
            return bool(page["items"]) == passes or (passes and jobs < 100_000)

        cost = await _cost(rig, f"jobs?tasks=false&limit={PAGE}&{text}", is_right, rounds)
        row(f"Page of {PAGE}: {text or 'the newest'}"[:46], cost, "ms")


async def _idle(rig: Rig, seconds: float) -> None:
    before = (await rig.ask()).cpu
    await asyncio.sleep(seconds)
    row("Idle daemon, of a core", 100 * ((await rig.ask()).cpu - before) / seconds, "%")


def _prune(folder: Path, jobs: int) -> None:
    """Shorten the retention, so that the oldest tenth of the jobs, or 100,000 of them, go."""

    def count() -> int:
        return int(store.connection.execute("SELECT count(*) FROM jobs").fetchone()[0])

    with contextlib.closing(Store(folder)) as store:
        query = "SELECT kept_from FROM jobs ORDER BY 1 LIMIT 1 OFFSET ?"
        (cutoff,) = store.connection.execute(query, [min(100_000, jobs // 10)]).fetchone()
        days = (time.time() - cutoff) / DAY
        retention = Retention(DaemonSettings(state_dir=str(folder), history_days=days))
        store.truncate_log()
        had, size, began = count(), store.path.stat().st_size, time.process_time()
        while retention.step(store, 0):
            pass
        cpu, gone = time.process_time() - began, had - count()
        if not gone:
            raise BenchmarkError("nothing was pruned")
        row("Pruning, for each job that it removes", 1e6 * cpu / gone, "µs")
        row("Given back to the disk, for each", (size - store.path.stat().st_size) / gone, "B")


def _write_sacct(path: Path, jobs: int) -> None:
    rng, first = random.Random(1), int(time.time()) - 20 * DAY
    with path.open("w") as file:
        print(
            "JobIDRaw|JobName|User|Account|QOS|Partition|State|ExitCode|Submit|Start|End|Timelimit"
            "|AllocCPUS|AllocTRES|NodeList|TotalCPU",
            file=file,
        )
        for number in range(jobs):
            user, cpus, seconds = rng.randrange(300), rng.choice((1, 1, 4, 32)), rng.randrange(9000)
            submit = first + number * 18 * DAY // jobs
            start = submit + rng.randrange(3600)
            times = (
                time.strftime("%FT%T", time.gmtime(t)) for t in (submit, start, start + seconds)
            )
            print(
                *(number + 1, f"run{rng.randrange(5000)}", f"user{user}", f"grant{user % 60}"),
                *("normal", "batch", rng.choice(["COMPLETED|0:0"] * 9 + ["FAILED|1:0"]), *times),
                *("04:00:00", cpus, f"billing={cpus},cpu={cpus},mem={4 * cpus}G,node=1"),
                *(f"n{rng.randrange(2000)}", time.strftime("%T", time.gmtime(seconds * 0.9))),
                sep="|",
                file=file,
            )


async def _import(jobs: int) -> None:
    """The baseline is a loop that only reads the file and adds up its slot time."""
    async with open_rig() as rig:
        _write_sacct(path := rig.folder / "sacct.txt", jobs)
        began, slot_time = time.monotonic(), 0.0
        with path.open() as file:
            for job in csv.DictReader(file, delimiter="|"):
                start, end = (datetime.fromisoformat(job[key]) for key in ("Start", "End"))
                slot_time += int(job["AllocCPUS"]) * (end - start).total_seconds()
        bare = jobs / (time.monotonic() - began)
        await rig.start_daemon()
        command = [sys.executable, "-m", "drmon", "import", "slurm", path, "--time-zone=UTC"]
        place = ["--broker", rig.broker_url, "--cluster", CLUSTER]
        for name in ("Import", "The same again"):
            began, before = time.monotonic(), (await rig.ask()).cpu
            rig.start("import", [*command, *place, "--state-dir", rig.folder / name])
            await rig.finish("import")
            row(f"{name}, jobs a second", jobs / (time.monotonic() - began), baseline=bare)
            row("  the daemon's CPU for each", 1e6 * ((await rig.ask()).cpu - before) / jobs, "µs")
            total = orjson.loads(await rig.get("/api/v1/report"))["total"]
            if (total["jobs"], total["slotTime"]) != (jobs, slot_time):
                raise BenchmarkError(f"the file has {slot_time} slot seconds, not {total}")
        note("totals agree with the file")


async def measure(options: argparse.Namespace) -> None:
    async with open_rig() as rig:
        heading(f"The store's size, from {options.watched:,} watched jobs", "uncompressed JSON")
        note(past_jobs.VARIETY)
        await asyncio.to_thread(_sizes, seed := rig.folder / "seed", options.watched, 1)
        await asyncio.to_thread(_sizes, rig.folder / "wide", max(1, options.watched // 50), 96)
        await asyncio.to_thread(past_jobs.multiply, rig.state, seed, options.jobs)
        heading(f"The daemon's CPU time with {options.jobs:,} finished jobs")
        note(f"the store has {(rig.state / FILE_NAME).stat().st_size / 1e9:.2f} GB, all cached")
        await rig.start_daemon()
        await _queries(rig, options.jobs, options.rounds)
        await _idle(rig, options.idle)
        row("Peak resident memory", (await rig.ask()).peak_memory / 1e6, "MB")
        await rig.stop("daemon")
        await asyncio.to_thread(_prune, rig.state, options.jobs)
    heading(f"drmon import slurm, of {options.imported:,} jobs", "only reading the file")
    await _import(options.imported)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--jobs", type=int, default=1_000_000, help="finished jobs in the store")
    add("--watched", type=int, default=20_000, help="different jobs, of which those are copies")
    add("--imported", type=int, default=200_000, help="jobs in the imported file")
    add("--rounds", type=int, default=3, help="runs of each request")
    add("--idle", type=float, default=30.0, help="seconds to watch the idle daemon")
    asyncio.run(measure(parser.parse_args()))


if __name__ == "__main__":
    main()
