"""The embedded broker, with Mosquitto's clients and drmon's own link."""

import asyncio
import contextlib
import gc
import socket

import pytest

from drmon.standalone.broker import embedded_broker
from drmon.standalone.clients import Clients
from drmon_bus.mqtt.connection import Message
from drmon_bus.mqtt.link import Link
from drmon_schemas.topics import Topics
from tests.harness.waiting import wait_for


async def until(condition):
    await asyncio.to_thread(wait_for, condition)


def broker_on(site):
    """The tests connect as the broker's own user, so no daemon's rules are needed."""
    clients = Clients(Topics("default"), "", asyncio.Future)
    return embedded_broker(socket.create_server(("127.0.0.1", site.mqtt_port)), clients)


@contextlib.asynccontextmanager
async def client(site, *filters):
    received = []
    link = Link(site.access, subscriptions=filters, on_message=received.append)
    async with link.open():
        await until(link.connected.is_set)
        yield link, received


@pytest.fixture(autouse=True)
def _nothing_is_logged(caplog):
    yield
    gc.collect()
    assert [r.getMessage() for r in caplog.get_records("call") + caplog.records] == []


async def test_retained_topics_are_replayed_replaced_and_removed(site):
    async with broker_on(site), client(site) as (link, _):
        live = await asyncio.to_thread(site.subscribe, "drmon/+/state")
        sent = [("a", b"1"), ("b", b"2"), ("a", b"3"), ("b", b"")]
        assert await link.publish(*(Message(f"drmon/{t}/state", p, True) for t, p in sent))
        await until(lambda: len(live.raw()) == 4)
        assert live.messages() == [1, 2, 3, None]
        late = await asyncio.to_thread(site.subscribe, "drmon/+/state")
        assert late.raw() == [("drmon/a/state", "3")]


async def test_a_client_gets_only_what_it_subscribed_to(site):
    async with broker_on(site), client(site, "drmon/theirs") as (link, theirs):
        await link.publish(Message("drmon/theirs", b"1", retain=True))
        await until(lambda: theirs)
        async with client(site, "drmon/mine") as (_, mine):
            await link.publish(Message("drmon/mine", b"2"))
            await until(lambda: mine)
    assert mine == [Message("drmon/mine", b"2", qos=0)]


async def test_a_burst_and_a_large_message_arrive_whole_and_in_order(site):
    payloads = [b"%d" % n for n in range(500)] + [b"x" * 1_000_000]
    async with broker_on(site), client(site, "drmon/n") as (_, received):
        async with client(site) as (link, _):
            assert await link.publish(*(Message("drmon/n", payload) for payload in payloads))
        await until(lambda: len(received) >= len(payloads))
    assert [message.payload for message in received] == payloads


@pytest.mark.parametrize("text", [b"", b"GET / HTTP/1.1\r\n\r\n", b"\x10\x20\x00", b"\xff" * 9])
async def test_a_client_that_does_not_speak_mqtt_does_no_harm(site, text):
    async with broker_on(site):
        reader, writer = await asyncio.open_connection("127.0.0.1", site.mqtt_port)
        writer.write(text)
        writer.write_eof()
        await reader.read()
        writer.close()
        async with client(site, "drmon/a") as (link, received):
            await link.publish(Message("drmon/a", b"1"))
            await until(lambda: received == [Message("drmon/a", b"1", qos=0)])


async def test_it_stops_with_clients_attached_and_leaves_no_task(site):
    before = asyncio.all_tasks()
    async with broker_on(site):
        reader, writer = await asyncio.open_connection("127.0.0.1", site.mqtt_port)
        await asyncio.to_thread(site.subscribe, "drmon/#")
    assert await reader.read() == b""
    writer.close()
    assert asyncio.all_tasks() == before
