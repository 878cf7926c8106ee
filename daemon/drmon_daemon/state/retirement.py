"""Forgets hosts that are gone for good. Their jobs stay in history."""

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.jobs import lifecycle
from drmon_daemon.state.model import Job
from drmon_schemas.topics import Kind, Sender


def objection(cluster: Cluster, name: str) -> str | None:
    """The reason why the host cannot be retired, if there is one."""
    host = cluster.hosts.get(name)
    if host is None:
        return "no machine has that name"
    if not host.silent:
        return "its agent is still reporting; stop that first"
    if host.listed:
        return "the scheduler still lists it; remove it there first"
    return None


def overdue(cluster: Cluster, silence_limit: float, now: float) -> set[str]:
    """The hosts that have been silent for `silence_limit`, counted from when this first saw it."""
    names = set()
    for host in cluster.hosts.values():
        if host.silent and host.silent_since is None:
            host.silent_since = now
            cluster.changes.hosts.add(host.name)
        elif host.silent_since is not None and now - host.silent_since >= silence_limit:
            names.add(host.name)
    for (kind, name), sender_state in cluster.senders.items():
        # Only its cursors remain of a host whose topics were cleared, and that is no longer listed.
        if kind is Kind.HOST and name not in cluster.hosts:
            if sender_state.heard is None:
                sender_state.heard = now
            elif now - sender_state.heard >= silence_limit:
                names.add(name)
    return {name for name in names if name not in cluster.hosts or not objection(cluster, name)}


def retire(cluster: Cluster, names: set[str], now: float) -> None:
    for job in [job for job in cluster.jobs.values() if _is_orphaned(job, names)]:
        lifecycle.give_up(cluster, job, now)
    for name in names:
        cluster.remove_host(name)
        sender = Sender(Kind.HOST, name)
        cluster.senders.pop(sender, None)
        cluster.changes.senders.add(sender)
        cluster.changes.retired.add(sender)


def _is_orphaned(job: Job, names: set[str]) -> bool:
    """Whether the job is unfinished, and only these hosts could have reported its end."""
    if job.state is None or job.ended_at is not None:
        return False
    if job.agent:
        return job.agent.kind is Kind.HOST and job.agent.name in names
    tasks = [record.usage for record in job.task_records.values()]
    live = {task.machine_name for task in tasks if task.finish_time is None}
    return bool(live) and live <= names
