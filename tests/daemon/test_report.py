import contextlib
import random
import time
from itertools import pairwise

import pytest

from drmon_daemon.report.compile import ReportSpec, compile_report
from drmon_daemon.state.senders.gaps import open_gaps
from drmon_daemon.storage.store import Store
from drmon_schemas.directives import DirectiveForm
from drmon_schemas.enums import JobState, Origin, ReservationState, Scope
from drmon_schemas.gpus import GpuClaim, GpuInfo, GpuReading, GpuShare
from drmon_schemas.jobs import JobTemplate, Origins
from drmon_schemas.reports import (
    ListingEnded,
    ListingStarted,
    ReservationChanged,
    ReservationGone,
    StepFacts,
)
from drmon_schemas.resources import Limits, MachineInfo, ReservationInfo
from tests.harness.contract import validator
from tests.harness.daemon.bench import Bench, host
from tests.harness.daemon.runner import MIB, Runner
from tests.harness.reports import ended, line, running, task, task_ended
from tests.harness.senders import Scheduler
from tests.harness.waiting import wait_for

FORMS = [
    DirectiveForm(limit="wallclock_limit", text="#T {}", unit=60),
    DirectiveForm(
        limit="memory_limit", text="#M {}", unit=MIB, slot_text="#each {}", any_script=True
    ),
]
DEFAULTS = {
    "planned_duration": 3600,
    "planned_memory": 1200 * MIB,
    "origins": Origins(planned_duration=Origin.INHERITED),
}


class Books(Bench):
    """A bench whose changes go to a real store."""

    def __init__(self, store, scheduler):
        self.store = store
        super().__init__(scheduler)
        self.began = self.now

    def _collect(self):
        self.store.commit(self.commit(checkpoint=True))

    def report(self, since=0, until=None, by="owner", sort="slots", limit=99, owner=None):
        self._collect()
        span = self.began + since, self.now if until is None else self.began + until
        gaps = list(open_gaps(self.cluster, self.now))
        with contextlib.closing(self.store.reader()) as reader:
            spec = ReportSpec(*span, by, sort, limit, owner, FORMS, [], gaps)
            return compile_report(reader.connection, spec)


@pytest.fixture
def books(tmp_path, request):
    with contextlib.closing(Store(tmp_path)) as store:
        # Nothing here tests the disk.
        store.connection.execute("PRAGMA synchronous = OFF")
        yield Books(store, scheduler=getattr(request, "param", True))


with_no_scheduler_yet = pytest.mark.parametrize("books", [False], indirect=True)


def test_use_and_waste_by_owner(books):
    Runner(books, "1", slots=4, **DEFAULTS).work(100, cpus=1).end()
    fitting = {"planned_duration": 300, "planned_memory": 110 * MIB}
    Runner(books, "2", slots=2, job_owner="bob", **fitting).work(300, cpus=2).end()
    books.wait(10)
    report = books.report()
    bob, alice = report.items
    assert (alice.key, alice.jobs, alice.slot_time, alice.cpu_time) == ("alice", 1, 400, 100)
    assert (alice.idle_slot_time, alice.unused_wallclock_time) == (300, 4 * 3500)
    assert (alice.unused_memory_time, alice.inherited_limit_jobs) == (1100 * MIB * 100, 1)
    assert (bob.idle_slot_time, bob.unused_wallclock_time) == (0, 0)
    assert (report.total.jobs, report.total.slot_time, report.gaps) == (2, 1000, [])
    for waste in ("idle-slots", "memory", "time", "defaults"):
        ranked = books.report(sort=waste, limit=1)
        assert ([i.key for i in ranked.items], ranked.omitted) == (["alice"], 1)
    assert books.report(owner="bob").total.slot_time == 600


def test_each_grouping(books):
    template = JobTemplate(project="p'; --", accounting_id="grant")
    Runner(books, current=template, reservation_id="r").work(20)
    keys = {"queue": "all.q", "project": "p'; --", "account": "grant", "name": "work"}
    for by, key in (keys | {"reservation": "r"}).items():
        assert [(i.key, i.slot_time) for i in books.report(by=by).items] == [(key, 20)]


def test_cpu_time_is_clipped_by_when_it_was_used(books):
    Runner(books).work(200, cpus=1).work(200, cpus=0).end()
    busy, idle = books.report(until=200).total, books.report(since=200).total
    assert (busy.slot_time, busy.cpu_time, busy.idle_slot_time) == (200, 200, 0)
    assert (idle.slot_time, idle.cpu_time, idle.idle_slot_time) == (200, 0, 200)
    assert busy.estimated_cpu_time == 0


def test_with_no_samples_a_split_is_even_and_says_so(books):
    Runner(books, **DEFAULTS).work(400, cpus=0.5, sampled=False).end(sampled=False)
    part = books.report(since=300).total
    assert (part.cpu_time, part.estimated_cpu_time, part.unused_memory_time) == (50, 50, None)


def test_unmeasured_slots_are_not_idle(books):
    Runner(books, slots=2).work(100, sampled=False)
    total = books.report().total
    assert (total.unmeasured_slot_time, total.cpu_time, total.idle_slot_time) == (200, None, None)
    assert total.estimated_cpu_time is None


@with_no_scheduler_yet
def test_a_job_that_only_hosts_report_has_no_slot_time(books):
    start = books.now
    for _ in range(60):
        books.wait(10, polling=False)
        books.sample(task("2", start=start, cpu=books.now - start, job_owner="bob"))
    Runner(books, "1", slots=2, allocated_gpus=[GpuClaim("node1", "0")]).work(100).end()
    report = books.report()
    alice, bob = report.items
    assert (bob.key, bob.jobs, bob.unknown_slot_jobs, bob.cpu_time) == ("bob", 1, 1, 600)
    assert (bob.slot_time, bob.unmeasured_slot_time, bob.gpu_time) == (None, None, None)
    assert (bob.inherited_limit_jobs, bob.default_limit_jobs) == (None, None)
    assert (alice.slot_time, alice.unmeasured_slot_time, alice.unknown_slot_jobs) == (200, 0, 0)
    assert (report.total.slot_time, report.total.unknown_slot_jobs) == (200, 1)


def test_jobs_on_defaults_are_counted_only_where_origins_are_known(books):
    origins = {"a": None, "b": Origin.DECLARED, "c": Origin.EQUALS_DEFAULT}
    for owner, origin in origins.items():
        Runner(books, owner, job_owner=owner, origins=Origins(memory_limit=origin)).work(20).end()
    report = books.report(sort="defaults")
    assert [
        (row.key, row.inherited_limit_jobs, row.default_limit_jobs)
        for row in (*report.items, report.total)
    ] == [("c", 0, 1), ("b", 0, 0), ("a", None, None), (None, 0, 1)]


def test_no_gpu_time_is_zero_only_under_a_scheduler_that_names_gpus(books):
    Runner(books, "1").work(20).end()
    assert books.report().total.gpu_time is None
    Runner(books, "2", job_owner="bob", allocated_gpus=[GpuClaim("node1", "0")]).work(20).end()
    assert books.report(owner="alice").total.gpu_time == 0


@with_no_scheduler_yet
def test_reserved_time_from_before_the_store_is_unknown_in_the_total_too(books):
    times = {"reserved_start_time": books.now - 500, "reserved_end_time": books.now + 100}
    books.send(ReservationChanged(ReservationInfo(reservation_id="r", reserved_slots=8, **times)))
    Runner(books, reservation_id="r").work(120).end()
    books.send(ReservationGone("r"))
    report = books.report(since=-100, by="reservation")
    assert (report.items[0].reserved_slot_time, report.total.reserved_slot_time) == (None, None)


def test_adjoining_ranges_add_up_to_the_whole(books):
    dice = random.Random(1)
    for number in range(12):
        job = Runner(books, str(number), slots=dice.randint(1, 4), **DEFAULTS)
        sampled = dice.random() < 0.7
        for _ in range(dice.randint(0, 3)):
            job.work(10 * dice.randint(1, 9), dice.random(), sampled)
        job.end(sampled=sampled)
    books.wait(10)
    length = round(books.now - books.began)
    whole = books.report().total
    for _ in range(10):
        cuts = [0, *sorted(dice.sample(range(10, length, 5), 3)), length]
        parts = [books.report(a, b).total for a, b in pairwise(cuts)]
        for name in ("slot_time", "cpu_time", "unused_memory_time", "unused_wallclock_time"):
            total = sum(getattr(part, name) or 0 for part in parts)
            assert total == pytest.approx(getattr(whole, name), abs=0.01), name


def test_each_attempt_counts(books):
    Runner(books, slots=2).work(100).end(final=False, cause="RESCHEDULED")
    books.wait(50)
    Runner(books, slots=3, on="node2", restarted=True).work(100).end()
    total = books.report().total
    assert (total.jobs, total.slot_time, total.cpu_time) == (1, 500, 200)


def test_idle_gpus(books):
    gpus = [GpuInfo(uuid=f"GPU-{i}", index=i) for i in range(2)]
    books.fold.machine(host("node1"), MachineInfo(name="node1", gpus=gpus))
    books.sample(on="node1")
    used = GpuReading(uuid="GPU-0", shares=[GpuShare(job_id="1", processes=1)])
    job = Runner(books, allocated_gpus=[GpuClaim("node1", "0"), GpuClaim("node1", "1")])
    job.work(100, gpus=[used, GpuReading(uuid="GPU-1", shares=[])]).end()
    total = books.report().total
    assert (total.gpu_time, total.idle_gpu_time) == (200, 100)


def test_a_reservation_that_nobody_used_is_listed(books):
    times = {"reserved_start_time": books.now, "reserved_end_time": books.now + 100}
    books.send(ReservationChanged(ReservationInfo(reservation_id="r", reserved_slots=8, **times)))
    books.wait(120)
    books.send(ReservationGone("r", ReservationState.EXPIRED))
    [row] = books.report(since=75, by="reservation").items
    assert (row.key, row.reserved_slot_time, row.slot_time) == ("r", 200, 0)


def test_a_reservation_that_ended_unseen_has_a_floor(books):
    times = {"reserved_start_time": books.now, "reserved_end_time": books.now + 900}
    books.send(ReservationChanged(ReservationInfo(reservation_id="r", reserved_slots=8, **times)))
    books.wait(10)
    books.wait(300, polling=False)
    books.send(ReservationGone("r"))
    report = books.report(by="reservation")
    for row in (*report.items, report.total):
        assert (row.reserved_slot_time, row.floors) == (80, ("reservedSlotTime",))


def test_a_time_with_no_polls_is_named(books):
    books.wait(500, polling=False)
    assert [(g.start, g.end) for g in books.report().gaps] == [(books.began, books.began + 500)]
    books.wait(100)
    books.wait(10)
    [gap] = books.report(since=200).gaps
    assert (gap.start, gap.end) == (books.began + 200, books.began + 600)
    assert "no whole poll came from master" in gap.cause
    assert books.report(since=601).gaps == []


def run_often(books, lengths, first=0, **fields):
    for number, seconds in enumerate(lengths, first):
        Runner(books, str(number), **DEFAULTS | fields).work(seconds).end()


def test_a_suggestion_needs_five_runs(books):
    run_often(books, [100, 120, 200, 110], slots=2)
    assert books.report().suggestions == []
    run_often(books, [100], first=4, slots=2)
    [made] = books.report().suggestions
    assert (made.job_name, made.runs, made.margin) == ("work", 5, 1.5)
    assert made.needed == Limits(wallclock_limit=200, memory_limit=100 * MIB)
    assert made.limits == Limits(wallclock_limit=300, memory_limit=160 * MIB)
    assert made.current == Limits(wallclock_limit=3600, memory_limit=1200 * MIB)
    assert made.directives == ["#T 5", "#each 80"]


def test_limits_that_fit_get_none(books):
    run_often(books, [200] * 5, planned_duration=330, planned_memory=170 * MIB)
    assert books.report().suggestions == []


def test_a_kill_keeps_a_limit_from_being_lowered_even_outside_the_range(books):
    limits = Limits(wallclock_limit=600, memory_limit=512 * MIB)
    Runner(books, "a", enforced=limits).work(600).end(status=137, cause="WALLCLOCK_LIMIT")
    Runner(books, "b", enforced=limits).work(20).end(status=137, cause="MEMORY_LIMIT")
    books.wait(10)
    run_often(books, [50] * 5)
    [made] = books.report(since=625).suggestions
    assert (made.runs, made.killed_runs, made.limits, made.directives) == (7, 2, Limits(), [])
    assert "more than 600 s" in made.notes[0] and "more than 512 MiB" in made.notes[1]
    run_with(books, "c", 700, held=550 * MIB, ceiling=550 * MIB)
    [made] = books.report(since=625).suggestions
    assert made.limits == Limits(wallclock_limit=1080, memory_limit=832 * MIB)


def run_with(books, job_id, seconds=50, *, held, ceiling, **fields):
    job = Runner(books, job_id, **DEFAULTS | fields)
    job.bounds = {"job_peak_memory": held, "job_peak_ceiling": ceiling}
    job.work(seconds).end()


@pytest.mark.parametrize(
    ("held", "ceiling", "limit", "why"),
    [
        (305, 305, 464, None),
        (100, 400, 608, None),
        (100, None, None, "the peak of 1 of its 6 runs may have been missed"),
        (100, 1200, None, "cannot be told from page cache"),
        (1190, None, None, "may have been missed"),
        (1190, 1200, 1808, None),
    ],
)
def test_memory_advice_rests_on_what_no_run_can_have_passed(books, held, ceiling, limit, why):
    run_often(books, [50] * 5)
    run_with(books, "odd", held=held * MIB, ceiling=ceiling and ceiling * MIB)
    [made] = books.report().suggestions
    assert made.limits.memory_limit == (limit and limit * MIB)
    assert [why in note for note in made.notes] == [True] * bool(why)


def test_a_small_job_gets_room_for_what_else_counts_against_its_limit(books):
    for number in range(5):
        job = Runner(books, str(number), **DEFAULTS)
        job.memory, job.bounds = 4 * MIB, dict.fromkeys(job.bounds, 4 * MIB)
        job.work(20).end()
    assert books.report().suggestions[0].limits.memory_limit == 64 * MIB


def test_a_peak_that_is_a_floor_is_no_waste(books):
    run_with(books, "1", held=100 * MIB, ceiling=900 * MIB)
    assert books.report().total.unused_memory_time is None
    run_often(books, [50], first=2)
    total = books.report().total
    assert (total.unused_memory_time, total.floors) == (1100 * MIB * 50, ("unusedMemoryTime",))


def test_runs_whose_step_was_killed_for_memory_get_no_limit_but_a_reason(books):
    plan = {"planned_memory": 200 * MIB, "enforced": Limits(memory_limit=200 * MIB)}
    for number in range(5):
        job = Runner(books, str(number), **plan).work(50)
        killed = StepFacts(cause="MEMORY_LIMIT")
        times = {"start": books.now - 9, "finish": books.now - 8}
        books.send(line(str(number), "0", scope=Scope.STEP, step=killed, **times))
        job.end()
    [made] = books.report().suggestions
    assert (made.limits, made.directives, made.killed_runs) == (Limits(), [], 5)
    assert made.notes == [
        "no limit on memory is suggested, since a run needed more than 200 MiB, "
        "and none has shown how much"
    ]


def test_a_limit_is_spelt_as_the_jobs_own_script_needs(books):
    own = [
        DirectiveForm(limit="memory_limit", text="#per-thread {}", unit=MIB, parts=4),
        DirectiveForm(limit="wallclock_limit", text="#T {}", unit=60, least=600),
    ]
    run_often(books, [50] * 5, slots=8, directives=own)
    assert books.report().suggestions[0].directives == ["#T 10", "#per-thread 40"]


def test_a_limit_that_the_scheduler_would_refuse_is_not_suggested(books):
    own = [DirectiveForm(limit="wallclock_limit", text="#T {}", unit=60, most=120)]
    run_often(books, [100] * 5, planned_duration=100, directives=own)
    [made] = books.report().suggestions
    assert made.directives == ["#M 160"] and "would not grant over 120 s" in made.notes[0]


def test_a_sites_form_for_memory_serves_only_if_any_script_takes_it(books, monkeypatch):
    monkeypatch.setattr(FORMS[1], "any_script", False)
    run_often(books, [50] * 5)
    [made] = books.report().suggestions
    assert (made.limits.memory_limit, made.directives) == (160 * MIB, ["#T 2"])
    assert "no line is given for memory" in made.notes[0]


def test_suspension_and_whole_cores_are_not_waste(books):
    job = Runner(books, slots=8, spare_slots=4).work(20, cpus=4)
    job.poll(state=JobState.SUSPENDED, suspension_frees_slots=True).work(40, cpus=0)
    job.poll(suspended_time=40, suspension_frees_slots=True).work(20, cpus=2).end()
    total = books.report().total
    assert (total.slot_time, total.idle_slot_time, total.floors) == (320, 40, ())
    parts = [books.report(*span).total.slot_time for span in ((0, 30), (30, 50), (50, 80))]
    assert parts == [160, 0, 160]


def test_a_group_with_a_floor_in_it_says_so(books):
    Runner(books, "1").work(20).end()
    Runner(books, "2").work(20, sampled=False).end(sampled=False, floors=("cpuTime",))
    total = books.report().total
    assert (total.cpu_time, total.unmeasured_slot_time) == (40, 20)
    assert total.floors == ("cpuTime", "idleSlotTime")


def test_a_kill_at_an_unknown_memory_limit_leaves_memory_alone(books):
    Runner(books, "a").work(20).end(status=137, cause="MEMORY_LIMIT")
    run_often(books, [50] * 5)
    [made] = books.report().suggestions
    assert made.limits == Limits(wallclock_limit=120)
    assert "killed at a limit that is not known" in made.notes[0]


def test_a_virtual_limit_is_raised_but_never_lowered_on_samples(books):
    run_often(books, [50] * 5, enforced=Limits(virtual_memory_limit=1200 * MIB))
    [made] = books.report().suggestions
    assert made.limits.virtual_memory_limit is None and "only sampled" in made.notes[0]
    run_often(books, [50], first=5, enforced=Limits(virtual_memory_limit=304 * MIB))
    assert books.report().suggestions[0].limits.virtual_memory_limit == 464 * MIB


def test_pruned_jobs_leave_the_report(books):
    run_often(books, [50, 50])
    books.report()
    books.store.prune_history(books.began + 60, 100)
    assert books.report().total.jobs == 1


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


@pytest.mark.parametrize("told_by", ["its host", "its record"])
def test_no_memory_is_advised_for_a_job_whose_steps_have_limits_of_their_own(books, told_by):
    """A step with one CPU's share would be killed, and one with `--mem` not start."""
    for number in map(str, range(5)):
        job = Runner(books, number, enforced=Limits(memory_limit=1200 * MIB), **DEFAULTS).work(50)
        times = {"start": books.now - 9, "finish": books.now - 8, "cpu": 0}
        if told_by == "its host":
            step = task_ended(number, "0.0", step_id="0", memory_limit=300 * MIB, **times)
            books.send(step, sender=host("node1"))
        else:
            books.send(
                line(number, "0", scope=Scope.STEP, step=StepFacts(own_memory=True), **times)
            )
        job.end()
    [made] = books.report().suggestions
    assert made.directives == ["#T 2"]
    assert made.notes == [
        "no limit on memory is suggested, since its steps have limits of their own"
    ]


def test_an_end_record_leaves_all_the_lines_for_one_limit(books):
    own = [
        DirectiveForm(limit="wallclock_limit", text=f"#{kind} {{}}") for kind in ("soft", "hard")
    ]
    for number in range(5):
        Runner(books, str(number), directives=own, **DEFAULTS).work(20).end(job={"directives": own})
    assert books.report().suggestions[0].directives[:2] == ["#soft 60", "#hard 60"]


@pytest.mark.parametrize(("seconds", "notes"), [(50, ["mind the signal"]), (1500, [])])
def test_a_time_limit_with_little_to_spare_has_its_forms_remark(books, seconds, notes):
    own = [DirectiveForm(limit="wallclock_limit", text="#T {}", if_close="mind the signal")]
    run_often(books, [seconds] * 5, directives=own)
    assert books.report().suggestions[0].notes == notes
