"""The table of `drmon jobs`."""

from textwrap import dedent

import pytest
from msgspec.structs import replace

from drmon.display.jobs import detail, job_table
from drmon_schemas.arrays import ArrayInfo
from drmon_schemas.enums import JobState
from tests.harness.client.display import BARE, PARALLEL, REMAINDER, SLURM, long_page, text, words


def test_jobs_when_piped():
    assert words(job_table([BARE, REMAINDER, PARALLEL], None)) == [
        "JOB NAME OWNER STATE QUEUE SLOTS HOSTS ELAPSED LEFT CPU TIME MEMORY PEAK DETAIL",
        "9 - - QUEUED - - - - - - - - -",
        "8 - bob QUEUED - - - - - - - - 95 tasks",
        "7 weather-model alice RUNNING all.q 12 node2:8, node1:4 8m20s 1m40s 1h05m 3.0GiB 4.0GiB"
        " attempt 2",
    ]


def test_a_folded_array_has_the_state_and_progress_of_all_its_tasks():
    counts = {JobState.FAILED: 1, JobState.RUNNING: 4, JobState.QUEUED: 95}
    array = ArrayInfo(state=JobState.RUNNING, ended=False, size=100, counts=counts)
    job = replace(REMAINDER, array=array, annotation="Resources")
    assert words(job_table([job], None, SLURM, folded=True)) == [
        "JOB NAME OWNER STATE PARTITION CPUS NODES ELAPSED LEFT CPU TIME MEMORY PEAK DETAIL",
        "8 - bob RUNNING - - - - - - - - 100 tasks: 1 failed, 4 running, 95 queued, Resources",
    ]
    assert words(job_table([job], None))[1] == "8 - bob QUEUED - - - - - - - - 95 tasks, Resources"


def test_jobs_in_a_narrow_terminal_with_stale_and_partial_figures():
    doubtful = replace(PARALLEL, stale=True, floors=("cpuTime",), unseen_machines=["node1"])
    assert text(job_table([REMAINDER, doubtful], 81)) == dedent("""\
        JOB  NAME          OWNER  STATE     SLOTS  ELAPSED  CPU TIME    MEMORY  DETAIL
        8    -             bob    QUEUED        -        -         -         -  95 tasks
        7    weather-mod…  alice  RUNNING?     12   8m20s?   1h05m+?  3.0GiB+?  attempt 2
        No room for QUEUE, HOSTS, LEFT, PEAK; pipe to `less -S` to see all.
    """)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"exit_status": 0}, []),
        ({"exit_status": 3, "job_sub_state": "NONZERO_EXIT"}, ["exit 3"]),
        ({"terminating_signal": "SIGTERM", "job_sub_state": "SIGNALLED"}, ["SIGTERM"]),
        ({"job_sub_state": "SIGNALLED"}, ["signalled"]),
        (
            {"exit_status": 137, "job_sub_state": "WALLCLOCK_LIMIT"},
            ["time limit", "exit 137 (SIGKILL)"],
        ),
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


def test_only_the_totals_that_are_floors_are_marked():
    job = replace(PARALLEL, floors=("peakMemory",), partial=True, sampled=True)
    assert "1h05m 3.0GiB 4.0GiB+" in words(job_table([job], None))[1]
    assert {"CPU time 1h05m - -", "Peak memory 4.0GiB+ - -"} <= set(long_page(job))
