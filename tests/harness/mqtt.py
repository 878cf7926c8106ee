"""Helpers for tests that run a `Link` in their own event loop."""

import asyncio
import contextlib

from tests.harness.waiting import wait_for

CONNACK = b"\x20\x02\x00\x00"


async def until(condition):
    """`wait_for`, with the event loop left running."""
    await asyncio.to_thread(wait_for, condition)


@contextlib.asynccontextmanager
async def connected(link):
    async with link.open():
        await until(link.connected.is_set)
        yield link


@contextlib.asynccontextmanager
async def fake_broker(site, behave, tls=None):
    """Serves the site's MQTT port. `behave(reader, writer)` runs after each client's CONNECT."""

    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            await reader.read(1000)
            await behave(reader, writer)

    async with await asyncio.start_server(serve, site.address, site.mqtt_port, ssl=tls):
        yield
