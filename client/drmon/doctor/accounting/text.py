"""A comparison in words."""

from collections import Counter

from drmon.display.table import Column, escape_controls, table
from drmon.display.units import timestamp
from drmon.doctor.accounting.job import FIELDS
from drmon.doctor.accounting.results import SUMS, Comparison, Difference
from drmon_schemas.units import UNKNOWN, counted

MOST_LISTED = 50
_WORDS = {field.kind: field.words for field in FIELDS.values()} | {
    "missingInDrmon": "missing in drmon",
    "missingInBooks": "missing in the books",
    "doubled": "doubled",
}
_COLUMNS: list[Column[tuple[str, str, str]]] = [
    Column("TOTAL", lambda row: row[0]),
    Column("BOOKS", lambda row: row[1], right=True),
    Column("DRMON", lambda row: row[2], right=True),
]


def comparison_lines(result: Comparison) -> list[str]:
    span = f"{timestamp(result.since)} to {timestamp(result.until)}"
    listed = [_line(each) for each in result.differences[:MOST_LISTED]]
    if more := len(result.differences) - len(listed):
        listed.append(f"... and {more:,} more, which --json lists")
    blocks = (
        [f"Jobs that ended from {span}, in the books of {result.system} and in drmon:"],
        table(_COLUMNS, _total_rows(result), None),
        list(map(escape_controls, listed)),
        list(map(escape_controls, [*result.remarks, *_conclusion(result)])),
    )
    return [line for block in blocks if block for line in ("", *block)][1:]


def _total_rows(result: Comparison) -> list[tuple[str, str, str]]:
    books, drmon = result.books, result.drmon
    if not (books.jobs or drmon.jobs):
        return []
    rows = [
        ("jobs", f"{books.jobs:,}", f"{drmon.jobs:,}"),
        ("attempts", f"{books.attempts:,}", f"{drmon.attempts:,}"),
    ]
    for name in SUMS:
        _, words, show = FIELDS[name]
        figures = getattr(books, name), getattr(drmon, name)
        if any(figures):
            booked, stored = (UNKNOWN if each is None else show(each) for each in figures)
            rows.append((words, booked, stored))
    return rows


def _line(difference: Difference) -> str:
    attempt = f", attempt {difference.attempt}" if difference.attempt else ""
    mark = " *" if difference.mended_by_import else ""
    return f"job {difference.job_id}{attempt}: {difference.text}{mark}"


def _conclusion(result: Comparison) -> list[str]:
    lines = [f"Some of the books could not be read: {result.error}"] if result.error else []
    if result.differences:
        kinds = Counter(_WORDS[each.kind] for each in result.differences).most_common()
        summary = ", ".join(f"{words} ({count:,})" for words, count in kinds)
        lines.append(f"{counted(len(result.differences), 'difference')}: {summary}.")
    elif result.books.jobs:
        lines.append(f"No difference in {counted(result.books.jobs, 'job')}.")
    else:
        lines.append("No job was compared. For another time, give --since and --until.")
    if result.mend:
        lines.append(
            f"To mend those marked *, run this with the scheduler agent's settings: {result.mend}"
        )
    return lines
