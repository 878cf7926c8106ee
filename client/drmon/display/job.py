"""The page of `drmon job`, for one job or for a whole array."""

from collections.abc import Iterator

import click

from drmon.api import labels
from drmon.api.job_ids import shown_id
from drmon.display.jobs import detail
from drmon.display.requests import alteration_table, plan_table, request_table, usage_table
from drmon.display.steps import memory_warning, step_table
from drmon.display.table import Cell, labelled, paragraph, sections
from drmon.display.tasks import gpu_table, task_table
from drmon.display.timeline import allocation_table, attempt_table, former_hosts, timeline
from drmon.display.units import hosts, marked, or_unknown, timestamp
from drmon_schemas.arrays import ArrayInfo, progress_text
from drmon_schemas.enums import JobState
from drmon_schemas.jobs import Efficiency, JobInfo
from drmon_schemas.units import in_words, percent


def job_page(job: JobInfo, width: int | None) -> list[str]:
    lines = labelled(_job_summary(job), width)
    if warning := memory_warning(job):
        lines[:0] = [*(click.style(line, fg="red") for line in paragraph(warning, width)), ""]
    return lines + sections(
        ("Timeline", timeline(job, width)),
        ("Usage", usage_table(job, width)),
        ("Steps", step_table(job, width)),
        ("Allocation over time", allocation_table(job, width)),
        ("Plan and limits", plan_table(job, width)),
        ("Requests", request_table(job, width)),
        ("Alterations", alteration_table(job.alterations, width)),
        ("Attempts", attempt_table(job.attempts, width)),
        ("Tasks", task_table(job, width)),
        ("GPUs", gpu_table(job.gpus, width)),
    )


def _job_summary(job: JobInfo) -> Iterator[tuple[str, Cell]]:
    name = shown_id(job)
    yield "Job", name if name == job.job_id else f"{name} (job id {job.job_id})"
    yield "Name", job.job_name
    yield "Owner", job.job_owner
    yield "State", [marked(job.job_state, stale=job.stale), *detail(job, reason=False)]
    if job.annotation and not _is_redundant(job, job.annotation):
        yield "Note", job.annotation
    if job.exit_status is not None:
        yield "Exit status", job.exit_status
    if job.array_job_id:
        part = "not yet started" if job.array_remainder else f"task {or_unknown(job.array_task_id)}"
        yield "Array", [job.array_job_id, part]
    yield "Queue", job.queue_name
    yield from _booking(job)
    if job.reservation_id:
        yield "Reservation", job.reservation_id
    yield "Slots", _slots(job)
    if job.billing is not None:
        yield "Billing", f"{job.billing:,.10g} {'unit' if job.billing == 1 else 'units'}"
    names = hosts(job.allocated_machines)
    yield "Hosts", [f"{names[0]} (master)", *names[1:]] if len(names) > 1 else names
    if former := former_hosts(job):
        yield "Gave up", former
    if job.unseen_machines:
        yield "No usage from", job.unseen_machines
    if job.idle_machines:
        yield "No process on", job.idle_machines
    known = job.efficiency or Efficiency()
    shares = {"CPU": known.cpu, "memory": known.memory, "wallclock": known.wallclock}
    if any(share is not None for share in shares.values()):
        yield "Efficiency", [f"{what} {_efficiency(job, share)}" for what, share in shares.items()]
    if job.stale:
        yield "Last update", timestamp(job.update_time)
    if job.context:
        yield "Context", [f"{key}={value}" for key, value in job.context.items()]


def _booking(job: JobInfo) -> Iterator[tuple[str, Cell]]:
    return ((title, name) for title, label in labels.BOOKED_UNDER.items() if (name := label(job)))


def _is_redundant(job: JobInfo, note: str) -> bool:
    """Whether the note only repeats the state or the memory warning."""
    if "lack of memory" in note:
        return memory_warning(job) is not None
    return note == f"it was {in_words(job.job_sub_state or '')}"


def _efficiency(job: JobInfo, share: float | None) -> str:
    return marked("<1%" if share and share < 0.01 else percent(share), stale=job.stale)


def _slots(job: JobInfo) -> Cell:
    if not (job.slots and job.spare_slots):
        return job.slots
    return (
        f"{job.slots}: it asked for {job.slots - job.spare_slots}, and the scheduler gives whole "
        "cores. Its efficiency leaves the rest out."
    )


def array_page(job: JobInfo, array: ArrayInfo, width: int | None) -> list[str]:
    outcomes = (
        ("Failed", array.counts.get(JobState.FAILED), array.failed_task_ids),
        ("Never started", array.never_started_count, array.never_started_task_ids),
        ("Undetermined", array.counts.get(JobState.UNDETERMINED), array.undetermined_task_ids),
    )
    numbers = [(label, ids or "not known") for label, count, ids in outcomes if count]
    return labelled(_array_summary(job, array), width) + sections(
        # Task numbers are never wrapped, so that they can be pasted.
        ("Task numbers", labelled(numbers, None) if numbers else []),
        ("Requests", request_table(job, width)),
    )


def _array_summary(job: JobInfo, array: ArrayInfo) -> Iterator[tuple[str, Cell]]:
    yield "Array", job.job_id
    yield "Name", job.job_name
    yield "Owner", job.job_owner
    yield "State", marked(array.state, stale=job.stale)
    qualifier = "at least " if "size" in array.floors else ""
    yield "Tasks", f"{qualifier}{array.size:,}: {progress_text(array)}"
    if array.error_count:
        yield "In error", f"{array.error_count:,}"
    if job.task_count and (note := job.annotation or in_words(job.job_sub_state or "")):
        yield "Note", note
    yield "Queue", job.queue_name
    yield from _booking(job)
    for label, time in (
        ("Submitted", job.submission_time),
        ("Started", job.start_time),
        ("Finished", job.finish_time if array.ended else None),
        ("Last update", job.update_time if job.stale else None),
    ):
        if time is not None:
            yield label, timestamp(time)
    if job.context:
        yield "Context", [f"{key}={value}" for key, value in job.context.items()]
