"""The usage report, and a job's use against its plan."""

import csv
import io
import json
import time
from datetime import UTC, datetime

import pytest

from drmon import AsyncMonitoringSession, FatalError, MonitoringSession
from tests.harness.client.commands import cells, lines, output, records
from tests.harness.client.history import DIRECTIVE, HOUR, NIGHTLY
from tests.harness.processes import drmon
from tests.harness.reports import task
from tests.harness.senders import Host


def test_use_is_summed_and_waste_ranked_and_limits_suggested(history_site):
    shown = lines(history_site, "report", "--until", "2h")
    use, waste = shown.index("Use, by owner"), shown.index("Waste, ranked by idle slot-hours")
    assert shown[use + 1 : use + 5] == [
        "OWNER JOBS SLOT-H CPU-H HS06-H GPU-H MEMORY GiB-H",
        "bob 1 20.0 19.0 238 0 -",
        "alice 6 6.00 3.00 37.5 0 24.0",
        "(total) 7 26.0 22.0 275 0 24.0+",
    ]
    assert shown[waste + 2 : waste + 4] == ["alice 3.00 - - 426 6", "bob 1.00 - - - -"]
    assert shown[shown.index("Gaps in coverage") + 2].endswith("records had not begun")
    assert f"{NIGHTLY} of alice on 1 slot: 6 runs, margin 50%" in shown
    assert "Wallclock 3d 1h 1h30m" in shown and shown[-1] == DIRECTIVE


def test_csv_and_json_say_what_they_lack(history_site):
    done = drmon(
        "report", "--by", "name", "--sort", "time", "-n", "1", "--csv", "--url", history_site.url
    )
    (row,) = csv.DictReader(io.StringIO(done.stdout))
    assert [row[key] for key in ("key", "slotTime", "idleGpuTime")] == [f"'{NIGHTLY}", "21600", ""]
    assert "records had not begun" in done.stderr and "1 more group " in done.stderr
    report = json.loads(output(history_site, "report", "-u", "nobody", "--json"))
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


async def test_both_sessions_clip_a_run_to_the_range(history_site):
    start = history_site.bobs_start + HOUR
    asked = {"since": datetime.fromtimestamp(start, UTC), "until": start + HOUR}
    report = MonitoringSession(history_site.url).get_report("queue", **asked)
    (row,) = report.items
    assert (row.key, row.slot_time, row.estimated_cpu_time) == ("all.q", 4 * HOUR, 3.8 * HOUR)
    assert await AsyncMonitoringSession(history_site.url).get_report("queue", **asked) == report
    with pytest.raises(FatalError, match="must start before"):
        MonitoringSession(history_site.url).get_report(since=start, until=start)


def test_a_job_shows_its_plan_its_efficiency_and_its_pauses(history_site):
    shown = lines(history_site, "job", "9", "--long")
    expected = {"Time limit 3d inherited", "Memory limit 4.0GiB declared"}
    assert expected | {"CPU, HS06-hours 3.12 - -"} <= set(shown)
    assert any(line.endswith(", memory 25%") for line in shown)
    pauses = [line.partition(" seen ")[2] for line in shown if " seen " in line]
    assert pauses == ["held, user hold", "released", "suspended by user", "resumed"]
    assert "12.5 HEPScore23" in output(history_site, "machines")
