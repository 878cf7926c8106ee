"""Finds the job that a request names, in memory or in the store."""

import re

from drmon_daemon.http.auth import ApiError
from drmon_daemon.http.visibility import Sight
from drmon_daemon.state.cluster import holder, is_heir
from drmon_daemon.state.model import Job
from drmon_daemon.storage.committer import Ledger
from drmon_daemon.storage.persistence import load_job


async def find_job(ledger: Ledger, sight: Sight, job_id: str, uid: str | None) -> Job:
    """The newest job of that id in sight or, with a `uid`, that very one."""
    if uid is not None:
        job = await _exact(ledger, job_id, uid)
    else:
        job = await _newest(ledger, job_id) or await _array_task(ledger, job_id)
        if sight.owner is not None and not (job and sight.sees(job)):
            # The id may have passed to another user's job since.
            job = await _newest_in_sight(ledger, sight, job_id)
    # Another's job gets the same answer as none.
    if job is None or not sight.sees(job):
        also = "" if uid is None else f" and the uid {uid!r}"
        raise ApiError(404, f"no job has the id {job_id!r}{also}")
    return job


async def _exact(ledger: Ledger, job_id: str, uid: str) -> Job | None:
    if not (match := re.fullmatch(r"\w+-([0-9]{1,18})", uid)):
        return None
    number, cluster = int(match[1]), ledger.cluster
    job = cluster.jobs.get(number) or await _numbered(ledger, number)
    named = job and (job.state or job.array)
    return job if job and named and (job.job_id, cluster.uid(job)) == (job_id, uid) else None


async def _newest(ledger: Ledger, job_id: str) -> Job | None:
    cluster = ledger.cluster
    job = holder(cluster.by_id.get(job_id, ()))
    if job and job.ended_at is None and not is_heir(job):
        return job
    # A late record can bring an ended job back into memory without its newer namesakes.
    bodies = await ledger.history.read(lambda reader: reader.newest_jobs([job_id]))
    return holder([*map(load_job, bodies), *cluster.by_id.get(job_id, ())])


async def _newest_in_sight(ledger: Ledger, sight: Sight, job_id: str) -> Job | None:
    bodies = await ledger.history.read(lambda reader: reader.namesakes(job_id))
    jobs = (ledger.cluster.jobs.get(job.number, job) for job in map(load_job, bodies))
    found = holder(filter(sight.sees, jobs))
    # An array's last task must not pass for the whole array, if only that task is in sight.
    return None if found and found.in_array and is_heir(found) else found


async def _numbered(ledger: Ledger, number: int) -> Job | None:
    body = await ledger.history.read(lambda reader: reader.job(number))
    return load_job(body) if body else None


async def _array_task(ledger: Ledger, name: str) -> Job | None:
    """`12_3` is task 3 of array 12, whatever id it runs under."""
    if not (match := re.fullmatch(r"(.+)_([0-9]{1,18})", name)):
        return None
    array_id, task_id = match[1], int(match[2])
    await ledger.commit()
    body = await ledger.history.read(lambda reader: reader.array_task(array_id, task_id))
    saved = load_job(body) if body else None
    return saved and ledger.cluster.jobs.get(saved.number, saved)
