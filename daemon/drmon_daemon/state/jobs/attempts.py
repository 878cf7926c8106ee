"""Builds a job's attempts from polls and accounting records.

The two interleave freely: a record can trail a poll of the next attempt by many seconds, and a
poll can be older than the record before it. Polls come in order, and so do records.
"""

import math
from itertools import pairwise
from operator import attrgetter

from msgspec.structs import replace

from drmon_daemon.state.bounds import known_max
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.figures import floors, stretches
from drmon_daemon.state.figures.matching import usage_of
from drmon_daemon.state.model import TIME_TOLERANCE, Attempt, Job, short_name
from drmon_schemas.enums import PLACED, SubState
from drmon_schemas.reports import Accounting, AttemptEnd, JobReport
from drmon_schemas.resources import SI00_PER_HS06, Limits, SlotInfo

#: Limits placeholder attempts, since a job that runs on a timetable is requeued without end.
MAX_UNSEEN_ATTEMPTS = 100


def note_poll(job: Job, report: JobReport, now: float, polled: float | None) -> None:
    """Apply a poll that was made at `polled`. `job.report` must still be the previous report."""
    if report.restarted and not job.attempts:
        job.attempts.append(Attempt(left=now))
    if report.job_state not in PLACED:
        if job.end is None:
            _note_left(job, report, now, polled)
        return
    attempt = _polled_attempt(job, report)
    if attempt is None:
        _note_left(job, report, now, polled)
        job.attempts.append(attempt := Attempt())
        job.memory_by_host.clear()
    if attempt is job.attempts[-1]:
        attempt.left = None
    stretches.note_poll(attempt, job.report, report, now if polled is None else polled)
    attempt.dispatch_time = report.dispatch_time
    attempt.start_time = report.start_time
    attempt.undelivered = report.job_sub_state == SubState.STARTING and not report.earlier_attempts
    attempt.machines = report.allocated_machines or attempt.machines
    attempt.queue_name, attempt.slots = report.queue_name, report.slots
    attempt.enforced = _enforced(attempt.enforced, report)
    attempt.gpus, attempt.spare_slots = stretches.gpus_of(report), report.spare_slots
    attempt.planned_duration = report.planned_duration or attempt.planned_duration
    attempt.planned_memory = report.planned_memory or attempt.planned_memory
    attempt.origins = report.origins or attempt.origins
    attempt.billing = attempt.billing if report.billing is None else report.billing


def note_absence(job: Job, polled: float | None) -> None:
    """Note that a poll, made at `polled`, no longer showed the job's latest attempt."""
    if job.attempts and (attempt := job.attempts[-1]).left is None:
        attempt.last_seen = attempt.last_seen or polled


def _note_left(job: Job, report: JobReport, now: float, polled: float | None) -> None:
    note_absence(job, polled)
    if job.attempts and job.attempts[-1].left is None:
        job.attempts[-1].left = now
    _add_unseen(job, report, now)


def _add_unseen(job: Job, report: JobReport | None, now: float) -> None:
    """Add placeholders for attempts that the scheduler has counted but that nothing has shown."""
    counted = min(report.earlier_attempts if report else 0, MAX_UNSEEN_ATTEMPTS)
    job.attempts.extend(Attempt(left=now) for _ in range(counted - len(job.attempts)))


def _polled_attempt(job: Job, report: JobReport) -> Attempt | None:
    dispatched = report.dispatch_time
    for attempt in reversed(job.attempts):
        if dispatched is not None and attempt.dispatch_time == dispatched:
            return attempt
    if not job.attempts:
        return None
    last = job.attempts[-1]
    if job.end and last.dispatch_time is None and last.end:
        return _recorded_attempt(job, dispatched)
    # The books date the dispatch of a job that waited for hosts to boot at its start.
    only_recorded = job.end and last.end and not (last.polled_from or job.attempts[1:])
    if only_recorded and not report.restarted and 0 < (dispatched or 0) <= (last.started or 0):
        return last
    if last.left is not None or not _on_master(last, _master(report.allocated_machines)):
        return None
    if last.end is None:
        # A scheduler sets a new dispatch time each time that it tries to deliver a job.
        delivering = job.report and job.report.job_sub_state == SubState.STARTING
        same_flag = job.report and job.report.restarted == report.restarted
        return last if dispatched is None or (delivering and same_flag) else None
    if last.dispatch_time is not None:
        return None
    if last.started is not None and dispatched is not None:
        return last if dispatched <= last.started else None
    return None if report.restarted else last


def _recorded_attempt(job: Job, dispatched: float | None) -> Attempt:
    """The attempt that a late poll shows, among those of an ended job that no poll has shown."""
    for attempt in job.attempts:
        started = attempt.started
        if attempt.dispatch_time is None and started and dispatched and dispatched <= started:
            return attempt
    return job.attempts[-1]


def _enforced(known: Limits | None, report: JobReport) -> Limits | None:
    if known is None or report.enforced is None or not report.enforced_fixed:
        return report.enforced or known
    first = {name: getattr(known, name) for name in Limits.__struct_fields__}
    return replace(report.enforced, **{k: v for k, v in first.items() if v is not None})


def closed_by(job: Job, record: Accounting) -> Attempt | None:
    """The attempt that this very record has closed already."""
    end = replace(record, job=None)
    return next((attempt for attempt in job.attempts if attempt.end == end), None)


def note_end(
    job: Job, record: Accounting, offset: float, now: float, known: Attempt | None = None
) -> Attempt | None:
    """Close the attempt that a record ends, and return it; None if the record is a repeat.

    `known` is that attempt, if the caller has found it.
    """
    end = replace(record, job=None)
    if known is None and closed_by(job, record):
        return None
    ended = Attempt(end=end, end_offset=offset)
    ended.recorded_dispatch = record.job.dispatch_time if record.job else None
    final = bool(record.end and record.end.final)
    attempts = job.attempts
    if known := known or next((a for a in attempts if _has_same_times(a, end)), None):
        candidates = [known]
    elif record.dispatch_time is not None:
        candidates = [_named_attempt(job, record, record.dispatch_time, now)]
    elif final:
        candidates = [
            a for a in attempts[-1:] if _may_be_last(a, ended) or _is_repeated_end(a, end)
        ]
    else:
        candidates = [a for i, a in enumerate(attempts) if _may_be(a, attempts[i + 1 :], ended)]
        if record.machine_name is None:
            # With no host to go by, a dispatch that was taken back is the last choice.
            void = _taken_back(job)
            candidates.sort(key=lambda a: id(a) in void)
    if candidates:
        attempt = candidates[0]
        if attempt.end:
            attempt.end = _merged(attempt.end, end)
        else:
            attempt.end, attempt.end_offset = end, offset
    else:
        attempt = ended
        attempts.insert(len(attempts) if final else _position(attempts, ended), attempt)
    attempt.recorded_dispatch = attempt.recorded_dispatch or ended.recorded_dispatch
    if recorded := record.job:
        attempt.enforced = attempt.enforced or recorded.enforced
        if not attempt.gpus and recorded.allocated_gpus:
            attempt.gpus = stretches.gpus_of(recorded)
        attempt.spare_slots = attempt.spare_slots or recorded.spare_slots
        attempt.planned_duration = attempt.planned_duration or recorded.planned_duration
        attempt.planned_memory = attempt.planned_memory or recorded.planned_memory
        attempt.origins = attempt.origins or recorded.origins
        attempt.billing = attempt.billing if recorded.billing is None else recorded.billing
        if not attempt.machines:
            attempt.machines = recorded.allocated_machines
            attempt.queue_name, attempt.slots = recorded.queue_name, recorded.slots
    if not attempt.machines and record.machine_name:
        attempt.machines = [SlotInfo(record.machine_name)]
    stretches.note_end(attempt, record)
    if final and record.dispatch_time is None:
        void = _taken_back(job)
        attempts[:] = [a for a in attempts if id(a) not in void]
    return attempt


def _taken_back(job: Job) -> set[int]:
    """The `id` of each attempt that was dispatched but taken back before it ran."""
    return {id(a) for a, after in pairwise(job.attempts) if _was_taken_back(job, a, after)}


def _was_taken_back(job: Job, attempt: Attempt, following: Attempt) -> bool:
    """Grid Engine takes a dispatch back, with no record, if a host repeats an earlier run's end.

    Records come in order, so one that is missing at the job's end will never come.
    """
    if not attempt.undelivered or attempt.end or attempt.dispatch_time is None:
        return False
    until = following.dispatch_time or following.started or math.inf
    return not any(
        attempt.dispatch_time - TIME_TOLERANCE <= record.began < until
        and _on_master(attempt, record.usage.machine_name)
        for record in job.task_records.values()
    )


def _named_attempt(job: Job, record: Accounting, dispatched: float, now: float) -> Attempt:
    """The attempt with that dispatch time: a known one, a placeholder, or a newly inserted one."""
    attempts = job.attempts
    times = [(i, a.dispatch_time) for i, a in enumerate(attempts) if a.dispatch_time is not None]
    for index, time in times:
        # A scheduler that has waited for hosts to boot may keep only the later time.
        if dispatched in (time, attempts[index].start_time):
            return attempts[index]
    first = max((index + 1 for index, time in times if time < dispatched), default=0)
    stop = min((index for index, time in times if time > dispatched), default=len(attempts))
    final = record.end is not None and record.end.final
    for unseen in () if final else attempts[first:stop]:
        if unseen.end is None and dispatched <= (unseen.left or now):
            unseen.dispatch_time = dispatched
            return unseen
    if stop == len(attempts):
        _add_unseen(job, record.job, now)
        stop = len(attempts)
    attempts.insert(stop, Attempt(dispatch_time=dispatched))
    return attempts[stop]


def _has_same_times(attempt: Attempt, record: Accounting) -> bool:
    """Whether an import has brought this end already. An agent words it with more detail."""
    end = attempt.end
    if end is None or record.start_time is None or record.dispatch_time is not None:
        return False
    figures = attrgetter("start_time", "finish_time", "cpu_time", "machine_name", "end.final")
    return bool(figures(end) == figures(record))


def _is_repeated_end(attempt: Attempt, record: Accounting) -> bool:
    """Whether a record repeats the final end. A job has only one, however the two are worded."""
    reported = attempt.end
    if not (reported and reported.end and reported.end.final):
        return False
    return reported.start_time == record.start_time and _on_master(attempt, record.machine_name)


def _merged(old: Accounting, new: Accounting) -> Accounting:
    """Merge two records of one end. Each total is the larger; otherwise the first record wins."""
    assert old.end and new.end
    # Where only a requeue was noticed, its time is an upper bound.
    finishes = [time for time in (old.finish_time, new.finish_time) if time is not None]
    merged = replace(
        old,
        start_time=old.start_time or new.start_time,
        finish_time=min(finishes, default=None),
        cpu_time=known_max(old.cpu_time, new.cpu_time),
        peak_memory=known_max(old.peak_memory, new.peak_memory),
        read_bytes=known_max(old.read_bytes, new.read_bytes),
        written_bytes=known_max(old.written_bytes, new.written_bytes),
        suspended_time=known_max(old.suspended_time, new.suspended_time),
        stretches=new.stretches or old.stretches,
        end=_merged_end(old.end, new.end),
    )
    both, usage = (usage_of(old, "any"), usage_of(new, "any")), usage_of(merged, "any")
    others = [mark for mark in (*old.floors, *new.floors) if mark not in floors.FIELDS][:8]
    return replace(merged, floors=(*floors.unless_stated(usage, both), *dict.fromkeys(others)))


def _merged_end(old: AttemptEnd, new: AttemptEnd) -> AttemptEnd:
    if new.final != old.final:
        return new if new.final else old
    if not _says_how(old):
        return new if _says_how(new) else old
    if old.cause == new.cause:
        old = replace(old, cancelled_by=old.cancelled_by or new.cancelled_by)
    if old.cause and old.exit_status is None and not old.terminating_signal:
        # Some records give 0 for a status that they do not have.
        status = new.exit_status or None
        return replace(old, exit_status=status, terminating_signal=new.terminating_signal)
    return old


def _says_how(end: AttemptEnd) -> bool:
    named = end.cause not in (None, SubState.RESCHEDULED)
    return named or end.exit_status is not None or end.terminating_signal is not None


def _may_be_last(attempt: Attempt, ended: Attempt) -> bool:
    assert ended.end
    # Start and finish are not compared: they are by a node's clock, which may be far off.
    sent = attempt.dispatch_time is not None and attempt.dispatch_time == ended.recorded_dispatch
    # A job whose delivery is slow can show as waiting again, and then run as it was dispatched.
    still_open = attempt.end is None and (attempt.left is None or sent)
    return still_open and _on_master(attempt, ended.end.machine_name)


def _may_be(attempt: Attempt, later: list[Attempt], ended: Attempt) -> bool:
    assert ended.end
    if attempt.end or not _on_master(attempt, ended.end.machine_name):
        return False
    if _ended_before(ended, attempt):
        return False
    following = next((a.dispatch_time for a in later if a.dispatch_time is not None), None)
    return following is None or ended.started is None or ended.started <= following


def _position(attempts: list[Attempt], ended: Attempt) -> int:
    """Where to insert an attempt that no poll showed: before one that still awaits its record."""
    last = attempts[-1] if attempts else None
    if last and last.end is None and (ended.finished is None or _ended_before(ended, last)):
        return len(attempts) - 1
    return len(attempts)


def _ended_before(ended: Attempt, attempt: Attempt) -> bool:
    finished, dispatched = ended.finished, attempt.dispatch_time
    if finished is None or dispatched is None or finished > dispatched:
        return False
    return (finished if ended.started is None else ended.started) < dispatched - TIME_TOLERANCE / 2


def _master(machines: list[SlotInfo]) -> str | None:
    return machines[0].machine_name if machines else None


def _on_master(attempt: Attempt, machine: str | None) -> bool:
    master = _master(attempt.machines)
    return master is None or machine is None or short_name(master) == short_name(machine)


def note_ratings(cluster: Cluster, job: Job) -> None:
    for attempt in job.attempts:
        if attempt.ratings is None and attempt.machines:
            attempt.ratings = _ratings(cluster, attempt)


def _ratings(cluster: Cluster, attempt: Attempt) -> dict[str, float] | None:
    # An end record may name only the master host.
    if attempt.slots not in (1, sum(share.slots or 0 for share in attempt.machines)):
        return None
    ratings = {}
    for share in attempt.machines:
        host = cluster.hosts.get(share.machine_name)
        if not (host and host.facts and host.facts.rating):
            return None
        ratings[short_name(host.name)] = host.facts.rating.si00 / SI00_PER_HS06
    return ratings
