"""An array as users see it."""

from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

from drmon_daemon.state.array_model import DROPPED, ERROR, LOST, NEVER_RAN, UNREPORTED
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.model import Job
from drmon_schemas.arrays import TASKS_FAILED, ArrayInfo, progress_text
from drmon_schemas.base import MAX_COUNT
from drmon_schemas.enums import JobState, SubState
from drmon_schemas.task_ids import task_ids_text

_STATES = {LOST: JobState.UNDETERMINED, ERROR: JobState.QUEUED_HELD}
#: An unfinished array is in the first of these states that any of its tasks is in.
_PRECEDENCE = (
    *(JobState.RUNNING, JobState.SUSPENDED, JobState.QUEUED, JobState.REQUEUED),
    *(JobState.QUEUED_HELD, JobState.REQUEUED_HELD),
)


class UnreportedTasks(NamedTuple):
    """Counts of the tasks that have no job, and that are in no list of cancelled numbers."""

    waiting: int
    dropped: int
    awaited: int


def unreported_tasks(record: Job) -> UnreportedTasks:
    array, report = record.array, record.report
    assert array and report
    total = array.tasks.count([UNREPORTED]) + array.size - array.numbered
    waiting = min(total, report.task_count) if record.gone_at is None else 0
    dropped = min(total - waiting, array.unnumbered_dropped)
    return UnreportedTasks(waiting, dropped, total - waiting - dropped)


def array_state(record: Job) -> JobState:
    array = record.array
    assert array
    counts, never_started = _counts(record)
    if array.ended_at is None:
        # If only reports of some tasks are outstanding, the array has not ended yet.
        awaiting = JobState.QUEUED if array.start_time is None else JobState.RUNNING
        return next((state for state in _PRECEDENCE if counts[state]), awaiting)
    if counts[JobState.FAILED] or never_started:
        return JobState.FAILED
    done = counts[JobState.DONE] and not counts[JobState.UNDETERMINED]
    return JobState.DONE if done else JobState.UNDETERMINED


def _counts(record: Job) -> tuple[Counter[JobState], int]:
    array, report = record.array, record.report
    assert array and report
    counts: Counter[JobState] = Counter()
    for mark, count in array.tasks.counts.items():
        if mark not in (UNREPORTED, DROPPED, NEVER_RAN):
            counts[_STATES.get(mark) or JobState(mark)] += count
    waiting, dropped, awaited = unreported_tasks(record)
    all_held = report.job_state is JobState.QUEUED_HELD
    held = waiting if all_held else min(waiting, report.held_task_count)
    counts[JobState.QUEUED] += waiting - held
    counts[JobState.QUEUED_HELD] += held
    counts[JobState.UNDETERMINED] += 0 if array.ended_at is None else awaited
    return counts, array.tasks.count([DROPPED, NEVER_RAN]) + dropped


def array_info(record: Job) -> ArrayInfo:
    array, report = record.array, record.report
    assert array and report
    counts, never_started = _counts(record)
    waiting, dropped, awaited = unreported_tasks(record)

    def numbers(marks: Collection[str], others: int) -> str | None:
        """The tasks with these marks, plus `others` unreported ones; None if those are unknown."""
        if others and not others == waiting + dropped + awaited == array.tasks.count([UNREPORTED]):
            return None
        if not others and not array.tasks.count(marks):
            return ""
        return task_ids_text(array.tasks.ranges([*marks, UNREPORTED] if others else marks))

    unreported = awaited if array.ended_at is None else 0
    stuck = waiting if report.job_sub_state == SubState.ERROR else 0
    return ArrayInfo(
        state=array_state(record),
        ended=array.ended_at is not None,
        size=min(array.size, MAX_COUNT),
        floors=() if array.whole else ("size",),
        counts={state: counts[state] for state in JobState if counts[state]},
        never_started_count=never_started,
        unreported_count=unreported,
        error_count=array.tasks.count([ERROR]) + stuck,
        failed_task_ids=numbers([JobState.FAILED], 0),
        never_started_task_ids=numbers([DROPPED, NEVER_RAN], dropped),
        undetermined_task_ids=numbers([LOST, JobState.UNDETERMINED], awaited - unreported),
    )


def array_fields(cluster: Cluster, job: Job) -> dict[str, Any]:
    """The fields that an array's own record shows in place of an ordinary job's."""
    if job.array is None:
        return {}
    info = array_info(job)
    whole: dict[str, Any] = {"array": info, "start_time": job.array.start_time}
    if info.ended:
        whole["finish_time"] = job.array.finish_time
    if not job.emptied:
        return whole
    return whole | {
        "job_state": info.state,
        "job_sub_state": array_sub_state(job),
        "annotation": progress_text(info),
        "stale": not info.ended and cluster.agent_is_silent(job),
        "exit_status": 0 if info.state is JobState.DONE else None,
    }


def array_sub_state(record: Job) -> str | None:
    assert record.array
    state = array_state(record)
    if state is JobState.FAILED:
        return TASKS_FAILED if record.array.tasks.count([state]) else SubState.CANCELLED
    return SubState.NO_END_RECORD if state is JobState.UNDETERMINED else None
