"""A job's requests, their alterations, and the scheduler's plan and limits for the job."""

import shlex
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from drmon.display.table import Column, table
from drmon.display.units import (
    UNKNOWN,
    exact_duration,
    marked,
    or_unknown,
    percent,
    size,
    timestamp,
)
from drmon_schemas.enums import Origin, Original
from drmon_schemas.jobs import Alteration, Efficiency, JobInfo, JobSummary, JobTemplate, Origins
from drmon_schemas.resources import Limits

#: The fields of a template that have a unit.
_UNITS: dict[str, Callable[[Any], str]] = {
    "wallclockLimit": exact_duration,
    "cpuLimit": exact_duration,
    "memoryLimit": size,
    "virtualMemoryLimit": size,
    "startTime": timestamp,
    "deadlineTime": timestamp,
}
#: Fields that repeat `hard` and `soft`, or run to hundreds of lines. `--json` shows them.
_UNLISTED = frozenset({"hardValues", "softValues", "jobEnvironment", "drmsSpecific"})
_ORIGINAL_NOTES = {
    Original.UNKNOWN: "What was submitted is unknown: the job may have been altered unseen.",
    Original.PARTLY_KNOWN: "Only part of what was submitted is known.",
}
_ORIGINS = {
    Origin.DECLARED: "declared",
    Origin.INHERITED: "inherited",
    Origin.EQUALS_DEFAULT: "equals the default",
    None: UNKNOWN,
}


class Change(NamedTuple):
    field: str
    old: str
    new: str
    when: float | None = None


def _fields(template: JobTemplate | None) -> dict[str, Any]:
    """The template's known values, under the field names that alterations use."""
    fields: dict[str, Any] = {}
    for name, value in (msgspec.to_builtins(template) or {}).items():
        if name in _UNLISTED or value in (None, [], ""):
            continue
        if isinstance(value, dict):
            fields |= {f"{name}.{key}": text for key, text in value.items()}
        else:
            fields[name] = value
    return fields


def _value(field: str, value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float) and field in _UNITS:
        return _UNITS[field](value)
    if isinstance(value, list):
        return or_unknown(shlex.join(map(str, value)))
    if isinstance(value, dict):
        return or_unknown(" ".join(f"{key}={text}" for key, text in value.items()))
    return or_unknown(value)


def change(field: str, old: Any, new: Any, when: float | None = None) -> Change:
    before, after = _value(field, old), _value(field, new)
    if before == after and old != new and _UNITS.get(field) is size:
        before, after = f"{old}B", f"{new}B"
    return Change(field, before, after, when)


def request_table(job: JobInfo, width: int | None) -> list[str]:
    submitted, current = _fields(job.submitted), _fields(job.current)
    rows = [change(name, submitted.get(name), current.get(name)) for name in submitted | current]
    if not rows:
        return []
    field = Column[Change]("FIELD", lambda row: row.field)
    now = Column[Change]("CURRENT", lambda row: row.new, min_width=10, wraps=True)
    then = Column[Change]("SUBMITTED", lambda row: row.old, min_width=10, wraps=True)
    if job.original is Original.KNOWN and submitted == current:
        both = Column[Change]("SUBMITTED AND CURRENT", now.cell, min_width=10, wraps=True)
        return table([field, both], rows, width)
    note = _ORIGINAL_NOTES.get(job.original)
    return table([field, then, now], rows, width) + ([note] if note else [])


def alteration_table(alterations: list[Alteration], width: int | None) -> list[str]:
    columns: list[Column[Change]] = [
        Column("NOTICED", lambda row: timestamp(row.when)),
        Column("FIELD", lambda row: row.field, min_width=20, wraps=True),
        Column("FROM", lambda row: row.old, min_width=12, wraps=True),
        Column("TO", lambda row: row.new, min_width=12, wraps=True),
    ]
    rows = [change(a.field, a.old, a.new, a.when) for a in alterations]
    return table(columns, rows, width)


class _PlanRow(NamedTuple):
    name: str
    value: str
    origin: Origin | None


def plan_table(job: JobSummary, width: int | None) -> list[str]:
    if job.origins is None and job.planned_duration is None and job.planned_memory is None:
        return []
    limits, origins = job.enforced or job.current or Limits(), job.origins or Origins()
    figures = [
        _PlanRow(
            "Planned duration", exact_duration(job.planned_duration), origins.planned_duration
        ),
        _PlanRow("Planned memory", size(job.planned_memory), origins.planned_memory),
        _PlanRow(
            "Wallclock limit", exact_duration(limits.wallclock_limit), origins.wallclock_limit
        ),
        _PlanRow("CPU limit", exact_duration(limits.cpu_limit), origins.cpu_limit),
        _PlanRow("Memory limit", size(limits.memory_limit), origins.memory_limit),
        _PlanRow(
            "Virtual memory limit", size(limits.virtual_memory_limit), origins.virtual_memory_limit
        ),
    ]
    columns: list[Column[_PlanRow]] = [
        Column("WHAT", lambda row: row.name),
        Column("VALUE", lambda row: row.value, right=True),
        Column("ORIGIN", lambda row: _ORIGINS[row.origin]),
    ]
    rows = [row for row in figures if row.value != UNKNOWN or row.origin]
    return table(columns, rows, width)


def efficiencies(job: JobSummary) -> list[str]:
    """The CPU, memory and wallclock efficiencies, or an empty list if none is known."""
    known = job.efficiency or Efficiency()
    parts = {"CPU": known.cpu, "memory": known.memory, "wallclock": known.wallclock}
    if all(part is None for part in parts.values()):
        return []
    return [
        f"{name} {marked(_efficiency_percent(part), stale=job.stale)}"
        for name, part in parts.items()
    ]


def _efficiency_percent(part: float | None) -> str:
    return "<1%" if part and part < 0.01 else percent(part)
