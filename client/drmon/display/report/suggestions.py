"""The limits that a report suggests for recurring jobs."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from drmon.display.table import Column, escape_controls, paragraph, table
from drmon_schemas.consumption import Suggestion
from drmon_schemas.resources import Limits
from drmon_schemas.units import counted, exact_duration, size
from drmon_schemas.wording import Wording

_LIMITS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "wallclock_limit": ("Wallclock", exact_duration),
    "cpu_limit": ("CPU", exact_duration),
    "memory_limit": ("Memory", size),
    "virtual_memory_limit": ("Virtual memory", size),
}


def advice(suggestions: Sequence[Suggestion], words: Wording, width: int | None) -> list[str]:
    if not suggestions:
        return paragraph("None: no job has both enough runs and limits worth changing.", width)
    return [line for each in suggestions for line in ("", *_suggestion(each, words, width))][1:]


def _suggestion(one: Suggestion, words: Wording, width: int | None) -> list[str]:
    names = [name for name in _LIMITS if getattr(one.limits, name) is not None]
    whose = f" of {one.job_owner}" if one.job_owner else ""
    killed = f" ({one.killed_runs:,} killed at a limit)" if one.killed_runs else ""
    heading = (
        f"{one.job_name}{whose} on {counted(one.slots, words.slot)}: "
        f"{counted(one.runs, 'run')}{killed}, "
        + (f"margin {one.margin - 1:.0%}" if names else "no limit suggested")
    )

    def figures(title: str, limits: Limits) -> Column[str]:
        return Column(title, lambda name: _LIMITS[name][1](getattr(limits, name)), right=True)

    columns: list[Column[str]] = [
        Column("LIMIT", lambda name: _LIMITS[name][0]),
        figures("CURRENT", one.current),
        figures("MOST NEEDED", one.needed),
        figures("SUGGESTED", one.limits),
    ]
    notes = list(one.notes)
    if names and not one.directives and not any(note.startswith("no line") for note in notes):
        notes.append("no scheduler agent has said how its batch system spells these limits")
    return [
        *(click.style(line, bold=True) for line in paragraph(heading, width)),
        *table(columns, names, width),
        *(line for note in notes for line in paragraph(f"Note: {note}.", width)),
        # A batch system ignores an indented directive and misreads a cut one, so none is wrapped.
        *map(escape_controls, one.directives),
    ]
