"""The page of `drmon job`, for one job or for a whole array."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from drmon.api import labels
from drmon.api.job_ids import shown_id
from drmon.api.wording import PLAIN
from drmon.display.chart import charts
from drmon.display.findings import finding_lines, unjudged_lines
from drmon.display.host_memory import host_memory_table
from drmon.display.jobs import WAITING
from drmon.display.overview import headline, use_lines
from drmon.display.requests import alteration_table, request_table
from drmon.display.steps import step_table
from drmon.display.table import Cell, labelled, sections
from drmon.display.tasks import gpu_table, task_table
from drmon.display.timeline import allocation_table, attempt_table, former_hosts, timeline
from drmon.display.units import capitalised, hosts, marked, or_unknown, share, timestamp
from drmon.display.usage import plan_table, usage_table
from drmon_schemas.arrays import ArrayInfo
from drmon_schemas.enums import JobState
from drmon_schemas.findings import Findings
from drmon_schemas.jobs import Efficiency, JobInfo, JobSeries, JobSummary
from drmon_schemas.units import in_words
from drmon_schemas.wording import Wording


class Dossier(NamedTuple):
    """A job, and what else the daemon has for its page."""

    job: JobInfo
    words: Wording = PLAIN
    findings: Findings | None = None
    series: JobSeries | None = None
    #: An array's running tasks that have findings.
    tasks: Sequence[JobSummary] = ()


def job_page(
    dossier: Dossier, width: int | None, *, long: bool = False, blocks: bool = True
) -> list[str]:
    job, words, found, series, tasks = dossier
    parts = [headline(job, words, width)]
    parts.append(finding_lines(found, width, tasks) if found else [])
    if job.array:
        parts.append(labelled(_array_notes(job, job.array), width))
        # Task numbers are never wrapped, so that they can be pasted.
        parts.append(labelled(_task_numbers(job.array), None))
    else:
        parts.append(labelled([*_notes(job), *use_lines(job, words)], width))
        parts.append(charts(job, series, words, width, blocks=blocks) if series else [])
    parts.append(unjudged_lines(found, width) if found else [])
    lines = [line for part in parts if part for line in ("", *part)][1:]
    return lines + (_sections(job, words, width) if long else [])


def _sections(job: JobInfo, words: Wording, width: int | None) -> list[str]:
    requests = (
        ("Requests", request_table(job, words, width)),
        ("Alterations", alteration_table(job.alterations, words, width)),
    )
    if job.array:
        return sections(("Details", labelled(_array_details(job, job.array), width)), *requests)
    return sections(
        ("Details", labelled(_details(job, words), width)),
        ("Timeline", timeline(job, words, width)),
        ("Usage", usage_table(job, words, width)),
        (f"Memory on each {words.host}", host_memory_table(job, words, width)),
        ("Steps", step_table(job, width)),
        ("Allocation over time", allocation_table(job, words, width)),
        ("Plan and limits", plan_table(job, width)),
        *requests,
        ("Attempts", attempt_table(job, words, width)),
        ("Tasks", task_table(job, words, width)),
        ("GPUs", gpu_table(job.gpus, words, width)),
    )


def _notes(job: JobInfo) -> Iterator[tuple[str, Cell]]:
    if job.annotation and not _is_in_headline(job, job.annotation):
        yield "Note", job.annotation
    if job.stale:
        yield "Last update", timestamp(job.update_time)


def _is_in_headline(job: JobInfo, note: str) -> bool:
    repeats = note.endswith("of memory") or note == f"it was {in_words(job.job_sub_state or '')}"
    return repeats or job.job_state in WAITING


def _details(job: JobInfo, words: Wording) -> Iterator[tuple[str, Cell]]:
    if shown_id(job) != job.job_id:
        yield "Job id", job.job_id
    if job.exit_status is not None:
        yield "Exit status", job.exit_status
    if job.array_job_id:
        part = "not yet started" if job.array_remainder else f"task {or_unknown(job.array_task_id)}"
        yield "Array", [job.array_job_id, part]
    yield from _booking(job)
    if job.slots and job.spare_slots:
        yield (
            capitalised(f"{words.slot}s"),
            f"{job.slots}: it asked for {job.slots - job.spare_slots}, and the scheduler gives "
            "whole cores. Its efficiency leaves the rest out.",
        )
    if job.billing is not None:
        yield "Billing", f"{job.billing:,.10g} {'unit' if job.billing == 1 else 'units'}"
    if (names := hosts(job.allocated_machines))[1:]:
        yield capitalised(f"{words.host}s"), [f"{names[0]} (master)", *names[1:]]
    if former := former_hosts(job):
        yield "Gave up", former
    if job.idle_machines:
        yield "No process on", job.idle_machines
    if efficiency := list(_efficiency(job)):
        yield "Efficiency", efficiency
    yield from _context(job)


def _efficiency(job: JobInfo) -> Iterator[str]:
    known = job.efficiency or Efficiency()
    memory = "memory in all" if job.allocated_machines[1:] else "memory"
    for what, fraction in (("CPU", known.cpu), (memory, known.memory), ("time", known.wallclock)):
        if fraction is not None:
            yield f"{what} {marked(share(fraction), stale=job.stale)}"


def _booking(job: JobInfo) -> Iterator[tuple[str, Cell]]:
    yield from ((t, name) for t, label in labels.BOOKED_UNDER.items() if (name := label(job)))
    if job.reservation_id:
        yield "Reservation", job.reservation_id


def _context(job: JobInfo) -> Iterator[tuple[str, Cell]]:
    if job.context:
        yield "Context", [f"{key}={value}" for key, value in job.context.items()]


def _array_notes(job: JobInfo, array: ArrayInfo) -> Iterator[tuple[str, Cell]]:
    if array.error_count:
        yield "In error", f"{array.error_count:,}"
    if job.task_count and (note := job.annotation or in_words(job.job_sub_state or "")):
        yield "Note", note
    if job.stale:
        yield "Last update", timestamp(job.update_time)


def _task_numbers(array: ArrayInfo) -> list[tuple[str, Cell]]:
    outcomes = (
        ("Failed", array.counts.get(JobState.FAILED), array.failed_task_ids),
        ("Never started", array.never_started_count, array.never_started_task_ids),
        ("Undetermined", array.counts.get(JobState.UNDETERMINED), array.undetermined_task_ids),
    )
    return [(label, ids or "not known") for label, count, ids in outcomes if count]


def _array_details(job: JobInfo, array: ArrayInfo) -> Iterator[tuple[str, Cell]]:
    yield from _booking(job)
    for label, time in (
        ("Submitted", job.submission_time),
        ("Started", job.start_time),
        ("Finished", job.finish_time if array.ended else None),
    ):
        if time is not None:
            yield label, timestamp(time)
    yield from _context(job)
