"""The paths of the API that the page polls."""

import asyncio
import time
from collections.abc import Callable

from aiohttp import web
from msgspec.structs import replace

from drmon_daemon.http.api import VISIBLE, Api
from drmon_daemon.http.queries import BareQuery, TableQuery, read_query
from drmon_daemon.http.summaries.cache import Pool
from drmon_daemon.http.summaries.hosts import Encoded, host_map, neighbours
from drmon_daemon.http.summaries.job_table import (
    BLOCK,
    Block,
    OwnerIndex,
    owner_index,
    sorted_block,
    table,
)
from drmon_daemon.http.summaries.job_totals import JobCounts, count_jobs
from drmon_daemon.http.visibility import VisibilityFilter
from drmon_daemon.metrics.scrape import Health
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.figures.series import job_series
from drmon_daemon.state.model import Job
from drmon_schemas import __version__
from drmon_schemas.api import DaemonStatus, JobTable, Neighbours, SchedulerStatus
from drmon_schemas.codec import encode
from drmon_schemas.enums import Private
from drmon_schemas.topics import Kind


class Views:
    def __init__(self, api: Api, cluster: Cluster, health: Callable[[], Health], name: str) -> None:
        self._api, self._cluster, self._health, self._name = api, cluster, health, name
        turn = asyncio.Lock()
        self._maps = Pool[Encoded](turn)
        self._job_counts = Pool[JobCounts](turn)
        self._indexes = Pool[OwnerIndex](turn)
        self._blocks = Pool[Block](turn)
        self._tables = Pool[JobTable](turn)
        self._neighbours = Pool[Neighbours](turn)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/v1/status", self.status),
            web.get("/api/v1/hostmap", self.host_map),
            web.get("/api/v1/jobtotals", self.job_totals),
            web.get("/api/v1/jobtable", self.job_table),
            web.get("/api/v1/jobs/{name:[^/]+}/series", self.series),
            web.get("/api/v1/jobs/{name:[^/]+}/neighbours", self.neighbours),
        ]

    async def status(self, request: web.Request) -> web.Response:
        read_query(request, BareQuery)
        visible, health = request[VISIBLE], self._health()
        schedulers = (
            SchedulerStatus(
                name=scheduler.name,
                system=scheduler.system,
                stale=scheduler.stale,
                last_success=scheduler.last_success,
                restricted=scheduler.restricted is not None,
                poll_error=scheduler.poll_error,
                interval=scheduler.interval or None,
                current_as_of=(poll := self._cluster.polls.get(scheduler.name))
                and poll.current_as_of,
                version=self._cluster.agent_version(Kind.SCHEDULER, scheduler.name),
            )
            for scheduler in self._cluster.schedulers.values()
        )
        status = DaemonStatus(
            cluster=self._name,
            version=__version__,
            time=time.time(),
            connected=health.connected and not health.denied,
            viewer=visible.owner,
            viewer_accounts=sorted(visible.accounts),
            viewer_pending=visible.pending,
            caller=visible.viewer.name,
            private=sorted(visible.private),
            schedulers=list(map(visible.scheduler, schedulers)),
        )
        return web.Response(body=encode(status), content_type="application/json")

    async def host_map(self, request: web.Request) -> web.Response:
        read_query(request, BareQuery)
        request[VISIBLE].check_machines()
        # One answer serves every sight, since a tile names nobody.
        made = await self._maps.get(None, lambda: host_map(self._cluster, time.time()))
        zipped = "gzip" in request.headers.get("Accept-Encoding", "")
        return web.Response(
            body=made.gzipped if zipped else made.plain,
            content_type="application/json",
            headers={"Content-Encoding": "gzip"} if zipped else None,
        )

    async def job_totals(self, request: web.Request) -> web.Response:
        read_query(request, BareQuery)
        visible = request[VISIBLE]
        made = await self._job_counts.get(
            visible.leader, lambda: count_jobs(self._cluster, _counted(visible), time.time())
        )
        return await self._api.reply(made.totals(visible.narrowed(None)))

    async def job_table(self, request: web.Request) -> web.Response:
        asked, cluster, visible = read_query(request, TableQuery), self._cluster, request[VISIBLE]
        # The owner and leader are part of each key, so no user is given an answer made for another.
        query = replace(asked, owner=visible.narrowed(asked.owner))
        whole = replace(query, offset=query.offset // BLOCK * BLOCK, limit=1)
        index = None
        if query.owner is not None:
            index = await self._indexes.get(None, lambda: owner_index(cluster, time.time()))
        block = await self._blocks.get(
            (encode(whole), visible.leader),
            lambda: sorted_block(cluster, whole, _counted(visible), index, time.time()),
        )
        rows = await self._tables.get(
            (encode(query), visible.leader), lambda: table(cluster, query, block, time.time())
        )
        return await self._api.reply(replace(rows, items=list(map(visible.job, rows.items))))

    async def series(self, request: web.Request) -> web.Response:
        job = await self._api.named_job(request)
        return await self._api.reply(job_series(job, self._cluster.uid(job)))

    async def neighbours(self, request: web.Request) -> web.Response:
        job, visible = await self._api.named_job(request), request[VISIBLE]
        if Private.MACHINES in visible.private:
            return await self._api.reply(Neighbours(time=time.time(), hosts=[]))
        made = await self._neighbours.get(
            (job.number, visible.owner),
            lambda: neighbours(self._cluster, visible, job, time.time()),
        )
        return await self._api.reply(made)


def _counted(visible: VisibilityFilter) -> Callable[[Job], bool] | None:
    """Only a leader needs answers of their own. Others share them, and pick theirs by owner."""
    return visible.sees if visible.leader else None
