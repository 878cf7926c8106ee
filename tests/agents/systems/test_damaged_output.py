"""Damaged output of Slurm or HTCondor gives a result that can be sent, or the parser's own error.

Grid Engine's cases are in its own folder.
"""

from pathlib import Path

import pytest

from drmon.decode import to_result
from drmon_agents.scheduler.protocol import PollError
from drmon_agents.scheduler.sanitising import sanitised
from drmon_agents.systems.decoded import DecodeError
from drmon_agents.systems.registry import named
from drmon_agents.systems.slurm.parse import jobcomp
from drmon_agents.systems.slurm.parse.machines import parse_nodes
from drmon_agents.systems.slurm.parse.reservations import parse_reservations
from drmon_schemas.reports import MachineChanged, ReservationChanged
from tests.harness.mutation import ROUNDS, survives

RECORDINGS = Path(__file__).parents[2] / "recordings"


def read(name):
    return (RECORDINGS / name).read_text(errors="replace")


@pytest.mark.parametrize(
    "name",
    [
        "slurm/states/scontrol-job.txt",
        "slurm/decode/job-d.txt",
        "slurm/parallel/scontrol-node.txt",
        "slurm/reservation/cores.multiline.txt",
        "htcondor/running.q.json",
        "htcondor/history.json",
        "htcondor/running.status.json",
        "htcondor/serial.q-long.txt",
    ],
)
def test_decode(name):
    system = named(name.partition("/")[0])

    def decode(text):
        return [each for kind in to_result(system.decode(text)).values() for each in kind]

    survives(decode, read(name), DecodeError, name)


@pytest.mark.parametrize(
    ("record", "parse", "name"),
    [
        (MachineChanged, parse_nodes, "slurm/parallel/scontrol-node.txt"),
        (ReservationChanged, parse_reservations, "slurm/reservation/nodes.epoch.txt"),
    ],
)
def test_slurms_nodes_and_reservations(record, parse, name):
    def records(text):
        return [sanitised(record(found.info)) for found in parse(text).values()]

    survives(records, read(name), PollError, name)


def test_a_line_of_slurms_jobcomp_file():
    def parse(text):
        record = jobcomp.parse_record(text)
        return record and repr(record)

    name = "slurm/states/jobcomp.txt"
    line = next(line for line in read(name).splitlines() if "FAILED" in line)
    survives(parse, line, ValueError, name, 20 * ROUNDS)
