"""The SQLite store. Its methods block, so the daemon calls them on threads of their own."""

import math
import secrets
import sqlite3
import time
from collections.abc import Collection, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec

from drmon_bus.database import Database
from drmon_daemon.state.cluster import UID_PREFIX
from drmon_daemon.state.model import Capacity
from drmon_daemon.storage import blocks, bodies, events
from drmon_daemon.storage.bodies import JobRow
from drmon_daemon.storage.events import EventRow
from drmon_daemon.storage.job_rows import ASKED, NEEDS, Row
from drmon_daemon.storage.reader import Reader, TopicRow
from drmon_daemon.storage.schema import APPLICATION_ID, FILE_NAME, FORMAT, MIGRATIONS, SCHEMA

#: Free pages past this many go back to the disk, so many in one step. New rows soon use the rest.
SPARE_PAGES, RELEASE_STEP = 256, 1000
_KILL = ("number", "attempt", "owner", "name", "slots", "account", "project", *ASKED, *NEEDS)


class Commit(msgspec.Struct):
    facts: dict[str, Any] = {}
    jobs: list[JobRow] = []
    #: Jobs that ended long ago, and so go straight into bundles.
    settled_jobs: list[JobRow] = []
    forgotten_jobs: list[int] = []
    #: By job number. These replace all of the job's earlier rows.
    rows: dict[int, list[Row]] = {}
    gaps: list[tuple[float, float, str]] = []
    #: Rows of the table `imports`.
    imports: list[tuple[float, float, str, float, float]] = []
    capacity: list[Capacity] = []
    #: Kind, key and body; a null body deletes the row.
    things: list[tuple[str, str, bytes | None]] = []
    past_reservations: list[tuple[float, bytes]] = []
    cpu_totals: list[tuple[str, str, float]] = []
    events: list[EventRow] = []
    topics: list[TopicRow] = []


class Store(Database):
    def __init__(self, folder: Path) -> None:
        super().__init__(
            folder / FILE_NAME,
            application_id=APPLICATION_ID,
            version=FORMAT,
            schema=SCHEMA,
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
        return Reader(connection)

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
            events.clear(db)
            db.execute("UPDATE topics SET body = CAST(replace(body, ?, ?) AS BLOB)", [old, new])
            db.execute(
                "UPDATE things SET body = CAST(json_remove(CAST(body AS TEXT), '$.listed') AS BLOB)"
                " WHERE kind = 'feed'"
            )
        return changed

    def commit(self, commit: Commit) -> None:
        self.check_in_place()
        with self.transaction():
            self.write(commit)

    def write(self, commit: Commit) -> None:
        """For a caller that has begun a transaction."""
        db = self.connection

        def many(statement: str, rows: Collection[Sequence[object]]) -> None:
            # Even an empty call releases the GIL, and must then wait for the event loop.
            if rows:
                db.executemany(statement, rows)

        many("REPLACE INTO facts VALUES (?, ?)", commit.facts.items())
        if commit.jobs:
            bodies.write_loose(db, commit.jobs, time.time())
        if commit.settled_jobs:
            bodies.write_bundled(db, commit.settled_jobs)
        many("DELETE FROM jobs WHERE number = ?", [(n,) for n in commit.forgotten_jobs])
        if commit.rows:
            self._write_rows(commit.rows)
        many("INSERT INTO gaps VALUES (?, ?, ?)", commit.gaps)
        query = "DELETE FROM imports WHERE start >= ? AND stop <= ? AND sender = ?"
        many(query, [row[:3] for row in commit.imports])
        many("INSERT INTO imports VALUES (?, ?, ?, ?, ?)", commit.imports)
        many("REPLACE INTO capacity VALUES (?2, ?1, ?3, ?4, ?5, ?6)", commit.capacity)
        many("REPLACE INTO things VALUES (?, ?, ?)", [t for t in commit.things if t[2]])
        deleted = [(kind, key) for kind, key, body in commit.things if not body]
        many("DELETE FROM things WHERE kind = ? AND key = ?", deleted)
        many("INSERT INTO past_reservations VALUES (NULL, ?, ?)", commit.past_reservations)
        many("REPLACE INTO cpu_totals VALUES (?, ?, ?)", commit.cpu_totals)
        many("INSERT INTO events VALUES (?, ?, ?, ?, ?)", commit.events)
        many("REPLACE INTO topics VALUES (?, ?, ?, ?)", commit.topics)

    def _write_rows(self, rows: dict[int, list[Row]]) -> None:
        query = (
            "INSERT INTO facts VALUES ('revision', 1)"
            " ON CONFLICT (key) DO UPDATE SET value = value + 1 RETURNING value"
        )
        db = self.connection
        blocks.write(db, rows, db.execute(query).fetchall()[0][0])
        db.executemany("DELETE FROM kills WHERE number = ?", [(number,) for number in rows])
        if kills := [attrgetter(*_KILL)(row) for own in rows.values() for row in own if row.killed]:
            db.executemany(f"INSERT INTO kills VALUES ({', '.join('?' * len(_KILL))})", kills)

    def compact(self, now: float) -> bool:
        """Compress a little of what is loose. Return whether there may be more."""
        with self.transaction() as db:
            done = blocks.pack_fullest(db), bodies.bundle_settled(db, now)
            return events.bundle_oldest(db, now) or any(done)

    def release_pages(self) -> bool:
        """Give some free pages back to the disk. Return whether there may be more."""
        with self.transaction() as db:
            spare = self.pragma("freelist_count") - SPARE_PAGES
            if spare <= SPARE_PAGES or not self.pragma("auto_vacuum"):
                return False
            db.executescript(f"PRAGMA incremental_vacuum({min(spare, RELEASE_STEP)})")
            if spare - RELEASE_STEP <= SPARE_PAGES:
                self.truncate_log()
            return True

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

    def prune_events(self, before: float, published: int, limit: int) -> bool:
        """Return whether there may be more."""
        with self.transaction() as db:
            return events.prune(db, before, published, limit)

    def prune_history(self, before: float, limit: int, now: float = math.inf) -> bool:
        """Return whether there may be more. CPU totals are kept apart, and stay."""
        with self.transaction() as db:
            query = "SELECT number FROM jobs WHERE kept_from < ? LIMIT ?"
            numbers = [number for (number,) in db.execute(query, [before, limit])]
            if numbers:
                db.executemany("DELETE FROM jobs WHERE number = ?", [(n,) for n in numbers])
                self._write_rows({number: [] for number in numbers})
                for block in {number // blocks.BLOCK for number in numbers}:
                    blocks.drop_if_empty(db, block)
                query = (
                    "INSERT INTO facts VALUES ('prunedTo', ?1)"
                    " ON CONFLICT (key) DO UPDATE SET value = max(value, ?1)"
                )
                db.execute(query, [before])
                db.execute("REPLACE INTO facts VALUES ('prunedAt', ?)", [now])
            db.execute("DELETE FROM gaps WHERE stop < ?", [before])
            db.execute("DELETE FROM imports WHERE time < ?", [before])
            counts = [
                db.execute(
                    f"DELETE FROM {table} WHERE {key} IN"
                    f" (SELECT {key} FROM {table} WHERE {end} < ? LIMIT ?)",
                    [before, limit],
                ).rowcount
                for table, key, end in (
                    ("past_reservations", "number", "ended_at"),
                    ("capacity", "stop", "stop"),
                )
            ]
            return max(len(numbers), *counts) >= limit
