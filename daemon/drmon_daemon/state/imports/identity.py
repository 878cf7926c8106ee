"""Tells which known job and attempt a past record is of.

Ids are used again, and a job that is requeued after its end counts as a new job. So a job is known
by its id, its owner and its times.
"""

import math

from drmon_daemon.state.model import TIME_TOLERANCE, Attempt, Job
from drmon_schemas.history import Span
from drmon_schemas.reports import Accounting, JobGone

#: A requeue can give a job a new submission time, up to this long after its attempt's end.
LONGEST_REQUEUE = 3600.0
#: A job on a timetable is requeued without end, so its further attempts make further jobs.
MAX_ATTEMPTS = 100
#: Time zones differ by multiples of the first, up to the second.
_ZONE_STEP, _ZONE_RANGE = 900, 26 * 3600

#: An attempt's end after the records of its tasks or steps, or the end of a wait.
Run = list[Accounting | JobGone]


def is_final(run: Run) -> bool:
    return isinstance(last := run[-1], JobGone) or bool(last.end and last.end.final)


def span_of_runs(runs: list[Run]) -> Span | None:
    """From the first submission to the last end, or to the latest time of a requeue."""
    times: list[float | None] = []
    for *_, record in runs:
        times += record.finish_time, record.job.submission_time if record.job else None
        times.append(record.start_time if isinstance(record, Accounting) else None)
    if not (known := [time for time in times if time is not None]):
        return None
    return min(known), max(known) + (0 if is_final(runs[-1]) else LONGEST_REQUEUE)


def span_of(job: Job) -> Span:
    times = [job.submission_time, *(record.began for record in job.task_records.values())]
    for attempt in job.attempts:
        times.append(attempt.started or attempt.dispatched)
        times += (attempt.end.start_time, attempt.end.finish_time) if attempt.end else ()
    known = [time for time in times if time is not None] or [job.update_time]
    start, latest = min(known), max(known)
    if array := job.array:
        if array.ended_at is None:
            return start, math.inf
        end = max(array.finish_time or array.ended_at, array.latest_submission)
        return min(start, array.start_time or start), end
    if job.report is None:
        return start, max([latest, *(record.seen for record in job.task_records.values())])
    if _has_final_end(job):
        return start, max(latest, job.attempts[-1].finished or latest)
    return start, max(latest, job.gone_at or job.ended_at or math.inf)


def _has_final_end(job: Job) -> bool:
    last = job.attempts[-1].end if job.attempts else None
    return bool(last and last.end and last.end.final)


def overlap(one: Span, other: Span) -> float:
    """Negative if the two lie apart."""
    return min(one[1], other[1]) - max(one[0], other[0])


def may_own(job: Job, owner: str | None) -> bool:
    """A saved file may have only a uid, where the importing host does not know its name."""
    if owner is None or job.owner is None or owner == job.owner:
        return True
    return owner.isdecimal() != job.owner.isdecimal()


def may_have_run(job: Job, runs: list[Run]) -> bool:
    """A uid fits any name, so it takes a known attempt or submission time to join the two."""
    ends = [run[-1] for run in runs]
    owner = ends[-1].job.job_owner if ends[-1].job else None
    if None in (owner, job.owner) or owner == job.owner:
        return True
    submitted = {end.job.submission_time for end in ends if end.job} - {None}
    return may_own(job, owner) and (
        bool(submitted & {job.submission_time, job.latest_submission})
        or any(isinstance(end, Accounting) and same_attempt(job, end) for end in ends)
    )


def same_attempt(job: Job, record: Accounting) -> Attempt | None:
    """The known attempt that began, or else that finished, when the record's did."""
    began = {record.dispatch_time, record.start_time} - {None}
    for attempt in reversed(job.attempts):
        if end := attempt.end:
            if began & {end.start_time, end.dispatch_time, attempt.dispatch_time}:
                return attempt
            if end.finish_time == record.finish_time and _is_same_end(end, record):
                return attempt
        elif record.dispatch_time and began & {attempt.dispatch_time, attempt.start_time}:
            return attempt
    return None


def _is_same_end(known: Accounting, given: Accounting) -> bool:
    """For two records with one finish time. A start worked out from a run time may be wrong."""
    if known.start_time is None or given.start_time is None:
        undated = known.start_time is given.start_time is given.dispatch_time
        return undated and (known.end, known.machine_name) == (given.end, given.machine_name)
    return max(known.start_time, given.start_time) < (given.finish_time or 0)


def assign(candidates: list[Job], runs: list[Run]) -> list[tuple[Job | None, list[Run]]]:
    """The runs by job, where None stands for a new one. They may be of several known jobs."""
    found: list[tuple[Job | None, list[Run]]] = []
    unknown: list[Run] = []
    for run in runs:
        dated = isinstance(end := run[-1], Accounting) and end.end and span_of_runs([run])
        having = (j for j in candidates if isinstance(end, Accounting) and same_attempt(j, end))
        if job := next(having, None) if dated else None:
            if found and found[-1][0] is job:
                found[-1][1].extend([*unknown, run])
            else:
                found.append((job, [*unknown, run]))
            unknown = []
        else:
            unknown.append(run)
    if found and unknown and found[-1][0] and not _has_final_end(found[-1][0]):
        found[-1][1].extend(unknown)
    elif unknown:
        found.append((_same_job(candidates, unknown), unknown))
    return found


def _same_job(candidates: list[Job], runs: list[Run]) -> Job | None:
    """For runs that no known job has yet."""
    span = span_of_runs(runs)
    submitted = {run[-1].job.submission_time for run in runs if run[-1].job} - {None}
    possible = [
        job
        for job in candidates
        if not (span and is_final(runs[-1]) and _ends_otherwise(job, span[1]))
    ]
    for job in possible:
        if submitted & {job.submission_time, job.latest_submission}:
            return job
    if span is None:
        ends = [end for *_, end in runs if isinstance(end, Accounting) and end.end]
        return next((job for job in possible if any(same_attempt(job, e) for e in ends)), None)
    return next((job for job in possible if overlap(span_of(job), span) >= 0), None)


def _ends_otherwise(job: Job, finish: float) -> bool:
    """Whether the job cannot have ended for good then: it ran later, or has another final end."""
    if job.attempts and (job.attempts[-1].dispatched or 0) > finish + TIME_TOLERANCE:
        return True
    known = job.end.finish_time if job.end and _has_final_end(job) else None
    return known is not None and abs(known - finish) > TIME_TOLERANCE


def zone_shift(job: Job, runs: list[Run]) -> float | None:
    """How much later the last run is, if it is this job's as read in another time zone."""
    known, given = job.attempts[-1].end if job.attempts else None, runs[-1][-1]
    if not (known and isinstance(given, Accounting) and given.job):
        return None
    if not (_has_final_end(job) and is_final(runs[-1])):
        return None
    old = job.latest_submission, known.start_time, known.finish_time
    new = given.job.submission_time, given.start_time, given.finish_time
    shifts = [after - before for before, after in zip(old, new, strict=True) if before and after]
    if len(shifts) < len(old) or len(set(shifts)) > 1 or shifts[0] % _ZONE_STEP:
        return None
    # The runs of a job on a timetable lie like that too, but each is submitted as the last ends.
    follows = abs(abs(shifts[0]) - ((old[2] or 0) - (old[0] or 0))) < 60
    return shifts[0] if 0 < abs(shifts[0]) <= _ZONE_RANGE and not follows else None
