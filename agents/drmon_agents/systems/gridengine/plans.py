"""What the scheduler plans a job with, and where that and the job's limits came from.

The rules are those that the scheduler's own `schedule` file shows. A wallclock request decides,
even over a queue's lower soft limit. Without one, a waiting job is planned at `default_duration`,
and a running one at its queues' limit or, if they have none, at `default_duration` again.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import msgspec

from drmon_agents.systems.gridengine.parse import limits
from drmon_agents.systems.gridengine.parse.defaults import MEMORY_RESOURCES, Defaults, Requests
from drmon_agents.systems.gridengine.parse.limits import LARGEST, Bounds
from drmon_schemas.enums import Origin
from drmon_schemas.jobs import Origins
from drmon_schemas.reports import JobReport
from drmon_schemas.resources import Limits

_WALLCLOCK = ("h_rt", "s_rt")


class Plan(msgspec.Struct, frozen=True):
    duration: float | None = None
    memory: int | None = None
    origins: Origins | None = None
    #: Only for a run that no poll saw.
    enforced: Limits | None = None

    def put_in(self, report: JobReport) -> JobReport:
        return msgspec.structs.replace(
            report,
            planned_duration=self.duration,
            planned_memory=self.memory,
            origins=self.origins,
            enforced=report.enforced or self.enforced,
        )


NO_PLAN = Plan()


class Asked(NamedTuple):
    """A job's hard requests."""

    amounts: Mapping[str, float]
    #: What sge_request added when the job was submitted. None if that is not known.
    preset: Mapping[str, float] | None
    #: Those that count once for the job. None if that is not known.
    per_job: Collection[str] | None = None

    def origin(self, name: str) -> Origin | None:
        if self.preset is None:
            return None
        same = self.preset.get(name) == self.amounts[name]
        return Origin.EQUALS_DEFAULT if same else Origin.DECLARED


class Place(NamedTuple):
    """A job's share of a queue instance."""

    instance: str
    slots: int
    limits: Bounds


def preset_at(requests: Requests | None, submitted: float | None) -> Mapping[str, float] | None:
    # Submission times are cut to seconds.
    known = requests and submitted and submitted >= math.floor(requests.since)
    return requests.amounts if requests and known else None


def waiting(asked: Asked, slots: int | None, defaults: Defaults, *, reserved: bool) -> Plan:
    """It has no queue yet, so only its requests are limits. `reserved`: it names a reservation."""
    duration = _asked_duration(asked) or _inherited(None if reserved else defaults.duration)
    memory: tuple[float | None, Origin | None] = None, None
    for name in defaults.in_use:
        if each := _amount(name, asked, defaults):
            memory = _total(name, each[0], slots, None, asked, defaults), each[1]
            break
    return _plan(asked, limits.requested(asked.amounts, 1), duration, memory)


def placed(
    asked: Asked, places: Sequence[Place], bounds: Bounds, defaults: Defaults, *, reserved: bool
) -> Plan:
    """`bounds` is what it is held to. The master's place comes first."""
    duration = _asked_duration(asked) or _inherited(
        None if reserved else _queue_duration(places, defaults)
    )
    return _plan(asked, bounds, duration, _placed_memory(asked, places, defaults))


def enforced(
    amounts: Mapping[str, float],
    places: Sequence[Place],
    defaults: Defaults,
    per_job: Collection[str] = (),
) -> Bounds:
    """The limits of a job with these hard requests, less any that may be a default or not."""
    given = _default_limits(places, defaults)
    unknown = _possible_defaults(places, defaults) - given.keys() - amounts.keys()
    once = {name for name, each in (defaults.consumables or {}).items() if each.counted != "YES"}
    shares = [(place.limits, place.slots) for place in places]
    bounds = limits.enforced({**given, **amounts}, shares, {*per_job, *once})
    return {name: limit for name, limit in bounds.items() if name not in unknown}


def _default_limits(places: Sequence[Place], defaults: Defaults) -> dict[str, float]:
    """A consumable's default is enforced like a request, wherever there is a capacity for it."""
    return {
        name: consumable.default
        for name, consumable in (defaults.consumables or {}).items()
        if name in limits.NAMES and consumable.default
        if all(defaults.capacities.get(place.instance, {}).get(name) for place in places)
    }


def _possible_defaults(places: Sequence[Place], defaults: Defaults) -> set[str]:
    """The resources whose default may replace the queue's limit on at least one of the hosts."""
    if defaults.consumables is None:
        # A queue's limit can hide a capacity, so a capacity that shows anywhere may be here too.
        return set(defaults.in_use)
    capacities = [defaults.capacities.get(place.instance, {}) for place in places]
    return {
        name
        for name, consumable in defaults.consumables.items()
        if consumable.default and any(own.get(name) is not False for own in capacities)
    }


def _asked_duration(asked: Asked) -> tuple[float | None, Origin | None] | None:
    given = [name for name in _WALLCLOCK if name in asked.amounts]
    name = min(given, key=lambda name: asked.amounts[name], default=None)
    return (asked.amounts[name], asked.origin(name)) if name else None


def _inherited(duration: float | None) -> tuple[float | None, Origin | None]:
    return duration, Origin.INHERITED


def _queue_duration(places: Sequence[Place], defaults: Defaults) -> float | None:
    if not places or any(name not in place.limits for place in places for name in _WALLCLOCK):
        return None
    least = min(place.limits[name] for place in places for name in _WALLCLOCK)
    return least if least < LARGEST else defaults.duration


def _placed_memory(
    asked: Asked, places: Sequence[Place], defaults: Defaults
) -> tuple[float | None, Origin | None]:
    for name in MEMORY_RESOURCES:
        has = [defaults.capacities.get(place.instance, {}).get(name) for place in places]
        if any(has) and (each := _amount(name, asked, defaults)):
            # What only some of its hosts set aside is no figure for the whole job.
            if not all(has):
                break
            slots = sum(place.slots for place in places)
            hosts = len({place.instance.partition("@")[2] for place in places})
            return _total(name, each[0], slots, hosts, asked, defaults), each[1]
    return None, None


def _amount(
    name: str, asked: Asked, defaults: Defaults
) -> tuple[float | None, Origin | None] | None:
    """None if the job takes none of this consumable."""
    if name in asked.amounts:
        return (asked.amounts[name], asked.origin(name)) if asked.amounts[name] else None
    if defaults.consumables is None:
        return None
    consumable = defaults.consumables.get(name)
    return (consumable.default, Origin.INHERITED) if consumable and consumable.default else None


def _total(
    name: str,
    each: float | None,
    slots: int | None,
    hosts: int | None,
    asked: Asked,
    defaults: Defaults,
) -> float | None:
    times = 1 if slots == 1 else None
    if consumable := (defaults.consumables or {}).get(name):
        times = times or {"YES": slots, "JOB": 1, "HOST": hosts}.get(consumable.counted)
    elif asked.per_job is not None:
        times = 1 if name in asked.per_job else slots
    return each * times if each and times else None


def _plan(
    asked: Asked,
    bounds: Bounds,
    duration: tuple[float | None, Origin | None],
    memory: tuple[float | None, Origin | None],
) -> Plan:
    seconds = duration[0] if duration[0] and duration[0] < LARGEST else None
    size = round(memory[0]) if memory[0] and memory[0] < LARGEST else None
    origins = Origins(
        wallclock_limit=_limit_origin("rt", asked, bounds),
        cpu_limit=_limit_origin("cpu", asked, bounds),
        memory_limit=_limit_origin("rss", asked, bounds),
        virtual_memory_limit=_limit_origin("vmem", asked, bounds),
        planned_duration=duration[1] if seconds else None,
        planned_memory=memory[1] if size else None,
    )
    return Plan(seconds, size, None if origins == Origins() else origins)


def _limit_origin(resource: str, asked: Asked, bounds: Bounds) -> Origin | None:
    """That of the lower of the hard and the soft limit; a request wins a tie."""
    names = f"h_{resource}", f"s_{resource}"
    given = [name for name in names if name in asked.amounts]
    if any(name not in bounds for name in names):
        return asked.origin(min(given, key=lambda name: asked.amounts[name])) if given else None
    name = min(names, key=lambda name: (bounds[name], name not in given))
    if bounds[name] >= LARGEST:
        return None
    # A reservation's end can cut a wallclock request short.
    own = name in given and bounds[name] >= asked.amounts[name]
    return asked.origin(name) if own else Origin.INHERITED
