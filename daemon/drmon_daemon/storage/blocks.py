"""What lists and reports need of each job, in columns, for one block of job numbers at a time.

A commit writes a job's rows to `loose_rows`, where they overrule the block's packed columns until
the block is packed again. So a query reads only the columns that it needs, of the blocks whose
bounds it touches, and a commit does not wait for any compression.
"""

import math
import sqlite3
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain, compress
from typing import Any, NamedTuple, get_type_hints

import msgspec
import numpy as np
from numpy.typing import NDArray

from drmon_daemon.storage.columns import Indices, Mask, Numbers, Texts, pack, unpack
from drmon_daemon.storage.job_rows import Placement, Row

#: Job numbers in one block. Part of the format.
BLOCK = 4096
#: A block is packed once it has this many loose jobs, or the most of over `MOST_LOOSE` in all.
WORTH_PACKING, MOST_LOOSE = 1024, 4096

_NUMBER, _FLAG = np.dtype("<f8"), np.dtype(np.bool_)
#: Each column's type, which is None for texts. `placements` holds the number of a row's hosts.
_TYPES: dict[str, np.dtype[Any] | None] = {
    name: None if kind == str | None else _FLAG if kind is bool else _NUMBER
    for name, kind in (get_type_hints(Row) | get_type_hints(Placement) | {"revision": int}).items()
}
_dump = msgspec.msgpack.Encoder().encode
_load = msgspec.msgpack.Decoder().decode


class Bounds(NamedTuple):
    """A row of the table `blocks`. Commits widen it, and packing makes it tight again."""

    block: int
    revision: int
    #: Of `first_seen`.
    oldest: float
    newest: float
    #: Of the times of its jobs' runs and ends. `latest` is infinite while one runs.
    earliest: float
    latest: float
    #: The latest `ended_at`, which is infinite while a job is unfinished.
    last_end: float
    gpus: bool


class Block:
    """Reads each column on first use, so it must stay within one transaction."""

    def __init__(self, db: sqlite3.Connection, bounds: Bounds) -> None:
        self.bounds, self.db = bounds, db
        self._columns: dict[str, Any] = {}

    def numbers(self, name: str) -> Numbers:
        found: Numbers = self._column(name)
        return found

    def flags(self, name: str) -> Mask:
        found: Mask = self._column(name)
        return found

    def texts(self, name: str) -> Texts:
        found: Texts = self._column(name)
        return found

    @cached_property
    def placed_rows(self) -> Indices:
        """For each item in the columns of `Placement`, the row that it belongs to."""
        counts = self.numbers("placements").astype(np.intp)
        return np.repeat(np.arange(len(counts)), counts)

    def _column(self, name: str) -> Any:
        if name not in self._columns:
            self._columns[name] = self._merged(name) if self._loose else self._packed(name)
        return self._columns[name]

    def _packed(self, name: str) -> Any:
        query = "SELECT words, data FROM columns WHERE block = ? AND name = ?"
        found, dtype = self.db.execute(query, [self.bounds.block, name]).fetchone(), _TYPES[name]
        if dtype is None:
            return Texts.unpacked(*found) if found else Texts.of(())
        return unpack(found[1], dtype) if found else np.empty(0, dtype)

    def _merged(self, name: str) -> Any:
        packed, dtype = self._packed(name), _TYPES[name]
        kept = self._kept_placements if name in Placement._fields else self._kept
        loose = self._loose_columns.get(name, ())
        if dtype is None:
            return Texts.of(chain(compress(packed.tolist(), kept.tolist()), loose))
        return np.concatenate([packed[kept], np.array(loose, dtype)])

    @cached_property
    def _loose(self) -> list[tuple[int, int, bytes]]:
        query = "SELECT * FROM loose_rows WHERE number BETWEEN ? AND ?"
        return self.db.execute(query, _range(self.bounds.block)).fetchall()

    @cached_property
    def _loose_columns(self) -> dict[str, Sequence[Any]]:
        jobs = [(revision, _load(rows)) for _, revision, rows in self._loose]
        rows = [row for _, own in jobs for row in own]
        found: dict[str, Sequence[Any]] = dict(
            zip(Row._fields, zip(*rows, strict=True), strict=False)
        )
        placements = found.get("placements", ())
        found.update(zip(Placement._fields, zip(*chain(*placements), strict=True), strict=False))
        found["placements"] = list(map(len, placements))
        found["revision"] = [revision for revision, own in jobs for _ in own]
        return found

    @cached_property
    def _kept(self) -> Mask:
        """The packed rows of the jobs that have no loose rows."""
        first, overruled = self.bounds.block * BLOCK, np.zeros(BLOCK, np.bool_)
        overruled[[number - first for number, _, _ in self._loose]] = True
        kept: Mask = ~overruled[(self._packed("number") - first).astype(np.intp)]
        return kept

    @cached_property
    def _kept_placements(self) -> Mask:
        return np.repeat(self._kept, self._packed("placements").astype(np.intp))


def _range(block: int) -> tuple[int, int]:
    return block * BLOCK, (block + 1) * BLOCK - 1


def all_bounds(db: sqlite3.Connection) -> list[Bounds]:
    return list(map(Bounds._make, db.execute("SELECT * FROM blocks")))


def write(db: sqlite3.Connection, rows: Mapping[int, list[Row]], revision: int) -> None:
    """Replace these jobs' rows. An empty list removes a job."""
    loose = [(number, revision, _dump(own)) for number, own in rows.items()]
    db.executemany("REPLACE INTO loose_rows VALUES (?, ?, ?)", loose)
    by_block: dict[int, list[Row]] = {}
    for number, own in rows.items():
        by_block.setdefault(number // BLOCK, []).extend(own)
    widened = [_bounds(block, revision, own) for block, own in by_block.items()]
    db.executemany(
        "INSERT INTO blocks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT (block) DO UPDATE"
        " SET revision = ?2, oldest = min(oldest, ?3), newest = max(newest, ?4),"
        " earliest = min(earliest, ?5), latest = max(latest, ?6), last_end = max(last_end, ?7),"
        " gpus = max(gpus, ?8)",
        widened,
    )


_BOUNDED = ("first_seen", "start", "finish", "placed", "finish_time", "ended_at", "gpus")


def _bounds(block: int, revision: int, rows: list[Row]) -> Bounds:
    columns = [np.array([getattr(row, name) for row in rows], _NUMBER) for name in _BOUNDED]
    return _bounds_of(block, revision, *columns)


def _bounds_of(block: int, revision: int, *columns: NDArray[Any]) -> Bounds:
    seen, start, finish, placed, finish_time, ended_at, gpus = columns
    times = np.concatenate([start, finish, placed, finish_time, ended_at])
    running = (np.isnan(finish) & ~np.isnan(start)).any()
    return Bounds(
        block,
        revision,
        float(seen.min(initial=math.inf)),
        float(seen.max(initial=-math.inf)),
        float(np.fmin.reduce(times, initial=math.inf)),
        math.inf if running else float(np.fmax.reduce(times, initial=-math.inf)),
        math.inf if np.isnan(ended_at).any() else float(ended_at.max(initial=-math.inf)),
        bool((gpus > 0).any()),
    )


def pack_fullest(db: sqlite3.Connection, least: int = WORTH_PACKING) -> bool:
    """Pack the block with the most loose jobs, if that is worth it. Return whether it was."""
    query = f"SELECT count(*), number / {BLOCK} FROM loose_rows GROUP BY 2"
    counts = db.execute(query).fetchall()
    count, block = max(counts, default=(0, 0))
    if worth := count >= least or sum(count for count, _ in counts) > MOST_LOOSE:
        pack_block(db, block)
    return worth


def pack_block(db: sqlite3.Connection, number: int) -> None:
    query = "SELECT * FROM blocks WHERE block = ?"
    block = Block(db, Bounds._make(db.execute(query, [number]).fetchone()))
    cells = [
        (number, name, *block.texts(name).packed())
        if dtype is None
        else (number, name, None, pack(block.numbers(name)))
        for name, dtype in _TYPES.items()
        if len(block.numbers("number"))
    ]
    bounds = _bounds_of(number, block.bounds.revision, *map(block.numbers, _BOUNDED))
    db.execute("DELETE FROM loose_rows WHERE number BETWEEN ? AND ?", _range(number))
    db.execute("DELETE FROM columns WHERE block = ?", [number])
    db.execute("DELETE FROM blocks WHERE block = ?", [number])
    if cells:
        db.executemany("INSERT INTO columns VALUES (?, ?, ?, ?)", cells)
        db.execute("INSERT INTO blocks VALUES (?, ?, ?, ?, ?, ?, ?, ?)", bounds)


def drop_if_empty(db: sqlite3.Connection, block: int) -> None:
    if not db.execute("SELECT 1 FROM jobs WHERE number BETWEEN ? AND ?", _range(block)).fetchone():
        pack_block(db, block)
