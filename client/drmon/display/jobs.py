"""The table of `drmon jobs`, and the phrases and marked figures that other views share."""

from collections.abc import Sequence

from drmon.api.job_ids import shown_id
from drmon.display.steps import step_hint
from drmon.display.table import Column, table
from drmon.display.units import (
    counted,
    duration,
    first_few,
    hosts,
    in_words,
    marked,
    moment,
    plain,
    size,
)
from drmon_schemas.arrays import progress_text
from drmon_schemas.enums import JobState, SubState, Total
from drmon_schemas.jobs import JobInfo, JobSummary
from drmon_schemas.resources import SlotInfo

COLOURS = {
    JobState.RUNNING: "green",
    JobState.FAILED: "red",
    JobState.SUSPENDED: "yellow",
    JobState.QUEUED_HELD: "yellow",
    JobState.REQUEUED_HELD: "yellow",
    JobState.UNDETERMINED: "magenta",
}
#: A phrase names this many hosts, and counts the rest.
NAMED_HOSTS = 3
#: Of a reason for waiting, which can run to a paragraph. `drmon job` has the whole.
REASON_LENGTH = 48
_REQUEUED = frozenset({JobState.REQUEUED, JobState.REQUEUED_HELD})
_WAITING = _REQUEUED | {JobState.QUEUED, JobState.QUEUED_HELD}
#: Slurm's reasons that say no more than the sub-state.
_RETOLD = frozenset({None, "", "JobHeldUser", "JobHeldAdmin", "Dependency", "BeginTime"})


def some_hosts(allocation: Sequence[SlotInfo]) -> str:
    return first_few(hosts(allocation), NAMED_HOSTS, " ")


def detail(job: JobSummary, *, reason: bool = True) -> list[str]:
    """Why the job is in its state, the most telling part first."""
    if job.array and not job.task_count:
        return [progress_text(job.array)]
    parts = [counted(job.task_count, "task")] if job.array_remainder and job.task_count else []
    parts += step_hint(job)
    if 0 < job.held_task_count < job.task_count:
        parts.append(f"{job.held_task_count:,} held")
    said_below: dict[str, object] = {
        SubState.NONZERO_EXIT: job.exit_status,
        SubState.SIGNALLED: job.terminating_signal,
    }
    if job.job_sub_state and not said_below.get(job.job_sub_state):
        parts.append(in_words(job.job_sub_state))
    if reason and job.job_state in _WAITING and job.annotation not in _RETOLD:
        text = str(job.annotation)
        parts.append(text if len(text) <= REASON_LENGTH else f"{text[: REASON_LENGTH - 1]}…")
    if job.job_state in _REQUEUED and job.attempts and (cause := job.attempts[-1].cause):
        parts.append(f"last attempt: {in_words(cause)}")
    if job.terminating_signal:
        parts.append(job.terminating_signal)
    elif job.exit_status:
        parts.append(f"exit {job.exit_status}")
    working = job.job_state is not JobState.SUSPENDED
    if working and job.idle_machines and len(job.idle_machines) == len(job.allocated_machines):
        parts.append("idle")
    if working and (idle_gpus := sum(bool(gpu.idle) for gpu in job.gpus)):
        parts.append(counted(idle_gpus, "idle GPU"))
    if job.attempt and job.attempt > 1:
        parts.append(f"attempt {job.attempt}")
    return parts


def _clock(job: JobSummary, seconds: float | None) -> str:
    return marked(duration(seconds), stale=job.stale)


_ENDED: Column[JobSummary] = Column(
    "ENDED", lambda job: moment(job.finish_time, seconds=False), spare=2
)
_COLUMNS: list[Column[JobSummary]] = [
    Column("JOB", shown_id),
    Column("NAME", lambda job: plain(job.job_name), least=12, spare=1),
    Column("OWNER", lambda job: plain(job.job_owner), least=10, spare=4),
    Column(
        "STATE",
        lambda job: marked(job.job_state, stale=job.stale),
        colour=lambda job: COLOURS.get(job.job_state),
    ),
    Column("QUEUE", lambda job: plain(job.queue_name), least=10, spare=9),
    Column("SLOTS", lambda job: plain(job.slots), right=True, spare=6),
    Column("HOSTS", lambda job: hosts(job.allocated_machines), least=16, spare=8),
    _ENDED,
    Column("ELAPSED", lambda job: _clock(job, job.wallclock_time), right=True, spare=5),
    Column("LEFT", lambda job: _clock(job, job.wallclock_remaining), right=True, spare=7),
    Column(
        "CPU", lambda job: total(job, Total.CPU_TIME, duration(job.cpu_time)), right=True, spare=2
    ),
    Column("MEMORY", lambda job: present(job, size(job.memory)), right=True, spare=3),
    Column(
        "PEAK",
        lambda job: total(job, Total.PEAK_MEMORY, size(job.peak_memory)),
        right=True,
        spare=10,
    ),
    Column("DETAIL", detail, least=13, wraps=True),
]


def job_table(jobs: Sequence[JobSummary], width: int | None, *, history: bool = False) -> list[str]:
    return table([c for c in _COLUMNS if history or c is not _ENDED], jobs, width)


def total(job: JobSummary, key: Total, figure: str) -> str:
    return marked(figure, stale=job.stale, partial=key in job.floors)


def present(job: JobSummary, figure: str) -> str:
    """What the job holds now."""
    return marked(figure, stale=job.stale, partial=_lacks_a_host(job))


def _lacks_a_host(job: JobSummary) -> bool:
    return any(share.machine_name in job.unseen_machines for share in job.allocated_machines)


def row_has_floors(job: JobSummary) -> bool:
    """Whether the job's row in a list can have the mark."""
    totals = Total.CPU_TIME in job.floors or Total.PEAK_MEMORY in job.floors
    return totals or (job.memory is not None and _lacks_a_host(job))


def page_has_floors(job: JobInfo) -> bool:
    parts = [task.floors for task in job.tasks] + [step.floors for step in job.steps]
    return row_has_floors(job) or bool(job.floors) or any(parts)
