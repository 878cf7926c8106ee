"""A job's requests and their alterations, in the batch system's terms."""

import itertools
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from drmon.display.table import Column, footnotes, table
from drmon.display.units import capitalised, or_unknown, timestamp
from drmon_schemas.enums import Original
from drmon_schemas.jobs import Alteration, JobInfo, JobTemplate
from drmon_schemas.units import exact_duration, size
from drmon_schemas.wording import Wording

#: What people call a template's fields. `{}` takes the batch system's word.
_NAMES = {
    "wallclockLimit": "time limit",
    "cpuLimit": "CPU time limit",
    "memoryLimit": "memory",
    "virtualMemoryLimit": "virtual memory",
    "minSlots": "{0.slot}s",
    "maxSlots": "most {0.slot}s",
    "queueName": "{0.queue}",
    "parallelEnvironment": "parallel environment",
    "jobName": "name",
    "remoteCommand": "command",
    "args": "arguments",
    "workingDirectory": "directory",
    "inputPath": "input",
    "outputPath": "output",
    "errorPath": "errors",
    "joinFiles": "errors in output",
    "reservationId": "reservation",
    "accountingId": "account",
    "startTime": "earliest start",
    "deadlineTime": "deadline",
    "emailOnStarted": "email at start",
    "emailOnTerminated": "email at end",
}
_GROUPS = {"hard": "{}", "soft": "{} (soft)", "jobEnvironment": "${}", "drmsSpecific": "{}"}
#: The fields that the agents work out from these resources, and that would only repeat them.
_SPELLINGS = {
    "wallclockLimit": ("h_rt", "s_rt", "AllowedJobDuration", "AllowedExecuteDuration"),
    "cpuLimit": ("h_cpu", "s_cpu"),
    "memoryLimit": ("h_rss", "s_rss", "RequestMemory"),
    "virtualMemoryLimit": ("h_vmem", "s_vmem"),
}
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
#: Switches that are worth a row only when they are on.
_OFF_BY_DEFAULT = frozenset({"joinFiles", "emailOnStarted", "emailOnTerminated"})
_RESOURCES = ("minSlots", "maxSlots", *_SPELLINGS, "queueName", "parallelEnvironment")
_ORIGINAL_NOTES = {
    Original.UNKNOWN: "What was submitted is unknown: the job may have been altered unseen.",
    Original.PARTLY_KNOWN: "Only part of what was submitted is known.",
}


class Change(NamedTuple):
    """An alteration as text."""

    when: float
    name: str
    old: str
    new: str


def changes(alterations: Iterable[Alteration], words: Wording) -> Iterator[Change]:
    """Each alteration once, though the daemon records it under each field that it moved."""
    for when, group in itertools.groupby(alterations, lambda each: each.when):
        altered = {each.field: (each.old, each.new) for each in group}
        for field in _without_repeats(altered):
            yield Change(when, _name(field, words), *_texts(field, *altered[field]))


def _without_repeats(fields: dict[str, Any]) -> list[str]:
    repeats = {
        field
        for field, names in _SPELLINGS.items()
        if any(f"hard.{name}" in fields for name in names)
    }
    if fields.get("maxSlots") == fields.get("minSlots"):
        repeats.add("maxSlots")
    return [field for field in fields if field not in repeats]


def _name(field: str, words: Wording) -> str:
    group, _, key = field.partition(".")
    if group in _GROUPS:
        return _GROUPS[group].format(key)
    return _NAMES[field].format(words) if field in _NAMES else field


def _fields(template: JobTemplate | None) -> dict[str, Any]:
    """The template's known values, under the field names that alterations use."""
    fields: dict[str, Any] = {}
    for name, value in (msgspec.to_builtins(template) or {}).items():
        if name in _UNLISTED or value in (None, [], ""):
            continue
        if isinstance(value, dict):
            fields |= {f"{name}.{key}": text for key, text in value.items()}
        elif value or name not in _OFF_BY_DEFAULT:
            fields[name] = value
    return fields


def _value(field: str, value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float) and field in _UNITS:
        return _UNITS[field](value)
    if isinstance(value, list):
        return shlex.join(map(str, value)) or "none"
    if isinstance(value, dict):
        return or_unknown(" ".join(f"{key}={text}" for key, text in value.items()))
    return "none" if value in (None, "") else str(value)


def _texts(field: str, old: Any, new: Any) -> tuple[str, str]:
    before, after = _value(field, old), _value(field, new)
    if before == after and old != new and _UNITS.get(field) is size:
        return f"{old}B", f"{new}B"
    return before, after


def _originals(job: JobInfo, current: Collection[str]) -> dict[str, Any]:
    """The earliest known value of each field that was ever altered."""
    first = {each.field: each.old for each in reversed(job.alterations)}
    submitted = _fields(job.submitted)
    listed = (field for field in first if field in current or field.split(".")[0] not in _UNLISTED)
    return {field: submitted.get(field, first[field]) for field in listed}


def request_table(job: JobInfo, words: Wording, width: int | None) -> list[str]:
    current = _fields(job.current or job.submitted)
    originals = _originals(job, current)
    # A field that an alteration removed keeps its row.
    values = {
        field: (originals.get(field, current.get(field)), current.get(field))
        for field in (*current, *originals)
    }
    rows = []
    for field in sorted(_without_repeats(values), key=_place):
        old, new = _texts(field, *values[field])
        name = _name(field, words)
        label = name if field.split(".")[0] in _GROUPS else capitalised(name)
        rows.append((label, new, old if old != new else ""))
    has_changes = any(row[2] for row in rows)
    columns: list[Column[tuple[str, str, str]]] = [
        Column("REQUEST", itemgetter(0)),
        Column(
            "VALUE",
            lambda row: f"{row[1]}  <- changed from {row[2]}" if row[2] else row[1],
            min_width=20 if has_changes else 10,
            wraps=True,
            colour=lambda row: "yellow" if row[2] else None,
        ),
    ]
    note = _ORIGINAL_NOTES.get(job.original)
    return table(columns, rows, width) + (footnotes(width, note) if note and rows else [])


def _place(field: str) -> int:
    """Resources come first, and files and addresses last."""
    if field in _RESOURCES:
        return _RESOURCES.index(field)
    return len(_RESOURCES) + (not field.startswith(("hard.", "soft.")))


def alteration_table(alterations: list[Alteration], words: Wording, width: int | None) -> list[str]:
    columns: list[Column[Change]] = [
        Column("NOTICED", lambda change: timestamp(change.when)),
        Column("REQUEST", lambda change: change.name, min_width=20, wraps=True),
        Column("FROM", lambda change: change.old, min_width=12, wraps=True),
        Column("TO", lambda change: change.new, min_width=12, wraps=True),
    ]
    return table(columns, list(changes(alterations, words)), width)
