"""Bounds on the most memory that was held between two readings. No I/O.

A peak is a lower bound: the task is known to have held that much. A ceiling is an upper bound,
and is None where nothing bounds the memory.
"""

from msgspec import Struct

from drmon_agents.host.kernel.procfs import PAGE

MIB = 2**20
#: A peak counts as exact if its ceiling is above it by no more than either of these.
ALLOWED_BYTES, ALLOWED_SHARE = 16 * MIB, 0.02


class Bounds(Struct, frozen=True, gc=False):
    least: int
    most: int | None


UNBOUNDED = Bounds(0, None)


class Activity(Struct, array_like=True, gc=False):
    """Running totals that limit how much memory can have come and gone between two readings.

    Saved as an array, so new fields go at the end.
    """

    #: The task's I/O of all kinds, any of which may have passed through the page cache.
    traffic: int = 0
    #: The task's writes that were not for storage, and so may have gone to tmpfs.
    written: int = 0
    #: Rises whenever those two may have missed something.
    gaps: int = 0
    #: The host's bytes of huge pages and dirtied cache. So a neighbour's can loosen a ceiling.
    huge: int = 0
    dirtied: int = 0
    #: For a job's cgroup: the OOM kills that may have been at its limit.
    kills: int = 0


def is_explained(peak: int, held: int, faults: int, huge_bytes: int, *, closely: bool) -> bool:
    """Whether a rise from `held` to `peak` can be put down to allocation, and not to mapped files.

    Allocation takes a fault for each page or huge page, while one fault maps many pages of a
    file. `closely` also refuses a surplus of faults, since that could hide such a file.
    """
    slack = ALLOWED_BYTES // 2 + peak // 50
    if not closely:
        return peak - held <= faults * PAGE + huge_bytes + slack
    # The memory that was held before was either kept or freed first.
    rises, gains = (peak - held, peak), (faults * PAGE, faults * PAGE + huge_bytes)
    return any(abs(gain - rise) <= slack for gain in gains for rise in rises)


def is_tight(peak: int, ceiling: int | None) -> bool:
    return ceiling is not None and ceiling - peak <= max(ALLOWED_BYTES, ALLOWED_SHARE * ceiling)


def highest(ceiling: int | None, other: int | None) -> int | None:
    """The ceiling over two spans of time, from the ceiling of each."""
    return None if ceiling is None or other is None else max(ceiling, other)


def lowest(ceiling: int | None, other: int | None) -> int | None:
    """The better of two ceilings on the same span of time."""
    return ceiling if other is None else other if ceiling is None else min(ceiling, other)


def in_whole_mebibytes(ceiling: int | None) -> int | None:
    """Rounds up, so that a few page faults do not change the reported ceiling."""
    return ceiling and -(-ceiling // MIB) * MIB
