"""Applies what host agents and scheduler agents report of machines."""

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.model import Host
from drmon_daemon.state.senders.liveness import LOAD_REFRESH
from drmon_schemas.activity import Strays
from drmon_schemas.delivery import Sample
from drmon_schemas.resources import MachineInfo

#: A change that is worth publishing: of memory as a part of the host's, and of strays' CPUs.
MEMORY_CHANGE, CPUS_CHANGE = 0.1, 1.0


def note_facts(cluster: Cluster, name: str, facts: MachineInfo | None) -> None:
    """Apply a host agent's description of its host; None if its retained topic was cleared."""
    if facts is None and name not in cluster.hosts:
        return
    host = cluster.host(name)
    if host.facts != facts:
        host.facts = facts
        _host_changed(cluster, name)


def note_listed(cluster: Cluster, listed_by: str, name: str, listed: MachineInfo | None) -> None:
    """Apply a scheduler agent's description of a host; None if the scheduler has dropped it."""
    if listed is None and name not in cluster.hosts:
        return
    host = cluster.host(name)
    if name in cluster.failures.streaks:
        cluster.failures.due.add(name)
    if (host.listed, host.listed_by) != (listed, listed_by):
        host.listed, host.listed_by = listed, listed_by if listed else None
        _host_changed(cluster, name)


def note_use(cluster: Cluster, host: Host, sample: Sample, now: float) -> None:
    """Apply a sample's memory and strays. As with load, only a large change is published, and at
    most once a minute. `host.heard` must still be the previous sample's time."""
    host.memory_used, host.strays = sample.memory_used, sample.strays
    # Any sample may go out with another change, so a passing drift has to be put right too.
    host.drifted = host.drifted or _has_drifted(host)
    if host.silent or (host.drifted and (host.heard or 0) // LOAD_REFRESH != now // LOAD_REFRESH):
        host.published_memory, host.published_strays = host.memory_used, host.strays
        host.drifted = False
        cluster.outdated_machines.add(host.name)


def _has_drifted(host: Host) -> bool:
    old, new = host.published_memory, host.memory_used
    if old is None or new is None:
        if old != new:
            return True
    elif abs(new - old) > MEMORY_CHANGE * ((host.facts and host.facts.phys_memory) or old):
        return True
    before, strays = host.published_strays, host.strays
    if not (before and strays):
        return before != strays
    owners_differ = {each.owner for each in before} != {each.owner for each in strays}
    return owners_differ or abs(_cpus(strays) - _cpus(before)) >= CPUS_CHANGE


def _cpus(strays: list[Strays]) -> float:
    return sum([each.cpus or 0.0 for each in strays])


def _host_changed(cluster: Cluster, name: str) -> None:
    host = cluster.hosts[name]
    if host.facts is None and host.listed is None and host.silent:
        cluster.remove_host(name)
    else:
        cluster.host_changed(name)
