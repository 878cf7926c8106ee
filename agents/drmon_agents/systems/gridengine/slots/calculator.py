"""A host's slots under one configuration. Hosts that are alike share the work."""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import NamedTuple

from drmon_agents.systems.gridengine.parse.quota_rules import Filter, Rule
from drmon_agents.systems.gridengine.readers.slot_configuration import Configuration
from drmon_agents.systems.gridengine.slots.binding import UnknownLimitError, fit
from drmon_agents.systems.gridengine.slots.hostnames import HostNames
from drmon_agents.systems.gridengine.slots.queues import unusable_because
from drmon_agents.systems.gridengine.slots.quotas import Quotas, takes_all
from drmon_agents.systems.gridengine.slots.solver import Budget, OverBudgetError
from drmon_agents.systems.gridengine.slots.subordination import (
    SubordinateList,
    Subordinates,
    conflicts,
)

#: The work allowed for one kind of host: about a second.
STEPS = 400_000
_KINDS_KEPT = 16_384
_NAMED = 3


class Instance(NamedTuple):
    queue: str
    slots: int
    #: Without the alarms, which come and go with the load.
    state: str


class Figure(NamedTuple):
    slots: int | None
    limited_by: str | None = None
    #: Why `slots` is unknown.
    doubt: str | None = None
    #: The limits for some users, projects or parallel environments, in words, by rule.
    quotas: tuple[tuple[str, str], ...] = ()
    #: Whether parallel jobs have rules of their own, and so may run where `slots` is 0.
    parallel_apart: bool = False


class Figures:
    def __init__(
        self, configuration: Configuration, *, ignore_fqdn: bool = False, default_domain: str = ""
    ) -> None:
        self.configuration = configuration
        self._names = names = HostNames(
            configuration.host_groups, ignore_fqdn=ignore_fqdn, default_domain=default_domain
        )
        self._quotas = Quotas(
            configuration.rules, names, configuration.access_lists, configuration.projects
        )
        self._lists = {
            queue: SubordinateList(value, names)
            for queue, value in configuration.subordinate_lists.items()
        }
        #: The host values that the quota formulas use.
        self.variables = sorted({name for rule in configuration.rules for name in rule.variables})
        self._rules_on = cache(self._quotas.on_host)
        self._work_out = lru_cache(_KINDS_KEPT)(self._figure)

    def of(
        self,
        host: str,
        instances: tuple[Instance, ...],
        values: Mapping[str, float],
        host_slots: int | None = None,
        global_slots: int | None = None,
    ) -> Figure:
        key = self._names.key(host)
        caps = (("host slots", host_slots), ("global slots", global_slots))
        return self._work_out(
            instances,
            tuple((name, most) for name, most in caps if most is not None),
            self._rules_on(key),
            tuple((name, values[name]) for name in self.variables if name in values),
            tuple((q, self._lists[q].on(key)) for q, _, _ in instances if q in self._lists),
        )

    def _figure(
        self,
        instances: tuple[Instance, ...],
        caps: tuple[tuple[str, int], ...],
        rules: int,
        values: tuple[tuple[str, float], ...],
        lists: tuple[tuple[str, Subordinates], ...],
    ) -> Figure:
        configured = {instance.queue: instance.slots for instance in instances}
        closed = {q: why for q, n, state in instances if n and (why := unusable_because(state))}
        queues = {queue: n for queue, n in configured.items() if n and queue not in closed}
        selective = self._quotas.selective(rules, configured)
        unknown = Figure(
            slots=None,
            quotas=tuple((rule.name, _in_words(rule, dict(values))) for rule in selective),
            parallel_apart=any(rule.pes.entries for rule in selective),
        )
        budget = Budget(STEPS)
        try:
            routes = self._quotas.routes(rules, queues, dict(values), budget)
            suspensions = conflicts(dict(lists), configured)
            slots, binding = fit(queues, dict(caps), routes, suspensions, budget)
        except UnknownLimitError as error:
            return unknown._replace(doubt=f"quota {error} uses a value that is not fixed or known")
        except OverBudgetError:
            return unknown._replace(doubt="the quota rules overlap in too many ways to work out")
        shared = {f"quota {rule.name}" for rule in self._quotas.rules if _pools_hosts(rule)}
        words = [f"{name} (shared)" if name in shared else name for name in binding]
        if len(words) > _NAMED + 1:
            words[_NAMED:] = [f"{len(words) - _NAMED} more"]
        left_out = ", ".join(f"{queue} {why}" for queue, why in closed.items())
        by_queues = f"queue slots ({left_out})" if closed else "queue slots"
        return unknown._replace(slots=slots, limited_by=", ".join(words) or by_queues)


def _pools_hosts(rule: Rule) -> bool:
    names = rule.hosts.included
    one_host = len(names) == 1 and not any(sign in names[0] for sign in "@*?[")
    return not rule.hosts.each and not one_host


def _in_words(rule: Rule, values: Mapping[str, float]) -> str:
    def scope(noun: str, chosen: Filter) -> str:
        if not chosen.each:
            return f"for {noun}s {chosen}"
        return f"per {noun}" if str(chosen) == "*" else f"per {noun} of {chosen}"

    limit = rule.limit(values)
    words = [f"{rule.slots if limit is None else limit}"]
    words += [scope("user", rule.users)] * (not takes_all(rule.users))
    words += [scope("project", rule.projects)] * bool(rule.projects.entries)
    words += [scope("PE", rule.pes)] * bool(rule.pes.entries)
    words += [scope("queue", rule.queues)] * (not takes_all(rule.queues))
    return " ".join(words + ["(shared)"] * _pools_hosts(rule))
