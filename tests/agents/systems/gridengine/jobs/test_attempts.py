import dataclasses

from drmon_agents.systems.gridengine import plans
from drmon_agents.systems.gridengine.jobs.attempts import plan_of_line
from drmon_agents.systems.gridengine.parse.accounting import parse_line
from drmon_agents.systems.gridengine.parse.defaults import Defaults, SiteRequests
from tests.harness.gridengine.polls import NO_LIMITS
from tests.harness.gridengine.recordings import recorded


def test_an_accounting_line_gets_defaults_only_if_they_are_of_its_day():
    lines = filter(None, map(parse_line, recorded("files/accounting").splitlines()))
    line = next(each for each in lines if each.start_time and each.slots == 1)
    line = dataclasses.replace(line, category="", reservation_id=None)
    found = Defaults(duration=900, requests=SiteRequests(), since=line.start_time)
    newer = dataclasses.replace(found, since=line.start_time + 1)
    assert plan_of_line(line, NO_LIMITS, found).duration == 900
    assert plan_of_line(line, NO_LIMITS | {"h_rss": 2**30}, found).enforced.memory_limit == 2**30
    assert plan_of_line(line, NO_LIMITS, newer) == plans.NO_PLAN
    plan = plan_of_line(dataclasses.replace(line, category="-l h_rt=60"), NO_LIMITS, newer)
    assert (plan.duration, plan.origins.wallclock_limit) == (60, "DECLARED")
