"""Adds up pieces of attempts, waits and ends by group."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from drmon_daemon.report.pieces import Pieces
from drmon_daemon.state.bounds import MAX_SECONDS
from drmon_daemon.storage.blocks import BLOCK, Block
from drmon_daemon.storage.columns import Indices, Mask, Numbers
from drmon_schemas.base import MAX_COUNT
from drmon_schemas.consumption import Consumption
from drmon_schemas.enums import JobState, Total

#: A wait is kept as one integer: its group, and then its milliseconds in this many bits.
_WAIT_BITS = 42
_COUNTS = ("jobs", "unknown_slot_jobs", "inherited_limit_jobs", "default_limit_jobs")
_UNBOUNDED = ("unused_memory_time", "memory_time", "billing_time")
#: What a group with no runs is known to have.
_NO_RUNS: dict[str, Any] = dict.fromkeys(("slot_time", "gpu_time", "unmeasured_slot_time"), 0.0)
#: Each key of `floors`, with its figure and the mark or count that makes it one.
_FLOORS = (
    (Total.CPU_TIME, "cpu_time", "inexact_cpu"),
    (Total.NORMALIZED_CPU_TIME, "normalized_cpu_time", "inexact_cpu"),
    ("slotTime", "slot_time", "unknown_slot_jobs"),
    ("idleSlotTime", "idle_slot_time", "inexact_cpu"),
    ("unusedMemoryTime", "unused_memory_time", "unknown_peaks"),
    ("gpuTime", "gpu_time", "unknown_gpus"),
    ("memoryTime", "memory_time", "unknown_memory"),
    ("billingTime", "billing_time", "unknown_billing"),
)


class Tally:
    def __init__(self) -> None:
        self._size = 1
        self._sums: dict[str, Numbers] = {}
        #: For a figure: whether any piece has it.
        self._marks: dict[str, Mask] = {}
        self._figures: list[str] = []
        self._waits: list[NDArray[np.int64]] = [np.empty(0, np.int64)]
        self._causes: dict[str, int] = {}
        #: Groups, causes and counts.
        self._ends: list[tuple[Indices, Indices, Numbers]] = []

    def reserve(self, groups: int) -> None:
        if groups > self._size:
            self._size = max(groups, self._size * 3 // 2)
            for table in self._sums, self._marks:
                for column in table.values():
                    column.resize(self._size, refcheck=False)

    def _sum(self, name: str) -> Numbers:
        if name not in self._sums:
            self._sums[name] = np.zeros(self._size)
        return self._sums[name]

    def _mark(self, name: str) -> Mask:
        if name not in self._marks:
            self._marks[name] = np.zeros(self._size, np.bool_)
        return self._marks[name]

    def add(self, block: Block, groups: Indices | None, pieces: Pieces) -> None:
        """With no `groups`, every piece is of group 0."""
        self._figures = list(pieces.figures)
        for name, figure in pieces.figures.items():
            if not (known := figure == figure).any():
                continue
            values = figure if (whole := known.all()) else figure[known]
            if groups is None:
                self._sum(name)[0] += values.sum()
                self._mark(name)[0] = True
            else:
                np.add.at(self._sum(name), own := groups if whole else groups[known], values)
                self._mark(name)[own] = True
        for name, mark in pieces.marks.items():
            if mark.any():
                self._mark(name)[0 if groups is None else groups[mark]] = True
        job = block.numbers("number")[pieces.rows].astype(np.intp) % BLOCK
        keys = job if groups is None else groups * BLOCK + job
        for name, counted in pieces.counted.items():
            if counted.any():
                # A job counts once in a group, however many pieces it has there.
                own = np.sort(keys[counted])
                np.add.at(self._sum(name), own[np.diff(own, prepend=-1) != 0] // BLOCK, 1.0)

    def add_waits(self, block: Block, groups: Indices | None, rows: Indices) -> None:
        waits = np.minimum(np.round(block.numbers("wait")[rows] * 1000), 2**_WAIT_BITS - 1)
        self._waits.append(waits.astype(np.int64) | (0 if groups is None else groups << _WAIT_BITS))

    def add_ends(self, block: Block, groups: Indices | None, rows: Indices) -> None:
        def causes_in(name: str) -> Indices:
            texts = block.texts(name)
            known = [
                self._causes.setdefault(w, len(self._causes)) if w else -1 for w in texts.words
            ]
            return np.array(known, np.intp)[texts.codes[rows]]

        causes, states, counts = causes_in("sub_state"), causes_in("state"), block.numbers("ends")
        causes = np.where(causes < 0, states, causes)
        groups = np.zeros(len(rows), np.intp) if groups is None else groups
        self._ends.append((groups.astype(np.int32), causes.astype(np.int32), counts[rows]))
        failed = causes != self._causes.get(JobState.DONE, -1)
        np.add.at(self._sum("failures"), groups[failed], counts[rows][failed])

    def figure(self, name: str) -> Numbers:
        """A sum, a count or the median wait of every group, for ranking."""
        if name == "median_wait":
            return self._quantiles(np.arange(self._size))[1]
        if name in ("failures", "jobs"):
            return self._sum(name)
        known = self._mark("has_origins" if name in _COUNTS else name)
        empty = 0.0 if name in _NO_RUNS or name in _COUNTS else np.nan
        return np.where(self._sum("jobs") == 0, empty, np.where(known, self._sum(name), np.nan))

    def _quantiles(self, groups: Indices) -> tuple[Indices, Numbers, Numbers]:
        """The count, the median and the 90th percentile, which lie between two waits if need be."""
        waits = np.sort(np.concatenate(self._waits))
        first = np.searchsorted(waits, groups << _WAIT_BITS)
        counts = np.searchsorted(waits, (groups + 1) << _WAIT_BITS) - first
        seconds = np.append(waits & (2**_WAIT_BITS - 1), 0) / 1000

        def quantile(part: float) -> Numbers:
            place = first + part * np.maximum(0, counts - 1)
            below, above = (seconds[f(place).astype(np.intp)] for f in (np.floor, np.ceil))
            return np.where(counts > 0, below + (above - below) * (place % 1), np.nan)

        return counts, quantile(0.5), quantile(0.9)

    def _ends_of(self, groups: Indices) -> list[dict[str, int]]:
        places = np.full(self._size, -1)
        places[groups] = np.arange(len(groups))
        found: list[dict[str, int]] = [{} for _ in groups]
        if not self._ends:
            return found
        group, cause, count = map(np.concatenate, zip(*self._ends, strict=True))
        shown, names = places[group] >= 0, list(self._causes)
        sums = np.bincount(places[group[shown]] * len(names) + cause[shown], count[shown])
        for key in sorted(np.flatnonzero(sums).tolist(), key=lambda key: -sums[key]):
            found[key // len(names)][names[key % len(names)]] = min(int(sums[key]), MAX_COUNT)
        return found

    def rows(self, groups: Indices) -> list[Consumption]:
        started, median, p90 = self._quantiles(groups)
        return [
            self._row(group, started_jobs=count, ends=ends, median_wait=a, p90_wait=b)
            for group, count, ends, a, b in zip(
                groups.tolist(),
                started.tolist(),
                self._ends_of(groups),
                *(map(_shown, column.tolist()) for column in (median, p90)),
                strict=True,
            )
        ]

    def _row(self, group: int, **fields: Any) -> Consumption:
        counts: dict[str, Any] = {name: int(self._sum(name)[group]) for name in _COUNTS}
        if not counts["jobs"]:
            return Consumption(key=None, **_NO_RUNS | counts | fields)
        marks = {name for name, mark in self._marks.items() if mark[group]}
        if "has_origins" not in marks:
            counts |= {"inherited_limit_jobs": None, "default_limit_jobs": None}
        if "unrated" in marks:
            marks.discard("normalized_cpu_time")
        for name in marks.intersection(self._figures):
            value = float(self._sums[name][group])
            fields[name] = _shown(value if name in _UNBOUNDED else min(value, MAX_SECONDS))
        floors = [
            key for key, name, why in _FLOORS if name in marks and (why in marks or counts.get(why))
        ]
        return Consumption(key=None, floors=tuple(floors), **counts, **fields)


def _shown(value: float) -> float | None:
    return round(value, 3) if value == value else None
