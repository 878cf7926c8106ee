"""Picks one page of the stored jobs, newest first, with each array as one item if asked."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator

import msgspec
import numpy as np

from drmon_daemon.storage import bodies
from drmon_daemon.storage.blocks import BLOCK, Block, Bounds, all_bounds
from drmon_daemon.storage.columns import Mask
from drmon_daemon.storage.selection import JobFilter

#: A job's `order`.
Key = tuple[int, int]
OpenBlocks = Callable[[Iterable[Bounds]], Iterator[Block]]


class Listing:
    """Each job that matches, up to `limit` and older than `before`. Use it in one transaction."""

    def __init__(
        self,
        db: sqlite3.Connection,
        blocks: OpenBlocks,
        wanted: JobFilter,
        before: Key | None,
        limit: int,
    ) -> None:
        self._db, self._blocks, self._wanted = db, blocks, wanted
        self._before, self._limit = before, limit
        self._bounds = {bounds.block: bounds for bounds in all_bounds(db)}
        #: The blocks that may have matching rows, and have not been searched.
        self._unread = {n: each for n, each in self._bounds.items() if wanted.may_match(each)}
        self._found: list[Key] = []

    def keys(self) -> list[Key]:
        chosen = sorted(self._unread.values(), key=lambda b: (b.newest, b.block), reverse=True)
        for block in self._blocks(filter(self._in_page, chosen)):
            self._search(block)
        return self._found

    def _in_page(self, bounds: Bounds) -> bool:
        """Whether one of the block's jobs could still get a place in the page."""
        if self._before and (bounds.oldest, bounds.block * BLOCK) >= self._before:
            return False
        newest = bounds.newest, (bounds.block + 1) * BLOCK
        return len(self._found) < self._limit or self._found[-1] < newest

    def _search(self, block: Block) -> None:
        del self._unread[block.bounds.block]
        if (rows := self._wanted.rows(block)) is not None:
            keys = (key for key in self._items(block, rows) if key < (self._before or _LAST))
            self._found = sorted({*self._found, *keys}, reverse=True)[: self._limit]

    def _items(self, block: Block, rows: Mask) -> Iterable[Key]:
        return _keys(block, rows & block.flags("listed"))


class FoldedListing(Listing):
    """An array's own record stands for its tasks, at its own place, if it or any task matches."""

    def keys(self) -> list[Key]:
        super().keys()
        # An array in the page's range may have all its matching tasks outside that range.
        for block in self._blocks(filter(self._in_page, self._bounds.values())):
            if not self._unread:
                break
            for array_id in self._arrays_left_out(block):
                self._search_tasks(array_id)
        return self._found

    def _arrays_left_out(self, block: Block) -> set[str]:
        if not (records := block.flags("is_array")).any():
            return set()
        found, ids = set(self._found), block.texts("job_id")
        oldest = self._found[-1] if len(found) == self._limit else (0, 0)
        return {
            ids.words[code]
            for key, code in zip(_keys(block, records), ids.codes[records].tolist(), strict=True)
            if oldest < key < (self._before or _LAST) and key not in found
        }

    def _search_tasks(self, array_id: str) -> None:
        query = (
            f"SELECT DISTINCT number / {BLOCK} FROM jobs"
            " WHERE array_job_id = ? AND array_task IS NOT NULL"
        )
        numbers = [number for (number,) in self._db.execute(query, [array_id])]
        for block in self._blocks([self._unread[n] for n in numbers if n in self._unread]):
            self._search(block)

    def _items(self, block: Block, rows: Mask) -> Iterator[Key]:
        tasks = rows & ~np.isnan(block.numbers("array_task"))
        yield from _keys(block, rows & ~tasks & (block.flags("listed") | block.flags("is_array")))
        if not tasks.any():
            return
        ids = block.texts("array_job_id")
        for code in np.unique(ids.codes[tasks]).tolist():
            yield from self._arrays_of(block, tasks & (ids.codes == code), ids.words[code])

    def _arrays_of(self, block: Block, tasks: Mask, array_id: str) -> Iterator[Key]:
        """The records of these tasks of one id. A task with no record to show stands for itself."""
        query = (
            "SELECT number, first_seen FROM jobs INDEXED BY jobs_by_id"
            " WHERE job_id = ?1 AND array_job_id = ?1 AND array_task IS NULL"
        )
        records = dict(self._db.execute(query, [array_id]))
        groups = [(next(iter(records), None), tasks)]
        if len(records) > 1:
            groups = list(self._by_record(block, tasks))
        for number, own in groups:
            if number is not None and number in records and self._is_visible(number):
                yield records[number], number
            else:
                yield from _keys(block, own)

    def _by_record(self, block: Block, tasks: Mask) -> Iterator[tuple[int | None, Mask]]:
        """Arrays that share an id differ in owner or submission time. A body names its record."""
        owners, times = block.texts("owner").codes, np.nan_to_num(block.numbers("submission_time"))
        for owner, time in set(zip(owners[tasks].tolist(), times[tasks].tolist(), strict=True)):
            own = tasks & (owners == owner) & (times == time)
            number = int(block.numbers("number")[own][0])
            body = bodies.read(self._db, [number])[number]
            yield _member(body.text).in_array, own

    def _is_visible(self, record: int) -> bool:
        """A leader may see a task that was moved to their account, and not its array."""
        if self._wanted.leader is None:
            return True
        block = Block(self._db, self._bounds[record // BLOCK])
        rows = JobFilter(leader=self._wanted.leader).rows(block)
        return rows is not None and record in block.numbers("number")[rows]


class _Member(msgspec.Struct):
    in_array: int | None = None


_member = msgspec.json.Decoder(_Member).decode
#: Later than any job.
_LAST = (2**63, 0)


def _keys(block: Block, rows: Mask) -> Iterator[Key]:
    columns = (block.numbers(name)[rows] for name in ("first_seen", "number"))
    return zip(*(column.astype(np.int64).tolist() for column in columns), strict=True)
