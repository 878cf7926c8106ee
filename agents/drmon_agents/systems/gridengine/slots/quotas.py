"""Which quota rules a job meets on a host, for every kind of job that the rules tell apart.

A set of rules is an integer with one bit for each rule, so the first match is the lowest bit.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import product
from typing import NamedTuple

from drmon_agents.systems.gridengine.parse.quota_rules import Filter, Rule
from drmon_agents.systems.gridengine.slots.hostnames import HostNames, NameSet, is_pattern
from drmon_agents.systems.gridengine.slots.solver import Budget

# Stands for all the names that no rule mentions; no real name has a space.
_ANY_OTHER = " "


class QuotaCounter(NamedTuple):
    """One of Grid Engine's counters: a rule, and the member of each list in braces."""

    rule: str
    members: tuple[object, ...]
    #: The counter's limit. None if the rule's formula cannot be evaluated.
    slots: int | None


#: The counters that one job raises: at most one from each quota set.
CounterSet = frozenset[QuotaCounter]


class _Kind(NamedTuple):
    """Users or projects that the rules treat alike."""

    #: The rules that match them.
    rules: int
    #: How many there are, which may be infinity.
    size: float = 1
    #: Tells single members of one kind apart, where they cannot be pooled.
    serial_number: int = 0


class Quotas:
    def __init__(
        self,
        rules: Sequence[Rule],
        names: HostNames,
        access_lists: Mapping[str, Collection[str]],
        projects: Iterable[str],
    ) -> None:
        self.rules = rules
        self._sets = [
            _bits(rule.quota_set == name for rule in rules)
            for name in dict.fromkeys(rule.quota_set for rule in rules)
        ]
        #: The rules that apply on a host, given its `HostNames.key`.
        self.on_host = _matcher([rule.hosts for rule in rules], names.select)
        self._in_queue = _matcher([rule.queues for rule in rules])
        users = [_with_members(rule.users, access_lists) for rule in rules]
        # A pattern, or the Unix group `@name` of an access list, may hold any number of users.
        self._users = _kinds(users, _named(users), lambda n: is_pattern(n) or n[0] in "@ ")
        self._projects = _kinds([rule.projects for rule in rules], [None, *projects])
        pes = [rule.pes for rule in rules]
        self._pes = _kinds(pes, [None, *_named(pes)])
        self._serial = _matcher(pes)(None)

    def counter_sets(
        self, host: int, queues: Mapping[str, int], values: Mapping[str, float], budget: Budget
    ) -> dict[str, set[CounterSet]]:
        """For each queue, each set of counters that one more serial job there could raise.

        `host` is from `on_host`, and `queues` has each queue's slots.
        """
        host &= self._serial
        total = sum(queues.values())
        each_user = _bits(rule.users.each for rule in self.rules)
        users = self._distinguished(self._users, host, each_user, total)
        each_project = _bits(rule.projects.each for rule in self.rules)
        projects = self._distinguished(self._projects, host, each_project, total)
        budget.spend(len(users) * len(projects) * len(queues) * len(self._sets))
        limits = [rule.limit(values) for rule in self.rules]

        def counters(queue: str, rules: int, user: _Kind, project: _Kind) -> Iterator[QuotaCounter]:
            for index in self._first(rules & user.rules & project.rules):
                rule, limit = self.rules[index], limits[index]
                members = [k for k, f in ((user, rule.users), (project, rule.projects)) if f.each]
                size = math.prod(kind.size for kind in members)
                if rule.slots is None or (size == math.inf and limit != 0):
                    continue
                slots = limit and limit * int(size)
                if slots is None or slots < total:
                    yield QuotaCounter(rule.name, (*members, rule.queues.each and queue), slots)

        counter_sets = {}
        for queue in queues:
            rules = host & self._in_queue(queue)
            pairs = product(users, projects)
            counter_sets[queue] = {frozenset(counters(queue, rules, *pair)) for pair in pairs}
        return counter_sets

    def selective(self, host: int, queues: Iterable[str]) -> list[Rule]:
        """The slot limits on the host that depend on a job's user, project or environment."""
        met = {host & self._in_queue(queue) for queue in queues}
        indexes = set[int]()
        for one_set in self._sets:
            passed = {rules & one_set for rules in met}
            for kinds in (self._users, self._projects, self._pes):
                passed = {rules & kind.rules for rules in passed for kind in kinds}
            indexes.update(index for rules in passed for index in self._first(rules))
        return [
            rule
            for rule in (self.rules[index] for index in sorted(indexes))
            if rule.slots is not None
            and (rule.projects.entries or rule.pes.entries or not rule.users.matches_all)
        ]

    def _first(self, rules: int) -> Iterator[int]:
        """The index of the first of these rules in each quota set. Only that rule applies."""
        for one_set in self._sets:
            if matching := rules & one_set:
                yield (matching & -matching).bit_length() - 1

    def _distinguished(self, kinds: list[_Kind], host: int, braced: int, total: int) -> list[_Kind]:
        """The kinds that one host's rules tell apart. `braced` are the rules with `{...}` lists."""
        sizes = defaultdict[int, float](float)
        for kind in kinds:
            sizes[kind.rules & host] += kind.size
        apart = []
        for rules, size in sizes.items():
            # Members can pool their limits from one set, but not those from sets that overlap.
            if size < total and sum(bool(rules & braced & s) for s in self._sets) > 1:
                apart += [_Kind(rules, 1, number) for number in range(int(size))]
            else:
                apart.append(_Kind(rules, size))
        return apart


def _bits(flags: Iterable[bool]) -> int:
    return sum(1 << index for index, flag in enumerate(flags) if flag)


def _matcher(
    filters: Sequence[Filter], select: Callable[[Collection[str]], NameSet] = NameSet
) -> Callable[[str | None], int]:
    """Given one filter of each rule, a function from a name to the rules that match it."""
    sets = [(not each.included, select(each.included), select(each.excluded)) for each in filters]
    # None is a job with no project or no parallel environment, which not even `*` matches.
    return lambda name: _bits(
        all_in if name is None else (all_in or name in included) and name not in excluded
        for all_in, included, excluded in sets
    )


def _kinds(
    filters: Sequence[Filter],
    names: Iterable[str | None],
    is_many: Callable[[str], bool] = lambda name: False,
) -> list[_Kind]:
    matching, sizes = _matcher(filters), defaultdict[int, float](float)
    for name in names:
        sizes[matching(name)] += math.inf if name and is_many(name) else 1
    return [_Kind(rules, size) for rules, size in sizes.items()]


def _named(filters: Iterable[Filter]) -> list[str]:
    return sorted({_ANY_OTHER, *(entry for each in filters for entry in each.entries)})


def _with_members(users: Filter, access_lists: Mapping[str, Collection[str]]) -> Filter:
    def members(entries: Iterable[str]) -> Iterator[str]:
        for entry in entries:
            if not entry.startswith("@"):
                yield entry
                continue
            for name, own in access_lists.items():
                yield from own if fnmatchcase(name, entry[1:]) else ()

    included, excluded = tuple(members(users.included)), tuple(members(users.excluded))
    if users.included and not included:
        return Filter(excluded=("*",))
    return Filter(included, excluded, users.each)
