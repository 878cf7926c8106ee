"""Gives each array of format 1 the record of its own that later formats have."""

import sqlite3
import time

import msgspec
from msgspec.structs import replace

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.job_index import EVICT_AFTER
from drmon_daemon.state.jobs import arrays
from drmon_daemon.state.model import Job
from drmon_daemon.state.views.array import array_state


def arrays_to_do(db: sqlite3.Connection) -> list[str]:
    """The fact `arraysLackRecords` holds the last id that is done."""
    query = (
        "SELECT DISTINCT array_job_id FROM old_jobs"
        " WHERE array_job_id > (SELECT value FROM facts WHERE key = 'arraysLackRecords') ORDER BY 1"
    )
    return [array_id for (array_id,) in db.execute(query)]


def add_array_record(db: sqlite3.Connection, array_id: str) -> None:
    facts = dict(db.execute("SELECT key, value FROM facts"))
    cluster = Cluster(facts["storeId"])
    cluster.jobs.last_number = facts.get("jobCount", 0)
    members = _replay(db, cluster, array_id)
    for record in cluster.jobs.values():
        _save(db, cluster, record)
        tasks = [(number, record.number) for number in members.get(record.number, ())]
        db.executemany("INSERT INTO old_members VALUES (?, ?)", tasks)
    done = {"jobCount": cluster.jobs.last_number, "arraysLackRecords": array_id}
    db.executemany("REPLACE INTO facts VALUES (?, ?)", done.items())


def _replay(db: sqlite3.Connection, cluster: Cluster, array_id: str) -> dict[int, list[int]]:
    """Add this id's array records to the cluster, and return each record's tasks by job number."""
    members: dict[int, list[int]] = {}
    query = (
        "SELECT body FROM old_jobs WHERE array_job_id = ? AND state IS NOT NULL"
        " AND json_valid(CAST(body AS TEXT)) ORDER BY number"
    )
    for job in (msgspec.json.decode(body, type=Job) for (body,) in db.execute(query, [array_id])):
        assert job.report
        # The first submission time, which no requeue has overwritten.
        report, job.report = job.report, replace(job.report, submission_time=job.submission_time)
        now = cluster.clock = max(cluster.clock, job.ended_at or job.update_time)
        if report.array_remainder:
            earlier = arrays.record_for(cluster.jobs.with_id(array_id), job.report)
            if earlier and earlier.number > job.number:
                # A poll names an array's started tasks before its remainder.
                job.array, members[job.number] = earlier.array, members.pop(earlier.number, [])
                cluster.jobs.remove(earlier)
            cluster.jobs.add(job, now)
            arrays.note_remainder(cluster, job, now)
            job.report = report
        else:
            cluster.jobs.add(job, now)
            arrays.note_task(cluster, job, now)
            members.setdefault(job.in_array or 0, []).append(job.number)
            cluster.jobs.remove(job)
    return members


def _save(db: sqlite3.Connection, cluster: Cluster, record: Job) -> None:
    array, now = record.array, time.time()
    assert array
    if record.gone_at is None:
        arrays.note_waiting(cluster, record, now)
    if arrays.has_no_active_tasks(record) and now - array.changed_at >= cluster.end_grace:
        array.ended_at = array.changed_at
    if now - (array.ended_at or now) < EVICT_AFTER:
        # Forces an event, since the array id's retained topic may still hold its last task.
        array.revision += 1
    if record.emptied:
        record.state = array_state(record)
    db.execute(
        "INSERT INTO old_jobs (number, job_id, state, listed, owner, queue, array_job_id, ended_at,"
        " words, body) VALUES (?1, ?2, ?3, 0, ?4, ?5, ?2, ?6, ?7, ?8)"
        " ON CONFLICT (number) DO UPDATE SET state = ?3, ended_at = ?6, body = ?8",
        [
            *(record.number, record.job_id, record.state, record.owner, record.queue_name),
            *(array.ended_at, record.words, msgspec.json.encode(record)),
        ],
    )
