"""Queries of the store. Each sees the last commit, and holds up no writer."""

import contextlib
import sqlite3
import threading
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby, islice
from typing import Any, NamedTuple

from drmon_daemon.state.imports.known import Needed
from drmon_daemon.storage import bodies, events
from drmon_daemon.storage.blocks import BLOCK, Block, Bounds, all_bounds
from drmon_daemon.storage.bodies import Body
from drmon_daemon.storage.events import EventRow
from drmon_daemon.storage.listing import FoldedListing, Key, Listing
from drmon_daemon.storage.selection import JobFilter
from drmon_schemas.jobs import LOCAL_PREFIX

_NEWEST = "ORDER BY first_seen DESC, number DESC LIMIT 1"
#: Jobs that are read at once while the daemon starts.
_LOAD_STEP = 2000
_MOST_OF_ONE_ID = 2000


class TopicRow(NamedTuple):
    topic: str
    #: The topic is published or cleared only after the event of this number.
    sequence: int
    expires: float | None
    body: bytes | None


class Reader:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute
        self.connection = connection
        #: Setting this stops the query under way.
        self.abandoned = threading.Event()

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[None]:
        """Read one commit throughout. Housekeeping moves rows from one table to another."""
        self._execute("BEGIN")
        try:
            yield
        finally:
            self.connection.rollback()

    def _values(self, query: str, *values: object) -> list[Any]:
        return [value for (value,) in self._execute(query, values)]

    def _bodies(self, query: str, *values: object) -> list[Body]:
        numbers = self._values(query, *values)
        return list(bodies.read(self.connection, numbers).values()) if numbers else []

    def facts(self) -> dict[str, Any]:
        return dict(self._execute("SELECT key, value FROM facts"))

    def things(self, kind: str) -> list[bytes]:
        return self._values("SELECT body FROM things WHERE kind = ? ORDER BY rowid", kind)

    def cpu_totals(self) -> dict[tuple[str, str], float]:
        rows = self._execute("SELECT * FROM cpu_totals")
        return {(owner, queue): seconds for owner, queue, seconds in rows}

    def recent_jobs(self, ended_since: float) -> Iterator[Body]:
        """The unfinished jobs, and then the watched ones that ended lately, in that order."""
        numbers = self._values("SELECT number FROM jobs WHERE kept_from IS NULL")
        query = "SELECT number FROM jobs WHERE kept_from >= ? AND NOT imported ORDER BY kept_from"
        numbers += self._values(query, ended_since)
        for start in range(0, len(numbers), _LOAD_STEP):
            own = numbers[start : start + _LOAD_STEP]
            yield from map(bodies.read(self.connection, own).__getitem__, own)

    def newest_jobs(self, job_ids: Collection[str]) -> list[Body]:
        """The newest named job of each id, and the newest array's own record."""
        # One query for each: SQLite's JSON functions would cut an id short at a NUL.
        query = (
            f"SELECT (SELECT number FROM jobs WHERE job_id = ?1 AND listed {_NEWEST}),"
            " (SELECT number FROM jobs WHERE job_id = ?1"
            f" AND array_job_id = ?1 AND array_task IS NULL {_NEWEST})"
        )
        found = {n for job_id in job_ids for n in self._execute(query, [job_id]).fetchone() if n}
        return list(bodies.read(self.connection, found).values())

    def jobs_with_id(self, job_id: str) -> list[Body]:
        return self._bodies("SELECT number FROM jobs WHERE job_id = ?", job_id)

    def jobs_for_import(self, needed: Needed) -> list[Body]:
        """The jobs with those ids or task numbers, and their arrays' own records."""
        columns = "SELECT number, job_id, first_seen, array_job_id FROM"
        query = f"{columns} jobs WHERE job_id IN ({', '.join('?' * len(needed.ids))})"
        rows = self._execute(query, list(needed.ids)).fetchall()
        query = f"{columns} jobs WHERE array_job_id = ? AND array_task = ?"
        rows += (row for task in needed.tasks for row in self._execute(query, task))
        # Only a job on a timetable has very many of one id, and only those near in time can match.
        rows.sort(key=lambda row: (row[1], abs(row[2] - needed.ids.get(row[1], 0))))
        by_id = (islice(own, _MOST_OF_ONE_ID) for _, own in groupby(rows, lambda row: row[1]))
        numbers = {row[0] for own in by_id for row in own}
        query = "SELECT number FROM jobs WHERE job_id = ?1 AND array_job_id = ?1"
        for array_id in {row[3] for row in rows if row[3]} - needed.ids.keys():
            numbers.update(self._values(query, array_id))
        return list(bodies.read(self.connection, numbers).values())

    def imported_jobs(self, job_ids: Collection[str]) -> list[Body]:
        """The latest few of each id that an import has brought, and no agent has reported since."""
        query = (
            "SELECT number FROM jobs WHERE job_id = ? AND imported ORDER BY first_seen DESC LIMIT 9"
        )
        found = [number for job_id in job_ids for number in self._values(query, job_id)]
        return list(bodies.read(self.connection, found).values()) if found else []

    def has_batch_jobs(self) -> bool:
        query = "SELECT 1 FROM jobs INDEXED BY jobs_by_id WHERE instr(job_id, ?) != 1 LIMIT 1"
        return self._execute(query, [LOCAL_PREFIX]).fetchone() is not None

    def job(self, number: int) -> Body | None:
        return bodies.read(self.connection, [number]).get(number)

    def array_task(self, array_job_id: str, task_id: int) -> Body | None:
        """The newest job that is this task of that array."""
        query = "SELECT number FROM jobs WHERE array_job_id = ? AND array_task = ? AND listed"
        return next(iter(self._bodies(f"{query} {_NEWEST}", array_job_id, task_id)), None)

    def bounds(self) -> list[Bounds]:
        return all_bounds(self.connection)

    def blocks_of_array(self, array_job_id: str) -> list[Bounds]:
        """The blocks that hold tasks of an array with this id."""
        query = (
            f"SELECT * FROM blocks WHERE block IN (SELECT number / {BLOCK} FROM jobs"
            " WHERE array_job_id = ? AND array_task IS NOT NULL)"
        )
        return list(map(Bounds._make, self._execute(query, [array_job_id])))

    def names_gpus(self) -> bool:
        """Whether one of about the last 100,000 jobs had a GPU, so that the others had none."""
        query = "SELECT max(gpus) FROM (SELECT gpus FROM blocks ORDER BY newest DESC LIMIT 25)"
        return bool(self._values(query)[0])

    def blocks(self, chosen: Iterable[Bounds]) -> Iterator[Block]:
        for bounds in chosen:
            if self.abandoned.is_set():
                raise sqlite3.OperationalError("interrupted")
            yield Block(self.connection, bounds)

    def job_keys(
        self, wanted: JobFilter, before: Key | None, limit: int, *, fold: bool = False
    ) -> list[Key]:
        """Newest first. With `fold`, an array's own record stands for its tasks."""
        listing = FoldedListing if fold else Listing
        return listing(self.connection, self.blocks, wanted, before, limit).keys()

    def jobs(
        self, wanted: JobFilter, before: Key | None, limit: int, *, fold: bool = False
    ) -> list[tuple[Key, Body]]:
        found = self.job_keys(wanted, before, limit, fold=fold)
        read = bodies.read(self.connection, [number for _, number in found])
        return [(key, read[key[1]]) for key in found]

    def past_reservations(self, before: int | None, limit: int) -> list[tuple[int, bytes]]:
        return self._execute(
            "SELECT number, body FROM past_reservations WHERE ?1 IS NULL OR number < ?1"
            " ORDER BY number DESC LIMIT ?2",
            [before, limit],
        ).fetchall()

    def events(self, after: int, limit: int) -> list[EventRow]:
        return events.read(self.connection, after, limit)

    def topics(self, after: str, limit: int) -> list[TopicRow]:
        query = "SELECT * FROM topics WHERE topic > ? ORDER BY topic LIMIT ?"
        return [TopicRow(*row) for row in self._execute(query, [after, limit])]

    def expired_topics(self, now: float, published: int, limit: int) -> list[TopicRow]:
        query = "SELECT * FROM topics WHERE expires <= ? AND sequence <= ? LIMIT ?"
        return [TopicRow(*row) for row in self._execute(query, [now, published, limit])]

    def close(self) -> None:
        self.connection.close()
