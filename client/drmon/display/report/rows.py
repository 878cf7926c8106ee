"""The rows of a report's tables: their order, their names, and subtotals for two groupings."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo

from drmon.api.reports import PERIODS, groupings, period_of
from drmon.api.wording import PLAIN
from drmon.display.table import Cell, Column, footnotes, table
from drmon_schemas.consumption import Consumption, UsageReport
from drmon_schemas.units import counted
from drmon_schemas.wording import Wording

Columns = list[Column[Consumption]]
#: Marks a period that the range covers only in part.
CUT = "*"
#: Marks a period from which jobs may be missing.
IN_GAP = "!"

#: For each period, the part of a date and time that stays the same throughout it.
_PERIOD_FORMS = {"hour": "%F %H %z", "day": "%F", "week": "%G %V", "month": "%Y %m"}


@dataclass(frozen=True)
class Rows:
    report: UsageReport
    width: int | None
    #: The names of the filters that chose the jobs.
    filters: Collection[str] = ()
    zone: tzinfo | None = None
    #: With two groupings: the same report's rows by the first alone.
    subtotals: Sequence[Consumption] = ()
    words: Wording = PLAIN

    @property
    def slots_are_cpus(self) -> bool:
        """If so, the hours that were held need a name apart from those that were used."""
        return self.words.slot == "CPU"

    @property
    def held_hours(self) -> str:
        return "allocated CPU-hours" if self.slots_are_cpus else f"{self.words.slot}-hours"

    def name_of(self, grouping: str) -> str:
        return {"queue": self.words.queue, "machine": self.words.host}.get(grouping, grouping)

    @property
    def by(self) -> list[str]:
        return groupings(self.report)

    @property
    def splits_jobs(self) -> bool:
        """Whether a job on several hosts counts with only one host's part."""
        return "machine" in (*self.by, *self.filters)

    @property
    def title(self) -> str:
        return f"by {' and '.join(map(self.name_of, self.by))}"

    @property
    def is_ranked(self) -> bool:
        """Whether the rows are a plain ranking, which a table may put in an order of its own."""
        return len(self.by) == 1 and not period_of(self.by)

    def table(self, columns: Columns, items: Sequence[Consumption] | None = None) -> list[str]:
        """Lay out `items`, or else all rows, with their keys, subtotals and total."""
        items = self.report.items if items is None else items
        if not items:
            return []
        total = [self.report.total] if len(items) + self.report.omitted > 1 else []
        keys = [
            Column(
                self.name_of(name).upper(),
                self._key(index),
                min_width=None if name in PERIODS else 10,
            )
            for index, name in enumerate(self.by)
        ]
        rows = self._nested(items) if self.by[1:] else items
        figures = [replace(column, cell=self._unless_unseen(column.cell)) for column in columns]
        return table([*keys, *figures], [*rows, *total], self.width)

    def notes(self) -> list[str]:
        """What the rows leave out."""
        notes = []
        if omitted := self.report.omitted:
            notes.append(f"The total has {counted(omitted, 'more group')}; see --limit.")
        if self.splits_jobs:
            host = self.words.host
            notes.append(
                f"A job counts on each of its {host}s, with that {host}'s part of its use."
            )
        pairs = (pair for row in self.report.items for pair in zip(self.by, row.keys, strict=False))
        if ("machine", None) in pairs:
            notes.append("(unknown) has the parts that are not known, and jobs that never ran.")
        period, rows = period_of(self.by), [*self.report.items, *self.subtotals]
        if any(map(self._is_cut, rows)):
            notes.append(f"{CUT} only part of this {period} lies in the range.")
        if any(map(self._is_in_gap, rows)):
            notes.append(f"{IN_GAP} this {period} has a gap in coverage, so jobs may be missing.")
        return footnotes(self.width, *notes)

    def _nested(self, items: Sequence[Consumption]) -> list[Consumption]:
        groups: dict[str | None, list[Consumption]] = defaultdict(list)
        for row in items:
            groups[row.key].append(row)
        # A period keeps its place even if it has no rows, or all are past the limit.
        is_dated = self.by[0] in PERIODS
        subtotals = {row.key: row for row in self.subtotals if is_dated or row.key in groups}
        rows = []
        for key in {**subtotals, **groups}:
            # A subtotal would only repeat a group's one row, unless others are past the limit.
            if (subtotal := subtotals.get(key)) and not _is_whole(groups[key], subtotal):
                rows.append(subtotal)
            rows += groups[key]
        return rows

    def _key(self, index: int) -> Callable[[Consumption], str]:
        def cell(row: Consumption) -> str:
            if row is self.report.total:
                return "(all)" if index else "(total)"
            keys = row.keys or [row.key]
            if index >= len(keys):
                return "(all)"
            if (key := keys[index]) is None:
                return "(unknown)" if self.by[index] == "machine" else "(none)"
            if self.by[index] in PERIODS:
                return key + CUT * self._is_cut(row) + IN_GAP * self._is_in_gap(row)
            return key

        return cell

    def _unless_unseen(self, cell: Callable[[Consumption], Cell]) -> Callable[[Consumption], Cell]:
        """An empty period in a gap is unknown, and must not read as one in which nothing ran."""

        def known_cell(row: Consumption) -> Cell:
            is_seen = row.jobs or row.ends or (row.utilisation and row.utilisation.known_time)
            return cell(row) if is_seen or not self._is_in_gap(row) else None

        return known_cell

    def _is_in_gap(self, row: Consumption) -> bool:
        if row.start is None or row.end is None:
            return False
        return any(gap.start < row.end and row.start < gap.end for gap in self.report.gaps)

    def _is_cut(self, row: Consumption) -> bool:
        """Whether the row's period goes on beyond an end of the range."""
        if (period := period_of(self.by)) is None:
            return False

        def name(instant: float) -> str:
            moment = datetime.fromtimestamp(instant).astimezone(self.zone)
            return moment.strftime(_PERIOD_FORMS[period])

        ends = {row.start, row.end} & {self.report.since, self.report.until}
        return any(end and name(end - 0.001) == name(end) for end in ends)


def _is_whole(members: Sequence[Consumption], subtotal: Consumption) -> bool:
    return len(members) == 1 and all(
        getattr(members[0], name) == getattr(subtotal, name)
        for name in ("jobs", "slot_time", "ends")
    )
