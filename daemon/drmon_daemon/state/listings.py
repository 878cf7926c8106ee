"""A scheduler agent's full listing: whatever it leaves out is gone."""

from collections.abc import Callable
from dataclasses import dataclass, field

from drmon_daemon.state import lifecycle, resources
from drmon_daemon.state.cluster import Cluster, closed_at
from drmon_daemon.state.model import Job
from drmon_schemas.enums import Listed, ReservationState
from drmon_schemas.jobs import LOCAL_PREFIX
from drmon_schemas.reports import JobGone, ListingEnded
from drmon_schemas.topics import Sender


@dataclass
class Listing:
    """What has been named since the listing started."""

    jobs: set[str] = field(default_factory=set)
    machines: set[str] = field(default_factory=set)
    queues: set[str] = field(default_factory=set)
    reservations: set[str] = field(default_factory=set)
    #: One of its records was invalid, so it proves nothing gone.
    spoiled: bool = False


def apply_listing(
    cluster: Cluster,
    sender: Sender,
    listing: Listing,
    end: ListingEnded,
    may_take: Callable[[str | None], bool],
    now: float,
) -> None:
    """`may_take` says whether the sender may speak of what another agent has named."""

    def speaks_for(lister: str | None) -> bool:
        return lister == sender.name or (end.exclusive and may_take(lister))

    def is_gone(kind: Listed, lister: str | None, named: bool) -> bool:
        return speaks_for(lister) and not named and kind not in end.hidden

    listing.jobs.update(end.unsettled)

    def omitted(job: Job) -> bool:
        unfinished = job.state is not None and job.ended_at is None and job.gone_at is None
        ours = speaks_for(job.authority and job.authority.name)
        local = job.job_id.startswith(LOCAL_PREFIX)
        return unfinished and ours and not local and job.job_id not in listing.jobs

    for job in [job for job in cluster.jobs.values() if omitted(job)]:
        if Listed.JOBS not in end.hidden:
            lifecycle.job_gone(cluster, sender, JobGone(job_id=job.job_id), now)
        elif not job.out_of_sight:
            job.out_of_sight = True
            cluster.changes.jobs[job.number] = job
    for host in list(cluster.hosts.values()):
        if host.listed and is_gone(Listed.MACHINES, host.lister, host.name in listing.machines):
            resources.note_listed(cluster, sender.name, host.name, None)
    for name, queue in list(cluster.queues.items()):
        if is_gone(Listed.QUEUES, queue.lister, name in listing.queues):
            del cluster.queues[name]
            cluster.changes.queues.add(name)
    for key, reservation in list(cluster.reservations.items()):
        if is_gone(Listed.RESERVATIONS, reservation.lister, key in listing.reservations):
            resources.end_reservation(cluster, key, ReservationState.ENDED, now)
    if end.exclusive:
        _replace_earlier_agents(cluster, sender, speaks_for)
    strangers = sorted(host.name for host in cluster.hosts.values() if not host.listed)
    cluster.outdated_machines.update(strangers)
    if strangers and listing.machines:
        cluster.changes.notices.append(
            f"the scheduler knows no host called {', '.join(strangers[:10])}"
            f"{' and others' * (len(strangers) > 10)}; if it should, give that agent a --name"
        )


def _replace_earlier_agents(
    cluster: Cluster, sender: Sender, speaks_for: Callable[[str], bool]
) -> None:
    for job in cluster.jobs.values():
        other = job.authority if job.authority != sender and closed_at(job) is None else None
        if other and other.kind is sender.kind and speaks_for(other.name):
            cluster.unsettle(job)
            job.authority = sender
            cluster.changes.jobs[job.number] = job
    for name in [name for name in cluster.feeds if name != sender.name and speaks_for(name)]:
        cluster.remove_feed(name)
