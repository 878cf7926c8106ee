"""JSON Schema for each message, generated from the types. `make schemas` writes the files."""

from typing import Any

import msgspec

from drmon_schemas.codec import encode
from drmon_schemas.consumption import UsageReport
from drmon_schemas.delivery import Batch, Claim, Mark, Ping, Receipt, Retirement, Sample, Status
from drmon_schemas.findings import Findings, FindingsEvent
from drmon_schemas.history import HistoryBatch, HistoryReceipt, JobRecord, PastJob
from drmon_schemas.jobs import JobEvent, JobInfo, JobSeries, TaskUsage
from drmon_schemas.reports import Report
from drmon_schemas.resources import MachineInfo, QueueInfo, ReservationInfo

_PUBLISHED = (
    *(JobEvent, JobInfo, JobSeries, TaskUsage, UsageReport, JobRecord),
    *(Findings, FindingsEvent),
    *(MachineInfo, QueueInfo, ReservationInfo),
)
_ENVELOPES = (
    *(Sample, Batch, Ping, Receipt, Status, Claim, Mark, Retirement),
    *(HistoryBatch, HistoryReceipt),
)
#: The envelopes whose items are checked one by one: the list's key, and the items' type.
_ITEMS: dict[type, tuple[str, Any]] = {Batch: ("records", Report), HistoryBatch: ("jobs", PastJob)}


def schema(kind: type) -> dict[str, Any]:
    if kind in _ITEMS:
        key, item = _ITEMS[kind]
        (root, items), definitions = msgspec.json.schema_components([kind, item])
        definitions[kind.__name__]["properties"][key]["items"] = items
    else:
        (root,), definitions = msgspec.json.schema_components([kind])
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": definitions}


def files() -> dict[str, bytes]:
    """The contents of `schemas/json/`, by file name."""
    return {
        f"{kind.__name__}.json": encode(schema(kind), indent=True) + b"\n"
        for kind in _PUBLISHED + _ENVELOPES
    }
