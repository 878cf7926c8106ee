"""A loaded daemon and its broker are killed, with a long history in the store, and start again."""

import argparse
import asyncio
import contextlib
import os
import sqlite3
import statistics
import time
from collections.abc import Callable
from typing import Any

import orjson

from benchmarks import history, sizes
from benchmarks.audit import audit
from benchmarks.probe import Probe
from benchmarks.results import BenchmarkError, heading, note, percentile, row
from benchmarks.retained import retained_count
from benchmarks.rig import PATIENCE, TOPICS, Rig, open_rig
from benchmarks.sizes import Size
from drmon.simulate.hosts import host_name
from drmon_bus.mqtt.link import Link
from drmon_daemon.storage.schema import FILE_NAME

PAGE = 100
GIVE_UP = 150.0
#: A small, fast cluster whose ended jobs become the history.
SEED_FLAGS = ["--tasks=500", "--parallel=0.6", "--end-rate=60", "--waiting=0", "--interval=0.5"]


async def _make_history(rig: Rig, size: Size, options: argparse.Namespace) -> None:
    async with open_rig() as seed:
        await seed.start_daemon()
        seed.start_simulator([*SEED_FLAGS, f"--hosts={min(200, size.hosts)}"], options.seed_seconds)
        await seed.finish("simulator")
        await seed.stop("daemon")
        await asyncio.to_thread(history.fill, rig.state, seed.state, options.jobs)
    # Otherwise the daemon's first commit would wait for the whole store to reach the disk.
    with (rig.state / FILE_NAME).open("rb") as file:
        os.fsync(file.fileno())


def _lasting_topics(rig: Rig) -> set[str]:
    with contextlib.closing(sqlite3.connect(rig.state / FILE_NAME)) as db:
        query = "SELECT topic FROM topics WHERE body IS NOT NULL AND expires IS NULL"
        return {topic for (topic,) in db.execute(query)}


async def _restart(rig: Rig, size: Size, profile: str | None) -> None:
    rig.kill("daemon")
    rig.kill("mosquitto")
    await rig.start_broker()
    missing = _lasting_topics(rig) | {TOPICS.machine(host_name(n + 1)) for n in range(size.hosts)}
    expected = len(missing)
    filters = [TOPICS.all_job_states, TOPICS.all_machines]
    link = Link(rig.access, subscriptions=filters, on_message=lambda m: missing.discard(m.topic))

    async def restored() -> bool:
        if missing and time.monotonic() > began + GIVE_UP:
            raise BenchmarkError(f"{len(missing):,} topics are not restored, as {min(missing)}")
        return not missing

    async with link.open(), retained_count(rig) as retained:
        await link.connected.wait()
        began = time.monotonic()
        await rig.start_daemon()
        ready, at_ready = time.monotonic() - began, await rig.ask()
        async with Probe(rig).running() as probe, rig.profiling(profile):
            await rig.until(restored, "the retained topics")
            restoring = time.monotonic() - began

        async def kept() -> bool:
            return await retained() >= expected

        await rig.until(kept, "the broker to retain what it was sent")
    row("Ready", ready, "s")
    row("CPU until ready", at_ready.cpu, "s")
    row(f"{expected:,} retained topics restored", restoring, "s")
    waits = probe.to_event
    # An event that was queued behind the restore would wait for nearly all of it.
    row("Slowest live event, against the restore", max(waits), "s", baseline=restoring - ready)
    row(
        "Median live event meanwhile",
        1000 * percentile(waits, 0.5),
        "ms",
        baseline=1000 * percentile(probe.round_trips, 0.5),
    )


async def _time(rig: Rig, path: str, right: Callable[[Any], bool], rounds: int) -> float:
    """The median, in milliseconds."""
    times = []
    for _ in range(rounds):
        began = time.monotonic()
        body = await rig.get(f"/api/v1/{path}")
        times.append(time.monotonic() - began)
        if not right(orjson.loads(body)):
            raise BenchmarkError(f"{path} gave a wrong answer: {body[:500]!r}")
    return 1000 * statistics.median(times)


async def _query(rig: Rig, jobs: int) -> None:
    def ids(page: Any) -> list[str]:
        return [job["jobId"] for job in page["items"]]

    def is_full(page: Any) -> bool:
        return len(ids(page)) == PAGE and all(job["finishTime"] for job in page["items"])

    middle, midtime = jobs // 2, time.time() - history.SPAN / 2
    older = [str(n) for n in range(middle - 1, middle - 1 - PAGE, -1)]
    ended = f"jobs?state=DONE,FAILED&tasks=false&limit={PAGE}"
    pages: dict[str, tuple[str, Callable[[Any], bool]]] = {
        "the newest": (ended, is_full),
        "by cursor": (f"{ended}&cursor={middle}", lambda page: ids(page) == older),
        "by time": (f"{ended}&finishedBefore={midtime:.0f}", is_full),
    }
    for name, (path, right) in pages.items():
        row(f"A page of {PAGE} ended jobs: {name}", await _time(rig, path, right, 5), "ms")
    search = await _time(rig, f"{ended}&search=no-such-job", lambda page: not ids(page), 1)
    row("A search of all history that finds nothing", search, "ms")
    report = await _time(rig, "report", lambda made: made["total"]["jobs"] >= jobs, 1)
    row("A 30-day report, over all of it", report, "ms")


async def measure(options: argparse.Namespace) -> None:
    size = sizes.chosen(options)
    async with open_rig() as rig:
        await _make_history(rig, size, options)
        await rig.start_daemon()
        await rig.load(size, PATIENCE)
        stored = (rig.state / FILE_NAME).stat().st_size
        heading(
            f"Restart with {options.jobs:,} finished jobs in the store, and {size}",
            "for events, the restore's time or the broker's own round trip",
        )
        await _restart(rig, size, options.profile)
        await _query(rig, options.jobs)
        # The last sample that a host sent may have gone to the daemon that was killed.
        await rig.hear_every_host(size)
        row("Peak resident memory", (await rig.ask()).peak_memory / 1e6, "MB")
        note(f"the store has {stored / 1e9:.2f} GB, and was not dropped from the page cache")
        note(await audit(rig, await rig.unload(), every_sample=False))


def main() -> None:
    parser = sizes.parser(__doc__, profile=True)
    add = parser.add_argument
    add("--jobs", type=int, default=1_000_000, help="finished jobs in the store")
    add("--seed-seconds", type=float, default=10.0, help="how long to make the jobs to copy")
    options = parser.parse_args()
    if options.jobs < 3 * PAGE:
        parser.error(f"--jobs must be at least {3 * PAGE}")
    asyncio.run(measure(options))


if __name__ == "__main__":
    main()
