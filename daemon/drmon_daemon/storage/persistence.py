"""Translates between the state in memory and the store's rows."""

import math
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from drmon_daemon.state import model
from drmon_daemon.state.cluster import Changes, Cluster
from drmon_daemon.state.failure_model import Flag, Streak
from drmon_daemon.state.job_index import EVICT_AFTER, closed_at
from drmon_daemon.state.recovery import note_restart
from drmon_daemon.storage.bodies import Body, JobRow
from drmon_daemon.storage.events import EventRow
from drmon_daemon.storage.job_rows import job_rows
from drmon_daemon.storage.reader import Reader, TopicRow
from drmon_daemon.storage.store import Commit
from drmon_schemas.codec import encode
from drmon_schemas.topics import Channel, Topics

_dump = msgspec.json.Encoder().encode
_load = msgspec.json.Decoder(model.Job).decode


def load_job(body: Body) -> model.Job:
    job = _load(body.text)
    if job.series and body.cells:
        job.series.cells = bytearray(body.cells)
    return job


def body_of(job: model.Job) -> Body:
    """The series is stored apart, since it compresses better as numbers than as text."""
    if job.series is None:
        return Body(_dump(job), b"")
    bare = replace(job, series=replace(job.series, cells=bytearray()))
    return Body(_dump(bare), bytes(job.series.cells))


def load_cluster(reader: Reader, end_grace: float, now: float) -> Cluster:
    facts = reader.facts()
    cluster = Cluster(facts["storeId"], end_grace=end_grace)
    cluster.sequence, cluster.jobs.last_number = facts.get("sequence", 0), facts.get("jobCount", 0)
    cluster.began = facts["began"]
    cluster.cpu_totals, cluster.jobs.has_batch_jobs = reader.cpu_totals(), reader.has_batch_jobs()
    # By the stored name of each kind of row in `things`: where it goes, its type, and its key.
    kinds: dict[str, tuple[dict[Any, Any], type, Callable[[Any], object]]] = {
        "host": (cluster.hosts, model.Host, lambda host: host.name),
        "feed": (cluster.schedulers, model.SchedulerAgent, lambda agent: agent.name),
        "queue": (cluster.queues, model.Queue, lambda queue: queue.info.name),
        "reservation": (cluster.reservations, model.Reservation, lambda r: r.info.reservation_id),
        "mailbox": (cluster.senders, model.SenderState, lambda state: state.sender),
        "outcomes": (cluster.outcomes, model.Outcomes, lambda each: (each.owner, each.queue)),
        "account": (cluster.accounts, model.AccountTotals, lambda a: (a.account, a.project)),
        "streak": (cluster.failures.streaks, Streak, lambda streak: streak.host),
        "flag": (cluster.failures.flags, Flag, lambda flag: flag.key),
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
        imports=list(changes.covered),
        capacity=changes.capacity,
    )
    if changes.schedulers and cluster.began is not None:
        commit.facts["began"] = cluster.began
    commit.cpu_totals = [(*key, cluster.cpu_totals[key]) for key in changes.cpu_totals]
    for job in changes.jobs.values():
        # The next batch of an import may have more of an array's tasks.
        add_job(commit, cluster, job, now, settled=job.imported and not job.array)

    things: list[tuple[str, str, object]] = [
        *(("host", name, cluster.hosts.get(name)) for name in changes.hosts),
        *(("feed", name, cluster.schedulers.get(name)) for name in changes.schedulers),
        *(("queue", name, cluster.queues.get(name)) for name in changes.queues),
        *(("reservation", key, cluster.reservations.get(key)) for key in changes.reservations),
        *(("mailbox", str(sender), cluster.senders.get(sender)) for sender in changes.senders),
        *(("outcomes", _dump(key).decode(), cluster.outcomes[key]) for key in changes.outcomes),
        *(("account", _dump(key).decode(), cluster.accounts[key]) for key in changes.accounts),
        *(("streak", name, cluster.failures.streaks.get(name)) for name in changes.streaks),
        *(("flag", _dump(key).decode(), cluster.failures.flags.get(key)) for key in changes.flags),
    ]
    commit.things = [(kind, key, _dump(thing) if thing else None) for kind, key, thing in things]

    for event, retain, expires, topic_id in changes.announcements:
        topic, body = topics.job_state(event.job.job_owner, topic_id), encode(event)
        commit.events.append(EventRow(event.sequence, event.time, topic, retain, body))
        if retain:
            commit.topics.append(TopicRow(topic, event.sequence, expires, body))
    for owner, topic_id, found, expires in changes.findings:
        topic, payload = topics.job_findings(owner, topic_id), encode(found) if found else None
        commit.topics.append(TopicRow(topic, cluster.sequence, expires, payload))
    removed = [
        # A retired host's retained topics would bring it back at the daemon's next connection.
        *(topics.of(s, c) for s in changes.retired for c in (Channel.MACHINE, Channel.STATUS)),
        *(topics.job_state(owner, job_id) for owner, job_id in changes.abandoned_topics),
        *(topics.machine(name) for name in changes.hosts if name not in cluster.hosts),
        *(topics.reservation(k) for k in changes.reservations if k not in cluster.reservations),
    ]
    commit.topics += (TopicRow(topic, cluster.sequence, now, None) for topic in removed)
    return commit


def add_job(commit: Commit, cluster: Cluster, job: model.Job, now: float, *, settled: bool) -> None:
    report, closed = job.report, closed_at(job)
    row = JobRow(
        job.number,
        job.job_id,
        job.first_seen,
        job.state is not None and not job.emptied,
        report.array_job_id if report else None,
        report.array_task_id if report else None,
        None if closed is None else math.ceil(max(closed, job.kept_from or 0)),
        job.imported,
        body_of(job),
    )
    (commit.settled_jobs if settled else commit.jobs).append(row)
    if job.state:
        usage = cluster.totals(job) if job.has_started else None
        commit.rows[job.number] = job_rows(job, usage, now)
