"""The routes that the web page polls. Callers share their cached answers."""

import asyncio
import time

from aiohttp import web
from msgspec.structs import replace

from drmon_bus.config.zones import zone_name
from drmon_daemon.http.routes.jobs import JobQuery, requested_job
from drmon_daemon.http.routing import JSON, VISIBLE, Backend, BareQuery, Routes, route
from drmon_daemon.http.summaries import jobs
from drmon_daemon.http.summaries.cache import SummaryCache
from drmon_daemon.http.summaries.hosts import Encoded, host_map, neighbours
from drmon_schemas import __version__
from drmon_schemas.api import (
    DaemonStatus,
    HostMap,
    JobTable,
    JobTotals,
    Neighbours,
    SchedulerStatus,
)
from drmon_schemas.codec import encode
from drmon_schemas.enums import Private
from drmon_schemas.topics import Kind


class Summaries(Routes):
    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        lock = asyncio.Lock()
        self._maps = SummaryCache[Encoded](lock)
        self._job_counts = SummaryCache[jobs.JobCounts](lock)
        self._indexes = SummaryCache[jobs.OwnerIndex](lock)
        self._blocks = SummaryCache[jobs.Block](lock)
        self._tables = SummaryCache[JobTable](lock)
        self._neighbours = SummaryCache[Neighbours](lock)

    @route("jobs/{name}/neighbours", "The other jobs on its hosts")
    async def neighbours(self, request: web.Request, query: JobQuery) -> Neighbours:
        job, visible = await requested_job(self.committer, request, query), request[VISIBLE]
        if Private.MACHINES in visible.private:
            return Neighbours(time=time.time(), hosts=[])
        return await self._neighbours.get(
            (job.number, visible.owner), lambda: neighbours(self.cluster, visible, job, time.time())
        )

    @route("jobtable", "Present jobs, filtered and sorted")
    async def table(self, request: web.Request, query: jobs.TableQuery) -> JobTable:
        cluster, visible = self.cluster, request[VISIBLE]
        # The owner and leader are part of each key, so no user is given an answer made for another.
        query = replace(query, owner=visible.owner_filter(query.owner))
        whole = replace(query, offset=query.offset - query.offset % jobs.BLOCK, limit=1)
        index = None
        if query.owner is not None:
            index = await self._indexes.get(None, lambda: jobs.owner_index(cluster, time.time()))
        block = await self._blocks.get(
            (encode(whole), visible.leader),
            lambda: jobs.sorted_block(cluster, whole, visible, index, time.time()),
        )
        rows = await self._tables.get(
            (encode(query), visible.leader), lambda: jobs.table(cluster, query, block, time.time())
        )
        return replace(rows, items=list(map(visible.redacted, rows.items)))

    @route("jobtotals", "Unfinished jobs by state and owner")
    async def job_totals(self, request: web.Request, query: BareQuery) -> JobTotals:
        visible = request[VISIBLE]
        counts = await self._job_counts.get(
            visible.leader, lambda: jobs.count_jobs(self.cluster, visible, time.time())
        )
        return counts.totals(visible.owner_filter(None))

    @route("hostmap", "Every machine's use, in brief", HostMap)
    async def host_map(self, request: web.Request, query: BareQuery) -> web.Response:
        request[VISIBLE].check_machines()
        # Every caller can share one answer, since a tile names no user.
        made = await self._maps.get(None, lambda: host_map(self.cluster, time.time()))
        zipped = "gzip" in request.headers.get("Accept-Encoding", "")
        return web.Response(
            body=made.gzipped if zipped else made.plain,
            content_type=JSON,
            headers={"Content-Encoding": "gzip"} if zipped else None,
        )

    @route("status", "Whether the daemon hears its sources", DaemonStatus)
    async def status(self, request: web.Request, query: BareQuery) -> web.Response:
        visible, health = request[VISIBLE], self.backend.health()
        schedulers = (
            SchedulerStatus(
                name=scheduler.name,
                system=scheduler.system,
                stale=scheduler.stale,
                last_success=scheduler.last_success,
                restricted=scheduler.restricted is not None,
                poll_error=scheduler.poll_error,
                interval=scheduler.interval or None,
                current_as_of=(poll := self.cluster.polls.get(scheduler.name))
                and poll.current_as_of,
                version=self.cluster.agent_version(Kind.SCHEDULER, scheduler.name),
            )
            for scheduler in self.cluster.schedulers.values()
        )
        status = DaemonStatus(
            cluster=self.backend.settings.cluster,
            version=__version__,
            time=time.time(),
            connected=health.connected and not health.denied,
            viewer=visible.owner,
            viewer_accounts=sorted(visible.accounts),
            viewer_pending=visible.pending,
            caller=visible.viewer.name,
            private=sorted(visible.private),
            time_zone=zone_name(self.backend.settings.time_zone),
            wording=self.cluster.wording,
            schedulers=list(map(visible.scheduler, schedulers)),
        )
        return web.Response(body=encode(status), content_type=JSON)
