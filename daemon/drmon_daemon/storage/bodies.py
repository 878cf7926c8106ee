"""Whole jobs. A body stays loose while it may change, and is then compressed with its neighbours.

Bundles fill in the order in which jobs end, so pruning frees them whole.
"""

import sqlite3
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from drmon_daemon.storage.columns import QUICK, TIGHT, compress, decompress, pack, unpack

#: A bundle closes at this many bytes of bodies. Reading one job costs the whole bundle.
BUNDLE_BYTES = 256 * 1024
#: Seconds after an ended job's last change, by which its late records have usually come.
SETTLING_TIME = 120.0
#: One step of a series: its CPU time and its memory.
_CELL, _COUNT = np.dtype("<u8"), np.dtype("<u2")

_dump = msgspec.msgpack.Encoder().encode
_load = msgspec.msgpack.Decoder(list[memoryview]).decode


class Body(NamedTuple):
    #: The JSON of a `Job`, without the cells of its series.
    text: bytes
    cells: bytes


class JobRow(NamedTuple):
    """A row of `jobs`, and the body that it points to."""

    number: int
    job_id: str
    first_seen: int
    listed: bool
    array_job_id: str | None
    array_task: int | None
    kept_from: int | None
    imported: bool
    body: Body


_UPSERT = """
INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) ON CONFLICT (number) DO UPDATE
SET job_id = ?2, listed = ?4, array_job_id = ?5, array_task = ?6, kept_from = ?7,
    imported = ?8, bundle = ?9, place = ?10
WHERE (job_id, listed, array_job_id, array_task, kept_from, imported, bundle)
    IS NOT (?2, ?4, ?5, ?6, ?7, ?8, ?9)
"""


def write_loose(db: sqlite3.Connection, rows: Sequence[JobRow], now: float) -> None:
    db.executemany(_UPSERT, [(*row[:-1], None, None) for row in rows])
    db.executemany(
        "REPLACE INTO loose_bodies VALUES (?, ?, ?, ?)",
        [
            (
                r.number,
                None if r.kept_from is None else now + SETTLING_TIME,
                r.body.cells,
                r.body.text,
            )
            for r in rows
        ],
    )


def write_bundled(db: sqlite3.Connection, rows: Sequence[JobRow]) -> None:
    """For many jobs that ended long ago."""
    start = size = 0
    for stop, row in enumerate(rows, 1):
        size += len(row.body.text)
        if size >= BUNDLE_BYTES or stop == len(rows):
            own = rows[start:stop]
            # Imported jobs are small anyway, and come thousands a second.
            level = QUICK if own[0].imported else TIGHT
            bundle = _add_bundle(db, [row.body for row in own], level)
            db.executemany(_UPSERT, [(*r[:-1], bundle, place) for place, r in enumerate(own)])
            start, size = stop, 0
    db.executemany("DELETE FROM loose_bodies WHERE number = ?", [row[:1] for row in rows])


def bundle_settled(db: sqlite3.Connection, now: float) -> bool:
    """Make one bundle, if enough bodies have settled. Return whether they have."""
    query = "SELECT number, length(body) FROM loose_bodies WHERE settles <= ? ORDER BY settles"
    numbers, size = [], 0
    for number, length in (found := db.execute(query, [now])):
        numbers.append(number)
        if (size := size + length) >= BUNDLE_BYTES:
            break
    found.close()
    if size < BUNDLE_BYTES:
        return False
    bodies = read(db, numbers)
    bundle = _add_bundle(db, list(bodies.values()), TIGHT)
    moved = [(bundle, place, number) for place, number in enumerate(bodies)]
    db.executemany("UPDATE jobs SET bundle = ?, place = ? WHERE number = ?", moved)
    db.executemany("DELETE FROM loose_bodies WHERE number = ?", [(n,) for n in numbers])
    return True


def _add_bundle(db: sqlite3.Connection, bodies: list[Body], level: int) -> int:
    steps = cells = None
    if joined := b"".join([body.cells for body in bodies]):
        steps = np.array([len(body.cells) // _CELL.itemsize for body in bodies], _COUNT).tobytes()
        cells = pack(np.frombuffer(joined, _CELL))
    texts = compress(_dump([body.text for body in bodies]), level)
    made = db.execute("INSERT INTO bundles VALUES (NULL, ?, ?, ?)", [steps, cells, texts]).lastrowid
    assert made is not None
    db.execute("INSERT INTO bundle_uses VALUES (?, ?)", [made, len(bodies)])
    return made


def read(db: sqlite3.Connection, numbers: Collection[int]) -> dict[int, Body]:
    """The bodies of those of these jobs that exist."""
    found: dict[int, Body] = {}
    for bundle, places in _places(db, numbers):
        if bundle is None:
            query = "SELECT body, cells FROM loose_bodies WHERE number = ?"
            found |= {n: Body(*_one(db, query, n)) for n, _ in places}
            continue
        steps, cells, texts = _one(
            db, "SELECT steps, cells, bodies FROM bundles WHERE id = ?", bundle
        )
        bodies, (joined, edges) = _load(decompress(texts)), _cells(steps, cells)
        for number, place in places:
            own = joined[edges[place] : edges[place + 1]].tobytes() if edges else b""
            found[number] = Body(bytes(bodies[place]), own)
    return found


def read_cpu_steps(
    db: sqlite3.Connection, numbers: list[int]
) -> tuple[NDArray[np.float32], NDArray[np.intp]]:
    """The CPU seconds of these jobs' series, end to end, and the length of each."""
    found: dict[int, bytes] = {}
    for bundle, places in _places(db, numbers):
        if bundle is None:
            query = "SELECT cells FROM loose_bodies WHERE number = ?"
            found |= {number: _one(db, query, number)[0] for number, _ in places}
            continue
        joined, edges = _cells(*_one(db, "SELECT steps, cells FROM bundles WHERE id = ?", bundle))
        found |= {n: joined[edges[place] : edges[place + 1]].tobytes() for n, place in places}
    series = [found[number] for number in numbers]
    sizes = np.fromiter(map(len, series), np.intp) // _CELL.itemsize
    return np.frombuffer(b"".join(series), "<f4")[::2], sizes


def _one(db: sqlite3.Connection, query: str, key: int) -> tuple[bytes, ...]:
    row: tuple[bytes, ...] | None = db.execute(query, [key]).fetchone()
    if row is None:
        raise sqlite3.DatabaseError("a job's body is missing")
    return row


def _cells(steps: bytes | None, cells: bytes | None) -> tuple[NDArray[np.uint64], list[int]]:
    """A bundle's series end to end, and where each begins."""
    if not (steps and cells):
        return np.empty(0, _CELL), []
    return unpack(cells, _CELL), [0, *np.frombuffer(steps, _COUNT).cumsum().tolist()]


def _places(
    db: sqlite3.Connection, numbers: Collection[int]
) -> Iterator[tuple[int | None, list[tuple[int, int]]]]:
    query = (
        "SELECT bundle, number, place FROM jobs"
        " WHERE number IN (SELECT value FROM json_each(?)) ORDER BY bundle"
    )
    rows = db.execute(query, [msgspec.json.encode(list(numbers)).decode()]).fetchall()
    for bundle, own in groupby(rows, key=lambda row: row[0]):
        yield bundle, [row[1:] for row in own]
