"""The use and waste that a report adds up."""

import random
import time
from itertools import pairwise

import pytest

from drmon_schemas.enums import JobState, Origin, ReservationState
from drmon_schemas.gpus import GpuClaim, GpuInfo, GpuReading, GpuShare
from drmon_schemas.jobs import JobTemplate, Origins
from drmon_schemas.reports import (
    ListingEnded,
    ListingStarted,
    ReservationChanged,
    ReservationGone,
)
from drmon_schemas.resources import MachineInfo, ReservationInfo
from tests.harness.contract import validator
from tests.harness.daemon.bench import host
from tests.harness.daemon.reporting import DEFAULTS, run_often
from tests.harness.daemon.runner import MIB, Runner
from tests.harness.reports import ended, running, task
from tests.harness.senders import Scheduler
from tests.harness.waiting import wait_for

with_no_scheduler_yet = pytest.mark.parametrize("stored", [False], indirect=True)


def test_use_and_waste_by_owner(stored):
    Runner(stored, "1", slots=4, **DEFAULTS).work(100, cpus=1).end()
    fitting = {"planned_duration": 300, "planned_memory": 110 * MIB}
    Runner(stored, "2", slots=2, job_owner="bob", **fitting).work(300, cpus=2).end()
    stored.wait(10)
    report = stored.report()
    bob, alice = report.items
    assert (alice.key, alice.jobs, alice.slot_time, alice.cpu_time) == ("alice", 1, 400, 100)
    assert (alice.idle_slot_time, alice.unused_wallclock_time) == (300, 4 * 3500)
    assert (alice.unused_memory_time, alice.inherited_limit_jobs) == (1100 * MIB * 100, 1)
    assert (bob.idle_slot_time, bob.unused_wallclock_time) == (0, 0)
    assert (report.total.jobs, report.total.slot_time, report.gaps) == (2, 1000, [])
    for waste in ("idle-slots", "memory", "time", "defaults"):
        ranked = stored.report(sort=waste, limit=1)
        assert ([i.key for i in ranked.items], ranked.omitted) == (["alice"], 1)
    assert stored.report(owner="bob").total.slot_time == 600


def test_each_grouping(stored):
    template = JobTemplate(project="p'; --", accounting_id="grant")
    Runner(stored, current=template, reservation_id="r").work(20)
    keys = {"queue": "all.q", "project": "p'; --", "account": "grant", "name": "work"}
    for by, key in (keys | {"reservation": "r"}).items():
        assert [(i.key, i.slot_time) for i in stored.report(by=by).items] == [(key, 20)]


def test_cpu_time_is_clipped_by_when_it_was_used(stored):
    Runner(stored).work(200, cpus=1).work(200, cpus=0).end()
    busy, idle = stored.report(until=200).total, stored.report(since=200).total
    assert (busy.slot_time, busy.cpu_time, busy.idle_slot_time) == (200, 200, 0)
    assert (idle.slot_time, idle.cpu_time, idle.idle_slot_time) == (200, 0, 200)
    assert busy.estimated_cpu_time == 0


def test_with_no_samples_a_split_is_even_and_says_so(stored):
    Runner(stored, **DEFAULTS).work(400, cpus=0.5, sampled=False).end(sampled=False)
    part = stored.report(since=300).total
    assert (part.cpu_time, part.estimated_cpu_time, part.unused_memory_time) == (50, 50, None)


def test_unmeasured_slots_are_not_idle(stored):
    Runner(stored, slots=2).work(100, sampled=False)
    total = stored.report().total
    assert (total.unmeasured_slot_time, total.cpu_time, total.idle_slot_time) == (200, None, None)
    assert total.estimated_cpu_time is None


@with_no_scheduler_yet
def test_a_job_that_only_hosts_report_has_no_slot_time(stored):
    start = stored.now
    for _ in range(60):
        stored.wait(10, polling=False)
        stored.sample(task("2", start=start, cpu=stored.now - start, job_owner="bob"))
    Runner(stored, "1", slots=2, allocated_gpus=[GpuClaim("node1", "0")]).work(100).end()
    report = stored.report()
    alice, bob = report.items
    assert (bob.key, bob.jobs, bob.unknown_slot_jobs, bob.cpu_time) == ("bob", 1, 1, 600)
    assert (bob.slot_time, bob.unmeasured_slot_time, bob.gpu_time) == (None, None, None)
    assert (bob.inherited_limit_jobs, bob.default_limit_jobs) == (None, None)
    assert (alice.slot_time, alice.unmeasured_slot_time, alice.unknown_slot_jobs) == (200, 0, 0)
    assert (report.total.slot_time, report.total.unknown_slot_jobs) == (200, 1)


def test_jobs_on_defaults_are_counted_only_where_origins_are_known(stored):
    origins = {"a": None, "b": Origin.DECLARED, "c": Origin.EQUALS_DEFAULT}
    for owner, origin in origins.items():
        Runner(stored, owner, job_owner=owner, origins=Origins(memory_limit=origin)).work(20).end()
    report = stored.report(sort="defaults")
    assert [
        (row.key, row.inherited_limit_jobs, row.default_limit_jobs)
        for row in (*report.items, report.total)
    ] == [("c", 0, 1), ("b", 0, 0), ("a", None, None), (None, 0, 1)]


def test_no_gpu_time_is_zero_only_under_a_scheduler_that_names_gpus(stored):
    Runner(stored, "1").work(20).end()
    assert stored.report().total.gpu_time is None
    Runner(stored, "2", job_owner="bob", allocated_gpus=[GpuClaim("node1", "0")]).work(20).end()
    assert stored.report(owner="alice").total.gpu_time == 0


@with_no_scheduler_yet
def test_reserved_time_from_before_the_store_is_unknown_in_the_total_too(stored):
    times = {"reserved_start_time": stored.now - 500, "reserved_end_time": stored.now + 100}
    stored.send(ReservationChanged(ReservationInfo(reservation_id="r", reserved_slots=8, **times)))
    Runner(stored, reservation_id="r").work(120).end()
    stored.send(ReservationGone("r"))
    report = stored.report(since=-100, by="reservation")
    assert (report.items[0].reserved_slot_time, report.total.reserved_slot_time) == (None, None)


def test_adjoining_ranges_add_up_to_the_whole(stored):
    dice = random.Random(1)
    for number in range(12):
        job = Runner(stored, str(number), slots=dice.randint(1, 4), **DEFAULTS)
        sampled = dice.random() < 0.7
        for _ in range(dice.randint(0, 3)):
            job.work(10 * dice.randint(1, 9), dice.random(), sampled)
        job.end(sampled=sampled)
    stored.wait(10)
    length = round(stored.now - stored.began)
    whole = stored.report().total
    for _ in range(10):
        cuts = [0, *sorted(dice.sample(range(10, length, 5), 3)), length]
        parts = [stored.report(a, b).total for a, b in pairwise(cuts)]
        for name in ("slot_time", "cpu_time", "unused_memory_time", "unused_wallclock_time"):
            total = sum(getattr(part, name) or 0 for part in parts)
            assert total == pytest.approx(getattr(whole, name), abs=0.01), name


def test_each_attempt_counts(stored):
    Runner(stored, slots=2).work(100).end(final=False, cause="RESCHEDULED")
    stored.wait(50)
    Runner(stored, slots=3, on="node2", restarted=True).work(100).end()
    total = stored.report().total
    assert (total.jobs, total.slot_time, total.cpu_time) == (1, 500, 200)


def test_idle_gpus(stored):
    gpus = [GpuInfo(uuid=f"GPU-{i}", index=i) for i in range(2)]
    stored.fold.machine(host("node1"), MachineInfo(name="node1", gpus=gpus))
    stored.sample(on="node1")
    used = GpuReading(uuid="GPU-0", shares=[GpuShare(job_id="1", processes=1)])
    job = Runner(stored, allocated_gpus=[GpuClaim("node1", "0"), GpuClaim("node1", "1")])
    job.work(100, gpus=[used, GpuReading(uuid="GPU-1", shares=[])]).end()
    total = stored.report().total
    assert (total.gpu_time, total.idle_gpu_time) == (200, 100)


def test_a_reservation_that_nobody_used_is_listed(stored):
    times = {"reserved_start_time": stored.now, "reserved_end_time": stored.now + 100}
    stored.send(ReservationChanged(ReservationInfo(reservation_id="r", reserved_slots=8, **times)))
    stored.wait(60)
    stored.wait(60)
    stored.send(ReservationGone("r", ReservationState.EXPIRED))
    [row] = stored.report(since=75, by="reservation").items
    assert (row.key, row.reserved_slot_time, row.slot_time) == ("r", 200, 0)


def test_a_reservation_that_ended_unseen_has_a_floor(stored):
    times = {"reserved_start_time": stored.now, "reserved_end_time": stored.now + 900}
    stored.send(ReservationChanged(ReservationInfo(reservation_id="r", reserved_slots=8, **times)))
    stored.wait(10)
    stored.wait(300, polling=False)
    stored.send(ReservationGone("r"))
    report = stored.report(by="reservation")
    for row in (*report.items, report.total):
        assert (row.reserved_slot_time, row.floors) == (80, ("reservedSlotTime",))


def test_a_time_with_no_polls_is_named(stored):
    stored.wait(500, polling=False)
    assert [(g.start, g.end) for g in stored.report().gaps] == [(stored.began, stored.began + 500)]
    stored.wait(100)
    stored.wait(10)
    [gap] = stored.report(since=200).gaps
    assert (gap.start, gap.end) == (stored.began + 200, stored.began + 600)
    assert "no whole poll came from master" in gap.cause
    assert stored.report(since=601).gaps == []


def test_suspension_and_whole_cores_are_not_waste(stored):
    job = Runner(stored, slots=8, spare_slots=4, billing=3, planned_memory=5).work(20, cpus=4)
    job.poll(state=JobState.SUSPENDED, suspension_frees_slots=True).work(40, cpus=0)
    job.poll(suspended_time=40, suspension_frees_slots=True).work(20, cpus=2).end()
    total = stored.report().total
    assert (total.slot_time, total.idle_slot_time, total.floors) == (320, 40, ())
    assert (total.billing_time, total.memory_time) == (120, 200)
    parts = [stored.report(*span).total.slot_time for span in ((0, 30), (30, 50), (50, 80))]
    assert parts == [160, 0, 160]


def test_a_group_with_a_floor_in_it_says_so(stored):
    Runner(stored, "1").work(20).end()
    Runner(stored, "2").work(20, sampled=False).end(sampled=False, floors=("cpuTime",))
    total = stored.report().total
    assert (total.cpu_time, total.unmeasured_slot_time) == (40, 20)
    assert total.floors == ("cpuTime", "idleSlotTime")


def test_pruned_jobs_leave_the_report(stored):
    run_often(stored, [50, 50])
    stored.report()
    stored.store.prune_history(stored.began + 60, 100)
    assert stored.report().total.jobs == 1


def test_the_api_and_a_record_that_comes_after_its_reservation(site):
    site.start_broker()
    site.start_daemon()
    scheduler, now = Scheduler(site), round(time.time())
    times = {"reserved_start_time": now - 100, "reserved_end_time": now - 20}
    scheduler.send(ListingStarted(), ListingEnded())
    scheduler.send(
        ReservationChanged(ReservationInfo(reservation_id="r", reserved_slots=4, **times)),
        ReservationGone("r"),
        running(at=now - 90, on={"node1": 2}, reservation_id="r"),
        ended(start=now - 90, finish=now - 40, cpu=30.0),
    )
    site.job("1", jobState="DONE")
    report = wait_for(lambda: site.get("report?by=reservation"))
    validator("UsageReport").validate(report)
    [row] = report["items"]
    assert (row["reservedSlotTime"], row["slotTime"], row["cpuTime"]) == (320, 100, 30)
    [gap] = report["gaps"]
    assert (gap["start"], gap["cause"]) == (report["since"], "drmon's records had not begun")
    [past] = site.get("reservations?ended=true")["items"]
    assert (past["reservedSlotTime"], past["usedSlotTime"]) == (320, 100)
    for query in ("by=body", "since=9&until=9", f"since={now + 9999}"):
        assert site.fetch(f"/api/v1/report?{query}")[0] == 400
