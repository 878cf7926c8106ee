"""The daemon under full load, against a tenth of it; and the time from a record to its event."""

import argparse
import asyncio
import time
from typing import NamedTuple

from benchmarks import sizes
from benchmarks.audit import audit, series, total
from benchmarks.launcher import Reading
from benchmarks.probe import Probe
from benchmarks.results import heading, note, percentile, row
from benchmarks.rig import Rig, open_rig
from benchmarks.sizes import Size
from drmon.simulate.totals import Totals
from drmon_daemon.storage import checkpoints

#: The final backlog is the smallest one in this many of the last seconds.
LAST_SECONDS = 10


class Run(NamedTuple):
    size: Size
    readings: list[Reading]
    scrape_times: list[float]
    series: int
    dropped: float
    probe: Probe
    sent: Totals
    verdict: str

    @property
    def cpu_percent(self) -> float:
        first, last = self.readings[0], self.readings[-1]
        return 100 * (last.cpu - first.cpu) / (last.time - first.time)

    @property
    def backlogs(self) -> list[float]:
        """At each reading: for how many seconds the oldest unapplied sample had been due."""
        rate, began = self.size.sample_rate, self.sent.began
        return [max(0.0, r.time - began - (r.samples + 1) / rate) for r in self.readings]


async def measure(size: Size, duration: float, scrape_every: float, profile: str | None) -> Run:
    async with open_rig() as rig:
        await rig.start_daemon()
        await rig.load(size, duration)
        # The first scrape is not typical: it may fill caches.
        await rig.chunks("/metrics")
        async with Probe(rig).running() as probe:
            async with rig.profiling(profile):
                scraping = asyncio.create_task(_scrape(rig, duration, scrape_every))
                readings = await _watch(rig, duration)
                scrapes = await scraping
                readings.append(await rig.ask("unwatch"))
                probe.halt()
            # A daemon that is behind can answer the probe only once the load is off.
            sent = await rig.unload()
        verdict = await audit(rig, sent)
    pages = [b"".join(chunks) for _, chunks in scrapes]
    dropped = max(total(page, "drmon_series_dropped") for page in pages)
    times = [seconds for seconds, _ in scrapes]
    return Run(size, readings, times, series(pages[-1]), dropped, probe, sent, verdict)


async def _watch(rig: Rig, duration: float) -> list[Reading]:
    readings, collected = [await rig.ask("watch")], False
    while (elapsed := readings[-1].time - readings[0].time) < duration or not collected:
        await asyncio.sleep(min(1.0, duration / 4))
        collect = not collected and elapsed >= duration / 2
        readings.append(await rig.ask("collect" if collect else "read"))
        collected |= collect
    return readings


async def _scrape(rig: Rig, duration: float, every: float) -> list[tuple[float, list[bytes]]]:
    scrapes, began = [], time.monotonic()
    for index in range(max(1, round(duration / every))):
        await asyncio.sleep(began + index * every - time.monotonic())
        asked = time.monotonic()
        chunks = await rig.chunks("/metrics")
        scrapes.append((time.monotonic() - asked, chunks))
        if time.monotonic() - began > duration:
            break
    return scrapes


def report(run: Run, tenth: Run | None, options: argparse.Namespace) -> None:
    last = run.readings[-1]
    small = tenth.readings[-1] if tenth else None
    heading(
        f"Daemon: {run.size}, a scrape every {options.scrape_every:g} s",
        "the same at a tenth of the size" if tenth else "",
    )
    row("CPU, of one core", run.cpu_percent, "%", baseline=tenth.cpu_percent if tenth else None)
    row(
        "Peak resident memory, start-up included",
        last.peak_memory / 1e6,
        "MB",
        baseline=small.peak_memory / 1e6 if small else None,
    )
    row(
        "Longest hold of the event loop",
        last.holds[0].seconds * 1000,
        "ms",
        baseline=small.holds[0].seconds * 1000 if small else None,
    )
    row("A forced full garbage collection", last.collection * 1000, "ms")
    row("Backlog of samples, at the end", min(run.backlogs[-LAST_SECONDS:]), "s")
    row("Backlog of samples, at worst", max(run.backlogs), "s")
    row("Unpublished events, at worst", max(reading.unpublished for reading in run.readings))
    row("Series dropped", run.dropped)
    row("Series", run.series)
    row("Slowest scrape", max(run.scrape_times), "s")
    note(sizes.mix())
    note(run.verdict)
    note(f"resident at the end: {last.memory / 1e6:,.0f} MB")
    note(
        f"the first listing took {run.sent.listing_seconds:.1f} s; the simulator used "
        f"{run.sent.own_cpu_time / run.sent.seconds:.0%} of a core, and was at worst "
        f"{run.sent.most_late:.2f} s late"
    )
    for hold in last.holds:
        note(
            f"held {hold.seconds * 1000:.0f} ms (CPU: loop {hold.loop_cpu * 1000:.0f}, process "
            f"{hold.process_cpu * 1000:.0f}) {hold.where}"
        )
    if options.duration < checkpoints.INTERVAL:
        note(f"a run of under {checkpoints.INTERVAL:g} s may miss the checkpoints")
    if options.profile:
        note(f"the profiler slowed this run; its output is in {options.profile}")

    events, trips = run.probe.to_event, run.probe.round_trips
    heading(
        f"From a record to its event, under that load ({len(events)} records)",
        "the same message through the broker alone",
    )
    for what, share in (("Median", 0.5), ("p99", 0.99), ("Slowest", 1)):
        ours, theirs = (1000 * percentile(times, share) for times in (events, trips))
        row(what, ours, "ms", baseline=theirs)


def main() -> None:
    parser = sizes.parser(__doc__, profile=True)
    add = parser.add_argument
    add("--duration", type=float, default=3 * checkpoints.INTERVAL, help="seconds to measure")
    add("--scrape-every", type=float, default=15.0, help="seconds between scrapes")
    add("--no-baseline", action="store_true", help="leave out the run at a tenth of the size")
    options = parser.parse_args()
    size, timing = sizes.chosen(options), (options.duration, options.scrape_every)
    tenth = None if options.no_baseline else asyncio.run(measure(size.scaled(0.1), *timing, None))
    report(asyncio.run(measure(size, *timing, options.profile)), tenth, options)


if __name__ == "__main__":
    main()
