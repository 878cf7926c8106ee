"""A job's steps: their table, and the phrases for steps that failed."""

from collections.abc import Sequence

from drmon.display.table import Column, footnotes, table, total_column
from drmon.display.units import cause, cpu_time, exit_text, timestamp
from drmon_schemas.enums import JobState, SubState, Total
from drmon_schemas.jobs import JobInfo, JobSummary, StepInfo
from drmon_schemas.units import counted, duration, size

MAX_STEPS = 30


def _ran_out_of_memory(step: StepInfo) -> bool:
    return step.cause == SubState.MEMORY_LIMIT or bool(step.oom_kills)


def _oom_killed_steps(job: JobSummary) -> list[StepInfo]:
    """The latest attempt's steps that were killed for lack of memory.

    A `JobSummary` has only the first few steps that failed.
    """
    steps = job.steps if isinstance(job, JobInfo) and job.steps else job.failed_steps
    failed = (s for s in steps if s.state is JobState.FAILED and s.attempt >= (job.attempt or 1))
    return list(filter(_ran_out_of_memory, failed))


def step_hint(job: JobSummary) -> list[str]:
    """A phrase for a failure inside the job that the job's own state does not show."""
    if job.job_sub_state == SubState.MEMORY_LIMIT:
        return []
    if killed := _oom_killed_steps(job):
        return [f"step {killed[0].step_id} out of memory"]
    if job.oom_kills:
        return ["a process out of memory"]
    count = job.failed_step_count
    cancelled = sum(step.cause == SubState.CANCELLED for step in job.failed_steps)
    verb = "cancelled" if cancelled == count else "failed"
    if count == 1 and job.failed_steps:
        return [f"step {job.failed_steps[0].step_id} {verb}"]
    return [f"{counted(count, 'step')} {verb}"] if count else []


def shown_steps(steps: Sequence[StepInfo]) -> list[StepInfo]:
    """Up to MAX_STEPS, in order: steps killed for memory, running or failed, then the latest."""

    def priority(index: int) -> tuple[bool, bool, bool, int]:
        step = steps[index]
        failed, running = step.state is JobState.FAILED, step.state is JobState.RUNNING
        return _ran_out_of_memory(step), running, failed, index

    return [steps[index] for index in sorted(sorted(range(len(steps)), key=priority)[-MAX_STEPS:])]


def _ending(step: StepInfo) -> list[str]:
    plain_causes = (None, SubState.NONZERO_EXIT, SubState.SIGNALLED)
    why = SubState.MEMORY_LIMIT if _ran_out_of_memory(step) else step.cause
    status = step.terminating_signal or exit_text(step.exit_status)
    return ["" if why in plain_causes else cause(why), status]


def _elapsed(step: StepInfo) -> str:
    start, finish = step.start_time, step.finish_time
    return duration(None if start is None or finish is None else max(0.0, finish - start))


def step_table(job: JobInfo, width: int | None) -> list[str]:
    steps = shown_steps(job.steps)
    requeued = any(step.attempt > 1 for step in steps)
    columns: list[Column[StepInfo]] = [
        Column("ATTEMPT", lambda step: step.attempt, right=True, shown=requeued),
        Column("STEP", lambda step: step.step_id),
        Column("NAME", lambda step: step.name, min_width=10),
        Column(
            "STATE",
            lambda step: step.state,
            colour=lambda step: "red" if step.state is JobState.FAILED else None,
        ),
        Column("END", _ending, min_width=13, wraps=True),
        Column("STARTED", lambda step: timestamp(step.start_time), drop_order=1),
        Column("ELAPSED", _elapsed, right=True),
        total_column("CPU TIME", Total.CPU_TIME, cpu_time),
        total_column("PEAK", Total.PEAK_MEMORY, size),
    ]
    note = f"{len(steps)} of {len(job.steps):,} steps: failed, running and latest. --json has all."
    return table(columns, steps, width) + (footnotes(width, note) if job.steps[MAX_STEPS:] else [])
