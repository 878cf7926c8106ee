"""Bounds on the most memory that was held between two readings. No I/O."""

from msgspec import Struct

from drmon_agents.host.kernel.procfs import PAGE

MIB = 2**20
#: A peak is exact if its ceiling is above it by no more than either of these.
ALLOWED_BYTES, ALLOWED_SHARE = 16 * MIB, 0.02


class Bounds(Struct, frozen=True, gc=False):
    least: int
    most: int | None


class Activity(Struct, array_like=True, gc=False):
    """Running totals that limit what can have come and gone between two readings."""

    #: A task's I/O of all kinds, and what it has written that was for no storage.
    traffic: int = 0
    written: int = 0
    #: It rises whenever those may lack something.
    gaps: int = 0
    #: The host's huge pages and dirtied page cache.
    huge: int = 0
    dirtied: int = 0
    #: For a job's own cgroup: the OOM kills that may have been at its limit.
    kills: int = 0


def is_explained(peak: int, held: int, faults: int, huge_bytes: int, *, closely: bool) -> bool:
    """Whether a rise from `held` can be put down to allocation, and not to mapped files.

    Allocation takes a fault for each page or huge page, while one fault maps many of a file's.
    `closely` allows no faults to spare either, since those could hide such a file.
    """
    slack = ALLOWED_BYTES // 2 + peak // 50
    if not closely:
        return peak - held <= faults * PAGE + huge_bytes + slack
    # What it held was kept, or freed first.
    rises, gains = (peak - held, peak), (faults * PAGE, faults * PAGE + huge_bytes)
    return any(abs(gain - rise) <= slack for gain in gains for rise in rises)


def is_tight(peak: int, ceiling: int | None) -> bool:
    return ceiling is not None and ceiling - peak <= max(ALLOWED_BYTES, ALLOWED_SHARE * ceiling)


def highest(ceiling: int | None, other: int | None) -> int | None:
    """The ceiling of two spans of time."""
    return None if ceiling is None or other is None else max(ceiling, other)


def lowest(ceiling: int | None, other: int | None) -> int | None:
    """The better of two ceilings on the same thing."""
    return ceiling if other is None else other if ceiling is None else min(ceiling, other)


def in_whole_mebibytes(ceiling: int | None) -> int | None:
    """A few page faults then leave a sample as it was."""
    return ceiling and -(-ceiling // MIB) * MIB
