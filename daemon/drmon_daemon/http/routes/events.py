"""The routes for job events: pages, long polls and the server-sent stream."""

import asyncio
import contextlib
import re
import time
from functools import partial
from typing import Annotated

import orjson
from aiohttp import web
from msgspec import Meta

from drmon_bus.service.lifecycle import wait_any
from drmon_daemon.http.auth import ApiError
from drmon_daemon.http.routing import (
    JSON,
    VISIBLE,
    Backend,
    BareQuery,
    ListQuery,
    Number,
    Routes,
    route,
)
from drmon_daemon.http.visibility import VisibilityFilter
from drmon_daemon.state.cluster import Changes
from drmon_daemon.storage.events import EventRow
from drmon_daemon.storage.reader import Reader
from drmon_schemas.api import Page
from drmon_schemas.jobs import JobEvent

#: How many events one request may look through for one user's, and how many at a time.
SEARCH_LIMIT, SEARCH_STRIDE = 20_000, 1000
#: Seconds between heartbeats, which keep proxies from closing a stream and reveal a dead client.
HEARTBEAT = 15.0
#: The most events that a stream holds for a client that is not reading.
STREAM_STRIDE = 100
SSE = "text/event-stream"


class EventsQuery(ListQuery):
    after: Number | None = None
    cursor: Number | None = None
    store_id: str | None = None
    wait: Annotated[float, Meta(ge=0, le=60)] = 0.0


class StreamQuery(BareQuery):
    after: Number | None = None
    store_id: str | None = None
    owner: str | None = None


class Events(Routes):
    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._new_events = asyncio.Event()
        self.committer.watchers.append(self._committed)

    def _committed(self, changes: Changes) -> None:
        if changes.announcements:
            self._new_events.set()
            self._new_events = asyncio.Event()

    @route("events", "Job events, by number", Page[JobEvent])
    async def events(self, request: web.Request, query: EventsQuery) -> web.Response:
        after = query.after if query.cursor is None else query.cursor
        self._check_position(query.store_id, after)
        store_id = self.cluster.store_id
        shown, sequence, more = await self._next_events(
            request, store_id, after, query.limit, query.wait
        )
        page = {
            "items": [orjson.Fragment(row.body) for row in shown],
            "next": str(sequence) if more else None,
            "storeId": store_id,
            "sequence": sequence,
        }
        return web.Response(body=orjson.dumps(page), content_type=JSON)

    @route("events/stream", "Job events as they come, each a JobEvent in JSON", str, SSE)
    async def stream(self, request: web.Request, query: StreamQuery) -> web.StreamResponse:
        """Server-sent events. A browser resumes by itself, sending the last id that it received."""
        store_id = self.cluster.store_id
        wanted_store, after = query.store_id, query.after
        if last := request.headers.get("Last-Event-ID"):
            if not (last_id := re.fullmatch(r"(\w+):([0-9]{1,18})", last)):
                raise ApiError(400, "Last-Event-ID must be an id that this stream has sent")
            wanted_store, after = last_id[1], int(last_id[2])
        self._check_position(wanted_store, after)
        request[VISIBLE].owner_filter(query.owner)
        next_events = partial(
            self._next_events, request, store_id, limit=STREAM_STRIDE, owner=query.owner
        )
        start = self.committer.committed if after is None else after
        # Before the headers, so that events that have been pruned can still get their 410.
        rows, position, _ = await next_events(start, wait=0)
        headers = {"Content-Type": SSE, "X-Accel-Buffering": "no"}
        response = web.StreamResponse(headers=headers)
        # A client that lags past the log, or a cap, is cut off, and learns why when it resumes.
        with contextlib.suppress(ConnectionError, ApiError):
            await response.prepare(request)
            while not self.backend.stopping.is_set():
                id_line = b"id: %s:%%d\n" % store_id.encode()
                parts = [id_line % row.sequence + b"data: %s\n\n" % row.body for row in rows]
                # An id with no data advances the client's position without raising an event.
                text = b"".join(parts) or id_line % position + b"\n"
                with self.backend.limits.sending(request, request[VISIBLE].viewer, len(text)):
                    await response.write(text)
                rows, position, _ = await next_events(position, wait=HEARTBEAT)
        return response

    def _check_position(self, store_id: str | None, after: int | None) -> None:
        if store_id not in (None, self.cluster.store_id):
            raise ApiError(410, "those events belong to another store; list the jobs afresh")
        if after is not None and after > self.committer.committed:
            raise ApiError(410, f"this store has no event {after}; list the jobs afresh")

    async def _next_events(
        self,
        request: web.Request,
        store_id: str,
        after: int | None,
        limit: int,
        wait: float,
        owner: str | None = None,
    ) -> tuple[list[EventRow], int, bool]:
        """Repeat `_search` until it finds a visible event, for at most `wait` seconds."""
        deadline = time.monotonic() + wait
        while True:
            # Taken before the search, so that a commit during it ends the wait.
            new_events, latest = self._new_events, self.committer.committed
            # The scheduler may begin to hide jobs while a request waits.
            visible = request[VISIBLE] = self.backend.visibility.visible(request[VISIBLE].viewer)
            shown, after, more = await self.committer.history.read(
                partial(
                    _search, visible=visible, owner=owner, after=after, latest=latest, limit=limit
                )
            )
            # The daemon may have found its store rolled back meanwhile.
            self._check_position(store_id, None)
            left = deadline - time.monotonic()
            if shown or more or left <= 0 or self.backend.stopping.is_set():
                return shown, after, more
            pause = min(left, 1) if visible.pending else left
            await wait_any(new_events, self.backend.stopping, timeout=pause)


def _search(
    reader: Reader,
    visible: VisibilityFilter,
    owner: str | None,
    after: int | None,
    latest: int,
    limit: int,
) -> tuple[list[EventRow], int, bool]:
    """Return the visible events, the sequence number reached, and whether more may follow."""
    stride = limit + 1 if visible.owner is None and owner is None else SEARCH_STRIDE
    shown: list[EventRow] = []
    for _ in range(0, SEARCH_LIMIT, stride):
        # An event after `latest` may come from a poll that hides more than `visible` does.
        rows = [row for row in reader.events(after or 0, stride) if row.sequence <= latest]
        if after is not None and (rows[0].sequence - 1 if rows else latest) > after:
            raise ApiError(410, f"the events after {after} have been pruned; list the jobs afresh")
        for row in rows:
            if body := visible.event(row.body, owner):
                if len(shown) == limit:
                    return shown, shown[-1].sequence, True
                shown.append(row._replace(body=body))
            elif visible.pending and owner is None:
                # The first poll may make this event visible, so the caller must not pass it.
                return shown, row.sequence - 1, False
        after = rows[-1].sequence if rows else max(after or 0, latest)
        if len(rows) < stride:
            return shown, after, False
    return shown, after or 0, True
