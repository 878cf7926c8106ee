"""Translates between the state in memory and the store's rows."""

from collections.abc import Callable
from typing import Any

import msgspec

from drmon_daemon.state import model
from drmon_daemon.state.cluster import Changes, Cluster
from drmon_daemon.state.job_index import EVICT_AFTER, closed_at
from drmon_daemon.state.recovery import note_restart
from drmon_daemon.storage.attempt_rows import attempt_rows
from drmon_daemon.storage.store import Commit, EventRow, JobRow, Reader, TopicRow
from drmon_schemas.codec import encode
from drmon_schemas.topics import Channel, Topics

_dump = msgspec.json.Encoder().encode
load_job = msgspec.json.Decoder(model.Job).decode


def load_cluster(reader: Reader, end_grace: float, now: float) -> Cluster:
    facts = reader.facts()
    cluster = Cluster(facts["storeId"], end_grace=end_grace)
    cluster.sequence, cluster.jobs.last_number = facts.get("sequence", 0), facts.get("jobCount", 0)
    cluster.cpu_totals, cluster.jobs.has_batch_jobs = reader.cpu_totals(), reader.has_batch_jobs()
    # By the stored name of each kind of row in `things`: where it goes, its type, and its key.
    kinds: dict[str, tuple[dict[Any, Any], type, Callable[[Any], object]]] = {
        "host": (cluster.hosts, model.Host, lambda host: host.name),
        "feed": (cluster.schedulers, model.SchedulerAgent, lambda agent: agent.name),
        "queue": (cluster.queues, model.Queue, lambda queue: queue.info.name),
        "reservation": (cluster.reservations, model.Reservation, lambda r: r.info.reservation_id),
        "mailbox": (cluster.senders, model.SenderState, lambda state: state.sender),
        "outcomes": (cluster.outcomes, model.Outcomes, lambda each: (each.owner, each.queue)),
    }
    for kind, (loaded, struct, key_of) in kinds.items():
        things: list[object] = [msgspec.json.decode(b, type=struct) for b in reader.things(kind)]
        loaded.update((key_of(thing), thing) for thing in things)
    for body in reader.recent_jobs(now - EVICT_AFTER):
        cluster.jobs.add(load_job(body), now)
    note_restart(cluster, now)
    return cluster


def commit_of(cluster: Cluster, changes: Changes, topics: Topics, now: float) -> Commit:
    """Copy changes into rows, so that the state can move on while the rows are written."""
    commit = Commit(
        facts={"sequence": cluster.sequence, "jobCount": cluster.jobs.last_number},
        forgotten_jobs=changes.forgotten_jobs,
        past_reservations=[(now, encode(info)) for info in changes.ended_reservations],
        gaps=[(gap.start, gap.end, gap.cause) for gap in changes.gaps],
    )
    commit.cpu_totals = [(*key, cluster.cpu_totals[key]) for key in changes.cpu_totals]
    for job in changes.jobs.values():
        commit.jobs.append(_job_row(job))
        if job.has_started or job.charged:
            commit.attempts[job.number] = list(attempt_rows(job, cluster.totals(job), now))

    things: list[tuple[str, str, object]] = [
        *(("host", name, cluster.hosts.get(name)) for name in changes.hosts),
        *(("feed", name, cluster.schedulers.get(name)) for name in changes.schedulers),
        *(("queue", name, cluster.queues.get(name)) for name in changes.queues),
        *(("reservation", key, cluster.reservations.get(key)) for key in changes.reservations),
        *(("mailbox", str(sender), cluster.senders.get(sender)) for sender in changes.senders),
        *(("outcomes", _dump(key).decode(), cluster.outcomes[key]) for key in changes.outcomes),
    ]
    commit.things = [(kind, key, _dump(thing) if thing else None) for kind, key, thing in things]

    for event, retain, expires, topic_id in changes.announcements:
        topic, body = topics.job_state(event.job.job_owner, topic_id), encode(event)
        commit.events.append(EventRow(event.sequence, event.time, topic, retain, body))
        if retain:
            commit.topics.append(TopicRow(topic, event.sequence, expires, body))
    removed = [
        # A retired host's retained topics would bring it back at the daemon's next connection.
        *(topics.of(s, c) for s in changes.retired for c in (Channel.MACHINE, Channel.STATUS)),
        *(topics.job_state(owner, job_id) for owner, job_id in changes.abandoned_topics),
        *(topics.machine(name) for name in changes.hosts if name not in cluster.hosts),
        *(topics.reservation(k) for k in changes.reservations if k not in cluster.reservations),
    ]
    commit.topics += (TopicRow(topic, cluster.sequence, now, None) for topic in removed)
    return commit


def _job_row(job: model.Job) -> JobRow:
    return JobRow(
        number=job.number,
        job_id=job.job_id,
        state=job.state,
        listed=job.state is not None and not job.emptied,
        owner=job.owner,
        queue=job.queue_name,
        array_job_id=job.report.array_job_id if job.report else None,
        ended_at=closed_at(job),
        finish_time=job.end.finish_time if job.end else None,
        words=job.words,
        body=_dump(job),
    )
