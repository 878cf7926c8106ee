"""The routes that list jobs and find one by its id, in memory or in the store."""

import math
import re
import time
from collections.abc import Callable
from typing import Annotated, TypeVar

from aiohttp import web
from msgspec import Meta

from drmon_daemon.http.auth import ApiError
from drmon_daemon.http.filters import FilterQuery, job_filter
from drmon_daemon.http.routing import VISIBLE, BareQuery, Limit, Routes, Search, route
from drmon_daemon.http.visibility import VisibilityFilter
from drmon_daemon.state.figures.series import job_series
from drmon_daemon.state.job_index import job_for_id, runs_under_array_id
from drmon_daemon.state.model import Job
from drmon_daemon.state.views.job import job_info
from drmon_daemon.storage.bodies import Body
from drmon_daemon.storage.committer import Committer
from drmon_daemon.storage.persistence import load_job
from drmon_daemon.storage.reader import Reader
from drmon_daemon.storage.selection import JobFilter
from drmon_schemas.api import JobCount, Page
from drmon_schemas.base import Instant
from drmon_schemas.enums import JobState
from drmon_schemas.jobs import JobInfo, JobSeries

T = TypeVar("T")
#: Counting stops here, so that it does not read the whole store.
MAX_COUNTED = 10_000


class SelectionQuery(FilterQuery):
    state: list[JobState] = []
    ended_within: Annotated[float, Meta(ge=0)] | None = None
    finished_after: Instant | None = None
    finished_before: Instant | None = None
    ran_after: Instant | None = None
    ran_before: Instant | None = None
    search: Search | None = None
    fold: bool = False

    def wanted(self, visible: VisibilityFilter) -> JobFilter:
        since = None if self.ended_within is None else time.time() - self.ended_within
        ran = self.ran_after or 0, math.inf if self.ran_before is None else self.ran_before
        return job_filter(self, visible, "job_queue")._replace(
            states=self.state,
            ended_since=since,
            finished=(self.finished_after, self.finished_before),
            ran=None if ran == (0, math.inf) else ran,
            search=self.search,
        )


class JobsQuery(SelectionQuery):
    limit: Limit = 1000
    cursor: Annotated[str, Meta(pattern=r"^[0-9]{1,12}-[0-9]{1,18}$")] | None = None
    tasks: bool = True


class JobQuery(BareQuery):
    uid: str | None = None


class Jobs(Routes):
    @route("jobs", "Jobs, ended ones included; the newest first")
    async def jobs(self, request: web.Request, query: JobsQuery) -> Page[JobInfo]:
        committer, visible = self.committer, request[VISIBLE]
        wanted = query.wanted(visible)
        seen, _, number = (query.cursor or "").partition("-")
        before = (int(seen), int(number)) if number else None
        await committer.commit()
        sequence = committer.committed
        rows = await self._select(
            request, query, lambda r: r.jobs(wanted, before, query.limit + 1, fold=query.fold)
        )
        # The store picks the jobs, and memory has their latest usage.
        jobs = [self.cluster.jobs.get(n) or load_job(body) for (_, n), body in rows[: query.limit]]
        now = time.time()
        items = [
            visible.redacted(job_info(self.cluster, job, now, tasks=query.tasks))
            for job in jobs
            if visible.sees(job)
            and (not query.state or job.state in query.state or (query.fold and job.array))
        ]
        cursor = "-".join(map(str, rows[query.limit - 1][0])) if rows[query.limit :] else None
        return self.page(items, cursor, sequence)

    @route("jobcount", "How many items that list has")
    async def count(self, request: web.Request, query: SelectionQuery) -> JobCount:
        wanted = query.wanted(request[VISIBLE])
        await self.committer.commit()
        keys = await self._select(
            request, query, lambda r: r.job_keys(wanted, None, MAX_COUNTED + 1, fold=query.fold)
        )
        floors = ("total",) if len(keys) > MAX_COUNTED else ()
        return JobCount(total=min(len(keys), MAX_COUNTED), floors=floors)

    async def _select(
        self, request: web.Request, query: SelectionQuery, read: Callable[[Reader], T]
    ) -> T:
        if not query.search:
            return await self.committer.history.read(read)
        # A search may read every stored job's name.
        async with self.backend.limits.caller_lock(request, request[VISIBLE].viewer):
            return await self.committer.searches.read(read)

    @route("jobs/{name}", "The newest job of that id")
    async def job(self, request: web.Request, query: JobQuery) -> JobInfo:
        job = await requested_job(self.committer, request, query)
        return request[VISIBLE].redacted(job_info(self.cluster, job, time.time()))

    @route("jobs/{name}/series", "Its CPU and memory over time")
    async def series(self, request: web.Request, query: JobQuery) -> JobSeries:
        job = await requested_job(self.committer, request, query)
        return job_series(job, self.cluster.uid(job))


async def requested_job(committer: Committer, request: web.Request, query: JobQuery) -> Job:
    return await find_job(committer, request[VISIBLE], request.match_info["name"], query.uid)


async def find_job(
    committer: Committer, visible: VisibilityFilter, job_id: str, uid: str | None
) -> Job:
    """The newest visible job with this id or, given a `uid`, exactly that job."""
    if uid is not None:
        job = await _by_uid(committer, job_id, uid)
    else:
        job = await _newest(committer, job_id) or await _array_task(committer, job_id)
        if visible.owner is not None and not (job and visible.sees(job)):
            # The id may have passed to another user's job since.
            job = await _newest_visible(committer, visible, job_id)
    # A hidden job gets the same answer as a missing one.
    if job is None or not visible.sees(job):
        also = "" if uid is None else f" and the uid {uid!r}"
        raise ApiError(404, f"no job has the id {job_id!r}{also}")
    return job


async def _by_uid(committer: Committer, job_id: str, uid: str) -> Job | None:
    if not (match := re.fullmatch(r"\w+-([0-9]{1,18})", uid)):
        return None
    number, cluster = int(match[1]), committer.cluster
    job = cluster.jobs.get(number) or await _stored(committer, lambda reader: reader.job(number))
    named = job and (job.state or job.array)
    return job if job and named and (job.job_id, cluster.uid(job)) == (job_id, uid) else None


async def _newest(committer: Committer, job_id: str) -> Job | None:
    cluster = committer.cluster
    job = job_for_id(cluster.jobs.with_id(job_id))
    if job and job.ended_at is None and not runs_under_array_id(job):
        return job
    # A late record can bring an ended job back into memory without newer jobs of the same id.
    bodies = await committer.history.read(lambda reader: reader.newest_jobs([job_id]))
    return job_for_id([*map(load_job, bodies), *cluster.jobs.with_id(job_id)])


async def _newest_visible(
    committer: Committer, visible: VisibilityFilter, job_id: str
) -> Job | None:
    bodies = await committer.history.read(lambda reader: reader.jobs_with_id(job_id))
    jobs = (committer.cluster.jobs.get(job.number) or job for job in map(load_job, bodies))
    found = job_for_id(filter(visible.sees, jobs))
    # An array's last task must not pass for the whole array, if only that task is visible.
    return None if found and found.in_array and runs_under_array_id(found) else found


async def _array_task(committer: Committer, name: str) -> Job | None:
    """`12_3` is task 3 of array 12, whatever id it runs under."""
    if not (match := re.fullmatch(r"(.+)_([0-9]{1,18})", name)):
        return None
    await committer.commit()
    return await _stored(committer, lambda reader: reader.array_task(match[1], int(match[2])))


async def _stored(committer: Committer, query: Callable[[Reader], Body | None]) -> Job | None:
    body = await committer.history.read(query)
    job = load_job(body) if body else None
    return job and (committer.cluster.jobs.get(job.number) or job)
