"""Applies what host agents and scheduler agents report of machines."""

from drmon_daemon.state.cluster import Cluster
from drmon_schemas.resources import MachineInfo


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
    if (host.listed, host.listed_by) != (listed, listed_by):
        host.listed, host.listed_by = listed, listed_by if listed else None
        _host_changed(cluster, name)


def _host_changed(cluster: Cluster, name: str) -> None:
    host = cluster.hosts[name]
    if host.facts is None and host.listed is None and host.silent:
        cluster.remove_host(name)
    else:
        cluster.host_changed(name)
