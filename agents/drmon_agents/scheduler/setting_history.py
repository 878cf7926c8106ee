"""A setting's values over time, so that a job is compared with the defaults of its own day."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

T = TypeVar("T")

MOST = 16
#: An unchanged value is noted again after this many seconds.
RENEWAL = 240.0


class Period(Struct, Generic[T], frozen=True):
    value: T
    #: When it was first and last seen, in Unix seconds.
    first: float
    last: float


def observed(periods: tuple[Period[T], ...], value: T, now: float) -> tuple[Period[T], ...]:
    """The very same tuple unless there is something new to keep."""
    if not periods or periods[-1].value != value:
        return (*periods, Period(value, now, now))[-MOST:]
    return (
        (*periods[:-1], replace(periods[-1], last=now))
        if now >= periods[-1].last + RENEWAL
        else periods
    )


def possible(periods: Sequence[Period[T]], time: float | None) -> list[T]:
    """What may have been in force. The first value ever seen stands for all time before it."""
    if time is None or (len(periods) == MOST and time < periods[0].first):
        return []
    return [
        period.value
        for index, period in enumerate(periods)
        # Schedulers cut their times to seconds.
        if index == 0 or time >= periods[index - 1].last - 1
        if index == len(periods) - 1 or time <= periods[index + 1].first
    ]
