"""What subscribers get from the daemon."""

import asyncio
import json

import pytest

from drmon_bus.config.settings import DaemonSettings
from drmon_bus.mqtt.link import Link
from drmon_bus.service.lifecycle import Lifecycle
from drmon_daemon.publish.publisher import MAX_RECEIPTS, WINDOW
from drmon_daemon.state.fold import Fold
from drmon_daemon.storage.committer import open_committer
from drmon_schemas.delivery import Batch, Receipt
from drmon_schemas.reports import MachineChanged, MachineGone, ReservationChanged, ReservationGone
from drmon_schemas.resources import MachineInfo, ReservationInfo
from drmon_schemas.topics import Kind, Sender
from tests.harness.contract import validate_traffic
from tests.harness.daemon.bench import SCHEDULER
from tests.harness.daemon.publishing import publisher_of
from tests.harness.daemon.topics import PREFIX, retained
from tests.harness.reports import T0, ended, running, shares, waiting
from tests.harness.senders import Host, Scheduler
from tests.harness.waiting import wait_for


def reservation(key, **slots):
    info = ReservationInfo(reservation_id=key, reserved_machines=shares(**slots))
    return ReservationChanged(info)


@pytest.fixture(scope="module")
def scheduler(shared):
    return Scheduler(shared)


@pytest.fixture(scope="module")
def traffic(shared):
    subscriber = shared.subscribe(f"{PREFIX}#")
    yield subscriber
    validate_traffic(subscriber.raw())


def test_events_come_in_order_and_the_last_is_retained(shared, scheduler, traffic):
    scheduler.send(waiting("1"), running("1"), ended("1"))
    wait_for(lambda: len(traffic.messages("jobs/alice/1/state")) == 3)
    events = traffic.messages("jobs/alice/1/state")
    assert [(e["previousState"], e["job"]["jobState"]) for e in events] == [
        (None, "QUEUED"),
        ("QUEUED", "RUNNING"),
        ("RUNNING", "DONE"),
    ]
    assert shared.get(f"events?after={events[0]['sequence'] - 1}")["items"] == events
    assert retained(shared, "jobs/+/1/state") == {"jobs/alice/1/state": events[-1]}


def test_topic_levels_are_percent_encoded(shared, scheduler, traffic):
    Host(shared, "n/#").machine()
    scheduler.send(waiting("a/+#~\0", job_owner="zoë %"), reservation("r 1"))
    expected = {
        "machines/n%2F%23",
        "jobs/zo%C3%AB%20%25/a%2F%2B%23%7E%00/state",
        "reservations/r%201",
    }
    wait_for(lambda: expected <= {topic.removeprefix(PREFIX) for topic, _ in traffic.raw()})
    assert traffic.messages("machines/n%2F%23")[0]["name"] == "n/#"


def test_a_job_moves_to_its_owners_topic_once_that_is_known(shared, scheduler, traffic):
    scheduler.send(waiting("2", job_owner=None))
    wait_for(lambda: traffic.messages("jobs/%/2/state"))
    scheduler.send(waiting("2"))
    wait_for(lambda: traffic.messages("jobs/%/2/state")[-1] is None)
    assert list(retained(shared, "jobs/+/2/state")) == ["jobs/alice/2/state"]


def test_a_removed_reservation_or_machine_is_cleared(shared, scheduler, traffic):
    def last(suffix):
        return (traffic.messages(suffix) or [{}])[-1]

    machine = MachineChanged(MachineInfo(name="node9"))
    scheduler.send(machine, reservation("9", node9=4))
    scheduler.send(running("3", on={"node9": 3}, reservation_id="9"))
    wait_for(lambda: last("reservations/9").get("usedSlots") == 3)
    wait_for(lambda: last("machines/node9").get("slotsUsed") == 3)

    scheduler.send(ReservationGone("9"), MachineGone("node9"))
    wait_for(lambda: last("reservations/9") is None and last("machines/node9") is None)
    assert traffic.messages("reservations/9")[-2]["reservationState"] == "ENDED"
    assert retained(shared, "reservations/9", "machines/node9") == {}


def test_one_that_returns_at_once_is_not_left_cleared(shared, scheduler, traffic):
    scheduler.send(reservation("8", node1=1), reservation("marker"))
    wait_for(lambda: traffic.messages("reservations/8"))
    scheduler.send(ReservationGone("8"), ReservationGone("marker"))
    scheduler.send(reservation("8", node1=2))
    wait_for(lambda: None in traffic.messages("reservations/marker"))
    wait_for(lambda: traffic.messages("reservations/8")[-1])
    kept = retained(shared, "reservations/8")["reservations/8"]
    assert kept["reservedMachines"] == [{"machineName": "node1", "slots": 2}]


def test_retained_topics_are_restored_after_the_broker_restarts(site):
    def everything():
        topics = retained(site, "jobs/#", "machines/#", "reservations/#", "daemon/status")
        assert len(topics) == jobs + 3
        return topics

    jobs = 2 * WINDOW + 10
    broker = site.start_broker()
    daemon, scheduler = site.start_daemon(), Scheduler(site)
    scheduler.send(
        MachineChanged(MachineInfo(name="node1", slots=4)),
        *(reservation("1", node1=2), reservation("2"), ReservationGone("2")),
        *(waiting(str(number)) for number in range(1, jobs)),
        ended("0"),
    )
    before = wait_for(everything)
    assert before["daemon/status"]["online"]

    broker.kill()
    wait_for(lambda: site.fetch("/readyz")[0] == 503)
    site.start_broker()
    assert wait_for(everything) == before

    status = site.subscribe(f"{PREFIX}daemon/status")
    daemon.kill()
    wait_for(lambda: [message["online"] for message in status.messages()] == [True, False])


async def test_live_events_do_not_hold_the_restore_up_for_good(tmp_path):
    """Each time that the broker confirms a window, another event is already waiting."""

    async def submit(*job_ids):
        records = [waiting(job_id) for job_id in job_ids]
        batch = Batch(stream="s", first=committer.committed + 1, time=T0, records=records)
        Fold(committer.cluster).batch(SCHEDULER, batch, records, T0)
        await committer.commit()

    class Broker:
        async def publish(self, *messages):
            sent.update(message.topic for message in messages)
            await submit(f"live{committer.committed}")
            return True

    with open_committer(DaemonSettings(state_dir=str(tmp_path))) as committer:
        publisher, sent, old = publisher_of(committer), set(), [str(n) for n in range(5 * WINDOW)]
        await submit(*old)
        committer.published = committer.committed
        publisher.republish()
        for _ in range(10):
            await publisher._publish_some(Broker())
    assert {f"{PREFIX}jobs/alice/{job_id}/state" for job_id in old} <= sent


async def test_a_reservation_that_ends_in_mid_round_is_published_before_it_is_cleared(tmp_path):
    async def report(number, record):
        batch = Batch(stream="s", first=number, time=T0, records=[record])
        Fold(committer.cluster).batch(SCHEDULER, batch, [record], T0)
        await committer.commit()

    class Broker:
        async def publish(self, *messages):
            sent.extend(m.payload for m in messages if m.topic == f"{PREFIX}reservations/7")
            if "7" in committer.cluster.reservations:
                await report(2, ReservationGone("7"))
            return True

    with open_committer(DaemonSettings(state_dir=str(tmp_path))) as committer:
        publisher, sent = publisher_of(committer), []
        await report(1, reservation("7", node1=2))
        while await publisher._publish_some(Broker()):
            pass
    _, last, cleared = sent
    assert cleared == b"" and json.loads(last)["reservationState"] == "ENDED"


async def test_only_a_senders_newest_receipts_wait(site):
    site.start_broker()
    wire, link, alone = (
        site.subscribe("drmon/v1/default/receipts/#"),
        Link(site.access),
        asyncio.Event(),
    )
    with open_committer(DaemonSettings(state_dir=str(site.folder))) as committer:
        publisher = publisher_of(committer)
        for name, through in [("quiet", 1), *(("loud", n) for n in range(1000))]:
            receipt = Receipt(store_id="store", stream="s", through=through)
            publisher.send_receipt(Sender(Kind.HOST, name), receipt)
        async with link.open():
            await link.connected.wait()
            alone.set()
            publisher.finish()
            await publisher.run(link, Lifecycle(), alone)
    wait_for(lambda: 999 in [receipt["through"] for receipt in wire.messages()])
    assert [r["through"] for r in wire.messages()] == [1, *range(1000 - MAX_RECEIPTS, 1000)]
