"""Follows how many messages Mosquitto retains."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from benchmarks.rig import Rig
from drmon_bus.mqtt.link import Link

_COUNT = "$SYS/broker/retained messages/count"


@contextlib.asynccontextmanager
async def retained_count(rig: Rig) -> AsyncIterator[Callable[[], Awaitable[int]]]:
    """The count is up to a second old, and includes some 50 topics of Mosquitto's own."""
    payloads: list[bytes] = []

    async def known() -> bool:
        return bool(payloads)

    async def count() -> int:
        await rig.until(known, "Mosquitto's statistics")
        return int(payloads[-1])

    link = Link(rig.access, subscriptions=[_COUNT], on_message=lambda m: payloads.append(m.payload))
    async with link.open():
        yield count
