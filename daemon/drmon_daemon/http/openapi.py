"""The OpenAPI document, made from the types that the API reads and writes."""

import functools
from typing import Any

import msgspec

from drmon_daemon.http import queries
from drmon_schemas import __version__
from drmon_schemas.api import DaemonStatus, HostMap, JobTable, JobTotals, Neighbours, Page, Problem
from drmon_schemas.codec import encode
from drmon_schemas.consumption import UsageReport
from drmon_schemas.jobs import JobEvent, JobInfo, JobSeries
from drmon_schemas.resources import MachineInfo, QueueInfo, ReservationInfo

_STREAM = "events/stream"
_PATHS: dict[str, tuple[str, type, Any]] = {
    "jobs": ("Jobs, ended ones included; the newest first", queries.JobsQuery, Page[JobInfo]),
    "jobs/{name}": ("The newest job of that id", queries.JobQuery, JobInfo),
    "jobs/{name}/series": ("Its CPU and memory over time", queries.JobQuery, JobSeries),
    "jobs/{name}/neighbours": ("The other jobs on its hosts", queries.JobQuery, Neighbours),
    "jobtable": ("Present jobs, filtered and sorted", queries.TableQuery, JobTable),
    "jobtotals": ("Unfinished jobs by state and owner", queries.BareQuery, JobTotals),
    "hostmap": ("Every machine's use, in brief", queries.BareQuery, HostMap),
    "status": ("Whether the daemon hears its sources", queries.BareQuery, DaemonStatus),
    "machines": ("Machines, by name", queries.NamedQuery, Page[MachineInfo]),
    "machines/{name}": ("One machine", queries.BareQuery, MachineInfo),
    "queues": ("Queues, by name", queries.NamedQuery, Page[QueueInfo]),
    "reservations": ("Reservations", queries.ReservationsQuery, Page[ReservationInfo]),
    "report": ("Use and waste in a range of time", queries.ReportQuery, UsageReport),
    "events": ("Job events, by number", queries.EventsQuery, Page[JobEvent]),
    _STREAM: ("Job events as they come, each a JobEvent in JSON", queries.StreamQuery, str),
}
_REFERENCE = "#/components/schemas/{name}"


@functools.cache
def document() -> bytes:
    kinds = [Problem, *(kind for _, _, kind in _PATHS.values())]
    (problem, *bodies), schemas = msgspec.json.schema_components(kinds, ref_template=_REFERENCE)
    failure = {"description": "Its cause", "content": {"application/json": {"schema": problem}}}
    paths = {}
    for (path, (summary, query, _)), body in zip(_PATHS.items(), bodies, strict=True):
        media = "text/event-stream" if path == _STREAM else "application/json"
        success = {"description": summary, "content": {media: {"schema": body}}}
        paths[f"/{path}"] = {
            "get": {
                "summary": summary,
                "parameters": _parameters(path, query),
                "responses": {"200": success, "4XX": failure},
            }
        }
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


def _parameters(path: str, query: type) -> list[dict[str, object]]:
    _, schemas = msgspec.json.schema_components([query], ref_template=_REFERENCE)
    found: list[dict[str, object]] = []
    if "{name}" in path:
        found.append({"name": "name", "in": "path", "required": True, "schema": {"type": "string"}})
    for name, schema in schemas[query.__name__]["properties"].items():
        # A query has no null: a parameter is just left out.
        found.append({"name": name, "in": "query", "schema": schema.get("anyOf", [schema])[0]})
    return found
