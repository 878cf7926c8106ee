"""A job's steps, and the warning of a kill for lack of memory."""

import csv

from msgspec.structs import replace

from drmon.display.export import JOB_COLUMNS, to_csv
from drmon.display.job import job_page
from drmon.display.jobs import detail
from drmon_schemas.enums import JobState, Role
from drmon_schemas.jobs import StepInfo, TaskUsage
from tests.harness.client.display import (
    DONE,
    KILLED,
    words,
)


def test_a_step_that_was_killed_for_memory_leads_whatever_the_script_returned():
    lines = words(job_page(DONE, None))
    assert lines[0] == (
        "Step 0 (hold) was killed for lack of memory, though the job's script succeeded. "
        "The job's limit is 200MiB."
    )
    assert lines[-1].startswith("0 hold FAILED out of memory, SIGKILL 2023-11-1")
    assert lines[-1].endswith(" 5s 2s 200MiB+")
    assert detail(DONE) == ["step 0 out of memory"]
    (row,) = csv.DictReader(to_csv(JOB_COLUMNS, [DONE]).decode().splitlines())
    assert (row["floors"], row["failedSteps"]) == ("peakMemory", "'0:MEMORY_LIMIT")


def test_of_thousands_of_steps_the_failed_and_the_latest_are_shown():
    fine = StepInfo(step_id="0", attempt=1, state=JobState.DONE, exit_status=0)
    steps = [KILLED, *(replace(fine, step_id=str(n)) for n in range(1, 5000))]
    usual = {"job_id": "9", "attempt": 1, "machine_name": "n", "role": Role.SLAVE, "source": "proc"}
    tasks = [TaskUsage(task_id=f"{s.step_id}.0", step_id=s.step_id, **usual) for s in steps]
    lines = words(job_page(replace(DONE, steps=steps, tasks=tasks), None))
    assert len(lines) < 100 and any(line.startswith("30 of 5,000 steps") for line in lines)
    assert {"0", "4999", "0.0", "4999.0"} <= {line.split(" ")[0] for line in lines}


def test_a_step_that_met_a_limit_of_its_own_names_that_limit():
    job = replace(DONE, steps=[replace(KILLED, memory_limit=50 * 2**20)])
    assert "Step 0 was held to 50" in words(job_page(job, None))[0]
