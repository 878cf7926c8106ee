"""The duration and memory that the scheduler plans a job with, and where each figure came from.

The rules are those that the scheduler's own `schedule` file shows. A wallclock request decides,
even over a queue's lower soft limit. Without one, a waiting job is planned at `default_duration`,
and a running one at its queues' limit or, if they have none, at `default_duration` again.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Planner:
    """Applies the rules to one job."""

    #: The job's hard requests.
    amounts: Mapping[str, float]
    defaults: Defaults
    #: The requests that sge_request added at submission. None if that is not known.
    site_requests: Mapping[str, float] | None
    #: The resources that count once for the job, not for each slot. None if that is not known.
    per_job: Collection[str] | None = None
    #: The job is in an advance reservation, and so inherits no duration.
    reserved: bool = False

    def waiting(self, slots: int | None) -> Plan:
        """A waiting job has no queue yet, so its requests are its only limits."""
        totals = (self._total(name, slots, None) for name in self.defaults.in_use)
        memory = next(filter(None, totals), _Amount())
        return self._plan(limits.requested(self.amounts, 1), self.defaults.duration, memory)

    def placed(self, shares: Sequence[QueueShare], bounds: Bounds) -> Plan:
        """For a job that holds slots, and whose enforced limits are `bounds`."""
        return self._plan(bounds, self._queue_duration(shares), self._placed_memory(shares))

    def enforced(self, shares: Sequence[QueueShare]) -> Bounds:
        """A limit is left out if it might be either a consumable's default or the queue's limit."""
        consumables = self.defaults.consumables
        # A queue's limit can hide a capacity, so a capacity that shows anywhere may be here too.
        doubtful = set(self.defaults.in_use if consumables is None else ())
        given, once = dict(self.amounts), set(self.per_job or ())
        for name, consumable in (consumables or {}).items():
            # A consumable's default is enforced like a request, wherever it has a capacity.
            capacities = {self.defaults.has_capacity(share.instance, name) for share in shares}
            if consumable.default and all(capacities):
                given.setdefault(name, consumable.default)
            elif consumable.default and capacities != {False}:
                doubtful.add(name)
            if not consumable.per_slot:
                once.add(name)
        bounds = limits.enforced(given, [(share.limits, share.slots) for share in shares], once)
        return {name: n for name, n in bounds.items() if name in given or name not in doubtful}

    def origin(self, name: str | None) -> Origin | None:
        """Where the job's value for a resource came from."""
        if name is None or name not in self.amounts:
            return Origin.INHERITED
        if self.site_requests is None:
            return None
        same = self.site_requests.get(name) == self.amounts[name]
        return Origin.EQUALS_DEFAULT if same else Origin.DECLARED

    def _queue_duration(self, shares: Sequence[QueueShare]) -> float | None:
        if not shares or any(name not in share.limits for share in shares for name in _WALLCLOCK):
            return None
        least = min(share.limits[name] for share in shares for name in _WALLCLOCK)
        return least if least < LARGEST else self.defaults.duration

    def _placed_memory(self, shares: Sequence[QueueShare]) -> _Amount:
        slots, hosts = sum(s.slots for s in shares), len({s.host for s in shares})
        for name in MEMORY_RESOURCES:
            tracked = [self.defaults.has_capacity(share.instance, name) for share in shares]
            if any(tracked) and (total := self._total(name, slots, hosts)):
                # Memory that only some of the job's hosts set aside gives no total for the job.
                return total if all(tracked) else _Amount()
        return _Amount()

    def _total(self, name: str, slots: int | None, hosts: int | None) -> _Amount | None:
        """The whole job's amount of a consumable, requested or by default, if it takes any."""
        consumable = self.defaults.consumable(name)
        if not (each := self.amounts.get(name, consumable.default if consumable else None)):
            return None
        times = 1 if slots == 1 else None
        if consumable:
            times = times or {"YES": slots, "JOB": 1, "HOST": hosts}.get(consumable.counted)
        elif self.per_job is not None:
            times = 1 if name in self.per_job else slots
        return _Amount(each * times if times else None, self.origin(name))

    def _plan(self, bounds: Bounds, inherited: float | None, memory: _Amount) -> Plan:
        asked = self._lowest_request(_WALLCLOCK)
        duration = self.amounts[asked] if asked else None if self.reserved else inherited
        seconds = duration if duration and duration < LARGEST else None
        size = round(memory.value) if memory.value and memory.value < LARGEST else None
        origins = Origins(
            **{field: self._limit_origin(names, bounds) for field, names in limits.FIELDS.items()},
            planned_duration=self.origin(asked) if seconds else None,
            planned_memory=memory.origin if size else None,
        )
        return Plan(seconds, size, None if origins == Origins() else origins)

    def _limit_origin(self, names: tuple[str, str], bounds: Bounds) -> Origin | None:
        """The origin of the lower of a resource's hard and soft limits. A request wins a tie."""
        if any(name not in bounds for name in names):
            return self.origin(asked) if (asked := self._lowest_request(names)) else None
        name = min(names, key=lambda name: (bounds[name], name not in self.amounts))
        if bounds[name] >= LARGEST:
            return None
        # A reservation's end can cut a wallclock request short.
        return Origin.INHERITED if bounds[name] < self.amounts.get(name, 0) else self.origin(name)

    def _lowest_request(self, names: tuple[str, str]) -> str | None:
        given = [name for name in names if name in self.amounts]
        return min(given, key=lambda name: self.amounts[name], default=None)
