"""Finds the failure that a script outlived, such as a step's before a last line that succeeds."""

import math
import signal

from drmon_daemon.state.figures.steps import is_launch
from drmon_daemon.state.model import TIME_TOLERANCE, Job, TaskRecord
from drmon_schemas.enums import Role, SubState

#: The signals with which scripts stop their helpers, and launchers their ranks.
STOPS = frozenset({"SIGKILL", "SIGTERM", "SIGINT", "SIGHUP"})
_STOP_STATUSES = {128 + signal.Signals[name] for name in STOPS}


def survived_failure(job: Job) -> str | None:
    """The last attempt's, as a `SubState` and then any exit status or signal: `NONZERO_EXIT 3`.

    Every task of an array that succeeds is asked, so this reads the records and adds up no totals.
    """
    parts = (record for records in job.parts.values() for record in records.values())
    found = [
        (record, cause)
        for record in (*job.task_records.values(), *parts)
        if (cause := _cause(record)) and job.is_of_last_attempt(record)
    ]
    if not found:
        return None
    for limit in (SubState.MEMORY_LIMIT, SubState.WALLCLOCK_LIMIT):
        if any(cause == limit for _, cause in found):
            return limit.value
    # A failure is passed on: from a rank to its peers, to the task that holds it, and to its step.
    until = min(_finish(record) for record, _ in found) + TIME_TOLERANCE
    return min((pair for pair in found if _finish(pair[0]) <= until), key=_vagueness)[1]


def _cause(record: TaskRecord) -> str | None:
    usage, step = record.usage, record.step
    if usage.oom_kills or (step and step.cause == SubState.MEMORY_LIMIT):
        return SubState.MEMORY_LIMIT
    launched = usage.role is Role.SLAVE and (usage.step_id is None or is_launch(usage.step_id))
    if not (usage.rank is not None if usage.part_of else launched):
        return None
    if step and step.cause == SubState.WALLCLOCK_LIMIT:
        return step.cause
    end = step or usage
    if name := end.terminating_signal:
        return None if name in STOPS else f"{SubState.SIGNALLED} {name}"
    if status := end.exit_status:
        return None if status in _STOP_STATUSES else f"{SubState.NONZERO_EXIT} {status}"
    return SubState.FAILED.value if step and step.cause not in (None, SubState.CANCELLED) else None


def _finish(record: TaskRecord) -> float:
    return (record.usage.finish_time or math.inf) + record.offset


def _vagueness(found: tuple[TaskRecord, str]) -> tuple[bool, bool, bool, float]:
    record, cause = found
    exited = not cause.startswith(SubState.SIGNALLED)
    return not record.usage.part_of, exited, record.step is not None, _finish(record)
