"""Jobs that hold a reservation's slots from outside, and repeating reservations."""

import time

import pytest

from drmon_agents.systems.slurm.parse.machines import parse_nodes
from drmon_schemas.reports import ReservationGone
from tests.harness.reports import shares
from tests.harness.slurm.stand_in import T, detail, ran, reservation

CORES = "NodeName=node1 CoreIDs=0-3 NodeName=node2 CoreIDs=0-7"


@pytest.mark.parametrize(
    ("text", "reserved", "outside", "ids"),
    [
        (reservation(T, T + 9000), shares(node1=8, node2=8), shares(node1=4), ["1"]),
        (reservation(T + 8000, T + 9000), shares(node1=8, node2=8), [], []),
        (
            reservation(T, T + 9000, cores=12, cpus=12, listed=CORES),
            shares(node1=4, node2=8),
            shares(node1=1),
            ["1"],
        ),
        (
            reservation(T, T + 9000, cores=12, cpus=12),
            shares(node1=None, node2=None),
            shares(node1=None),
            [],
        ),
    ],
    ids=["whole nodes", "not begun", "cores", "cores not listed yet"],
)
async def test_slots_held_from_outside_a_reservation(slurm, text, reserved, outside, ids):
    slurm.shown["reservation"] = text
    slurm.details = detail(1, "node1", "Nodes=node1 CPU_IDs=3-6 Mem=1 GRES=")
    await slurm.poll(ran(1, cpus=4), ran(2, cpus=2, node_list="node2", reservation="r"))
    found = slurm.daemon.reservation("r")
    assert (found.reserved_machines, found.used_machines) == (reserved, shares(node2=2))
    assert (found.outside_machines, found.outside_job_ids) == (outside, ids)
    assert found.accounts_acl == ["a", "b"]


async def test_an_occurrence_ends_even_while_the_agent_is_down(slurm, monkeypatch):
    slurm.shown["reservation"] = reservation(T, T + 9000, flags="DAILY")
    await slurm.poll()
    slurm.restart()
    monkeypatch.setattr(time, "time", lambda: T + 9500.0)
    slurm.shown["reservation"] = reservation(T + 86400, T + 95400, flags="DAILY")
    assert (await slurm.poll())[0] == ReservationGone("r", "EXPIRED", finish_time=T + 9000)
    assert slurm.daemon.reservation("r").reserved_start_time == T + 86400
    # Postponed before it begins, it is the same one.
    slurm.shown["reservation"] = reservation(T + 186400, T + 195400, flags="DAILY")
    assert not any(isinstance(record, ReservationGone) for record in await slurm.poll())


@pytest.mark.parametrize(
    ("state", "available", "drained"),
    [
        ("MIXED", True, False),
        ("IDLE+DRAIN", False, True),
        ("ALLOCATED+DRAIN", False, True),
        ("DOWN+DRAIN", False, False),
        ("IDLE*+DRAIN", False, False),
        ("IDLE+MAINTENANCE+RESERVED", False, False),
    ],
)
def test_a_node_is_drained_only_while_it_is_up(state, available, drained):
    info = parse_nodes(f"NodeName=n1 CPUTot=4 State={state}\n")["n1"].info
    assert (info.available, info.drained) == (available, drained)
