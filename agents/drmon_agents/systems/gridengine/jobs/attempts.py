"""One run of a job: the limits that are enforced on it, and the scheduler's plan for it."""

import math
from dataclasses import dataclass, replace

import msgspec

from drmon_agents.systems.gridengine.parse import limits
from drmon_agents.systems.gridengine.parse.accounting import AccountingLine, parse_category
from drmon_agents.systems.gridengine.parse.defaults import Defaults
from drmon_agents.systems.gridengine.parse.details import Details
from drmon_agents.systems.gridengine.plans import NO_PLAN, Plan, Planner, QueueShare

#: A job that has outlived a hard wallclock limit by this many seconds is not subject to it.
OVERRUN = 300.0


@dataclass(slots=True)
class Attempt:
    dispatch_time: float
    #: The hard requests in the last poll before the dispatch (None if that poll lacked the job),
    #: and in the first poll after the dispatch.
    hard_before: dict[str, str] | None
    hard_after: dict[str, str]
    #: As the first poll after the dispatch showed them.
    shares: list[QueueShare]
    first_seen: float
    last_seen: float = 0.0
    bounds: limits.Bounds | None = None
    plan: Plan | None = None
    #: When the jobs of the attempt's reservation are killed.
    cutoff: float | None = None
    starting: bool = False
    deleted: bool = False
    submission_time: float | None = None
    #: An accounting line has been matched to this attempt.
    accounted: bool = False

    def settle(self, details: Details, current: Planner, scoped: tuple[str, ...]) -> None:
        """Fixes the limits and the plan, once, as far as all the possible requests agree on them.

        A qalter changes the requests that a running job shows, but not the limits enforced on it.
        """
        if details.hard_as_submitted and details.template.hard == self.hard_after:
            possible = [self.hard_after]
        else:
            possible = [] if self.hard_before is None else [self.hard_before, self.hard_after]
        planners = [replace(current, amounts=limits.amounts(hard)) for hard in possible]
        if self.bounds is None:
            bounds = self._bounds(planners) if planners else {}
            # A resource requested for only the master task or the slaves has no job-wide limit.
            self.bounds = {name: limit for name, limit in bounds.items() if name not in scoped}
        if self.plan is None and not scoped:
            plans = [planner.placed(self.shares, self.bounds) for planner in planners]
            self.plan = plans[0] if plans and plans[0] == plans[-1] else NO_PLAN

    def _bounds(self, planners: list[Planner]) -> limits.Bounds:
        bounds = limits.in_common(*(planner.enforced(self.shares) for planner in planners))
        if planners[0].reserved and "h_rt" in bounds:
            if (left := (self.cutoff or 0) - self.dispatch_time) > 0:
                bounds["h_rt"] = min(bounds["h_rt"], left)
            else:
                del bounds["h_rt"]
        # A job can outlive its queue's limit if the limit was lowered after the dispatch.
        if self.first_seen - self.dispatch_time > bounds.get("h_rt", math.inf) + OVERRUN:
            del bounds["h_rt"]
        return bounds


def plan_of_line(line: AccountingLine, queue_limits: limits.Bounds, defaults: Defaults) -> Plan:
    """For an attempt that no poll saw. `queue_limits` are those of its master queue instance.

    A line shows neither a parallel job's other hosts nor the defaults at its start. So defaults
    count only for a serial job that started after the present defaults were first read.
    """
    if not line.has_category:
        return NO_PLAN
    amounts = limits.amounts(parse_category(line.category).hard)
    site_requests = defaults.requests_at(line.submission_time)
    planner = Planner(amounts, defaults, site_requests, reserved=bool(line.reservation_id))
    recent = line.start_time is not None and line.start_time >= math.floor(defaults.since)
    if not (recent and line.slots == 1):
        return planner.placed([], {})
    shares = [QueueShare(f"{line.queue}@{line.host}", 1, queue_limits)]
    bounds = planner.enforced(shares)
    plan = planner.placed(shares, bounds)
    if line.reservation_id:
        # The reservation's end may have come before the wallclock limit.
        bounds.pop("h_rt", None)
    return msgspec.structs.replace(plan, enforced=limits.to_limits(bounds))
