"""The tables of a job's tasks and GPUs in `drmon job`."""

from collections.abc import Callable, Sequence
from typing import Any

from drmon.display.steps import shown_steps
from drmon.display.table import Column, footnotes, table, total_column
from drmon.display.units import cpu_time, cpus, exit_text, marked, or_unknown, timestamp
from drmon_schemas.enums import PLACED, Role, Total
from drmon_schemas.gpus import GpuUsage
from drmon_schemas.jobs import JobInfo, TaskInfo
from drmon_schemas.units import UNKNOWN, duration, percent, size
from drmon_schemas.wording import Wording

#: A shorter pause, in seconds, is not worth a mark.
LEAST_QUIET = 5


def _affinity(task: TaskInfo) -> list[str]:
    """As a list, so that it wraps. Cut short, it would name different CPUs."""
    return (task.cpu_affinity or "").split(",")


def by_host(job: JobInfo) -> list[TaskInfo]:
    """Within each attempt the master's host comes first, and each host's tasks are together."""
    masters_first = sorted(job.tasks, key=lambda task: task.role is not Role.MASTER)
    ranks: dict[tuple[int | None, str], int] = {}
    for task in masters_first:
        ranks.setdefault((task.attempt, task.machine_name), len(ranks))
    return sorted(masters_first, key=lambda t: (t.attempt or 0, ranks[t.attempt, t.machine_name]))


def is_quiet(task: TaskInfo, live_tasks: int) -> bool:
    """A script or a launcher is expected to be quiet while it waits for the job's other tasks."""
    starts_others = task.role is Role.MASTER or task.part_of == task.task_id
    only_waits = starts_others and task.rank is None and live_tasks > 1
    return (task.quiet_time or 0) >= LEAST_QUIET and not (only_waits or task.stale)


def _rate(count: float | None) -> str:
    return UNKNOWN if count is None else f"{size(count)}/s"


def task_table(job: JobInfo, words: Wording, width: int | None) -> list[str]:
    live = sum(task.finish_time is None for task in job.tasks) if job.job_state in PLACED else 0

    def notes(task: TaskInfo) -> list[str]:
        is_live = task.finish_time is None
        found = {
            "stopped": is_live and task.threads and task.threads.stopped,
            f"quiet for {duration(int(task.quiet_time or 0))}": is_quiet(task, live),
            "out of memory": task.oom_kills,
            task.terminating_signal or exit_text(task.exit_status or None): True,
        }
        return [note for note, holds in found.items() if note and holds]

    def some_have(name: str) -> bool:
        return any(getattr(task, name) is not None for task in job.tasks)

    def present(title: str, name: str, text: Callable[[Any], str], order: int) -> Column[TaskInfo]:
        def cell(task: TaskInfo) -> str:
            return marked(text(getattr(task, name)), stale=task.stale)

        return Column(title, cell, right=True, drop_order=order, shown=some_have(name))

    requeued = any((task.attempt or 1) > 1 for task in job.tasks)
    pinned = some_have("cpu_affinity")
    columns: list[Column[TaskInfo]] = [
        Column("ATTEMPT", lambda task: task.attempt, right=True, shown=requeued),
        Column("TASK", lambda task: task.task_id, min_width=14),
        Column("RANK", lambda task: task.rank, right=True, shown=some_have("rank")),
        Column(words.host.upper(), lambda task: task.machine_name, min_width=14),
        Column("ROLE", lambda task: task.role.lower(), drop_order=13),
        present("CPUS NOW", "cpu_rate", cpus, 0),
        total_column("CPU TIME", Total.CPU_TIME, cpu_time, 4 if live else 0),
        present("WAIT", "run_queue_wait", percent, 5),
        Column("AFFINITY", _affinity, min_width=10, wraps=True, drop_order=6, shown=pinned),
        present("MEMORY", "memory", size, 1),
        total_column("PEAK", Total.PEAK_MEMORY, size, 7),
        present("VIRTUAL", "virtual_memory", size, 12),
        present("READING", "read_rate", _rate, 3),
        present("WRITING", "write_rate", _rate, 2),
        total_column("READ", Total.READ_BYTES, size, 9),
        total_column("WRITTEN", Total.WRITTEN_BYTES, size, 8),
        present("PROCS", "processes", or_unknown, 10),
        Column("SOURCE", lambda task: task.source, drop_order=14),
        Column(
            "ENDED",
            lambda task: timestamp(task.finish_time),
            drop_order=11,
            shown=some_have("finish_time"),
        ),
        Column(
            "NOTE",
            notes,
            min_width=15,
            wraps=True,
            hide_if_empty=True,
            colour=lambda task: "yellow" if notes(task) else None,
        ),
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


def gpu_table(gpus: Sequence[GpuUsage], words: Wording, width: int | None) -> list[str]:
    columns: list[Column[GpuUsage]] = [
        Column(words.host.upper(), lambda gpu: gpu.machine_name, min_width=14),
        Column("GPU", lambda gpu: gpu.index, right=True),
        Column("MODEL", lambda gpu: gpu.name, min_width=12, drop_order=2),
        Column("BUSY", lambda gpu: percent(gpu.utilization), right=True),
        Column("MEMORY", lambda gpu: size(gpu.memory), right=True),
        Column("POWER", _watts, right=True, drop_order=1),
        Column("NOTE", _gpu_notes, min_width=8, wraps=True),
    ]
    return table(columns, gpus, width)
