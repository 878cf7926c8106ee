"""The parameters that each path of the API takes. The OpenAPI document is made from them."""

from typing import Annotated, Any, Literal, TypeVar

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from drmon_daemon.http.auth import ApiError
from drmon_schemas.base import Instant
from drmon_schemas.consumption import Grouping, Ranking
from drmon_schemas.enums import JobState

Number = Annotated[int, Meta(ge=0, le=2**62)]
Search = Annotated[str, Meta(max_length=255)]
SortField = Literal[
    "jobId",
    "jobName",
    "jobOwner",
    "jobState",
    "queueName",
    "slots",
    "submissionTime",
    "wallclockTime",
    "cpuTime",
    "memory",
]
MAX_TABLE_ROWS = 200


class BareQuery(Struct, rename="camel", forbid_unknown_fields=True):
    """A misspelt filter is refused, since ignoring it would give a wrong answer."""


class ListQuery(BareQuery):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 1000


class NamedQuery(ListQuery):
    cursor: str = ""


class JobsQuery(ListQuery):
    cursor: Number | None = None
    state: list[JobState] = []
    owner: str | None = None
    queue: str | None = None
    array_job_id: str | None = None
    ended_within: Annotated[float, Meta(ge=0)] | None = None
    finished_after: Instant | None = None
    finished_before: Instant | None = None
    search: Search | None = None
    tasks: bool = True


class JobQuery(BareQuery):
    uid: str | None = None


class TableQuery(BareQuery):
    state: list[JobState] = []
    owner: str | None = None
    queue: str | None = None
    array_job_id: str | None = None
    machine: str | None = None
    reservation_id: str | None = None
    search: Search | None = None
    sort: SortField | None = None
    descending: bool = False
    offset: Number = 0
    limit: Annotated[int, Meta(ge=1, le=MAX_TABLE_ROWS)] = 50


class ReservationsQuery(ListQuery):
    cursor: Number | None = None
    ended: bool = False


class ReportQuery(ListQuery):
    by: Grouping = "owner"
    sort: Ranking = "slots"
    since: Instant | None = None
    until: Instant | None = None
    owner: str | None = None


class EventsQuery(ListQuery):
    after: Number | None = None
    cursor: Number | None = None
    store_id: str | None = None
    wait: Annotated[float, Meta(ge=0, le=60)] = 0.0


class StreamQuery(BareQuery):
    after: Number | None = None
    store_id: str | None = None
    owner: str | None = None


Query = TypeVar("Query", bound=BareQuery)


def read_query(request: web.Request, kind: type[Query]) -> Query:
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
