"""Whether memory, series and retained topics level off while jobs come and go."""

import argparse
import asyncio
import contextlib
import statistics
import time
from itertools import pairwise
from typing import NamedTuple

from benchmarks import sizes
from benchmarks.audit import audit, series, total
from benchmarks.launcher import Reading
from benchmarks.results import heading, note, row
from benchmarks.retained import retained_count
from benchmarks.rig import open_rig
from drmon_daemon.state.job_index import EVICT_AFTER

#: The last of this many parts of the run is compared with the one before it. Growth of up to 2%
#: is noise; retained topics that were never cleared would grow by 3%.
PARTS = 5
LINES = 20


class Point(NamedTuple):
    megabytes: float
    series: int
    retained: int
    dropped: float


async def measure(options: argparse.Namespace) -> None:
    size, points, readings = sizes.chosen(options), [], list[Reading]()
    count = max(PARTS, round(options.duration / options.scrape_every))
    part = count // PARTS
    print(f"\nChurn for {options.duration:g} s: {size}")
    note(f"{'seconds':>8} {'MB':>8} {'series':>10} {'retained':>10} {'dropped':>10}")
    async with (
        open_rig() as rig,
        retained_count(rig) as retained,
        contextlib.AsyncExitStack() as last_part,
    ):
        await rig.start_daemon()
        await rig.load(size, options.duration)
        began = time.monotonic()
        for index in range(1, count + 1):
            await asyncio.sleep(began + options.duration * index / count - time.monotonic())
            readings.append(await rig.ask())
            if index == count - part:
                await last_part.enter_async_context(rig.profiling(options.profile))
            memory, page = readings[-1].memory, await rig.get("/metrics")
            dropped = total(page, "drmon_series_dropped")
            points.append(point := Point(memory / 1e6, series(page), await retained(), dropped))
            if index % max(1, count // LINES) == 0:
                figures = "{:>8,.0f} {:>8,.0f} {:>10,} {:>10,} {:>10,.0f}"
                note(figures.format(time.monotonic() - began, *point))
        await last_part.aclose()
        peak = (await rig.ask()).peak_memory
        verdict = await audit(rig, await rig.unload())
    heading(f"Medians of the last 1/{PARTS} of that run", f"the 1/{PARTS} before it")
    names = (("Resident memory", "MB"), ("Series", ""), ("Retained topics", ""))
    for column, (what, unit) in enumerate(names):
        values = [point[column] for point in points]
        last, before = (statistics.median(v) for v in (values[-part:], values[-2 * part : -part]))
        row(what, last, unit, baseline=before)
    ends = readings[-1], readings[-1 - part], readings[-1 - 2 * part]
    last, before = (100 * (b.cpu - a.cpu) / (b.time - a.time) for b, a in pairwise(ends))
    row("CPU, of one core (the mean)", last, "%", baseline=before)
    row("Peak resident memory, start-up included", peak / 1e6, "MB")
    row("Series dropped, at worst", max(point.dropped for point in points))
    note(sizes.mix())
    note(verdict)
    if options.duration * (PARTS - 2) / PARTS < EVICT_AFTER:
        note(f"too short to level off: the daemon keeps an ended job for {EVICT_AFTER:g} s")


def main() -> None:
    parser = sizes.parser(__doc__, profile=True)
    parser.add_argument("--duration", type=float, default=1200.0, help="seconds of churn")
    parser.add_argument("--scrape-every", type=float, default=15.0, help="seconds between scrapes")
    asyncio.run(measure(parser.parse_args()))


if __name__ == "__main__":
    main()
