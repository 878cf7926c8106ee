import math

from drmon_agents.systems.gridengine.parse.limits import NAMES, enforced, requested, to_limits
from drmon_schemas.resources import Limits

ASKED = {"h_rt": 100, "s_rt": 90, "h_cpu": 10, "h_vmem": 1000, "h_rss": 500}
NO_LIMITS = dict.fromkeys(NAMES, math.inf)


def test_a_request_counts_for_each_slot_unless_it_is_consumed_per_job():
    assert to_limits(requested(ASKED, 4)) == Limits(
        wallclock_limit=90, cpu_limit=40, memory_limit=2000, virtual_memory_limit=4000
    )
    assert to_limits(requested(ASKED, 4, {"h_vmem"})).virtual_memory_limit == 1000
    assert to_limits(requested(ASKED, None)) == Limits(wallclock_limit=90)


def test_each_queue_instance_adds_its_own_limit_and_the_shortest_wallclock_binds():
    long, short = NO_LIMITS | {"h_vmem": 100}, NO_LIMITS | {"h_vmem": 50, "h_rt": 600, "h_cpu": 5}
    assert to_limits(enforced({}, [(long, 8), (short, 2)])) == Limits(
        wallclock_limit=600, virtual_memory_limit=900
    )


def test_a_queue_limit_that_the_host_hides_is_unknown_unless_the_job_asked():
    hidden = {name: math.inf for name in NAMES if name != "h_vmem"} | {"s_vmem": 5000}
    assert to_limits(enforced({}, [(hidden, 2)])).virtual_memory_limit is None
    assert to_limits(enforced(ASKED, [(hidden, 2)])).virtual_memory_limit == 2000


def test_the_rss_limit_of_a_parallel_job_has_no_total():
    assert to_limits(enforced(ASKED, [(NO_LIMITS, 1)])).memory_limit == 500
    assert to_limits(enforced(ASKED, [(NO_LIMITS, 2)])).memory_limit is None
