"""Decides which totals are floors (lower bounds).

A floor is marked by its name in `floors`. Only a source that gives the figure can clear the mark.
"""

from collections.abc import Iterable, Sequence

from drmon_schemas.enums import Total
from drmon_schemas.jobs import ACCOUNTING_SOURCE, TaskUsage

#: The field of `TaskUsage` that each mark is about.
FIELDS = {
    Total.CPU_TIME: "cpu_time",
    Total.PEAK_MEMORY: "peak_memory",
    Total.READ_BYTES: "read_bytes",
    Total.WRITTEN_BYTES: "written_bytes",
    Total.OOM_KILLS: "oom_kills",
    Total.THROTTLED_TIME: "throttled_time",
}
#: The totals that are sums over tasks.
SUMS: list[Total] = [total for total in FIELDS if total is not Total.PEAK_MEMORY]

#: Two figures agree if they differ by no more than this part, or than the total's allowance.
TOLERANCE = 0.02
_ALLOWANCES = {Total.CPU_TIME: 0.5, Total.PEAK_MEMORY: 16 * 2**20}


def exceeds(total: Total, figure: float | None, other: float | None) -> bool:
    """Whether `figure` is more than `other`, beyond what two ways of measuring explain."""
    excess = (figure or 0) - (other or 0)
    return excess > max(TOLERANCE * (figure or 0), _ALLOWANCES.get(total, 0))


def states_exactly(usage: TaskUsage, total: Total, best: float | None) -> bool:
    """Whether `usage` gives this total with no mark, and no higher figure (`best`) refutes it."""
    own = getattr(usage, FIELDS[total])
    return own is not None and total not in marks(usage) and not exceeds(total, best, own)


def marks(usage: TaskUsage) -> tuple[str, ...]:
    """A task's marks. By default, accounting and running tasks have exact sums but not peaks."""
    if usage.floors is not None:
        return usage.floors
    whole = usage.finish_time is None or usage.source == ACCOUNTING_SOURCE
    return (Total.PEAK_MEMORY,) if whole else known(usage, FIELDS)


def known(usage: TaskUsage, totals: Iterable[Total]) -> tuple[str, ...]:
    """The totals that `usage` has a figure for."""
    return tuple(total for total in totals if getattr(usage, FIELDS[total]) is not None)


def unless_stated(merged: TaskUsage, sources: Sequence[TaskUsage]) -> tuple[str, ...]:
    """The merged totals that no source gives exactly."""
    short = (
        total
        for total, name in FIELDS.items()
        if not any(states_exactly(usage, total, getattr(merged, name)) for usage in sources)
    )
    return known(merged, short)
