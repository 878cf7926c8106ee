"""Reads and writes the numbers of an array's tasks, such as `3,7-9,20-40:2`."""

from collections.abc import Iterable

#: No batch system has higher task numbers.
MAX_TASK_ID = 2**32


def task_ranges(text: str) -> list[range]:
    """Raises ValueError for a range that runs backwards, has no step, or is out of bounds."""
    ranges = []
    for part in text.split(",") if text else ():
        span, _, step = part.partition(":")
        first, _, last = span.partition("-")
        numbers = range(int(first), int(last or first) + 1, int(step or 1))
        if not numbers or numbers[-1] > MAX_TASK_ID:
            raise ValueError(f"{part!r} is no range of task numbers")
        ranges.append(numbers)
    return ranges


def task_ids_text(ranges: Iterable[range]) -> str:
    """Write sorted, disjoint ranges as text. Ranges that continue one another are joined."""
    joined: list[range] = []
    for part in filter(None, ranges):
        if joined:
            before = joined[-1]
            step = part.start - before[-1]
            if all(len(each) == 1 or each.step == step for each in (before, part)):
                joined[-1] = range(before.start, part[-1] + 1, step)
                continue
            if len(before) == 2 and before.step > 1:
                # Split a strided pair, since its second number may begin a longer run.
                joined[-1:] = before[:1], before[1:]
                if len(part) == 1 or part.step == step:
                    joined[-1] = range(before[-1], part[-1] + 1, step)
                    continue
        joined.append(part)
    return ",".join(map(_text, joined))


def _text(part: range) -> str:
    if len(part) == 1 or (len(part) == 2 and part.step > 1):
        return ",".join(map(str, part))
    return f"{part.start}-{part[-1]}" + (f":{part.step}" if part.step > 1 else "")
