"""An attempt's allocation over time, as stretches that are cut at each resize and suspension.

Where a scheduler counts suspended time, its sum is used, and polls show only when that time fell.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from drmon_daemon.state.bounds import MAX_SECONDS, MAX_SLOTS, total_slots
from drmon_daemon.state.model import Attempt, Job, Pause
from drmon_schemas.enums import JobState, SubState
from drmon_schemas.jobs import AttemptInfo, Stretch
from drmon_schemas.reports import SUSPENDED_TIME, Accounting, JobReport

#: Gang scheduling can suspend a job without end. Beyond these limits the oldest entries are joined.
MAX_PAUSES = MAX_SIZES = 50
#: An attempt that is followed from its start is first polled within this many seconds.
_FIRST_POLL = 30.0
#: News of an attempt's end that may be later than this, in seconds, does not date the end.
_LATE = 120.0


class Rates(Struct, gc=False, array_like=True):
    """What a stretch is charged for each second. The store saves it with each attempt's row."""

    start: float
    finish: float | None
    slots: float | None
    #: The slots that the job could have kept busy.
    usable: float | None
    gpus: float | None
    #: The part of the stretch in which the job is not suspended.
    awake: float


def note_poll(attempt: Attempt, before: JobReport | None, report: JobReport, time: float) -> None:
    """Apply a poll's size and suspension. The attempt must still have the previous poll's size."""
    pauses, suspended = attempt.pauses, report.job_state is JobState.SUSPENDED
    stayed = suspended and before is not None and before.job_state is JobState.SUSPENDED
    if attempt.polled_from is None and pauses and stayed:
        # A job that is suspended on both sides of a gap in the polls is taken to have stayed so.
        attempt.pauses = [*pauses[:-1], replace(pauses[-1], finish=None)]
    attempt.polled_from, attempt.last_seen = attempt.polled_from or time, None
    if attempt.end is None or attempt.slots is None:
        _note_size(attempt, before, report, time)
        _note_suspension(attempt, report, time)


def note_gap(attempt: Attempt, since: float) -> None:
    """Note that polls stopped. An open pause ends at `since`, unless the scheduler counts it."""
    attempt.last_seen = attempt.last_seen or since
    if _is_counted(attempt):
        return
    attempt.polled_from, pauses = None, attempt.pauses
    if pauses and pauses[-1].finish is None:
        attempt.pauses = [*pauses[:-1], replace(pauses[-1], finish=max(pauses[-1].start, since))]


def gpus_of(report: JobReport) -> float | None:
    shares = [claim.share for claim in report.allocated_gpus]
    return None if None in shares else min(sum(filter(None, shares)), MAX_SLOTS)


def _note_size(attempt: Attempt, before: JobReport | None, report: JobReport, time: float) -> None:
    sizes, resized = attempt.earlier_sizes, report.resize_time
    since = sizes[-1].finish if sizes else report.start_time or report.dispatch_time
    if resized is None:
        settled = before is not None and before.job_sub_state != SubState.STARTING
        changed = settled and attempt.slots and report.slots and attempt.slots != report.slots
        resized = time if changed else None
    if resized is not None and since is not None and resized > since:
        # An attempt that is first seen after a resize had a size that is not known.
        gpus = attempt.gpus if attempt.slots or not report.allocated_gpus else None
        size = Stretch(
            start=since, finish=resized, slots=attempt.slots, machines=attempt.machines, gpus=gpus
        )
        attempt.earlier_sizes = _bounded([*sizes, size])


def _bounded(sizes: list[Stretch]) -> list[Stretch]:
    if len(sizes) <= MAX_SIZES:
        return sizes
    unknown = Stretch(start=sizes[0].start, finish=sizes[-MAX_SIZES].finish, gpus=None)
    return [unknown, *sizes[1 - MAX_SIZES :]]


def _note_suspension(attempt: Attempt, report: JobReport, time: float) -> None:
    pauses, suspended = attempt.pauses, report.job_state is JobState.SUSPENDED
    added = max(0.0, report.suspended_time - attempt.suspended_time)
    was_suspended = bool(pauses) and pauses[-1].finish is None
    if suspended and not was_suspended:
        resumed = pauses[-1].finish if pauses else None
        attempt.pauses = [*pauses, Pause(max(time - added, resumed or 0))]
    elif was_suspended and not suspended:
        start, counted = pauses[-1].start, attempt.suspension_counted
        finish = max(start, min(time, counted + added) if counted else time)
        attempt.pauses = [*pauses[:-1], Pause(start, finish)]
    if len(attempt.pauses) > MAX_PAUSES:
        first, second, *rest = attempt.pauses
        length = (second.finish or 0) - first.start
        paused = sum(pause.part * ((pause.finish or 0) - pause.start) for pause in (first, second))
        attempt.pauses = [Pause(first.start, second.finish, paused / (length or 1)), *rest]
    counting = suspended and (report.suspension_frees_slots or added > 0)
    attempt.suspension_counted = time if counting else None
    attempt.suspended_time += added
    if report.suspension_frees_slots and (suspended or report.suspended_time):
        attempt.frees_slots = True


def note_end(attempt: Attempt, record: Accounting) -> None:
    """Apply an end record, whose sizes and suspended time overrule those inferred from polls."""
    if recorded := record.job:
        counted = record.suspended_time if recorded.suspension_frees_slots else None
        counted = counted or recorded.suspended_time
        # Slurm dates the end of a suspended job at its suspension, which then has no length.
        overrules = attempt.frees_slots and record.suspended_time is not None
        # If only polls noticed a requeue, its record lacks the suspension that the requeue ended.
        lacking = attempt.suspension_counted is not None and record.suspended_time is None
        if overrules or (counted and not lacking):
            attempt.suspended_time, attempt.suspension_counted = counted, None
            attempt.frees_slots = attempt.frees_slots or recorded.suspension_frees_slots
    if record.stretches:
        latest = Stretch(start=0, slots=attempt.slots, machines=attempt.machines)
        polled = [*attempt.earlier_sizes, latest]
        *earlier, last = (_with_polled_slots(size, polled) for size in record.stretches)
        attempt.earlier_sizes = _bounded(earlier)
        attempt.slots, attempt.machines, attempt.gpus = last.slots, last.machines, last.gpus
        if recorded:
            attempt.enforced = recorded.enforced or attempt.enforced
            attempt.planned_memory = recorded.planned_memory or attempt.planned_memory
    elif recorded and _has_shrunk(attempt, recorded) and record.finish_time is not None:
        sizes = attempt.earlier_sizes
        since = sizes[-1].finish if sizes else attempt.started or attempt.dispatch_time
        unknown = Stretch(start=since or 0, finish=record.finish_time, machines=attempt.machines)
        attempt.earlier_sizes = _bounded([*sizes, replace(unknown, gpus=None)])
        attempt.slots, attempt.machines = recorded.slots, recorded.allocated_machines


def _has_shrunk(attempt: Attempt, recorded: JobReport) -> bool:
    """Whether the end record has fewer hosts and slots than the last poll, since no known time."""
    hosts = {share.machine_name for share in recorded.allocated_machines}
    before = {share.machine_name for share in attempt.machines}
    return bool(hosts and hosts < before and 0 < (recorded.slots or 0) < (attempt.slots or 0))


def _with_polled_slots(size: Stretch, polled: list[Stretch]) -> Stretch:
    """Fill in the slots on each host from polls, since a record may name only the hosts."""
    names = {share.machine_name for share in size.machines}
    for seen in polled:
        if seen.slots == size.slots and names in (set(), {s.machine_name for s in seen.machines}):
            return replace(size, machines=seen.machines)
    return size


def span(
    job: Job, index: int, info: AttemptInfo | None = None
) -> tuple[float, float | None] | None:
    """When an attempt held its allocation, if known. The finish is None while it still does."""
    attempt = job.attempts[index]
    start = (info.start_time if info else attempt.started) or attempt.dispatch_time
    last = index == len(job.attempts) - 1
    if last and job.holds_slots and attempt.finished is None:
        return None if start is None else (start, None)
    stop = (info.finish_time if info else attempt.finished) or attempt.left
    bound = (job.gone_at or job.ended_at) if last else job.attempts[index + 1].dispatched
    if bound is not None and (stop is None or not last):
        stop = min(bound, stop or bound)
    return None if start is None or stop is None else (start, max(start, stop))


def length_is_known(job: Job, index: int, finish: float | None) -> bool:
    """Whether an attempt has a finish time, is running, or was seen by polls to run and to leave.

    Otherwise only the next dispatch, or the time when the daemon heard, bounds the attempt, and
    the job may have spent most of that time waiting. The same goes for a leaving that fell in a gap
    in the polls, or whose report was held up.
    """
    attempt = job.attempts[index]
    if finish is not None:
        return True
    last = index == len(job.attempts) - 1
    if last and job.holds_slots:
        return attempt.end is None or attempt.was_polled
    heard = attempt.left or (job.gone_at if last else None)
    return (
        attempt.was_polled and heard is not None and heard - (attempt.last_seen or heard) <= _LATE
    )


def slots_of(attempt: Attempt) -> int | None:
    """The attempt's slots, in its latest size."""
    return attempt.slots or total_slots(share.slots for share in attempt.machines) or None


def time_off_limit(attempt: Attempt, now: float) -> float:
    """The suspended time that the scheduler counts, and does not hold against the time limit."""
    counted = attempt.suspension_counted
    return attempt.suspended_time + (max(0.0, now - counted) if counted else 0.0)


def suspensions_are_known(attempt: Attempt, start: float) -> bool:
    """Whether the scheduler counts suspensions, or polls have followed the whole attempt."""
    return _is_counted(attempt) or (attempt.polled_from or math.inf) <= start + _FIRST_POLL


def _is_counted(attempt: Attempt) -> bool:
    """Whether the scheduler counts all suspensions. A record that knows only some marks a floor."""
    end = attempt.end
    if end and end.suspended_time is not None and SUSPENDED_TIME not in end.floors:
        return True
    return attempt.frees_slots or attempt.suspended_time > 0


def stretches(attempt: Attempt, start: float, finish: float | None, now: float) -> list[Stretch]:
    """The stretches of an attempt that has this start and finish."""
    present = Stretch(
        start=start,
        finish=finish,
        slots=slots_of(attempt),
        machines=attempt.machines,
        gpus=attempt.gpus,
    )
    stop = max(start, now) if finish is None else finish
    recorded = attempt.end.suspended_time if attempt.end else None
    total = recorded or time_off_limit(attempt, stop)
    if not (attempt.earlier_sizes or attempt.pauses or total):
        return [present]
    edges = [start]
    for size in attempt.earlier_sizes:
        edges.append(min(max(edges[-1], size.finish or start), stop))
    spans = zip([*attempt.earlier_sizes, present], pairwise([*edges, stop]), strict=True)
    sizes = [list(_cut(size, begin, end, attempt.pauses)) for size, (begin, end) in spans]
    booked = [size.suspended_time for size in attempt.end.stretches] if attempt.end else []
    if any(booked) and len(booked) == len(sizes):
        sizes = [_spread(pieces, own) for pieces, own in zip(sizes, booked, strict=True)]
    pieces = [piece for size in sizes for piece in size]
    counted = attempt.frees_slots or (total and _is_counted(attempt))
    if counted or total > sum(piece.suspended_time for piece in pieces):
        pieces = _spread(pieces, total)
    return [*pieces[:-1], replace(pieces[-1], finish=finish)] if pieces else [present]


def _cut(size: Stretch, begin: float, end: float, pauses: list[Pause]) -> Iterator[Stretch]:
    for pause in (*pauses, Pause(end, end)):
        first = min(max(begin, pause.start), end)
        last = min(max(first, end if pause.finish is None else pause.finish), end)
        for start, finish, part in (begin, first, 0.0), (first, last, pause.part):
            if finish > start:
                paused = part * (finish - start)
                yield replace(size, start=start, finish=finish, suspended_time=paused)
        begin = last


def _spread(pieces: list[Stretch], total: float) -> list[Stretch]:
    """Adjust the pieces' suspended times so that they add up to the scheduler's sum."""
    placed = sum(piece.suspended_time for piece in pieces)
    if total < placed:
        return [replace(p, suspended_time=p.suspended_time * total / placed) for p in pieces]
    rests = [max(0.0, _length(piece, 0) - piece.suspended_time) for piece in pieces]
    part = min(1.0, (total - placed) / (sum(rests) or 1))
    return [
        replace(piece, suspended_time=piece.suspended_time + part * rest)
        for piece, rest in zip(pieces, rests, strict=True)
    ]


def _length(stretch: Stretch, now: float) -> float:
    return max(0.0, (now if stretch.finish is None else stretch.finish) - stretch.start)


def rates(attempt: Attempt, own: Iterable[Stretch], now: float) -> list[Rates]:
    """The rates of each of the attempt's stretches (`own`), as of now."""
    asked = 1 - min(1.0, attempt.spare_slots / (slots_of(attempt) or 1))
    found = []
    for stretch in own:
        length, slots, gpus = _length(stretch, now), stretch.slots, stretch.gpus
        awake = max(0.0, 1 - stretch.suspended_time / length) if length else 1.0
        held = awake if attempt.frees_slots else 1.0
        usable = slots and slots * asked * awake
        slots_held, gpus_held = slots and slots * held, gpus and gpus * held
        found.append(Rates(stretch.start, stretch.finish, slots_held, usable, gpus_held, awake))
    return found


def charged(
    own: Iterable[Rates], name: str, until: float, since: float = -math.inf
) -> float | None:
    """The rate called `name`, integrated over a time range; None if it is unknown for any of it."""
    total = 0.0
    for each in own:
        stop = until if each.finish is None else min(until, each.finish)
        seconds, rate = stop - max(since, each.start), getattr(each, name)
        if rate is None and seconds >= 0:
            return None
        total += (rate or 0) * max(0.0, seconds)
    return min(total, MAX_SECONDS)
