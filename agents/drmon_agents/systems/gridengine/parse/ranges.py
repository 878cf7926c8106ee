"""Ranges of tasks or slots. A set of tasks stays small as ranges, however many tasks it holds."""

import math
import re
from collections.abc import Iterable, Iterator

from drmon_schemas.task_ids import task_ids_text

Tasks = tuple[range, ...]

#: The upper end that Grid Engine gives a slot range such as `2-`.
OPEN_RANGE = 9999999

_RANGE = re.compile(r"(\d{1,10})(?:-(\d{1,10})(?::(\d{1,10}))?)?")


def from_numbers(tasks: Iterable[int]) -> Tasks:
    return tuple(range(task, task + 1) for task in tasks)


def without(tasks: Tasks, others: Tasks = ()) -> Tasks:
    """The set difference, sorted and with adjacent ranges joined."""
    if not tasks:
        return ()
    spans, origin = tasks + others, tasks[0].start
    step = math.gcd(*(task - origin for span in spans for task in span[:2])) or 1
    cuts = _runs(others, step)[::-1]
    left = []
    for start, stop in _runs(tasks, step):
        at = start
        while cuts and cuts[-1][0] < stop:
            left.append(range(at, cuts[-1][0], step))
            at = max(at, cuts[-1][1])
            if cuts[-1][1] > stop:
                break
            cuts.pop()
        left.append(range(at, stop, step))
    return tuple(span for span in left if span)


def task_ids(tasks: Tasks) -> str:
    """The text form that records use, such as `3,7-9`."""
    return task_ids_text(without(tasks))


def _runs(spans: Tasks, step: int) -> list[tuple[int, int]]:
    """The start and stop of each run of consecutive tasks, at the given step."""
    runs: list[tuple[int, int]] = []
    for start, stop in sorted(_pieces(spans, step)):
        if runs and start <= runs[-1][1]:
            runs[-1] = runs[-1][0], max(stop, runs[-1][1])
        else:
            runs.append((start, stop))
    return runs


def _pieces(spans: Tasks, step: int) -> Iterator[tuple[int, int]]:
    for span in spans:
        if span.step == step:
            yield span.start, span[-1] + step
        else:
            yield from ((task, task + step) for task in span)


def parse_ranges(text: str) -> tuple[range, ...]:
    """From text such as `2-8:2,13`. Raises ValueError for anything else, even an empty text."""
    found = []
    for part in text.split(","):
        if not (match := _RANGE.fullmatch(part)):
            raise ValueError(f"{part!r} is not a range")
        first, last, step = match.groups()
        found.append(range(int(first), int(last or first) + 1, int(step or 1)))
        if not found[-1]:
            raise ValueError(f"{part!r} is an empty range")
    return tuple(found)


def count(spans: Iterable[range]) -> int:
    return sum(map(len, spans))
