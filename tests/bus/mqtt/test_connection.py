"""How a link's connection reads, pings and fails, seen through `Link`."""

import asyncio
import gc
import signal
import ssl
import time
import weakref

import pytest

from drmon_bus.mqtt import connection
from drmon_bus.mqtt.connection import Message
from drmon_bus.mqtt.link import Link
from tests.harness.mqtt import CONNACK, connected, fake_broker, until
from tests.harness.secured import Authority

NO_ANSWER = "it took the connection but gave no MQTT answer; check if it needs mqtts://"


def with_tls(site):
    """A client's access, and the broker's certificate and key."""
    authority, brokers = Authority(site.folder), (site.access.brokers[0]._replace(tls=True),)
    access = site.access._replace(brokers=brokers, ca_file=str(authority.pem))
    return access, authority.issue("broker")


async def test_a_flood_in_shared_tls_records_arrives_and_lets_other_tasks_run(site):
    async def flood(reader, writer):
        writer.write(CONNACK + b"\x30\x03\x00\x01a" * 200)
        await reader.read()

    def receive(message):
        time.sleep(0.002)
        turns.append(len(ticks))
        asyncio.get_running_loop().call_soon(ticks.append, None)

    (access, identity), context = with_tls(site), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*identity)
    turns, ticks = [], []
    async with fake_broker(site, flood, context), Link(access, on_message=receive).open():
        await until(lambda: len(turns) == 200)
    assert max(map(turns.count, turns)) < 20


@pytest.mark.parametrize("tls", [False, True])
async def test_delayed_messages_all_arrive_however_few_or_large(site, tls):
    access, config = site.access, ""
    if tls:
        access, identity = with_tls(site)
        config = "certfile {}\nkeyfile {}\nuser root\n".format(*identity)
    site.start_broker(config)
    received, sent = [], []
    link = Link(access, subscriptions=["drmon/#"], on_message=received.append, read_delay=0.05)
    async with connected(link):
        for count, size in ((1, 1), (1, 1), (3, 2**22), (1, 1), (300, 10), (1, 1)):
            batch = [Message(f"drmon/{n}", bytes(size), qos=0) for n in range(count)]
            sent.extend(batch)
            assert await link.publish(*(message._replace(qos=1) for message in batch))
            await until(lambda: len(received) == len(sent))
    assert received == sent


async def test_reading_leaves_no_garbage_for_each_message(site):
    site.start_broker()
    received = asyncio.Queue()
    link = Link(site.access, subscriptions=["drmon/#"], on_message=received.put_nowait)
    async with link.open(), asyncio.timeout(30):
        await link.connected.wait()
        gc.collect()
        gc.disable()
        try:
            await link.publish(*[Message("drmon/a", b"1", qos=0)] * 500)
            for _ in range(500):
                await received.get()
            assert gc.collect() < 500
        finally:
            gc.enable()


async def test_a_lost_connection_is_freed_without_the_garbage_collector(site, request):
    """The daemon freezes long-lived objects, so a cycle would keep each unsent message."""
    broker = site.start_broker()
    async with connected(Link(site.access)) as link:
        client = weakref.ref(link._connection._client)
        gc.disable()
        request.addfinalizer(gc.enable)
        broker.kill()
        await until(lambda: client() is None)


async def test_a_silent_link_pings_the_broker_again_and_again(site, monkeypatch):
    async def answer_pings(reader, writer):
        writer.write(CONNACK)
        while await reader.read(2) == b"\xc0\x00":
            pings.append(writer)
            writer.write(b"\xd0\x00")

    monkeypatch.setattr(connection, "KEEPALIVE", 1)
    pings = []
    async with fake_broker(site, answer_pings), Link(site.access).open():
        await until(lambda: len(pings) >= 2 and pings[-1] is pings[-2])


async def test_a_broker_that_answers_no_ping_is_given_up(site, monkeypatch, caplog):
    async def stay_silent(reader, writer):
        writer.write(CONNACK)
        await reader.read()

    monkeypatch.setattr(connection, "KEEPALIVE", 1)
    async with fake_broker(site, stay_silent), Link(site.access).open():
        await until(lambda: "the connection was lost" in caplog.text)


async def test_a_broker_that_goes_right_after_its_connack_is_tried_again(site, caplog):
    async def accept_and_go(reader, writer):
        visits.append(True)
        writer.write(CONNACK)

    visits = []
    async with fake_broker(site, accept_and_go), Link(site.access).open():
        await until(lambda: len(visits) >= 3)
    gc.collect()
    assert {record.levelname for record in caplog.records} == {"WARNING"}


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b"", NO_ANSWER),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n" * 4, NO_ANSWER),
        (b"\x30\x01\x00", NO_ANSWER),
        (b"\x20\x02\x00\x03", "[code:136] Server unavailable"),
        (b"\x20\x02\x00\x05", "it refused the login; check --password-file or --cert-file"),
    ],
    ids=["nothing", "http", "malformed", "unavailable", "refused"],
)
async def test_an_answer_that_is_no_welcome_is_explained(site, caplog, answer, cause):
    async def answer_and_go(reader, writer):
        writer.write(answer)

    async with fake_broker(site, answer_and_go), Link(site.access).open() as link:
        await until(lambda: link.failures)
        assert not link.connected.is_set()
    assert caplog.messages == [f"waiting for the broker at {site.access.brokers[0]}: {cause}"]


async def test_a_publish_to_a_frozen_broker_times_out_and_the_link_recovers(
    site, monkeypatch, caplog
):
    broker = site.start_broker()
    async with connected(Link(site.access)) as link:
        broker.signal(signal.SIGSTOP)
        with monkeypatch.context() as patch:
            patch.setattr(connection, "ANSWER_TIMEOUT", 0.2)
            # More than the sockets hold, so that not even a DISCONNECT can be written.
            assert not await link.publish(*[Message("drmon/a", bytes(2**20))] * 32)
        assert not link.connected.is_set() and "it stopped answering" in caplog.text
        broker.signal(signal.SIGCONT)
        await until(link.connected.is_set)
        gc.collect()
        assert await link.publish(Message("drmon/a", b"1"))


async def test_puback_in_any_order_confirms_a_publish_only_when_all_have_come(site):
    async def acknowledge_backwards(reader, writer):
        writer.write(CONNACK)
        first, second = [(await reader.readexactly(7))[-2:] for _ in range(2)]
        writer.write(b"\x40\x02" + second + b"\x30\x03\x00\x01a")
        await release.wait()
        writer.write(b"\x40\x02" + first)
        await reader.read()

    release, received = asyncio.Event(), []
    link = Link(site.access, on_message=received.append)
    async with fake_broker(site, acknowledge_backwards), connected(link):
        publishing = asyncio.create_task(link.publish(Message("a", b""), Message("a", b"")))
        await until(lambda: received)
        assert not publishing.done()
        release.set()
        assert await publishing


async def test_an_error_in_on_message_is_logged_with_its_cause(site, caplog):
    site.start_broker()
    connections = []
    link = Link(
        site.access,
        subscriptions=["drmon/#"],
        on_message=lambda message: 1 / 0,
        on_connect=lambda: connections.append(True),
    )
    async with connected(link):
        await link.publish(Message("drmon/a", b"1"))
        await until(lambda: len(connections) == 2)
    assert "ZeroDivisionError" in caplog.text
