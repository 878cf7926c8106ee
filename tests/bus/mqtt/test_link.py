import asyncio
import contextlib
import logging
import random
import signal
import sys
import time
from collections import Counter

import pytest

from drmon_bus.mqtt import link as link_module
from drmon_bus.mqtt.connection import Message
from drmon_bus.mqtt.link import MAX_BACKOFF, MIN_BACKOFF, Link, retry_pause
from tests.harness.mqtt import connected, until
from tests.harness.waiting import wait_for

WILL = Message("drmon/status", b"offline", retain=True)


async def test_a_link_waits_for_a_late_broker_and_subscribes_again_after_a_restart(site, caplog):
    received, connections = [], []
    link = Link(
        site.access,
        subscriptions=["drmon/#"],
        on_message=received.append,
        on_connect=lambda: connections.append(link.connected.is_set()),
    )
    async with link.open():
        await until(lambda: "waiting for the broker" in caplog.text)
        assert not await link.publish(Message("drmon/a", b"too early"))
        for round_ in (b"1", b"2"):
            broker = await asyncio.to_thread(site.start_broker)
            await until(link.connected.is_set)
            assert await link.publish(Message("drmon/a", round_))
            await until(lambda sent=round_: received and received[-1].payload == sent)
            broker.kill()
            await until(lambda: not link.connected.is_set())
    assert received == [Message("drmon/a", b"1", qos=0), Message("drmon/a", b"2", qos=0)]
    assert connections == [True, True]
    assert "the connection was lost" in caplog.text
    assert not [record for record in caplog.records if record.exc_info]


@pytest.mark.parametrize(
    ("options", "levels"),
    [({}, {"INFO", "WARNING"}), ({"announce": False}, {"WARNING"}), ({"quiet": True}, set())],
)
async def test_what_a_link_logs_of_a_broker_that_comes_and_goes(site, caplog, options, levels):
    caplog.set_level(logging.INFO, link_module.__name__)
    broker = site.start_broker()
    async with connected(Link(site.access, **options)) as link:
        broker.kill()
        await until(lambda: link.failures)
    assert {r.levelname for r in caplog.records if r.name == link_module.__name__} == levels


async def test_more_messages_than_fit_in_flight_arrive_in_order(site):
    site.start_broker()
    subscriber = site.subscribe("drmon/#")
    async with connected(Link(site.access)) as link:
        assert await link.publish(*(Message("drmon/n", b"%d" % n) for n in range(500)))
    wait_for(lambda: len(subscriber.raw()) >= 500)
    assert subscriber.messages() == list(range(500))


async def test_a_retained_message_is_marked_and_a_removal_is_empty(site):
    site.start_broker()
    site.publish("drmon/kept", b"old", "-r")
    received = []
    link = Link(site.access, subscriptions=["drmon/#"], on_message=received.append)
    async with connected(link):
        await link.publish(Message("drmon/kept", b"", retain=True))
        await until(lambda: len(received) == 2)
    assert received == [
        Message("drmon/kept", b"old", True, 0),
        Message("drmon/kept", b"", False, 0),
    ]


async def test_a_publish_that_the_broker_dies_under_is_reported_as_failed(site):
    broker = site.start_broker()
    async with connected(Link(site.access)) as link:
        broker.signal(signal.SIGSTOP)
        publishing = asyncio.create_task(link.publish(Message("drmon/a", b"1")))
        await asyncio.to_thread(broker.kill)
        assert await publishing is False


async def test_a_refused_login_is_logged_and_is_no_connection(site, caplog):
    site.start_broker("allow_anonymous false\n")
    async with Link(site.access).open() as link:
        await until(lambda: "it refused the login" in caplog.text)
        assert not link.connected.is_set()


def test_ten_thousand_agents_come_back_evenly_over_their_interval(monkeypatch):
    monkeypatch.setattr(link_module, "random", random.Random(1))
    arrivals = Counter(int(retry_pause(MIN_BACKOFF, 10)) for _ in range(10_000))
    assert sorted(arrivals) == list(range(10)) and max(arrivals.values()) < 1200
    assert max(retry_pause(MAX_BACKOFF, 3600) for _ in range(1000)) <= MAX_BACKOFF


async def test_retries_back_off_to_a_limit_and_no_two_are_alike(site, monkeypatch):
    pauses = []

    def skip_pause(backoff, spread):
        pauses.append(retry_pause(backoff, spread))
        return 3600 if len(pauses) == 30 else 0

    monkeypatch.setattr(link_module, "retry_pause", skip_pause)
    async with Link(site.access).open():
        await until(lambda: len(pauses) == 30)
    assert pauses[0] < 0.5 and len(set(pauses)) == 30
    assert all(MAX_BACKOFF / 2 <= pause <= MAX_BACKOFF for pause in pauses[12:])


async def test_links_that_lose_a_broker_together_do_not_return_together(site):
    broker, times = site.start_broker(), []
    async with contextlib.AsyncExitStack() as stack:
        for _ in range(40):
            link = Link(site.access, spread=3, on_connect=lambda: times.append(time.monotonic()))
            await stack.enter_async_context(link.open())
        await until(lambda: len(times) == 40)
        # These calls block the loop, so every link finds the new broker at its first try.
        broker.kill()
        site.start_broker()
        await until(lambda: len(times) == 80)
    assert times[79] - times[40] > 1.5


async def test_the_will_is_published_on_a_clean_exit(site):
    site.start_broker()
    async with connected(Link(site.access, will=WILL)):
        pass
    assert site.subscribe("drmon/#").raw() == [("drmon/status", "offline")]


def test_the_will_is_published_when_the_process_is_killed(site):
    site.start_broker()
    subscriber = site.subscribe("drmon/#")
    script = f"""if True:
        import asyncio
        from drmon_bus.mqtt.access import Access
        from drmon_bus.config.addresses import Address, Broker
        from drmon_bus.mqtt.connection import Message
        from drmon_bus.mqtt.link import Link

        async def main():
            async with Link({site.access!r}, will={WILL!r}).open() as link:
                await link.connected.wait()
                await link.publish(Message("drmon/status", b"online"))
                await asyncio.Event().wait()

        asyncio.run(main())
    """
    client = site.start("client", [sys.executable, "-c", script])
    wait_for(subscriber.raw)
    client.kill()
    wait_for(lambda: [text for _, text in subscriber.raw()] == ["online", "offline"])
