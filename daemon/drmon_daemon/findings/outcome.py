"""What the scheduler says has stopped a job."""

from typing import NamedTuple

from drmon_daemon.state.model import Attempt, Job
from drmon_schemas.enums import JobState, SubState

#: The causes with which a scheduler holds a job that has gone wrong, rather than end it.
HELD_FOR = frozenset(
    {SubState.ERROR, SubState.MEMORY_LIMIT, SubState.WALLCLOCK_LIMIT, SubState.LIMIT}
)
HELD = frozenset({JobState.QUEUED_HELD, JobState.REQUEUED_HELD})
#: The causes that say only how the job's script ended, and not why.
EXITS = frozenset({SubState.NONZERO_EXIT, SubState.SIGNALLED})


class Stop(NamedTuple):
    """An end or a hold."""

    cause: str | None
    #: In the scheduler's words, or its agent's.
    reason: str | None
    #: The attempt that was stopped. None if the job was waiting.
    attempt: Attempt | None
    held: bool = False


def stops(job: Job) -> list[Stop]:
    """The job's own failure or hold, and then any other cause that had ended its last attempt.

    So a job that was held for its memory, and then cancelled, has both.
    """
    report, last = job.report, job.attempts[-1] if job.attempts else None
    if job.end and job.end.state is JobState.FAILED:
        found = [Stop(job.end.sub_state, job.end.annotation, job.current_attempt)]
    elif report and not job.end and job.state in HELD and report.job_sub_state in HELD_FOR:
        found = [Stop(report.job_sub_state, report.annotation, last, held=True)]
    elif job.state is JobState.UNDETERMINED:
        found = []
    else:
        return []
    if last and last.end and (end := last.end.end) and end.cause:
        if not end.final and found and found[0].cause == SubState.CANCELLED:
            found[0] = found[0]._replace(attempt=None)
        if end.cause != SubState.RESCHEDULED and all(end.cause != own.cause for own in found):
            found.append(Stop(end.cause, end.annotation, last))
    return found


def stop_for(job: Job, *causes: SubState) -> Stop | None:
    return next((stop for stop in stops(job) if stop.cause in causes), None)


def last_attempt_counts(job: Job) -> bool:
    """False while a job waits in good order for its next run, and for an array's own record."""
    return not job.array and (job.holds_slots or job.ended_at is not None or bool(stops(job)))


def run_time(attempt: Attempt | None) -> float | None:
    start, finish = (attempt.started, attempt.finished) if attempt else (None, None)
    return None if start is None or finish is None else max(0.0, finish - start)


def hosts_of(attempt: Attempt | None) -> list[str]:
    return list(dict.fromkeys(s.machine_name for s in attempt.all_machines)) if attempt else []
