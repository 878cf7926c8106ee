"""The duration and memory that the scheduler plans a job with, and where each figure came from.

The rules are those that the scheduler's own `schedule` file shows. A wallclock request decides,
even over a queue's lower soft limit. Without one, a waiting job is planned at `default_duration`,
and a running one at its queues' limit or, if they have none, at `default_duration` again.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import msgspec

from drmon_agents.systems.gridengine.parse import limits
from drmon_agents.systems.gridengine.parse.defaults import MEMORY_RESOURCES, Defaults
from drmon_agents.systems.gridengine.parse.limits import LARGEST, Bounds
from drmon_schemas.enums import Origin
from drmon_schemas.jobs import Origins
from drmon_schemas.reports import JobReport
from drmon_schemas.resources import Limits

_WALLCLOCK = ("h_rt", "s_rt")


class Plan(msgspec.Struct, frozen=True):
    """The agent saves plans, so the field names are a stored format."""

    duration: float | None = None
    memory: int | None = None
    origins: Origins | None = None
    #: Only for an attempt that no poll saw.
    enforced: Limits | None = None

    def apply(self, report: JobReport) -> JobReport:
        return msgspec.structs.replace(
            report,
            planned_duration=self.duration,
            planned_memory=self.memory,
            origins=self.origins,
            enforced=report.enforced or self.enforced,
        )


NO_PLAN = Plan()


class HardRequests(NamedTuple):
    amounts: Mapping[str, float]
    #: The requests that sge_request added at submission. None if that is not known.
    site_requests: Mapping[str, float] | None
    #: The resources that count once for the job, not for each slot. None if that is not known.
    per_job: Collection[str] | None = None

    def origin(self, name: str) -> Origin | None:
        if self.site_requests is None:
            return None
        same = self.site_requests.get(name) == self.amounts[name]
        return Origin.EQUALS_DEFAULT if same else Origin.DECLARED


class QueueShare(NamedTuple):
    """A job's slots in one queue instance, with the instance's limits and state letters."""

    #: As `queue@host`.
    instance: str
    slots: int
    limits: Bounds
    state: str = ""

    @property
    def queue(self) -> str:
        return self.instance.partition("@")[0]

    @property
    def host(self) -> str:
        return self.instance.partition("@")[2]


class _Amount(NamedTuple):
    value: float | None = None
    origin: Origin | None = None


def waiting_plan(
    requests: HardRequests, slots: int | None, defaults: Defaults, *, reserved: bool
) -> Plan:
    """A waiting job has no queue yet, so its requests are its only limits.

    `reserved` is for a job in an advance reservation, which gets no default duration.
    """
    duration = _duration(requests, None if reserved else defaults.duration)
    memory = _Amount()
    for name in defaults.in_use:
        if each := _consumed(name, requests, defaults):
            memory = _job_total(name, each, slots, None, requests, defaults)
            break
    return _plan(requests, limits.requested(requests.amounts, 1), duration, memory)


def placed_plan(
    requests: HardRequests,
    shares: Sequence[QueueShare],
    bounds: Bounds,
    defaults: Defaults,
    *,
    reserved: bool,
) -> Plan:
    """For a job that holds slots, and whose enforced limits are `bounds`."""
    duration = _duration(requests, None if reserved else _queue_duration(shares, defaults))
    return _plan(requests, bounds, duration, _placed_memory(requests, shares, defaults))


def enforced_bounds(
    amounts: Mapping[str, float],
    shares: Sequence[QueueShare],
    defaults: Defaults,
    per_job: Collection[str] = (),
) -> Bounds:
    """The limits of a job with these hard requests.

    A limit is left out if it might be either a consumable's default or the queue's limit.
    """
    given = _default_limits(shares, defaults)
    unknown = _possible_defaults(shares, defaults) - given.keys() - amounts.keys()
    once = {name for name, each in (defaults.consumables or {}).items() if not each.per_slot}
    queues = [(share.limits, share.slots) for share in shares]
    bounds = limits.enforced({**given, **amounts}, queues, {*per_job, *once})
    return {name: limit for name, limit in bounds.items() if name not in unknown}


def _default_limits(shares: Sequence[QueueShare], defaults: Defaults) -> dict[str, float]:
    """A consumable's default is enforced like a request, wherever there is a capacity for it."""
    return {
        name: consumable.default
        for name, consumable in (defaults.consumables or {}).items()
        if name in limits.NAMES and consumable.default
        if all(defaults.has_capacity(share.instance, name) for share in shares)
    }


def _possible_defaults(shares: Sequence[QueueShare], defaults: Defaults) -> set[str]:
    """The resources whose default may replace the queue's limit on at least one of the hosts."""
    if defaults.consumables is None:
        # A queue's limit can hide a capacity, so a capacity that shows anywhere may be here too.
        return set(defaults.in_use)
    return {
        name
        for name, consumable in defaults.consumables.items()
        if consumable.default
        if any(defaults.has_capacity(share.instance, name) is not False for share in shares)
    }


def _duration(requests: HardRequests, inherited: float | None) -> _Amount:
    """The lower wallclock request, or else the inherited duration."""
    given = [name for name in _WALLCLOCK if name in requests.amounts]
    if name := min(given, key=lambda name: requests.amounts[name], default=None):
        return _Amount(requests.amounts[name], requests.origin(name))
    return _Amount(inherited, Origin.INHERITED)


def _queue_duration(shares: Sequence[QueueShare], defaults: Defaults) -> float | None:
    if not shares or any(name not in share.limits for share in shares for name in _WALLCLOCK):
        return None
    least = min(share.limits[name] for share in shares for name in _WALLCLOCK)
    return least if least < LARGEST else defaults.duration


def _placed_memory(
    requests: HardRequests, shares: Sequence[QueueShare], defaults: Defaults
) -> _Amount:
    for name in MEMORY_RESOURCES:
        tracked = [defaults.has_capacity(share.instance, name) for share in shares]
        if any(tracked) and (each := _consumed(name, requests, defaults)):
            # Memory that only some of the job's hosts set aside gives no total for the job.
            if not all(tracked):
                break
            slots, hosts = sum(s.slots for s in shares), len({s.host for s in shares})
            return _job_total(name, each, slots, hosts, requests, defaults)
    return _Amount()


def _consumed(name: str, requests: HardRequests, defaults: Defaults) -> _Amount | None:
    """The job's request for a consumable, or else its default. None if the job takes none."""
    if name in requests.amounts:
        value = requests.amounts[name]
        return _Amount(value, requests.origin(name)) if value else None
    consumable = defaults.consumable(name)
    default = consumable.default if consumable else None
    return _Amount(default, Origin.INHERITED) if default else None


def _job_total(
    name: str,
    each: _Amount,
    slots: int | None,
    hosts: int | None,
    requests: HardRequests,
    defaults: Defaults,
) -> _Amount:
    """Multiplies a consumable's amount by the job's slots or hosts, as the consumable says."""
    times = 1 if slots == 1 else None
    if consumable := defaults.consumable(name):
        times = times or {"YES": slots, "JOB": 1, "HOST": hosts}.get(consumable.counted)
    elif requests.per_job is not None:
        times = 1 if name in requests.per_job else slots
    return _Amount(each.value * times if each.value and times else None, each.origin)


def _plan(requests: HardRequests, bounds: Bounds, duration: _Amount, memory: _Amount) -> Plan:
    seconds = duration.value if duration.value and duration.value < LARGEST else None
    size = round(memory.value) if memory.value and memory.value < LARGEST else None
    origins = Origins(
        wallclock_limit=_limit_origin("rt", requests, bounds),
        cpu_limit=_limit_origin("cpu", requests, bounds),
        memory_limit=_limit_origin("rss", requests, bounds),
        virtual_memory_limit=_limit_origin("vmem", requests, bounds),
        planned_duration=duration.origin if seconds else None,
        planned_memory=memory.origin if size else None,
    )
    return Plan(seconds, size, None if origins == Origins() else origins)


def _limit_origin(resource: str, requests: HardRequests, bounds: Bounds) -> Origin | None:
    """The origin of the lower of a resource's hard and soft limits. A request wins a tie."""
    names = f"h_{resource}", f"s_{resource}"
    given = [name for name in names if name in requests.amounts]
    if any(name not in bounds for name in names):
        return requests.origin(min(given, key=lambda n: requests.amounts[n])) if given else None
    name = min(names, key=lambda name: (bounds[name], name not in given))
    if bounds[name] >= LARGEST:
        return None
    # A reservation's end can cut a wallclock request short.
    as_requested = name in given and bounds[name] >= requests.amounts[name]
    return requests.origin(name) if as_requested else Origin.INHERITED
