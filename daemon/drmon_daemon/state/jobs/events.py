"""Derives a job's state and events from each change, and notes the topics to republish."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from drmon_daemon.state.cluster import Announcement, Cluster
from drmon_daemon.state.figures.steps import failed_steps, signs_of_memory_kills
from drmon_daemon.state.job_index import (
    EVICT_AFTER,
    closed_at,
    job_for_id,
    runs_under_array_id,
    slots_by_machine,
    topic_id,
)
from drmon_daemon.state.jobs import arrays, placement
from drmon_daemon.state.jobs.attempts import note_ratings
from drmon_daemon.state.model import Counted, Job
from drmon_daemon.state.resources import reservations
from drmon_daemon.state.views.array import array_state, array_sub_state
from drmon_daemon.state.views.job import job_floors, job_summary
from drmon_schemas.enums import PLACED, Event, JobState, SubState
from drmon_schemas.jobs import JobEvent, StateChange

MAX_STATE_CHANGES = 50
#: An event leaves out a list of task numbers that is longer than this. The API still has it.
LONGEST_TASK_LIST = 65_536
_REQUEUED = {JobState.QUEUED: JobState.REQUEUED, JobState.QUEUED_HELD: JobState.REQUEUED_HELD}


class _Snapshot(NamedTuple):
    state: JobState | None
    owner: str | None
    #: The last attempt that a poll showed: its dispatch time and hosts.
    dispatch: tuple[float | None, list[str]] | None
    #: The slots held by machine, the reservation that the job names, and its planned memory.
    occupancy: tuple[dict[str, int | None], str | None, int | None]
    #: A change of these is an event. Usage counts only after the end, and staleness never.
    attributes: tuple[object, ...]


_UNSEEN = _Snapshot(None, None, None, ({}, None, None), ())


@contextlib.contextmanager
def changing(cluster: Cluster, job: Job, now: float, *, tasks_only: bool = False) -> Iterator[None]:
    """Change a job inside this block. Its state, indexes and events follow when the block ends.

    `tasks_only` says that the block only writes task records, which guard the CPU floor
    themselves. That saves adding up a wide job for each host that reports the end of its tasks.
    """
    before, named = _snapshot(cluster, job), job.agent is not None
    if job.imported and not job.counted & Counted.END:
        # An agent reports an end that an import brought first, so subscribers have yet to hear.
        before = _UNSEEN
    job.imported = False
    if job.unplaced or not tasks_only:
        cluster.raise_cpu_floor(job)
    with cluster.jobs.updating(job, now):
        yield
        if job.report and job.report.array_remainder:
            arrays.note_remainder(cluster, job, now)
        if job.agent and job.task_records and not named:
            placement.note_naming(cluster, job, now)
        job.state = _state(job)
        if job.unplaced:
            placement.review(cluster, job)
        job.update_time = cluster.clock = now
    cluster.changes.jobs[job.number] = job
    note_ratings(cluster, job)
    reservations.settle(cluster, job)
    after = _snapshot(cluster, job)
    if job.state and job.report and before.state is not job.state:
        cause = job.end.sub_state if job.end else job.report.job_sub_state
        cause = array_sub_state(job) if job.emptied and job.array else cause
        change = StateChange(now, job.state, cause)
        job.state_changes = (*job.state_changes, change)[-MAX_STATE_CHANGES:]
    if before.state is not after.state or before.occupancy != after.occupancy:
        for slots, reservation_id, _ in (before.occupancy, after.occupancy):
            cluster.outdated_machines.update(slots)
            if slots and reservation_id:
                cluster.outdated_reservations.add(reservation_id)
    if before.state and before.owner != after.owner:
        cluster.changes.abandoned_topics.append((before.owner, topic_id(job)))
    if after.state:
        for index, kind in enumerate(_events(before, after)):
            _announce(cluster, job, kind, after.state if index else before.state, now)
    if job.state and job.report and job.report.array_job_id and not job.report.array_remainder:
        update_array(cluster, arrays.note_task(cluster, job, now), now)


def update_array(cluster: Cluster, record: Job | None, now: float) -> None:
    """Update an array's record after one of its tasks changed.

    Only the array's end, or its reopening, is announced at once.
    """
    if record is None or record.array is None:
        return
    # A remainder that vanished before any task was reported was not lost: its tasks all started.
    emptied = not record.has_tasks and record.gone_at and record.state is not JobState.FAILED
    record.has_tasks = True
    if emptied or arrays.has_ended(cluster, record, now) != (record.array.ended_at is not None):
        with changing(cluster, record, now):
            if emptied:
                record.end, record.ended_at = None, now


def _state(job: Job) -> JobState | None:
    if job.end:
        return job.end.state
    if job.report is None:
        return None
    if job.emptied and job.array:
        return array_state(job)
    state = job.report.job_state
    # A start that failed between two polls does not count as a run.
    ran = any(a.dispatch_time is not None or a.cause != SubState.START_FAILED for a in job.attempts)
    return _REQUEUED.get(state, state) if ran else state


def _snapshot(cluster: Cluster, job: Job) -> _Snapshot:
    report = job.report
    if report is None:
        return _UNSEEN
    attributes: tuple[object, ...] = (
        report.job_name,
        report.job_owner,
        report.reservation_id,
        report.context,
        report.current is None,
        job.original,
        job.alterations,
        job.queue_name,
        len(job.attempts) if job.current_attempt else None,
        job.current_attempt.machines if job.current_attempt else report.allocated_machines,
        job.end or (report.job_sub_state, report.annotation, report.slots),
        0 if job.emptied else (report.task_count, report.held_task_count),
        job.array and (job.array.announced_revision, job.array.ended_at),
        signs_of_memory_kills(job),
        job.finding_kinds,
    )
    if job.end:
        usage = cluster.totals(job)
        attributes += usage.cpu_time, usage.peak_memory, usage.read_bytes, usage.written_bytes
        attributes += usage.partial, usage.sampled, job_floors(usage), len(failed_steps(job, usage))
    placed = next((a for a in reversed(job.attempts) if a.machines), None)
    dispatch = (placed.dispatch_time, [s.machine_name for s in placed.machines]) if placed else None
    occupancy = slots_by_machine(job), report.reservation_id, report.planned_memory
    return _Snapshot(job.state, job.owner, dispatch, occupancy, attributes)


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
    summary = job_summary(cluster, job, now)
    if array := summary.array:
        lists = ("failed_task_ids", "never_started_task_ids", "undetermined_task_ids")
        long = [name for name in lists if len(getattr(array, name) or "") > LONGEST_TASK_LIST]
        summary.array = replace(array, **dict.fromkeys(long))
    event = JobEvent(
        store_id=cluster.store_id,
        sequence=cluster.sequence,
        time=now,
        event=kind,
        previous_state=previous,
        job=summary,
    )
    same_id = cluster.jobs.with_id(job.job_id)
    newest = cluster.newest(job.job_id) if runs_under_array_id(job) else job_for_id(same_id)
    retain = newest is job or newest is None or newest.owner != job.owner
    expires = None if (closed := closed_at(job)) is None else closed + EVICT_AFTER
    cluster.changes.announcements.append(Announcement(event, retain, expires, topic_id(job)))
