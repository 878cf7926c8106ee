"""Puts one host's limits together: how many jobs fit, and which limits keep out one more."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from drmon_agents.systems.gridengine.slots.quotas import Counted
from drmon_agents.systems.gridengine.slots.solver import (
    Bound,
    Budget,
    OverBudgetError,
    largest_total,
)
from drmon_agents.systems.gridengine.slots.subordination import Conflict


class UnknownLimitError(Exception):
    """The figure depends on the quota rule that the message names, which has no value."""


def fit(
    queues: Mapping[str, int],
    caps: Mapping[str, int],
    routes: Mapping[str, Collection[frozenset[Counted]]],
    conflicts: Iterable[Conflict],
    budget: Budget,
) -> tuple[int, list[str]]:
    """The number, and limits that explain it with none to spare: none if the queues are all used.

    `queues` has the slots of the instances in use, and `caps` the limits on all of them together.
    """
    variables = [(queue, route) for queue in queues for route in _freest(routes[queue], budget)]

    def inside(names: Collection[str]) -> frozenset[int]:
        return frozenset(i for i, (queue, _) in enumerate(variables) if queue in names)

    limits = defaultdict(list, {name: [Bound(inside(queues), most)] for name, most in caps.items()})
    raised = defaultdict(set)
    for index, (_, route) in enumerate(variables):
        for counter in route:
            raised[counter].add(index)
    for counter in sorted(raised, key=repr):
        if counter.slots is None:
            raise UnknownLimitError(counter.rule)
        limits[f"quota {counter.rule}"].append(Bound(frozenset(raised[counter]), counter.slots))
    for conflict in conflicts:
        bound = Bound(inside(conflict.counted), conflict.most, inside(conflict.victims))
        limits[f"subordination to {conflict.superior}"].append(bound)
    own = [Bound(inside([queue]), slots) for queue, slots in queues.items()]
    # It adds nothing, but lets the solver see at once that a host is full.
    own.append(Bound(inside(queues), sum(queues.values())))

    def under(names: Sequence[str]) -> int:
        bounds = [bound for name in names for bound in limits[name]]
        return largest_total(len(variables), own + bounds, budget)

    binding = list(limits)
    slots = under(binding)
    if slots == sum(queues.values()):
        return slots, []
    if cap := next((name for name, most in caps.items() if most == slots), None):
        return slots, [cap]
    try:
        for name in reversed(limits):
            if under(others := [other for other in binding if other != name]) == slots:
                binding = others
    except OverBudgetError:
        # The number stands, and so does an explanation that is longer than it need be.
        pass
    return slots, binding


def _freest(routes: Collection[frozenset[Counted]], budget: Budget) -> list[frozenset[Counted]]:
    """Without those that raise all of another's counters, and more: they can add nothing."""
    kept: list[frozenset[Counted]] = []
    for route in sorted(routes, key=lambda route: (len(route), sorted(map(repr, route)))):
        budget.spend(len(kept) // 16)
        if not any(other <= route for other in kept):
            kept.append(route)
    return kept
