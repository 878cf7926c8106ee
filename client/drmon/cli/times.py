"""Parses the times that users give to --since and --until."""

import re
import time
from datetime import datetime, timedelta

from drmon.display.units import timestamp
from drmon_bus.errors import FatalError

_AGO = re.compile(r"(?:now ?- ?|-)?([0-9]{1,6}(?:\.[0-9]+)?) ?([a-z]+)(?: ago)?")
_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400),
}
_DAYS_BACK = {"today": 0, "yesterday": 1}
_UNIX = re.compile(r"@?([0-9]{10}(?:\.[0-9]+)?)")
# fromisoformat takes any character after the date, and would read 2026-03-02+09:00 as 9 o'clock.
_ISO = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9].*)?")


def parse_time(typed: str, flag: str, now: float) -> float:
    """Return Unix seconds. A date means its midnight, and a time with no zone is local."""
    text = " ".join(typed.lower().split())
    if text == "now":
        return now
    if text in _DAYS_BACK:
        midnight = datetime.fromtimestamp(now).replace(hour=0, minute=0, second=0, microsecond=0)  # noqa: DTZ006
        return (midnight - timedelta(days=_DAYS_BACK[text])).timestamp()
    if (ago := _AGO.fullmatch(text)) and ago[2] in _UNITS and not typed.strip().endswith("M"):
        return max(0.0, now - float(ago[1]) * _UNITS[ago[2]])
    if unix := _UNIX.fullmatch(text):
        return float(unix[1])
    cause = "give a time such as 2026-03-02, '2026-03-02 14:30', yesterday, or 90m, 12h or 7d ago"
    if _ISO.fullmatch(text.upper()):
        try:
            return min(max(0.0, datetime.fromisoformat(text.upper()).timestamp()), 2e11)
        except (ValueError, OverflowError) as error:
            cause = cause if "isoformat" in str(error) else str(error)
    raise FatalError(f"{flag}: cannot read {typed!r}; {cause}")


def parse_range(since: str | None, until: str | None) -> tuple[float | None, float | None]:
    now = time.time()
    after = None if since is None else parse_time(since, "--since", now)
    before = None if until is None else parse_time(until, "--until", now)
    if after is not None and before is not None and after >= before:
        raise FatalError(f"--since, {timestamp(after)}, is not before --until, {timestamp(before)}")
    return after, before
