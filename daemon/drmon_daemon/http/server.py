"""The daemon's HTTP server. It is read-only, and no request reaches a scheduler."""

import asyncio
import contextlib
import logging
import socket
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Collection

import msgspec
import orjson
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from drmon_bus.config.addresses import Address
from drmon_bus.config.settings import DaemonSettings
from drmon_bus.errors import FatalError
from drmon_bus.net.listener import Connection, accepting
from drmon_daemon.gc_tuning import held_off
from drmon_daemon.http.api import VISIBLE, Api, problem
from drmon_daemon.http.auth import ApiError, Auth, Viewer
from drmon_daemon.http.logins import LINK, SESSION, Logins
from drmon_daemon.http.report import Reports
from drmon_daemon.http.static_files import PageFiles
from drmon_daemon.http.summaries.routes import Views
from drmon_daemon.metrics.exposition import CONTENT_TYPE, Exposition
from drmon_daemon.metrics.hidden_labels import families_without
from drmon_daemon.metrics.scrape import Health
from drmon_daemon.pacing import Pacer
from drmon_daemon.state.cluster import Cluster
from drmon_schemas.codec import InvalidMessageError

#: Seconds for which a connection may bring no whole request.
IDLE_TIMEOUT = 60.0
#: Probes have no token to give.
_PROBES = ("/healthz", "/readyz")
#: A bad page, a failed commit, or a stored body that is not what was written.
_STORE_FAULTS = (
    sqlite3.DatabaseError,
    FatalError,
    msgspec.DecodeError,
    orjson.JSONDecodeError,
    InvalidMessageError,
)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback for each request that is not HTTP; its sender has had a 400."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


log = logging.getLogger(__name__)
log.addFilter(_is_our_fault)


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ApiError as error:
        response = problem(error.status, str(error))
        if error.status == 401:
            response.headers["WWW-Authenticate"] = 'Bearer realm="drmon"'
        elif error.status == 503:
            response.headers["Retry-After"] = "5"
        return response
    except web.HTTPNotFound:
        return problem(404, f"nothing is served at {request.path}")
    except web.HTTPMethodNotAllowed:
        response = problem(405, "the API is read-only")
        response.headers["Allow"] = "GET, HEAD"
        return response
    except _STORE_FAULTS as error:
        # A bad page of history is no reason to stop watching. A failed commit ends the intake.
        log.error("the store failed a request for %s: %s", request.path, error)
        if request.writer.output_size and request.transport:
            # A stream has begun. Its client gets the answer when it resumes.
            request.transport.abort()
        return problem(500, "the daemon cannot use its store; its log says why")


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    # A proxy's cache would hand one user's answer to the next.
    response.headers["Cache-Control"] = "no-store"
    # Job names may look like HTML.
    response.headers["X-Content-Type-Options"] = "nosniff"


class _Admission:
    """Names the caller of each request, gives it a sight, and sends the answer within the caps."""

    def __init__(self, api: Api, auth: Auth, open_paths: Collection[str]) -> None:
        self._visibility, self._outflow = api.visibility, api.outflow
        self._auth, self._open_paths = auth, open_paths

    @web.middleware
    async def admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path in self._open_paths:
            return await handler(request)
        viewer = await self._auth.viewer(request)
        with self._outflow.serving(viewer):
            await self._visibility.settled(viewer)
            response = await self._answer(request, handler, viewer)
            if isinstance(response, web.Response) and isinstance(response.body, bytes):
                sending = self._outflow.sending(request, viewer, len(response.body))
                with sending, contextlib.suppress(ConnectionError):
                    await response.prepare(request)
                    await response.write_eof()
            return response

    async def _answer(
        self, request: web.Request, handler: Handler, viewer: Viewer
    ) -> web.StreamResponse:
        """It starts again if the scheduler began to hide more while the answer was being made."""
        while True:
            request[VISIBLE] = self._visibility.visible(viewer)
            response = await handler(request)
            if response.prepared or request[VISIBLE] == self._visibility.visible(viewer):
                return response


@contextlib.asynccontextmanager
async def serving(
    listener: socket.socket,
    auth: Auth,
    api: Api,
    reports: Reports,
    cluster: Cluster,
    health: Callable[[], Health],
    settings: DaemonSettings,
) -> AsyncIterator[None]:
    exposition = Exposition(cluster, settings.series_budget, families_without(settings.hide_labels))
    auth.warn_if_exposed(Address(*listener.getsockname()[:2]))
    page, views, logins = PageFiles(), Views(api, cluster, health, settings.cluster), Logins(auth)
    loop, rendering = asyncio.get_running_loop(), asyncio.Lock()
    #: The connections that have yet to bring a request. aiohttp times only the later ones.
    unused: dict[object, asyncio.TimerHandle] = {}

    @web.middleware
    async def note_use(request: web.Request, handler: Handler) -> web.StreamResponse:
        if timer := unused.pop(request.protocol, None):
            timer.cancel()
        return await handler(request)

    async def connect(connection: Connection) -> None:
        assert runner.server
        protocol = runner.server()

        def drop() -> None:
            del unused[protocol]
            protocol.force_close()

        unused[protocol] = loop.call_later(IDLE_TIMEOUT, drop)
        await loop.connect_accepted_socket(
            lambda: protocol,
            connection,
            ssl=auth.tls,
            ssl_handshake_timeout=IDLE_TIMEOUT if auth.tls else None,
        )

    async def render() -> list[bytes]:
        try:
            with held_off():
                return await exposition.render(health(), time.time())
        finally:
            rendering.release()

    async def metrics(request: web.Request) -> web.StreamResponse:
        viewer = request[VISIBLE].viewer
        request[VISIBLE].check_metrics()
        async with api.outflow.turn(request, viewer):
            api.outflow.check(request, viewer)
            await rendering.acquire()
            # A scrape leaves its work for the next, so it is finished even if its caller has gone.
            parts = await asyncio.shield(render())
        await api.make_lasting()
        api.visibility.visible(viewer).check_metrics()
        response = web.StreamResponse(headers={"Content-Type": CONTENT_TYPE})
        response.content_length = size = sum(map(len, parts))
        with api.outflow.sending(request, viewer, size), contextlib.suppress(ConnectionError):
            await response.prepare(request)
            pace = Pacer()
            for part in parts if request.method == "GET" else ():
                await response.write(part)
                await pace()
        return response

    async def healthz(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(request: web.Request) -> web.Response:
        if denied := ", ".join(health().denied):
            return web.Response(status=503, text=f"the broker drops these topics: {denied}\n")
        if health().connected:
            return web.Response(text="ok\n")
        return web.Response(status=503, text="waiting for the broker\n")

    # The page's files hold no data, and must load before it can log in.
    admission = _Admission(api, auth, {*_PROBES, *page.paths, LINK, SESSION})
    app = web.Application(middlewares=[note_use, _errors_as_json, admission.admit])
    app.on_response_prepare.append(_add_headers)
    pages = {"/metrics": metrics, "/healthz": healthz, "/readyz": readyz}
    app.add_routes(web.get(path, handler) for path, handler in pages.items())
    for part in (page, logins, api, views, reports):
        app.add_routes(part.routes())
    runner = web.AppRunner(
        app,
        logger=log,
        access_log=None,
        shutdown_timeout=2,
        keepalive_timeout=IDLE_TIMEOUT,
        # Work stops when its caller leaves.
        handler_cancellation=True,
    )
    await runner.setup()
    try:
        async with accepting(listener, connect):
            yield
    finally:
        await runner.cleanup()
