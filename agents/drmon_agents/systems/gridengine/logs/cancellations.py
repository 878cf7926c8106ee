"""Finds the tasks of arrays that were deleted while they waited. It does no I/O.

The reporting file names each, but is off by default. Without it, such a task is one that has left
the listing and has no accounting line, once the qmaster has written every line that it held then.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec

from drmon_agents.delivery.saved_state import Codec, SavedState, json_codec
from drmon_agents.scheduler.protocol import Progress
from drmon_agents.systems.gridengine.parse.ranges import Tasks, single, task_ids, without
from drmon_schemas.reports import JobReport, Report, TasksCancelled
from drmon_schemas.task_ids import task_ranges

#: How long the qmaster may take to write its buffer, beyond when that is due, in seconds.
WRITE_TIME = 5.0
#: A task that is still in doubt this many seconds after it left stays so.
GIVE_UP = 86400.0

_MOST_BATCHES = 64
#: A key that says all by being there.
_FLAG = Codec[bool](lambda _: b"", lambda _: True)


class _SavedArray(msgspec.Struct, frozen=True):
    owner: str | None
    submission_time: float | None
    open: str | None
    explained: str
    requeued: list[int]


@dataclass(slots=True)
class _Array:
    owner: str | None
    submission_time: float | None = None
    #: The tasks that are not known to have started or been deleted. None until a poll tells.
    open: Tasks | None = None
    #: Those that are, and have yet to be taken out of `open`.
    explained: set[int] = field(default_factory=set)
    #: Those that have been dispatched and wait again.
    requeued: list[int] = field(default_factory=list)
    #: When each batch of open tasks was first missed, and all that were missing by then.
    missed: list[tuple[float, Tasks]] = field(default_factory=list)
    #: A line came since the present poll began, so that poll may not show the array yet.
    fresh: bool = True

    def settle(self) -> None:
        if self.open is not None and self.explained:
            self.open, self.explained = without(self.open, single(self.explained)), set()


class Cancellations:
    def __init__(self, saved: SavedState) -> None:
        self._saved = saved.table("gridengine-array:", json_codec(_SavedArray))
        self._arrays = {number: _restored(array) for number, array in self._saved.items()}
        self._changed: set[str] = set()
        #: Every accounting line since the last poll has been read, or will be. So an array that
        #: is new to a poll has had no line that was missed.
        self._unbroken = saved.value("gridengine-arrays-followed", _FLAG)
        self._deleted: dict[str, list[int]] = defaultdict(list)
        self._deleted_at: dict[str, float] = {}
        #: By accounting file: when its end was last reached.
        self._read_to: dict[str, float] = {}
        #: For each recent growth of a file: when it was last at its end before, and when it grew.
        self._flushes: deque[tuple[float, float]] = deque(maxlen=_MOST_BATCHES)
        #: Every task that left before this time has had its line read, if it has one.
        self._complete = -math.inf
        #: The longest that the qmaster holds a line back. None if that is not known.
        self.flush_time: float | None = None

    def requeued(self) -> list[str]:
        """The job ids of the tasks that were last seen waiting again."""
        return [f"{n}.{task}" for n, array in self._arrays.items() for task in array.requeued]

    def ran(self, number: str, owner: str | None, task: int) -> None:
        """The task has an accounting line."""
        array = self._array(number, owner)
        array.explained.add(task)
        array.fresh = True

    def deleted(
        self, number: str, owner: str | None, task: int, submitted: float, at: float
    ) -> None:
        """The reporting file says so."""
        self.ran(number, owner, task)
        array = self._arrays[number]
        array.submission_time = array.submission_time or submitted
        self._deleted[number].append(task)
        self._deleted_at[number] = at

    def lose_track(self) -> None:
        """Accounting lines may have been lost, so a task's lack of one says nothing."""
        self._unbroken.put(None)
        self._changed.update(self._arrays)
        for array in self._arrays.values():
            array.open, array.missed = None, []

    def poll_begins(self) -> None:
        for array in self._arrays.values():
            array.fresh = False

    def after_poll(self, jobs: Iterable[JobReport], unsettled: Iterable[str], now: float) -> None:
        """`now` is after the listing was taken."""
        listed: dict[str, list[JobReport]] = defaultdict(list)
        for job in jobs:
            if job.array_job_id:
                listed[job.array_job_id].append(job)
        for number, _, task in (job_id.partition(".") for job_id in unsettled):
            if task and number in self._arrays:
                self.ran(number, self._arrays[number].owner, int(task))
        for number, reports in listed.items():
            self._see(self._array(number, reports[0].job_owner), reports, now)
        for number in self._arrays.keys() - listed.keys():
            array = self._arrays[number]
            self._changed.add(number)
            self._miss(array, (), now)
            if not array.fresh and (not array.missed or array.missed[0][0] < now - GIVE_UP):
                del self._arrays[number]
        self._unbroken.put(True)
        self._save()

    def after_accounting(self, name: str, progress: Progress) -> list[Report]:
        """Call it after each reading of an accounting file."""
        if progress.lost:
            self.lose_track()
        if progress.lines and name in self._read_to:
            self._flushes.append((self._read_to[name], progress.time))
        if progress.at_end:
            self._read_to[name] = progress.time
        records = self._verdicts() if self._read_to else []
        self._save()
        return records

    def _verdicts(self) -> list[Report]:
        read_to = min(self._read_to.values())
        # The qmaster writes all that it holds at once, so any new line vouches for the time before.
        while self._flushes and read_to >= self._flushes[0][1] + WRITE_TIME:
            self._complete = max(self._complete, self._flushes.popleft()[0])
        if self.flush_time is not None:
            self._complete = max(self._complete, read_to - self.flush_time - WRITE_TIME)
        return [
            record
            for number, array in self._arrays.items()
            if array.missed and (record := self._verdict(number, array))
        ]

    def after_reporting(self) -> list[Report]:
        """One record for each array, however many lines named its tasks."""
        records: list[Report] = [
            _record(number, self._arrays[number], single(tasks), self._deleted_at[number])
            for number, tasks in self._deleted.items()
        ]
        self._deleted.clear()
        self._deleted_at.clear()
        self._save()
        return records

    def _save(self) -> None:
        for number in self._changed:
            array = self._arrays.get(number)
            self._saved.put(number, _to_save(array) if array else None)
        self._changed.clear()

    def _array(self, number: str, owner: str | None) -> _Array:
        if number not in self._arrays or self._arrays[number].owner != owner:
            self._arrays[number] = _Array(owner)
        self._changed.add(number)
        return self._arrays[number]

    def _see(self, array: _Array, reports: list[JobReport], now: float) -> None:
        waiting = _parse(next((r.waiting_task_ids for r in reports if r.waiting_task_ids), ""))
        array.submission_time = reports[0].submission_time or array.submission_time
        array.explained.update(r.array_task_id for r in reports if r.array_task_id)
        array.requeued = [
            r.array_task_id for r in reports if r.array_task_id and not r.dispatch_time
        ]
        if array.open is None:
            whole = reports[0].array_task_ids if self._unbroken.get() else None
            array.open = _parse(whole) if whole else waiting
        self._miss(array, waiting, now)

    def _miss(self, array: _Array, waiting: Tasks, now: float) -> None:
        array.settle()
        missing = without(array.open or (), waiting)
        if not missing:
            array.missed = []
        elif not array.missed or without(missing, array.missed[-1][1]):
            array.missed[_MOST_BATCHES - 1 :] = [(now, missing)]

    def _verdict(self, number: str, array: _Array) -> Report | None:
        if not (ripe := [each for each in array.missed if each[0] <= self._complete]):
            return None
        del array.missed[: len(ripe)]
        array.settle()
        before = array.open or ()
        array.open = without(before, ripe[-1][1])
        self._changed.add(number)
        cancelled = without(before, array.open)
        return _record(number, array, cancelled, None) if cancelled else None


def _to_save(array: _Array) -> _SavedArray:
    array.settle()
    still_open = None if array.open is None else task_ids(array.open)
    explained = task_ids(single(array.explained))
    return _SavedArray(array.owner, array.submission_time, still_open, explained, array.requeued)


def _restored(saved: _SavedArray) -> _Array:
    still_open = None if saved.open is None else _parse(saved.open)
    explained = {task for span in _parse(saved.explained) for task in span}
    return _Array(saved.owner, saved.submission_time, still_open, explained, saved.requeued)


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
