"""Finds the tasks of arrays that were removed while they waited.

Slurm keeps an array's waiting tasks as bits, and clears a cancelled one without a record. A task
that has started has a row for MinJobAge, though. So one that is missing from two listings that
are closer than that was cancelled. After a longer gap it is in doubt, until the records say.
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
#: The records of an older array's first tasks may have been purged from the database.
OLDEST_COUNTED = 86400.0


class _Array(msgspec.Struct, frozen=True, omit_defaults=True):
    """Its tasks are lists such as `1-3,7`."""

    owner: str
    submit: float | None
    waiting: str = ""
    doubted: str = ""
    cancelled: str = ""
    #: When its waiting tasks were ended together.
    end: float | None = None
    #: All of them, if that is known, and whether its SubmitLine has yet to be looked at for that.
    submitted: str | None = None
    unsized: bool = False
    #: The latest submission time that its rows have shown: one task's requeue overwrites it.
    resubmit: float | None = None

    def has(self, row: Row) -> bool:
        times = self.submit, self.resubmit
        return row.owner == self.owner and values.instant(row.submit) in times


class ArrayTracker:
    def __init__(self, saved: SavedState) -> None:
        self._arrays = saved.table("slurm-array:", json_codec(_Array))
        self._rows: dict[str, list[Row]] = {}

    @property
    def doubted(self) -> list[str]:
        return [
            array_id for array_id, array in self._arrays.items() if array.doubted or array.unsized
        ]

    def submitted(self, row: Row) -> str | None:
        """All the tasks of this row's array, if they are known."""
        if not row.in_array:
            return None
        array = self._arrays.get(row.array_job_id)
        own = array and array.has(row) and array.submitted
        found = _typed(row) if row.submit_line else own or None
        return found if found and (row.waiting_tasks or len(found) <= LONGEST_REPEATED) else None

    def is_new(self, array_id: str, since: float) -> bool:
        return (self._arrays[array_id].submit or 0) > since

    def met(self, row: Row) -> None:
        """Take in a task's record. Its array may be one that no poll has shown."""
        if row.in_array and row.array_job_id not in self._arrays and _typed(row):
            array = _Array(row.owner, values.instant(row.submit), unsized=True)
            self._keep(row.array_job_id, array)

    def update(
        self, listed: Iterable[Row], activity: CounterHistory, *, unbroken: bool
    ) -> list[TasksCancelled]:
        """`unbroken` says that no job can have come and gone since the last listing."""
        by_array = defaultdict(list)
        for row in listed:
            if row.array_job_id and (row.in_array or row.job_id in self._arrays):
                by_array[row.array_job_id].append(row)
        before, self._rows = self._rows, by_array
        records = []
        for array_id in sorted(by_array.keys() | self._arrays.keys()):
            rows = by_array.get(array_id, [])
            if not rows or rows != before.get(array_id):
                records += self._follow(array_id, rows, activity, unbroken)
        return records

    def _follow(
        self, array_id: str, rows: list[Row], activity: CounterHistory, unbroken: bool
    ) -> list[TasksCancelled]:
        array = self._arrays.get(array_id)
        submits = {values.instant(row.submit) for row in rows}
        requeued = unbroken and any(row.restarts != "0" for row in rows)
        if array and (
            not rows or any(map(array.has, rows)) or (requeued and rows[0].owner == array.owner)
        ):
            array = replace(array, resubmit=max(filter(None, submits), default=array.resubmit))
        else:
            # It may still be the same array, after a requeue that squeue does not show.
            new = not (array and array.waiting)
            array = _Array(rows[0].owner, min(filter(None, submits), default=None), unsized=True)
            whole = all(values.ranges(row.array_tasks) for row in rows)
            if new and whole and unbroken and not activity.may_have_cancelled(array_id):
                every = set[int]().union(*(values.task_numbers(row.array_tasks) for row in rows))
                array = replace(array, submitted=values.task_ids(every), unsized=False)
        waiting, ended, started = set[int](), set[int](), set[int]()
        for row in rows:
            fresh = row.restarts == "0" and not row.has_nodes
            waits = fresh and row.state in states.WAITING
            group = waiting if waits else ended if fresh and row.has_ended else started
            if (number := values.number(row.array_tasks)) is not None:
                group.add(number)
            else:
                group |= values.task_numbers(row.array_tasks)
        missing = values.task_numbers(array.waiting) - waiting - started - ended
        # An array that has left no row at all may have gone with the controller's state.
        sure = unbroken and bool(rows)
        doubted = values.task_numbers(array.doubted) | (set() if sure else missing)
        gone = (ended - started) | (missing if sure else set())
        ends = [values.instant(row.end) for row in rows if row.has_ended and not row.has_nodes]
        array = replace(
            array,
            waiting=values.task_ids(waiting - started),
            doubted=values.task_ids(doubted - waiting - started - gone),
        )
        finish = None if missing else max(filter(None, ends), default=None)
        return self._cancel(array_id, array, gone, finish)

    def ended_waiting(self, row: Row) -> list[TasksCancelled]:
        """Take in the record of a task or a remainder that was ended while it waited."""
        array_id, submit = row.array_job_id, values.instant(row.submit)
        array, tasks = self._arrays.get(array_id), values.task_numbers(row.array_tasks)
        if not (array and array.has(row)):
            if array and array_id in self._rows:
                return []
            array = _Array(row.owner, submit)
        if not row.waiting_tasks:
            return self._cancel(array_id, array, tasks, values.instant(row.end))
        # The database's list can still hold tasks that have started.
        tasks -= values.task_numbers(array.cancelled)
        doubted = values.task_ids(values.task_numbers(array.doubted) | tasks)
        self._keep(array_id, replace(array, doubted=doubted, end=values.instant(row.end)))
        return []

    def ran(self, rows: Iterable[Row]) -> None:
        """Clear the doubt about the tasks that these records are of, if they have started."""
        by_array = defaultdict[str, set[int]](set)
        for row in rows:
            array = self._arrays.get(row.array_job_id)
            if not (array and array.doubted) or row.waiting_tasks:
                continue
            started = row.has_nodes or states.base(row.state) not in states.ENDED
            # Submission times cannot tell it from an earlier array: a requeue overwrites them.
            if started and row.owner == array.owner:
                by_array[row.array_job_id] |= values.task_numbers(row.array_tasks)
        for array_id, tasks in by_array.items():
            array = self._arrays[array_id]
            doubted = values.task_ids(values.task_numbers(array.doubted) - tasks)
            self._keep(array_id, replace(array, doubted=doubted))

    def settle(self, array_id: str, rows: list[Row] | None) -> list[TasksCancelled]:
        """`rows` are the records of all its tasks that `ran` has not had; None if some are lost."""
        self._size(array_id, rows or [])
        self.ran(rows or ())
        if not (array := self._arrays.get(array_id)):
            return []
        gone = set() if rows is None else values.task_numbers(array.doubted)
        gone -= values.task_numbers(array.waiting)
        for row in self._rows.get(array_id, ()):
            if row.has_nodes or row.restarts != "0":
                gone -= values.task_numbers(row.array_tasks)
        return self._cancel(array_id, replace(array, doubted=""), gone, array.end)

    def _size(self, array_id: str, rows: list[Row]) -> None:
        """Tasks that were cancelled before the first poll are only in the line that was typed."""
        if not ((array := self._arrays[array_id]).unsized):
            return
        own = [row for row in rows if values.instant(row.submit) == array.submit]
        typed = _typed(own[0]) if own else None
        tasks = values.task_numbers(typed)
        if typed and tasks >= values.task_numbers(array.waiting):
            recent = (array.submit or 0) > time.time() - OLDEST_COUNTED
            doubted = values.task_numbers(array.doubted) | (tasks if recent else set())
            array = replace(array, submitted=typed, doubted=values.task_ids(doubted))
        self._keep(array_id, replace(array, unsized=False))

    def _cancel(
        self, array_id: str, array: _Array, tasks: set[int], finish: float | None
    ) -> list[TasksCancelled]:
        told = values.task_numbers(array.cancelled)
        self._keep(array_id, replace(array, cancelled=values.task_ids(told | tasks)))
        if tasks <= told:
            return []
        record = TasksCancelled(
            array_job_id=array_id,
            task_ids=values.task_ids(tasks - told),
            job_owner=array.owner,
            submission_time=array.submit,
            finish_time=finish,
        )
        return [record]

    def _keep(self, array_id: str, array: _Array) -> None:
        needed = array.waiting or array.doubted or array.unsized or array_id in self._rows
        self._arrays.put(array_id, array if needed else None)


def _typed(row: Row) -> str | None:
    typed = submit_line.options(row.submit_line).get("--array", "")
    parts, own = values.ranges(typed), values.number(row.array_tasks)
    if not (parts and all(parts) and (own is None or any(own in part for part in parts))):
        return None
    return typed.partition("%")[0]
