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

MAX_GAPS = 100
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


class ReportSpec(NamedTuple):
    """The caller's query, and the facts that are only in the daemon's memory."""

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


def compile_report(db: sqlite3.Connection, spec: ReportSpec) -> UsageReport:
    params = {"since": spec.since, "until": spec.until, "owner": spec.owner}
    leader, accounts = spec.leader or (None, ())
    params |= {"leader": leader, "accounts": encode(sorted(accounts)).decode()}
    # One transaction, so that the total matches the groups.
    db.execute("BEGIN")
    try:
        items = sums(db, spec.by, params)
        total = next(iter(sums(db, "NULL", params)), no_jobs(None))
        if spec.by == "reservation" and spec.owner is None and leader is None:
            reserved, floors = _reserved(db, spec)
            rows = {key: no_jobs(key) for key in reserved} | {i.key: i for i in items}
            items = [_with_reserved(rows[k], reserved.get(k or ""), k in floors) for k in rows]
            total = _with_reserved(total, sum(reserved.values()) or None, bool(floors))
        suggested, gaps = suggestions(db, params, spec.forms), _gaps(db, spec)
    finally:
        db.rollback()

    def rank(item: Consumption) -> tuple[bool, float, float, str]:
        figure = known_sum([getattr(item, name) for name in _RANKS[spec.sort]])
        size = item.reserved_slot_time or item.slot_time or 0
        return figure is None, -(figure or 0), -size, item.key or ""

    return UsageReport(
        since=spec.since,
        until=spec.until,
        by=spec.by,
        sort=spec.sort,
        items=sorted(items, key=rank)[: spec.limit],
        omitted=max(0, len(items) - spec.limit),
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


def _reserved(db: sqlite3.Connection, spec: ReportSpec) -> tuple[dict[str, float], set[str]]:
    """Slot seconds by reservation, and the reservations whose figure is a floor or missing."""
    query = "SELECT body FROM past_reservations WHERE ended_at >= ?"
    past = (decode(body, ReservationInfo) for (body,) in db.execute(query, [spec.since]))
    totals: dict[str, float] = defaultdict(float)
    uncounted, floors = set(), set()
    for info in (*spec.reservations, *past):
        start, stop = counted_period(info)
        if start > max(spec.since, info.reserved_start_time or start):
            uncounted.add(info.reservation_id)
        if _RESERVED in info.floors and start < spec.until:
            floors.add(info.reservation_id)
        inside = min(stop, spec.until) - max(start, spec.since)
        if inside > 0 and info.reserved_slot_time and not info.maintenance:
            part = info.reserved_slot_time * inside / (stop - start)
            totals[info.reservation_id] += round(part, 3)
    counted = {key: seconds for key, seconds in totals.items() if key not in uncounted}
    return counted, floors | uncounted


def _gaps(db: sqlite3.Connection, spec: ReportSpec) -> list[Gap]:
    query = "SELECT * FROM gaps WHERE stop >= ? AND start < ?"
    saved = db.execute(query, [spec.since, spec.until])
    clipped = [
        Gap(start=max(gap.start, spec.since), end=min(gap.end, spec.until), cause=gap.cause)
        for gap in (*spec.gaps, *(Gap(start=s, end=e, cause=why) for s, e, why in saved))
        if gap.end >= spec.since and gap.start < spec.until
    ]
    clipped.sort(key=lambda gap: gap.start - gap.end)
    shown, rest = clipped[:MAX_GAPS], clipped[MAX_GAPS:]
    if rest:
        start, end = min(gap.start for gap in rest), max(gap.end for gap in rest)
        shown.append(Gap(start=start, end=end, cause=f"{len(rest)} shorter gaps lie in this time"))
    return sorted(shown, key=lambda gap: gap.start)
