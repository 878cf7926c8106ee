"""The daemon's CPU for each ten-task sample, against a subscriber that only parses it."""

import argparse
import asyncio
import signal
import sys

from benchmarks import sizes
from benchmarks.audit import audit
from benchmarks.results import BenchmarkError, heading, note, row
from benchmarks.rig import TOPICS, Rig, open_rig
from drmon_daemon.storage import checkpoints
from drmon_schemas.topics import Channel, Kind

ALL_SERIAL = [f"--{kind}=0" for kind in sizes.MIX]


async def _lines(rig: Rig, count: int) -> list[str]:
    async def printed() -> bool:
        return rig.output("subscriber").count(b"\n") >= count

    await rig.until(printed, "the bare subscriber")
    return rig.output("subscriber").decode().splitlines()


async def _ask_subscriber(rig: Rig) -> tuple[float, int]:
    before = len(await _lines(rig, 1))
    rig.processes["subscriber"].send_signal(signal.SIGUSR1)
    cpu, parsed = (await _lines(rig, before + 1))[-1].split()
    return float(cpu), int(parsed)


async def measure(options: argparse.Namespace) -> None:
    size = sizes.chosen(options)._replace(waiting=0, end_rate=0)
    async with open_rig() as rig:
        await rig.start_daemon()
        loop, topic = (await rig.ask()).loop, TOPICS.all_of(Kind.HOST, Channel.USAGE)
        bare = [sys.executable, "-m", "benchmarks.bare_subscriber", loop, rig.broker_url, topic]
        rig.start("subscriber", bare)
        await _lines(rig, 1)
        await rig.load(size, options.duration, ALL_SERIAL if options.serial else [])
        first, (bare_cpu, bare_count) = await rig.ask(), await _ask_subscriber(rig)
        async with rig.profiling(options.profile):
            await asyncio.sleep(options.duration)
        last, (bare_cpu_after, bare_count_after) = await rig.ask(), await _ask_subscriber(rig)
        sent = await rig.unload()
        verdict = await audit(rig, sent)
        if (parsed := (await _ask_subscriber(rig))[1]) != sent.samples:
            raise BenchmarkError(f"the bare subscriber had {parsed} of {sent.samples} samples")
    samples = last.samples - first.samples
    if not samples or bare_count_after == bare_count:
        raise BenchmarkError("nothing was measured; make the run longer")
    heading(
        f"Ingest through Mosquitto: {size.sample_rate:,.0f} samples a second from "
        f"{size.hosts:,} hosts, {sent.running_tasks / size.hosts:.1f} tasks in each",
        f"paho on {loop} and orjson.loads, given the same messages at the same time",
    )
    row(
        "CPU for each sample",
        1e6 * (last.cpu - first.cpu) / samples,
        "us",
        baseline=1e6 * (bare_cpu_after - bare_cpu) / (bare_count_after - bare_count),
    )
    row("Samples applied each second", samples / (last.time - first.time))
    note("job mix: every task is a serial job" if options.serial else sizes.mix())
    note(verdict)
    if options.duration < checkpoints.INTERVAL:
        note(f"a run of under {checkpoints.INTERVAL:g} s may miss the checkpoints")


def main() -> None:
    parser = sizes.parser(__doc__, profile=True)
    add = parser.add_argument
    add("--duration", type=float, default=3 * checkpoints.INTERVAL, help="seconds to measure")
    add("--serial", action="store_true", help="make every task a job of its own")
    asyncio.run(measure(parser.parse_args()))


if __name__ == "__main__":
    main()
