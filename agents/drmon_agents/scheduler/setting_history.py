"""A setting's values over time, so that a job is compared with the defaults of its own day."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

T = TypeVar("T")

MOST = 16
#: An unchanged value is noted again after this many seconds.
RENEWAL = 240.0


class Era(Struct, Generic[T], frozen=True):
    value: T
    #: When it was first and last seen, in Unix seconds.
    first: float
    last: float


def observed(eras: tuple[Era[T], ...], value: T, now: float) -> tuple[Era[T], ...]:
    """The very same tuple unless there is something new to keep."""
    if not eras or eras[-1].value != value:
        return (*eras, Era(value, now, now))[-MOST:]
    return (*eras[:-1], replace(eras[-1], last=now)) if now >= eras[-1].last + RENEWAL else eras


def possible(eras: Sequence[Era[T]], time: float | None) -> list[T]:
    """What may have been in force. The first value ever seen stands for all time before it."""
    if time is None or (len(eras) == MOST and time < eras[0].first):
        return []
    return [
        era.value
        for index, era in enumerate(eras)
        # Schedulers cut their times to seconds.
        if index == 0 or time >= eras[index - 1].last - 1
        if index == len(eras) - 1 or time <= eras[index + 1].first
    ]
