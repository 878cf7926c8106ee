"""An agent's delivery through a real broker. The test plays the daemon."""

import asyncio

from drmon_agents.delivery import uplink as uplink_module
from drmon_agents.delivery.uplink import Uplink
from drmon_bus.config.settings import HostSettings
from drmon_schemas.codec import encode
from drmon_schemas.delivery import Ping, Receipt, Status
from drmon_schemas.topics import Kind, Sender
from tests.harness.reports import waiting
from tests.harness.waiting import wait_for


def uplink_of(site):
    settings = HostSettings(broker=(site.broker_url,), interval=0.1, state_dir=str(site.folder))
    return Uplink(settings, Sender(Kind.HOST, "n"))


async def until(condition):
    return await asyncio.to_thread(wait_for, condition)


async def test_records_are_resent_until_a_receipt_for_their_stream_covers_them(site, monkeypatch):
    monkeypatch.setattr(uplink_module, "FIRST_RESEND", 0.1)
    monkeypatch.setattr(uplink_module, "LAST_RESEND", 0.1)

    def batches():
        return [(b["first"], len(b["records"])) for b in wire.messages("/records")]

    def receipt(stream, through):
        body = encode(Receipt(store_id="s", stream=stream, through=through))
        site.publish("drmon/v1/default/receipts/hosts/n", body)

    async with uplink_of(site).open() as uplink:
        uplink.record([waiting("1"), waiting("2")])
        site.start_broker()
        wire = site.subscribe("drmon/#")
        receipt("another", 2)
        site.publish("drmon/v1/default/receipts/hosts/n", b"nonsense")
        seen = len(batches())
        await until(lambda: batches()[seen:][:3] == [(1, 2)] * 3)

        receipt(uplink.outbox.stream, 1)
        await until(lambda: batches()[-1] == (2, 1))
        # A receipt cannot cover records that have not been written yet.
        receipt(uplink.outbox.stream, 99)
        await until(lambda: uplink.outbox.backlog == 0)
        uplink.record([waiting("3")])
        await until(lambda: batches()[-2:] == [(3, 1)] * 2)


async def test_the_late_will_of_an_earlier_process_is_overwritten(site):
    site.start_broker()
    wire = site.subscribe("drmon/#")

    def statuses():
        return [status["online"] for status in wire.messages("/status")]

    async with uplink_of(site).open():
        await until(lambda: statuses() == [True])
        site.publish("drmon/v1/default/hosts/n/status", encode(Status(online=False)), "--retain")
        await until(lambda: statuses() == [True, False, True])
    assert [status["online"] for status in site.subscribe("drmon/#").messages()] == [False]


async def test_resends_are_quick_again_once_the_daemon_is_back(site, monkeypatch):
    monkeypatch.setattr(uplink_module, "FIRST_RESEND", 0.01)
    site.start_broker()
    wire = site.subscribe("drmon/#")
    async with uplink_of(site).open() as uplink:
        uplink.record([waiting("1")])
        await until(lambda: len(wire.messages("/records")) >= 8)
        site.publish("drmon/v1/default/daemon/status", encode(Status(online=True)))
        # At the old pace, these would take over five minutes.
        await until(lambda: len(wire.messages("/records")) >= 16)


async def test_sample_numbers_rise_across_a_restart(site):
    site.start_broker()
    wire = site.subscribe("drmon/#")
    for run in (1, 2):
        async with uplink_of(site).open() as uplink:
            await until(lambda n=run: sum(s["online"] for s in wire.messages("/status")) >= n)
            uplink.sample(1, [])
            await until(lambda n=run: len(wire.messages("/usage")) == n)
    first, second = wire.messages("/usage")
    assert first["stream"] == second["stream"] and first["sequence"] < second["sequence"]


async def test_of_two_agents_on_copies_of_one_outbox_the_newer_switches_streams(site):
    site.start_broker()
    wire = site.subscribe("drmon/#")

    def pass_on(greeting):
        body = encode(Receipt(store_id="s", stream=old, through=0, greeting=greeting))
        site.publish("drmon/v1/default/receipts/hosts/n", body)

    async with uplink_of(site).open() as uplink:
        old = uplink.outbox.stream
        uplink.record([waiting("1")])
        started = (await until(lambda: wire.messages("/ping")))[0]["started"]
        pass_on(Ping(old, started + 5))
        await until(lambda: wire.messages("/ping")[-1].get("twin") == started + 5)
        assert uplink.outbox.stream == old

        pass_on(Ping(old, started - 5, twin=started))
        await until(lambda: wire.messages("/records")[-1]["stream"] != old)
        await until(lambda: wire.messages("/status")[-1]["stream"] == uplink.outbox.stream)
