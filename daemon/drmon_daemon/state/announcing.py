"""Turns a change to a job into its state, its events and the topics that it outdates."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from drmon_daemon.state import slot_time
from drmon_daemon.state.cluster import LINGER, Announcement, Cluster, slots_by_machine
from drmon_daemon.state.job_view import job_floors, job_summary
from drmon_daemon.state.model import Job
from drmon_daemon.state.ratings import note_ratings
from drmon_daemon.state.steps import failed_steps, signs_of_memory_kills
from drmon_schemas.enums import PLACED, Event, JobState, SubState
from drmon_schemas.jobs import JobEvent, StateChange

MOST_STATE_CHANGES = 50
_REQUEUED = {JobState.QUEUED: JobState.REQUEUED, JobState.QUEUED_HELD: JobState.REQUEUED_HELD}


class _Snapshot(NamedTuple):
    state: JobState | None
    owner: str | None
    #: The last attempt that a poll showed: its dispatch time and hosts.
    dispatch: tuple[float | None, list[str]] | None
    slots: dict[str, int | None]
    reservation_id: str | None
    #: What subscribers hear about. Usage counts only after the end, and staleness never.
    attributes: tuple[object, ...]


@contextlib.contextmanager
def changing(cluster: Cluster, job: Job, now: float) -> Iterator[None]:
    """Change a job inside this block."""
    before = _snapshot(cluster, job)
    cluster.unindex(job)
    try:
        yield
    finally:
        job.state = _state(job)
        job.update_time = cluster.clock = now
        cluster.index(job, now)
    cluster.changes.jobs[job.number] = job
    note_ratings(cluster, job)
    slot_time.settle(cluster, job)
    after = _snapshot(cluster, job)
    if job.state and job.report and before.state is not job.state:
        cause = job.verdict.sub_state if job.verdict else job.report.job_sub_state
        change = StateChange(now, job.state, cause)
        job.state_changes = (*job.state_changes, change)[-MOST_STATE_CHANGES:]
    if (before.state, before.slots, before.reservation_id) != (
        after.state,
        after.slots,
        after.reservation_id,
    ):
        for snapshot in (before, after):
            cluster.outdated_machines.update(snapshot.slots)
            if snapshot.slots and snapshot.reservation_id:
                cluster.outdated_reservations.add(snapshot.reservation_id)
    if before.state and before.owner != after.owner:
        cluster.changes.abandoned_topics.append((before.owner, job.job_id))
    if after.state:
        for index, kind in enumerate(_events(before, after)):
            _announce(cluster, job, kind, after.state if index else before.state, now)


def _state(job: Job) -> JobState | None:
    if job.verdict:
        return job.verdict.state
    if job.report is None:
        return None
    state = job.report.job_state
    return _REQUEUED.get(state, state) if _has_run(job) else state


def _has_run(job: Job) -> bool:
    """A start that failed unseen does not count: the job never appeared to leave the queue."""
    return any(
        attempt.dispatch_time is not None
        or not (attempt.end and attempt.end.end and attempt.end.end.cause == SubState.START_FAILED)
        for attempt in job.attempts
    )


def _snapshot(cluster: Cluster, job: Job) -> _Snapshot:
    report = job.report
    if report is None:
        return _Snapshot(None, None, None, {}, None, ())
    attributes: tuple[object, ...] = (
        report.job_name,
        report.job_owner,
        report.reservation_id,
        report.context,
        report.current is None,
        job.original,
        job.alterations,
        job.queue_name,
        len(job.attempts) if job.last_run else None,
        job.last_run.machines if job.last_run else report.allocated_machines,
        job.verdict or (report.job_sub_state, report.annotation, report.slots),
        0 if job.emptied else (report.task_count, report.held_task_count),
    )
    attributes += (signs_of_memory_kills(job),)
    if job.verdict:
        usage = cluster.tally(job)
        attributes += usage.cpu_time, usage.peak_memory, usage.read_bytes, usage.written_bytes
        attributes += usage.partial, usage.sampled, job_floors(usage), len(failed_steps(job, usage))
    placed = next((a for a in reversed(job.attempts) if a.machines), None)
    dispatch = (placed.dispatch_time, [s.machine_name for s in placed.machines]) if placed else None
    return _Snapshot(
        job.state, job.owner, dispatch, slots_by_machine(job), report.reservation_id, attributes
    )


def _events(before: _Snapshot, after: _Snapshot) -> list[Event]:
    events = [Event.NEW_STATE] if before.state is not after.state else []
    if before.state and after.state in PLACED and before.dispatch and after.dispatch:
        redispatched = before.dispatch[0] != after.dispatch[0]
        if redispatched and before.dispatch[1] != after.dispatch[1]:
            events.append(Event.MIGRATED)
    return events or ([Event.ATTRIBUTE_CHANGE] if before.attributes != after.attributes else [])


def _announce(
    cluster: Cluster, job: Job, kind: Event, previous: JobState | None, now: float
) -> None:
    cluster.sequence += 1
    event = JobEvent(
        store_id=cluster.store_id,
        sequence=cluster.sequence,
        time=now,
        event=kind,
        previous_state=previous,
        job=job_summary(cluster, job, now),
    )
    newest = cluster.newest(job.job_id)
    retain = newest is job or newest is None or newest.owner != job.owner
    expires = None if job.ended_at is None else job.ended_at + (0 if job.emptied else LINGER)
    cluster.changes.announcements.append(Announcement(event, retain, expires))
