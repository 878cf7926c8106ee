"""Damaged output gives a result that can be sent, or the parser's own error. It never crashes."""

import pytest

from drmon.decode import to_result
from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.scheduler.protocol import PollError
from drmon_agents.scheduler.sanitising import sanitised
from drmon_agents.systems.decoded import DecodeError
from drmon_agents.systems.gridengine.decode.dispatch import decode
from drmon_agents.systems.gridengine.decode.listing import parse_hosts
from drmon_agents.systems.gridengine.logs.cancellations import Cancellations
from drmon_agents.systems.gridengine.logs.reporting import ReportingLog
from drmon_agents.systems.gridengine.parse import accounting, qrstat, qstat, reporting
from drmon_agents.systems.gridengine.parse.details import parse_details
from drmon_agents.systems.gridengine.parse.quota_rules import parse_rules
from drmon_schemas.reports import JobChanged, MachineChanged, ReservationChanged
from tests.harness.gridengine.polls import new_tracker, update
from tests.harness.gridengine.recordings import recorded
from tests.harness.mutation import ROUNDS, survives


@pytest.mark.parametrize(
    "name",
    [
        *("mixed/qstat-r-ext-gt.xml", "mixed/qstat-f-r-ext.xml", "mixed/qstat-j-serial.xml"),
        *(
            "mixed/qhost-q-j-F.xml",
            "ar/qrstat-ar-list.xml",
            "files/accounting",
            "files/qacct-j.txt",
        ),
    ],
)
def test_decode(name):
    def decoded(text):
        return [each for kind in to_result(decode(text)).values() for each in kind]

    survives(decoded, recorded(name), DecodeError, name)


@pytest.mark.parametrize(
    ("part", "parse", "name"),
    [
        ("rows", qstat.parse_jobs, "mixed/qstat.xml"),
        ("instances", qstat.parse_instances, "mixed/qstat-f.xml"),
        ("details", parse_details, "mixed/qstat-j-all.xml"),
    ],
)
def test_the_jobs_of_a_poll(part, parse, name):
    def polled(text):
        jobs, _ = update(new_tracker(), **{part: parse(text)})
        return [sanitised(JobChanged(job)) for job in jobs.values()]

    survives(polled, recorded(name), PollError, name)


@pytest.mark.parametrize(
    ("record", "parse", "name"),
    [
        (MachineChanged, parse_hosts, "slots/qhost.xml"),
        (ReservationChanged, qrstat.parse_reservations, "ar/qrstat-ar-list.xml"),
    ],
)
def test_machines_and_reservations(record, parse, name):
    def records(text):
        return [sanitised(record(found)) for found in parse(text).values()]

    survives(records, recorded(name), PollError, name)


def test_quota_rules():
    name = "slots/qconf-srqs-two-rules.txt"
    survives(lambda text: len(parse_rules(text)), recorded(name), PollError, name, 10 * ROUNDS)


def accounted(text):
    line, log = accounting.parse_line(text), ReportingLog(Cancellations(SavedState()))
    return line and sanitised(new_tracker().account(line, log.observation(line)))


def logged(text):
    line, log = reporting.parse_line(text), ReportingLog(Cancellations(SavedState()))
    return line and [sanitised(record) for record in log.read(line)]


@pytest.mark.parametrize(
    ("parse", "name", "mark"),
    [(accounted, "files/accounting", ":serial:"), (logged, "files/reporting", ":deleted:12:")],
)
def test_log_lines(parse, name, mark):
    line = next(line for line in recorded(name).splitlines() if mark in line)
    survives(parse, line, ValueError, name, 20 * ROUNDS)
