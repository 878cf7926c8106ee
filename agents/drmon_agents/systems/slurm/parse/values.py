"""Slurm's ways of writing a value. A parser returns None for text that is no such value."""

import functools
import re
from collections.abc import Mapping
from datetime import datetime

from drmon_schemas.base import Value
from drmon_schemas.task_ids import task_ids_text

MIB = 2**20

#: Slurm prints these in place of a value.
SENTINELS = frozenset(
    {"", "(null)", "N/A", "n/a", "NONE", "None", "none", "Unknown", "unknown", "None assigned"}
    | {"UNLIMITED", "INFINITE", "Partition_Limit", "NOT_SET", "INVALID"}
)
#: NO_VAL and INFINITE, which some fields print as numbers.
_NO_VALUE = 2**32 - 2
#: The largest MaxArraySize that Slurm allows.
MOST_TASKS = 4_000_001

_NUMBER = re.compile(r"[0-9]{1,12}")
_DURATION = re.compile(
    r"(?:([0-9]{1,6})-)?(?:([0-9]{1,9}):)?([0-9]{1,9}):([0-9]{2}(?:\.[0-9]{1,9})?)"
)
_SBATCH_TIME = re.compile(r"(?:([0-9]{1,6})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})")
_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?)([KMGTP]?)")
_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?")

#: An import parses the same few texts millions of times.
_cached = functools.lru_cache(maxsize=1024)


def text(given: str | None) -> str | None:
    return None if given is None or given in SENTINELS else given


def free_text(given: str | None) -> str | None:
    """For a user's own text, in which a word such as "None" is no sentinel."""
    return None if given in ("", "(null)") else given


@_cached
def number(given: str | None) -> int | None:
    return int(given) if given and _NUMBER.fullmatch(given) and int(given) < _NO_VALUE else None


def amount(given: str | None) -> float | None:
    """A count of a TRES, which has 64 bits."""
    return float(given) if given and _NUMBER.fullmatch(given) else None


@_cached
def duration(given: str | None) -> float | None:
    """`[D-][HH:]MM:SS[.mmm]`, in seconds."""
    if not (match := _DURATION.fullmatch(given or "")):
        return None
    days, hours, minutes, seconds = map(float, match.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def time_limit(given: str | None) -> float | None:
    """A duration, or a number of minutes as in the jobcomp file."""
    minutes = number(given)
    return duration(given) if minutes is None else minutes * 60.0


def sbatch_time(given: str | None) -> float | None:
    """A time limit as sbatch takes it: `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`."""
    if not (match := _SBATCH_TIME.fullmatch(given or "")):
        return None
    parts = list(map(int, match[2].split(":")))
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    return int(match[1] or 0) * 86400.0 + sum(map(int.__mul__, parts, units))


def instant(given: str | None) -> float | None:
    """Unix seconds, or a local time; None in the hour that comes twice when the clocks go back."""
    if (unix := number(given)) is not None:
        return float(unix) or None
    if not given or given in SENTINELS or _NUMBER.fullmatch(given):
        return None
    try:
        local = datetime.fromisoformat(given)
        seconds = local.timestamp()
        return seconds if seconds > 0 and seconds == local.replace(fold=1).timestamp() else None
    except (ValueError, OverflowError, OSError):
        return None


@_cached
def size(given: str | None) -> int | None:
    """In bytes. A bare number is in MiB."""
    if not (match := _SIZE.fullmatch(given or "")):
        return None
    return int(float(match[1]) * 1024 ** ("KMGTP".index(match[2] or "M") + 1))


def names(given: str | None) -> list[str] | None:
    return given.split(",") if given and text(given) else None


@_cached
def tres(given: str | None) -> Mapping[str, str]:
    """`cpu=4,mem=800M,gres/gpu=1`."""
    pairs = (part.partition("=") for part in (given or "").split(","))
    return {name: amount for name, equals, amount in pairs if equals}


def tres_memory(given: str) -> int | None:
    return size(tres(given).get("mem"))


def gpu_count(resources: Mapping[str, str], kind: str = "gpu") -> int:
    """One device may be listed twice: as `gres/gpu`, and under its type."""
    typed = (number(n) or 0 for name, n in resources.items() if name.startswith(f"gres/{kind}:"))
    return number(resources.get(f"gres/{kind}")) or sum(typed)


def ranges(given: str | None) -> list[range] | None:
    """CPU ids, or an array's tasks: `1-99:2`, `5,7,20-21%2`. None if Slurm cut the list short."""
    matches = [_RANGE.fullmatch(part) for part in (given or "").partition("%")[0].split(",")]
    found = [range(int(m[1]), int(m[2] or m[1]) + 1, int(m[3] or 1)) for m in matches if m]
    return found if len(found) == len(matches) else None


def range_count(given: str | None) -> int | None:
    found = ranges(given)
    return None if found is None else sum(map(len, found))


def task_numbers(given: str | None) -> set[int]:
    parts = (range(r.start, min(r.stop, MOST_TASKS), r.step) for r in ranges(given) or ())
    return set[int]().union(*parts)


def task_ids(numbers: set[int]) -> str:
    """The inverse of `task_numbers`: {1, 2, 3, 7} is `1-3,7`."""
    firsts = sorted(n for n in numbers if n - 1 not in numbers)
    stops = sorted(n + 1 for n in numbers if n + 1 not in numbers)
    return task_ids_text(map(range, firsts, stops))


def without_nulls(**fields: Value) -> dict[str, Value]:
    """For `drms_specific`, which leaves out a key that has no value."""
    return {key: value for key, value in fields.items() if value is not None}
