"""Arithmetic on figures that may be unknown, and that must stay within their types' limits.

Sums and corrections of valid values can pass the schemas' limits, and a reader that checks them
would then refuse a whole list for the sake of one record.
"""

from collections.abc import Iterable
from typing import TypeVar, get_args

from drmon_schemas.base import MAX_COUNT, Instant, Name, Seconds, Slots

N = TypeVar("N", int, float)

MAX_INSTANT: float = get_args(Instant)[1].le
MAX_SECONDS: float = get_args(Seconds)[1].le
MAX_SLOTS: int = get_args(Slots)[1].le
MAX_NAME: int = get_args(Name)[1].max_length


def shifted(time: float, offset: float) -> float:
    return min(max(0.0, time + offset), MAX_INSTANT)


def total_slots(counts: Iterable[int | None]) -> int | None:
    """The sum, or None if any part is unknown."""
    total = 0
    for count in counts:
        if count is None:
            return None
        total += count
    return min(total, MAX_SLOTS)


def known_sum(values: Iterable[N | None]) -> N | None:
    """The sum of the known values, or None if there are none."""
    known = [value for value in values if value is not None]
    return min(sum(known), MAX_COUNT) if known else None


def rounded(seconds: float) -> float:
    """A sum of seconds to the microsecond, so that float noise is not shown."""
    # Several times faster than `round(seconds, 6)`, which goes through decimal digits.
    return min(round(seconds * 1e6) / 1e6, MAX_SECONDS)


def total_seconds(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return rounded(sum(known)) if known else None


def known_max(*values: N | None) -> N | None:
    most = None
    for value in values:
        if value is not None and (most is None or value > most):
            most = value
    return most
