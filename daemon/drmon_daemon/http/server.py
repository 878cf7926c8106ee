"""The daemon's HTTP server. It is read-only, and no request reaches a scheduler."""

import asyncio
import contextlib
import logging
import socket
import sqlite3
import ssl
from collections.abc import AsyncIterator, Collection
from functools import partial

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler, Middleware

from drmon_bus.config.addresses import Address
from drmon_bus.errors import FatalError
from drmon_bus.net.listener import Connection, accepting
from drmon_daemon.http.auth import ApiError
from drmon_daemon.http.routes import (
    events,
    findings,
    jobs,
    monitoring,
    page,
    report,
    resources,
    summaries,
)
from drmon_daemon.http.routing import JSON, VISIBLE, Backend, openapi_route
from drmon_schemas.api import Problem
from drmon_schemas.codec import InvalidMessageError, encode

#: The groups of routes under /api/v1, in the order of the OpenAPI document.
API = (
    *(jobs.Jobs, findings.JobFindings, summaries.Summaries),
    *(resources.Resources, report.Reports, events.Events),
)
#: Seconds after which a connection that has sent no whole request is closed.
IDLE_TIMEOUT = 60.0
_ERROR_HEADERS = {401: {"WWW-Authenticate": 'Bearer realm="drmon"'}, 503: {"Retry-After": "5"}}
#: A damaged page of the store, a failed commit, or a stored body that does not decode.
_STORE_FAULTS = (sqlite3.DatabaseError, FatalError, msgspec.DecodeError, InvalidMessageError)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback for each request that is not HTTP; its sender has had a 400."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


log = logging.getLogger(__name__)
log.addFilter(_is_our_fault)


def _problem(status: int, text: str, headers: dict[str, str] | None = None) -> web.Response:
    body = encode(Problem(text))
    return web.Response(status=status, body=body, content_type=JSON, headers=headers)


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ApiError as error:
        return _problem(error.status, str(error), _ERROR_HEADERS.get(error.status))
    except web.HTTPNotFound:
        return _problem(404, f"nothing is served at {request.path}")
    except web.HTTPMethodNotAllowed:
        return _problem(405, "the API is read-only", {"Allow": "GET, HEAD"})
    except _STORE_FAULTS as error:
        # Damaged history must not stop the daemon. A failed commit stops it through the intake.
        log.error("the store failed a request for %s: %s", request.path, error)
        if request.writer.output_size and request.transport:
            # A stream has begun. Its client gets the answer when it resumes.
            request.transport.abort()
        return _problem(500, "the daemon cannot use its store; its log says why")


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    # A proxy's cache would hand one user's answer to the next.
    response.headers["Cache-Control"] = "no-store"
    # Job names may look like HTML.
    response.headers["X-Content-Type-Options"] = "nosniff"


def _admission(backend: Backend, public_paths: Collection[str]) -> Middleware:
    """Authenticate the caller, set `VISIBLE`, and send the answer within the caller's limits."""
    visibility, limits = backend.visibility, backend.limits

    @web.middleware
    async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path in public_paths:
            return await handler(request)
        viewer = await backend.auth.viewer(request)
        with limits.serving(viewer):
            await visibility.settled(viewer)
            # The handler runs again if the scheduler began to hide more while it ran.
            while True:
                request[VISIBLE] = visibility.visible(viewer)
                response = await handler(request)
                if response.prepared or request[VISIBLE] == visibility.visible(viewer):
                    break
            if isinstance(response, web.Response) and isinstance(response.body, bytes):
                sending = limits.sending(request, viewer, len(response.body))
                with sending, contextlib.suppress(ConnectionError):
                    await response.prepare(request)
                    await response.write_eof()
            return response

    return admit


class _NewConnections:
    """Closes a connection that sends no first request. aiohttp times only the later requests."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._tls = tls
        self._timers: dict[object, asyncio.TimerHandle] = {}

    async def connect(self, server: web.Server, connection: Connection) -> None:
        loop, protocol = asyncio.get_running_loop(), server()

        def drop() -> None:
            del self._timers[protocol]
            protocol.force_close()

        self._timers[protocol] = loop.call_later(IDLE_TIMEOUT, drop)
        timeout = IDLE_TIMEOUT if self._tls else None
        await loop.connect_accepted_socket(
            lambda: protocol, connection, ssl=self._tls, ssl_handshake_timeout=timeout
        )

    @web.middleware
    async def cancel_timer(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if timer := self._timers.pop(request.protocol, None):
            timer.cancel()
        return await handler(request)


def _application(backend: Backend, connections: _NewConnections) -> web.Application:
    own = monitoring.Monitoring(backend)
    # Probes have no token to give. The page's files hold no data, and load before its login.
    probes = [web.get("/healthz", own.healthz), web.get("/readyz", own.readyz)]
    public = [*probes, *page.file_routes(), *page.login_routes(backend.auth)]
    admit = _admission(backend, {route.path for route in public})
    app = web.Application(middlewares=[connections.cancel_timer, _errors_as_json, admit])
    app.on_response_prepare.append(_add_headers)
    openapi = openapi_route(tuple(route for group in API for route in group.declared()))
    app.add_routes([*public, web.get("/metrics", own.metrics), openapi])
    for group in API:
        app.add_routes(group(backend).definitions())
    return app


@contextlib.asynccontextmanager
async def serving(listener: socket.socket, backend: Backend) -> AsyncIterator[None]:
    connections = _NewConnections(backend.auth.tls)
    app = _application(backend, connections)
    backend.auth.warn_if_exposed(Address(*listener.getsockname()[:2]))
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
    assert runner.server
    try:
        async with accepting(listener, partial(connections.connect, runner.server)):
            yield
    finally:
        await runner.cleanup()
