"""A job's steps."""

import csv

from msgspec.structs import replace

from drmon.display.export import JOB_COLUMNS, to_csv
from drmon.display.jobs import detail
from drmon.display.steps import step_hint
from drmon_schemas.enums import JobState, Role
from drmon_schemas.jobs import StepInfo, TaskInfo
from tests.harness.client.display import (
    DONE,
    KILLED,
    long_page,
)


def test_a_step_that_was_killed_for_memory_leads_whatever_the_script_returned():
    lines = long_page(DONE)
    assert lines[0] == "Job 9 is DONE: step 0 out of memory."
    assert lines[-1].startswith("0 hold FAILED out of memory, SIGKILL 2023-11-1")
    assert lines[-1].endswith(" 5s 2s 200MiB+")
    assert detail(DONE) == ["step 0 out of memory"]
    (row,) = csv.DictReader(to_csv(JOB_COLUMNS, [DONE]).decode().splitlines())
    assert (row["floors"], row["failedSteps"]) == ("peakMemory", "'0:MEMORY_LIMIT")


def test_of_thousands_of_steps_the_failed_and_the_latest_are_shown():
    fine = StepInfo(step_id="0", attempt=1, state=JobState.DONE, exit_status=0)
    steps = [KILLED, *(replace(fine, step_id=str(n)) for n in range(1, 5000))]
    usual = {"job_id": "9", "attempt": 1, "machine_name": "n", "role": Role.SLAVE, "source": "proc"}
    tasks = [TaskInfo(task_id=f"{s.step_id}.0", step_id=s.step_id, **usual) for s in steps]
    lines = long_page(replace(DONE, steps=steps, tasks=tasks))
    assert len(lines) < 100 and any(line.startswith("30 of 5,000 steps") for line in lines)
    assert {"0", "4999", "0.0", "4999.0"} <= {line.split(" ")[0] for line in lines}


def test_a_step_that_was_cancelled_has_not_failed():
    stopped = replace(KILLED, cause="CANCELLED", terminating_signal="SIGTERM")
    job = replace(DONE, steps=[stopped], failed_steps=[stopped])
    assert step_hint(job) == ["step 0 cancelled"]
    assert step_hint(replace(job, failed_step_count=2)) == ["2 steps failed"]
