"""Serves /api/v1/report."""

import asyncio
import time

from aiohttp import web
from msgspec.structs import replace

from drmon_daemon.http.api import VISIBLE, Api
from drmon_daemon.http.auth import ApiError
from drmon_daemon.http.queries import ReportQuery, read_query
from drmon_daemon.report.compile import Order, compile_report
from drmon_daemon.state.senders.gaps import open_gaps
from drmon_daemon.state.views.resources import reservation_info
from drmon_daemon.storage.committer import BIG_STEP, Committer
from drmon_daemon.storage.retention import DAY
from drmon_schemas.consumption import Gap

USUAL_RANGE = 30 * DAY


class Reports:
    def __init__(self, api: Api, committer: Committer, history_days: float) -> None:
        self._api, self._committer, self._kept = api, committer, history_days * DAY
        self._turn = asyncio.Lock()

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/api/v1/report", self.report)]

    async def report(self, request: web.Request) -> web.Response:
        query, cluster = read_query(request, ReportQuery), self._committer.cluster
        owner = request[VISIBLE].narrowed(query.owner)
        async with self._api.outflow.turn(request, request[VISIBLE].viewer), self._turn:
            # On a small cluster, this brings every running job's row up to date.
            await self._committer.commit(checkpoint=BIG_STEP)
            now = time.time()
            until = now if query.until is None else min(query.until, now)
            since = max(0.0, until - USUAL_RANGE) if query.since is None else query.since
            if since >= until:
                raise ApiError(400, "the range must start before it ends, and before now")
            present = (reservation_info(cluster, r) for r in cluster.reservations.values())
            order = Order(
                since=since,
                until=until,
                by=query.by,
                sort=query.sort,
                limit=query.limit,
                owner=owner,
                forms=next((f.directives for f in cluster.schedulers.values() if f.directives), []),
                reservations=[replace(info, update_time=cluster.clock) for info in present],
                gaps=[self._before_history(now), *open_gaps(cluster, now)],
                leader=request[VISIBLE].leader,
            )
            made = await self._committer.reports.read(lambda r: compile_report(r.connection, order))
        return await self._api.reply(replace(made, viewer=request[VISIBLE].owner))

    def _before_history(self, now: float) -> Gap:
        began = self._committer.began
        if now - self._kept > began:
            return Gap(start=0, end=now - self._kept, cause="older history is not kept")
        return Gap(start=0, end=began, cause="drmon's records had not begun")
