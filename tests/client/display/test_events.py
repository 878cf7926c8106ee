"""The lines of `drmon watch`."""

import click
import pytest
from msgspec.structs import replace

from drmon.display.events import EventFormatter, event_line
from drmon_schemas.enums import Event, JobState
from drmon_schemas.jobs import JobEvent
from tests.harness.client.display import BARE, NOON, PARALLEL, REMAINDER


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
        return click.unstyle(formatter.line(event)).partition("(updated)")[2].strip()

    formatter = EventFormatter([REMAINDER, BARE], 4)
    # The listing already reflects this event, so there is no earlier state to compare with.
    assert told(4, replace(BARE, annotation="Priority")) == "Priority"
    assert told(5, replace(BARE, annotation="Resources")) == "reason Priority -> Resources"
    assert told(6, replace(REMAINDER, task_count=90)) == "waiting tasks 95 -> 90"
    assert told(7, PARALLEL, NOON + 400) == "wallclockLimit 10m -> 2h"
    assert told(8, replace(PARALLEL, context={"step": "2"})) == "context.step - -> 2"
