"""Accounting lines of jobs that measured their own use, on a real cell."""

import dataclasses

import pytest

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.systems.gridengine.endings import to_record
from drmon_agents.systems.gridengine.logs.cancellations import Cancellations
from drmon_agents.systems.gridengine.logs.reporting import ReportingLog
from drmon_agents.systems.gridengine.parse import reporting
from drmon_agents.systems.gridengine.parse.accounting import parse_line
from tests.harness.gridengine.recordings import recorded

MIB = 2**20
LINES = {line.job_id: line for line in map(parse_line, recorded("usage/accounting").splitlines())}


@pytest.mark.parametrize(
    ("job_id", "used"),
    [
        pytest.param("1", 1.443, id="killed at h_rt"),
        pytest.param("5", 0.72 + 0.097, id="killed with a child running"),
        pytest.param("2", 0.716 + 0.11, id="left a child running"),
        pytest.param("4", 0.636, id="had orphans"),
        pytest.param("19", 0.636, id="ACCT_RESERVED_USAGE"),
        pytest.param("20", 0.636, id="ACCT_RESERVED_USAGE on three slots"),
    ],
)
def test_cpu_time_that_rests_on_a_sample_is_a_floor(job_id, used):
    record = to_record(LINES[job_id])
    assert record.floors == ("cpuTime",) and 0 < record.cpu_time < used


def test_a_job_that_waited_for_its_children_is_exact_whatever_its_hosts_usage_scaling():
    record = to_record(LINES["22"])
    assert record.floors == () and record.cpu_time == pytest.approx(0.53, abs=0.01)


def test_reserved_usage_in_fractions_of_a_second():
    line = dataclasses.replace(LINES["20"], cpu=3 * 5.4321, held_time=5.4321)
    assert to_record(line).cpu_time == line.waited_cpu


def test_a_mapped_file_is_not_memory_held():
    lines = {line.name: line for line in LINES.values()}
    assert min(lines[name].max_rss for name in ("map", "hold")) > 200 * MIB
    assert to_record(lines["map"]).peak_memory < 20 * MIB
    assert 200 * MIB < to_record(lines["hold"]).peak_memory < 210 * MIB
    in_huge_pages = dataclasses.replace(lines["hold"], page_faults=1500)
    assert to_record(in_huge_pages).peak_memory == lines["hold"].max_rss


def test_the_reporting_file_gives_suspensions_that_no_poll_saw():
    log = ReportingLog(Cancellations(SavedState()))
    for text in recorded("usage/reporting").splitlines():
        log.read(reporting.parse_line(text))
    lines = [LINES[job_id] for job_id in ("6", "7.1", "7.2", "2")]
    # The tasks of 7 were suspended again 2 s before they were killed.
    records = [to_record(line, log.observation(line)) for line in lines]
    assert [record.suspended_time for record in records] == [3, 3 + 2, 2, None]
    # Job 6's queue was suspended too, which the file does not show.
    assert "suspendedTime" in records[0].floors
