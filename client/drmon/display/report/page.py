"""Puts the report's page together: the totals first, and then the chosen tables."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import tzinfo

from drmon.api.reports import groupings, period_of
from drmon.api.wording import PLAIN
from drmon.display.report.outcomes import (
    end_summary,
    end_table,
    job_count,
    wait_summary,
    wait_table,
)
from drmon.display.report.rows import Rows
from drmon.display.report.suggestions import advice
from drmon.display.report.use import WASTES, marked_hours, use_table, waste_table, waste_title
from drmon.display.report.utilisation import utilisation_summary, utilisation_table
from drmon.display.table import Cell, Column, footnotes, labelled, paragraph, sections, table
from drmon.display.units import minute, timestamp
from drmon_bus.config.zones import parse_zone
from drmon_schemas.consumption import Consumption, Gap, Ranking, UsageReport
from drmon_schemas.units import counted, duration
from drmon_schemas.wording import Wording

SECTIONS = ("use", "waits", "ends", "utilisation", "waste", "limits")
_FILTER_PHRASES = {
    "owner": "of",
    "account": "in account",
    "project": "in project",
    "qos": "with QOS",
    "queue": "in {0.queue}",
    "machine": "on",
    "name": "named",
    "reservation": "in reservation",
    "array": "of array",
}


def usual_sections(by: Sequence[str], sort: Ranking) -> list[str]:
    """The table with the figure that ranks the rows, and for a plain ranking the waste too."""
    if sort in ("wait", "failures"):
        return ["waits" if sort == "wait" else "ends"]
    if len(by) == 1 and not period_of(by):
        return ["use", "waste", "limits"]
    return ["waste" if sort in WASTES else "use"]


def report_page(
    report: UsageReport,
    width: int | None,
    filters: Mapping[str, str] | None = None,
    *,
    zone: tzinfo | None = None,
    shown: Collection[str] | None = None,
    subtotals: Sequence[Consumption] = (),
    words: Wording = PLAIN,
) -> list[str]:
    filters = filters or {}
    rows = Rows(report, width, filters, zone, subtotals, words)
    lines = paragraph(_heading(report, filters, zone, words), width)
    if not report.total.jobs:
        lines += paragraph("drmon knows of no job that ran in this time.", width)
    if summary := list(_summary(rows)):
        lines += ["", *labelled(summary, width)]
    lines += sections(("Gaps in coverage", _gap_table(report.gaps, width, zone)))
    shown = shown or usual_sections(rows.by, report.sort)
    return lines + sections(*_tables(rows, shown))


def caveats(report: UsageReport, zone: tzinfo | None) -> Iterator[str]:
    """Remarks on what the rows leave out, for CSV, which has no place for them."""
    if report.viewer is not None:
        yield "It covers only the jobs that you may see."
    if period := period_of(groupings(report)):
        yield f"Each {period} is in {report.time_zone or 'the time zone of the daemon'}."
    for gap in report.gaps:
        start, end = timestamp(gap.start, zone=zone), timestamp(gap.end, zone=zone)
        yield f"Gap from {start} to {end}: {gap.cause}."
    if report.omitted:
        yield f"{counted(report.omitted, 'more group')} did not fit within --limit."


def zone_remarks(report: UsageReport) -> Iterator[str]:
    """For a range that was read in the local zone: what to know if the site's is another."""
    if report.time_zone is None:
        if period_of(groupings(report)):
            yield "The daemon's zone has no name, so dates were read in yours; see --time-zone."
        return
    with contextlib.suppress(ValueError):
        site = parse_zone(report.time_zone)
        dates = [t for t in (report.since, report.until) if timestamp(t, "%T") == "00:00:00"]
        if any(timestamp(date, zone=site) != timestamp(date) for date in dates):
            yield f"Dates were read in your zone. The site's is --time-zone {report.time_zone}"


def _heading(
    report: UsageReport, filters: Mapping[str, str], zone: tzinfo | None, wording: Wording
) -> str:
    words = ["Jobs", *(f"{_FILTER_PHRASES[k].format(wording)} {v}" for k, v in filters.items())]
    if report.viewer not in (None, filters.get("owner")):
        words.append("that you may see")
    start, end = timestamp(report.since, zone=zone), timestamp(report.until, zone=zone)
    # A local zone has only abbreviations, which change with the clocks.
    names = dict.fromkeys(timestamp(instant, "%Z") for instant in (report.since, report.until))
    return f"{' '.join(words)} from {start} to {end} ({zone or '/'.join(names)})"


def _summary(rows: Rows) -> Iterator[tuple[str, Cell]]:
    total = rows.report.total
    if total.jobs:
        held = f"{marked_hours(total, 'slot_time')} {rows.held_hours}"
        yield "Ran", [job_count(total.jobs), "" if total.slot_time is None else held]
    if total.median_wait is not None:
        yield "Waited", wait_summary(total)
    if total.ends:
        yield "Ended", end_summary(total)
    yield from utilisation_summary(rows.report, rows.words)


def _tables(rows: Rows, shown: Collection[str]) -> Iterator[tuple[str, list[str]]]:
    report, total = rows.report, rows.report.total
    if total.ends and not total.jobs and "use" in shown:
        # No job ran, so their ends are all that there is to say of the groups.
        shown = [*shown, "ends"]
    has_capacity = any(row.utilisation for row in report.items)
    # Each table's title, its maker, and whether it has a row for each group.
    tables: dict[str, tuple[str, Callable[[Rows], list[str]], object]] = {
        "use": (f"Use, {rows.title}", use_table, total.jobs or total.reserved_slot_time),
        "waits": (f"Waits, {rows.title}", wait_table, total.started_jobs),
        "ends": (f"Ends, {rows.title}", end_table, total.ends),
        "utilisation": ("Utilisation", utilisation_table, has_capacity),
        "waste": (waste_title(rows), waste_table, total.jobs),
    }
    # The rows are the same in each table, so only the first has the notes on them.
    notes = rows.notes()
    if others := [
        name for name, (*_, has_rows) in tables.items() if has_rows and name not in shown
    ]:
        notes += footnotes(rows.width, f"--show also takes {', '.join(others)}.")
    for name, (title, make, has_rows) in tables.items():
        if name in shown:
            yield title, make(rows) + (notes if has_rows else [])
            notes = [] if has_rows else notes
    if "limits" in shown and total.jobs:
        yield "Suggested limits", advice(report.suggestions, rows.words, rows.width)


def _gap_table(gaps: list[Gap], width: int | None, zone: tzinfo | None) -> list[str]:
    columns: list[Column[Gap]] = [
        Column("FROM", lambda gap: minute(gap.start, zone)),
        Column("TO", lambda gap: minute(gap.end, zone)),
        Column("LENGTH", lambda gap: duration(int(gap.end - gap.start)), right=True, drop_order=1),
        Column("CAUSE", lambda gap: gap.cause, min_width=20, wraps=True),
    ]
    return table(columns, gaps, width)
