"""Records beside the text that they should produce."""

import time
from textwrap import dedent

import click
import pytest
from msgspec.structs import replace

from drmon.api.occupants import holders_among
from drmon.display.events import Narrator, event_line
from drmon.display.job import job_page
from drmon.display.jobs import detail, job_table
from drmon.display.resources import machine_table, reservation_table
from drmon.display.tasks import task_table
from drmon.display.timeline import timeline
from drmon_schemas.enums import Event, JobState, Original, ReservationState, Role
from drmon_schemas.jobs import Alteration, AttemptInfo, JobEvent, JobInfo, JobTemplate, TaskUsage
from drmon_schemas.resources import (
    Limits,
    MachineInfo,
    MachineReservation,
    ReservationInfo,
    SlotInfo,
)

NOON = 1_700_049_600.0
GIB = 2**30
HOSTS = [SlotInfo("node2", 8), SlotInfo("node1", 4)]

BARE = JobInfo(job_id="9", job_uid="u9", job_state=JobState.QUEUED)
REMAINDER = replace(
    BARE, job_id="8", job_uid="u8", job_owner="bob", array_remainder=True, task_count=95
)
PARALLEL = JobInfo(
    job_id="7",
    job_uid="u7",
    job_name="weather-model",
    job_owner="alice",
    job_state=JobState.RUNNING,
    queue_name="all.q",
    slots=12,
    allocated_machines=HOSTS,
    reservation_id="3",
    submission_machine="login1",
    submission_time=NOON,
    dispatch_time=NOON + 60,
    start_time=NOON + 300,
    attempt=2,
    wallclock_time=500,
    wallclock_remaining=100,
    cpu_time=3900,
    memory=3 * GIB,
    peak_memory=4 * GIB,
    original=Original.KNOWN,
    submitted=JobTemplate(wallclock_limit=600, hard={"h_rt": "600"}, args=["a b"]),
    current=JobTemplate(wallclock_limit=7200, hard={"h_rt": "2:0:0"}, args=["a b"]),
    enforced=Limits(wallclock_limit=600),
    alterations=[Alteration(field="wallclockLimit", old=600, new=7200, when=NOON + 400)],
    attempts=[
        AttemptInfo(
            attempt=1,
            allocated_machines=[SlotInfo("node3", 12)],
            start_time=NOON + 61,
            finish_time=NOON + 200,
            cause="RESCHEDULED",
        ),
        AttemptInfo(attempt=2, allocated_machines=HOSTS, start_time=NOON + 300, cpu_time=3900),
    ],
    tasks=[
        TaskUsage(
            job_id="7",
            attempt=2,
            task_id=task,
            machine_name=host,
            role=role,
            source="proc",
            cpu_time=cpu,
            memory=memory,
            stale=role is Role.SLAVE,
        )
        for task, host, role, cpu, memory in [
            ("1.node1", "node1", Role.SLAVE, 3900, 2 * GIB),
            ("master", "node2", Role.MASTER, 0, GIB),
        ]
    ],
)


@pytest.fixture(autouse=True)
def _an_hour_east(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1")
        time.tzset()
        yield
    time.tzset()


def text(lines):
    return click.unstyle("\n".join(lines)) + "\n"


def words(lines):
    return [" ".join(line.split()) for line in text(lines).splitlines()]


def test_jobs_when_piped():
    assert words(job_table([BARE, REMAINDER, PARALLEL], None)) == [
        "JOB NAME OWNER STATE QUEUE SLOTS HOSTS ELAPSED LEFT CPU MEMORY PEAK DETAIL",
        "9 - - QUEUED - - - - - - - - -",
        "8 - bob QUEUED - - - - - - - - 95 tasks",
        "7 weather-model alice RUNNING all.q 12 node2:8, node1:4 8m20s 1m40s 1h05m 3.0GiB 4.0GiB"
        " attempt 2",
    ]


def test_jobs_at_80_columns_with_stale_and_partial_figures():
    doubtful = replace(PARALLEL, stale=True, floors=("cpuTime",), unseen_machines=["node1"])
    assert text(job_table([REMAINDER, doubtful], 80)) == dedent("""\
        JOB  NAME          OWNER  STATE     SLOTS  ELAPSED      CPU    MEMORY  DETAIL
        8    -             bob    QUEUED        -        -        -         -  95 tasks
        7    weather-mod…  alice  RUNNING?     12   8m20s?  1h05m+?  3.0GiB+?  attempt 2
        No room for QUEUE, HOSTS, LEFT, PEAK; pipe to `less -S` to see all.
    """)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"exit_status": 0}, []),
        ({"exit_status": 3, "job_sub_state": "NONZERO_EXIT"}, ["exit 3"]),
        ({"terminating_signal": "SIGTERM", "job_sub_state": "SIGNALLED"}, ["SIGTERM"]),
        ({"job_sub_state": "SIGNALLED"}, ["signalled"]),
        ({"exit_status": 137, "job_sub_state": "WALLCLOCK_LIMIT"}, ["wallclock limit", "exit 137"]),
        ({"array_remainder": True, "job_sub_state": "USER_HOLD"}, ["1 task", "user hold"]),
        ({"annotation": "QOSMaxJobsPerUserLimit"}, ["QOSMaxJobsPerUserLimit"]),
        ({"annotation": "JobHeldUser", "job_sub_state": "USER_HOLD"}, ["user hold"]),
        ({"annotation": "x" * 99}, ["x" * 47 + "…"]),
        (
            {"job_state": JobState.REQUEUED, "attempts": PARALLEL.attempts[:1]},
            ["last attempt: rescheduled"],
        ),
    ],
)
def test_why_a_job_is_in_its_state(fields, expected):
    assert detail(replace(BARE, **fields)) == expected


def test_a_job_in_full():
    assert text(job_page(PARALLEL, 80)) == dedent("""\
        Job          7
        Name         weather-model
        Owner        alice
        State        RUNNING, attempt 2
        Queue        all.q
        Reservation  3
        Slots        12
        Hosts        node2:8 (master), node1:4

        Timeline
        TIME                 AFTER  EVENT
        2023-11-15 13:00:00      -  submitted from login1
        2023-11-15 13:01:01  1m01s  attempt 1 started on node3:12
        2023-11-15 13:03:20  2m19s  attempt 1 ended, rescheduled
        2023-11-15 13:05:00  1m40s  attempt 2 started on node2:8 node1:4
        2023-11-15 13:06:40  1m40s  altered wallclockLimit

        Usage
        RESOURCE          USED  LIMIT   LEFT
        Wallclock        8m20s    10m  1m40s
        CPU              1h05m      -      -
        Memory          3.0GiB      -      -
        Peak memory     4.0GiB      -      -
        Virtual memory       -      -      -
        Read                 -      -      -
        Written              -      -      -
        Processes            -      -      -

        Requests
        FIELD           SUBMITTED  CURRENT
        wallclockLimit  10m        2h
        args            'a b'      'a b'
        hard.h_rt       600        2:0:0

        Alterations
        NOTICED              FIELD           FROM  TO
        2023-11-15 13:06:40  wallclockLimit  10m   2h

        Attempts
        N  HOSTS            STARTED              FINISHED               CPU  END
        1  node3:12         2023-11-15 13:01:01  2023-11-15 13:03:20      -  rescheduled
        2  node2:8          2023-11-15 13:05:00  -                    1h05m  -
           node1:4

        Tasks
        ATTEMPT  TASK     HOST   ROLE       CPU   MEMORY  PEAK  READ  WRITTEN  SOURCE
              2  master   node2  master      0s   1.0GiB     -     -        -  proc
              2  1.node1  node1  slave   1h05m?  2.0GiB?     -     -        -  proc
    """)


def test_a_job_of_which_nothing_is_known_shows_no_figure():
    assert [line for line in words(job_page(BARE, 80)) if not line.endswith(" -")] == [
        "Job 9",
        "State QUEUED",
    ]


def test_an_unknown_original_is_not_passed_off_as_the_current_request():
    lines = words(job_page(replace(PARALLEL, original=Original.UNKNOWN, submitted=None), None))
    assert "wallclockLimit - 2h" in lines
    assert "What was submitted is unknown: the job may have been altered unseen." in lines


def test_a_change_too_small_for_the_unit_is_shown_in_bytes():
    change = Alteration(field="memoryLimit", old=GIB, new=GIB + 1, when=NOON)
    lines = words(job_page(replace(BARE, alterations=[change]), None))
    assert lines[-1].endswith("memoryLimit 1073741824B 1073741825B")


@pytest.mark.parametrize(
    ("kind", "previous", "job", "expected"),
    [
        (Event.NEW_STATE, None, REMAINDER, "8  bob  -  QUEUED  95 tasks"),
        (
            Event.NEW_STATE,
            JobState.REQUEUED,
            PARALLEL,
            "7  alice  weather-model  REQUEUED -> RUNNING  attempt 2, "
            "last attempt: rescheduled, on node2:8 node1:4",
        ),
        (
            Event.ATTRIBUTE_CHANGE,
            JobState.FAILED,
            replace(
                BARE, job_state=JobState.FAILED, exit_status=3, cpu_time=61, floors=("cpuTime",)
            ),
            "9  -  -  FAILED (updated)  exit 3, CPU 1m01s+",
        ),
    ],
)
def test_events(kind, previous, job, expected):
    event = JobEvent(
        store_id="s", sequence=5, time=NOON, event=kind, previous_state=previous, job=job
    )
    assert click.unstyle(event_line(event)) == f"2023-11-15 13:00:00  #5  {expected}"


def test_an_update_says_what_changed():
    def told(number, job, when=NOON):
        event = JobEvent(
            store_id="s",
            sequence=number,
            time=when,
            event=Event.ATTRIBUTE_CHANGE,
            previous_state=job.job_state,
            job=job,
        )
        return click.unstyle(narrator.line(event)).partition("(updated)")[2].strip()

    narrator = Narrator([REMAINDER, BARE], 4)
    # The listing is later than this event, so it is nothing to compare with.
    assert told(4, replace(BARE, annotation="Priority")) == "Priority"
    assert told(5, replace(BARE, annotation="Resources")) == "reason Priority -> Resources"
    assert told(6, replace(REMAINDER, task_count=90)) == "waiting tasks 95 -> 90"
    assert told(7, PARALLEL, NOON + 400) == "wallclockLimit 10m -> 2h"
    assert told(8, replace(PARALLEL, context={"step": "2"})) == "context.step - -> 2"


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
    shown = [line.removeprefix("2023-11-15 ") for line in words(timeline(job, None))]
    assert shown[1:] == ["13:00:00 - submitted", "13:00:10 10s dispatched to node2:8", *expected]


def test_tasks_are_grouped_by_host_and_show_who_waits_for_a_cpu():
    slave, master = (replace(task, attempt=1, stale=False) for task in PARALLEL.tasks)
    tasks = [
        replace(slave, cpu_affinity="0-3,8", run_queue_wait=0.5),
        replace(slave, task_id="1.node2", machine_name="node2", run_queue_wait=0),
        master,
    ]
    assert words(task_table(replace(BARE, tasks=tasks), 62)) == [
        "TASK HOST ROLE CPU WAIT AFFINITY MEMORY SOURCE",
        "master node2 master 0s - - 1.0GiB proc",
        "1.node2 node2 slave 1h05m 0% - 2.0GiB proc",
        "1.node1 node1 slave 1h05m 50% 0-3, 8 2.0GiB proc",
    ]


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
    held = holders_among([PARALLEL, local], machines)
    assert words(machine_table(machines, None, held)) == [
        "MACHINE STATUS TOPOLOGY SLOTS LIMITED BY LOAD MEMORY JOBS USERS RESERVATIONS",
        "node1 ok 2x4x2 4/8 quota 3.50 64.0GiB 7, local-1 alice:4, bob:local"
        " 3 alice 4/4, 4 bob 0/4 waiting",
        "node2 no agent, unavailable - -/8 - - - - - -",
        "node3 not in scheduler, stale - - - 0.00? - - - -",
    ]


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
