"""A setting's values over time, so that a job is compared with the defaults at its submission."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

T = TypeVar("T")

MAX_PERIODS = 16
#: An unchanged value's `last` is advanced only after this many seconds, to save writes.
RENEWAL = 240.0


class Period(Struct, Generic[T], frozen=True):
    value: T
    #: When the value was first and last seen, in Unix seconds.
    first: float
    last: float


def observed(periods: tuple[Period[T], ...], value: T, now: float) -> tuple[Period[T], ...]:
    """The history after seeing `value`. Returns `periods` itself if there is nothing to save."""
    if not periods or periods[-1].value != value:
        return (*periods, Period(value, now, now))[-MAX_PERIODS:]
    return (
        (*periods[:-1], replace(periods[-1], last=now))
        if now >= periods[-1].last + RENEWAL
        else periods
    )


def possible(periods: Sequence[Period[T]], time: float | None) -> list[T]:
    """The values that may have applied at `time`. The first ever seen covers all earlier times."""
    if time is None or (len(periods) == MAX_PERIODS and time < periods[0].first):
        return []
    return [
        period.value
        for index, period in enumerate(periods)
        # Schedulers truncate their times to seconds.
        if index == 0 or time >= periods[index - 1].last - 1
        if index == len(periods) - 1 or time <= periods[index + 1].first
    ]
