"""The CPU of one scrape of /metrics, against prometheus-client's for the same samples."""

import argparse
import asyncio
import gc
import signal
import statistics
import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from benchmarks import sizes
from benchmarks.audit import audit, series
from benchmarks.results import BenchmarkError, heading, note, row
from benchmarks.rig import Rig, open_rig
from drmon_daemon.metrics.families import FAMILIES
from drmon_daemon.metrics.family import Column
from drmon_daemon.metrics.text import Numbers, Writer

#: Gives about 200,000 series.
SCALE = 0.36


class Replay(Collector):
    """A custom collector, the fastest way to use the library, with its values worked out."""

    def __init__(self, page: bytes) -> None:
        self._families = list(text_string_to_metric_families(page.decode()))

    def collect(self) -> Iterator[Metric]:
        for family in self._families:
            metric = Metric(family.name, family.documentation, family.type)
            for sample in family.samples:
                metric.add_sample(sample.name, dict(sample.labels), sample.value)
            yield metric


def library_cost(page: bytes, rounds: int) -> float:
    registry = CollectorRegistry()
    registry.register(Replay(page))
    # The parsed page is this benchmark's, and the library must not pay for collecting it.
    gc.freeze()
    costs = []
    for _ in range(rounds):
        began = time.process_time()
        theirs = generate_latest(registry)
        costs.append(time.process_time() - began)
    if _samples(theirs) != _samples(page):
        raise BenchmarkError("prometheus-client wrote other samples than the daemon")
    return statistics.median(costs)


def writer_cost(page: bytes, rounds: int) -> float:
    """The daemon's part that does what `generate_latest` does: values in, text out."""
    parsed = {s.name: f.samples for f in Replay(page).collect() for s in f.samples[:1]}
    columns = []
    for family in FAMILIES:
        samples = parsed.get(family.name) or parsed.get(f"{family.name}_bucket")
        samples = samples or parsed.get(f"{family.name}_count", [])
        keys = [tuple(s.labels[label] for label in family.labels) for s in samples]
        if family.distribution:
            words = (s.labels.get("le") or s.name.rpartition("_")[2] for s in samples)
            keys = [(*key, word) for key, word in zip(keys, words, strict=True)]
        columns.append((family, Column(keys, [s.value for s in samples])))
    costs, writer = [], Writer()
    # As in the daemon, the first round leaves the labels' text for the others.
    for _ in range(rounds + 1):
        began = time.process_time()
        encoded = [(family, Numbers(column)) for family, column in columns]
        for _, numbers in encoded:
            list(numbers.encode())
        text = b"".join(writer.page(encoded))
        costs.append(time.process_time() - began)
    if _samples(text) != {s for s in _samples(page) if s[0].startswith(b"drmon_")}:
        raise BenchmarkError("the writer alone wrote other samples than the daemon")
    return statistics.median(costs[1:])


def _samples(page: bytes) -> set[tuple[bytes, frozenset[bytes], float]]:
    """A page's samples, in a form that ignores the order of labels and the format of numbers."""
    found = set()
    for line in page.splitlines():
        if not line.startswith(b"#"):
            key, _, value = line.rpartition(b" ")
            name, _, labels = key.partition(b"{")
            found.add((name, frozenset(labels.rstrip(b"}").split(b",")), float(value)))
    return found


async def _quiet_scrape(rig: Rig) -> tuple[float, bytes]:
    """With the simulator paused, the daemon's CPU time is the scrape's."""
    simulator, last = rig.processes["simulator"], await rig.ask()
    simulator.send_signal(signal.SIGSTOP)

    async def idle() -> bool:
        nonlocal last
        await asyncio.sleep(0.1)
        before, last = last, await rig.ask()
        return last.samples == before.samples and last.cpu - before.cpu < 0.01

    await rig.until(idle, "the daemon to rest", pause=0)
    page = await rig.get("/metrics")
    cost = (await rig.ask()).cpu - last.cpu
    simulator.send_signal(signal.SIGCONT)
    return cost, page


async def measure(options: argparse.Namespace) -> None:
    size, scrapes = sizes.chosen(options), []
    async with open_rig() as rig:
        await rig.start_daemon()
        await rig.load(size, (options.rounds + 1) * size.interval)
        first_cost, previous = await _quiet_scrape(rig)
        for _ in range(options.rounds):
            await rig.hear_every_host(size)
            scrapes.append(await _quiet_scrape(rig))
        verdict = await audit(rig, await rig.unload())
    *_, previous, page = previous, *(page for _, page in scrapes)
    changed = len(set(page.splitlines()) - set(previous.splitlines()))
    if not changed:
        raise BenchmarkError("no value changed between two scrapes")
    theirs = library_cost(page, options.rounds)
    heading(
        f"/metrics with {series(page):,} series, {changed:,} of them changed since the last scrape",
        "prometheus-client's generate_latest, given the same samples by a custom collector",
    )
    ours = statistics.median(cost for cost, _ in scrapes)
    what = f"CPU for a scrape, median of {options.rounds}"
    row(what, ours * 1000, "ms", baseline=theirs * 1000)
    writing = writer_cost(page, options.rounds) * 1000
    row("CPU for writing the text alone", writing, "ms", baseline=theirs * 1000)
    row("CPU for the first scrape", first_cost * 1000, "ms", baseline=theirs * 1000)
    note(f"a scrape includes working the values out, and serving {len(page) / 1e6:.1f} MB")
    note(f"the cluster: {size}")
    note(verdict)


def main() -> None:
    parser = sizes.parser(__doc__, SCALE)
    parser.add_argument(
        "--rounds",
        type=int,
        choices=range(1, 100),
        default=5,
        metavar="N",
        help="scrapes to measure",
    )
    asyncio.run(measure(parser.parse_args()))


if __name__ == "__main__":
    main()
