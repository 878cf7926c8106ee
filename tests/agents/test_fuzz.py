"""Damaged output gives a result that can be sent, or the parser's own error. It never crashes.

DRMON_FUZZ_ROUNDS sets how many mutants of each recording are tried.
"""

import contextlib
import os
from pathlib import Path

import pytest

from drmon.decode import to_result
from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.scheduler.protocol import PollError
from drmon_agents.scheduler.sanitising import sanitised
from drmon_agents.systems.decoded import DecodeError
from drmon_agents.systems.gridengine.decode import listing as qhost
from drmon_agents.systems.gridengine.logs.cancellations import Cancellations
from drmon_agents.systems.gridengine.logs.reporting import ReportingLog as History
from drmon_agents.systems.gridengine.parse import accounting, qrstat, qstat, reporting
from drmon_agents.systems.gridengine.parse.defaults import Defaults
from drmon_agents.systems.gridengine.parse.details import parse_details
from drmon_agents.systems.gridengine.parse.quota_rules import parse_rules
from drmon_agents.systems.gridengine.tracker import AttemptTracker, Poll
from drmon_agents.systems.registry import named
from drmon_agents.systems.slurm.parse import jobcomp, machines, reservations
from drmon_schemas.codec import encode
from drmon_schemas.reports import JobChanged, MachineChanged, ReservationChanged
from tests.harness.mutation import mutants

RECORDINGS = Path(__file__).parents[1] / "recordings"
ROUNDS = int(os.environ.get("DRMON_FUZZ_ROUNDS", 200))


def read(name):
    return (RECORDINGS / name).read_text(errors="replace")


def survives(parse, name, refusal, rounds=ROUNDS):
    """The recording itself must give something, or its mutants would prove nothing."""
    text = read(name)
    assert parse(text)
    for mutant in mutants(text, rounds, seed=name):
        with contextlib.suppress(refusal):
            encode(parse(mutant))


@pytest.mark.parametrize(
    "name",
    [
        *("gridengine/mixed/qstat-r-ext-gt.xml", "gridengine/mixed/qstat-f-r-ext.xml"),
        *("gridengine/mixed/qstat-j-serial.xml", "gridengine/mixed/qhost-q-j-F.xml"),
        *("gridengine/ar/qrstat-ar-list.xml", "gridengine/files/accounting"),
        *("gridengine/files/qacct-j.txt", "slurm/states/scontrol-job.txt"),
        *("slurm/decode/job-d.txt", "slurm/parallel/scontrol-node.txt"),
        *("slurm/reservation/cores.multiline.txt", "htcondor/running.q.json"),
        *("htcondor/history.json", "htcondor/running.status.json", "htcondor/serial.q-long.txt"),
    ],
)
def test_decode(name):
    system = named(name.partition("/")[0])

    def decode(text):
        return [each for kind in to_result(system.decode(text)).values() for each in kind]

    survives(decode, name, DecodeError)


def grid_engine_poll(part):
    usual = {
        "rows": (qstat.parse_jobs, "gridengine/mixed/qstat.xml"),
        "instances": (qstat.parse_instances, "gridengine/mixed/qstat-f.xml"),
        "details": (parse_details, "gridengine/mixed/qstat-j-all.xml"),
    }
    parsed = {key: parse(read(name)) for key, (parse, name) in usual.items()}

    def poll(text):
        jobs, _ = AttemptTracker(SavedState(), Defaults()).update(
            Poll(time=1798218060, **parsed | {part: usual[part][0](text)})
        )
        return [sanitised(JobChanged(job)) for job in jobs.values()]

    return poll, usual[part][1]


def each(kind, parse, value=lambda found: found):
    return lambda text: [sanitised(kind(value(found))) for found in parse(text).values()]


@pytest.mark.parametrize(
    ("parse", "name"),
    [
        *map(grid_engine_poll, ("rows", "instances", "details")),
        (each(MachineChanged, qhost.parse_hosts), "gridengine/slots/qhost.xml"),
        (each(ReservationChanged, qrstat.parse_reservations), "gridengine/ar/qrstat-ar-list.xml"),
        (
            each(MachineChanged, machines.parse_nodes, lambda node: node.info),
            "slurm/parallel/scontrol-node.txt",
        ),
        (
            each(ReservationChanged, reservations.parse_reservations, lambda found: found.info),
            "slurm/reservation/nodes.epoch.txt",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_polls(parse, name):
    survives(parse, name, PollError)


def test_quota_rules():
    name = "gridengine/slots/qconf-srqs-two-rules.txt"
    survives(lambda text: len(parse_rules(text)), name, PollError, 10 * ROUNDS)


def accounted(text):
    line = accounting.parse_line(text)
    return line and sanitised(
        AttemptTracker(SavedState(), Defaults()).account(
            line, History(Cancellations(SavedState())).witness(line)
        )
    )


def logged(text):
    line = reporting.parse_line(text)
    return line and [
        sanitised(record) for record in History(Cancellations(SavedState())).read(line)
    ]


@pytest.mark.parametrize(
    ("parse", "name", "mark"),
    [
        (accounted, "gridengine/files/accounting", ":serial:"),
        (logged, "gridengine/files/reporting", ":deleted:12:"),
        (lambda text: repr(jobcomp.parse_record(text)), "slurm/states/jobcomp.txt", "FAILED"),
    ],
    ids=["accounting", "reporting", "jobcomp"],
)
def test_log_lines(parse, name, mark):
    line = next(line for line in read(name).splitlines() if mark in line)
    assert parse(line) not in (None, "None", [])
    for mutant in mutants(line, 20 * ROUNDS, seed=name):
        with contextlib.suppress(ValueError):
            encode(parse(mutant))
