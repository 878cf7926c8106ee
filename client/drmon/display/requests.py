"""A job's requests and their alterations, the scheduler's plan, and usage against the limits."""

import shlex
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import msgspec

from drmon.display.jobs import marked_current
from drmon.display.table import Column, marked_total, table
from drmon.display.units import hours, marked, or_unknown, timestamp
from drmon_schemas.enums import Origin, Original, Total
from drmon_schemas.jobs import Alteration, JobInfo, JobSummary, JobTemplate, Origins
from drmon_schemas.resources import Limits
from drmon_schemas.units import UNKNOWN, exact_duration, size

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
}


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


def change(field: str, old: Any, new: Any) -> tuple[str, str, str]:
    """The field's name, and its old and new values as text."""
    before, after = _value(field, old), _value(field, new)
    if before == after and old != new and _UNITS.get(field) is size:
        before, after = f"{old}B", f"{new}B"
    return field, before, after


def request_table(job: JobInfo, width: int | None) -> list[str]:
    submitted, current = _fields(job.submitted), _fields(job.current)
    rows = [change(name, submitted.get(name), current.get(name)) for name in submitted | current]
    unchanged = job.original is Original.KNOWN and submitted == current
    now = "SUBMITTED AND CURRENT" if unchanged else "CURRENT"
    columns: list[Column[tuple[str, ...]]] = [
        Column("FIELD", itemgetter(0)),
        Column("SUBMITTED", itemgetter(1), min_width=10, wraps=True, shown=not unchanged),
        Column(now, itemgetter(2), min_width=10, wraps=True),
    ]
    note = _ORIGINAL_NOTES.get(job.original)
    return table(columns, rows, width) + ([note] if note and rows else [])


def alteration_table(alterations: list[Alteration], width: int | None) -> list[str]:
    columns: list[Column[tuple[str, ...]]] = [
        Column("NOTICED", itemgetter(0)),
        Column("FIELD", itemgetter(1), min_width=20, wraps=True),
        Column("FROM", itemgetter(2), min_width=12, wraps=True),
        Column("TO", itemgetter(3), min_width=12, wraps=True),
    ]
    rows = [(timestamp(a.when), *change(a.field, a.old, a.new)) for a in alterations]
    return table(columns, rows, width)


def plan_table(job: JobSummary, width: int | None) -> list[str]:
    if job.origins is None and job.planned_duration is None and job.planned_memory is None:
        return []
    limits, origins = job.enforced or job.current or Limits(), job.origins or Origins()
    figures = [
        ("Planned duration", exact_duration(job.planned_duration), origins.planned_duration),
        ("Planned memory", size(job.planned_memory), origins.planned_memory),
        ("Wallclock limit", exact_duration(limits.wallclock_limit), origins.wallclock_limit),
        ("CPU limit", exact_duration(limits.cpu_limit), origins.cpu_limit),
        ("Memory limit", size(limits.memory_limit), origins.memory_limit),
        ("Virtual memory limit", size(limits.virtual_memory_limit), origins.virtual_memory_limit),
    ]
    columns: list[Column[tuple[Any, ...]]] = [
        Column("WHAT", itemgetter(0)),
        Column("VALUE", itemgetter(1), right=True),
        Column("ORIGIN", lambda row: _ORIGINS.get(row[2])),
    ]
    return table(columns, [row for row in figures if row[1:] != (UNKNOWN, None)], width)


def usage_table(job: JobInfo, width: int | None) -> list[str]:
    def elapsed(seconds: float | None) -> str:
        return marked(exact_duration(seconds), stale=job.stale)

    times = {"Suspended": job.suspended_time, "Slot time": job.slot_time, "GPU time": job.gpu_time}
    sizes = {"Page cache": job.cache_memory, "Shared memory": job.shared_memory, "Swap": job.swap}
    used = {"Wallclock": elapsed(job.wallclock_time)}
    used |= {name: elapsed(seconds) for name, seconds in times.items() if seconds}
    used["CPU"] = marked_total(job, Total.CPU_TIME, exact_duration)
    if job.normalized_cpu_time is not None:
        used["CPU, HS06-hours"] = marked_total(job, Total.NORMALIZED_CPU_TIME, hours)
    used |= {
        "Memory": marked_current(job, size(job.memory)),
        "Peak memory": marked_total(job, Total.PEAK_MEMORY, size),
        "Virtual memory": marked_current(job, size(job.virtual_memory)),
        "Read": marked_total(job, Total.READ_BYTES, size),
        "Written": marked_total(job, Total.WRITTEN_BYTES, size),
        "Processes": marked_current(job, or_unknown(job.processes)),
        **{name: marked_current(job, size(count)) for name, count in sizes.items() if count},
    }
    if job.oom_kills:
        used["OOM kills"] = marked_total(job, Total.OOM_KILLS, str)
    if job.throttled_time:
        used["CPU throttled"] = marked_total(job, Total.THROTTLED_TIME, exact_duration)
    # Altering a running job can change its requests without changing the limits that are enforced.
    limits = job.enforced or job.current or Limits()
    allowed = {
        "Wallclock": exact_duration(limits.wallclock_limit),
        "CPU": exact_duration(limits.cpu_limit),
        **dict.fromkeys(("Memory", "Peak memory"), size(limits.memory_limit)),
        "Virtual memory": size(limits.virtual_memory_limit),
    }
    left = {"Wallclock": elapsed(job.wallclock_remaining)}
    columns: list[Column[str]] = [
        Column("RESOURCE", str),
        Column("USED", used.get, right=True),
        Column("LIMIT" if job.enforced else "ASKED", allowed.get, right=True),
        Column("LEFT", left.get, right=True),
    ]
    known = {*used.values(), *allowed.values(), *left.values()} != {UNKNOWN}
    return table(columns, list(used), width) if known else []
