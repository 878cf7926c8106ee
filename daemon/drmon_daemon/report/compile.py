"""Puts a report together from the store, on a reader's thread."""

from collections.abc import Callable
from datetime import tzinfo
from typing import NamedTuple, cast

import numpy as np
from msgspec.structs import replace

from drmon_daemon.report import gaps, machines
from drmon_daemon.report.groups import PERIODS, Groups
from drmon_daemon.report.periods import Periods, periods
from drmon_daemon.report.pieces import Pieces, cut, pieces
from drmon_daemon.report.records import ends_in
from drmon_daemon.report.recurring import RecurringJobs
from drmon_daemon.report.reservations import RESERVED, reserved_times
from drmon_daemon.report.suggestions import suggestions
from drmon_daemon.report.tally import Tally
from drmon_daemon.report.utilisation import UtilisationTally
from drmon_daemon.state.model import Capacity
from drmon_daemon.storage.blocks import Block
from drmon_daemon.storage.columns import Indices, Mask, Numbers
from drmon_daemon.storage.reader import Reader
from drmon_daemon.storage.selection import JobFilter, in_range
from drmon_schemas.consumption import Consumption, Gap, Grouping, Period, Ranking, UsageReport
from drmon_schemas.directives import DirectiveForm
from drmon_schemas.resources import ReservationInfo

_RANKS: dict[Ranking, tuple[str, ...]] = {
    "slots": ("slot_time",),
    "cpu": ("cpu_time",),
    "gpus": ("gpu_time",),
    "idle-slots": ("idle_slot_time",),
    "idle-gpus": ("idle_gpu_time",),
    "memory": ("unused_memory_time",),
    "time": ("unused_wallclock_time",),
    "defaults": ("inherited_limit_jobs", "default_limit_jobs"),
    "allocated-memory": ("memory_time",),
    "billing": ("billing_time",),
    "wait": ("median_wait",),
    "failures": ("failures",),
}
#: Up to this many groups that tie for the last rows are told apart by their keys.
_MOST_TIES = 10_000


class ReportSpec(NamedTuple):
    """The caller's query, and the facts that are only in the daemon's memory."""

    since: float
    until: float
    by: tuple[Grouping, ...] = ("owner",)
    sort: Ranking = "slots"
    limit: int = 1000
    wanted: JobFilter = JobFilter()
    zone: tzinfo | None = None
    #: None for a report without suggestions.
    forms: list[DirectiveForm] | None = None
    reservations: list[ReservationInfo] = []
    open_gaps: list[Gap] = []
    #: How far retention has reached.
    horizon: float = 0.0
    #: The scheduler agents' names.
    agents: list[str] = []
    #: Whether the caller may know the capacity, and its row that has yet to be saved.
    sees_capacity: bool = True
    capacity: Capacity | None = None


def compile_report(reader: Reader, spec: ReportSpec) -> UsageReport:
    """Raises TooLargeError."""
    since, until, scan = spec.since, spec.until, _Scan(reader, spec)
    recurring = RecurringJobs(since, until, JobFilter(leader=spec.wanted.leader))
    for block in reader.blocks(
        b for b in reader.bounds() if b.latest >= since and b.earliest < until
    ):
        if (chosen := spec.wanted.rows(block)) is not None:
            scan.add(block, chosen)
        if spec.forms is not None:
            recurring.add(block, chosen)
    items, omitted, total = scan.rows()
    agents = spec.agents if spec.agents[1:] else []
    missing = gaps.missing(reader, (since, until), spec.horizon, agents, spec.open_gaps)
    in_gaps = gaps.enclose(missing)
    for row in (total, *items):
        # A time with no known jobs has used nothing, unless they may all be missing.
        if not row.jobs and in_gaps(row.start or since, row.end or until):
            row.slot_time = row.gpu_time = row.unmeasured_slot_time = None
    return UsageReport(
        since=since,
        until=until,
        by=",".join(spec.by),
        sort=spec.sort,
        items=items,
        omitted=omitted,
        total=total,
        gaps=gaps.shown(missing),
        suggestions=suggestions(reader, recurring, spec.wanted.leader, spec.forms or []),
    )


class _Scan:
    def __init__(self, reader: Reader, spec: ReportSpec) -> None:
        self._db, self._spec, self._names_gpus = reader.connection, spec, reader.names_gpus()
        self._periods = Periods([], [spec.since, spec.until])
        for kind in spec.by:
            if kind in PERIODS:
                self._periods = periods(cast(Period, kind), spec.since, spec.until, spec.zone)
        self._edges = np.array(self._periods.edges, float)
        self._groups, self._tally, self._total = (
            Groups(spec.by, self._periods.keys),
            Tally(),
            Tally(),
        )
        self._is_whole = spec.wanted == JobFilter()
        self._utilisation = None
        if self._is_whole and spec.sees_capacity:
            self._utilisation = UtilisationTally(self._db, self._edges, spec.capacity)

    def add(self, block: Block, chosen: Mask) -> None:
        spec = self._spec
        on_machine = None if spec.wanted.machine is None else spec.wanted.placements(block)
        running = np.flatnonzero(chosen & in_range(block, spec.since, spec.until))
        for rows, period in cut(block, running, self._edges) if running.size else ():
            whole = pieces(block, rows, period, self._edges, names_gpus=self._names_gpus)
            self._add_pieces(block, whole, on_machine)
        self._add_events(block, chosen, block.numbers("placed"), on_machine, Tally.add_waits)
        ended = chosen & (block.numbers("ends") > 0)
        self._add_events(block, ended, ends_in(block), on_machine, Tally.add_ends)

    def _add_pieces(self, block: Block, whole: Pieces, on_machine: Mask | None) -> None:
        if self._utilisation:
            # A local job takes none of a scheduler's slots.
            self._utilisation.add(
                whole, block.flags("scheduled")[whole.rows] | (not self._spec.agents)
            )
        parts, placements = whole, whole.rows
        if on_machine is not None or "machine" in self._spec.by:
            spread = machines.spread(block, whole.rows, on_machine)
            parts, placements = machines.split(block, whole, spread), spread.placements
        self._total.add(block, None, whole if on_machine is None else parts)
        self._tally.add(block, self._groups_of(block, parts.rows, parts.periods, placements), parts)

    def _add_events(
        self,
        block: Block,
        chosen: Mask,
        times: Numbers,
        on_machine: Mask | None,
        add: Callable[[Tally, Block, Indices | None, Indices], None],
    ) -> None:
        rows = np.flatnonzero(chosen & (times >= self._spec.since) & (times < self._spec.until))
        if not rows.size:
            return
        add(self._total, block, None, rows)
        placements = rows
        if "machine" in self._spec.by:
            which, placements = machines.spread(block, rows, on_machine)
            rows = rows[which]
        period = np.searchsorted(self._edges, times[rows], "right") - 1
        add(self._tally, block, self._groups_of(block, rows, period, placements), rows)

    def _groups_of(self, block: Block, *rows: Indices) -> Indices:
        found = self._groups.of(block, *rows)
        self._tally.reserve(len(self._groups))
        return found

    def rows(self) -> tuple[list[Consumption], int, Consumption]:
        """The rows that are shown, how many others there are, and the total."""
        spec, groups = self._spec, self._groups
        (total,) = self._total.rows(np.zeros(1, np.intp))
        reserved: dict[str, float] = {}
        if by_reservation := spec.by == ("reservation",) and self._is_whole:
            reserved, floors = reserved_times(self._db, spec.reservations, spec.since, spec.until)
            total = _with_reserved(total, sum(reserved.values()) or None, bool(floors))
        chosen, keys = self._choose({groups.named(key): time for key, time in reserved.items()})
        items = self._tally.rows(np.array(chosen, np.intp))
        items = [replace(row, key=own[0], keys=own) for row, own in zip(items, keys, strict=True)]
        if by_reservation:
            items = [_with_reserved(i, reserved.get(i.key or ""), i.key in floors) for i in items]
        if self._periods.keys:
            items = self._dated(items)
        total.utilisation = self._utilisation.of(slice(None)) if self._utilisation else None
        return items, len(groups) - len(items), total

    def _choose(self, reserved: dict[int, float]) -> tuple[list[int], list[list[str | None]]]:
        """The highest groups by `sort` and then by size or, by a period alone, the latest."""
        spec, count, tally = self._spec, len(self._groups), self._tally
        tally.reserve(count)
        if len(spec.by) == 1 and self._periods.keys:
            chosen = list(range(count))[-spec.limit :]
            return chosen, self._groups.keys(chosen)
        figure = np.nan_to_num(sum(map(tally.figure, _RANKS[spec.sort])), nan=-1)[:count]
        size = np.nan_to_num(tally.figure("slot_time"))[:count]
        size[list(reserved)] = list(reserved.values())
        figure, size = figure.round(3), size.round(3)
        best = np.arange(count)
        if count > spec.limit:
            best = np.flatnonzero(figure >= np.partition(figure, -spec.limit)[-spec.limit])
        chosen = best[np.lexsort((-size[best], -figure[best]))][: spec.limit + _MOST_TIES].tolist()
        ranked = sorted(
            zip(chosen, self._groups.keys(chosen), strict=True),
            key=lambda row: (-figure[row[0]], -size[row[0]], [key or "" for key in row[1]]),
        )[: spec.limit]
        return [number for number, _ in ranked], [keys for _, keys in ranked]

    def _dated(self, items: list[Consumption]) -> list[Consumption]:
        by, (keys, edges) = self._spec.by, self._periods
        side, places = by[0] not in PERIODS, {key: place for place, key in enumerate(keys)}
        for item in items:
            place = places[item.keys[side] or ""]
            item.start, item.end = edges[place : place + 2]
            if self._utilisation and len(by) == 1:
                item.utilisation = self._utilisation.of(slice(place, place + 1))
        return sorted(items, key=lambda item: item.start or 0)


def _with_reserved(group: Consumption, seconds: float | None, is_floor: bool) -> Consumption:
    marks = (RESERVED,) if is_floor and seconds is not None else ()
    return replace(group, reserved_slot_time=seconds, floors=(*group.floors, *marks))
