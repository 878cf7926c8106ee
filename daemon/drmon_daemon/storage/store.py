"""The SQLite store. Its methods block, so the daemon calls them on threads of their own."""

import math
import secrets
import sqlite3
import time
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from drmon_bus.database import Database
from drmon_daemon.state.cluster import UID_PREFIX
from drmon_daemon.storage.attempt_rows import AttemptRow, charged_in
from drmon_daemon.storage.migrations import MIGRATIONS, TASK_INDEX, TASK_NUMBER, add_array_records
from drmon_schemas.jobs import LOCAL_PREFIX

APPLICATION_ID = 0x64726D73
FORMAT = 2
FILE_NAME = "store.sqlite"
#: Job numbers in one row of `spans`. Part of the format.
BLOCK = 1024

# A body is the JSON of a type in state/model.py; an event's is the message as published.
_SCHEMA = f"""
CREATE TABLE facts (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY,
    job_id TEXT NOT NULL,
    state TEXT,      -- null while unnamed
    listed INTEGER NOT NULL,  -- 0 while unnamed, and for an array's emptied remainder
    owner TEXT,
    queue TEXT,
    array_job_id TEXT,
    ended_at REAL,   -- when the daemon learnt of the end
    finish_time REAL,
    words TEXT NOT NULL,  -- what a search looks through
    body BLOB NOT NULL
);
CREATE INDEX jobs_by_id ON jobs (job_id);
-- So that a filter can pass over a million jobs without reading their bodies.
CREATE INDEX jobs_in_order ON jobs (number, listed, state, queue, finish_time, words);
CREATE INDEX jobs_by_end ON jobs (ended_at);
CREATE INDEX jobs_by_owner ON jobs (owner);
CREATE INDEX jobs_by_array ON jobs (array_job_id) WHERE array_job_id IS NOT NULL;
{TASK_INDEX};
-- Each block of job numbers finished within these times, so a search by time can skip the rest.
CREATE TABLE spans (block INTEGER PRIMARY KEY, earliest REAL NOT NULL, latest REAL NOT NULL);
CREATE TRIGGER jobs_widen_spans AFTER INSERT ON jobs WHEN new.finish_time IS NOT NULL BEGIN
    INSERT INTO spans VALUES (new.number / {BLOCK}, new.finish_time, new.finish_time)
    ON CONFLICT (block) DO UPDATE
    SET earliest = min(earliest, new.finish_time), latest = max(latest, new.finish_time);
END;
CREATE TABLE spells ({", ".join(AttemptRow._fields)}, PRIMARY KEY (number, attempt)) WITHOUT ROWID;
CREATE INDEX spells_by_finish ON spells (finish);
CREATE INDEX spells_by_reservation ON spells (reservation) WHERE reservation IS NOT NULL;
CREATE INDEX spells_killed ON spells (owner, name) WHERE killed;
CREATE TABLE gaps (start REAL, stop REAL, cause TEXT);
CREATE TABLE things (kind TEXT, key TEXT, body BLOB NOT NULL, PRIMARY KEY (kind, key));
CREATE TABLE past_reservations (number INTEGER PRIMARY KEY, ended_at REAL, body BLOB NOT NULL);
CREATE INDEX past_reservations_by_end ON past_reservations (ended_at);
CREATE TABLE cpu_totals (owner TEXT, queue TEXT, seconds REAL, PRIMARY KEY (owner, queue));
CREATE TABLE events (
    sequence INTEGER PRIMARY KEY,
    time REAL NOT NULL,
    topic TEXT NOT NULL,
    retain INTEGER NOT NULL,
    body BLOB NOT NULL
);
-- What the broker should retain for jobs, and any topic that has yet to be cleared there.
CREATE TABLE topics (topic TEXT PRIMARY KEY, sequence INTEGER NOT NULL, expires REAL, body BLOB);
CREATE INDEX topics_by_expiry ON topics (expires) WHERE expires IS NOT NULL
"""
_ACCOUNT = "json_extract(CAST(body AS TEXT), '$.report.current.accountingId')"
_PROJECT = "json_extract(CAST(body AS TEXT), '$.report.current.project')"


class JobRow(NamedTuple):
    number: int
    job_id: str
    state: str | None
    listed: bool
    owner: str | None
    queue: str | None
    array_job_id: str | None
    ended_at: float | None
    finish_time: float | None
    words: str
    body: bytes


class EventRow(NamedTuple):
    sequence: int
    time: float
    topic: str
    retain: bool
    body: bytes


class TopicRow(NamedTuple):
    topic: str
    #: The topic is published or cleared only after the event of this number.
    sequence: int
    expires: float | None
    body: bytes | None


class Commit(msgspec.Struct):
    facts: dict[str, Any] = {}
    jobs: list[JobRow] = []
    forgotten_jobs: list[int] = []
    #: By job number. These replace all of the job's earlier rows.
    attempts: dict[int, list[AttemptRow]] = {}
    gaps: list[tuple[float, float, str]] = []
    #: Kind, key and body; a null body deletes the row.
    things: list[tuple[str, str, bytes | None]] = []
    past_reservations: list[tuple[float, bytes]] = []
    cpu_totals: list[tuple[str, str, float]] = []
    events: list[EventRow] = []
    topics: list[TopicRow] = []


class JobFilter(NamedTuple):
    states: Collection[str] = ()
    owner: str | None = None
    queue: str | None = None
    array_job_id: str | None = None
    #: Leaves out the jobs that ended before this time.
    ended_since: float | None = None
    #: A half-open range of finish times.
    finished: tuple[float | None, float | None] = (None, None)
    #: Part of a job's id, name or owner, ignoring case.
    search: str | None = None
    #: Only this user's own jobs, and those of these accounts or projects.
    leader: tuple[str, Collection[str]] | None = None


class Reader:
    """Queries. Each sees the last commit, and holds up no writer."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute
        self.connection = connection

    def _bodies(self, query: str, *values: object) -> Iterator[bytes]:
        return (body for (body,) in self._execute(query, values))

    def facts(self) -> dict[str, Any]:
        return dict(self._execute("SELECT key, value FROM facts"))

    def things(self, kind: str) -> Iterator[bytes]:
        return self._bodies("SELECT body FROM things WHERE kind = ? ORDER BY rowid", kind)

    def cpu_totals(self) -> dict[tuple[str, str], float]:
        rows = self._execute("SELECT * FROM cpu_totals")
        return {(owner, queue): seconds for owner, queue, seconds in rows}

    def recent_jobs(self, ended_since: float) -> Iterator[bytes]:
        query = "SELECT body FROM jobs WHERE ended_at IS NULL OR ended_at >= ?"
        return self._bodies(query, ended_since)

    def newest_jobs(self, job_ids: Collection[str]) -> list[bytes]:
        """The newest named job of each id, and the newest array's own record."""
        # One query for each: SQLite's JSON functions would cut an id short at a NUL.
        query = (
            "SELECT body FROM jobs WHERE number IN ("
            " (SELECT max(number) FROM jobs INDEXED BY jobs_by_id WHERE job_id = ?1 AND listed),"
            " (SELECT max(number) FROM jobs INDEXED BY jobs_by_id WHERE job_id = ?1"
            f" AND array_job_id = ?1 AND {TASK_NUMBER} IS NULL))"
        )
        return [body for job_id in job_ids for body in self._bodies(query, job_id)]

    def jobs_with_id(self, job_id: str) -> list[bytes]:
        return list(self._bodies("SELECT body FROM jobs WHERE job_id = ?", job_id))

    def has_batch_jobs(self) -> bool:
        query = "SELECT 1 FROM jobs INDEXED BY jobs_by_id WHERE instr(job_id, ?) != 1 LIMIT 1"
        return self._execute(query, [LOCAL_PREFIX]).fetchone() is not None

    def job(self, number: int) -> bytes | None:
        return next(self._bodies("SELECT body FROM jobs WHERE number = ?", number), None)

    def array_task(self, array_job_id: str, task_id: int) -> bytes | None:
        """The newest job that is this task of that array."""
        query = (
            f"SELECT body FROM jobs WHERE array_job_id = ? AND listed AND {TASK_NUMBER} = ?"
            " ORDER BY number DESC LIMIT 1"
        )
        return next(self._bodies(query, array_job_id, task_id), None)

    def jobs(self, wanted: JobFilter, before: int | None, limit: int) -> list[tuple[int, bytes]]:
        """Newest first."""
        first = None
        if wanted.finished != (None, None):
            since, until = wanted.finished
            query = (
                f"SELECT min(block) * {BLOCK}, (max(block) + 1) * {BLOCK} - 1 FROM spans"
                " WHERE latest >= ? AND earliest < ?"
            )
            span = [since or 0, math.inf if until is None else until]
            first, last = self._execute(query, span).fetchone()
            if last is None:
                return []
            before = last + 1 if before is None else min(last + 1, before)
        tests = {
            "number < ?": before,
            "number >= ?": first,
            "finish_time >= ?": wanted.finished[0],
            "finish_time < ?": wanted.finished[1],
            "instr(words, ?)": wanted.search and wanted.search.casefold(),
            "owner = ?": wanted.owner,
            "queue = ?": wanted.queue,
            "array_job_id = ?": wanted.array_job_id,
            "state IN (SELECT value FROM json_each(?))": (
                msgspec.json.encode(list(wanted.states)).decode() if wanted.states else None
            ),
            "number IN (SELECT number FROM jobs WHERE ended_at IS NULL OR ended_at >= ?)": (
                wanted.ended_since
            ),
        }
        given = {test: value for test, value in tests.items() if value is not None}
        where, values = " AND ".join(["listed", *given]), [*given.values()]
        if wanted.leader:
            name, accounts = wanted.leader
            marks = ", ".join("?" * len(accounts))
            where += f" AND (owner = ? OR {_ACCOUNT} IN ({marks}) OR {_PROJECT} IN ({marks}))"
            values += [name, *accounts, *accounts]
        keyed = wanted.owner, wanted.array_job_id
        index = "INDEXED BY jobs_in_order" if keyed == (None, None) else ""
        query = (
            f"SELECT number, body FROM jobs WHERE number IN (SELECT number FROM jobs {index}"
            f" WHERE {where} ORDER BY number DESC LIMIT ?) ORDER BY number DESC"
        )
        return self._execute(query, [*values, limit]).fetchall()

    def past_reservations(self, before: int | None, limit: int) -> list[tuple[int, bytes]]:
        return self._execute(
            "SELECT number, body FROM past_reservations WHERE ?1 IS NULL OR number < ?1"
            " ORDER BY number DESC LIMIT ?2",
            [before, limit],
        ).fetchall()

    def reserved_use(self, reservation_id: str, since: float, until: float) -> float:
        """The slot seconds that the reservation's jobs held between the two times."""
        query = (
            "SELECT total(CASE WHEN rates IS NOT NULL THEN charged(rates, 'slots', ?2, ?3)"
            " ELSE slots * max(0, min(coalesce(finish, ?3), ?3) - max(start, ?2)) END)"
            " FROM spells WHERE reservation = ?1"
        )
        return float(self._execute(query, [reservation_id, since, until]).fetchone()[0])

    def events(self, after: int, limit: int) -> list[EventRow]:
        query = "SELECT * FROM events WHERE sequence > ? ORDER BY sequence LIMIT ?"
        return [EventRow(*row) for row in self._execute(query, [after, limit])]

    def topics(self, after: str, limit: int) -> list[TopicRow]:
        query = "SELECT * FROM topics WHERE topic > ? ORDER BY topic LIMIT ?"
        return [TopicRow(*row) for row in self._execute(query, [after, limit])]

    def expired_topics(self, now: float, published: int, limit: int) -> list[TopicRow]:
        query = "SELECT * FROM topics WHERE expires <= ? AND sequence <= ? LIMIT ?"
        return [TopicRow(*row) for row in self._execute(query, [now, published, limit])]

    def close(self) -> None:
        self.connection.close()


class Store(Database):
    def __init__(self, folder: Path) -> None:
        super().__init__(
            folder / FILE_NAME,
            application_id=APPLICATION_ID,
            version=FORMAT,
            schema=_SCHEMA,
            migrations=MIGRATIONS,
            shrinkable=True,
        )
        with self.transaction() as db:
            db.execute("INSERT OR IGNORE INTO facts VALUES ('storeId', ?)", [secrets.token_hex(12)])
            db.execute("INSERT OR IGNORE INTO facts VALUES ('began', ?)", [time.time()])

    def reader(self) -> Reader:
        """A connection of its own, for one thread at a time."""
        connection = sqlite3.connect(self.path, check_same_thread=False)
        connection.execute("PRAGMA query_only = ON")
        connection.create_function("charged", 4, charged_in, deterministic=True)
        return Reader(connection)

    def finish_migration(self) -> None:
        """Run the Python part of a migration, if it has not run yet."""
        with self.transaction() as db:
            if db.execute("DELETE FROM facts WHERE key = 'arraysLackRecords'").rowcount:
                add_array_records(db)

    def adopt_backup(self, later_than: float = 0.0) -> dict[str, Any]:
        """Take a new storeId and skip job numbers, since ones past the backup's may be in use.

        Returns the changed facts. The restore is dated after `later_than`.
        """
        with self.transaction() as db:
            facts = Reader(db).facts()
            old = facts["storeId"]
            # The first half is part of every jobUid, which must not change.
            new = old[:UID_PREFIX] + secrets.token_hex(6)
            changed = {
                "storeId": new,
                # No store averages a job each millisecond.
                "jobCount": max(facts.get("jobCount", 0), int(time.time() * 1000)),
                "published": facts.get("sequence", 0),
                "swept": 0,
                "restored": max(time.time(), later_than + 1, facts.get("restored", 0) + 1),
            }
            db.executemany("REPLACE INTO facts VALUES (?, ?)", changed.items())
            db.execute("DELETE FROM facts WHERE key = 'backup'")
            db.execute("DELETE FROM events")
            db.execute("UPDATE topics SET body = CAST(replace(body, ?, ?) AS BLOB)", [old, new])
            db.execute(
                "UPDATE things SET body = CAST(json_remove(CAST(body AS TEXT), '$.listed') AS BLOB)"
                " WHERE kind = 'feed'"
            )
        return changed

    def commit(self, commit: Commit) -> None:
        self.check_in_place()
        with self.transaction() as db:

            def many(statement: str, rows: Collection[Sequence[object]]) -> None:
                # Even an empty call releases the GIL, and must then wait for the event loop.
                if rows:
                    db.executemany(statement, rows)

            many("REPLACE INTO facts VALUES (?, ?)", commit.facts.items())
            many("REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", commit.jobs)
            many("DELETE FROM jobs WHERE number = ?", [(n,) for n in commit.forgotten_jobs])
            many("DELETE FROM spells WHERE number = ?", [(n,) for n in commit.attempts])
            marks = ", ".join("?" * len(AttemptRow._fields))
            many(f"INSERT INTO spells VALUES ({marks})", list(chain(*commit.attempts.values())))
            many("INSERT INTO gaps VALUES (?, ?, ?)", commit.gaps)
            many("REPLACE INTO things VALUES (?, ?, ?)", [t for t in commit.things if t[2]])
            deleted = [(kind, key) for kind, key, body in commit.things if not body]
            many("DELETE FROM things WHERE kind = ? AND key = ?", deleted)
            many("INSERT INTO past_reservations VALUES (NULL, ?, ?)", commit.past_reservations)
            many("REPLACE INTO cpu_totals VALUES (?, ?, ?)", commit.cpu_totals)
            many("INSERT INTO events VALUES (?, ?, ?, ?, ?)", commit.events)
            many("REPLACE INTO topics VALUES (?, ?, ?, ?)", commit.topics)

    def forget_topics(self, cleared: list[TopicRow]) -> None:
        """A topic that a newer event has written since stays."""
        with self.transaction() as db:
            query = "DELETE FROM topics WHERE topic = ? AND sequence = ?"
            db.executemany(query, [(row.topic, row.sequence) for row in cleared])

    def expire_unknown_topics(self, topics: list[str]) -> int:
        """Give each topic that has no row an expired one, and return how many there were."""
        with self.transaction() as db:
            query = "INSERT OR IGNORE INTO topics VALUES (?, 0, 0, NULL)"
            return db.executemany(query, [(topic,) for topic in topics]).rowcount

    def prune_events(self, before: float, published: int, limit: int) -> int:
        """Delete from the oldest on, so that the remaining events have no gap."""
        with self.transaction() as db:
            last = 0
            query = "SELECT sequence, time FROM events ORDER BY sequence LIMIT ?"
            for sequence, when in db.execute(query, [limit]).fetchall():
                if when >= before or sequence > published:
                    break
                last = sequence
            return db.execute("DELETE FROM events WHERE sequence <= ?", [last]).rowcount

    def prune_history(self, before: float, limit: int) -> int:
        """Return the most rows deleted from one table. CPU totals are kept apart, and stay."""
        with self.transaction() as db:
            oldest = "SELECT number FROM jobs WHERE ended_at < ? LIMIT ?"
            db.execute(f"DELETE FROM spells WHERE number IN ({oldest})", [before, limit])
            db.execute("DELETE FROM gaps WHERE stop < ?", [before])
            return max(
                db.execute(
                    f"DELETE FROM {table} WHERE number IN"
                    f" (SELECT number FROM {table} WHERE ended_at < ? LIMIT ?)",
                    [before, limit],
                ).rowcount
                for table in ("jobs", "past_reservations")
            )
