"""Works out how many single-slot jobs fit on a host, and which limits keep out one more."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import NamedTuple

from drmon_agents.systems.gridengine.parse.qhost import Instance
from drmon_agents.systems.gridengine.parse.qstat import unusable_because
from drmon_agents.systems.gridengine.parse.quota_rules import Filter, Rule
from drmon_agents.systems.gridengine.slots import subordination
from drmon_agents.systems.gridengine.slots.hostnames import HostNames, is_pattern
from drmon_agents.systems.gridengine.slots.quotas import CounterSet, Quotas
from drmon_agents.systems.gridengine.slots.solver import (
    Bound,
    Budget,
    OverBudgetError,
    largest_total,
)
from drmon_agents.systems.gridengine.slots.subordination import (
    Conflict,
    SubordinateList,
    Subordinates,
)

#: The solver's budget for one kind of host: about a second.
STEPS = 400_000
_CACHE_SIZE = 16_384
#: How many limits `limited_by` names before it only counts the rest.
_NAMED = 3
_TOO_HARD = "the quota rules overlap in too many ways to work out"


@dataclass(frozen=True)
class Configuration:
    """The settings that limit slots and that only qconf shows."""

    rules: tuple[Rule, ...] = ()
    #: By cluster queue, with the values for single hosts and host groups.
    subordinate_lists: dict[str, str] = field(default_factory=dict)
    host_groups: dict[str, list[str]] = field(default_factory=dict)
    access_lists: dict[str, list[str]] = field(default_factory=dict)
    projects: tuple[str, ...] = ()
    #: Why the configuration could not be read. The other fields are then empty.
    why_unread: str | None = None


class HostSlots(NamedTuple):
    slots: int | None
    limited_by: str | None = None
    why_unknown: str | None = None
    #: The name and a description of each rule that limits only some users, projects or PEs.
    quotas: tuple[tuple[str, str], ...] = ()
    #: Parallel jobs have rules of their own, and so may run even where `slots` is 0.
    has_parallel_rules: bool = False
    #: What `slots` would be with all the host's queues open, if that differs.
    configured: int | None = None


class _UnknownLimitError(Exception):
    """The result depends on a quota rule whose limit has no value."""


class SlotCalculator:
    def __init__(self, configuration: Configuration, bootstrap: str = "") -> None:
        self.configuration = configuration
        self._names = names = HostNames(configuration.host_groups, bootstrap)
        self._quotas = Quotas(
            configuration.rules, names, configuration.access_lists, configuration.projects
        )
        self._lists = {
            queue: SubordinateList(value, names)
            for queue, value in configuration.subordinate_lists.items()
        }
        #: The host values that the quota formulas use.
        self.variables = sorted({name for rule in configuration.rules for name in rule.variables})
        # Every poll asks about the same hosts, and most hosts are alike.
        self._rules_on = cache(self._quotas.on_host)
        self._cached = lru_cache(_CACHE_SIZE)(self._calculate)

    def of(
        self,
        host: str,
        instances: tuple[Instance, ...],
        values: Mapping[str, float],
        host_slots: int | None = None,
        global_slots: int | None = None,
    ) -> HostSlots:
        key = self._names.key(host)
        caps = (("host slots", host_slots), ("global slots", global_slots))
        return self._cached(
            instances,
            tuple((name, most) for name, most in caps if most is not None),
            self._rules_on(key),
            tuple((name, values[name]) for name in self.variables if name in values),
            tuple((q, self._lists[q].on(key)) for q, _, _ in instances if q in self._lists),
        )

    def _calculate(
        self,
        instances: tuple[Instance, ...],
        caps: tuple[tuple[str, int], ...],
        rules: int,
        values: tuple[tuple[str, float], ...],
        lists: tuple[tuple[str, Subordinates], ...],
    ) -> HostSlots:
        configured = {instance.queue: instance.slots for instance in instances}
        closed = {q: why for q, n, state in instances if n and (why := unusable_because(state))}
        queues = {queue: n for queue, n in configured.items() if n and queue not in closed}
        selective = self._quotas.selective(rules, configured)
        unknown = HostSlots(
            slots=None,
            quotas=tuple((rule.name, _describe(rule, dict(values))) for rule in selective),
            has_parallel_rules=any(rule.pes.entries for rule in selective),
        )
        budget = Budget(STEPS)
        try:
            counter_sets = self._quotas.counter_sets(rules, queues, dict(values), budget)
            suspensions = subordination.conflicts(dict(lists), configured)
            slots, binding = fit(queues, dict(caps), counter_sets, suspensions, budget)
        except _UnknownLimitError as error:
            return unknown._replace(why_unknown=str(error))
        except OverBudgetError:
            return unknown._replace(why_unknown=_TOO_HARD)
        shared = {f"quota {rule.name}" for rule in self._quotas.rules if _pools_hosts(rule)}
        words = [f"{name} (shared)" if name in shared else name for name in binding]
        if len(words) > _NAMED + 1:
            words[_NAMED:] = [f"{len(words) - _NAMED} more"]
        left_out = ", ".join(f"{queue} {why}" for queue, why in closed.items())
        by_queues = f"queue slots ({left_out})" if closed else "queue slots"
        return unknown._replace(slots=slots, limited_by=", ".join(words) or by_queues)


def _pools_hosts(rule: Rule) -> bool:
    """Whether several hosts share the rule's limit."""
    names = rule.hosts.included
    one_host = len(names) == 1 and "@" not in names[0] and not is_pattern(names[0])
    return not rule.hosts.each and not one_host


def _describe(rule: Rule, values: Mapping[str, float]) -> str:
    def scope(noun: str, chosen: Filter) -> str:
        if not chosen.each:
            return f"for {noun}s {chosen}"
        return f"per {noun}" if str(chosen) == "*" else f"per {noun} of {chosen}"

    limit = rule.limit(values)
    words = [f"{rule.slots if limit is None else limit}"]
    words += [scope("user", rule.users)] * (not rule.users.matches_all)
    words += [scope("project", rule.projects)] * bool(rule.projects.entries)
    words += [scope("PE", rule.pes)] * bool(rule.pes.entries)
    words += [scope("queue", rule.queues)] * (not rule.queues.matches_all)
    return " ".join(words + ["(shared)"] * _pools_hosts(rule))


def fit(
    queues: Mapping[str, int],
    caps: Mapping[str, int],
    counter_sets: Mapping[str, Collection[CounterSet]],
    conflicts: Iterable[Conflict],
    budget: Budget,
) -> tuple[int, list[str]]:
    """How many jobs fit, and a minimal set of limits that explains it; none if all queues fill.

    `queues` has the slots of the instances in use, and `caps` the limits on all of them together.
    """
    # The solver has one variable for the jobs in each queue that raise each set of counters.
    variables = [(q, counters) for q in queues for counters in _minimal(counter_sets[q], budget)]

    def inside(names: Collection[str]) -> frozenset[int]:
        return frozenset(i for i, (queue, _) in enumerate(variables) if queue in names)

    limits = defaultdict(list, {name: [Bound(inside(queues), most)] for name, most in caps.items()})
    raised = defaultdict(set)
    for index, (_, counters) in enumerate(variables):
        for counter in counters:
            raised[counter].add(index)
    for counter in sorted(raised, key=repr):
        if counter.slots is None:
            raise _UnknownLimitError(
                f"quota {counter.rule} uses a value that is not fixed or known"
            )
        limits[f"quota {counter.rule}"].append(Bound(frozenset(raised[counter]), counter.slots))
    for conflict in conflicts:
        bound = Bound(inside(conflict.counted), conflict.most, inside(conflict.victims))
        limits[f"subordination to {conflict.superior}"].append(bound)
    own = [Bound(inside([queue]), slots) for queue, slots in queues.items()]
    # This bound is redundant, but lets the solver see at once that a host is full.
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
        # The number is still right. Only the explanation may be longer than it need be.
        pass
    return slots, binding


def _minimal(counter_sets: Collection[CounterSet], budget: Budget) -> list[CounterSet]:
    """Drops each set of counters that contains another set, since it cannot let more jobs in."""
    kept: list[CounterSet] = []
    for counters in sorted(counter_sets, key=lambda each: (len(each), sorted(map(repr, each)))):
        budget.spend(len(kept) // 16)
        if not any(other <= counters for other in kept):
            kept.append(counters)
    return kept
