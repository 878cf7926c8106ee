"""Finds the array tasks that were cancelled while they waited, and each array's full task list.

Slurm keeps an array's waiting tasks as bits, and clears a cancelled task's bit without a record.
A task that has started, though, keeps a row for MinJobAge. So a waiting task that disappears
between two listings closer than that was cancelled. After a longer gap the task is in doubt, until
sacct or the jobcomp file shows whether it ran.
"""

import time
from collections import defaultdict
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from drmon_agents.delivery.saved_state import SavedState, json_codec
from drmon_agents.systems.slurm.parse import states, submit_line, values
from drmon_agents.systems.slurm.parse.sdiag import CounterHistory
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_schemas.reports import TasksCancelled

#: A longer list of an array's tasks is not repeated in each task's report.
LONGEST_REPEATED = 256
#: In an array older than this many seconds, a task with no record may have run and been purged.
OLDEST_COUNTED = 86400.0


class _Array(msgspec.Struct, frozen=True, omit_defaults=True):
    """Sets of tasks are lists such as `1-3,7`. The field names are a saved format."""

    owner: str
    submit: float | None
    waiting: str = ""
    #: Tasks that left the queue unseen, and either ran or were cancelled.
    doubted: str = ""
    #: Tasks that have been reported as cancelled.
    cancelled: str = ""
    #: When the remainder was cancelled as a whole.
    end: float | None = None
    #: All the array's tasks, if known.
    submitted: str | None = None
    #: `submitted` has yet to be looked for in the array's SubmitLine.
    unsized: bool = False
    #: The latest SubmitTime in the array's rows. One task's requeue overwrites it for all tasks.
    resubmit: float | None = None

    def matches(self, row: Row) -> bool:
        """Whether the row is this array's, and not that of another array with the same id."""
        times = self.submit, self.resubmit
        return row.owner == self.owner and values.instant(row.submit) in times


class ArrayTracker:
    def __init__(self, saved: SavedState) -> None:
        self._arrays = saved.table("slurm-array:", json_codec(_Array))
        #: Each array's rows in the last listing.
        self._rows: dict[str, list[Row]] = {}

    def all_tasks(self, row: Row) -> str | None:
        """The tasks that this row's array was submitted with, if known."""
        if not row.in_array:
            return None
        array = self._arrays.get(row.array_job_id)
        saved = array and array.matches(row) and array.submitted
        found = _tasks_in_submit_line(row) if row.submit_line else saved or None
        return found if found and (row.waiting_tasks or len(found) <= LONGEST_REPEATED) else None

    def update(
        self, listed: Iterable[Row], counters: CounterHistory, *, no_gap: bool
    ) -> list[TasksCancelled]:
        """Takes in a complete listing. `no_gap`: no job can have come and gone since the last."""
        by_array = defaultdict(list)
        for row in listed:
            if row.array_job_id and (row.in_array or row.job_id in self._arrays):
                by_array[row.array_job_id].append(row)
        before, self._rows = self._rows, by_array
        records = []
        for array_id in sorted(by_array.keys() | self._arrays.keys()):
            rows = by_array.get(array_id, [])
            # Unchanged rows cancel nothing, and expanding a large array's tasks is slow.
            if not rows or rows != before.get(array_id):
                array = self._identify(array_id, rows, counters, no_gap)
                records += self._compare(array_id, array, rows, no_gap)
        return records

    def _identify(
        self, array_id: str, rows: list[Row], counters: CounterHistory, no_gap: bool
    ) -> _Array:
        """The saved array that the rows belong to, or else a new one."""
        old = self._arrays.get(array_id)
        submits = set(filter(None, (values.instant(row.submit) for row in rows)))
        requeued = no_gap and any(row.restarts != "0" for row in rows)
        if old and (
            not rows or any(map(old.matches, rows)) or (requeued and rows[0].owner == old.owner)
        ):
            return replace(old, resubmit=max(submits, default=old.resubmit))
        array = _Array(rows[0].owner, min(submits, default=None), unsized=True)
        # If the old array had waiting tasks, these may be its rows after an unseen requeue.
        is_new = not (old and old.waiting)
        uncut = all(values.ranges(row.array_tasks) for row in rows)
        if is_new and uncut and no_gap and not counters.may_have_cancelled(array_id):
            every = set[int]().union(*(values.task_numbers(row.array_tasks) for row in rows))
            return replace(array, submitted=values.task_ids(every), unsized=False)
        return array

    def _compare(
        self, array_id: str, array: _Array, rows: list[Row], no_gap: bool
    ) -> list[TasksCancelled]:
        """Finds the tasks that waited in the last listing, and neither wait nor have started."""
        waiting, ended, started = set[int](), set[int](), set[int]()
        for row in rows:
            never_ran = row.restarts == "0" and not row.has_nodes
            waits = never_ran and row.state in states.WAITING
            group = waiting if waits else ended if never_ran and row.has_ended else started
            number = values.number(row.array_tasks)
            group |= values.task_numbers(row.array_tasks) if number is None else {number}
        missing = values.task_numbers(array.waiting) - waiting - started - ended
        cancelled, doubted = ended - started, values.task_numbers(array.doubted)
        # An array that has left no row at all may have been lost with the controller's state.
        if no_gap and rows:
            cancelled |= missing
        else:
            doubted |= missing
        array = replace(
            array,
            waiting=values.task_ids(waiting - started),
            doubted=values.task_ids(doubted - waiting - started - cancelled),
        )
        ends = [values.instant(row.end) for row in rows if row.has_ended and not row.has_nodes]
        finish = None if missing else max(filter(None, ends), default=None)
        return self._cancel(array_id, array, cancelled, finish)

    # The methods from here on take the records of sacct or the jobcomp file.

    @property
    def unresolved(self) -> list[str]:
        """The ids of the arrays that wait for `resolve`."""
        return [key for key, array in self._arrays.items() if array.doubted or array.unsized]

    def submitted_after(self, array_id: str, when: float) -> bool:
        return (self._arrays[array_id].submit or 0) > when

    def discover(self, row: Row) -> None:
        """Starts to track the array of a task's record, if no poll has shown that array."""
        if row.in_array and row.array_job_id not in self._arrays and _tasks_in_submit_line(row):
            array = _Array(row.owner, values.instant(row.submit), unsized=True)
            self._save(row.array_job_id, array)

    def note_cancelled(self, row: Row) -> list[TasksCancelled]:
        """Takes in the record of a task or a remainder that was ended while it waited."""
        array_id, end = row.array_job_id, values.instant(row.end)
        array, tasks = self._arrays.get(array_id), values.task_numbers(row.array_tasks)
        if not (array and array.matches(row)):
            if array and array_id in self._rows:
                # Another array, which is still listed, has the id now.
                return []
            array = _Array(row.owner, values.instant(row.submit))
        if not row.waiting_tasks:
            return self._cancel(array_id, array, tasks, end)
        # The database's list for a remainder can still hold tasks that have started.
        tasks -= values.task_numbers(array.cancelled)
        doubted = values.task_ids(values.task_numbers(array.doubted) | tasks)
        self._save(array_id, replace(array, doubted=doubted, end=end))
        return []

    def note_started(self, rows: Iterable[Row]) -> None:
        """Clears the doubt about each task that one of these records shows to have started."""
        by_array = defaultdict[str, set[int]](set)
        for row in rows:
            array = self._arrays.get(row.array_job_id)
            if not (array and array.doubted) or row.waiting_tasks:
                continue
            started = row.has_nodes or states.base(row.state) not in states.ENDED
            # Only the owner is compared, because a requeue overwrites submission times.
            if started and row.owner == array.owner:
                by_array[row.array_job_id] |= values.task_numbers(row.array_tasks)
        for array_id, tasks in by_array.items():
            array = self._arrays[array_id]
            doubted = values.task_ids(values.task_numbers(array.doubted) - tasks)
            self._save(array_id, replace(array, doubted=doubted))

    def resolve(self, array_id: str, rows: list[Row] | None) -> list[TasksCancelled]:
        """Reports as cancelled each doubted task that has no record of a run.

        `rows` are all the array's records that `note_started` has not had. None means that records
        may be lost: the doubts are then dropped, and nothing is reported.
        """
        self._read_size(array_id, rows or [])
        self.note_started(rows or ())
        if not (array := self._arrays.get(array_id)):
            return []
        cancelled = set() if rows is None else values.task_numbers(array.doubted)
        cancelled -= values.task_numbers(array.waiting)
        for row in self._rows.get(array_id, ()):
            if row.has_nodes or row.restarts != "0":
                cancelled -= values.task_numbers(row.array_tasks)
        return self._cancel(array_id, replace(array, doubted=""), cancelled, array.end)

    def _read_size(self, array_id: str, rows: list[Row]) -> None:
        """Only the SubmitLine shows the tasks that were cancelled before the first poll."""
        array = self._arrays[array_id]
        if not array.unsized:
            return
        own = [row for row in rows if values.instant(row.submit) == array.submit]
        typed = _tasks_in_submit_line(own[0]) if own else None
        tasks = values.task_numbers(typed)
        if typed and tasks >= values.task_numbers(array.waiting):
            recent = (array.submit or 0) > time.time() - OLDEST_COUNTED
            doubted = values.task_numbers(array.doubted) | (tasks if recent else set())
            array = replace(array, submitted=typed, doubted=values.task_ids(doubted))
        self._save(array_id, replace(array, unsized=False))

    def _cancel(
        self, array_id: str, array: _Array, tasks: set[int], finish: float | None
    ) -> list[TasksCancelled]:
        """Saves the array, and reports those of `tasks` that have not been reported yet."""
        reported = values.task_numbers(array.cancelled)
        self._save(array_id, replace(array, cancelled=values.task_ids(reported | tasks)))
        if tasks <= reported:
            return []
        record = TasksCancelled(
            array_job_id=array_id,
            task_ids=values.task_ids(tasks - reported),
            job_owner=array.owner,
            submission_time=array.submit,
            finish_time=finish,
        )
        return [record]

    def _save(self, array_id: str, array: _Array) -> None:
        needed = array.waiting or array.doubted or array.unsized or array_id in self._rows
        self._arrays.put(array_id, array if needed else None)


def _tasks_in_submit_line(row: Row) -> str | None:
    """The value of `--array`, unless it is malformed or lacks the row's own task."""
    typed = submit_line.options(row.submit_line).get("--array", "")
    parts, own = values.ranges(typed), values.number(row.array_tasks)
    if not (parts and all(parts) and (own is None or any(own in part for part in parts))):
        return None
    return typed.partition("%")[0]
