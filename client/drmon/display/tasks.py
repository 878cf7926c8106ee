"""The tables of a job's tasks and GPUs in `drmon job`."""

from collections.abc import Callable, Sequence

from drmon.display.steps import shown_steps
from drmon.display.table import Column, footnotes, table, total_column
from drmon.display.units import marked, or_unknown, timestamp
from drmon_schemas.enums import Role, Total
from drmon_schemas.gpus import GpuUsage
from drmon_schemas.jobs import JobInfo, TaskUsage
from drmon_schemas.units import UNKNOWN, duration, percent, size


def _reading(
    title: str, text: Callable[[TaskUsage], str], drop_order: int, *, shown: bool = True
) -> Column[TaskUsage]:
    def cell(task: TaskUsage) -> str:
        return marked(text(task), stale=task.stale)

    return Column(title, cell, right=True, drop_order=drop_order, shown=shown)


def _affinity(task: TaskUsage) -> list[str]:
    """As a list, so that it wraps. Cut short, it would name different CPUs."""
    return (task.cpu_affinity or "").split(",")


def by_host(job: JobInfo) -> list[TaskUsage]:
    """Within each attempt the master's host comes first, and each host's tasks are together."""
    masters_first = sorted(job.tasks, key=lambda task: task.role is not Role.MASTER)
    ranks: dict[tuple[int | None, str], int] = {}
    for task in masters_first:
        ranks.setdefault((task.attempt, task.machine_name), len(ranks))
    return sorted(masters_first, key=lambda t: (t.attempt or 0, ranks[t.attempt, t.machine_name]))


def task_table(job: JobInfo, width: int | None) -> list[str]:
    requeued = any((task.attempt or 1) > 1 for task in job.tasks)
    has_wait = any(task.run_queue_wait is not None for task in job.tasks)
    pinned = any(task.cpu_affinity for task in job.tasks)
    columns: list[Column[TaskUsage]] = [
        Column("ATTEMPT", lambda task: task.attempt, right=True, shown=requeued),
        Column("TASK", lambda task: task.task_id, min_width=14),
        Column("HOST", lambda task: task.machine_name, min_width=14),
        Column("ROLE", lambda task: task.role.lower(), drop_order=9),
        total_column("CPU", Total.CPU_TIME, duration),
        _reading("WAIT", lambda task: percent(task.run_queue_wait), 1, shown=has_wait),
        Column("AFFINITY", _affinity, min_width=10, wraps=True, drop_order=2, shown=pinned),
        _reading("MEMORY", lambda task: size(task.memory), 0),
        total_column("PEAK", Total.PEAK_MEMORY, size, 3),
        _reading("VIRTUAL", lambda task: size(task.virtual_memory), 8),
        total_column("READ", Total.READ_BYTES, size, 5),
        total_column("WRITTEN", Total.WRITTEN_BYTES, size, 4),
        _reading("PROCS", lambda task: or_unknown(task.processes), 6),
        Column("SOURCE", lambda task: task.source, drop_order=10),
        Column("ENDED", lambda task: timestamp(task.finish_time), drop_order=7),
    ]
    steps = {(step.attempt, step.step_id) for step in job.steps}
    hidden = steps - {(step.attempt, step.step_id) for step in shown_steps(job.steps)}
    tasks = [task for task in by_host(job) if (task.attempt, task.step_id) not in hidden]
    note = footnotes(width, f"Only those of the steps above. --csv has all {len(job.tasks):,}.")
    return table(columns, tasks, width) + (note if len(tasks) < len(job.tasks) else [])


def _gpu_notes(gpu: GpuUsage) -> list[str]:
    found = {"idle": gpu.idle, "shared": gpu.shared, "not allocated": gpu.allocated is False}
    part = [f"{percent(gpu.share)} allocated"] if gpu.share is not None and gpu.share < 1 else []
    return part + [note for note, holds in found.items() if holds]


def _watts(gpu: GpuUsage) -> str:
    return UNKNOWN if gpu.power is None else f"{gpu.power:.0f}W"


def gpu_table(gpus: Sequence[GpuUsage], width: int | None) -> list[str]:
    columns: list[Column[GpuUsage]] = [
        Column("HOST", lambda gpu: gpu.machine_name, min_width=14),
        Column("GPU", lambda gpu: gpu.index, right=True),
        Column("MODEL", lambda gpu: gpu.name, min_width=12, drop_order=2),
        Column("BUSY", lambda gpu: percent(gpu.utilization), right=True),
        Column("MEMORY", lambda gpu: size(gpu.memory), right=True),
        Column("POWER", _watts, right=True, drop_order=1),
        Column("NOTE", _gpu_notes, min_width=8, wraps=True),
    ]
    return table(columns, gpus, width)
