"""The usage report, as `drmon report` shows it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import click

from drmon.display.table import Column, escape_controls, footnotes, paragraph, sections, table
from drmon.display.units import (
    PARTIAL,
    UNKNOWN,
    counted,
    duration,
    exact_duration,
    hours,
    marked,
    minute,
    size,
    timestamp,
)
from drmon_schemas.consumption import Consumption, Gap, Ranking, Suggestion, UsageReport
from drmon_schemas.resources import Limits

_Columns = list[Column[Consumption]]

ESTIMATED = "~"
_LIMITS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "wallclock_limit": ("Wallclock", exact_duration),
    "cpu_limit": ("CPU", exact_duration),
    "memory_limit": ("Memory", size),
    "virtual_memory_limit": ("Virtual memory", size),
}


def _max_jobs_on_defaults(row: Consumption) -> int | None:
    certain = row.inherited_limit_jobs
    return None if certain is None else certain + (row.default_limit_jobs or 0)


#: For each kind of waste: its name in a title, and how to read it from a row.
_WASTES: dict[Ranking, tuple[str, Callable[[Consumption], float | None]]] = {
    "idle-slots": ("idle slot-hours", lambda row: row.idle_slot_time),
    "idle-gpus": ("idle GPU-hours", lambda row: row.idle_gpu_time),
    "memory": ("unused memory", lambda row: row.unused_memory_time),
    "time": ("unused wallclock", lambda row: row.unused_wallclock_time),
    "defaults": ("jobs on default limits", _max_jobs_on_defaults),
}


def report_page(report: UsageReport, width: int | None, owner: str | None = None) -> list[str]:
    whose = "Jobs" if owner is None else f"Jobs of {escape_controls(owner)}"
    if report.viewer not in (None, owner):
        whose += " that you may see"
    lines = paragraph(f"{whose} from {timestamp(report.since)} to {timestamp(report.until)}", width)
    if not report.items:
        lines += paragraph("drmon knows of no job that ran in this time.", width)
    waste = _WASTES.get(report.sort, _WASTES["idle-slots"])
    return lines + sections(
        ("Gaps in coverage", _gap_table(report.gaps, width)),
        (f"Use, by {report.by}", _use_table(report, width)),
        (f"Waste, ranked by {waste[0]}", _waste_table(report, waste[1], width)),
        ("Suggested limits", advice(report.suggestions, width) if report.total.jobs else []),
    )


def caveats(report: UsageReport) -> Iterator[str]:
    """Remarks on what the rows leave out, for CSV, which has no place for them."""
    if report.viewer is not None:
        yield "It covers only the jobs that you may see."
    for gap in report.gaps:
        yield f"Gap from {timestamp(gap.start)} to {timestamp(gap.end)}: {gap.cause}."
    if report.omitted:
        yield f"{counted(report.omitted, 'more group')} did not fit within --limit."


def _gap_table(gaps: list[Gap], width: int | None) -> list[str]:
    columns: list[Column[Gap]] = [
        Column("FROM", lambda gap: minute(gap.start)),
        Column("TO", lambda gap: minute(gap.end)),
        Column("LENGTH", lambda gap: duration(int(gap.end - gap.start)), right=True, drop_order=1),
        Column("CAUSE", lambda gap: gap.cause, min_width=20, wraps=True),
    ]
    return table(columns, gaps, width)


def _group_table(
    report: UsageReport, rows: list[Consumption], columns: _Columns, width: int | None
) -> list[str]:
    def name(row: Consumption) -> str:
        return "(total)" if row is report.total else "(none)" if row.key is None else row.key

    total = [report.total] if len(rows) + report.omitted > 1 else []
    return table([Column(report.by.upper(), name, min_width=12), *columns], rows + total, width)


def _hours(
    title: str, name: str, *, is_cpu: bool = False, drop_order: int = 0, shown: bool = True
) -> Column[Consumption]:
    """The column of the field `name`, in hours. Figures from CPU time may be estimates."""
    key = Consumption.__struct_encode_fields__[Consumption.__struct_fields__.index(name)]

    def cell(row: Consumption) -> str:
        seconds = getattr(row, name)
        estimated = is_cpu and seconds is not None and bool(row.estimated_cpu_time)
        return ESTIMATED * estimated + marked(hours(seconds), partial=key in row.floors)

    return Column(title, cell, right=True, drop_order=drop_order, shown=shown)


def _use_table(report: UsageReport, width: int | None) -> list[str]:
    if not report.items:
        return []
    total, rows = report.total, report.items
    is_rated = any(row.normalized_cpu_time is not None for row in rows)
    columns: _Columns = [
        Column("JOBS", lambda row: f"{row.jobs:,}", right=True),
        _hours("RESERVED-H", "reserved_slot_time", shown=bool(total.reserved_slot_time)),
        _hours("SLOT-H", "slot_time"),
        Column(
            "UNMEASURED",
            lambda row: hours(row.unmeasured_slot_time),
            right=True,
            drop_order=1,
            shown=bool(total.unmeasured_slot_time),
        ),
        _hours("CPU-H", "cpu_time", is_cpu=True),
        _hours("HS06-H", "normalized_cpu_time", is_cpu=True, drop_order=2, shown=is_rated),
        _hours("GPU-H", "gpu_time"),
    ]
    notes = []
    if report.omitted:
        notes.append(f"The total has {counted(report.omitted, 'more group')}; see --limit.")
    if total.reserved_slot_time:
        notes.append(
            "RESERVED-H lacks any time before drmon first saw a reservation, or after it last did."
        )
    if total.unmeasured_slot_time:
        notes.append(
            f"{PARTIAL} at least this much: the CPU time of {hours(total.unmeasured_slot_time)} "
            "slot-hours is not wholly known. They count as neither busy nor idle."
        )
    if total.unknown_slot_jobs:
        notes.append(
            f"{PARTIAL} at least this much: no scheduler has given the slots of "
            f"{counted(total.unknown_slot_jobs, 'job')}, whose CPU time may not be whole either."
        )
    if "gpuTime" in total.floors:
        notes.append(f"{PARTIAL} at least this much: the GPUs of some jobs are not known.")
    if total.estimated_cpu_time:
        notes.append(
            f"{ESTIMATED} estimated in part: {hours(total.estimated_cpu_time)} CPU-hours are of "
            "runs that cross an end of the range, and were split evenly over their time."
        )
    return _group_table(report, rows, columns, width) + footnotes(width, *notes)


def _defaults(row: Consumption) -> str:
    certain, most = row.inherited_limit_jobs, _max_jobs_on_defaults(row)
    if certain is None:
        return UNKNOWN
    return f"{certain:,}" if most == certain else f"{certain:,} to {most:,}"


def _memory_hours(row: Consumption) -> str:
    figure = hours(row.unused_memory_time and row.unused_memory_time / 2**30)
    return marked(figure, partial="unusedMemoryTime" in row.floors)


def _waste_table(
    report: UsageReport, figure: Callable[[Consumption], float | None], width: int | None
) -> list[str]:
    if not report.total.jobs:
        return []
    columns: _Columns = [
        _hours("IDLE SLOT-H", "idle_slot_time", is_cpu=True),
        Column("IDLE GPU-H", lambda row: hours(row.idle_gpu_time), right=True),
        Column("MEMORY GiB-H", _memory_hours, right=True),
        Column("WALLCLOCK-H", lambda row: hours(row.unused_wallclock_time), right=True),
        Column("DEFAULTS", _defaults, right=True),
    ]
    notes = [
        "IDLE: time suspended is left out, and so are threads that came with a whole core.",
        "MEMORY: set aside beyond each run's peak, of runs whose peak is exact.",
        "WALLCLOCK: slot-hours that runs had asked for and had left when they ended.",
        "DEFAULTS: jobs known to run on a default wallclock or memory.",
    ]
    if report.total.default_limit_jobs:
        notes[-1] += " The higher count adds those whose limit equals the default."
    if report.omitted and report.sort not in _WASTES:
        notes.append("Only the groups above are ranked; --sort idle-slots ranks all.")
    rows = sorted(report.items, key=lambda row: (figure(row) is None, -(figure(row) or 0)))
    return _group_table(report, rows, columns, width) + footnotes(width, *notes)


def advice(suggestions: Sequence[Suggestion], width: int | None) -> list[str]:
    if not suggestions:
        return paragraph("None: no job has both enough runs and limits worth changing.", width)
    return [line for each in suggestions for line in ("", *_suggestion(each, width))][1:]


def _suggestion(one: Suggestion, width: int | None) -> list[str]:
    names = [name for name in _LIMITS if getattr(one.limits, name) is not None]
    whose = f" of {one.job_owner}" if one.job_owner else ""
    killed = f" ({one.killed_runs:,} killed at a limit)" if one.killed_runs else ""
    heading = (
        f"{one.job_name}{whose} on {counted(one.slots, 'slot')}: "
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
