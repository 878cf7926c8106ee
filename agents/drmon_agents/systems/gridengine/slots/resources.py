"""The records of machines and cluster queues, with the slots and limits that they offer."""

import math
from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from drmon_agents.systems.gridengine.parse.limits import NAMES, Bounds, in_common, limit_fields
from drmon_agents.systems.gridengine.parse.qhost import Host, Instance
from drmon_agents.systems.gridengine.parse.qstat import QueueInstance, unusable_because
from drmon_agents.systems.gridengine.slots.calculator import HostSlots, SlotCalculator
from drmon_schemas.base import Value
from drmon_schemas.resources import MachineInfo, QueueInfo

_HIDDEN = "the global host's slots hide this host's own, which only an admin host can read"
#: The state letters of a queue instance that an admin or a calendar has closed, and of a fault.
_CLOSED, _FAULTS = frozenset("dDsC"), frozenset("Ec")


def host_slots(
    host: Host, calculator: SlotCalculator, global_slots: int | None = None
) -> HostSlots:
    if host.instances is None:
        return HostSlots(None)
    found = _slots_of(host, host.instances, calculator, global_slots)
    # An orphaned queue instance is no longer configured.
    opened = tuple(each._replace(state="o" if "o" in each.state else "") for each in host.instances)
    if opened == host.instances:
        return found
    configured = _slots_of(host, opened, calculator, global_slots).slots
    return found if configured == found.slots else found._replace(configured=configured)


def _slots_of(
    host: Host,
    instances: tuple[Instance, ...],
    calculator: SlotCalculator,
    global_slots: int | None,
) -> HostSlots:
    found = calculator.of(host.machine.name, instances, host.constants, host.slots, global_slots)
    if host.slots_at_least is not None and (found.slots or 0) > max(host.slots_at_least, 0):
        return found._replace(slots=None, limited_by=None, why_unknown=_HIDDEN)
    return found


def machine_info(host: Host, found: HostSlots, why_unread: str | None) -> MachineInfo:
    """`why_unread` is given if the quotas and the subordination could not be read."""
    if host.instances is None:
        return host.machine
    specific: dict[str, Value] = {"quotasRead": not why_unread}
    if found.quotas:
        specific["quotas"] = dict(found.quotas)
    notices = [f"slots are unknown: {found.why_unknown}"] if found.why_unknown else []
    notices += [f"quotas were not read, nor subordination: {why_unread}"] if why_unread else []
    if notices:
        specific["slotsNotice"] = "; ".join(notices)
    has_queue = any(slots and not unusable_because(state) for _, slots, state in host.instances)
    takes_jobs = has_queue and (found.slots != 0 or found.has_parallel_rules)
    return replace(
        host.machine,
        available=takes_jobs and host.machine.available,
        drained=bool(host.machine.available) and not takes_jobs and _is_closed(host.instances),
        slots=found.slots,
        configured_slots=found.configured,
        slots_limited_by=found.limited_by,
        queues=[queue for queue, slots, _ in host.instances if slots],
        drms_specific=host.machine.drms_specific | specific,
    )


def _is_closed(instances: Iterable[Instance]) -> bool:
    """For a host that is up and takes no jobs: whether a setting, and no fault, keeps them out."""
    states = [set(state) for _, slots, state in instances if slots]
    return bool(states) and all(state & _CLOSED or not state & _FAULTS for state in states)


def cluster_queues(instances: Iterable[QueueInstance]) -> dict[str, QueueInfo]:
    """A queue's limits are those for a one-slot job, and are given only if all its hosts agree."""
    return {
        name: QueueInfo(
            name=name,
            slots=sum(each.slots for each in members if not unusable_because(each.state)),
            slots_used=sum(row.slots for instance in members for row in instance.rows),
            **limit_fields(in_common(*(instance.limits for instance in members))),
            drms_specific={"hosts": len(members), "configuredSlots": sum(i.slots for i in members)},
        )
        for name, members in _by_queue(instances).items()
    }


def highest_limits(instances: Iterable[QueueInstance]) -> dict[str, Bounds]:
    """By cluster queue: the highest value of each limit on any of the queue's hosts."""
    return {
        queue: {name: max(each.limits.get(name, math.inf) for each in members) for name in NAMES}
        for queue, members in _by_queue(instances).items()
    }


def _by_queue(instances: Iterable[QueueInstance]) -> dict[str, list[QueueInstance]]:
    members = defaultdict(list)
    for instance in instances:
        members[instance.queue].append(instance)
    return members
