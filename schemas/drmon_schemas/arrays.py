"""The summary of an array job's tasks."""

from drmon_schemas.base import Count, Floors, Record, TaskIds
from drmon_schemas.enums import JobState

#: The `jobSubState` of an array in which a task that had started failed.
TASKS_FAILED = "TASKS_FAILED"
_DISPLAY_ORDER = (
    *(JobState.DONE, JobState.FAILED, JobState.RUNNING, JobState.SUSPENDED, JobState.QUEUED),
    *(JobState.QUEUED_HELD, JobState.REQUEUED, JobState.REQUEUED_HELD, JobState.UNDETERMINED),
)


class ArrayInfo(Record, kw_only=True):
    """All of an array's tasks. `counts`, the never-started and the unreported add up to `size`."""

    state: JobState
    #: No task is waiting or running, and no report on a task is still expected.
    ended: bool
    size: Count
    #: Contains `size` if the array may have tasks that drmon has not heard of.
    floors: Floors = ()
    counts: dict[JobState, Count] = {}
    #: Tasks that were removed while they waited for their first run.
    never_started_count: Count = 0
    #: Tasks that have left the queue with no report. When the array ends they are UNDETERMINED.
    unreported_count: Count = 0
    #: The held tasks that are held for an error.
    error_count: Count = 0
    #: Each of these is null if some of its task numbers are not known.
    failed_task_ids: TaskIds | None = None
    never_started_task_ids: TaskIds | None = None
    undetermined_task_ids: TaskIds | None = None


def progress_text(array: ArrayInfo) -> str:
    """Such as `296 done, 4 failed`."""
    parts = [
        f"{array.counts[state]:,} {state.lower().replace('_', ' and ')}"
        for state in _DISPLAY_ORDER
        if array.counts.get(state)
    ]
    if array.never_started_count:
        parts.append(f"{array.never_started_count:,} never started")
    if array.unreported_count:
        parts.append(f"{array.unreported_count:,} not reported")
    return ", ".join(parts)
