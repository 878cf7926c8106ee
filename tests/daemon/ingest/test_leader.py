"""Two daemons on one cluster."""

import shutil
import signal

from drmon_schemas.codec import encode
from drmon_schemas.delivery import Status
from tests.harness.contract import validate_traffic
from tests.harness.daemon.topics import PREFIX, retained
from tests.harness.processes import free_port
from tests.harness.reports import running, waiting
from tests.harness.senders import Scheduler
from tests.harness.waiting import wait_for


def second_daemon(site, *args):
    return site.start_service("other", "daemon", "--listen", f"127.0.0.1:{free_port()}", *args)


def assert_gave_way(daemon, site):
    assert daemon.popen.wait(40) == 1
    last = daemon.output.splitlines()[-1]
    assert "another daemon serves this cluster" in last and str(site.folder / "daemon") in last
    assert "Traceback" not in daemon.output


def test_a_second_daemon_publishes_only_its_claim_even_with_a_copy_of_the_store(site):
    site.start_broker()
    first, scheduler = site.start_daemon(), Scheduler(site)
    scheduler.send(waiting("1"))
    site.job("1")
    first.stop()
    shutil.copytree(site.folder / "daemon", site.folder / "other")
    first = site.start_daemon()
    scheduler.send(running("1"))
    wait_for(lambda: retained(site, "jobs/#")["jobs/alice/1/state"]["previousState"] == "QUEUED")
    wire = site.subscribe(*(PREFIX + t for t in ("daemon/#", "receipts/#", "jobs/#", "machines/#")))
    before = len(wire.raw())

    assert_gave_way(second_daemon(site), site)
    scheduler.batch(3, waiting("2"))
    wait_for(lambda: wire.messages("jobs/alice/2/state"))
    topics = [topic.removeprefix(PREFIX) for topic, _ in wire.raw()[before:]]
    assert topics == [
        *["daemon/claim"] * 2,
        *("daemon/mark", "receipts/schedulers/head", "jobs/alice/2/state"),
    ]
    assert "Claim" in validate_traffic(wire.raw())
    assert "WARNING" not in first.output


def test_a_daemon_that_stepped_in_for_a_frozen_one_gives_way_and_its_topics_go(site):
    site.start_broker()
    first = site.start_daemon()
    store_id = site.get("jobs")["storeId"]
    wire = site.subscribe(f"{PREFIX}daemon/status", f"{PREFIX}jobs/#")
    first.signal(signal.SIGSTOP)
    # As for a crashed host, the status says that a daemon is up, and none answers.
    second = second_daemon(site)
    wait_for(lambda: wire.messages("status")[-1]["storeId"] != store_id)
    site.publish(f"{PREFIX}jobs/bob/9/state", b"{}", "--retain")
    first.signal(signal.SIGCONT)

    assert_gave_way(second, site)
    wait_for(lambda: wire.messages("status")[-1]["storeId"] == store_id)
    wait_for(lambda: wire.messages("jobs/bob/9/state")[-1] is None)
    assert all(status["online"] for status in wire.messages("status"))
    assert "a second daemon has been at work" in first.output


def test_of_two_that_wait_for_the_broker_one_stays(site):
    daemons = [site.start_daemon(ready=False), second_daemon(site)]
    wait_for(lambda: all("waiting for the broker" in daemon.output for daemon in daemons))
    site.start_broker()
    (loser,) = wait_for(lambda: [daemon for daemon in daemons if daemon.popen.poll()])
    assert "another daemon serves" in loser.output
    receipts = site.subscribe(f"{PREFIX}receipts/#")
    wait_for(lambda: Scheduler(site).batch(1) or receipts.messages())
    assert [daemon.popen.poll() for daemon in daemons].count(None) == 1


def test_what_a_dead_daemon_left_retained_stops_no_start(site):
    site.start_broker()
    claim = b'{"instance": "dead", "active": true, "started": 1, "place": "gone"}'
    site.publish(f"{PREFIX}daemon/claim", claim, "--retain")
    site.publish(f"{PREFIX}daemon/status", encode(Status(online=True, store_id="x")), "--retain")
    site.start_daemon()
    Scheduler(site).send(waiting("1"))
    site.job("1")
