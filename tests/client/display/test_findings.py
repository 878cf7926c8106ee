"""The text of `drmon why`."""

from textwrap import dedent

import pytest
from msgspec.structs import replace

from drmon.display.findings import why_page
from drmon_schemas.arrays import ArrayInfo
from drmon_schemas.enums import JobState
from drmon_schemas.findings import Finding, Findings, Severity
from tests.harness.client.display import BARE, text

LINK = "https://hpc.example.org/manual/memory#how-much-to-ask-for"
KILLED = Finding(
    kind="OUT_OF_MEMORY",
    severity=Severity.FAILURE,
    summary="Step 0 (\x1b[2J) was killed on node1 at its limit of 200MiB.",
    advice="Ask for more, as with `#SBATCH --mem=1G`.",
    site_advice=f"See {LINK}",
)
TASKS = Finding(
    kind="A_NEW_KIND",
    severity=Severity.WASTE,
    summary="Slow.",
    advice="Wait.",
    array_task_ids="3,7",
)


def found(*findings, unjudged=()):
    return Findings(job_id="9", job_uid="u9", findings=list(findings), unjudged=list(unjudged))


def test_findings_wrap_but_a_link_stays_whole():
    assert text(why_page(BARE, found(KILLED, TASKS, unjudged=["No GPU data."]), 40)) == dedent(f"""\
        OUT_OF_MEMORY: Step 0 (\\x1b[2J) was
          killed on node1 at its limit of
          200MiB.
          Advice: Ask for more, as with
          `#SBATCH --mem=1G`.
          Your site: See
          {LINK}

        A_NEW_KIND: Slow.
          Advice: Wait.
          Tasks: 3,7

        Not judged: No GPU data.
    """)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"annotation": "Priority"}, "Job 9 is waiting (Priority), so there is nothing to judge"),
        (
            {"job_state": JobState.RUNNING},
            "Job 9 is running, and so far drmon finds nothing wrong.",
        ),
        ({"job_state": JobState.RUNNING, "stale": True}, "Job 9 was last seen running"),
        ({"job_state": JobState.DONE}, "Job 9 is done, and drmon finds nothing wrong."),
        (
            {"job_state": JobState.FAILED, "exit_status": 2, "attempt": 1},
            "Job 9 failed (exit 2), and drmon has no",
        ),
        ({"job_state": JobState.UNDETERMINED}, "Job 9 is undetermined: drmon does not know"),
        (
            {
                "array": ArrayInfo(
                    state=JobState.DONE, ended=True, size=2, counts={JobState.DONE: 2}
                )
            },
            "Array 9 has no findings (2 done). Each of its tasks",
        ),
    ],
)
def test_no_findings_get_one_line_that_fits_the_state(fields, expected):
    (line,) = why_page(replace(BARE, **fields), found(), None)
    assert line.startswith(expected)


def test_a_job_that_was_not_wholly_judged_is_not_called_healthy():
    assert why_page(replace(BARE, job_state=JobState.DONE), found(unjudged=["No CPU."]), None) == [
        "Job 9 is done, and drmon finds nothing wrong in what it can judge.",
        "Not judged: No CPU.",
    ]
