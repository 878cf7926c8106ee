"""Starting, failing to start, and starting again."""

import contextlib
import sqlite3
import time

import pytest

from drmon_schemas.base import MAX_COUNT
from drmon_schemas.enums import Scope
from drmon_schemas.reports import MachineChanged, QueueChanged, ReservationChanged
from drmon_schemas.resources import MachineInfo, QueueInfo, ReservationInfo, SlotInfo
from tests.harness.contract import validator
from tests.harness.daemon.scraping import TOTAL, scrape
from tests.harness.daemon.starting import refusal
from tests.harness.reports import ended, line, running, shares, task, task_ended, waiting
from tests.harness.senders import Host, Scheduler
from tests.harness.waiting import wait_for


def test_a_kill_loses_nothing_that_was_receipted(site):
    def lasting(path):
        passing = ("stale", "wallclockTime", "slotTime", "usedSlotTime")
        page = site.get(path)
        return page | {"items": [item | dict.fromkeys(passing) for item in page["items"]]}

    site.start_broker()
    daemon, scheduler = site.start_daemon(), Scheduler(site)
    receipts = site.subscribe("drmon/v1/default/receipts/#")
    records = [
        MachineChanged(MachineInfo(name="node1", slots=4)),
        QueueChanged(QueueInfo(name="all.q", slots=4)),
        ReservationChanged(ReservationInfo(reservation_id="7", reserved_machines=shares(node1=2))),
        *(waiting("1"), running("2", reservation_id="7"), running("3"), ended("3", cpu=30)),
    ]
    scheduler.send(*records)
    wait_for(lambda: len(records) in [receipt["through"] for receipt in receipts.messages()])
    paths = ("jobs", "machines", "queues", "reservations", "events")
    before = [lasting(path) for path in paths]
    assert [len(page["items"]) for page in before] == [3, 1, 1, 1, 4]

    daemon.kill()
    site.start_daemon()
    assert [lasting(path) for path in paths] == before
    assert scrape(site)[TOTAL] == 30 and site.job("1")["stale"]

    scheduler.batch(1, *records)
    scheduler.send(waiting("4"))
    assert site.job("4")["jobUid"] not in [job["jobUid"] for job in before[0]["items"]]
    events = site.get(f"events?after=4&storeId={before[0]['storeId']}")["items"]
    assert [(event["sequence"], event["job"]["jobId"]) for event in events] == [(5, "4")]
    assert scrape(site)[TOTAL] == 30 and not site.job("1")["stale"]


def test_no_counter_falls_after_a_kill_and_a_stop_saves_sampled_usage(site):
    def counters():
        values = scrape(site)
        return values.get('drmon_job_cpu_seconds_total{job_id="2"}'), values.get(TOTAL)

    site.start_broker()
    daemon, one, two = site.start_daemon(), Host(site, "node1"), Host(site, "node2")
    Scheduler(site).send(ended("1", cpu=1000), running("2", on={"node1": 1, "node2": 1}))
    # Samples that came along with the job's record would be saved with it.
    site.job("2")
    for cpu in (1, 10):
        one.sample(task("2", cpu=cpu))
        two.sample(task("2", "1.node2", cpu=cpu))
    site.job("2", cpuTime=20)
    assert counters() == (20, 1020)

    daemon.kill()
    daemon = site.start_daemon()
    # Prometheus would take a lower value for a reset, and add the whole total to the rate.
    assert counters() == (None, None)
    one.sample(task("2", cpu=11))
    wait_for(lambda: site.get("machines/node1")["hasAgent"])
    assert counters() == (None, None)
    two.sample(task("2", "1.node2", cpu=11))
    wait_for(lambda: counters() == (22, 1022))

    assert daemon.stop() == 0
    site.start_daemon()
    assert site.job("2")["cpuTime"] == 22


def test_the_largest_valid_values_leave_the_store_readable_and_the_replies_valid(site):
    long, slots, seconds, instant = "x" * 255, 2**31, 1e15, 2e11
    twice = [SlotInfo("node1", slots)] * 2
    site.start_broker()
    daemon, host = site.start_daemon(), Host(site)
    # A clock far behind pushes the host's times up.
    host.sample(time=0)
    Scheduler(site).send(
        ReservationChanged(ReservationInfo(reservation_id="7", reserved_machines=twice)),
        running("1", allocated_machines=twice, reservation_id="7"),
        line("1", long, scope=Scope.STEP, cpu=seconds),
        ended(long, 2**64 - 1, start=instant, finish=instant, cpu=seconds),
    )
    sizes = {"cpu": seconds, "memory": MAX_COUNT, "read_bytes": MAX_COUNT, "start": instant}
    host.sample(task("1", **sizes), task("1", "2", **sizes), time=0)
    host.send(task_ended(long, "2", finish=time.time(), start=0, cpu=seconds))
    site.job("1", memory=MAX_COUNT)
    kinds = {"jobs": "JobInfo", "machines": "MachineInfo", "events": "JobEvent"}
    for restart in (False, True):
        if restart:
            assert daemon.stop() == 0
            site.start_daemon(ready=False)
        for path, kind in (kinds | {"reservations": "ReservationInfo"}).items():
            items = site.get(path)["items"]
            errors = [error.message for i in items for error in validator(kind).iter_errors(i)]
            assert items and errors == []


def test_the_daemon_waits_for_the_broker(site):
    daemon = site.start_daemon(ready=False)
    wait_for(lambda: "waiting for the broker" in daemon.output)
    assert site.fetch("/readyz") == (503, "waiting for the broker\n")
    assert site.get("jobs")["items"] == [] and scrape(site)["drmon_broker_connected"] == 0
    site.start_broker()
    wait_for(lambda: site.fetch("/readyz")[0] == 200)
    Scheduler(site).send(waiting("1"))
    site.job("1", jobState="QUEUED")


def test_a_second_daemon_leaves_the_first_its_store_and_port(site):
    site.start_daemon(ready=False)
    assert "another drmon is using" in refusal(site)
    address = f"127.0.0.1:{site.http_port}"
    busy = refusal(site, "--listen", address, "--state-dir", site.folder / "other")
    assert f"cannot listen on {address}: Address already in use" in busy
    assert site.fetch("/healthz") == (200, "ok\n")


def test_a_store_that_does_not_fit_is_refused_and_left_alone(site):
    def refusal_after(statement, *args):
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as store:
            store.execute(statement)
        before = path.read_bytes()
        text = refusal(site, *args)
        assert path.read_bytes() == before
        return text

    path = site.folder / "daemon/store.sqlite"
    site.start_daemon(ready=False).stop()
    assert "belongs to the cluster 'default'" in refusal_after("SELECT 1", "--cluster", "other")
    assert "damaged" in refusal_after("INSERT INTO things VALUES ('host', 'a', x'7b')")
    assert "has format 99" in refusal_after("PRAGMA user_version = 99")
    path.write_bytes(b"no database" * 100)
    assert "not a database" in refusal(site)


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--series-budget", "-1"),
        ("--end-grace", "nan"),
        ("--listen", "nowhere"),
        ("--broker", "x:y"),
    ],
)
def test_a_bad_setting_is_named(site, flag, value):
    assert flag in refusal(site, flag, value)
    assert not (site.folder / "daemon").exists()
