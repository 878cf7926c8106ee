"""A mark for each task number of an array, kept as ranges."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator

from msgspec import Struct

#: Ranges with different strides are stored number by number. This limits their memory.
MAX_RANGES = 500_000


class TaskMap(Struct, gc=False, omit_defaults=True):
    #: Any two numbers differ by a multiple of the stride, so `1-99999:2` is one range. It is 0
    #: until there are two numbers.
    stride: int = 0
    #: `marks[i]` covers the numbers from `edges[i]` up to the next edge. The last mark is None.
    edges: list[int] = []
    marks: list[str | None] = []
    counts: dict[str, int] = {}

    def mark_of(self, number: int) -> str | None:
        index = bisect_right(self.edges, number) - 1
        if index < 0 or (number - self.edges[index]) % (self.stride or 1):
            return None
        return self.marks[index]

    def count(self, marks: Collection[str]) -> int:
        return sum(self.counts.get(mark, 0) for mark in marks)

    def ranges(self, marks: Collection[str | None]) -> Iterator[range]:
        for start, stop, mark in zip(self.edges, self.edges[1:], self.marks, strict=False):
            if mark in marks:
                yield range(start, stop, self.stride or 1)

    def set(
        self, numbers: list[range], mark: str, replacing: Collection[str | None] | None = None
    ) -> bool:
        """Mark the numbers, or only those whose mark is in `replacing`.

        Returns False, and changes nothing, if that would take too many ranges.
        """
        if not numbers:
            return True
        origin = self.edges[0] if self.edges else numbers[0].start
        stride = math.gcd(
            self.stride,
            *(part.start - origin for part in numbers),
            *(part.step for part in numbers if len(part) > 1),
        )
        loose = sum(len(part) for part in numbers if len(part) > 1 and part.step != stride)
        loose += sum(self.counts.values()) if stride != self.stride else 0
        if loose > MAX_RANGES:
            return False
        if stride != self.stride:
            self._refine(stride)
        width = stride or 1
        for part in numbers:
            spans = [(part.start, part[-1])] if part.step == width else zip(part, part, strict=True)
            for first, last in spans:
                self._paint(first, last + width, mark, replacing)
        return True

    def _refine(self, stride: int) -> None:
        old = [(n, mark) for mark in self.counts for part in self.ranges([mark]) for n in part]
        self.stride, self.edges, self.marks, self.counts = stride, [], [], {}
        for number, mark in sorted(old):
            self._paint(number, number + stride, mark, None)

    def _paint(
        self, start: int, stop: int, mark: str, replacing: Collection[str | None] | None
    ) -> None:
        first, last = self._split(start), self._split(stop)
        edges, marks = self.edges, self.marks
        for index in range(first, last):
            if replacing is None or marks[index] in replacing:
                count = (edges[index + 1] - edges[index]) // (self.stride or 1)
                if (old := marks[index]) is not None:
                    self.counts[old] -= count
                self.counts[mark] = self.counts.get(mark, 0) + count
                marks[index] = mark
        kept = [i for i in range(first, last + 1) if marks[i] != (marks[i - 1] if i else None)]
        edges[first : last + 1] = [edges[index] for index in kept]
        marks[first : last + 1] = [marks[index] for index in kept]

    def _split(self, number: int) -> int:
        """Make the number an edge, and return its index."""
        index = bisect_left(self.edges, number)
        if self.edges[index : index + 1] != [number]:
            self.edges.insert(index, number)
            self.marks.insert(index, self.marks[index - 1] if index else None)
        return index
