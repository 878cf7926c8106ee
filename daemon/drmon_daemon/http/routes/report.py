"""The route for the usage report."""

import asyncio
import time

from aiohttp import web
from msgspec.structs import replace

from drmon_daemon.http.auth import ApiError
from drmon_daemon.http.routing import VISIBLE, Backend, ListQuery, Routes, route
from drmon_daemon.report.compile import ReportSpec, compile_report
from drmon_daemon.state.senders.gaps import open_gaps
from drmon_daemon.state.views.resources import reservation_info
from drmon_daemon.storage.committer import BIG_STEP
from drmon_daemon.storage.retention import DAY
from drmon_schemas.base import Instant
from drmon_schemas.consumption import Gap, Grouping, Ranking, UsageReport

DEFAULT_RANGE = 30 * DAY


class ReportQuery(ListQuery):
    by: Grouping = "owner"
    sort: Ranking = "slots"
    since: Instant | None = None
    until: Instant | None = None
    owner: str | None = None


class Reports(Routes):
    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._compiling = asyncio.Lock()

    @route("report", "Use and waste in a range of time")
    async def report(self, request: web.Request, query: ReportQuery) -> UsageReport:
        cluster, visible = self.cluster, request[VISIBLE]
        owner = visible.owner_filter(query.owner)
        async with self.backend.limits.caller_lock(request, visible.viewer), self._compiling:
            # On a small cluster, this brings every running job's row up to date.
            await self.committer.commit(checkpoint=BIG_STEP)
            now = time.time()
            until = now if query.until is None else min(query.until, now)
            since = max(0.0, until - DEFAULT_RANGE) if query.since is None else query.since
            if since >= until:
                raise ApiError(400, "the range must start before it ends, and before now")
            present = (reservation_info(cluster, r) for r in cluster.reservations.values())
            spec = ReportSpec(
                since=since,
                until=until,
                by=query.by,
                sort=query.sort,
                limit=query.limit,
                owner=owner,
                forms=next((f.directives for f in cluster.schedulers.values() if f.directives), []),
                reservations=[replace(info, update_time=cluster.clock) for info in present],
                gaps=[self._before_history(now), *open_gaps(cluster, now)],
                leader=visible.leader,
            )
            made = await self.committer.reports.read(lambda r: compile_report(r.connection, spec))
        return replace(made, viewer=visible.owner)

    def _before_history(self, now: float) -> Gap:
        began, kept_since = self.committer.began, now - self.backend.settings.history_days * DAY
        if kept_since > began:
            return Gap(start=0, end=kept_since, cause="older history is not kept")
        return Gap(start=0, end=began, cause="drmon's records had not begun")
