"""Grid Engine's hard and soft limits, which are mostly per slot, as limits for a whole job."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from drmon_agents.systems.gridengine.parse.quantities import amount
from drmon_schemas.resources import Limits

#: By resource name. Infinity is "no limit"; a name that is absent is not known.
Bounds = dict[str, float]

#: The hard and the soft resource behind each field of `Limits`.
FIELDS = {
    "wallclock_limit": ("h_rt", "s_rt"),
    "cpu_limit": ("h_cpu", "s_cpu"),
    "memory_limit": ("h_rss", "s_rss"),
    "virtual_memory_limit": ("h_vmem", "s_vmem"),
}
NAMES = tuple(name for names in FIELDS.values() for name in names)
#: Anything larger is a way to write "no limit".
LARGEST = 1e15


def amounts(texts: Mapping[str, str]) -> dict[str, float]:
    """The requests that are finite amounts."""
    values = {name: amount(text) for name, text in texts.items()}
    return {name: value for name, value in values.items() if value is not None and value < LARGEST}


def requested(
    values: Mapping[str, float], slots: int | None, per_job: Collection[str] = ()
) -> Bounds:
    """The limits for a whole job that its hard requests set. `slots` is None for a range."""
    bounds = {}
    for name in NAMES:
        if name not in values or name.endswith("_rt") or name in per_job:
            bounds[name] = values.get(name, math.inf)
        elif slots is not None:
            bounds[name] = values[name] * slots
    return bounds


def enforced(
    values: Mapping[str, float],
    shares: Sequence[tuple[Bounds, int]],
    per_job: Collection[str] = (),
) -> Bounds:
    """The limits enforced on a job, given the limits and its slots in each of its queue instances.

    On each host the CPU and virtual memory limits are multiplied by the job's slots there.
    """
    slots = sum(count for _, count in shares)
    bounds = {}
    for name in NAMES:
        asked = values.get(name)
        # A request never exceeds the queue's limit, so it holds even if that limit is hidden.
        if asked is None and any(name not in limits for limits, _ in shares):
            continue
        each = [
            (min(limits.get(name, math.inf), math.inf if asked is None else asked), count)
            for limits, count in shares
        ]
        if name.endswith("_rt"):
            bounds[name] = min(limit for limit, _ in each)
        elif name in per_job:
            if len(each) == 1:
                bounds[name] = each[0][0]
        # The RSS limit is not multiplied: each process gets it, so a parallel job has no total.
        elif slots == 1 or not name.endswith("_rss"):
            bounds[name] = sum(limit * count for limit, count in each if count)
    return bounds


def in_common(first: Bounds, *others: Bounds) -> Bounds:
    """The bounds that are the same in all."""
    return {name: n for name, n in first.items() if all(o.get(name) == n for o in others)}


def lower(bounds: Bounds, field: str) -> float | None:
    """The lower of a hard and a soft limit: the soft one's signal ends a job that ignores it."""
    hard, soft = map(bounds.get, FIELDS[field])
    if hard is None or soft is None or not 0 <= (least := min(hard, soft)) < LARGEST:
        return None
    return round(least) if "memory" in field else least


def limit_fields(bounds: Bounds) -> dict[str, Any]:
    """As keyword arguments for any record that has the fields of `Limits`."""
    return {field: lower(bounds, field) for field in FIELDS}


def to_limits(bounds: Bounds) -> Limits:
    return Limits(**limit_fields(bounds))
