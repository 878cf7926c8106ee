"""Formats figures in readable units. An unknown figure is "-", never 0."""

from collections.abc import Sequence

UNKNOWN = "-"

_PERIODS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
_SIZES = ("KiB", "MiB", "GiB", "TiB", "PiB", "EiB")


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


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def first_few(names: Sequence[str], limit: int, separator: str = ", ") -> str:
    """The first `limit` names and a count of the rest: `a, b and 3 more`."""
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return separator.join(names[:limit]) + more
