"""The OpenAPI document, made from the `@route` declarations."""

import functools

import msgspec
from aiohttp import web

from drmon_daemon.http.routing import JSON, BareQuery, Route, read_query
from drmon_schemas import __version__
from drmon_schemas.api import Problem
from drmon_schemas.codec import encode

_REFERENCE = "#/components/schemas/{name}"


def openapi_route(routes: tuple[Route, ...]) -> web.RouteDef:
    async def serve(request: web.Request) -> web.Response:
        read_query(request, BareQuery)
        return web.Response(body=document(routes), content_type=JSON)

    return web.get("/api/v1/openapi.json", serve)


@functools.cache
def document(routes: tuple[Route, ...]) -> bytes:
    kinds = [Problem, *(route.body for route in routes)]
    (problem, *bodies), schemas = msgspec.json.schema_components(kinds, ref_template=_REFERENCE)
    failure = {"description": "Its cause", "content": {JSON: {"schema": problem}}}
    paths = {}
    for route, body in zip(routes, bodies, strict=True):
        success = {"description": route.summary, "content": {route.media: {"schema": body}}}
        responses = {"200": success, "4XX": failure}
        get = {"summary": route.summary, "parameters": _parameters(route), "responses": responses}
        paths[f"/{route.path}"] = {"get": get}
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


def _parameters(route: Route) -> list[dict[str, object]]:
    _, schemas = msgspec.json.schema_components([route.query], ref_template=_REFERENCE)
    found: list[dict[str, object]] = []
    if "{name}" in route.path:
        found.append({"name": "name", "in": "path", "required": True, "schema": {"type": "string"}})
    for name, schema in schemas[route.query.__name__]["properties"].items():
        # A query has no null: a parameter is just left out.
        found.append({"name": name, "in": "query", "schema": schema.get("anyOf", [schema])[0]})
    return found
