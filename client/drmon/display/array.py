"""A whole array, as `drmon job` shows it."""

from collections.abc import Iterator

import click

from drmon.display.requests import request_table
from drmon.display.table import Cell, labelled
from drmon.display.units import in_words, marked, moment, plain
from drmon_schemas.arrays import ArrayInfo, progress_text
from drmon_schemas.enums import JobState
from drmon_schemas.jobs import JobInfo


def array_page(job: JobInfo, array: ArrayInfo, width: int | None) -> list[str]:
    lines = labelled(_facts(job, array), width)
    for title, section in (
        # Never wrapped, so that they can be pasted.
        ("Task numbers", labelled(_numbers(array), None) if any(_numbers(array)) else []),
        ("Requests", request_table(job, width)),
    ):
        if section:
            lines += ["", click.style(title, underline=True), *section]
    return lines


def _facts(job: JobInfo, array: ArrayInfo) -> Iterator[tuple[str, Cell]]:
    yield "Array", job.job_id
    yield "Name", plain(job.job_name)
    yield "Owner", plain(job.job_owner)
    yield "State", marked(array.state, stale=job.stale)
    least = "at least " if "size" in array.floors else ""
    yield "Tasks", f"{least}{array.size:,}: {progress_text(array)}"
    if array.error_count:
        yield "In error", f"{array.error_count:,}"
    if job.task_count and (note := job.annotation or in_words(job.job_sub_state or "")):
        yield "Note", note
    yield "Queue", plain(job.queue_name)
    for label, time in (
        ("Submitted", job.submission_time),
        ("Started", job.start_time),
        ("Finished", job.finish_time if array.ended else None),
        ("Last update", job.update_time if job.stale else None),
    ):
        if time is not None:
            yield label, moment(time)
    if job.context:
        yield "Context", [f"{key}={value}" for key, value in job.context.items()]


def _numbers(array: ArrayInfo) -> Iterator[tuple[str, Cell]]:
    for label, count, numbers in (
        ("Failed", array.counts.get(JobState.FAILED), array.failed_task_ids),
        ("Never started", array.never_started_count, array.never_started_task_ids),
        ("Undetermined", array.counts.get(JobState.UNDETERMINED), array.undetermined_task_ids),
    ):
        if count:
            yield label, numbers or "not known"
