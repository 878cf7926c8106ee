"""Cuts a range of time at the hours, days, weeks or months of a time zone."""

import itertools
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import NamedTuple

from drmon_schemas.consumption import Period

MAX_PERIODS = 4000


class TooLargeError(Exception):
    """The report would have too many rows. The message says what to change."""


class Periods(NamedTuple):
    keys: list[str]
    #: One more than the keys, from the start of the range to its end.
    edges: list[float]


def periods(kind: Period, since: float, until: float, zone: tzinfo | None) -> Periods:
    """With no `zone`, this machine's is used."""
    found = Periods([], [since])
    for key, end in _hours(since, zone) if kind == "hour" else _dates(kind, since, zone):
        # A zone can skip a whole day.
        if end > found.edges[-1]:
            found.keys.append(key)
            found.edges.append(min(end, until))
        if end >= until:
            break
        if len(found.keys) >= MAX_PERIODS:
            raise TooLargeError(f"the range has over {MAX_PERIODS} {kind}s; take a longer period")
    return found


def _local(time: float, zone: tzinfo | None) -> datetime:
    return datetime.fromtimestamp(time, UTC).astimezone(zone)


def _hours(since: float, zone: tzinfo | None) -> Iterator[tuple[str, float]]:
    """An hour ends where the clock's hour or its offset changes, which can be at a half hour."""

    def key(time: float) -> str:
        return _local(time, zone).replace(minute=0).isoformat(timespec="minutes")

    quarters = itertools.count(since // 900 * 900, 900)
    for hour, own in itertools.groupby(quarters, key):
        yield hour, max(own) + 900


def _dates(kind: Period, since: float, zone: tzinfo | None) -> Iterator[tuple[str, float]]:
    day = _local(since, zone).date()
    while True:
        if kind == "day":
            key, day = day.isoformat(), day + timedelta(1)
        elif kind == "week":
            key, day = f"{day:%G-W%V}", day + timedelta(7 - day.weekday())
        else:
            key, day = f"{day:%Y-%m}", date(day.year + day.month // 12, day.month % 12 + 1, 1)
        yield key, datetime(day.year, day.month, day.day, tzinfo=zone).timestamp()
