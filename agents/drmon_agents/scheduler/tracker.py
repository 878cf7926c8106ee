"""Compares each poll with the last, and makes records of the changes or of a whole listing."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple, TypeVar

from drmon_agents.delivery.saved_state import SavedState, json_codec
from drmon_agents.scheduler.protocol import Snapshot
from drmon_schemas.enums import PLACED, JobState, Listed, ReservationState, SubState
from drmon_schemas.reports import (
    Accounting,
    JobChanged,
    JobGone,
    JobReport,
    ListingEnded,
    ListingStarted,
    MachineChanged,
    MachineGone,
    PollsMissed,
    PollsResumed,
    QueueChanged,
    QueueGone,
    Report,
    ReservationChanged,
    ReservationGone,
)
from drmon_schemas.resources import ReservationInfo

T = TypeVar("T")

#: How far the scheduler's clock may be from the agent's, in seconds.
CLOCK_SLACK = 2.0

#: A reservation that was seen this close to its end, in seconds, is taken to have expired.
_EXPIRY_WINDOW = 60.0
_EMPTY = Snapshot(time=0)


class _LastPoll(NamedTuple):
    time: float
    #: The state and the planned end of each reservation in the poll.
    reservations: dict[str, tuple[ReservationState | None, float | None]]


class JobTracker:
    """Remembers the last poll that was sent to the daemon."""

    def __init__(self, saved: SavedState) -> None:
        #: Dates a gap across a restart. Saved only while a job holds slots or a reservation exists.
        self._last_saved = saved.value("last-poll", json_codec(_LastPoll))
        self._last = _resumed(self._last_saved.get())
        #: The daemon has been sent that polls have stopped.
        self._gap_reported = False
        # A log says that these jobs' attempts ended, but not whether the jobs were requeued.
        # Only a later poll can tell, so `poll_begins` moves them from the first set to the second.
        self._attempt_ended: set[str] = set()
        self._maybe_gone: set[str] = set()
        #: The jobs of the first set whose record has no time to match with a polled attempt.
        self._undated: set[str] = set()

    def track_ends(self, records: Iterable[Report]) -> None:
        """Track the attempts that ended, from a log's records."""
        for record in records:
            if isinstance(record, Accounting) and record.end:
                self._maybe_gone.discard(record.job_id)
                if record.end.final:
                    self._attempt_ended.discard(record.job_id)
                else:
                    self._attempt_ended.add(record.job_id)
                    if record.start_time is None and record.dispatch_time is None:
                        self._undated.add(record.job_id)

    def gap_records(self, now: float, patience: float) -> list[Report]:
        """A `PollsMissed` record, once for each gap in the polls of over `patience` seconds."""
        if self._gap_reported or not self._last_saved.get() or now - self._last.time <= patience:
            return []
        self._gap_reported = True
        return [PollsMissed(self._last.time)]

    def poll_begins(self) -> None:
        self._maybe_gone |= self._attempt_ended
        self._attempt_ended, self._undated = set(), set()

    def records_for(self, poll: Snapshot, now: float, *, listing: bool) -> list[Report]:
        """The records for a successful poll that ended at `now`."""
        last, poll = self._last, _unsettle_placed(poll, self._undated)
        kept = {job_id: last.jobs[job_id] for job_id in poll.unsettled if job_id in last.jobs}
        poll = self._last = replace(poll, jobs=poll.jobs | kept)
        self._save_last()
        missing: dict[Listed, list[Report]] = {
            Listed.JOBS: [
                _job_gone(job_id, last.jobs.get(job_id), poll.time)
                for job_id in sorted((last.jobs.keys() | self._maybe_gone) - poll.jobs.keys())
                if job_id not in poll.unsettled
            ],
            Listed.RESERVATIONS: [
                ReservationGone(
                    key, _final_state(each, last.time, now), last_seen=last.time, first_missed=now
                )
                for key, each in last.reservations.items()
                if key not in poll.reservations
            ],
            Listed.QUEUES: [QueueGone(name) for name in last.queues if name not in poll.queues],
            Listed.MACHINES: [MachineGone(n) for n in last.machines if n not in poll.machines],
        }
        self._maybe_gone &= poll.unsettled
        sent, after_gap, self._gap_reported = last, self._gap_reported, False
        if after_gap:
            # Suspended jobs are sent again, to confirm that they are still suspended.
            others = {k: job for k, job in last.jobs.items() if job.job_state != JobState.SUSPENDED}
            sent = replace(last, jobs=others)
        gone = [each for kind in missing if kind not in poll.hidden for each in missing[kind]]
        resumed = [PollsResumed()] if after_gap else []
        # Only a listing can tell the daemon which items became hidden, or visible again.
        if listing or poll.hidden != last.hidden or any(missing[kind] for kind in poll.hidden):
            # A listing would imply the removals, but not their causes.
            return [
                *poll.records,
                ListingStarted(),
                *_changed(_EMPTY, poll, last, now),
                *gone,
                ListingEnded(hidden=sorted(poll.hidden), unsettled=sorted(poll.unsettled)),
                *resumed,
            ]
        return [*poll.records, *_changed(sent, poll, last, now), *gone, *resumed]

    def _save_last(self) -> None:
        seen = {
            key: (each.reservation_state, each.reserved_end_time)
            for key, each in self._last.reservations.items()
        }
        placed = any(job.job_state in PLACED for job in self._last.jobs.values())
        self._last_saved.put(_LastPoll(self._last.time, seen) if placed or seen else None)


def _resumed(saved: _LastPoll | None) -> Snapshot:
    if saved is None:
        return _EMPTY
    time, seen = saved
    reservations = {
        key: ReservationInfo(reservation_id=key, reservation_state=state, reserved_end_time=end)
        for key, (state, end) in seen.items()
    }
    return Snapshot(time=time, reservations=reservations)


def _unsettle_placed(poll: Snapshot, job_ids: set[str]) -> Snapshot:
    """After an undated end, a job that holds slots may be in the ended attempt or the next."""
    placed = {key for key in job_ids & poll.jobs.keys() if poll.jobs[key].job_state in PLACED}
    if not placed:
        return poll
    jobs = {job_id: job for job_id, job in poll.jobs.items() if job_id not in placed}
    return replace(poll, jobs=jobs, unsettled=poll.unsettled | placed)


def _changed(old: Snapshot, new: Snapshot, last: Snapshot, now: float) -> Iterator[Report]:
    """The items of `new` that differ in `old`. `last` is the previous poll, even for a listing."""
    yield from map(MachineChanged, _differing(old.machines, new.machines))
    yield from map(QueueChanged, _differing(old.queues, new.queues))
    for reservation in _differing(old.reservations, new.reservations):
        seen = last.time if reservation.reservation_id in last.reservations else None
        yield ReservationChanged(reservation, last_seen=seen, time=now)
    # A task that starts inherits from its array's remainder, so tasks precede remainders.
    jobs = sorted(_differing(old.jobs, new.jobs), key=lambda job: job.array_remainder)
    yield from (JobChanged(job, new.time) for job in jobs)


def _differing(old: Mapping[str, T], new: Mapping[str, T]) -> list[T]:
    return [v for key, v in new.items() if (before := old.get(key)) is not v and before != v]


def _job_gone(job_id: str, last: JobReport | None, time: float) -> JobGone:
    # Only a waiting job seen being deleted was cancelled. Any other may have run between polls.
    cancelled = last and last.job_sub_state == SubState.DELETING and last.job_state not in PLACED
    return JobGone(job_id=job_id, cause=SubState.CANCELLED if cancelled else None, time=time)


def _final_state(reservation: ReservationInfo, last_seen: float, now: float) -> ReservationState:
    """Why a reservation left, at some moment between `last_seen` and `now`."""
    end = reservation.reserved_end_time
    if reservation.reservation_state is ReservationState.DELETED:
        return ReservationState.DELETED
    if end is None:
        return ReservationState.ENDED
    if now < end - CLOCK_SLACK:
        return ReservationState.DELETED
    # After a long gap in the polls, the reservation may equally have been deleted.
    return ReservationState.EXPIRED if end - last_seen <= _EXPIRY_WINDOW else ReservationState.ENDED
