"""Puts a report together from the store, on a reader's thread."""

import sqlite3
from collections import defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from drmon_daemon.report.suggestions import suggestions
from drmon_daemon.report.sums import no_jobs, sums
from drmon_daemon.state.bounds import known_sum
from drmon_schemas.codec import decode, encode
from drmon_schemas.consumption import Consumption, Gap, Grouping, Ranking, UsageReport
from drmon_schemas.directives import DirectiveForm
from drmon_schemas.resources import ReservationInfo

MOST_GAPS = 100
_RESERVED = "reservedSlotTime"

_RANKS: dict[Ranking, tuple[str, ...]] = {
    "slots": ("slot_time",),
    "cpu": ("cpu_time",),
    "gpus": ("gpu_time",),
    "idle-slots": ("idle_slot_time",),
    "idle-gpus": ("idle_gpu_time",),
    "memory": ("unused_memory_time",),
    "time": ("unused_wallclock_time",),
    "defaults": ("inherited_limit_jobs", "default_limit_jobs"),
}


class Order(NamedTuple):
    """What is asked for, and what only the daemon's memory knows."""

    since: float
    until: float
    by: Grouping
    sort: Ranking
    limit: int
    owner: str | None
    forms: list[DirectiveForm]
    reservations: list[ReservationInfo]
    gaps: list[Gap]
    #: Only this user's own jobs, and those of these accounts or projects.
    leader: tuple[str, frozenset[str]] | None = None


def compile_report(db: sqlite3.Connection, order: Order) -> UsageReport:
    bounds = {"since": order.since, "until": order.until, "owner": order.owner}
    leader, accounts = order.leader or (None, ())
    bounds |= {"leader": leader, "accounts": encode(sorted(accounts)).decode()}
    # One transaction, so that the total is that of the groups.
    db.execute("BEGIN")
    try:
        items = sums(db, order.by, bounds)
        total = next(iter(sums(db, "NULL", bounds)), no_jobs(None))
        if order.by == "reservation" and order.owner is None and leader is None:
            reserved, short = _reserved(db, order)
            rows = {key: no_jobs(key) for key in reserved} | {i.key: i for i in items}
            items = [
                _with_reserved(rows[key], reserved.get(key or ""), key in short) for key in rows
            ]
            total = _with_reserved(total, sum(reserved.values()) or None, bool(short))
        suggested, gaps = suggestions(db, bounds, order.forms), _gaps(db, order)
    finally:
        db.rollback()

    def rank(item: Consumption) -> tuple[bool, float, float, str]:
        figure = known_sum([getattr(item, name) for name in _RANKS[order.sort]])
        size = item.reserved_slot_time or item.slot_time or 0
        return figure is None, -(figure or 0), -size, item.key or ""

    return UsageReport(
        since=order.since,
        until=order.until,
        by=order.by,
        sort=order.sort,
        items=sorted(items, key=rank)[: order.limit],
        omitted=max(0, len(items) - order.limit),
        total=total,
        gaps=gaps,
        suggestions=suggested,
    )


def counted_period(info: ReservationInfo) -> tuple[float, float]:
    """The start and the end of the time that a reservation's slot times cover."""
    end = info.update_time or 0
    return info.counted_since or end, min(end, info.reserved_end_time or end)


def _with_reserved(group: Consumption, seconds: float | None, is_floor: bool) -> Consumption:
    marks = (_RESERVED,) if is_floor and seconds is not None else ()
    return replace(group, reserved_slot_time=seconds, floors=(*group.floors, *marks))


def _reserved(db: sqlite3.Connection, order: Order) -> tuple[dict[str, float], set[str]]:
    """Slot seconds by reservation, and those whose figure is a floor or is missing."""
    query = "SELECT body FROM past_reservations WHERE ended_at >= ?"
    past = (decode(body, ReservationInfo) for (body,) in db.execute(query, [order.since]))
    totals: dict[str, float] = defaultdict(float)
    uncounted, short = set(), set()
    for info in (*order.reservations, *past):
        start, stop = counted_period(info)
        if start > max(order.since, info.reserved_start_time or start):
            uncounted.add(info.reservation_id)
        if _RESERVED in info.floors and start < order.until:
            short.add(info.reservation_id)
        inside = min(stop, order.until) - max(start, order.since)
        if inside > 0 and info.reserved_slot_time and not info.maintenance:
            part = info.reserved_slot_time * inside / (stop - start)
            totals[info.reservation_id] += round(part, 3)
    counted = {key: seconds for key, seconds in totals.items() if key not in uncounted}
    return counted, short | uncounted


def _gaps(db: sqlite3.Connection, order: Order) -> list[Gap]:
    query = "SELECT * FROM gaps WHERE stop >= ? AND start < ?"
    saved = db.execute(query, [order.since, order.until])
    clipped = [
        Gap(start=max(gap.start, order.since), end=min(gap.end, order.until), cause=gap.cause)
        for gap in (*order.gaps, *(Gap(start=s, end=e, cause=why) for s, e, why in saved))
        if gap.end >= order.since and gap.start < order.until
    ]
    clipped.sort(key=lambda gap: gap.start - gap.end)
    shown, rest = clipped[:MOST_GAPS], clipped[MOST_GAPS:]
    if rest:
        start, end = min(gap.start for gap in rest), max(gap.end for gap in rest)
        shown.append(Gap(start=start, end=end, cause=f"{len(rest)} shorter gaps lie in this time"))
    return sorted(shown, key=lambda gap: gap.start)
