"""The table of `drmon jobs`, and the phrases and marked figures that other views share."""

from collections.abc import Sequence

from drmon.api import labels
from drmon.api.job_ids import shown_id
from drmon.api.wording import PLAIN
from drmon.display.steps import step_hint
from drmon.display.table import Column, table, total_column
from drmon.display.units import cause, cpu_time, exit_text, hosts, marked, minute
from drmon_schemas.arrays import progress_text
from drmon_schemas.enums import JobState, SubState, Total
from drmon_schemas.findings import FindingKind
from drmon_schemas.jobs import JobSummary
from drmon_schemas.units import counted, duration, in_words, size
from drmon_schemas.wording import Wording

COLOURS = {
    JobState.RUNNING: "green",
    JobState.FAILED: "red",
    JobState.SUSPENDED: "yellow",
    JobState.QUEUED_HELD: "yellow",
    JobState.REQUEUED_HELD: "yellow",
    JobState.UNDETERMINED: "magenta",
}
#: A reason for waiting can be a paragraph long, so it is cut to this. `drmon job` shows all of it.
REASON_LENGTH = 48
_REQUEUED = frozenset({JobState.REQUEUED, JobState.REQUEUED_HELD})
WAITING = _REQUEUED | {JobState.QUEUED, JobState.QUEUED_HELD}
#: Slurm's reasons that only repeat the sub-state.
_REDUNDANT_REASONS = frozenset({None, "", "JobHeldUser", "JobHeldAdmin", "Dependency", "BeginTime"})


def state_of(job: JobSummary) -> JobState:
    """An array's record has the state of its waiting tasks. This is that of the whole array."""
    return job.array.state if job.array else job.job_state


def detail(job: JobSummary, *, reason: bool = True, whole: bool = False) -> list[str]:
    """Phrases that explain the job's state. With `whole`, a long reason is not cut."""
    if job.array and not job.task_count:
        return [progress_text(job.array)]
    parts = [counted(job.task_count, "task")] if job.array_remainder and job.task_count else []
    parts += step_hint(job)
    if 0 < job.held_task_count < job.task_count:
        parts.append(f"{job.held_task_count:,} held")
    shown_as: dict[str, object] = {
        SubState.NONZERO_EXIT: job.exit_status,
        SubState.SIGNALLED: job.terminating_signal,
    }
    if job.job_sub_state and not shown_as.get(job.job_sub_state):
        parts.append(cause(job.job_sub_state))
    if reason and job.job_state in WAITING and job.annotation not in _REDUNDANT_REASONS:
        text = str(job.annotation)
        fits = whole or len(text) <= REASON_LENGTH
        parts.append(text if fits else f"{text[: REASON_LENGTH - 1]}…")
    if job.job_state in _REQUEUED and job.attempts and (last := job.attempts[-1].cause):
        parts.append(f"last attempt: {cause(last)}")
    if job.terminating_signal:
        parts.append(job.terminating_signal)
    elif job.exit_status:
        parts.append(exit_text(job.exit_status))
    working = job.job_state is not JobState.SUSPENDED
    if working and job.idle_machines and len(job.idle_machines) == len(job.allocated_machines):
        parts.append("idle")
    if working and (idle_gpus := sum(bool(gpu.idle) for gpu in job.gpus)):
        parts.append(counted(idle_gpus, "idle GPU"))
    if job.attempt and job.attempt > 1:
        parts.append(f"attempt {job.attempt}")
    return parts


def _progress(job: JobSummary) -> list[str]:
    """The detail of a row that may stand for a whole array."""
    if (array := job.array) is None:
        # The detail names a step that has failed.
        told = (FindingKind.OUT_OF_MEMORY, FindingKind.STEP_FAILED) if step_hint(job) else ()
        return [*detail(job), *(in_words(kind) for kind in job.finding_kinds if kind not in told)]
    count = f"{array.size:,}{'+' * ('size' in array.floors)} task{'s' * (array.size != 1)}"
    first, *rest = progress_text(array).split(", ")
    # The waiting tasks' own phrases begin with their count.
    return [f"{count}: {first}", *rest, *(detail(job)[1:] if job.task_count else [])]


def _elapsed(job: JobSummary, seconds: float | None) -> str:
    return marked(duration(seconds), stale=job.stale)


def job_table(
    jobs: Sequence[JobSummary],
    width: int | None,
    words: Wording = PLAIN,
    *,
    history: bool = False,
    long: bool = False,
    folded: bool = False,
) -> list[str]:
    """With `folded`, an array's record stands for all its tasks, and not just those that wait."""

    def state(job: JobSummary) -> JobState:
        return state_of(job) if folded else job.job_state

    columns: list[Column[JobSummary]] = [
        Column("JOB", shown_id),
        Column("NAME", lambda job: job.job_name, min_width=12, drop_order=1),
        Column("OWNER", lambda job: job.job_owner, min_width=10, drop_order=4),
        *(
            Column(title.upper(), label, min_width=10, hide_if_empty=True, shown=long)
            for title, label in labels.BOOKED_UNDER.items()
        ),
        Column(
            "STATE",
            lambda job: marked(state(job), stale=job.stale),
            colour=lambda job: COLOURS.get(state(job)),
        ),
        Column(words.queue.upper(), lambda job: job.queue_name, min_width=10, drop_order=9),
        Column(f"{words.slot.upper()}S", lambda job: job.slots, right=True, drop_order=6),
        Column(
            f"{words.host.upper()}S",
            lambda job: hosts(job.allocated_machines),
            min_width=16,
            drop_order=8,
        ),
        Column("ENDED", lambda job: minute(job.finish_time), drop_order=2, shown=history),
        Column("ELAPSED", lambda job: _elapsed(job, job.wallclock_time), right=True, drop_order=5),
        Column("LEFT", lambda j: _elapsed(j, j.wallclock_remaining), right=True, drop_order=7),
        total_column("CPU TIME", Total.CPU_TIME, cpu_time, 2),
        Column("MEMORY", lambda j: marked_current(j, size(j.memory)), right=True, drop_order=3),
        total_column("PEAK", Total.PEAK_MEMORY, size, 10),
        Column("DETAIL", _progress if folded else detail, min_width=13, wraps=True),
    ]
    return table(columns, jobs, width)


def marked_current(job: JobSummary, figure: str) -> str:
    """Mark a current reading, such as memory, if it is stale or lacks one of the job's hosts."""
    return marked(figure, stale=job.stale, partial=_has_unseen_host(job))


def _has_unseen_host(job: JobSummary) -> bool:
    return any(share.machine_name in job.unseen_machines for share in job.allocated_machines)


def row_has_floors(job: JobSummary) -> bool:
    """Whether the job's row in a list can have a figure that is marked as a lower bound."""
    totals = Total.CPU_TIME in job.floors or Total.PEAK_MEMORY in job.floors
    return totals or (job.memory is not None and _has_unseen_host(job))
