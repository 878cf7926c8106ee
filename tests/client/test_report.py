"""The usage report, and a job's use against its plan."""

import csv
import io
import json
import time
from datetime import UTC, datetime

import click
import pytest
from rich.cells import cell_len

from drmon import AsyncMonitoringSession, FatalError, MonitoringSession
from drmon.display.report import report_page
from drmon.display.resources import reservation_table
from drmon.display.units import moment
from drmon_schemas.consumption import Consumption, Suggestion, UsageReport
from drmon_schemas.enums import ReservationState
from drmon_schemas.resources import Limits, ReservationInfo
from tests.client.history import DIRECTIVE, HOUR, NIGHTLY
from tests.client.test_listings import cells, lines, output, records
from tests.harness.processes import drmon
from tests.harness.reports import task
from tests.harness.senders import Host


def words(text):
    return [" ".join(click.unstyle(line).split()) for line in text]


def page(*items, width=None, **fields):
    usual = {"since": 0, "until": HOUR, "by": "name", "sort": "slots", "total": items[0]}
    return report_page(UsageReport(items=list(items[1:]), **usual | fields), width)


def test_use_is_summed_and_waste_ranked_and_limits_suggested(past):
    shown = lines(past, "report", "--until", "2h")
    use, waste = shown.index("Use, by owner"), shown.index("Waste, ranked by idle slot-hours")
    assert shown[use + 1 : use + 5] == [
        "OWNER JOBS SLOT-H CPU-H HS06-H GPU-H",
        "bob 1 20.0 19.0 238 0",
        "alice 6 6.00 3.00 37.5 0",
        "(total) 7 26.0 22.0 275 0",
    ]
    assert shown[waste + 2 : waste + 4] == ["alice 3.00 - - 426 6", "bob 1.00 - - - -"]
    assert shown[shown.index("Gaps in coverage") + 2].endswith("records had not begun")
    assert f"{NIGHTLY} of alice on 1 slot: 6 runs, margin 50%" in shown
    assert "Wallclock 3d 1h 1h30m" in shown and shown[-1] == DIRECTIVE


def test_csv_and_json_say_what_they_lack(past):
    done = drmon("report", "--by", "name", "--sort", "time", "-n", "1", "--csv", "--url", past.url)
    (row,) = csv.DictReader(io.StringIO(done.stdout))
    assert [row[key] for key in ("key", "slotTime", "idleGpuTime")] == [f"'{NIGHTLY}", "21600", ""]
    assert "records had not begun" in done.stderr and "1 more group " in done.stderr
    report = json.loads(output(past, "report", "-u", "nobody", "--json"))
    assert (report["items"], report["total"]["cpuTime"]) == ([], None)


def test_with_no_scheduler_slots_and_defaults_are_unknown_in_each_form(site):
    site.start_broker()
    site.start_daemon()
    Host(site).sample(task("1", start=time.time() - 2 * HOUR, cpu=HOUR))
    site.job("1", cpuTime=HOUR)
    unknown = "slotTime unmeasuredSlotTime gpuTime inheritedLimitJobs defaultLimitJobs"
    report = json.loads(output(site, "report", "--json"))
    for row in (*report["items"], report["total"]):
        assert (row["cpuTime"], cells(row, unknown)) == (HOUR, [None] * 5)
    assert cells(records(site, "report")[0], unknown) == [""] * 5
    assert {"alice 1 - 1.00+ -", "alice - - - - -"} <= set(lines(site, "report"))


async def test_both_sessions_clip_a_run_to_the_range(past):
    start = past.bobs_start + HOUR
    asked = {"since": datetime.fromtimestamp(start, UTC), "until": start + HOUR}
    report = MonitoringSession(past.url).get_report("queue", **asked)
    (row,) = report.items
    assert (row.key, row.slot_time, row.estimated_cpu_time) == ("all.q", 4 * HOUR, 3.8 * HOUR)
    assert await AsyncMonitoringSession(past.url).get_report("queue", **asked) == report
    with pytest.raises(FatalError, match="must start before"):
        MonitoringSession(past.url).get_report(since=start, until=start)


def test_a_job_shows_its_plan_its_efficiency_and_its_pauses(past):
    shown = lines(past, "job", "9")
    expected = {"Planned duration 3d inherited", "Memory limit 4.0GiB declared"}
    assert expected | {"CPU, HS06-hours 3.12 - -"} <= set(shown)
    assert any(line.endswith("memory 25%, wallclock -") for line in shown)
    pauses = [line.partition(" seen ")[2] for line in shown if " seen " in line]
    assert pauses == ["held, user hold", "released", "suspended by user", "resumed"]
    assert "12.5 HEPScore23" in output(past, "machines")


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


def test_an_ended_reservation_keeps_its_slot_hours():
    def reservation(key, state, since, used, reserved):
        return ReservationInfo(
            reservation_id=key,
            reservation_state=state,
            reserved_start_time=1000,
            counted_since=since,
            used_slot_time=used,
            reserved_slot_time=reserved,
        )

    rows = [
        reservation("1", ReservationState.EXPIRED, 1000, 0, 48 * HOUR),
        reservation("2", ReservationState.RUNNING, 2000, HOUR, None),
        reservation("3", ReservationState.WAITING, 1000, 0, 0),
    ]
    heading, ended, late, coming = words(reservation_table(rows, None))
    assert "SLOT-HOURS COUNTED SINCE" in heading and " 0/48.0 - " in ended
    assert f" 1.00+/- {moment(2000, seconds=False)}" in late
    assert "/" not in coming
