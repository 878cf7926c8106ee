"""How long jobs waited and how they ended: for the whole report, and for each row."""

from drmon.display.report.rows import Columns, Rows
from drmon.display.table import Column, footnotes, paragraph
from drmon.display.units import cause
from drmon_schemas.consumption import Consumption
from drmon_schemas.enums import JobState
from drmon_schemas.units import duration


def job_count(count: int) -> str:
    return "1 job" if count == 1 else f"{count:,} jobs"


def wait_summary(row: Consumption) -> list[str]:
    return [
        f"median {duration(row.median_wait)}",
        f"90th percentile {duration(row.p90_wait)}",
        f"of {job_count(row.started_jobs)} that started",
    ]


def wait_table(rows: Rows) -> list[str]:
    if not rows.report.total.started_jobs:
        return paragraph("No job started in this time.", rows.width)
    columns: Columns = [
        Column("STARTED", lambda row: f"{row.started_jobs:,}", right=True),
        Column("MEDIAN", lambda row: duration(row.median_wait), right=True),
        Column("90TH PERCENTILE", lambda row: duration(row.p90_wait), right=True),
    ]
    note = "A wait lasts from submission to the first start, with any holds and dependencies."
    return rows.table(columns) + footnotes(rows.width, note)


def _other_ends(row: Consumption) -> list[str]:
    ranked = sorted(row.ends.items(), key=lambda end: (-end[1], end[0]))
    return [f"{count:,} {cause(name)}" for name, count in ranked if name != JobState.DONE]


def end_summary(row: Consumption) -> list[str]:
    done = row.ends.get(JobState.DONE)
    return ([f"{done:,} done"] if done else []) + _other_ends(row)


def end_table(rows: Rows) -> list[str]:
    if not rows.report.total.ends:
        return paragraph("No job ended in this time.", rows.width)
    columns: Columns = [
        Column("ENDED", lambda row: f"{sum(row.ends.values()):,}", right=True),
        Column("DONE", lambda row: f"{row.ends.get(JobState.DONE, 0):,}", right=True),
        Column("OTHERWISE", lambda row: _other_ends(row) or "none", min_width=20, wraps=True),
    ]
    return rows.table(columns)
