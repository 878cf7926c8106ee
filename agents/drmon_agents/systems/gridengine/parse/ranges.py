"""Sets of an array's task numbers as ranges, which stay small however many tasks they hold."""

import math
from collections.abc import Iterable, Iterator

from drmon_schemas.task_ids import task_ids_text

Tasks = tuple[range, ...]


def single(tasks: Iterable[int]) -> Tasks:
    return tuple(range(task, task + 1) for task in tasks)


def without(tasks: Tasks, others: Tasks = ()) -> Tasks:
    """In order, with neighbours joined."""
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
    """As `TaskIds`."""
    return task_ids_text(without(tasks))


def _runs(spans: Tasks, step: int) -> list[tuple[int, int]]:
    """The start and stop of each unbroken run of that step."""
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
