"""The page of `drmon report`."""

import click
from rich.cells import cell_len

from drmon.display.report import advice, report_page
from drmon_schemas.consumption import Consumption, Suggestion, UsageReport
from drmon_schemas.resources import Limits
from tests.harness.client.display import words
from tests.harness.client.history import HOUR


def page(*items, width=None, **fields):
    usual = {"since": 0, "until": HOUR, "by": "name", "sort": "slots", "total": items[0]}
    return report_page(UsageReport(items=list(items[1:]), **usual | fields), width)


def test_what_is_unknown_estimated_or_left_out_is_marked():
    doubts = {"estimated_cpu_time": 360, "unmeasured_slot_time": HOUR, "gpu_time": 0}
    doubts |= {"inherited_limit_jobs": 0, "default_limit_jobs": 2}
    doubts["floors"] = ("cpuTime",)
    row = Consumption(key="a\x1b", jobs=3, slot_time=2 * HOUR, cpu_time=HOUR, **doubts)
    declared = {"inherited_limit_jobs": 0, "default_limit_jobs": 0}
    unseen = Consumption(key=None, jobs=1, slot_time=1, unmeasured_slot_time=1, **declared)
    unscheduled = Consumption(
        key="b", jobs=1, unknown_slot_jobs=1, cpu_time=HOUR, floors=("cpuTime",)
    )
    doubts["floors"] = ("slotTime",)
    total = Consumption(key=None, jobs=9, slot_time=9 * HOUR, unknown_slot_jobs=1, **doubts)
    shown = words(page(total, row, unseen, unscheduled, omitted=4))
    assert shown[4:8] == [
        r"a\x1b 3 2.00 1.00 ~1.00+ 0",
        "(none) 1 <0.01 <0.01 - -",
        "b 1 - - 1.00+ -",
        "(total) 9 9.00+ 1.00 - 0",
    ]
    assert {r"a\x1b - - - - 0 to 2", "(none) - - - - 0", "b - - - - -"} <= set(shown)
    assert "no scheduler has given the slots of 1 job," in " ".join(shown)
    for said in ("4 more groups", "of 1.00 slot-hours is not wholly", "part: 0.10 CPU-hours"):
        assert said in " ".join(shown)


def test_a_directive_is_whole_on_a_narrow_terminal():
    directive, limits = "#SBATCH --time=90 " + "--x " * 30, Limits(wallclock_limit=5400)
    figures = {"needed": limits, "limits": limits, "current": Limits(), "margin": 1.25}
    suggestion = Suggestion(
        job_owner=None,
        job_name="long " * 30,
        slots=2,
        runs=21,
        killed_runs=1,
        directives=[directive],
        **figures,
    )
    row = Consumption(key="long " * 30, jobs=21, slot_time=HOUR)
    *rest, last = map(click.unstyle, page(row, row, width=80, suggestions=[suggestion]))
    assert last == directive and max(map(cell_len, rest)) <= 80
    assert "21 runs (1 killed at a limit), margin 25%" in " ".join(rest)


def test_a_suggestion_with_no_limits_says_why():
    none = Limits()
    fields = {"job_owner": None, "job_name": "fit", "slots": 1, "runs": 5, "margin": 1.5}
    one = Suggestion(needed=none, limits=none, current=none, notes=["a peak was missed"], **fields)
    assert words(advice([one], None)) == [
        "fit on 1 slot: 5 runs, no limit suggested",
        "Note: a peak was missed.",
    ]
