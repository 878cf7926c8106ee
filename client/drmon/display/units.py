"""Formats figures in readable units. An unknown figure is "-", never 0."""

import time
from collections.abc import Iterable, Sequence
from datetime import datetime, tzinfo

from drmon_schemas.resources import SlotInfo

UNKNOWN = "-"
STALE = "?"
PARTIAL = "+"

_PERIODS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
_SIZES = ("KiB", "MiB", "GiB", "TiB", "PiB", "EiB")


def or_unknown(value: object) -> str:
    return UNKNOWN if value is None or value == "" else str(value)


def in_words(name: str) -> str:
    return name.lower().replace("_", " ")


def duration(seconds: float | None, *, exact: bool = False) -> str:
    """The two largest units, rounded down: `1h05m`. With `exact`, every unit that is not 0."""
    if seconds is None:
        return UNKNOWN
    if seconds < 10 and seconds % 1:
        return "<0.1s" if seconds < 0.1 else f"{int(seconds * 10) / 10}s"
    rest, parts = int(seconds), list[tuple[int, str]]()
    for unit, length in _PERIODS:
        count, rest = divmod(rest, length)
        if count or (parts and not exact):
            parts.append((count, unit))
    shown = parts if exact else parts[:2]
    return "".join(f"{n:0{2 if i else 1}}{unit}" for i, (n, unit) in enumerate(shown)) or "0s"


def exact_duration(seconds: float | None) -> str:
    return duration(seconds, exact=True)


def hours(seconds: float | None) -> str:
    """A number of hours, with no unit. A small amount is `<0.01`, never 0."""
    if seconds is None:
        return UNKNOWN
    count = seconds / 3600
    if count < 0.01:
        return "<0.01" if count else "0"
    return f"{count:,.{2 if count < 10 else 1 if count < 100 else 0}f}"


def percent(fraction: float | None) -> str:
    return UNKNOWN if fraction is None else f"{fraction:.0%}"


def size(count: float | None) -> str:
    if count is None:
        return UNKNOWN
    if count < 1024:
        return f"{count:.0f}B"
    for unit in _SIZES:  # noqa: B007 (the last unit is the result)
        count /= 1024
        if count < 1023.5:
            break
    return f"{count:.1f}{unit}" if count < 99.95 else f"{count:.0f}{unit}"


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


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def first_few(names: Sequence[str], limit: int, separator: str = ", ") -> str:
    """The first `limit` names and a count of the rest: `a, b and 3 more`."""
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return separator.join(names[:limit]) + more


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
