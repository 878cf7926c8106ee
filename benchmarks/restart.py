"""A loaded daemon and its broker are killed, with a long history in the store, and start again."""

import argparse
import asyncio
import contextlib
import os
import sqlite3
import time

from benchmarks import past_jobs, sizes
from benchmarks.audit import audit
from benchmarks.probe import Probe
from benchmarks.results import BenchmarkError, heading, note, percentile, row
from benchmarks.retained import retained_count
from benchmarks.rig import PATIENCE, TOPICS, Rig, open_rig
from benchmarks.sizes import Size
from drmon.simulate.hosts import host_name
from drmon_bus.mqtt.link import Link
from drmon_daemon.storage.schema import FILE_NAME

GIVE_UP = 150.0


async def _make_history(rig: Rig, options: argparse.Namespace) -> None:
    await asyncio.to_thread(past_jobs.watch, seed := rig.folder / "seed", min(2000, options.jobs))
    await asyncio.to_thread(past_jobs.multiply, rig.state, seed, options.jobs)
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


async def measure(options: argparse.Namespace) -> None:
    size = sizes.chosen(options)
    async with open_rig() as rig:
        await _make_history(rig, options)
        await rig.start_daemon()
        await rig.load(size, PATIENCE)
        stored = (rig.state / FILE_NAME).stat().st_size
        heading(
            f"Restart with {options.jobs:,} finished jobs in the store, and {size}",
            "for events, the restore's time or the broker's own round trip",
        )
        await _restart(rig, size, options.profile)
        # The last sample that a host sent may have gone to the daemon that was killed.
        await rig.hear_every_host(size)
        row("Peak resident memory", (await rig.ask()).peak_memory / 1e6, "MB")
        note(f"the store has {stored / 1e9:.2f} GB, and was not dropped from the page cache")
        note(await audit(rig, await rig.unload(), every_sample=False))


def main() -> None:
    parser = sizes.parser(__doc__, profile=True)
    add = parser.add_argument
    add("--jobs", type=int, default=1_000_000, help="finished jobs in the store")
    options = parser.parse_args()
    asyncio.run(measure(options))


if __name__ == "__main__":
    main()
