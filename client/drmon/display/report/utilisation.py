"""Where the cluster's capacity went: for the whole report, and for each period."""

from collections.abc import Callable

from drmon.display.report.rows import Columns, Rows
from drmon.display.table import Column, footnotes, paragraph, table
from drmon.display.units import hours
from drmon_schemas.consumption import Consumption, UsageReport, Utilisation
from drmon_schemas.units import UNKNOWN, duration
from drmon_schemas.wording import Wording

_PARTS = ("used", "down", "drained", "reserved", "free")


def _share(known: Utilisation | None, part: str) -> str:
    if known is None or not known.capacity_slot_time:
        return UNKNOWN
    fraction: float = getattr(known, f"{part}_slot_time") / known.capacity_slot_time
    if 0 < fraction < 0.001:
        return "<0.1%"
    return f"{fraction:.1%}" if fraction else "0%"


def _is_partial(known: Utilisation, length: float) -> bool:
    """The capacity is known only up to the last poll, which is not worth a remark."""
    return length - known.known_time > min(60, 0.1 * length)


def utilisation_summary(report: UsageReport, words: Wording) -> list[tuple[str, str | list[str]]]:
    known = report.total.utilisation
    if known is None or not known.capacity_slot_time:
        return []
    used, *rest = (f"{_share(known, part)} {part}" for part in _PARTS)
    lines: list[tuple[str, str | list[str]]] = [("Utilisation", [used, *rest])]
    of = f"of {hours(known.capacity_slot_time)} {words.slot}-hours"
    if _is_partial(known, length := report.until - report.since):
        of += (
            f", in only {duration(known.known_time)} of the range: "
            f"the capacity is not known for the other {duration(length - known.known_time)}"
        )
    return [*lines, ("", of)]


def utilisation_table(rows: Rows) -> list[str]:
    report = rows.report
    if report.total.utilisation is None or not report.total.utilisation.known_time:
        cause = "drmon does not know the cluster's capacity in this time."
        if rows.filters or report.viewer:
            cause = "it is of the whole cluster, and this report covers only some jobs."
        return paragraph(f"None: {cause}", rows.width)

    def slot_hours(part: str) -> Callable[[Consumption], str]:
        return lambda row: hours(getattr(_known(row), f"{part}_slot_time", None))

    def known_for(row: Consumption) -> str:
        known, length = _known(row), (row.end or report.until) - (row.start or report.since)
        return duration(known.known_time) if known and _is_partial(known, length) else ""

    columns: Columns = [
        Column("USE", lambda row: _share(row.utilisation, "used"), right=True),
        *(Column(part.upper(), slot_hours(part), right=True) for part in _PARTS),
        Column("CAPACITY", slot_hours("capacity"), right=True, drop_order=1),
        Column("ONLY", known_for, right=True, hide_if_empty=True),
    ]
    slot = rows.words.slot
    notes = [
        f"Figures are {slot}-hours. DOWN, DRAINED and RESERVED count only {slot}s that no job held."
    ]
    if any(map(known_for, [report.total, *report.items])):
        notes.append("ONLY: the capacity is known for just this long, and the row covers no more.")
    if any(row.utilisation for row in report.items):
        return rows.table(columns) + footnotes(rows.width, *notes)
    notes.append("--by day, week or month gives a row for each.")
    return table(columns, [report.total], rows.width) + footnotes(rows.width, *notes)


def _known(row: Consumption) -> Utilisation | None:
    return row.utilisation if row.utilisation and row.utilisation.known_time else None
