"""Gives each group of a report a number, the same in every block."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, get_args

import numpy as np

from drmon_daemon.report.periods import TooLargeError
from drmon_daemon.storage.blocks import Block
from drmon_daemon.storage.columns import Indices
from drmon_schemas.consumption import Grouping, Period

#: A group takes about 300 bytes while the report is made.
MAX_GROUPS = 2_000_000
PERIODS = get_args(Period)


class _Numbering(dict[Any, int]):
    def __missing__(self, value: Hashable) -> int:
        return self.setdefault(value, len(self))

    def of(self, values: Iterable[Hashable]) -> Indices:
        found = np.fromiter(map(self.__getitem__, values), np.intp)
        if len(self) > MAX_GROUPS:
            raise TooLargeError(f"there are over {MAX_GROUPS:,} groups; shorten the range")
        return found


class Groups:
    def __init__(self, by: Sequence[Grouping], period_keys: list[str]) -> None:
        self._by = by
        self._keys = [_Numbering() for _ in by]
        self._pairs = _Numbering()
        for kind, keys in zip(by, self._keys, strict=True):
            if kind in PERIODS:
                keys.of(period_keys)
        self._block: Block | None = None
        #: By grouping: the number of each of the block's distinct texts, or -1 until it is needed.
        self._known: dict[str, Indices] = {}

    def __len__(self) -> int:
        return len(self._pairs if self._by[1:] else self._keys[0])

    def of(self, block: Block, rows: Indices, periods: Indices, placements: Indices) -> Indices:
        if block is not self._block:
            self._block, self._known = block, {}
        first, *second = (
            periods if kind in PERIODS else self._numbers(block, kind, keys, rows, placements)
            for kind, keys in zip(self._by, self._keys, strict=True)
        )
        if not second:
            return first
        pairs, which = np.unique(first << 32 | second[0], return_inverse=True)
        return self._pairs.of(pairs.tolist())[which]

    def _numbers(
        self, block: Block, kind: str, keys: _Numbering, rows: Indices, placements: Indices
    ) -> Indices:
        texts = block.texts(kind)
        words = [*texts.words, None]
        # The last place stands for a job that never had a host.
        codes = np.append(texts.codes, -1)[placements] if kind == "machine" else texts.codes[rows]
        known = self._known.setdefault(kind, np.full(len(words), -1))
        needed = np.zeros(len(words), np.bool_)
        needed[codes] = True
        new = np.flatnonzero(needed & (known < 0))
        known[new] = keys.of(map(words.__getitem__, new.tolist()))
        return known[codes]

    def named(self, key: str) -> int:
        """The number of a group of a report by one grouping, which may have no jobs."""
        return int(self._keys[0].of([key])[0])

    def keys(self, numbers: list[int]) -> list[list[str | None]]:
        first, *second = map(list, self._keys)
        if not second:
            return [[first[number]] for number in numbers]
        pairs = list(self._pairs)
        return [[first[pairs[n] >> 32], second[0][pairs[n] & 0xFFFFFFFF]] for n in numbers]
