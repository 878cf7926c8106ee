"""What rules need from the store. Both caches are private to `History`."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from drmon_daemon.findings.earlier_runs import Run, RunIndex, key_of
from drmon_daemon.findings.failed_tasks import MARKS, ArrayQuery, FailedTasks, failed_tasks
from drmon_daemon.state.array_model import Array
from drmon_daemon.state.cluster import Changes
from drmon_daemon.state.model import TIME_TOLERANCE, Job
from drmon_daemon.state.task_map import TaskMap
from drmon_daemon.storage.blocks import BLOCK
from drmon_daemon.storage.committer import Committer
from drmon_daemon.storage.reader import Reader
from drmon_schemas.enums import JobState

T = TypeVar("T")

#: A query's result is renewed only after this many times the CPU time that it took.
REST_FACTOR = 50
#: The same for the index of runs, which is outdated by every end, and matters only for long jobs.
INDEX_REST_FACTOR = 500
#: Seconds. A late record can change a task's cause and not the array's counts, most likely just
#: after the array's end.
LONGEST_REST, SETTLING = 30.0, 120.0
#: The most arrays, and the most failed tasks in all, whose groups are kept.
MOST_ARRAYS, MOST_TASKS = 1000, 300_000


class Past(NamedTuple):
    #: For an array's own record: its failed tasks by cause, the largest group first.
    failed_tasks: Sequence[FailedTasks] = ()
    #: The last successful runs of the same job that ended before this one began, oldest first.
    earlier_runs: Sequence[Run] = ()


#: The counts of an array's failed tasks, and whether it has ended.
_Seen = tuple[list[int], dict[str, int], bool]


class _Grouped(NamedTuple):
    groups: list[FailedTasks]
    seen: _Seen
    time: float
    cost: float
    size: int


class History:
    def __init__(self, committer: Committer) -> None:
        self._committer = committer
        #: By the job number of the array's own record, the oldest entry first.
        self._grouped: dict[int, _Grouped] = {}
        self._index: RunIndex | None = None
        #: The blocks in which runs have ended since the index was read, and when that was.
        self._changed: set[int] = set()
        self._indexed_at = self._index_cost = 0.0
        self._grouping, self._indexing = asyncio.Lock(), asyncio.Lock()
        committer.watchers.append(self._note_ends)

    async def of(self, job: Job, now: float) -> Past:
        if job.array:
            failed = job.array.tasks.count(MARKS) or job.array.survived_counts
            return Past(await self._failed_tasks(job, job.array, now) if failed else ())
        attempt = job.current_attempt
        start = attempt and (attempt.started or attempt.dispatched)
        if not (attempt and start):
            return Past()
        young = (
            attempt.finished or now
        ) - start < self._committer.cluster.site.thresholds.least_run
        if young or (key := key_of(job)) is None:
            return Past()
        if self._index is None or self._index_is_due(now):
            await self._renew_index(now)
        return Past(earlier_runs=self._index.before(key, start) if self._index else ())

    def _note_ends(self, changes: Changes) -> None:
        done = (number for number, job in changes.jobs.items() if job.state is JobState.DONE)
        self._changed.update(number // BLOCK for number in done)

    def _index_is_due(self, now: float) -> bool:
        return (
            bool(self._changed)
            and abs(now - self._indexed_at) >= INDEX_REST_FACTOR * self._index_cost
        )

    async def _renew_index(self, now: float) -> None:
        async with self._indexing:
            if self._index is not None and not self._index_is_due(now):
                return
            index, changed, self._changed = self._index or RunIndex(), self._changed, set()
            try:
                self._index, self._index_cost = await self._read(
                    lambda r: index.renewed(r, changed)
                )
            except BaseException:
                self._changed |= changed
                raise
            self._indexed_at = now

    async def _failed_tasks(self, job: Job, array: Array, now: float) -> list[FailedTasks]:
        if known := self._current(job, array, now):
            return known.groups
        async with self._grouping:
            if known := self._current(job, array, now):
                return known.groups
            seen = _seen(array)
            since = (job.submission_time or 0) - TIME_TOLERANCE if array.reused else 0.0
            query = ArrayQuery(
                job.job_id,
                _copy(array.tasks),
                _copy(array.survived or TaskMap()),
                since,
                (array.finish_time or math.inf) if array.ended_at is not None else math.inf,
            )
            # The store must have every task that the copy marks as failed.
            await self._committer.commit()
            groups, cost = await self._read(lambda reader: failed_tasks(reader, query))
            self._keep(job, _Grouped(groups, seen, now, cost, sum(len(g.numbers) for g in groups)))
            return groups

    def _current(self, job: Job, array: Array, now: float) -> _Grouped | None:
        if (known := self._grouped.get(job.number)) is None:
            return None
        ended, rest = array.ended_at, REST_FACTOR * known.cost
        if _seen(array) != known.seen:
            # While tasks keep failing, the groups may lag. Those of an ended array never do.
            rest = rest if ended is None else 0.0
        elif ended is None or known.time > ended + SETTLING:
            rest = max(rest, LONGEST_REST)
        return known if abs(now - known.time) < rest else None

    def _keep(self, job: Job, grouped: _Grouped) -> None:
        kept = self._grouped
        kept.pop(job.number, None)
        size = grouped.size + sum(each.size for each in kept.values())
        while kept and (len(kept) >= MOST_ARRAYS or size > MOST_TASKS):
            size -= kept.pop(next(iter(kept))).size
        kept[job.number] = grouped

    async def _read(self, query: Callable[[Reader], T]) -> tuple[T, float]:
        """The result, and the CPU seconds that it took."""

        def timed(reader: Reader) -> tuple[T, float]:
            began = time.thread_time()
            return query(reader), time.thread_time() - began

        return await self._committer.history.read(timed)


def _seen(array: Array) -> _Seen:
    counts = [array.tasks.count([mark]) for mark in MARKS]
    return counts, array.survived_counts, array.ended_at is not None


def _copy(own: TaskMap) -> TaskMap:
    return replace(own, edges=own.edges.copy(), marks=own.marks.copy(), counts=own.counts.copy())
