"""The page of `drmon job`, for one job or for a whole array."""

from collections.abc import Iterator
from typing import NamedTuple

import click

from drmon.api.job_ids import shown_id
from drmon.display.jobs import detail, marked_current, marked_total
from drmon.display.requests import alteration_table, efficiencies, plan_table, request_table
from drmon.display.steps import memory_warning, step_table
from drmon.display.table import Cell, Column, labelled, paragraph, sections, table
from drmon.display.tasks import gpu_table, task_table
from drmon.display.timeline import allocation_table, former_hosts, timeline
from drmon.display.units import (
    UNKNOWN,
    duration,
    exact_duration,
    hosts,
    hours,
    in_words,
    marked,
    or_unknown,
    size,
    timestamp,
)
from drmon_schemas.arrays import ArrayInfo, progress_text
from drmon_schemas.enums import JobState, Total
from drmon_schemas.jobs import AttemptInfo, JobInfo, JobTemplate


class _UsageRow(NamedTuple):
    resource: str
    used: str
    limit: str = UNKNOWN
    left: str = UNKNOWN


def job_page(job: JobInfo, width: int | None) -> list[str]:
    lines = labelled(_job_summary(job), width)
    if warning := memory_warning(job):
        lines[:0] = [*(click.style(line, fg="red") for line in paragraph(warning, width)), ""]
    return lines + sections(
        ("Timeline", timeline(job, width)),
        ("Usage", _usage_table(job, width)),
        ("Steps", step_table(job, width)),
        ("Allocation over time", allocation_table(job, width)),
        ("Plan and limits", plan_table(job, width)),
        ("Requests", request_table(job, width)),
        ("Alterations", alteration_table(job.alterations, width)),
        ("Attempts", _attempt_table(job.attempts, width)),
        ("Tasks", task_table(job, width)),
        ("GPUs", gpu_table(job.gpus, width)),
    )


def _job_summary(job: JobInfo) -> Iterator[tuple[str, Cell]]:
    name = shown_id(job)
    yield "Job", name if name == job.job_id else f"{name} (job id {job.job_id})"
    yield "Name", or_unknown(job.job_name)
    yield "Owner", or_unknown(job.job_owner)
    yield "State", [marked(job.job_state, stale=job.stale), *detail(job, reason=False)]
    if job.annotation and not _is_redundant(job, job.annotation):
        yield "Note", job.annotation
    if job.exit_status is not None:
        yield "Exit status", str(job.exit_status)
    if job.array_job_id:
        part = "not yet started" if job.array_remainder else f"task {or_unknown(job.array_task_id)}"
        yield "Array", [job.array_job_id, part]
    yield "Queue", or_unknown(job.queue_name)
    if job.reservation_id:
        yield "Reservation", job.reservation_id
    yield "Slots", _slots(job)
    names = hosts(job.allocated_machines)
    yield "Hosts", [f"{names[0]} (master)", *names[1:]] if len(names) > 1 else names
    if former := former_hosts(job):
        yield "Gave up", former
    if job.unseen_machines:
        yield "No usage from", job.unseen_machines
    if job.idle_machines:
        yield "No process on", job.idle_machines
    if parts := efficiencies(job):
        yield "Efficiency", parts
    if job.stale:
        yield "Last update", timestamp(job.update_time)
    if job.context:
        yield "Context", [f"{key}={value}" for key, value in job.context.items()]


def _is_redundant(job: JobInfo, note: str) -> bool:
    """Whether the note only repeats the state or the memory warning."""
    if "lack of memory" in note:
        return memory_warning(job) is not None
    return note == f"it was {in_words(job.job_sub_state or '')}"


def _slots(job: JobInfo) -> str:
    if not (job.slots and job.spare_slots):
        return or_unknown(job.slots)
    return (
        f"{job.slots}: it asked for {job.slots - job.spare_slots}, and the scheduler gives whole "
        "cores. Its efficiency leaves the rest out."
    )


def _usage_table(job: JobInfo, width: int | None) -> list[str]:
    # Altering a running job can change its requests without changing the limits that are enforced.
    limits = job.enforced or job.current or JobTemplate()
    rows = [
        _UsageRow(
            "Wallclock",
            marked(exact_duration(job.wallclock_time), stale=job.stale),
            exact_duration(limits.wallclock_limit),
            marked(exact_duration(job.wallclock_remaining), stale=job.stale),
        ),
        _UsageRow(
            "CPU",
            marked_total(job, Total.CPU_TIME, exact_duration(job.cpu_time)),
            exact_duration(limits.cpu_limit),
        ),
        _UsageRow("Memory", marked_current(job, size(job.memory)), size(limits.memory_limit)),
        _UsageRow(
            "Peak memory",
            marked_total(job, Total.PEAK_MEMORY, size(job.peak_memory)),
            size(limits.memory_limit),
        ),
        _UsageRow(
            "Virtual memory",
            marked_current(job, size(job.virtual_memory)),
            size(limits.virtual_memory_limit),
        ),
        _UsageRow("Read", marked_total(job, Total.READ_BYTES, size(job.read_bytes))),
        _UsageRow("Written", marked_total(job, Total.WRITTEN_BYTES, size(job.written_bytes))),
        _UsageRow("Processes", marked_current(job, or_unknown(job.processes))),
    ]
    if job.normalized_cpu_time is not None:
        normalized = marked_total(job, Total.NORMALIZED_CPU_TIME, hours(job.normalized_cpu_time))
        rows.insert(2, _UsageRow("CPU, HS06-hours", normalized))
    times = {"Suspended": job.suspended_time, "Slot time": job.slot_time, "GPU time": job.gpu_time}
    rows[1:1] = [
        _UsageRow(n, marked(exact_duration(t), stale=job.stale)) for n, t in times.items() if t
    ]
    sizes = {"Page cache": job.cache_memory, "Shared memory": job.shared_memory, "Swap": job.swap}
    rows += (
        _UsageRow(name, marked_current(job, size(count))) for name, count in sizes.items() if count
    )
    if job.oom_kills:
        rows.append(_UsageRow("OOM kills", marked_total(job, Total.OOM_KILLS, str(job.oom_kills))))
    if job.throttled_time:
        throttled = marked_total(job, Total.THROTTLED_TIME, exact_duration(job.throttled_time))
        rows.append(_UsageRow("CPU throttled", throttled))
    columns: list[Column[_UsageRow]] = [
        Column("RESOURCE", lambda row: row.resource),
        Column("USED", lambda row: row.used, right=True),
        Column("LIMIT" if job.enforced else "ASKED", lambda row: row.limit, right=True),
        Column("LEFT", lambda row: row.left, right=True),
    ]
    known = any(figure != UNKNOWN for row in rows for figure in row[1:])
    return table(columns, rows, width) if known else []


def _ending(attempt: AttemptInfo) -> list[str]:
    status = "" if attempt.exit_status is None else f"exit {attempt.exit_status}"
    return [in_words(attempt.cause or ""), status]


def _cpu_time(attempt: AttemptInfo) -> str:
    return marked(duration(attempt.cpu_time), partial=Total.CPU_TIME in attempt.floors)


def _attempt_table(attempts: list[AttemptInfo], width: int | None) -> list[str]:
    columns: list[Column[AttemptInfo]] = [
        Column("N", lambda row: str(row.attempt), right=True),
        Column("HOSTS", lambda row: hosts(row.allocated_machines), min_width=12, wraps=True),
        Column("STARTED", lambda row: timestamp(row.start_time), drop_order=1),
        Column("FINISHED", lambda row: timestamp(row.finish_time), drop_order=2),
        Column("CPU", _cpu_time, right=True),
        Column("END", _ending, min_width=12, wraps=True),
    ]
    # The rest of the page already describes a job's only attempt, unless it has a cause.
    redundant = len(attempts) == 1 and attempts[0].attempt == 1 and not attempts[0].cause
    return table(columns, attempts, width) if not redundant else []


def array_page(job: JobInfo, array: ArrayInfo, width: int | None) -> list[str]:
    return labelled(_array_summary(job, array), width) + sections(
        # Task numbers are never wrapped, so that they can be pasted.
        ("Task numbers", labelled(_task_numbers(array), None) if any(_task_numbers(array)) else []),
        ("Requests", request_table(job, width)),
    )


def _array_summary(job: JobInfo, array: ArrayInfo) -> Iterator[tuple[str, Cell]]:
    yield "Array", job.job_id
    yield "Name", or_unknown(job.job_name)
    yield "Owner", or_unknown(job.job_owner)
    yield "State", marked(array.state, stale=job.stale)
    qualifier = "at least " if "size" in array.floors else ""
    yield "Tasks", f"{qualifier}{array.size:,}: {progress_text(array)}"
    if array.error_count:
        yield "In error", f"{array.error_count:,}"
    if job.task_count and (note := job.annotation or in_words(job.job_sub_state or "")):
        yield "Note", note
    yield "Queue", or_unknown(job.queue_name)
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


def _task_numbers(array: ArrayInfo) -> Iterator[tuple[str, Cell]]:
    for label, count, numbers in (
        ("Failed", array.counts.get(JobState.FAILED), array.failed_task_ids),
        ("Never started", array.never_started_count, array.never_started_task_ids),
        ("Undetermined", array.counts.get(JobState.UNDETERMINED), array.undetermined_task_ids),
    ):
        if count:
            yield label, numbers or "not known"
