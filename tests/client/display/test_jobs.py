"""The table of `drmon jobs`."""

from textwrap import dedent

import pytest
from msgspec.structs import replace

from drmon.display.job import job_page
from drmon.display.jobs import detail, job_table
from drmon_schemas.enums import JobState
from tests.harness.client.display import BARE, PARALLEL, REMAINDER, text, words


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


def test_only_the_totals_that_are_floors_are_marked():
    job = replace(PARALLEL, floors=("peakMemory",), partial=True, sampled=True)
    assert "1h05m 3.0GiB 4.0GiB+" in words(job_table([job], None))[1]
    assert {"CPU 1h05m - -", "Peak memory 4.0GiB+ - -"} <= set(words(job_page(job, None)))
