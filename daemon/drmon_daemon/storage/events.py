"""The log of events. The latest are rows of their own, and older ones are compressed in bundles."""

import sqlite3
from typing import NamedTuple

import msgspec

from drmon_daemon.storage.columns import TIGHT, compress, decompress

BUNDLE_BYTES = 1024 * 1024
#: Events stay loose for this many seconds, since subscribers mostly read the latest.
LOOSE_TIME = 60.0


class EventRow(NamedTuple):
    sequence: int
    time: float
    topic: str
    retain: int
    body: bytes


_dump = msgspec.msgpack.Encoder().encode
_load = msgspec.msgpack.Decoder(list[EventRow]).decode


def read(db: sqlite3.Connection, after: int, limit: int) -> list[EventRow]:
    found: list[EventRow] = []
    query = "SELECT events FROM event_bundles WHERE last > ? ORDER BY last LIMIT 1"
    while len(found) < limit and (bundle := db.execute(query, [after]).fetchone()):
        found += [row for row in _load(decompress(bundle[0])) if row.sequence > after]
        after = found[-1].sequence
    if len(found) < limit:
        query = "SELECT * FROM events WHERE sequence > ? ORDER BY sequence LIMIT ?"
        found += map(EventRow._make, db.execute(query, [after, limit - len(found)]))
    return found[:limit]


def bundle_oldest(db: sqlite3.Connection, now: float) -> bool:
    """Make one bundle, if enough events are old enough. Return whether they were."""
    size, last = 0, None
    query = "SELECT sequence, time, length(body) FROM events ORDER BY sequence"
    for sequence, time, length in (found := db.execute(query)):
        # After the clock has stepped back, events seem to lie ahead.
        if abs(now - time) < LOOSE_TIME:
            break
        if (size := size + length) >= BUNDLE_BYTES:
            last = sequence
            break
    found.close()
    if last is None:
        return False
    rows = db.execute("SELECT * FROM events WHERE sequence <= ? ORDER BY 1", [last]).fetchall()
    bundle = last, max(row[1] for row in rows), compress(_dump(rows), TIGHT)
    db.execute("INSERT INTO event_bundles VALUES (?, ?, ?)", bundle)
    db.execute("DELETE FROM events WHERE sequence <= ?", [last])
    return True


def prune(db: sqlite3.Connection, before: float, published: int, limit: int) -> bool:
    """Delete from the oldest on, so that the rest have no gap. Return whether more may be due."""
    if first := db.execute("SELECT last, time FROM event_bundles ORDER BY last LIMIT 1").fetchone():
        if due := bool(first[1] < before and first[0] <= published):
            db.execute("DELETE FROM event_bundles WHERE last = ?", first[:1])
        return due
    last = 0
    query = "SELECT sequence, time FROM events ORDER BY sequence LIMIT ?"
    for sequence, time in (found := db.execute(query, [limit])):
        if time >= before or sequence > published:
            break
        last = sequence
    found.close()
    return db.execute("DELETE FROM events WHERE sequence <= ?", [last]).rowcount >= limit


def clear(db: sqlite3.Connection) -> None:
    db.execute("DELETE FROM events")
    db.execute("DELETE FROM event_bundles")
