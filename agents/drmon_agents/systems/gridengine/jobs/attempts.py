"""One run of a job: the limits that are enforced on it, and the scheduler's plan for it."""

import math
from dataclasses import dataclass

from msgspec.structs import replace

from drmon_agents.systems.gridengine.parse import limits
from drmon_agents.systems.gridengine.parse.accounting import AccountingLine, parse_category
from drmon_agents.systems.gridengine.parse.defaults import Defaults
from drmon_agents.systems.gridengine.parse.details import Details
from drmon_agents.systems.gridengine.plans import (
    NO_PLAN,
    HardRequests,
    Plan,
    QueueShare,
    enforced_bounds,
    placed_plan,
)

#: A job that has outlived a hard wallclock limit by this many seconds is not subject to it.
OVERRUN = 300.0


@dataclass(slots=True)
class Attempt:
    #: The master host.
    host: str
    dispatch_time: float
    #: The hard requests in the last poll before the dispatch (None if that poll lacked the job),
    #: and in the first poll after the dispatch.
    hard_before: dict[str, str] | None
    hard_after: dict[str, str]
    #: As the first poll after the dispatch showed them.
    shares: list[QueueShare]
    first_seen: float
    last_seen: float
    #: The enforced limits and the plan are fixed once, as soon as the job's details are in.
    bounds: limits.Bounds | None = None
    plan: Plan | None = None
    #: When the jobs of the attempt's reservation are killed.
    cutoff: float | None = None
    starting: bool = False
    deleted: bool = False
    submission_time: float | None = None
    #: An accounting line has been matched to this attempt.
    accounted: bool = False


def bounds_of(attempt: Attempt, details: Details, defaults: Defaults) -> limits.Bounds:
    """The enforced limits that are the same whichever requests the attempt started with."""
    if not (possible := _possible_requests(attempt, details)):
        return {}
    bounds = limits.in_common(
        *(enforced_bounds(each, attempt.shares, defaults, details.per_job) for each in possible)
    )
    if details.template.reservation_id and "h_rt" in bounds:
        left = (attempt.cutoff or 0) - attempt.dispatch_time
        if left > 0:
            bounds["h_rt"] = min(bounds["h_rt"], left)
        else:
            del bounds["h_rt"]
    # A job can outlive its queue's limit if the limit was lowered after the dispatch.
    if attempt.first_seen - attempt.dispatch_time > bounds.get("h_rt", math.inf) + OVERRUN:
        del bounds["h_rt"]
    return bounds


def plan_of(attempt: Attempt, details: Details, current: HardRequests, defaults: Defaults) -> Plan:
    """No plan at all, unless it is the same whichever requests the attempt started with."""
    bounds, reserved = attempt.bounds or {}, details.template.reservation_id is not None
    plans = [
        placed_plan(
            current._replace(amounts=amounts), attempt.shares, bounds, defaults, reserved=reserved
        )
        for amounts in _possible_requests(attempt, details)
    ]
    return plans[0] if plans and plans[0] == plans[-1] else NO_PLAN


def plan_of_line(line: AccountingLine, queue_limits: limits.Bounds, defaults: Defaults) -> Plan:
    """For an attempt that no poll saw. `queue_limits` are those of its master queue instance.

    A line shows neither a parallel job's other hosts nor the defaults at its start. So defaults
    count only for a serial job that started after the present defaults were first read.
    """
    if not line.has_category:
        return NO_PLAN
    amounts = limits.amounts(parse_category(line.category).hard)
    requests = HardRequests(amounts, defaults.requests_at(line.submission_time))
    recent = line.start_time is not None and line.start_time >= math.floor(defaults.since)
    if not (recent and line.slots == 1):
        return placed_plan(requests, [], {}, Defaults(), reserved=True)
    shares = [QueueShare(f"{line.queue}@{line.host}", 1, queue_limits)]
    bounds = enforced_bounds(amounts, shares, defaults)
    plan = placed_plan(requests, shares, bounds, defaults, reserved=bool(line.reservation_id))
    if line.reservation_id:
        # The reservation's end may have come before the wallclock limit.
        bounds.pop("h_rt", None)
    return replace(plan, enforced=limits.to_limits(bounds))


def _possible_requests(attempt: Attempt, details: Details) -> list[dict[str, float]]:
    """The hard requests that the attempt may have started with. Empty if they are unknown.

    A qalter changes the requests that a running job shows, but not the limits enforced on it.
    """
    if details.hard_as_submitted and details.template.hard == attempt.hard_after:
        return [limits.amounts(attempt.hard_after)]
    if attempt.hard_before is None:
        return []
    return [limits.amounts(attempt.hard_before), limits.amounts(attempt.hard_after)]
