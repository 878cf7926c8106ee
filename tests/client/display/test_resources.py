"""The tables of machines and of reservations."""

import pytest
from msgspec.structs import replace

from drmon.api.occupancy import jobs_by_machine
from drmon.display.resources import machine_table, reservation_table, stray_table, suspicions
from drmon.display.units import minute
from drmon_schemas.activity import Strays
from drmon_schemas.enums import ReservationState
from drmon_schemas.resources import (
    MachineInfo,
    MachineReservation,
    ReservationInfo,
    SlotInfo,
    Suspicion,
)
from drmon_schemas.wording import Wording
from tests.harness.client.display import GIB, HOSTS, NOON, PARALLEL, words
from tests.harness.client.history import HOUR


def test_machines():
    def hold(number, owner, state, used):
        return MachineReservation(
            reservation_id=number,
            owner=owner,
            reservation_state=state,
            reserved_slots=4,
            used_slots=used,
        )

    busy = MachineInfo(
        name="node1",
        available=True,
        sockets=2,
        cores_per_socket=4,
        threads_per_core=2,
        slots=8,
        slots_used=4,
        slots_limited_by="quota",
        load=3.5,
        phys_memory=64 * GIB,
        job_ids=["7", "local-1"],
        known_to_scheduler=True,
        reservations=[
            hold("3", "alice", ReservationState.RUNNING, 4),
            hold("4", "bob", ReservationState.WAITING, 0),
        ],
    )
    machines = [
        busy,
        MachineInfo(name="node2", slots=8, has_agent=False, available=False),
        MachineInfo(name="node3", load=0, known_to_scheduler=False, stale=True),
    ]
    local = replace(PARALLEL, job_id="local-1", job_owner="bob")
    held = jobs_by_machine([PARALLEL, local], machines)
    assert words(machine_table(machines, None, held)) == [
        "MACHINE STATUS TOPOLOGY SLOTS LIMITED BY LOAD MEMORY JOBS USERS RESERVATIONS",
        "node1 ok 2x4x2 4/8 quota 3.50 64.0GiB 7, local-1 alice:4, bob:local"
        " 3 alice 4/4, 4 bob 0/4 waiting",
        "node2 no agent, unavailable - -/8 - - - - - -",
        "node3 not in scheduler, stale - - - 0.00? - - - -",
    ]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"available": False, "drained": True, "reason": "disk"}, "n drained, disk "),
        ({"available": False, "slots": 0, "slots_used": 5}, "n unavailable - 5 (0 on offer) "),
        ({"powered_down": True, "has_agent": False}, "n powered down - "),
        ({"unmeasured_jobs": 2}, "n 2 jobs not measured - "),
        ({"has_agent": None, "stale": True}, "n stale - "),
    ],
)
def test_a_machines_condition(fields, expected):
    assert words(machine_table([MachineInfo(name="n", **fields)], None))[1].startswith(expected)


def test_a_flagged_machine_with_its_memory_and_strays_in_the_schedulers_words():
    slurm, summary = Wording(slot="CPU", host="node"), "5 jobs of 2 users failed here at once."
    machine = MachineInfo(
        name="node2",
        phys_memory=64 * GIB,
        memory_used=20 * GIB,
        memory_allocated=0,
        strays=[
            Strays(owner="bob", processes=2, cpus=1.5, memory=GIB, commands=["\x1b[2Jmine"]),
            Strays(owner=None, processes=7),
        ],
        suspicion=Suspicion(
            summary=summary, since=NOON, latest=NOON, failures=5, owners=2, job_ids=["3", "4"]
        ),
    )
    assert words(machine_table([machine], None, words=slurm)) == [
        "NODE STATUS TOPOLOGY CPUS LIMITED BY LOAD MEMORY ALLOCATED JOBS USERS STRAYS RESERVATIONS",
        "node2 fails jobs - - - - 20.0GiB/64.0GiB 0B - - bob:2, (others):7 -",
    ]
    assert words(stray_table([machine], None, slurm))[1:] == [
        r"node2 bob 2 1.50 1.0GiB \x1b[2Jmine",
        "node2 (others) 7 - - -",
    ]
    assert suspicions([machine, MachineInfo(name="node1")], None) == [
        f"node2: {summary} The last failure was at {minute(NOON)}. Latest jobs: 4, 3."
    ]
    held = ReservationInfo(reservation_id="3", outside_slots=2, reserved_slot_time=HOUR)
    heading, row = words(reservation_table([held], None, slurm))
    assert "CPUS NODES CPU-HOURS" in heading and "2 CPUs held from outside" in row


def test_reservations():
    partly_used = ReservationInfo(
        reservation_id="3",
        reservation_name="course",
        owner="alice",
        reservation_state=ReservationState.RUNNING,
        reserved_start_time=NOON,
        reserved_slots=12,
        reserved_machines=HOSTS,
        used_slots=4,
        used_machines=[SlotInfo("node1", 4)],
        job_ids=["7"],
    )
    unknown = ReservationInfo(reservation_id="4", reserved_slots=12, reserved_machines=HOSTS)
    assert words(reservation_table([partly_used, unknown], None)) == [
        "ID NAME OWNER STATE START END SLOTS HOSTS JOBS USERS",
        "3 course alice RUNNING 2023-11-15 13:00 - 4/12 node2 0/8, node1 4/4 7 -",
        "4 - - - - - -/12 node2 -/8, node1 -/4 - -",
    ]


def test_a_reservation_that_ended_unseen_is_marked():
    times = {"used_slot_time": 3600, "reserved_slot_time": 7200}
    info = ReservationInfo(reservation_id="3", floors=("reservedSlotTime",), **times)
    assert " 1.00/2.00+ " in words(reservation_table([info], None))[1]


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
    assert f" 1.00+/- {minute(2000)}" in late
    assert "/" not in coming
