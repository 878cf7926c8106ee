"""The page of `drmon report`."""

import click
import pytest
from rich.cells import cell_len

from drmon.api.wording import PLAIN
from drmon.display.report.page import SECTIONS, report_page
from drmon.display.report.suggestions import advice
from drmon_schemas.consumption import Consumption, Gap, Suggestion, UsageReport, Utilisation
from drmon_schemas.resources import Limits
from tests.harness.client.display import words
from tests.harness.client.history import HOUR


def page(*items, width=None, shown=None, **fields):
    usual = {"since": 0, "until": HOUR, "by": "name", "sort": "slots", "total": items[0]}
    return report_page(UsageReport(items=list(items[1:]), **usual | fields), width, shown=shown)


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
    doubts["cpu_time"] = 2 * HOUR
    total = Consumption(key=None, jobs=9, slot_time=9 * HOUR, unknown_slot_jobs=1, **doubts)
    shown = words(page(total, row, unseen, unscheduled, omitted=4))
    use = shown.index("Use, by name")
    assert shown[use + 2 : use + 6] == [
        r"a\x1b 3 2.00 1.00 ~1.00+ 0",
        "(none) 1 <0.01 <0.01 - -",
        "b 1 - - 1.00+ -",
        "(total) 9 9.00+ 1.00 ~2.00 0",
    ]
    assert {r"a\x1b - - - - 0 to 2", "(none) - - - - 0", "b - - - - -"} <= set(shown)
    assert "no scheduler has given the slots of 1 job," in " ".join(shown)
    for said in ("4 more groups", "of 1.00 slot-hours is not wholly", "part: 0.10 CPU-hours"):
        assert said in " ".join(shown)


def capacity(known_hours, **slot_hours):
    parts = {f"{part}_slot_time": count * HOUR for part, count in slot_hours.items()}
    whole = sum(parts.values())
    return Utilisation(known_time=known_hours * HOUR, capacity_slot_time=whole, **parts)


def test_utilisation_has_its_parts_and_says_how_much_time_it_covers(set_zone):
    set_zone("UTC")
    known = capacity(6, used=1500, down=200, drained=1, reserved=0, free=299)
    days = [
        Consumption(key=key, keys=[key], start=start * HOUR, end=(start + 24) * HOUR, utilisation=u)
        for key, start, u in [("1970-01-01", 0, None), ("1970-01-02", 24, known)]
    ]
    total = Consumption(key=None, utilisation=known)
    shown = words(page(total, *days, by="day", until=48 * HOUR, shown=["utilisation"]))
    assert shown[3:5] == [
        "Utilisation 75.0% used, 10.0% down, <0.1% drained, 0% reserved, 14.9% free",
        "of 2,000 slot-hours, in only 6h00m of the range: "
        "the capacity is not known for the other 1d18h",
    ]
    assert shown[7:10] == [
        "DAY USE USED DOWN DRAINED RESERVED FREE CAPACITY ONLY",
        "1970-01-01 - - - - - - - -",
        "1970-01-02 75.0% 1,500 200 1.00 0 299 2,000 6h00m",
    ]
    assert "only" not in " ".join(words(page(total, until=6 * HOUR)))


def test_an_empty_period_is_0_only_outside_a_gap(set_zone):
    empty, busy = {"slot_time": 0}, {"jobs": 1, "slot_time": HOUR}
    rows = [
        Consumption(key=key, keys=[key], start=n * HOUR, end=(n + 1) * HOUR, **figures)
        for n, (key, figures) in enumerate({"h0": empty, "h1": busy, "h2": empty}.items())
    ]
    gaps = [Gap(start=0, end=2 * HOUR, cause="an outage")]
    shown = words(page(Consumption(key=None, **busy), *rows, by="hour", until=3 * HOUR, gaps=gaps))
    use = shown.index("Use, by hour")
    assert shown[use + 2 : use + 5] == ["h0! - - - -", "h1! 1 1.00 - -", "h2 0 0 - -"]
    assert "! this hour has a gap in coverage, so jobs may be missing." in shown


@pytest.mark.parametrize("by", ["account", "account,owner", "hour", "hour,account"])
def test_a_large_sites_year_fits_80_columns(by):
    year = 30_000_000 * HOUR
    figures = {name: year for name in Consumption.__struct_fields__ if name.endswith("_time")}
    del figures["reserved_slot_time"]
    figures |= dict.fromkeys(("memory_time", "unused_memory_time"), year * 2**32)
    figures |= dict.fromkeys(("jobs", "started_jobs", "inherited_limit_jobs"), 5_000_000)
    figures |= {"median_wait": HOUR, "p90_wait": 50 * HOUR, "floors": ("cpuTime", "memoryTime")}
    figures["ends"] = dict.fromkeys(("DONE", "VIRTUAL_MEMORY_LIMIT", "CANCELLED"), 1_000_000)
    parts = dict.fromkeys(
        ("used", "down", "drained", "reserved", "free"), 9000 if "hour" in by else 6e6
    )
    figures["utilisation"] = None if "," in by else capacity(0.5, **parts)
    keys = ["2026-03-02T14:00+01:00" if name == "hour" else "x" * 30 for name in by.split(",")]
    row, total = Consumption(key=keys[0], keys=keys, **figures), Consumption(key=None, **figures)
    shown = page(total, row, row, by=by, width=80, shown=SECTIONS)
    assert [line for line in map(click.unstyle, shown) if cell_len(line) > 80] == []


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
    assert words(advice([one], PLAIN, None)) == [
        "fit on 1 slot: 5 runs, no limit suggested",
        "Note: a peak was missed.",
    ]
