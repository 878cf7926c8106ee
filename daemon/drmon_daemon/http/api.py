"""The read-only HTTP API under /api/v1."""

import asyncio
import contextlib
import re
import time
from collections.abc import Sequence
from functools import partial

import orjson
from aiohttp import web
from msgspec.structs import replace

from drmon_bus.service.lifecycle import wait_any
from drmon_daemon.http.auth import ApiError
from drmon_daemon.http.limits import Outflow
from drmon_daemon.http.lookup import find_job
from drmon_daemon.http.openapi import document
from drmon_daemon.http.queries import (
    BareQuery,
    EventsQuery,
    JobQuery,
    JobsQuery,
    NamedQuery,
    ReservationsQuery,
    StreamQuery,
    read_query,
)
from drmon_daemon.http.visibility import Visibility, VisibilityFilter
from drmon_daemon.report.compile import counted_stretch
from drmon_daemon.state.cluster import Changes
from drmon_daemon.state.model import Job
from drmon_daemon.state.views.job import job_info
from drmon_daemon.state.views.resources import machine_infos, queue_infos, reservation_info
from drmon_daemon.storage.committer import Committer
from drmon_daemon.storage.persistence import load_job
from drmon_daemon.storage.store import EventRow, JobFilter, Reader
from drmon_schemas.api import Page, Problem
from drmon_schemas.codec import decode, encode
from drmon_schemas.resources import ReservationInfo

#: How many events one request may look through for one user's, and how many at a time.
SEARCH_LIMIT, SEARCH_STRIDE = 20_000, 1000
#: A stream says something this often, so that proxies keep it and a dead client is noticed.
HEARTBEAT = 15.0
#: The most events that a stream holds for a client that is not reading.
STREAM_STRIDE = 100

#: The server puts it in each request, before the handler runs.
VISIBLE = web.RequestKey("sight", VisibilityFilter)


def problem(status: int, text: str) -> web.Response:
    return web.Response(status=status, body=encode(Problem(text)), content_type="application/json")


class Api:
    def __init__(
        self, committer: Committer, stopping: asyncio.Event, visibility: Visibility
    ) -> None:
        self.visibility, self.outflow = visibility, Outflow()
        self._committer = committer
        self._cluster = committer.cluster
        self._stopping = stopping
        self._new_events = asyncio.Event()
        committer.watchers.append(self._committed)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/v1/jobs", self.jobs),
            # The default pattern would refuse a name with a brace in it.
            web.get("/api/v1/jobs/{name:[^/]+}", self.job),
            web.get("/api/v1/machines", self.machines),
            web.get("/api/v1/machines/{name:[^/]+}", self.machine),
            web.get("/api/v1/queues", self.queues),
            web.get("/api/v1/reservations", self.reservations),
            web.get("/api/v1/events", self.events),
            web.get("/api/v1/events/stream", self.stream, allow_head=False),
            web.get("/api/v1/openapi.json", self.openapi),
        ]

    async def jobs(self, request: web.Request) -> web.Response:
        query, committer = read_query(request, JobsQuery), self._committer
        visible = request[VISIBLE]
        owner = visible.narrowed(query.owner)
        since = None if query.ended_within is None else time.time() - query.ended_within
        wanted = JobFilter(
            query.state,
            owner,
            query.queue,
            query.array_job_id,
            since,
            finished=(query.finished_after, query.finished_before),
            search=query.search,
            leader=visible.leader,
        )
        await committer.commit()
        sequence = committer.committed
        # These may read every job.
        slow = query.search or visible.leader
        async with self.outflow.turn(request, visible.viewer) if slow else contextlib.nullcontext():
            rows = await (committer.searches if slow else committer.history).read(
                lambda reader: reader.jobs(wanted, query.cursor, query.limit + 1)
            )
        # The store picks the jobs, and memory has their latest usage.
        jobs = [self._cluster.jobs.get(n) or load_job(body) for n, body in rows[: query.limit]]
        now = time.time()
        items = [
            visible.job(job_info(self._cluster, job, now, tasks=query.tasks))
            for job in jobs
            if visible.sees(job) and (not query.state or job.state in query.state)
        ]
        return await self._page(items, jobs[-1].number if rows[query.limit :] else None, sequence)

    async def job(self, request: web.Request) -> web.Response:
        job = await self.named_job(request)
        return await self.reply(request[VISIBLE].job(job_info(self._cluster, job, time.time())))

    async def named_job(self, request: web.Request) -> Job:
        uid, name = read_query(request, JobQuery).uid, request.match_info["name"]
        return await find_job(self._committer, request[VISIBLE], name, uid)

    async def machines(self, request: web.Request) -> web.Response:
        query = read_query(request, NamedQuery)
        request[VISIBLE].check_machines()
        names = sorted(name for name in self._cluster.hosts if name > query.cursor)
        shown = names[: query.limit]
        cursor = shown[-1] if names[query.limit :] else None
        items = map(request[VISIBLE].machine, machine_infos(self._cluster, shown))
        return await self._page(list(items), cursor)

    async def machine(self, request: web.Request) -> web.Response:
        read_query(request, BareQuery)
        request[VISIBLE].check_machines()
        name = request.match_info["name"]
        if found := machine_infos(self._cluster, [name]):
            return await self.reply(request[VISIBLE].machine(found[0]))
        raise ApiError(404, f"no machine is called {name!r}")

    async def queues(self, request: web.Request) -> web.Response:
        query = read_query(request, NamedQuery)
        seen = filter(None, map(request[VISIBLE].queue, queue_infos(self._cluster)))
        queues = [queue for queue in seen if queue.name > query.cursor]
        shown = queues[: query.limit]
        return await self._page(shown, shown[-1].name if queues[query.limit :] else None)

    async def reservations(self, request: web.Request) -> web.Response:
        """The first page has all the present ones; `limit` pages through those that ended."""
        query, cluster = read_query(request, ReservationsQuery), self._cluster
        rows = []
        if query.ended:
            await self._committer.commit()
            rows = await self._committer.history.read(
                lambda reader: _past_reservations(reader, query.cursor, query.limit + 1)
            )
        present = cluster.reservations.values() if query.cursor is None else ()
        items = [reservation_info(cluster, reservation) for reservation in present]
        items.sort(key=lambda info: (info.reserved_start_time or 0, info.reservation_id))
        items += (info for _, info in rows[: query.limit])
        shown = list(filter(None, map(request[VISIBLE].reservation, items)))
        return await self._page(shown, rows[query.limit - 1][0] if rows[query.limit :] else None)

    async def events(self, request: web.Request) -> web.Response:
        query = read_query(request, EventsQuery)
        after = query.after if query.cursor is None else query.cursor
        self._check_place(query.store_id, after)
        store_id = self._cluster.store_id
        shown, sequence, more = await self._next_events(
            request, store_id, after, query.limit, query.wait
        )
        page = {
            "items": [orjson.Fragment(row.body) for row in shown],
            "next": str(sequence) if more else None,
            "storeId": store_id,
            "sequence": sequence,
        }
        return web.Response(body=orjson.dumps(page), content_type="application/json")

    async def stream(self, request: web.Request) -> web.StreamResponse:
        """Server-sent events. A browser resumes by itself, from the last id that it had."""
        query, store_id = read_query(request, StreamQuery), self._cluster.store_id
        wanted_store, after = query.store_id, query.after
        if last := request.headers.get("Last-Event-ID"):
            if not (place := re.fullmatch(r"(\w+):([0-9]{1,18})", last)):
                raise ApiError(400, "Last-Event-ID must be an id that this stream has sent")
            wanted_store, after = place[1], int(place[2])
        self._check_place(wanted_store, after)
        request[VISIBLE].narrowed(query.owner)
        next_events = partial(
            self._next_events, request, store_id, limit=STREAM_STRIDE, owner=query.owner
        )
        start = self._committer.committed if after is None else after
        # Before the headers, so that events that have been pruned can still get their 410.
        rows, position, _ = await next_events(start, patience=0)
        headers = {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}
        response = web.StreamResponse(headers=headers)
        # A client that lags past the log, or a cap, is cut off, and learns why when it resumes.
        with contextlib.suppress(ConnectionError, ApiError):
            await response.prepare(request)
            while not self._stopping.is_set():
                mark = b"id: %s:%%d\n" % store_id.encode()
                parts = [mark % row.sequence + b"data: %s\n\n" % row.body for row in rows]
                # An id with no data moves the client's place on, and is no event.
                text = b"".join(parts) or mark % position + b"\n"
                with self.outflow.sending(request, request[VISIBLE].viewer, len(text)):
                    await response.write(text)
                rows, position, _ = await next_events(position, patience=HEARTBEAT)
        return response

    async def openapi(self, request: web.Request) -> web.Response:
        read_query(request, BareQuery)
        return web.Response(body=document(), content_type="application/json")

    def _check_place(self, store_id: str | None, after: int | None) -> None:
        if store_id not in (None, self._cluster.store_id):
            raise ApiError(410, "those events belong to another store; list the jobs afresh")
        if after is not None and after > self._committer.committed:
            raise ApiError(410, f"this store has no event {after}; list the jobs afresh")

    async def _next_events(
        self,
        request: web.Request,
        store_id: str,
        after: int | None,
        limit: int,
        patience: float,
        owner: str | None = None,
    ) -> tuple[list[EventRow], int, bool]:
        """As `_search`, but it waits that many seconds for something to show."""
        deadline = time.monotonic() + patience
        while True:
            # Taken before the search, so that a commit during it ends the wait.
            news, latest = self._new_events, self._committer.committed
            # The scheduler may begin to hide jobs while a request waits.
            visible = request[VISIBLE] = self.visibility.visible(request[VISIBLE].viewer)
            shown, after, more = await self._committer.history.read(
                partial(
                    _search, visible=visible, owner=owner, after=after, latest=latest, limit=limit
                )
            )
            # The daemon may have found its store rolled back meanwhile.
            self._check_place(store_id, None)
            left = deadline - time.monotonic()
            if shown or more or left <= 0 or self._stopping.is_set():
                return shown, after, more
            await wait_any(news, self._stopping, timeout=min(left, 1) if visible.pending else left)

    async def make_lasting(self) -> None:
        """What an answer shows must survive a crash, or a total could fall afterwards."""
        await self._committer.commit()

    def _committed(self, changes: Changes) -> None:
        if changes.announcements:
            self._new_events.set()
            self._new_events = asyncio.Event()

    async def _page(
        self, items: Sequence[object], cursor: int | str | None, sequence: int | None = None
    ) -> web.Response:
        return await self.reply(
            Page(
                items=list(items),
                next=None if cursor is None else str(cursor),
                store_id=self._cluster.store_id,
                sequence=self._cluster.sequence if sequence is None else sequence,
                items_sequence=self._cluster.sequence,
            )
        )

    async def reply(self, value: object) -> web.Response:
        body = encode(value)
        await self.make_lasting()
        return web.Response(body=body, content_type="application/json")


def _past_reservations(
    reader: Reader, before: int | None, limit: int
) -> list[tuple[int, ReservationInfo]]:
    """Their use is summed now, since a job's record can come after its reservation has gone."""
    found = []
    for number, body in reader.past_reservations(before, limit):
        info = decode(body, ReservationInfo)
        used = reader.reserved_use(
            info.reservation_id, *counted_stretch(info, info.update_time or 0)
        )
        found.append((number, replace(info, used_slot_time=used)))
    return found


def _search(
    reader: Reader,
    visible: VisibilityFilter,
    owner: str | None,
    after: int | None,
    latest: int,
    limit: int,
) -> tuple[list[EventRow], int, bool]:
    """The events in sight, the number that the search got to, and whether it stopped short."""
    stride = limit + 1 if visible.owner is None and owner is None else SEARCH_STRIDE
    shown: list[EventRow] = []
    for _ in range(0, SEARCH_LIMIT, stride):
        # A later event may be of a poll that hides more than the sight does.
        rows = [row for row in reader.events(after or 0, stride) if row.sequence <= latest]
        if after is not None and (rows[0].sequence - 1 if rows else latest) > after:
            raise ApiError(410, f"the events after {after} have been pruned; list the jobs afresh")
        for row in rows:
            if body := visible.event(row.body, owner):
                if len(shown) == limit:
                    return shown, shown[-1].sequence, True
                shown.append(row._replace(body=body))
            elif visible.pending and owner is None:
                # It may prove to be in sight, and the caller would never come back for it.
                return shown, row.sequence - 1, False
        after = rows[-1].sequence if rows else max(after or 0, latest)
        if len(rows) < stride:
            return shown, after, False
    return shown, after or 0, True
