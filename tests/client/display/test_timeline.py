"""A job's timeline, and its allocation over time."""

import pytest
from msgspec.structs import replace

from drmon.api.occupancy import jobs_by_machine
from drmon.api.wording import PLAIN
from drmon.display.jobs import detail
from drmon.display.timeline import timeline
from drmon_schemas.enums import JobState
from drmon_schemas.jobs import AttemptInfo, Stretch
from drmon_schemas.resources import MachineInfo
from tests.harness.client.display import BARE, HOSTS, NOON, long_page, words


@pytest.mark.parametrize(
    ("attempt", "fields", "expected"),
    [
        (
            {"start_time": NOON + 9.6, "finish_time": NOON + 70, "cause": "NONZERO_EXIT"},
            {"job_state": JobState.FAILED, "exit_status": 3, "finish_time": NOON + 70},
            ["13:00:09 0s started", "13:01:10 1m00s FAILED, exit 3"],
        ),
        (
            {"finish_time": NOON + 20, "cause": "PREEMPTED"},
            {"job_state": JobState.FAILED, "job_sub_state": "CANCELLED", "finish_time": NOON + 50},
            ["13:00:20 10s attempt 1 ended, preempted", "13:00:50 30s FAILED, cancelled"],
        ),
        ({}, {"job_state": JobState.REQUEUED}, ["- - attempt 1 ended"]),
        (
            {"start_time": NOON + 2},
            {"job_state": JobState.UNDETERMINED, "job_sub_state": "NO_END_RECORD"},
            ["13:00:02 - started", "- - UNDETERMINED, no end record"],
        ),
    ],
)
def test_timelines(attempt, fields, expected):
    run = AttemptInfo(attempt=1, dispatch_time=NOON + 10, allocated_machines=HOSTS[:1], **attempt)
    job = replace(BARE, submission_time=NOON, attempts=[run], **fields)
    shown = [line.removeprefix("2023-11-15 ") for line in words(timeline(job, PLAIN, None))]
    assert shown[1:] == ["13:00:00 - submitted", "13:00:10 10s dispatched to node2:8", *expected]


def test_suspensions_sizes_and_whole_cores():
    wide = Stretch(start=NOON, finish=NOON + 31, slots=12, machines=HOSTS)
    narrow = Stretch(start=NOON + 31, finish=NOON + 41, slots=8, machines=HOSTS[:1])
    paused = replace(narrow, start=NOON + 41, finish=None, suspended_time=34)
    attempt = AttemptInfo(attempt=1, stretches=[wide, narrow, paused], suspension_frees_slots=True)
    job = replace(
        BARE,
        job_state=JobState.SUSPENDED,
        slots=8,
        spare_slots=4,
        allocated_machines=HOSTS[:1],
        idle_machines=["node2"],
        attempts=[attempt],
        suspended_time=34,
        slot_time=452,
    )
    lines = long_page(job)
    assert {"Gave up node1", "Suspended 34s -", "Slots held 7m32s -"} <= set(lines)
    assert any("8: it asked for 4, and the scheduler gives whole cores" in line for line in lines)
    assert [line.split(" ", 2)[2] for line in lines[-3:]] == [
        "31s running 12 node2:8, node1:4",
        "10s running 8 node2:8",
        "- suspended, slots freed 8 node2:8",
    ]
    assert detail(job) == []
    held = jobs_by_machine([job], [MachineInfo(name="node2", job_ids=["9"])])
    assert [holder.slots for holder in held["node2"]] == [0]
