"""The lines of `drmon watch`."""

import click
import pytest
from msgspec.structs import replace

from drmon.display.events import EventFormatter
from drmon_schemas.arrays import ArrayInfo
from drmon_schemas.enums import Event, JobState
from drmon_schemas.jobs import JobEvent
from tests.harness.client.display import BARE, KILLED, NOON, PARALLEL, REMAINDER, SLURM

RUNNING = replace(BARE, job_state=JobState.RUNNING, slots=2)
FAILED = replace(BARE, job_state=JobState.FAILED, exit_status=3, finish_time=NOON, cpu_time=0.031)
ARRAY = replace(REMAINDER, array=ArrayInfo(state=JobState.RUNNING, ended=False, size=99))
DRAINED = replace(ARRAY, job_state=JobState.RUNNING, task_count=0, annotation="99 running")


def event(job, kind=Event.ATTRIBUTE_CHANGE, previous=None, when=NOON):
    return JobEvent(
        store_id="s", sequence=5, time=when, event=kind, previous_state=previous, job=job
    )


def told(before, job, when=NOON, **options):
    line = EventFormatter([before], 4, SLURM, **options).line(event(job, when=when))
    return line and click.unstyle(line).partition("(updated)")[2].strip()


@pytest.mark.parametrize(
    ("previous", "job", "expected"),
    [
        (None, REMAINDER, "8  bob  -  QUEUED  95 tasks"),
        (None, replace(RUNNING, job_sub_state="STARTING"), "9  -  -  RUNNING"),
        (
            JobState.REQUEUED,
            PARALLEL,
            "7  alice  weather-model  REQUEUED -> RUNNING  attempt 2, "
            "last attempt: rescheduled, on node2:8 node1:4",
        ),
        (
            JobState.RUNNING,
            replace(FAILED, wallclock_time=2, floors=("cpuTime",)),
            "9  -  -  RUNNING -> FAILED  exit 3, ran 2s, CPU 31ms+",
        ),
    ],
)
def test_a_new_state(previous, job, expected):
    line = EventFormatter().line(event(job, Event.NEW_STATE, previous))
    assert click.unstyle(line) == f"2023-11-15 13:00:00  #5  {expected}"


@pytest.mark.parametrize(
    ("before", "change", "expected"),
    [
        (BARE, {"annotation": "QOSMaxJobsPerUserLimit"}, "QOSMaxJobsPerUserLimit"),
        (replace(BARE, annotation="Licenses"), {"annotation": "Priority"}, "no longer Licenses"),
        (RUNNING, {"context": {"step": "2"}}, "context.step - -> 2"),
        (RUNNING, {"slots": 1}, "CPUs 2 -> 1"),
        (RUNNING, {"failed_steps": [KILLED]}, "step 0 out of memory"),
        (FAILED, {"job_sub_state": "MEMORY_LIMIT"}, "out of memory, exit 3"),
        (ARRAY, {"held_task_count": 5}, "held tasks none -> some"),
    ],
)
def test_an_update_says_what_changed(before, change, expected):
    assert told(before, replace(before, **change)) == expected


def test_an_alteration_is_told_even_of_a_job_that_was_not_listed():
    assert told(BARE, PARALLEL, NOON + 400) == "h_rt 600 -> 2:0:0"


@pytest.mark.parametrize(
    ("before", "change", "if_asked"),
    [
        (replace(BARE, annotation="Priority"), {"annotation": "Resources"}, "Resources"),
        (replace(RUNNING, job_sub_state="STARTING"), {"job_sub_state": None}, ""),
        (ARRAY, {"task_count": 90}, "waiting tasks 95 -> 90"),
        (DRAINED, {"annotation": "1 done, 98 running"}, ""),
        (FAILED, {"cpu_time": 0.04}, "CPU 31ms -> 40ms"),
    ],
)
def test_a_routine_change_is_told_only_if_asked_for(before, change, if_asked):
    assert told(before, replace(before, **change)) is None
    assert told(before, replace(before, **change), everything=True) == if_asked


def test_the_start_of_an_arrays_last_task_is_not_told_as_the_arrays_start():
    assert EventFormatter().line(event(DRAINED, Event.NEW_STATE, JobState.QUEUED)) is None


def test_a_listing_that_already_reflects_an_event_does_not_hide_it():
    limited = replace(BARE, annotation="Licenses")
    assert EventFormatter([limited], 5).line(event(limited)).endswith("Licenses")


def test_findings_that_appear_and_clear_are_told():
    before = replace(RUNNING, finding_kinds=["IDLE_CPUS", "IO_WAIT"])
    after = replace(RUNNING, finding_kinds=["MEMORY_RISING", "IO_WAIT"])
    assert told(before, after) == "finding MEMORY_RISING, finding IDLE_CPUS cleared"
