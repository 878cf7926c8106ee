"""What queue instances offer: their slots and limits."""

from collections import defaultdict
from collections.abc import Iterable

from drmon_agents.systems.gridengine.parse.limits import agreed, to_limits
from drmon_agents.systems.gridengine.parse.qstat import QueueInstance
from drmon_schemas.resources import QueueInfo

# The states of sge_status(5) that take no job. The alarms (a, A) follow the load, which the
# instance's own jobs make.
_OUT_OF_USE = {
    "u": "unreachable",
    "E": "in error",
    "c": "ambiguous",
    "o": "orphaned",
    "d": "disabled",
    "D": "disabled by calendar",
    "s": "suspended",
    "C": "suspended by calendar",
    "S": "suspended by subordination",
}


def unusable_because(state: str) -> str | None:
    return next((why for letter, why in _OUT_OF_USE.items() if letter in state), None)


def usable_slots(slots: int, state: str) -> int:
    return 0 if state and unusable_because(state) else slots


def cluster_queues(instances: Iterable[QueueInstance]) -> dict[str, QueueInfo]:
    """A queue has a limit, which is that of a one-slot job, only if all its instances agree."""
    members = defaultdict(list)
    for instance in instances:
        members[instance.queue].append(instance)
    queues = {}
    for name, own in members.items():
        limits = to_limits(agreed(*(instance.limits for instance in own)))
        queues[name] = QueueInfo(
            name=name,
            slots=sum(usable_slots(instance.slots, instance.state) for instance in own),
            slots_used=sum(row.slots for instance in own for row in instance.rows),
            wallclock_limit=limits.wallclock_limit,
            cpu_limit=limits.cpu_limit,
            memory_limit=limits.memory_limit,
            virtual_memory_limit=limits.virtual_memory_limit,
            drms_specific={"hosts": len(own), "configuredSlots": sum(i.slots for i in own)},
        )
    return queues
