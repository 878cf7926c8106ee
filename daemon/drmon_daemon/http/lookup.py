"""Finds the job that a request names, in memory or in the store."""

import re

from drmon_daemon.http.auth import ApiError
from drmon_daemon.http.visibility import VisibilityFilter
from drmon_daemon.state.job_index import job_for_id, runs_under_array_id
from drmon_daemon.state.model import Job
from drmon_daemon.storage.committer import Committer
from drmon_daemon.storage.persistence import load_job


async def find_job(
    committer: Committer, visible: VisibilityFilter, job_id: str, uid: str | None
) -> Job:
    """The newest job of that id in sight or, with a `uid`, that very one."""
    if uid is not None:
        job = await _exact(committer, job_id, uid)
    else:
        job = await _newest(committer, job_id) or await _array_task(committer, job_id)
        if visible.owner is not None and not (job and visible.sees(job)):
            # The id may have passed to another user's job since.
            job = await _newest_visible(committer, visible, job_id)
    # Another's job gets the same answer as none.
    if job is None or not visible.sees(job):
        also = "" if uid is None else f" and the uid {uid!r}"
        raise ApiError(404, f"no job has the id {job_id!r}{also}")
    return job


async def _exact(committer: Committer, job_id: str, uid: str) -> Job | None:
    if not (match := re.fullmatch(r"\w+-([0-9]{1,18})", uid)):
        return None
    number, cluster = int(match[1]), committer.cluster
    job = cluster.jobs.get(number) or await _numbered(committer, number)
    named = job and (job.state or job.array)
    return job if job and named and (job.job_id, cluster.uid(job)) == (job_id, uid) else None


async def _newest(committer: Committer, job_id: str) -> Job | None:
    cluster = committer.cluster
    job = job_for_id(cluster.jobs.with_id(job_id))
    if job and job.ended_at is None and not runs_under_array_id(job):
        return job
    # A late record can bring an ended job back into memory without its newer namesakes.
    bodies = await committer.history.read(lambda reader: reader.newest_jobs([job_id]))
    return job_for_id([*map(load_job, bodies), *cluster.jobs.with_id(job_id)])


async def _newest_visible(
    committer: Committer, visible: VisibilityFilter, job_id: str
) -> Job | None:
    bodies = await committer.history.read(lambda reader: reader.jobs_with_id(job_id))
    jobs = (committer.cluster.jobs.get(job.number) or job for job in map(load_job, bodies))
    found = job_for_id(filter(visible.sees, jobs))
    # An array's last task must not pass for the whole array, if only that task is in sight.
    return None if found and found.in_array and runs_under_array_id(found) else found


async def _numbered(committer: Committer, number: int) -> Job | None:
    body = await committer.history.read(lambda reader: reader.job(number))
    return load_job(body) if body else None


async def _array_task(committer: Committer, name: str) -> Job | None:
    """`12_3` is task 3 of array 12, whatever id it runs under."""
    if not (match := re.fullmatch(r"(.+)_([0-9]{1,18})", name)):
        return None
    array_id, task_id = match[1], int(match[2])
    await committer.commit()
    body = await committer.history.read(lambda reader: reader.array_task(array_id, task_id))
    saved = load_job(body) if body else None
    return (saved and committer.cluster.jobs.get(saved.number)) or saved
