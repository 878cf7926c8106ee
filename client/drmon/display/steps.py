"""A job's steps: their table, and the phrases for steps that failed."""

from collections.abc import Sequence

from drmon.display.table import Column, footnotes, table, total_column
from drmon.display.units import timestamp
from drmon_schemas.enums import JobState, SubState, Total
from drmon_schemas.jobs import JobInfo, JobSummary, StepInfo
from drmon_schemas.units import counted, duration, first_few, in_words, size

MAX_STEPS = 30
NAMED_STEPS = 3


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
        return ["OOM kill"]
    return [f"{counted(job.failed_step_count, 'step')} failed"] if job.failed_step_count else []


def memory_warning(job: JobSummary) -> str | None:
    if killed := _oom_killed_steps(job):
        names = [s.step_id + f" ({s.name})" * (s.name not in (None, s.step_id)) for s in killed]
        who = f"Steps {first_few(names, NAMED_STEPS)} were" if names[1:] else f"Step {names[0]} was"
    elif job.oom_kills:
        who = f"{job.oom_kills:,} of its processes {'were' if job.oom_kills > 1 else 'was'}"
    else:
        return None
    though = ", though the job's script succeeded" if job.job_state is JobState.DONE else ""
    limit = job.enforced.memory_limit if job.enforced else None
    step_limit = killed[0].memory_limit if killed else None
    advice = f" The job's limit is {size(limit)}." if limit else ""
    if step_limit and size(step_limit) != size(limit):
        advice = f" Step {killed[0].step_id} was held to {size(step_limit)} on a node.{advice}"
    return f"{who} killed for lack of memory{though}.{advice}"


def shown_steps(steps: Sequence[StepInfo]) -> list[StepInfo]:
    """Up to MAX_STEPS, in order: steps killed for memory, running or failed, then the latest."""

    def priority(index: int) -> tuple[bool, bool, bool, int]:
        step = steps[index]
        failed, running = step.state is JobState.FAILED, step.state is JobState.RUNNING
        return _ran_out_of_memory(step), running, failed, index

    return [steps[index] for index in sorted(sorted(range(len(steps)), key=priority)[-MAX_STEPS:])]


def _ending(step: StepInfo) -> list[str]:
    plain_causes = (None, SubState.NONZERO_EXIT, SubState.SIGNALLED)
    cause = "" if step.cause in plain_causes else in_words(step.cause or "")
    status = "" if step.exit_status is None else f"exit {step.exit_status}"
    cause = "out of memory" if _ran_out_of_memory(step) else cause
    return [cause, step.terminating_signal or status]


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
        total_column("CPU", Total.CPU_TIME, duration),
        total_column("PEAK", Total.PEAK_MEMORY, size),
    ]
    note = f"{len(steps)} of {len(job.steps):,} steps: failed, running and latest. --json has all."
    return table(columns, steps, width) + (footnotes(width, note) if job.steps[MAX_STEPS:] else [])
