"""A job's findings, as `drmon why` and `drmon job` show them."""

from collections.abc import Iterator, Sequence

import click

from drmon.api.job_ids import shown_id
from drmon.display.jobs import detail, state_of
from drmon.display.table import prose
from drmon_schemas.arrays import progress_text
from drmon_schemas.enums import PLACED, JobState
from drmon_schemas.findings import Finding, FindingKind, Findings, Severity
from drmon_schemas.jobs import JobSummary
from drmon_schemas.units import first_few

_COLOURS = {Severity.FAILURE: "red", Severity.RISK: "red", Severity.WASTE: "yellow"}
_INDENT = "  "


def why_page(
    job: JobSummary, found: Findings, width: int | None, tasks: Sequence[JobSummary] = ()
) -> list[str]:
    lines = finding_lines(found, width, tasks) or prose(_no_findings(job, found), width)
    if unjudged := unjudged_lines(found, width):
        lines += ["", *unjudged] if found.findings else unjudged
    return lines


def finding_lines(
    found: Findings, width: int | None, tasks: Sequence[JobSummary] = ()
) -> list[str]:
    """`tasks` are an array's running ones that have findings of their own."""
    parts = [*(_finding(each, width) for each in found.findings), *_of_tasks(tasks, width)]
    return [line for part in parts for line in ("", *part)][1:]


def _of_tasks(tasks: Sequence[JobSummary], width: int | None) -> Iterator[list[str]]:
    kinds = {kind for task in tasks for kind in task.finding_kinds}
    for kind in filter(kinds.__contains__, FindingKind):
        ids = [shown_id(task) for task in tasks if kind in task.finding_kinds]
        text = f"{kind} in running task{'s' * (len(ids) > 1)} {first_few(ids, 5)}."
        yield prose(f"{text} `drmon why {ids[0]}` has the details.", width, hanging=_INDENT)


def unjudged_lines(found: Findings, width: int | None) -> list[str]:
    return [line for text in found.unjudged for line in prose(f"Not judged: {text}", width)]


def _finding(finding: Finding, width: int | None) -> Iterator[str]:
    first, *rest = prose(f"{finding.kind}: {finding.summary}", width, hanging=_INDENT)
    kind, space, words = first.partition(" ")
    yield click.style(kind, fg=_COLOURS[finding.severity], bold=True) + space + words
    yield from rest
    notes = {"Advice": finding.advice, "Your site": finding.site_advice}
    if (ids := finding.array_task_ids) and ids not in finding.summary + finding.advice:
        notes["Tasks"] = ids
    for label, text in notes.items():
        if text:
            yield from prose(f"{label}: {text}", width, indent=_INDENT, hanging=_INDENT)


def _no_findings(job: JobSummary, found: Findings) -> str:
    who = f"{'Array' if job.array else 'Job'} {shown_id(job)}"
    state = state_of(job)
    reasons = ", ".join([progress_text(job.array)] if job.array else detail(job))
    reasons = reasons and f" ({reasons})"
    nothing = "drmon finds nothing wrong" + " in what it can judge" * bool(found.unjudged)
    if state is JobState.UNDETERMINED:
        return f"{who} is undetermined{reasons}: drmon does not know what became of it."
    if state is JobState.FAILED and job.attempt is None and not job.array:
        return f"{who} ended without running{reasons}."
    if state is JobState.FAILED:
        return f"{who} failed{reasons}, and drmon has no finding that says why."
    if job.array and any(job.array.counts.get(each) for each in (*PLACED, JobState.DONE)):
        return f"{who} has no findings{reasons}. Each of its tasks is judged by its own id."
    if state is JobState.DONE:
        return f"{who} is done, and {nothing}."
    if job.stale:
        return f"{who} was last seen {state.lower().replace('_', ' and ')}, and its data is stale."
    if state in PLACED:
        return f"{who} is {state.lower()}, and so far {nothing}."
    return f"{who} is waiting{reasons}, so there is nothing to judge yet."
