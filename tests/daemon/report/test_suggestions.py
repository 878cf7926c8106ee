"""The limits that a report suggests for recurring jobs."""

import pytest

from drmon_schemas.directives import DirectiveForm
from drmon_schemas.enums import Scope
from drmon_schemas.reports import (
    StepFacts,
)
from drmon_schemas.resources import Limits
from tests.harness.daemon.bench import host
from tests.harness.daemon.reporting import DEFAULTS, FORMS, run_often
from tests.harness.daemon.runner import MIB, Runner
from tests.harness.reports import line, task_ended


def test_a_suggestion_needs_five_runs(stored):
    run_often(stored, [100, 120, 200, 110], slots=2)
    assert stored.report().suggestions == []
    run_often(stored, [100], first=4, slots=2)
    [made] = stored.report().suggestions
    assert (made.job_name, made.runs, made.margin) == ("work", 5, 1.5)
    assert made.needed == Limits(wallclock_limit=200, memory_limit=100 * MIB)
    assert made.limits == Limits(wallclock_limit=300, memory_limit=160 * MIB)
    assert made.current == Limits(wallclock_limit=3600, memory_limit=1200 * MIB)
    assert made.directives == ["#T 5", "#each 80"]


def test_limits_that_fit_get_none(stored):
    run_often(stored, [200] * 5, planned_duration=330, planned_memory=170 * MIB)
    assert stored.report().suggestions == []


def test_a_kill_keeps_a_limit_from_being_lowered_even_outside_the_range(stored):
    limits = Limits(wallclock_limit=600, memory_limit=512 * MIB)
    Runner(stored, "a", enforced=limits).work(600).end(status=137, cause="WALLCLOCK_LIMIT")
    Runner(stored, "b", enforced=limits).work(20).end(status=137, cause="MEMORY_LIMIT")
    stored.wait(10)
    run_often(stored, [50] * 5)
    [made] = stored.report(since=625).suggestions
    assert (made.runs, made.killed_runs, made.limits, made.directives) == (7, 2, Limits(), [])
    assert "more than 600 s" in made.notes[0] and "more than 512 MiB" in made.notes[1]
    run_with(stored, "c", 700, held=550 * MIB, ceiling=550 * MIB)
    [made] = stored.report(since=625).suggestions
    assert made.limits == Limits(wallclock_limit=1080, memory_limit=832 * MIB)


def run_with(stored, job_id, seconds=50, *, held, ceiling, **fields):
    job = Runner(stored, job_id, **DEFAULTS | fields)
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
def test_memory_advice_rests_on_what_no_run_can_have_passed(stored, held, ceiling, limit, why):
    run_often(stored, [50] * 5)
    run_with(stored, "odd", held=held * MIB, ceiling=ceiling and ceiling * MIB)
    [made] = stored.report().suggestions
    assert made.limits.memory_limit == (limit and limit * MIB)
    assert [why in note for note in made.notes] == [True] * bool(why)


def test_a_small_job_gets_room_for_what_else_counts_against_its_limit(stored):
    for number in range(5):
        job = Runner(stored, str(number), **DEFAULTS)
        job.memory, job.bounds = 4 * MIB, dict.fromkeys(job.bounds, 4 * MIB)
        job.work(20).end()
    assert stored.report().suggestions[0].limits.memory_limit == 64 * MIB


def test_a_peak_that_is_a_floor_is_no_waste(stored):
    run_with(stored, "1", held=100 * MIB, ceiling=900 * MIB)
    assert stored.report().total.unused_memory_time is None
    run_often(stored, [50], first=2)
    total = stored.report().total
    assert (total.unused_memory_time, total.floors) == (1100 * MIB * 50, ("unusedMemoryTime",))


def test_runs_whose_step_was_killed_for_memory_get_no_limit_but_a_reason(stored):
    plan = {"planned_memory": 200 * MIB, "enforced": Limits(memory_limit=200 * MIB)}
    for number in range(5):
        job = Runner(stored, str(number), **plan).work(50)
        killed = StepFacts(cause="MEMORY_LIMIT")
        times = {"start": stored.now - 9, "finish": stored.now - 8}
        stored.send(line(str(number), "0", scope=Scope.STEP, step=killed, **times))
        job.end()
    [made] = stored.report().suggestions
    assert (made.limits, made.directives, made.killed_runs) == (Limits(), [], 5)
    assert made.notes == [
        "no limit on memory is suggested, since a run needed more than 200 MiB, "
        "and none has shown how much"
    ]


def test_a_limit_is_spelt_as_the_jobs_own_script_needs(stored):
    own = [
        DirectiveForm(limit="memory_limit", text="#per-thread {}", unit=MIB, parts=4),
        DirectiveForm(limit="wallclock_limit", text="#T {}", unit=60, least=600),
    ]
    run_often(stored, [50] * 5, slots=8, directives=own)
    assert stored.report().suggestions[0].directives == ["#T 10", "#per-thread 40"]


def test_a_limit_that_the_scheduler_would_refuse_is_not_suggested(stored):
    own = [DirectiveForm(limit="wallclock_limit", text="#T {}", unit=60, most=120)]
    run_often(stored, [100] * 5, planned_duration=100, directives=own)
    [made] = stored.report().suggestions
    assert made.directives == ["#M 160"] and "would not grant over 120 s" in made.notes[0]


def test_a_sites_form_for_memory_serves_only_if_any_script_takes_it(stored, monkeypatch):
    monkeypatch.setattr(FORMS[1], "any_script", False)
    run_often(stored, [50] * 5)
    [made] = stored.report().suggestions
    assert (made.limits.memory_limit, made.directives) == (160 * MIB, ["#T 2"])
    assert "no line is given for memory" in made.notes[0]


def test_a_kill_at_an_unknown_memory_limit_leaves_memory_alone(stored):
    Runner(stored, "a").work(20).end(status=137, cause="MEMORY_LIMIT")
    run_often(stored, [50] * 5)
    [made] = stored.report().suggestions
    assert made.limits == Limits(wallclock_limit=120)
    assert "killed at a limit that is not known" in made.notes[0]


def test_a_virtual_limit_is_raised_but_never_lowered_on_samples(stored):
    run_often(stored, [50] * 5, enforced=Limits(virtual_memory_limit=1200 * MIB))
    [made] = stored.report().suggestions
    assert made.limits.virtual_memory_limit is None and "only sampled" in made.notes[0]
    run_often(stored, [50], first=5, enforced=Limits(virtual_memory_limit=304 * MIB))
    assert stored.report().suggestions[0].limits.virtual_memory_limit == 464 * MIB


@pytest.mark.parametrize("told_by", ["its host", "its record"])
def test_no_memory_is_advised_for_a_job_whose_steps_have_limits_of_their_own(stored, told_by):
    """A step with one CPU's share would be killed, and one with `--mem` not start."""
    for number in map(str, range(5)):
        job = Runner(stored, number, enforced=Limits(memory_limit=1200 * MIB), **DEFAULTS).work(50)
        times = {"start": stored.now - 9, "finish": stored.now - 8, "cpu": 0}
        if told_by == "its host":
            step = task_ended(number, "0.0", step_id="0", memory_limit=300 * MIB, **times)
            stored.send(step, sender=host("node1"))
        else:
            stored.send(
                line(number, "0", scope=Scope.STEP, step=StepFacts(own_memory=True), **times)
            )
        job.end()
    [made] = stored.report().suggestions
    assert made.directives == ["#T 2"]
    assert made.notes == [
        "no limit on memory is suggested, since its steps have limits of their own"
    ]


def test_an_end_record_leaves_all_the_lines_for_one_limit(stored):
    own = [
        DirectiveForm(limit="wallclock_limit", text=f"#{kind} {{}}") for kind in ("soft", "hard")
    ]
    for number in range(5):
        Runner(stored, str(number), directives=own, **DEFAULTS).work(20).end(
            job={"directives": own}
        )
    assert stored.report().suggestions[0].directives[:2] == ["#soft 60", "#hard 60"]


@pytest.mark.parametrize(("seconds", "notes"), [(50, ["mind the signal"]), (1500, [])])
def test_a_time_limit_with_little_to_spare_has_its_forms_remark(stored, seconds, notes):
    own = [DirectiveForm(limit="wallclock_limit", text="#T {}", if_close="mind the signal")]
    run_often(stored, [seconds] * 5, directives=own)
    assert stored.report().suggestions[0].notes == notes
