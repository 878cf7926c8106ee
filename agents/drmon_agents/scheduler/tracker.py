"""Turns one poll after another into records: changes, or a whole listing."""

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
_LONGEST_GUESS = 60.0
_NOTHING = Snapshot(time=0)


class _LastPoll(NamedTuple):
    time: float
    #: The state and the planned end of each reservation that it showed.
    reservations: dict[str, tuple[ReservationState | None, float | None]]


class JobTracker:
    """Remembers what the daemon has been told."""

    def __init__(self, saved: SavedState) -> None:
        #: Kept while a job holds slots or a reservation exists: it dates a gap across a restart.
        self._last_saved = saved.value("last-poll", json_codec(_LastPoll))
        self._last = _resumed(self._last_saved.get())
        #: The daemon has been told that polls have stopped.
        self._lapsed = False
        # Jobs that may or may not have outlived their last attempt. Only a poll that began after
        # that attempt's record can tell, so they move from the first set to the second.
        self._in_doubt: set[str] = set()
        self._to_decide: set[str] = set()
        #: Those in doubt whose record has no time by which to match it to a polled attempt.
        self._undated: set[str] = set()

    def note(self, records: Iterable[Report]) -> None:
        """Take in the records that came from a log."""
        for record in records:
            if isinstance(record, Accounting) and record.end:
                self._to_decide.discard(record.job_id)
                if record.end.final:
                    self._in_doubt.discard(record.job_id)
                else:
                    self._in_doubt.add(record.job_id)
                    if record.start_time is None and record.dispatch_time is None:
                        self._undated.add(record.job_id)

    def lapse(self, now: float, patience: float) -> list[Report]:
        """Once for each gap in the polls that is longer than `patience`, a record of it."""
        if self._lapsed or not self._last_saved.get() or now - self._last.time <= patience:
            return []
        self._lapsed = True
        return [PollsMissed(self._last.time)]

    def poll_begins(self) -> None:
        self._to_decide |= self._in_doubt
        self._in_doubt, self._undated = set(), set()

    def after(self, poll: Snapshot, now: float, *, listing: bool) -> list[Report]:
        """The records for a successful poll that ended at `now`."""
        last, poll = self._last, _unsettle_placed(poll, self._undated)
        kept = {job_id: last.jobs[job_id] for job_id in poll.unsettled if job_id in last.jobs}
        poll = self._last = replace(poll, jobs=poll.jobs | kept)
        self._save_last()
        missing: dict[Listed, list[Report]] = {
            Listed.JOBS: [
                _job_gone(job_id, last.jobs.get(job_id))
                for job_id in sorted((last.jobs.keys() | self._to_decide) - poll.jobs.keys())
                if job_id not in poll.unsettled
            ],
            Listed.RESERVATIONS: [
                ReservationGone(
                    key, _fate(reservation, last.time, now), last_seen=last.time, first_missed=now
                )
                for key, reservation in last.reservations.items()
                if key not in poll.reservations
            ],
            Listed.QUEUES: [QueueGone(name) for name in last.queues if name not in poll.queues],
            Listed.MACHINES: [MachineGone(n) for n in last.machines if n not in poll.machines],
        }
        self._to_decide &= poll.unsettled
        told, lapsed, self._lapsed = last, self._lapsed, False
        if lapsed:
            awake = {k: job for k, job in last.jobs.items() if job.job_state != JobState.SUSPENDED}
            told = replace(last, jobs=awake)
        gone = [each for kind in missing if kind not in poll.hidden for each in missing[kind]]
        # Only a listing tells the daemon what has gone out of sight, or has come back.
        if listing or poll.hidden != last.hidden or any(missing[kind] for kind in poll.hidden):
            # A listing would imply the removals, but not their causes.
            return [
                *poll.records,
                ListingStarted(),
                *_changed(_NOTHING, poll, last, now),
                *gone,
                ListingEnded(hidden=sorted(poll.hidden), unsettled=sorted(poll.unsettled)),
            ]
        return [*poll.records, *_changed(told, poll, last, now), *gone]

    def _save_last(self) -> None:
        seen = {
            key: (each.reservation_state, each.reserved_end_time)
            for key, each in self._last.reservations.items()
        }
        placed = any(job.job_state in PLACED for job in self._last.jobs.values())
        self._last_saved.put(_LastPoll(self._last.time, seen) if placed or seen else None)


def _resumed(saved: _LastPoll | None) -> Snapshot:
    if saved is None:
        return _NOTHING
    time, seen = saved
    reservations = {
        key: ReservationInfo(reservation_id=key, reservation_state=state, reserved_end_time=end)
        for key, (state, end) in seen.items()
    }
    return Snapshot(time=time, reservations=reservations)


def _unsettle_placed(poll: Snapshot, job_ids: set[str]) -> Snapshot:
    """An undated record overtook the poll, which may show the attempt that it ended or the next."""
    placed = {key for key in job_ids & poll.jobs.keys() if poll.jobs[key].job_state in PLACED}
    if not placed:
        return poll
    jobs = {job_id: job for job_id, job in poll.jobs.items() if job_id not in placed}
    return replace(poll, jobs=jobs, unsettled=poll.unsettled | placed)


def _changed(old: Snapshot, new: Snapshot, last: Snapshot, now: float) -> Iterator[Report]:
    """What `new` has that `old` has not. `last` is the poll before it, even for a listing."""
    yield from map(MachineChanged, _differing(old.machines, new.machines))
    yield from map(QueueChanged, _differing(old.queues, new.queues))
    for reservation in _differing(old.reservations, new.reservations):
        seen = last.time if reservation.reservation_id in last.reservations else None
        yield ReservationChanged(reservation, last_seen=seen, time=now)
    # A task that starts takes over what its array's remainder knows, so it must come first.
    jobs = sorted(_differing(old.jobs, new.jobs), key=lambda job: job.array_remainder)
    yield from (JobChanged(job, new.time) for job in jobs)


def _differing(old: Mapping[str, T], new: Mapping[str, T]) -> list[T]:
    return [v for key, v in new.items() if (before := old.get(key)) is not v and before != v]


def _job_gone(job_id: str, last: JobReport | None) -> JobGone:
    # Any other waiting job may have run between the two polls.
    cancelled = last and last.job_sub_state == SubState.DELETING and last.job_state not in PLACED
    return JobGone(job_id=job_id, cause=SubState.CANCELLED if cancelled else None)


def _fate(reservation: ReservationInfo, last_seen: float, now: float) -> ReservationState:
    """Why a reservation left, at some moment between `last_seen` and `now`."""
    end = reservation.reserved_end_time
    if reservation.reservation_state is ReservationState.DELETED:
        return ReservationState.DELETED
    if end is None:
        return ReservationState.ENDED
    if now < end - CLOCK_SLACK:
        return ReservationState.DELETED
    # After a long blind spell it might as well have been deleted.
    return ReservationState.EXPIRED if end - last_seen <= _LONGEST_GUESS else ReservationState.ENDED
