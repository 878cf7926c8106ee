"""Finds the recurring jobs with the most unused time, and sums up what their runs have needed."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drmon_daemon.storage.blocks import Block, Bounds
from drmon_daemon.storage.columns import Indices, Mask, Numbers
from drmon_daemon.storage.job_rows import ASKED, NEEDS
from drmon_daemon.storage.reader import Reader
from drmon_daemon.storage.selection import JobFilter, in_range

MIN_RUNS = 5
#: How many recurring jobs are examined.
CANDIDATES = 1000

_Hashes = NDArray[np.int64]


class RecurringJobs:
    """A recurring job is one owner's runs of one name on one number of slots.

    It goes by a 64-bit hash of those three, since a range can hold millions of different names.
    """

    def __init__(self, since: float, until: float, visible: JobFilter) -> None:
        """A job is judged by all its `visible` runs, even if the report's filter hides some."""
        self._span, self._visible = (since, until), visible
        self._seen: list[tuple[Bounds, NDArray[np.int32], _Hashes]] = []
        self._chosen: list[tuple[_Hashes, Mask, Numbers]] = []

    def add(self, block: Block, chosen: Mask | None) -> None:
        """Call this for every block in the range, with the rows that the report is about."""
        if (visible := self._visible.rows(block)) is None:
            return
        slots, owners, names = (
            block.numbers("slots"),
            block.texts("owner").hashes(),
            block.texts("name").hashes(),
        )
        named = names != hash(None)
        rows = np.flatnonzero(visible & named & (slots > 0) & in_range(block, *self._span))
        keys = (owners[rows] * 1_000_003 + names[rows]) * 1_000_003 + slots[rows].astype(np.int64)
        self._seen.append((block.bounds, rows.astype(np.int32), keys))
        if chosen is not None:
            need = block.numbers("wallclock_need")
            unused = slots * np.maximum(block.numbers("wallclock_asked") - need, need)
            counts, own = block.flags("succeeded") | block.flags("killed"), rows[chosen[rows]]
            self._chosen.append((keys[chosen[rows]], counts[own], np.nan_to_num(unused[own])))

    def _candidates(self) -> _Hashes:
        keys, counts, unused = map(np.concatenate, zip(*self._chosen, strict=True))
        distinct, which = np.unique(keys, return_inverse=True)
        often = np.flatnonzero(np.bincount(which, counts, len(distinct)) >= MIN_RUNS)
        order = np.argsort(-np.bincount(which, unused, len(distinct))[often], kind="stable")
        found: _Hashes = distinct[often[order[:CANDIDATES]]]
        return found

    def summaries(self, reader: Reader) -> Iterator[dict[str, Any]]:
        """The most unused time first."""
        if not self._chosen or not (candidates := self._candidates()).size:
            return
        order, runs = np.argsort(candidates), _Runs(len(candidates))
        known = candidates[order]
        blocks = reader.blocks(bounds for bounds, _, _ in self._seen)
        for block, (_, rows, keys) in zip(blocks, self._seen, strict=True):
            place = np.minimum(np.searchsorted(known, keys), len(known) - 1)
            if (hit := known[place] == keys).any():
                runs.add(block, rows[hit].astype(np.intp), order[place[hit]])
        yield from runs.summaries(reader)


class _Runs:
    def __init__(self, size: int) -> None:
        self._size = size
        self._counts: dict[str, NDArray[np.intp]] = {}
        self._most: dict[str, Numbers] = {}
        #: Where each candidate's latest run is: its block, and its row there.
        self._blocks, self._rows = np.zeros((2, size), np.intp)

    def add(self, block: Block, rows: Indices, jobs: Indices) -> None:
        def numbers(name: str) -> Numbers:
            return block.numbers(name)[rows]

        good, ceiling = block.flags("succeeded")[rows], numbers("memory_ceiling")
        for name, holds in {
            "runs": good,
            "untimed": good & ~block.flags("cpu_is_exact")[rows],
            "bounded": good & ~np.isnan(ceiling),
            "watched": good & block.flags("watched")[rows],
            "step_limited": block.flags("step_limited")[rows],
        }.items():
            counts = np.bincount(jobs[holds], minlength=self._size)
            self._counts[name] = self._counts.get(name, 0) + counts
        for name, values in {
            "start": numbers("start"),
            "hosts": numbers("hosts"),
            "ceiling": np.where(block.flags("killed")[rows], np.nan, ceiling),
            "negated_shortest": np.where(good, -numbers("wallclock_need"), np.nan),
            **{need: numbers(need) for need in NEEDS},
            **{f"best_{need}": np.where(good, numbers(need), np.nan) for need in NEEDS},
        }.items():
            np.fmax.at(self._most.setdefault(name, np.full(self._size, np.nan)), jobs, values)
        latest = numbers("start") == self._most["start"][jobs]
        self._blocks[jobs[latest]], self._rows[jobs[latest]] = block.bounds.block, rows[latest]

    def summaries(self, reader: Reader) -> Iterator[dict[str, Any]]:
        self._most["shortest"] = -self._most.pop("negated_shortest")
        columns = {name: own.tolist() for name, own in (self._counts | self._most).items()}
        used = set(self._blocks.tolist())
        blocks = {
            b.bounds.block: b for b in reader.blocks(b for b in reader.bounds() if b.block in used)
        }
        for job, (number, row) in enumerate(zip(self._blocks, self._rows, strict=True)):
            found, block = {name: own[job] for name, own in columns.items()}, blocks[number]
            found |= {name: float(block.numbers(name)[row]) for name in ("slots", *ASKED)}
            for name in ("owner", "name", "directives"):
                found[name] = (texts := block.texts(name)).words[texts.codes[row]]
            yield {name: value if value == value else None for name, value in found.items()}
