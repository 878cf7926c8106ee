"""Parses the times that users give to --since and --until."""

import re
import time
from datetime import datetime, timedelta, tzinfo

from drmon.api.reports import unix_time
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
_MONTH = re.compile(r"[0-9]{4}-[0-9]{2}")
# fromisoformat takes any character after the date, and would read 2026-03-02+09:00 as 9 o'clock.
_ISO = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9].*)?")


def parse_time(typed: str, flag: str, now: float, zone: tzinfo | None = None) -> float:
    """Return Unix seconds. A month or a date means its first moment.

    A time with no zone of its own is in `zone`, or else local.
    """
    text = " ".join(typed.lower().split())
    if text == "now":
        return now
    if text in _DAYS_BACK:
        midnight = datetime.fromtimestamp(now, zone).replace(
            hour=0, minute=0, second=0, microsecond=0
        )
        return (midnight - timedelta(days=_DAYS_BACK[text])).timestamp()
    if (ago := _AGO.fullmatch(text)) and ago[2] in _UNITS and not typed.strip().endswith("M"):
        return max(0.0, now - float(ago[1]) * _UNITS[ago[2]])
    if unix := _UNIX.fullmatch(text):
        return float(unix[1])
    cause = "give a time such as 2026-03-02, '2026-03-02 14:30', yesterday, or 90m, 12h or 7d ago"
    text = f"{text}-01" if _MONTH.fullmatch(text) else text.upper()
    if _ISO.fullmatch(text):
        try:
            return min(max(0.0, unix_time(datetime.fromisoformat(text), zone)), 2e11)
        except (ValueError, OverflowError) as error:
            cause = cause if "isoformat" in str(error) else str(error)
    raise FatalError(f"{flag}: cannot read {typed!r}; {cause}")


def parse_range(
    since: str | None, until: str | None, zone: tzinfo | None = None
) -> tuple[float | None, float | None]:
    now = time.time()
    after = None if since is None else parse_time(since, "--since", now, zone)
    before = None if until is None else parse_time(until, "--until", now, zone)
    if after is not None and before is not None and after >= before:
        start, end = timestamp(after, zone=zone), timestamp(before, zone=zone)
        raise FatalError(f"--since, {start}, is not before --until, {end}")
    return after, before
