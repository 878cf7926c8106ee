"""The slot time that reservations set aside in a range, and that their jobs held."""

import sqlite3
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from drmon_daemon.report.pieces import Clipped
from drmon_daemon.storage.reader import Reader
from drmon_schemas.codec import decode
from drmon_schemas.resources import ReservationInfo

RESERVED = "reservedSlotTime"


def counted_period(info: ReservationInfo) -> tuple[float, float]:
    """The start and the end of the time that a reservation's slot times cover."""
    end = info.update_time or 0
    return info.counted_since or end, min(end, info.reserved_end_time or end)


def reserved_times(
    db: sqlite3.Connection, present: list[ReservationInfo], since: float, until: float
) -> tuple[dict[str, float], set[str]]:
    """Slot seconds by reservation, and the reservations whose figure is a floor or missing."""
    query = "SELECT body FROM past_reservations WHERE ended_at >= ?"
    past = (decode(body, ReservationInfo) for (body,) in db.execute(query, [since]))
    totals: dict[str, float] = defaultdict(float)
    uncounted, floors = set(), set()
    for info in (*present, *past):
        start, stop = counted_period(info)
        if start > max(since, info.reserved_start_time or start):
            uncounted.add(info.reservation_id)
        if RESERVED in info.floors and start < until:
            floors.add(info.reservation_id)
        inside = min(stop, until) - max(start, since)
        if inside > 0 and info.reserved_slot_time and not info.maintenance:
            part = info.reserved_slot_time * inside / (stop - start)
            totals[info.reservation_id] += round(part, 3)
    counted = {key: seconds for key, seconds in totals.items() if key not in uncounted}
    return counted, floors | uncounted


def used_times(reader: Reader, infos: Sequence[ReservationInfo]) -> list[float]:
    """The slot seconds that each reservation's jobs held while it was counted."""
    spans, totals = list(map(counted_period, infos)), [0.0] * len(infos)
    for block in reader.blocks(reader.bounds()):
        for index, (since, until) in enumerate(spans):
            if block.bounds.latest < since or block.bounds.earliest > until:
                continue
            if (own := block.texts("reservation").among([infos[index].reservation_id])) is not None:
                rows = np.flatnonzero(own & (block.numbers("start") < until))
                clipped = Clipped(block, rows, np.full(len(rows), since), np.full(len(rows), until))
                totals[index] += float(np.nansum(clipped.slot_time))
    return totals
