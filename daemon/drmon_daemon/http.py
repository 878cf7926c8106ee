"""The daemon's HTTP server. It is read-only, and no request reaches a scheduler."""

import contextlib
import logging
import socket
import sqlite3
import time
from collections.abc import AsyncIterator, Callable

import msgspec
import orjson
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from drmon_bus.addresses import Address
from drmon_bus.errors import FatalError
from drmon_bus.service import stop_accepting
from drmon_bus.settings import DaemonSettings
from drmon_daemon.api import Api, problem
from drmon_daemon.collector import held_off
from drmon_daemon.gate import ApiError
from drmon_daemon.metrics.exposition import CONTENT_TYPE, Exposition
from drmon_daemon.metrics.hiding import families_without
from drmon_daemon.metrics.scrape import Health
from drmon_daemon.pacing import Pacer
from drmon_daemon.report.route import Reports
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.web.files import PageFiles
from drmon_daemon.web.views import Views
from drmon_schemas.codec import InvalidMessageError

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


@contextlib.asynccontextmanager
async def serving(
    listener: socket.socket,
    api: Api,
    reports: Reports,
    cluster: Cluster,
    health: Callable[[], Health],
    settings: DaemonSettings,
) -> AsyncIterator[None]:
    gate = api.gate
    exposition = Exposition(cluster, settings.series_budget, families_without(settings.hide_labels))
    gate.warn_if_exposed(Address(*listener.getsockname()[:2]))
    page, views = PageFiles(), Views(api, cluster, health, settings.cluster)

    @web.middleware
    async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
        # The page's files hold no data, and must load before it can ask for a token.
        if request.path not in _PROBES and request.path not in page.paths:
            gate.owner(request)
        return await handler(request)

    async def metrics(request: web.Request) -> web.StreamResponse:
        if gate.owner(request) is not None:
            raise ApiError(403, "the metrics cover every user's jobs, so they are for admins")
        with held_off():
            parts = await exposition.render(health(), time.time())
        await api.make_lasting()
        response = web.StreamResponse(headers={"Content-Type": CONTENT_TYPE})
        response.content_length, pace = sum(map(len, parts)), Pacer()
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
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

    app = web.Application(middlewares=[_errors_as_json, admit])
    app.on_response_prepare.append(_add_headers)
    pages = {"/metrics": metrics, "/healthz": healthz, "/readyz": readyz}
    app.add_routes(web.get(path, handler) for path, handler in pages.items())
    app.add_routes([*page.routes(), *api.routes(), *views.routes(), *reports.routes()])
    runner = web.AppRunner(app, logger=log, access_log=None, shutdown_timeout=2)
    await runner.setup()
    try:
        await web.SockSite(runner, listener, ssl_context=gate.tls).start()
        yield
    finally:
        await stop_accepting(listener)
        await runner.cleanup()
