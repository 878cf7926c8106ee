"""Formats times, hosts, causes and marks of doubt for tables."""

import re
import signal
import time
from collections.abc import Iterable
from datetime import datetime, tzinfo

from drmon_schemas.enums import SubState
from drmon_schemas.resources import SlotInfo
from drmon_schemas.units import UNKNOWN, duration, first_few, in_words, percent

STALE = "?"
PARTIAL = "+"

#: The marks at the end of a figure or a state.
_MARKED = re.compile(r"(?:[0-9](?:[a-z%]|ms|(?:[A-Z]i)?B)?|[A-Z]{4})([+?]+)(?![\w+])")

_CAUSES: dict[str | None, str] = {
    SubState.MEMORY_LIMIT: "out of memory",
    SubState.WALLCLOCK_LIMIT: "time limit",
    SubState.CPU_LIMIT: "CPU time limit",
}
#: A shell exits with 128 plus the number of the signal that killed its command.
_SHELL_STATUSES = {128 + each.value: each.name for each in signal.Signals if each < 32}


def or_unknown(value: object) -> str:
    return UNKNOWN if value is None or value == "" else str(value)


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def cause(sub_state: str | None) -> str:
    return _CAUSES.get(sub_state) or in_words(sub_state or "")


def exit_text(status: int | None) -> str:
    if status in _SHELL_STATUSES:
        return f"exit {status} ({_SHELL_STATUSES[status]})"
    return "" if status is None else f"exit {status}"


def cpu_time(seconds: float | None, *, exact: bool = False) -> str:
    """As `duration`, but a short job's in milliseconds."""
    if seconds is not None and 0 < seconds < 1:
        return f"{int(seconds * 1000)}ms" if seconds >= 0.001 else "<1ms"
    return duration(seconds, exact=exact)


def cpus(count: float | None) -> str:
    """A rate of CPU use, in CPUs."""
    if count is None:
        return UNKNOWN
    return f"{count:.0f}" if count >= 99.5 or count % 1 == 0 else f"{count:.{1 + (count < 10)}f}"


def share(fraction: float | None) -> str:
    return "<1%" if fraction and fraction < 0.01 else percent(fraction)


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
    if partial and figure.startswith("<"):
        # "At least less than 0.01" would say nothing.
        figure = "0" + figure.lstrip("<0123456789.")
    return figure + PARTIAL * partial + STALE * stale


def legend(*, stale: bool = False, partial: bool = False) -> list[str]:
    """A line that explains each of the marks in use."""
    meanings = {
        f"{PARTIAL} after a figure: at least this much; some may not have been seen.": partial,
        f"{STALE} stale: the last known value; no fresh report has come.": stale,
    }
    return [meaning for meaning, used in meanings.items() if used]


def legend_for(lines: Iterable[str]) -> list[str]:
    """The legend for the marks that these lines have."""
    marks = "".join(_MARKED.findall("\n".join(lines)))
    return legend(stale=STALE in marks, partial=PARTIAL in marks)
