"""Filters, groupings and periods, from a daemon in Berlin to a client on UTC.

Nothing was imported, so all of 2016 is a gap in coverage, and its periods are marked with "!".
"""

import contextlib
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from drmon import AsyncMonitoringSession, FatalError, JobFilter, MonitoringSession
from drmon_schemas.reports import MachineChanged
from drmon_schemas.resources import MachineInfo
from tests.harness.client import books
from tests.harness.client.commands import cells, lines, output, records
from tests.harness.client.history import GIB, HOUR
from tests.harness.processes import drmon
from tests.harness.reports import running
from tests.harness.senders import Scheduler
from tests.harness.site import Site
from tests.harness.waiting import wait_for

MARCH = ("--since", "2016-03", "--until", "2016-04")
YEAR = ("--since", "2016-01", "--until", "2017-01")


@pytest.fixture(scope="module")
def berlin(tmp_path_factory):
    with contextlib.closing(Site(tmp_path_factory.mktemp("books"))) as site:
        site.start_broker()
        site.start_daemon("--time-zone", books.ZONE)
        books.populate(site)
        yield site


def section(shown, title):
    """The lines from a title to the next blank line."""
    rest = [*shown[shown.index(title) + 1 :], ""]
    return rest[: rest.index("")]


@pytest.mark.parametrize(
    ("flag", "field", "value", "ids", "slot_hours"),
    [
        ("--account", "account", "physics", ["2", "1"], 96),
        ("--project", "project", "lhc", ["1"], 16),
        ("--qos", "qos", "normal", ["4", "31", "1"], 64),
        ("--machine", "machine", "node2", ["31", "2"], 108),
        ("--name", "job_name", "fold", ["31"], 48),
        ("--reservation", "reservation_id", "course", ["2"], 80),
        ("--array", "array_job_id", "30", ["31"], 48),
    ],
)
def test_a_filter_chooses_jobs_and_their_use(berlin, flag, field, value, ids, slot_hours):
    assert [job["jobId"] for job in records(berlin, "jobs", *YEAR, flag, value)] == ids
    rows = records(berlin, "report", *YEAR, flag, value)
    assert sum(float(row["slotTime"] or 0) for row in rows) == slot_hours * HOUR

    session, wanted = MonitoringSession(berlin.url), JobFilter(**{field: value})
    assert [job.job_id for job in session.get_all_jobs(wanted)] == ids
    assert [job.job_id for job in session.get_all_jobs() if wanted.matches(job)] == ids
    assert value in wanted.query().values()
    report = session.get_report(since=0, **{field.removeprefix("job_"): value})
    assert report.total.slot_time == slot_hours * HOUR


def test_a_job_shows_what_it_is_booked_under(berlin):
    (task,) = records(berlin, "jobs", "--all", "--array", "30;cluster")
    assert cells(task, "jobId account project qos billing") == ["31", "'=chem", "", "normal", "1"]
    assert list(task)[-6:] == ["failedSteps", "account", "project", "qos", "machines", "billing"]
    (job,) = records(berlin, "jobs", "--all", "-u", "bob")
    assert job["machines"] == "node1 node2.example.org"
    heading, row = lines(berlin, "jobs", "--all", "--long", "--project", "lhc")
    assert heading.startswith("JOB NAME OWNER ACCOUNT PROJECT QOS STATE")
    assert row.startswith("1 work alice physics lhc normal DONE")
    assert {"Account physics", "QOS high", "Billing 12.5 units"} <= set(
        lines(berlin, "job", "2", "-l")
    )


def test_jobs_by_when_they_ran(berlin):
    noon = ("--since", "2016-03-27 12:00", "--until", "2016-03-27 13:00")
    assert records(berlin, "jobs", *noon) == []
    assert [job["jobId"] for job in records(berlin, "jobs", *noon, "--ran")] == ["31"]


def test_two_groupings_have_subtotals_and_a_group_that_never_ran_is_explained(berlin):
    shown = lines(berlin, "report", "--by", "Account, user", *YEAR)
    assert shown[0] == "Jobs from 2016-01-01 00:00:00 to 2017-01-01 00:00:00 (UTC)"
    assert shown[2:5] == [
        "Ran 3 jobs, 144 slot-hours",
        "Waited median 1h00m, 90th percentile 1h48m, of 3 jobs that started",
        "Ended 1 done, 1 cancelled, 1 nonzero exit, 1 time limit",
    ]
    assert section(shown, "Use, by account and owner")[:8] == [
        "ACCOUNT OWNER JOBS SLOT-H CPU-H GPU-H MEMORY GiB-H BILLING-H",
        "physics (all) 2 96.0 - - 192 157",
        "physics bob 1 80.0 - - 160 125",
        "physics alice 1 16.0 - - 32.0 32.0",
        "=chem alice 1 48.0 - - 48.0 48.0",
        "biology carol 0 - - - - -",
        "(total) (all) 3 144 - - 240 205",
        "No job ran for biology/carol, but 1 ended while waiting.",
    ]


def test_a_subtotal_includes_the_rows_past_the_limit(berlin):
    shown = lines(berlin, "report", "--by", "account,owner", *YEAR, "-n", "1")
    rows = [line.split()[:4] for line in section(shown, "Use, by account and owner")[1:3]]
    assert rows == [["physics", "(all)", "2", "96.0"], ["physics", "bob", "1", "80.0"]]
    assert "The total has 3 more groups; see --limit." in shown
    shown = lines(berlin, "report", "--by", "month,owner", *YEAR, "-n", "1")
    rows = [line.split()[:3] for line in section(shown, "Use, by month and owner")[1:5]]
    assert rows == [
        *(["2016-01!", "(all)", "-"], ["2016-02!", "(all)", "1"]),
        *(["2016-03!", "(all)", "3"], ["2016-03!", "bob", "1"]),
    ]


def test_waits_and_ends_by_group(berlin):
    shown = lines(berlin, "report", "--by", "qos", *YEAR, "--sort", "wait")
    assert section(shown, "Waits, by qos")[1] == "high 1 2h00m 2h00m"
    shown = lines(berlin, "report", "--by", "account", *YEAR, "--show", "ends")
    assert {"physics 2 1 1 nonzero exit", "biology 1 0 1 cancelled"} <= set(shown)
    shown = lines(berlin, "report", *YEAR, "-A", "biology")
    assert "drmon knows of no job that ran in this time." in shown
    assert section(shown, "Ends, by owner")[1] == "carol 1 0 1 cancelled"


def test_utilisation_from_a_live_cluster(site):
    site.start_broker()
    site.start_daemon()
    hosts = {"up": {"available": True}, "dead": {"available": False}}
    hosts["closed"] = {"available": False, "drained": True}
    scheduler = Scheduler(site)
    scheduler.send(
        *(MachineChanged(MachineInfo(name=name, slots=8, **hosts[name])) for name in hosts),
        running("1", time.time() - HOUR, {"up": 6}),
    )
    site.job("1")

    def known_for_a_while():
        scheduler.send()
        known = site.get("report")["total"]["utilisation"]
        return known and known["knownTime"] > 1

    wait_for(known_for_a_while)
    shown = lines(site, "report")
    shares = "Utilisation 25.0% used, 33.3% down, 33.3% drained, 0% reserved, 8.3% free"
    assert "the capacity is not known for the other 29d23h" in shown[shown.index(shares) + 1]
    assert any(line.startswith("closed no agent, drained ") for line in lines(site, "machines"))


def test_months_are_whole_in_the_sites_zone_or_the_one_asked_for(berlin):
    def months(*flags):
        asked = ("--since", "2016-02", "--until", "2016-04", "--project", "lhc", *flags)
        shown = lines(berlin, "report", "--by", "month", *asked)
        return shown[0], [row.split()[:3] for row in section(shown, "Use, by month")[1:3]]

    heading = "Jobs in project lhc from 2016-02-01 00:00:00 to 2016-04-01 00:00:00"
    assert months() == (
        f"{heading} (Europe/Berlin)",
        [["2016-02!", "1", "8.00"], ["2016-03!", "1", "8.00"]],
    )
    assert months("--time-zone", "Europe/London") == (
        f"{heading} (Europe/London)",
        [["2016-02!", "1", "12.0"], ["2016-03!", "1", "4.00"]],
    )


def test_a_date_read_in_another_zone_than_the_sites_is_pointed_out(berlin):
    done = drmon("report", *MARCH, "--url", berlin.url, env={"TZ": "UTC"})
    assert "--time-zone Europe/Berlin" in done.stderr
    done = drmon("report", *MARCH, "--url", berlin.url, env={"TZ": books.ZONE})
    assert "(CET/CEST)" in done.stdout and done.stderr == ""


def test_every_day_has_a_row_in_order_and_a_cut_one_is_marked(berlin):
    shown = lines(
        berlin, "report", "--by", "day", "--since", "2016-02", "--until", "2016-03-28 12:00"
    )
    rows = [row.split()[:3] for row in section(shown, "Use, by day") if row.startswith("2016")]
    assert len(rows) == 29 + 28 and rows == sorted(rows)
    assert rows[-2:] == [["2016-03-27!", "1", "23.0"], ["2016-03-28*!", "1", "12.0"]]
    assert sum("*" in row[0] for row in rows) == 1
    assert "* only part of this day lies in the range." in shown


def test_csv_keeps_the_released_columns_and_adds_the_rest(berlin):
    released = (
        "key jobs slotTime unknownSlotJobs cpuTime estimatedCpuTime normalizedCpuTime gpuTime "
        "unmeasuredSlotTime idleSlotTime idleGpuTime unusedMemoryTime unusedWallclockTime "
        "inheritedLimitJobs defaultLimitJobs floors reservedSlotTime"
    )
    rows = {
        row["account"]: row for row in records(berlin, "report", "--by", "month,account", *MARCH)
    }
    assert " ".join(rows["physics"]).startswith(f"{released} month account ")
    assert cells(rows["'=chem"], "key month start memoryTime billingTime medianWait") == [
        *("2016-03", "2016-03", f"{books.berlin('2016-03-01'):.0f}"),
        *(str(48 * HOUR * GIB), str(48 * HOUR), "600"),
    ]
    assert cells(rows["physics"], "ends.DONE ends.NONZERO_EXIT ends.CANCELLED") == ["1", "1", "0"]


async def test_both_sessions_group_twice_and_read_a_naive_time_as_the_command_does(berlin):
    march = {"since": datetime(2016, 3, 1), "until": datetime(2016, 4, 1)}  # noqa: DTZ001
    report = MonitoringSession(berlin.url).get_report(("month", "machine"), **march)
    assert (report.since, report.time_zone) == (books.berlin("2016-03-01"), books.ZONE)
    assert [(row.keys[1], row.slot_time / HOUR) for row in report.items if row.jobs] == [
        *(("node2.example.org", 108), ("node1", 28))
    ]
    session = AsyncMonitoringSession(berlin.url)
    assert await session.get_report("month,machine", **march) == report
    london = await session.get_report("qos", time_zone=ZoneInfo("Europe/London"), **march)
    assert london.since == report.since + HOUR
    with pytest.raises(FatalError, match="Mars"):
        await session.get_report("day", time_zone="Mars")


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["report", "--by", "acount"], "'acount' is none of owner, "),
        (["report", "--by", "day,month"], "at most one period"),
        (["report", "--time-zone", "Berlin"], "such as Europe/Berlin, not 'Berlin'"),
        (["report", "--by", "hour", *YEAR], "take a longer period"),
        (["report", "-A", "physics", "-A", "biology"], "takes one value"),
        (["jobs", "--account", ""], "it is empty"),
    ],
)
def test_a_refusal_names_its_cause(berlin, args, complaint):
    done = drmon(*args, "--url", berlin.url)
    assert done.returncode and done.stdout == "" and complaint in done.stderr


def test_a_list_of_values_matches_nothing_and_says_why(berlin):
    done = drmon("report", *YEAR, "-A", "physics,biology", "--url", berlin.url)
    assert "knows of no job" in done.stdout and "--account takes one exact value" in done.stderr
    assert output(berlin, "jobs", "--all", "-A", "phys") == ""
