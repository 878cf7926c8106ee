"""An agent's numbered records on disk, kept until the daemon's receipt covers them."""

import logging
import secrets
from collections.abc import Iterable, Mapping
from itertools import accumulate
from pathlib import Path

import orjson

from drmon_bus.database import Database
from drmon_schemas.codec import decode, encode
from drmon_schemas.delivery import Batch, Mark
from drmon_schemas.reports import Report

log = logging.getLogger(__name__)

FORMAT = 1
BATCH_RECORDS = 500
BATCH_BYTES = 256 * 1024
#: The outbox's own keys: the daemon's last mark, and the host and boot that last opened the file.
_MARK, _OWNER = "outbox/mark", "outbox/place"

_SCHEMA = """
CREATE TABLE outbox (stream TEXT NOT NULL, starts INTEGER NOT NULL, dropped INTEGER NOT NULL);
CREATE TABLE records (number INTEGER PRIMARY KEY AUTOINCREMENT, body BLOB NOT NULL);
CREATE TABLE notes (key TEXT PRIMARY KEY, body BLOB NOT NULL) WITHOUT ROWID
"""
_TALLY = "SELECT count(*), coalesce(sum(length(body)), 0) FROM records"


class Outbox:
    """Also holds the agent's saved state, such as its cursor in a log file, in the table `notes`.

    A change to that state is committed in one transaction with the records that it led to, so
    a crash neither repeats nor skips a record.
    """

    #: Names this series of record numbers. Random, so that a wiped outbox is a new stream.
    stream: str
    #: How often the file has been opened.
    starts: int
    #: How many records wait for a receipt.
    backlog: int

    def __init__(self, path: Path, max_bytes: int) -> None:
        self._database = Database(path, application_id=0x64726D6F, version=FORMAT, schema=_SCHEMA)
        # Little is ever read twice, and SQLite's usual cache would grow to 2 MB.
        self._database.pragma("cache_size = -128")
        self._max_bytes = max_bytes
        with self._database.transaction() as db:
            if not db.execute("UPDATE outbox SET starts = starts + 1").rowcount:
                db.execute("INSERT INTO outbox VALUES (?, 1, 0)", [secrets.token_hex(8)])
            self.stream, self.starts, self._dropped = db.execute("SELECT * FROM outbox").fetchone()
            self.backlog, self._bytes = db.execute(_TALLY).fetchone()
        self._overflowing = False

    def claim(self, host: str, boot: str) -> None:
        """Empty an outbox that was copied from another host, as in a node image. Call this first.

        Both the name and the boot id must differ, since a host can be renamed or rebooted.
        """
        owner = orjson.dumps([host.partition(".")[0].lower(), boot])
        if (last := self._read_key(_OWNER)) == owner:
            return
        if last and all(a != b for a, b in zip(*map(orjson.loads, (last, owner)), strict=True)):
            log.warning("the outbox is a copy of %s's, so it starts afresh", orjson.loads(last)[0])
            with self._database.transaction() as db:
                db.execute("DELETE FROM records")
                db.execute("DELETE FROM notes")
            self.backlog = self._bytes = 0
            self.fork()
        self.add([], {_OWNER: owner})

    def fork(self) -> None:
        """Switch to a new stream, and number the waiting records from 1."""
        stream = secrets.token_hex(8)
        with self._database.transaction() as db:
            (first,) = db.execute("SELECT coalesce(min(number), 1) FROM records").fetchone()
            # By way of negative numbers, since no two rows may share one even for a moment.
            db.execute("UPDATE records SET number = -number")
            db.execute("UPDATE records SET number = 1 - number - ?", [first])
            db.execute("UPDATE sqlite_sequence SET seq = ? WHERE name = 'records'", [self.backlog])
            db.execute("UPDATE outbox SET stream = ?, dropped = 0", [stream])
        self.stream, self._dropped = stream, 0

    def saved_mark(self) -> Mark | None:
        """The mark in the last receipt that confirmed any records."""
        body = self._read_key(_MARK)
        return decode(body, Mark) if body else None

    def _read_key(self, key: str) -> bytes | None:
        rows = self._database.connection.execute("SELECT body FROM notes WHERE key = ?", [key])
        return next((body for (body,) in rows.fetchall()), None)

    def add(self, records: Iterable[Report], state: Mapping[str, bytes | None] = {}) -> None:
        """Commit records and changes to the saved state together. None deletes a key."""
        bodies = [encode(record) for record in records]
        if not bodies and not state:
            return
        with self._database.transaction() as db:
            db.executemany("INSERT INTO records (body) VALUES (?)", [(body,) for body in bodies])
            for key, value in state.items():
                if value is None:
                    db.execute("DELETE FROM notes WHERE key = ?", [key])
                else:
                    db.execute("REPLACE INTO notes VALUES (?, ?)", [key, value])
        self.backlog += len(bodies)
        self._bytes += sum(map(len, bodies))
        while (excess := self._excess()) > 0:
            self._drop_oldest(excess)

    def saved_state(self) -> dict[str, bytes]:
        return dict(
            self._database.connection.execute(
                "SELECT key, body FROM notes WHERE key NOT IN (?, ?)", [_MARK, _OWNER]
            )
        )

    def batch(self, now: float) -> Batch | None:
        """The oldest records, within the limits of one message."""
        rows = self._database.connection.execute(
            "SELECT number, body FROM records ORDER BY number LIMIT ?", [BATCH_RECORDS]
        ).fetchall()
        if not rows:
            return None
        sizes = accumulate(len(body) for _, body in rows)
        count = max(1, sum(size <= BATCH_BYTES for size in sizes))
        records = [orjson.loads(body) for _, body in rows[:count]]
        return Batch(
            stream=self.stream, first=rows[0][0], time=now, dropped=self._dropped, records=records
        )

    def confirm(self, through: int, mark: Mark | None = None) -> int:
        """Delete the records that a receipt covers, and return their count."""
        count = self._delete(through, dropping=False, mark=mark)
        self._overflowing = self._overflowing and not count
        return count

    def close(self) -> None:
        self._database.close()

    def _excess(self) -> float:
        """Roughly how many bytes of records to drop. On disk they take up to twice their length."""
        # The saved state shares the file. However large it is, records keep a quarter of the limit.
        spare = self._bytes - self._max_bytes / 4
        if spare <= 0:
            return 0
        (used,) = self._database.connection.execute(
            "SELECT (page_count - freelist_count) * page_size"
            " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        ).fetchone()
        return float(min(spare, (used - self._max_bytes) * self._bytes / used))

    def _drop_oldest(self, excess: float) -> None:
        through = 0
        rows = self._database.connection.execute("SELECT number, length(body) FROM records")
        for through, size in rows:  # noqa: B007 (the last number is the result)
            excess -= size
            if excess <= 0:
                break
        rows.close()
        self._dropped += self._delete(through, dropping=True)
        if not self._overflowing:
            log.error("the outbox is full, so its oldest records are being lost; see outbox_size")
        self._overflowing = True

    def _delete(self, through: int, *, dropping: bool, mark: Mark | None = None) -> int:
        with self._database.transaction() as db:
            count, size = db.execute(f"{_TALLY} WHERE number <= ?", [through]).fetchone()
            if count:
                db.execute("DELETE FROM records WHERE number <= ?", [through])
                if dropping:
                    db.execute("UPDATE outbox SET dropped = dropped + ?", [count])
                if mark:
                    db.execute("REPLACE INTO notes VALUES (?, ?)", [_MARK, encode(mark)])
        self.backlog -= count
        self._bytes -= size
        return int(count)
