"""Grid Engine's ways of writing amounts, Unix times and a job's slots."""

import math
import re
from collections import Counter
from collections.abc import Iterable

from drmon_schemas.resources import SlotInfo

_NUMBER = r"(?:\d+\.?\d*|\.\d+)"
_SIZE = re.compile(rf"({_NUMBER})([kmgtKMGT]?)")
_TIME = re.compile(rf"(?:{_NUMBER}?:){{1,3}}{_NUMBER}?")
_UNITS = {"": 1} | {
    letter: base**power
    for base, letters in ((1000, "kmgt"), (1024, "KMGT"))
    for power, letter in enumerate(letters, 1)
}
# In seconds this is the year 5138, and in milliseconds 1973: no job's time fits two units.
_LATEST = 1e11


def amount(text: str) -> float | None:
    """Seconds, bytes or units; infinity for no limit, and None for any other text."""
    if text.lower() == "infinity":
        return math.inf
    if size := _SIZE.fullmatch(text):
        return float(size[1]) * _UNITS[size[2]]
    if _TIME.fullmatch(text):
        parts = reversed(text.split(":"))
        return sum(float(p or 0) * s for p, s in zip(parts, (1, 60, 3600, 86400), strict=False))
    return None


def ticks_per_second(stamp: float) -> int:
    """Univa counts milliseconds and Open Cluster Scheduler microseconds, under the same names."""
    for ticks in (1, 10**3, 10**6):
        if 0 <= stamp < _LATEST * ticks:
            return ticks
    raise ValueError(f"{stamp} is out of range for a time")


def unix_time(stamp: float) -> float:
    """In seconds, whichever unit it is given in."""
    if -(2**31) <= stamp < -1:
        # A time after 2038 is kept unsigned, but printed as signed.
        stamp += 2**32
    return stamp / ticks_per_second(stamp)


def slots_by_host(shares: Iterable[tuple[str, int]]) -> list[SlotInfo]:
    """Adds up a host's slots in several queues. Hosts keep the order in which they first appear."""
    hosts: Counter[str] = Counter()
    for host, slots in shares:
        hosts[host] += slots
    return [SlotInfo(host, slots) for host, slots in hosts.items()]
