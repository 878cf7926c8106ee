"""What one sender can and cannot do to the daemon and to the others."""

import asyncio
import time

from drmon_agents.delivery.uplink import Uplink
from drmon_bus.config.settings import HostSettings
from drmon_bus.mqtt.connection import Message
from drmon_bus.mqtt.link import Link
from drmon_daemon.ingest import fair_queue
from drmon_schemas.codec import encode
from drmon_schemas.delivery import (
    MAX_BATCH_RECORDS,
    MAX_MESSAGE_BYTES,
    MAX_SAMPLE_ITEMS,
    Batch,
)
from drmon_schemas.reports import MachineChanged
from drmon_schemas.resources import MachineInfo
from drmon_schemas.topics import Kind, Sender
from tests.harness.daemon.scraping import INVALID, rise, scrape
from tests.harness.reports import running, task, waiting
from tests.harness.senders import Host, Scheduler
from tests.harness.waiting import wait_for

LIMIT = 'drmon_messages_dropped_total{reason="limit"}'
OVERLOAD = 'drmon_messages_dropped_total{reason="overload"}'


def test_a_message_past_a_limit_is_refused_and_counted(shared):
    refused, host = rise(shared, LIMIT), Host(shared, "large")
    bare = {"jobId": "1", "taskId": "1", "machineName": "m", "role": "SLAVE", "source": "proc"}
    shared.publish(host.topic("usage"), b" " * (MAX_MESSAGE_BYTES + 1))
    host.sample(*[bare] * (MAX_SAMPLE_ITEMS + 1))
    host.batch(1, *[None] * (MAX_BATCH_RECORDS + 1))
    host.machine(drms_specific={"text": "x" * 2**20})
    wait_for(lambda: refused() == 4)
    assert shared.fetch("/api/v1/machines/large")[0] == 404
    for limit in ("8000000 bytes", "16384 tasks", "2000 records", "1048576 bytes"):
        assert f": it has over {limit}" in shared.daemon.output


def test_a_host_with_4096_tasks_fits_in_one_sample(shared):
    Scheduler(shared).send(running("wide", on={"wide": 4096}))
    tasks = [task("wide", f"0.{n}", "wide", cpu=1, memory=10) for n in range(4096)]
    Host(shared, "wide").sample(*tasks)
    shared.job("wide", cpuTime=4096, peakMemory=40960)


async def test_no_limit_wedges_an_agent(site):
    site.start_broker("max_packet_size 8400000\n")
    site.start_daemon()
    settings = HostSettings(broker=(site.broker_url,), state_dir=str(site.folder / "agent"))
    uplink, count = Uplink(settings, Sender(Kind.SCHEDULER, "head")), MAX_SAMPLE_ITEMS // 2 + 1
    async with uplink.open():
        huge = waiting("huge", drms_specific={"text": "x" * 9_000_000})
        uplink.record([running("1"), huge, running("2")])
        await asyncio.to_thread(site.job, "2")
        uplink.sample(9, [task(job, f"0.{n}", cpu=1) for n in range(count) for job in "12"])
        await asyncio.to_thread(wait_for, lambda: not uplink.outbox.backlog)
        for job in "12":
            await asyncio.to_thread(site.job, job, cpuTime=count)
    values = scrape(site)
    assert (values[INVALID], values[LIMIT]) == (1, 0)


def test_unknown_hosts_are_limited_and_listed_ones_are_not(site):
    site.start_broker()
    site.start_daemon("--max-unknown-hosts", "2")
    Scheduler(site).send(MachineChanged(MachineInfo(name="listed")))
    wait_for(lambda: site.get("machines/listed"))
    for name in ("a", "b", "c", "listed", "a"):
        Host(site, name).sample()
    Host(site, "d").machine()
    wait_for(lambda: scrape(site)[LIMIT] == 2)
    machines = site.get("machines")["items"]
    assert [machine["name"] for machine in machines if machine["hasAgent"]] == ["a", "b", "listed"]
    assert len(machines) == 3


async def test_a_flood_is_cut_off_and_another_sender_is_served_meanwhile(site):
    site.start_broker("max_queued_messages 0\n")
    site.start_daemon()
    topic, link = Host(site, "loud").topic("records"), Link(site.access)
    # Cheap to send and to read, and costly to apply.
    batch = Batch(stream="s", first=1, time=time.time(), records=[0] * MAX_BATCH_RECORDS)
    flood = [Message(topic, encode(batch), qos=0)] * 4 * fair_queue.MAX_SENDER_MESSAGES
    async with link.open():
        await link.connected.wait()
        assert await link.publish(*flood)
    Scheduler(site).batch(1, waiting("quiet"))
    site.job("quiet")
    values = scrape(site)
    handled = values['drmon_messages_received_total{channel="records"}'] - 1
    assert values[OVERLOAD] > 0 and handled + values[OVERLOAD] < len(flood)
