"""Floors, steps and stretches, as the commands show them."""

import csv
import email
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from drmon.api.occupants import holders_among
from drmon.display.advice import advice
from drmon.display.csv_columns import JOB_COLUMNS
from drmon.display.job import job_page
from drmon.display.jobs import detail, job_table
from drmon.display.resources import machine_table, reservation_table
from drmon.display.spreadsheet import sheet
from drmon_schemas.arrays import ArrayInfo
from drmon_schemas.codec import encode
from drmon_schemas.consumption import Suggestion
from drmon_schemas.enums import JobState, Role
from drmon_schemas.jobs import AttemptInfo, StepInfo, Stretch, TaskUsage
from drmon_schemas.resources import Limits, MachineInfo, ReservationInfo
from tests.client.test_display import BARE, GIB, HOSTS, NOON, PARALLEL, words

MIB = 2**20
KILLED = StepInfo(
    step_id="0",
    attempt=1,
    name="hold",
    state=JobState.FAILED,
    cause="MEMORY_LIMIT",
    terminating_signal="SIGKILL",
    start_time=NOON,
    finish_time=NOON + 5,
    cpu_time=2,
    peak_memory=200 * MIB,
    floors=("peakMemory",),
)
DONE = replace(
    BARE,
    job_state=JobState.DONE,
    exit_status=0,
    enforced=Limits(memory_limit=200 * MIB),
    cpu_time=4,
    peak_memory=200 * MIB,
    floors=("peakMemory",),
    steps=[KILLED],
    failed_steps=[KILLED],
    failed_step_count=1,
)


def test_only_the_totals_that_are_floors_are_marked():
    job = replace(PARALLEL, floors=("peakMemory",), partial=True, sampled=True)
    assert "1h05m 3.0GiB 4.0GiB+" in words(job_table([job], None))[1]
    assert {"CPU 1h05m - -", "Peak memory 4.0GiB+ - -"} <= set(words(job_page(job, None)))


def test_a_step_that_was_killed_for_memory_leads_whatever_the_script_returned():
    lines = words(job_page(DONE, None))
    assert lines[0] == (
        "Step 0 (hold) was killed for lack of memory, though the job's script succeeded. "
        "The job's limit is 200MiB."
    )
    assert lines[-1].startswith("0 hold FAILED out of memory, SIGKILL 2023-11-1")
    assert lines[-1].endswith(" 5s 2s 200MiB+")
    assert detail(DONE) == ["step 0 out of memory"]
    (row,) = csv.DictReader(sheet(JOB_COLUMNS, [DONE]).decode().splitlines())
    assert (row["floors"], row["failedSteps"]) == ("peakMemory", "'0:MEMORY_LIMIT")


def test_of_thousands_of_steps_the_failed_and_the_latest_are_shown():
    fine = StepInfo(step_id="0", attempt=1, state=JobState.DONE, exit_status=0)
    steps = [KILLED, *(replace(fine, step_id=str(n)) for n in range(1, 5000))]
    usual = {"job_id": "9", "attempt": 1, "machine_name": "n", "role": Role.SLAVE, "source": "proc"}
    tasks = [TaskUsage(task_id=f"{s.step_id}.0", step_id=s.step_id, **usual) for s in steps]
    lines = words(job_page(replace(DONE, steps=steps, tasks=tasks), None))
    assert len(lines) < 100 and any(line.startswith("30 of 5,000 steps") for line in lines)
    assert {"0", "4999", "0.0", "4999.0"} <= {line.split(" ")[0] for line in lines}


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
    lines = words(job_page(job, None))
    assert {"Gave up node1", "Suspended 34s - -", "Slot time 7m32s - -"} <= set(lines)
    assert any("8: it asked for 4, and the scheduler gives whole cores" in line for line in lines)
    assert [line.split(" ", 2)[2] for line in lines[-3:]] == [
        "31s running 12 node2:8, node1:4",
        "10s running 8 node2:8",
        "- suspended, slots freed 8 node2:8",
    ]
    assert detail(job) == []
    held = holders_among([job], [MachineInfo(name="node2", job_ids=["9"])])
    assert [holder.slots for holder in held["node2"]] == [0]


def test_a_suggestion_with_no_limits_says_why():
    none = Limits()
    fields = {"job_owner": None, "job_name": "fit", "slots": 1, "runs": 5, "margin": 1.5}
    one = Suggestion(needed=none, limits=none, current=none, notes=["a peak was missed"], **fields)
    assert words(advice([one], None)) == [
        "fit on 1 slot: 5 runs, no limit suggested",
        "Note: a peak was missed.",
    ]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"available": False, "slots": 0, "slots_used": 5}, "n unavailable - 5 (0 on offer) "),
        ({"powered_down": True, "has_agent": False}, "n powered down - "),
        ({"unmeasured_jobs": 2}, "n 2 jobs not measured - "),
        ({"has_agent": None, "stale": True}, "n stale - "),
    ],
)
def test_a_machines_condition(fields, expected):
    assert words(machine_table([MachineInfo(name="n", **fields)], None))[1].startswith(expected)


def test_a_reservation_that_ended_unseen_is_marked():
    times = {"used_slot_time": 3600, "reserved_slot_time": 7200}
    info = ReservationInfo(reservation_id="3", floors=("reservedSlotTime",), **times)
    assert " 1.00/2.00+ " in words(reservation_table([info], None))[1]


@pytest.fixture
def mail_for(tmp_path, monkeypatch):
    """The example's subject and lines. tests/system/test_examples.py has it on a real broker."""

    def run(job):
        def deliver(on_message, topic, userdata, **options):
            on_message(None, userdata, SimpleNamespace(payload=encode({"job": job})))

        monkeypatch.setattr("paho.mqtt.subscribe.callback", deliver)
        monkeypatch.setattr(sys, "argv", ["mail", "127.0.0.1", "1", str(tmp_path)])
        runpy.run_path(Path(__file__).parents[2] / "examples/end_of_job_mail.py")
        (path,) = tmp_path.glob("*.eml")
        mail = email.message_from_bytes(path.read_bytes())
        return mail["Subject"], mail.get_payload().splitlines()

    return run


def test_the_mail_for_an_arrays_last_task(mail_for):
    subject, lines = mail_for(
        replace(DONE, array_job_id="9", array_task_id=3, suspended_time=34, peak_memory=GIB)
    )
    assert subject == "Job 9_3 DONE, out of memory"
    assert lines[0] == "Step 0 (hold) was killed for lack of memory."
    assert {"cpuTime: 4 s", f"peakMemory: at least {GIB} bytes", "suspendedTime: 34 s"} <= {*lines}


def test_the_mail_and_the_line_for_a_whole_array(mail_for):
    counts = {JobState.DONE: 296, JobState.FAILED: 4}
    array = ArrayInfo(
        state=JobState.FAILED, ended=True, size=300, counts=counts, failed_task_ids="3,7-9"
    )
    job = replace(BARE, job_state=array.state, array_remainder=True, task_count=0, array=array)
    subject, lines = mail_for(job)
    assert (subject, lines[1]) == ("Array 9 FAILED", "Failed:        3,7-9")
    assert detail(job) == ["296 done, 4 failed"]


def test_a_step_that_met_a_limit_of_its_own_names_that_limit():
    job = replace(DONE, steps=[replace(KILLED, memory_limit=50 * 2**20)])
    assert "Step 0 was held to 50" in words(job_page(job, None))[0]
