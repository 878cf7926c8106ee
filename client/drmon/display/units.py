"""Formats times, hosts and marks of doubt for tables."""

import time
from collections.abc import Iterable
from datetime import datetime, tzinfo

from drmon_schemas.resources import SlotInfo
from drmon_schemas.units import UNKNOWN, first_few

STALE = "?"
PARTIAL = "+"


def or_unknown(value: object) -> str:
    return UNKNOWN if value is None or value == "" else str(value)


def hours(seconds: float | None) -> str:
    """A number of hours, with no unit. A small amount is `<0.01`, never 0."""
    if seconds is None:
        return UNKNOWN
    count = seconds / 3600
    if count < 0.01:
        return "<0.01" if count else "0"
    return f"{count:,.{2 if count < 10 else 1 if count < 100 else 0}f}"


def timestamp(
    instant: float | None, form: str = "%Y-%m-%d %H:%M:%S", *, zone: tzinfo | None = None
) -> str:
    """A Unix time in `zone`, or else in the local zone."""
    if instant is None:
        return UNKNOWN
    if zone is None:
        return time.strftime(form, time.localtime(instant))
    return datetime.fromtimestamp(instant, zone).strftime(form)


def minute(instant: float | None, zone: tzinfo | None = None) -> str:
    return timestamp(instant, "%Y-%m-%d %H:%M", zone=zone)


def used_of(used: int | None, total: int | None) -> str:
    return UNKNOWN if used is None and total is None else f"{or_unknown(used)}/{or_unknown(total)}"


def hosts(allocation: Iterable[SlotInfo]) -> list[str]:
    return [h.machine_name + ("" if h.slots is None else f":{h.slots}") for h in allocation]


def some_hosts(allocation: Iterable[SlotInfo]) -> str:
    return first_few(hosts(allocation), 3, " ")


def marked(figure: str, *, stale: bool = False, partial: bool = False) -> str:
    """Append `+` to a figure that is a lower bound, and `?` to one that is stale."""
    if figure == UNKNOWN:
        return figure
    return figure + PARTIAL * partial + STALE * stale


def legend(*, stale: bool = False, partial: bool = False) -> list[str]:
    """A line that explains each of the marks in use."""
    meanings = {
        f"{PARTIAL} after a figure: at least this much; some may not have been seen.": partial,
        f"{STALE} stale: the last known value; no fresh report has come.": stale,
    }
    return [meaning for meaning, used in meanings.items() if used]
