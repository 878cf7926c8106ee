"""Declares routes. One `@route` gives the URL, the parsing of the query and the OpenAPI entry."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Annotated, Any, NamedTuple, TypeVar, get_type_hints

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from drmon_bus.config.settings import DaemonSettings
from drmon_daemon.findings.past import History
from drmon_daemon.http.auth import ApiError, Auth
from drmon_daemon.http.limits import CallerLimits
from drmon_daemon.http.visibility import Visibility, VisibilityFilter
from drmon_daemon.metrics.scrape import Health
from drmon_daemon.storage.committer import Committer
from drmon_schemas import __version__
from drmon_schemas.api import Page, Problem
from drmon_schemas.codec import encode

T = TypeVar("T")
Handler = Callable[[Any, web.Request, Any], Awaitable[object]]
Number = Annotated[int, Meta(ge=0, le=2**62)]
Limit = Annotated[int, Meta(ge=1, le=1000)]
Search = Annotated[str, Meta(max_length=255)]

JSON = "application/json"
_REFERENCE = "#/components/schemas/{name}"
#: The caller's filter, set before the handler runs. A handler must select and redact with it.
VISIBLE = web.RequestKey("visible", VisibilityFilter)


class BareQuery(Struct, rename="camel", forbid_unknown_fields=True):
    """A misspelt filter is refused, since ignoring it would give a wrong answer."""


class ListQuery(BareQuery):
    limit: Limit = 1000


def read_query(request: web.Request, kind: type[T]) -> T:
    given: dict[str, Any] = dict(request.query)
    for name in given:
        if name != "state" and len(request.query.getall(name)) > 1:
            raise ApiError(400, f"bad query: `{name}` is given more than once")
    if "state" in given:
        states = ",".join(request.query.getall("state")).split(",")
        given["state"] = [state.strip().upper() for state in states]
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise ApiError(400, f"bad query: {error}".replace("$.", "")) from None


@dataclass
class Backend:
    """The parts of the daemon that handlers use."""

    settings: DaemonSettings
    committer: Committer
    auth: Auth
    visibility: Visibility
    health: Callable[[], Health]
    stopping: asyncio.Event
    history: History
    limits: CallerLimits = field(default_factory=CallerLimits)


class Route(NamedTuple):
    path: str
    summary: str
    query: type
    body: Any
    media: str
    handler: Handler


def route(path: str, summary: str, body: Any = None, media: str = JSON) -> Callable[..., Route]:
    """Serve a method of a `Routes` class at GET /api/v1/`path`.

    The method's annotations give the types of the query and of the answer. A method that builds
    its own response gives the answer's type as `body`, and gets no commit before it is sent.
    """

    def declare(handler: Handler) -> Route:
        hints = get_type_hints(handler)
        return Route(path, summary, hints["query"], body or hints["return"], media, handler)

    return declare


class Routes:
    """A group of routes, and any state that they share."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.committer = backend, backend.committer
        self.cluster = backend.committer.cluster

    @classmethod
    def declared(cls) -> list[Route]:
        return [member for member in vars(cls).values() if isinstance(member, Route)]

    def definitions(self) -> list[web.RouteDef]:
        return [
            web.get(
                # aiohttp's default pattern would refuse a name with a brace in it.
                "/api/v1/" + each.path.replace("{name}", "{name:[^/]+}"),
                partial(self._handle, each),
                allow_head=each.media == JSON,
            )
            for each in self.declared()
        ]

    async def _handle(self, declared: Route, request: web.Request) -> web.StreamResponse:
        answer = await declared.handler(self, request, read_query(request, declared.query))
        if isinstance(answer, web.StreamResponse):
            return answer
        body = encode(answer)
        # The figures in an answer must survive a crash, or a total could fall afterwards.
        await self.committer.commit()
        return web.Response(body=body, content_type=JSON)

    def page(self, items: list[T], cursor: object, sequence: int | None = None) -> Page[T]:
        return Page(
            items=items,
            next=None if cursor is None else str(cursor),
            store_id=self.cluster.store_id,
            sequence=self.cluster.sequence if sequence is None else sequence,
            items_sequence=self.cluster.sequence,
        )


def openapi_route(routes: tuple[Route, ...]) -> web.RouteDef:
    async def serve(request: web.Request) -> web.Response:
        read_query(request, BareQuery)
        return web.Response(body=openapi_document(routes), content_type=JSON)

    return web.get("/api/v1/openapi.json", serve)


@cache
def openapi_document(routes: tuple[Route, ...]) -> bytes:
    kinds = [Problem, *(each.body for each in routes)]
    (problem, *bodies), schemas = msgspec.json.schema_components(kinds, ref_template=_REFERENCE)
    failure = {"description": "Its cause", "content": {JSON: {"schema": problem}}}
    paths = {}
    for each, body in zip(routes, bodies, strict=True):
        success = {"description": each.summary, "content": {each.media: {"schema": body}}}
        responses = {"200": success, "4XX": failure}
        get = {"summary": each.summary, "parameters": _parameters(each), "responses": responses}
        paths[f"/{each.path}"] = {"get": get}
    return encode(
        {
            "openapi": "3.1.0",
            "info": {"title": "drmon", "version": __version__},
            # Relative to this document, so that it holds behind a proxy.
            "servers": [{"url": "."}],
            "security": [{}, {"token": []}],
            "paths": paths,
            "components": {
                "schemas": schemas,
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            },
        },
        indent=True,
    )


def _parameters(declared: Route) -> list[dict[str, object]]:
    _, schemas = msgspec.json.schema_components([declared.query], ref_template=_REFERENCE)
    found: list[dict[str, object]] = []
    if "{name}" in declared.path:
        found.append({"name": "name", "in": "path", "required": True, "schema": {"type": "string"}})
    for name, schema in schemas[declared.query.__name__]["properties"].items():
        # A query has no null: a parameter is just left out.
        found.append({"name": name, "in": "query", "schema": schema.get("anyOf", [schema])[0]})
    return found
