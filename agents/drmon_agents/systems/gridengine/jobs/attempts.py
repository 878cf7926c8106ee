"""One run of a job: what it is held to, and what it is planned with."""

import math
from dataclasses import dataclass

from msgspec.structs import replace

from drmon_agents.systems.gridengine import plans as planning
from drmon_agents.systems.gridengine.parse import limits
from drmon_agents.systems.gridengine.parse.accounting import Line, parse_category
from drmon_agents.systems.gridengine.parse.defaults import Defaults
from drmon_agents.systems.gridengine.parse.details import Details
from drmon_agents.systems.gridengine.plans import NO_PLAN, Asked, Place, Plan

#: A job that has outlived a hard wallclock limit by this many seconds is not held to it.
OVERRUN = 300.0


@dataclass(slots=True)
class Attempt:
    #: The master host.
    host: str
    dispatch_time: float
    #: The hard requests in the last poll before the dispatch, if it had the job, and in the first
    #: poll after it.
    hard_before: dict[str, str] | None
    hard_after: dict[str, str]
    #: Its queue instances, with the limits that they had in that poll.
    places: list[Place]
    first_seen: float
    last_seen: float
    #: Worked out once, as soon as the job's details are in.
    bounds: limits.Bounds | None = None
    plan: Plan | None = None
    cutoff: float | None = None
    starting: bool = False
    deleted: bool = False
    submission_time: float | None = None
    accounted: bool = False


def possible_requests(attempt: Attempt, details: Details) -> list[dict[str, float]]:
    """The hard requests that it may have started with. There are none if nothing tells.

    A qalter changes what a running job shows, but not what it is held to.
    """
    if details.hard_as_submitted and details.template.hard == attempt.hard_after:
        return [limits.amounts(attempt.hard_after)]
    if attempt.hard_before is None:
        return []
    return [limits.amounts(attempt.hard_before), limits.amounts(attempt.hard_after)]


def bounds_of(attempt: Attempt, details: Details, defaults: Defaults) -> limits.Bounds:
    if not (requests := possible_requests(attempt, details)):
        return {}
    bounds = limits.agreed(
        *(planning.enforced(each, attempt.places, defaults, details.per_job) for each in requests)
    )
    if details.template.reservation_id and "h_rt" in bounds:
        left = (attempt.cutoff or 0) - attempt.dispatch_time
        if left > 0:
            bounds["h_rt"] = min(bounds["h_rt"], left)
        else:
            del bounds["h_rt"]
    # The queue's limit was lowered after the dispatch.
    if attempt.first_seen - attempt.dispatch_time > bounds.get("h_rt", math.inf) + OVERRUN:
        del bounds["h_rt"]
    return bounds


def plan_of(attempt: Attempt, details: Details, asked: Asked, defaults: Defaults) -> Plan:
    """`asked` is what the job shows now."""
    bounds, reserved = attempt.bounds or {}, details.template.reservation_id is not None
    plans = [
        planning.placed(
            asked._replace(amounts=amounts), attempt.places, bounds, defaults, reserved=reserved
        )
        for amounts in possible_requests(attempt, details)
    ]
    return plans[0] if plans and plans[0] == plans[-1] else NO_PLAN


def plan_of_line(line: Line, queue: limits.Bounds, defaults: Defaults) -> Plan:
    """For a run that no poll saw. `queue` has the limits of its master's queue instance.

    A line does not show a parallel job's other hosts, nor the defaults of its day.
    """
    if not line.has_category:
        return NO_PLAN
    preset = planning.preset_at(defaults.requests, line.submission_time)
    asked = Asked(limits.amounts(parse_category(line.category).hard), preset)
    recent = line.start_time is not None and line.start_time >= math.floor(defaults.since)
    if not (recent and line.slots == 1):
        return planning.placed(asked, [], {}, Defaults(), reserved=True)
    places = [Place(f"{line.queue}@{line.host}", 1, queue)]
    bounds = planning.enforced(asked.amounts, places, defaults)
    plan = planning.placed(asked, places, bounds, defaults, reserved=bool(line.reservation_id))
    if line.reservation_id:
        # Its end may have come first.
        bounds.pop("h_rt", None)
    return replace(plan, enforced=limits.to_limits(bounds))
