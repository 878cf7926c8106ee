"""Applies a scheduler agent's full listing. Whatever the listing leaves out is gone."""

from collections.abc import Callable
from dataclasses import dataclass, field

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.job_index import closed_at
from drmon_daemon.state.jobs import lifecycle
from drmon_daemon.state.model import Job
from drmon_daemon.state.resources import machines, reservations
from drmon_schemas.enums import Listed, ReservationState
from drmon_schemas.jobs import LOCAL_PREFIX
from drmon_schemas.reports import JobGone, ListingEnded
from drmon_schemas.topics import Sender


@dataclass
class Listing:
    """Everything that the agent has reported since the listing started."""

    jobs: set[str] = field(default_factory=set)
    machines: set[str] = field(default_factory=set)
    queues: set[str] = field(default_factory=set)
    reservations: set[str] = field(default_factory=set)
    #: A record was invalid, so the listing cannot prove that anything is gone.
    incomplete: bool = False


def apply_listing(
    cluster: Cluster,
    sender: Sender,
    listing: Listing,
    end: ListingEnded,
    may_take: Callable[[str | None], bool],
    now: float,
) -> None:
    """`may_take` says whether the sender may take over what another agent has reported."""

    def speaks_for(listed_by: str | None) -> bool:
        return listed_by == sender.name or (end.exclusive and may_take(listed_by))

    def is_gone(kind: Listed, listed_by: str | None, named: bool) -> bool:
        return speaks_for(listed_by) and not named and kind not in end.hidden

    listing.jobs.update(end.unsettled)

    def omitted(job: Job) -> bool:
        unfinished = job.state is not None and job.ended_at is None and job.gone_at is None
        ours = speaks_for(job.agent and job.agent.name)
        local = job.job_id.startswith(LOCAL_PREFIX)
        return unfinished and ours and not local and job.job_id not in listing.jobs

    for job in [job for job in cluster.jobs.values() if omitted(job)]:
        if Listed.JOBS not in end.hidden:
            lifecycle.job_gone(cluster, sender, JobGone(job_id=job.job_id), now)
        elif not job.hidden:
            job.hidden = True
            cluster.changes.jobs[job.number] = job
    for host in list(cluster.hosts.values()):
        if host.listed and is_gone(Listed.MACHINES, host.listed_by, host.name in listing.machines):
            machines.note_listed(cluster, sender.name, host.name, None)
    for name, queue in list(cluster.queues.items()):
        if is_gone(Listed.QUEUES, queue.listed_by, name in listing.queues):
            del cluster.queues[name]
            cluster.changes.queues.add(name)
    for key, reservation in list(cluster.reservations.items()):
        if is_gone(Listed.RESERVATIONS, reservation.listed_by, key in listing.reservations):
            reservations.end_reservation(cluster, key, ReservationState.ENDED, now)
    if end.exclusive:
        _replace_earlier_agents(cluster, sender, speaks_for)
    unknown = sorted(host.name for host in cluster.hosts.values() if not host.listed)
    cluster.outdated_machines.update(unknown)
    if unknown and listing.machines:
        cluster.changes.notices.append(
            f"the scheduler knows no host called {', '.join(unknown[:10])}"
            f"{' and others' * (len(unknown) > 10)}; if it should, give that agent a --name"
        )


def _replace_earlier_agents(
    cluster: Cluster, sender: Sender, speaks_for: Callable[[str], bool]
) -> None:
    for job in cluster.jobs.values():
        other = job.agent if job.agent != sender and closed_at(job) is None else None
        if other and other.kind is sender.kind and speaks_for(other.name):
            job.agent = sender
            cluster.changes.jobs[job.number] = job
    for name in [name for name in cluster.schedulers if name != sender.name and speaks_for(name)]:
        cluster.remove_scheduler(name)
