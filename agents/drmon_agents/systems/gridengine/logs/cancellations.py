"""Finds the tasks of arrays that were deleted while they waited. It does no I/O.

The reporting file names such tasks, but is off by default. Without it, a task counts as deleted if
it has left the listing and still has no accounting line once the qmaster has flushed its buffer.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from drmon_agents.delivery.saved_state import Codec, SavedState, json_codec
from drmon_agents.scheduler.protocol import Progress
from drmon_agents.systems.gridengine.parse.ranges import Tasks, from_numbers, task_ids, without
from drmon_schemas.reports import JobReport, Report, TasksCancelled
from drmon_schemas.task_ids import task_ranges

#: How long a flush of the qmaster's buffer may take, in seconds.
WRITE_TIME = 5.0
#: An array that has left the listing is forgotten when its tasks have been undecided this long.
GIVE_UP = 86400.0

#: The most entries in each array's `missing`, and the most flushes that are remembered.
_MOST_KEPT = 64
#: For a flag that is saved as the mere presence of its key.
_FLAG = Codec[bool](lambda _: b"", lambda _: True)


class _SavedArray(msgspec.Struct, frozen=True):
    """The stored form of an `_Array`."""

    owner: str | None
    submission_time: float | None
    pending: str | None = msgspec.field(name="open")
    explained: str
    requeued: list[int]


class _Missing(NamedTuple):
    """All the pending tasks that had left the listing by one poll."""

    time: float
    tasks: Tasks


class _Flush(NamedTuple):
    """The qmaster wrote to an accounting file at some moment between these times."""

    after: float
    before: float


@dataclass(slots=True)
class _Array:
    owner: str | None
    submission_time: float | None = None
    #: The tasks that are not known to have started or been deleted. None until a poll lists them.
    pending: Tasks | None = None
    #: Tasks that are known to have started or been deleted, but are not yet out of `pending`.
    explained: set[int] = field(default_factory=set)
    #: Tasks that have been dispatched and wait again.
    requeued: list[int] = field(default_factory=list)
    #: Oldest first, with an entry for each poll in which more tasks went missing.
    missing: list[_Missing] = field(default_factory=list)
    #: A line came after the present poll began, so the poll may be too early to list the array.
    has_new_line: bool = True

    def drop_explained(self) -> None:
        if self.pending is not None and self.explained:
            self.pending = without(self.pending, from_numbers(self.explained))
            self.explained = set()

    def update_missing(self, waiting: Tasks, now: float) -> None:
        self.drop_explained()
        missing = without(self.pending or (), waiting)
        if not missing:
            self.missing = []
        elif not self.missing or without(missing, self.missing[-1].tasks):
            self.missing[_MOST_KEPT - 1 :] = [_Missing(now, missing)]


class Cancellations:
    def __init__(self, saved: SavedState) -> None:
        self._saved = saved.table("gridengine-array:", json_codec(_SavedArray))
        self._arrays = {number: _restored(array) for number, array in self._saved.items()}
        #: The numbers of the arrays that `_save` has to write.
        self._dirty: set[str] = set()
        #: Set while no accounting line has been lost since the last poll. Then even the tasks that
        #: left before a new array was first listed can be judged by their lines.
        self._no_lines_lost = saved.value("gridengine-arrays-followed", _FLAG)
        #: By accounting file: when the reader last reached its end.
        self._read_to: dict[str, float] = {}
        #: By array: each deleted task in the latest reporting lines, with its line's time.
        self._deleted: dict[str, list[tuple[int, float]]] = defaultdict(list)
        self._flushes: deque[_Flush] = deque(maxlen=_MOST_KEPT)
        #: Every task that left before this time has had its line read, if it has one.
        self._complete_until = -math.inf
        self._flush_time: float | None = None

    def requeued(self) -> list[str]:
        """The job ids of the tasks that were last seen waiting again."""
        return [f"{n}.{task}" for n, array in self._arrays.items() for task in array.requeued]

    def ran(self, number: str, owner: str | None, task: int) -> None:
        """Call it for a task that has an accounting line."""
        array = self._array(number, owner)
        array.explained.add(task)
        array.has_new_line = True

    def deleted(
        self, number: str, owner: str | None, task: int, submitted: float, at: float
    ) -> None:
        """Call it for a task that the reporting file shows to have been deleted."""
        self.ran(number, owner, task)
        array = self._arrays[number]
        array.submission_time = array.submission_time or submitted
        self._deleted[number].append((task, at))

    def lines_lost(self) -> None:
        """Call it if accounting lines may be lost, since a missing line then proves nothing."""
        self._no_lines_lost.put(None)
        self._dirty.update(self._arrays)
        for array in self._arrays.values():
            array.pending, array.missing = None, []

    def poll_begins(self) -> None:
        for array in self._arrays.values():
            array.has_new_line = False

    def after_poll(
        self,
        jobs: Iterable[JobReport],
        unsettled: Iterable[str],
        now: float,
        flush_time: float | None,
    ) -> None:
        """`now` must be later than the listing.

        `flush_time` is the longest that the qmaster buffers a line, or None if that is not known.
        """
        self._flush_time = flush_time
        listed: dict[str, list[JobReport]] = defaultdict(list)
        for job in jobs:
            if job.array_job_id:
                listed[job.array_job_id].append(job)
        for number, _, task in (job_id.partition(".") for job_id in unsettled):
            if task and number in self._arrays:
                self.ran(number, self._arrays[number].owner, int(task))
        for number, reports in listed.items():
            self._update_listed(self._array(number, reports[0].job_owner), reports, now)
        for number in self._arrays.keys() - listed.keys():
            array = self._arrays[number]
            self._dirty.add(number)
            array.update_missing((), now)
            undecided = array.missing and array.missing[0].time >= now - GIVE_UP
            if not (array.has_new_line or undecided):
                del self._arrays[number]
        self._no_lines_lost.put(True)
        self._save()

    def after_accounting(self, name: str, progress: Progress) -> list[Report]:
        """Call it after each reading of an accounting file."""
        if progress.lost:
            self.lines_lost()
        if progress.lines and name in self._read_to:
            self._flushes.append(_Flush(self._read_to[name], progress.time))
        if progress.at_end:
            self._read_to[name] = progress.time
        self._advance(min(self._read_to.values(), default=-math.inf))
        records: list[Report] = [
            _record(number, array, tasks, None)
            for number, array in self._arrays.items()
            if (tasks := self._take_cancelled(number, array))
        ]
        self._save()
        return records

    def after_reporting(self, _: Progress | None = None) -> list[Report]:
        """One record for each array, however many lines named its tasks."""
        records: list[Report] = []
        for number, deleted in self._deleted.items():
            tasks, times = zip(*deleted, strict=True)
            records.append(_record(number, self._arrays[number], from_numbers(tasks), times[-1]))
        self._deleted.clear()
        self._save()
        return records

    def _advance(self, read_to: float) -> None:
        # A flush writes the whole buffer, so it holds the line of every task that had left by then.
        while self._flushes and read_to >= self._flushes[0].before + WRITE_TIME:
            self._complete_until = max(self._complete_until, self._flushes.popleft().after)
        if self._flush_time is not None:
            flushed = read_to - self._flush_time - WRITE_TIME
            self._complete_until = max(self._complete_until, flushed)

    def _take_cancelled(self, number: str, array: _Array) -> Tasks:
        """Removes and returns the missing tasks for which no line can come any more."""
        if not (overdue := [each for each in array.missing if each.time <= self._complete_until]):
            return ()
        del array.missing[: len(overdue)]
        array.drop_explained()
        before = array.pending or ()
        array.pending = without(before, overdue[-1].tasks)
        self._dirty.add(number)
        return without(before, array.pending)

    def _save(self) -> None:
        for number in self._dirty:
            array = self._arrays.get(number)
            self._saved.put(number, _to_save(array) if array else None)
        self._dirty.clear()

    def _array(self, number: str, owner: str | None) -> _Array:
        if number not in self._arrays or self._arrays[number].owner != owner:
            self._arrays[number] = _Array(owner)
        self._dirty.add(number)
        return self._arrays[number]

    def _update_listed(self, array: _Array, reports: list[JobReport], now: float) -> None:
        waiting = _parse(next((r.waiting_task_ids for r in reports if r.waiting_task_ids), ""))
        array.submission_time = reports[0].submission_time or array.submission_time
        array.explained.update(r.array_task_id for r in reports if r.array_task_id)
        array.requeued = [
            r.array_task_id for r in reports if r.array_task_id and not r.dispatch_time
        ]
        if array.pending is None:
            submitted = reports[0].array_task_ids if self._no_lines_lost.get() else None
            array.pending = _parse(submitted) if submitted else waiting
        array.update_missing(waiting, now)


def _to_save(array: _Array) -> _SavedArray:
    array.drop_explained()
    pending = None if array.pending is None else task_ids(array.pending)
    explained = task_ids(from_numbers(array.explained))
    return _SavedArray(array.owner, array.submission_time, pending, explained, array.requeued)


def _restored(saved: _SavedArray) -> _Array:
    pending = None if saved.pending is None else _parse(saved.pending)
    explained = {task for span in _parse(saved.explained) for task in span}
    return _Array(saved.owner, saved.submission_time, pending, explained, saved.requeued)


def _parse(text: str) -> Tasks:
    return tuple(task_ranges(text))


def _record(number: str, array: _Array, tasks: Tasks, finished: float | None) -> TasksCancelled:
    return TasksCancelled(
        array_job_id=number,
        task_ids=task_ids(tasks),
        job_owner=array.owner,
        submission_time=array.submission_time,
        finish_time=finished,
    )
