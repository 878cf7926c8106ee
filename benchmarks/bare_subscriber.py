"""The least that a subscriber can do with a sample: receive it as the daemon does, and parse it.

    python -m benchmarks.bare_subscriber LOOP BROKER TOPIC

LOOP is the package of the daemon's event loop. When it has subscribed, and on each SIGUSR1, it
prints its CPU time and how many messages it has parsed.
"""

import asyncio
import importlib
import signal
import sys
import time

import orjson

from drmon_bus.config.addresses import parse_broker
from drmon_bus.mqtt.access import Access
from drmon_bus.mqtt.connection import Message
from drmon_bus.mqtt.link import Link
from drmon_daemon.ingest.intake import READ_DELAY


async def subscribe(url: str, topic: str) -> None:
    parsed, stop = 0, asyncio.Event()

    def parse(message: Message) -> None:
        nonlocal parsed
        orjson.loads(message.payload)
        parsed += 1

    def tell() -> None:
        print(time.process_time(), parsed, flush=True)

    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGUSR1, tell)
    loop.add_signal_handler(signal.SIGTERM, stop.set)
    # The link is paho as the daemon sets it up, and adds one call to each message.
    access = Access((parse_broker(url),))
    async with Link(
        access, subscriptions=[topic], on_message=parse, on_connect=tell, read_delay=READ_DELAY
    ).open():
        await stop.wait()


if __name__ == "__main__":
    with asyncio.Runner(loop_factory=importlib.import_module(sys.argv[1]).new_event_loop) as runner:
        runner.run(subscribe(*sys.argv[2:]))
