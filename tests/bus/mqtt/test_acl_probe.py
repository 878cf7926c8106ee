import asyncio
import signal
from types import SimpleNamespace

from drmon_bus.mqtt import acl_probe
from drmon_bus.mqtt.connection import Message
from drmon_bus.mqtt.link import Link
from tests.harness.mqtt import connected

PREFIX = "drmon/v1/default"


async def test_a_denied_family_is_reported_until_the_acl_allows_it(site, monkeypatch, caplog):
    async def publish_until(condition):
        async with asyncio.timeout(30):
            while not condition():
                for topic in ("jobs/alice/1/state", "machines/node1"):
                    assert await link.publish(Message(f"{PREFIX}/{topic}", b"{}"))
                await asyncio.sleep(0.02)

    monkeypatch.setattr(acl_probe, "ECHO_TIMEOUT", 0.1)
    acl = site.folder / "acl"
    acl.write_text(f"topic readwrite {PREFIX}/machines/#\n")
    # Started by root, Mosquitto would become a user who cannot enter the test's folder.
    broker = site.start_broker(f"acl_file {acl}\nuser root\n")
    calls = []
    link = Link(site.access, probe_acl=True, on_connect=lambda: calls.append("on_connect"))
    async with connected(link):
        await publish_until(lambda: link.denied_families)
        assert link.denied_families == ["jobs"] and len(calls) == 1
        assert f"the broker drops what is published on {PREFIX}/jobs/alice/1/state" in caplog.text
        acl.write_text(f"topic readwrite {PREFIX}/#\n")
        broker.signal(signal.SIGHUP)
        await publish_until(lambda: not link.denied_families)
        assert len(calls) == 2


async def test_only_messages_that_the_probe_alone_asked_for_are_kept_back_even_late_ones():
    async def subscribe(topic):
        subscribed.append(topic)

    async def unsubscribe(topic):
        await unsubscribed.put(topic)

    subscribed, unsubscribed = [], asyncio.Queue()
    connection = SimpleNamespace(subscribe=subscribe, unsubscribe=unsubscribe)
    probe = acl_probe.AclProbe(connection, [f"{PREFIX}/hosts/+/status"], lambda: None)
    job, status = (Message(f"{PREFIX}/{t}", b"1") for t in ("jobs/al/1/state", "hosts/a/status"))
    await probe.before_publish([job, status])
    assert (probe.consume(job), probe.consume(status), subscribed) == (True, False, [job.topic])
    assert status.topic not in {await unsubscribed.get(), await unsubscribed.get()}
    assert probe.consume(Message(job.topic, b"2")) and not probe.consume(status)
