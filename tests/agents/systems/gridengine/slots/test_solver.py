"""The solver, and a host's slots, against a search that places one job at a time."""

from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drmon_agents.systems.gridengine.parse.qhost import Instance
from drmon_agents.systems.gridengine.parse.quota_rules import parse_rules
from drmon_agents.systems.gridengine.slots.calculator import Configuration, SlotCalculator
from drmon_agents.systems.gridengine.slots.solver import (
    Bound,
    Budget,
    OverBudgetError,
    largest_total,
)

SIZE = 5
groups = st.frozensets(st.integers(0, SIZE - 1), min_size=1, max_size=3)
bounds = st.builds(Bound, groups, st.integers(0, 5), st.none() | groups)


@settings(max_examples=150)
@given(st.lists(st.integers(0, 3), min_size=SIZE, max_size=SIZE), st.lists(bounds, max_size=8))
def test_the_solver_finds_the_best_of_all_points(tops, others):
    def allowed(point):
        return all(
            sum(point[i] for i in members) <= most
            for members, most, guarded in others
            if guarded is None or any(point[i] for i in guarded)
        )

    best = max(map(sum, filter(allowed, product(*(range(top + 1) for top in tops)))))
    own = [Bound(frozenset({i}), top) for i, top in enumerate(tops)]
    assert largest_total(SIZE, own + others, Budget(10**6)) == best


def test_two_odd_rings_hold_less_than_they_would_in_fractions():
    pairs = [Bound(frozenset({r + i, r + (i + 1) % 3}), 101) for r in (0, 3) for i in range(3)]
    assert largest_total(6, pairs, Budget(10**6)) == 302
    with pytest.raises(OverBudgetError):
        largest_total(6, pairs, Budget(50))


# Four jobs fit at most, so four users whom no rule names are as good as any number.
QUEUES = {"a": 2, "b": 1, "c": 1}
USERS = ["ann", "bob", "w", "x", "y", "z"]
rules = st.tuples(
    st.sampled_from(["*", "{*}", "ann", "!ann", "ann,bob", "{ann,bob}", "{!bob}"]),
    st.sampled_from(["*", "{*}", "a", "!a", "a,b", "a,c", "{a,b}"]),
    st.integers(0, 3),
)


def counter_of(rule_set, user, queue):
    def takes(text, name):
        entries = text.strip("{}").split(",")
        return entries[0][1:] != name if "!" in text else "*" in entries or name in entries

    for number, (users, queues, most) in enumerate(rule_set):
        if takes(users, user) and takes(queues, queue):
            return (number, "{" in users and user, "{" in queues and queue), most
    return None, 99


@settings(max_examples=60)
@given(st.lists(st.lists(rules, min_size=1, max_size=3), min_size=1, max_size=3))
def test_a_hosts_slots_are_the_best_placement_of_any_users_jobs(sets):
    places = [queue for queue, slots in QUEUES.items() for _ in range(slots)]

    def allowed(jobs):
        counters = [[counter_of(rule_set, *job) for job in jobs] for rule_set in sets]
        return all(own.count(counter) <= counter[1] for own in counters for counter in own)

    placements = (
        [(user, queue) for user, queue in zip(users, places, strict=True) if user]
        for users in product([None, *USERS], repeat=len(places))
    )
    best = next(len(jobs) for jobs in sorted(placements, key=len, reverse=True) if allowed(jobs))
    text = "".join(
        f"{{\nname s{number}\nenabled TRUE\n"
        + "".join("limit users {} queues {} to slots={}\n".format(*rule) for rule in rule_set)
        + "}\n"
        for number, rule_set in enumerate(sets)
    )
    instances = tuple(Instance(queue, slots, "") for queue, slots in QUEUES.items())
    assert SlotCalculator(Configuration(parse_rules(text))).of("node1", instances, {}).slots == best
