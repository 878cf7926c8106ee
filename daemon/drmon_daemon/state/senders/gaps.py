"""Tracks the periods in which jobs, or a job's steps, may have come and gone unseen."""

from collections.abc import Iterator

from msgspec.structs import replace

from drmon_daemon.state.bounds import MAX_INSTANT
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.figures.stretches import note_gap
from drmon_daemon.state.model import TIME_TOLERANCE, Job, SchedulerAgent, short_name
from drmon_schemas.consumption import Gap
from drmon_schemas.topics import Sender

#: An agent's last poll is saved this often, so a shorter gap could be just a daemon restart.
SAVE_EVERY = 60.0


def note_whole_poll(cluster: Cluster, scheduler: SchedulerAgent, now: float) -> None:
    if gap := _gap(scheduler, now):
        cluster.changes.gaps.append(gap)
    elif scheduler.covered is None and cluster.began is not None:
        if gap := _gap(replace(scheduler, covered=cluster.began), now):
            cluster.changes.gaps.append(gap)
        else:
            cluster.began = max(cluster.began, now)
    if gap or scheduler.covered is None or scheduler.covered // SAVE_EVERY != now // SAVE_EVERY:
        cluster.changes.schedulers.add(scheduler.name)
    scheduler.covered = now


def note_missed_polls(cluster: Cluster, sender: Sender, since: float) -> None:
    for job in _placed_by(cluster, sender):
        note_gap(job.attempts[-1], since)
        cluster.jobs.mark_unsaved(job)


def note_resumed_polls(cluster: Cluster, sender: Sender) -> None:
    """The attempts that a gap's first poll did not end have lasted through the gap."""
    for job in _placed_by(cluster, sender):
        job.attempts[-1].last_seen = None
        cluster.jobs.mark_unsaved(job)


def _placed_by(cluster: Cluster, sender: Sender) -> list[Job]:
    return [j for j in cluster.jobs.values() if j.agent == sender and j.holds_slots and j.attempts]


def note_agent_start(cluster: Cluster, machine: str, since: float | None) -> None:
    """Note since when a host's agent has been running, by the daemon's clock; None if unknown."""
    host = short_name(machine)
    for job in cluster.jobs.on_machine(machine):
        if not job.attempts:
            continue
        attempt = job.attempts[-1]
        known = attempt.watched_from.get(host)
        if since is not None and since > (attempt.dispatch_time or since) + TIME_TOLERANCE:
            if known is not None and abs(known - since) <= TIME_TOLERANCE:
                continue
            attempt.watched_from[host] = since
        elif known == MAX_INSTANT:
            del attempt.watched_from[host]
        else:
            continue
        cluster.jobs.mark_unsaved(job)


def open_gaps(cluster: Cluster, now: float) -> Iterator[Gap]:
    for scheduler in cluster.schedulers.values():
        if scheduler.covered is None:
            yield Gap(start=0, end=now, cause=f"no whole poll has ever come from {scheduler.name}")
        elif gap := _gap(scheduler, now):
            yield gap


def _gap(scheduler: SchedulerAgent, now: float) -> Gap | None:
    allowed = SAVE_EVERY + 3 * (scheduler.interval + (scheduler.poll_duration or 0))
    if scheduler.covered is None or now - scheduler.covered <= allowed:
        return None
    cause = f"no whole poll came from {scheduler.name}, so jobs that left no record may be missing"
    return Gap(start=scheduler.covered, end=now, cause=cause)
