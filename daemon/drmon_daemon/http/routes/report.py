"""The routes that read a range of history: the usage report, and ended jobs as flat records."""

import asyncio
import math
import time
from typing import Annotated, Any, get_args

from aiohttp import web
from msgspec import Meta
from msgspec.structs import replace

from drmon_bus.config.zones import parse_zone, zone_name
from drmon_daemon.http.auth import ApiError
from drmon_daemon.http.filters import FilterQuery, job_filter
from drmon_daemon.http.routing import VISIBLE, Backend, BareQuery, Number, Routes, route
from drmon_daemon.report.compile import ReportSpec, compile_report
from drmon_daemon.report.groups import PERIODS
from drmon_daemon.report.periods import MAX_PERIODS, TooLargeError
from drmon_daemon.report.records import records
from drmon_daemon.state.senders.gaps import open_gaps
from drmon_daemon.state.views.resources import reservation_info
from drmon_daemon.storage.committer import BIG_STEP
from drmon_daemon.storage.reader import Reader
from drmon_daemon.storage.retention import DAY
from drmon_schemas.base import Instant
from drmon_schemas.consumption import Grouping, Ranking, UsageReport
from drmon_schemas.enums import Private
from drmon_schemas.history import HistoryPage

DEFAULT_RANGE = 30 * DAY
_GROUPINGS = get_args(Grouping)


class ReportQuery(FilterQuery):
    by: Annotated[str, Meta(description=f"one or two of {', '.join(_GROUPINGS)}")] = "owner"
    sort: Ranking = "slots"
    limit: Annotated[int, Meta(ge=1, le=MAX_PERIODS)] | None = None
    since: Instant | None = None
    until: Instant | None = None
    time_zone: Annotated[str, Meta(max_length=100)] | None = None
    suggestions: bool = True


class HistoryQuery(BareQuery):
    cursor: Number = 0
    changed_after: Number = 0
    finished_after: Instant = 0
    finished_before: Instant | None = None


def _groupings(text: str) -> tuple[Any, ...]:
    by = tuple(part.strip() for part in text.split(","))
    if unknown := [part for part in by if part not in _GROUPINGS]:
        raise ApiError(400, f"bad query: `by` takes {', '.join(_GROUPINGS)}, not {unknown[0]!r}")
    if len(by) > 2 or len(set(by)) < len(by) or sum(part in PERIODS for part in by) > 1:
        raise ApiError(400, "bad query: `by` takes two different groupings at most, and one period")
    return by


class Reports(Routes):
    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._compiling = asyncio.Lock()

    @route("report", "Use and waste in a range of time")
    async def report(self, request: web.Request, query: ReportQuery) -> UsageReport:
        cluster, visible, settings = self.cluster, request[VISIBLE], self.backend.settings
        wanted, by = job_filter(query, visible, "queue"), _groupings(query.by)
        try:
            zone = parse_zone(named := query.time_zone or settings.time_zone)
        except ValueError as error:
            raise ApiError(400, f"bad query: {error}") from None
        async with self.backend.limits.caller_lock(request, visible.viewer), self._compiling:
            # On a small cluster, this brings every running job's row up to date.
            await self.committer.commit(checkpoint=BIG_STEP)
            now = time.time()
            until = now if query.until is None else min(query.until, now)
            since = max(0.0, until - DEFAULT_RANGE) if query.since is None else query.since
            if since >= until:
                raise ApiError(400, "the range must start before it ends, and before now")
            present = (reservation_info(cluster, r) for r in cluster.reservations.values())
            forms = cluster.directives
            spec = ReportSpec(
                since=since,
                until=until,
                by=by,
                sort=query.sort,
                limit=query.limit or (MAX_PERIODS if set(by) & set(PERIODS) else 1000),
                wanted=wanted,
                zone=zone,
                forms=forms if query.suggestions else None,
                reservations=[replace(info, update_time=cluster.clock) for info in present],
                open_gaps=list(open_gaps(cluster, now)),
                horizon=now - settings.history_days * DAY,
                agents=list(cluster.schedulers),
                sees_capacity=Private.MACHINES not in visible.private,
                capacity=cluster.capacity,
            )
            try:
                made = await self.committer.reports.read(lambda r: compile_report(r, spec))
            except TooLargeError as error:
                raise ApiError(400, str(error)) from None
        return replace(made, viewer=visible.owner, time_zone=zone_name(named))

    @route("history", "Ended jobs and their attempts, flat and in bulk")
    async def history(self, request: web.Request, query: HistoryQuery) -> HistoryPage:
        visible, store_id = request[VISIBLE], self.cluster.store_id
        wanted = job_filter(FilterQuery(), visible, "job_queue")
        until = math.inf if query.finished_before is None else query.finished_before

        def page(reader: Reader) -> HistoryPage:
            span, uid = (query.finished_after, until), self.cluster.uid_of
            items, cursor = records(reader, wanted, span, query.changed_after, query.cursor, uid)
            return HistoryPage(
                items=items,
                next=None if cursor is None else str(cursor),
                store_id=store_id,
                revision=reader.facts().get("revision", 0),
            )

        async with self.backend.limits.caller_lock(request, visible.viewer):
            await self.committer.commit()
            return await self.committer.searches.read(page)
