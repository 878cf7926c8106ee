"""Defaults and plans in the cases that the lab's cell does not have."""

import pytest

from drmon_agents.systems.gridengine.parse.defaults import Consumable, Defaults
from drmon_agents.systems.gridengine.plans import Planner, QueueShare
from tests.harness.gridengine.polls import NO_LIMITS

SHARES = [QueueShare("q@a", 2, NO_LIMITS), QueueShare("q@b", 3, NO_LIMITS)]
BOTH = {"q@a": {"mem_free": True}, "q@b": {"mem_free": True}}


@pytest.mark.parametrize(
    ("counted", "capacities", "memory"),
    [
        ("YES", BOTH, 50),
        ("JOB", BOTH, 10),
        ("HOST", BOTH, 20),
        ("YES", BOTH | {"q@b": {"mem_free": False}}, None),
        ("YES", {}, None),
    ],
)
def test_a_parallel_jobs_memory(counted, capacities, memory):
    found = Defaults(consumables={"mem_free": Consumable(counted, 10)}, capacities=capacities)
    assert Planner({}, found, {}).placed(SHARES, {}).memory == memory


def test_a_request_decides_over_a_queues_soft_limit_and_a_reservation_over_defaults():
    shares, found = [QueueShare("q@a", 1, NO_LIMITS | {"s_rt": 500})], Defaults(duration=900)
    bounds = NO_LIMITS | {"h_rt": 550, "s_rt": 500}
    plan = Planner({"h_rt": 550}, found, {}).placed(shares, bounds)
    assert (plan.duration, plan.origins.planned_duration) == (550, "DECLARED")
    assert plan.origins.wallclock_limit == "INHERITED"
    assert Planner({}, found, {}, reserved=True).placed(shares, bounds).duration is None
