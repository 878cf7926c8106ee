"""Sets the slot time that jobs held against the capacity, for the times in which that is known."""

import sqlite3

import numpy as np

from drmon_daemon.report.pieces import Pieces
from drmon_daemon.state.capacity import LONGEST_ROW, LONGEST_STEP
from drmon_daemon.state.model import Capacity
from drmon_daemon.storage.columns import Mask, Numbers
from drmon_schemas.consumption import Utilisation


class UtilisationTally:
    def __init__(self, db: sqlite3.Connection, edges: Numbers, latest: Capacity | None) -> None:
        """`latest` is the row that has yet to be saved."""
        query = (
            "SELECT start, stop, slots, down, drained, reserved FROM capacity"
            " WHERE stop BETWEEN ? AND ? ORDER BY stop"
        )
        rows = db.execute(query, [edges[0], edges[-1] + LONGEST_ROW + LONGEST_STEP]).fetchall()
        if latest and not (rows and rows[-1][1] > latest.start):
            rows.append(latest)
        start, stop, *amounts = np.array(rows, float).reshape(-1, len(Capacity._fields)).T
        # After the clock has stepped back, rows overlap, and the later one loses its first part.
        begin = np.maximum(start, np.append(0, stop[:-1]))
        kept = (stop - begin) / (stop - start)
        self._times = np.column_stack([begin, stop]).reshape(-1)
        self._known, *totals = (_running(each * kept) for each in (stop - start, *amounts))
        self._parts = [np.diff(self._by(edges, total)) for total in (self._known, *totals)]
        self._used = np.zeros(len(edges) - 1)

    def _by(self, times: Numbers, running: Numbers) -> Numbers:
        return np.interp(times, self._times, running) if running.size else np.zeros(len(times))

    def add(self, pieces: Pieces, counts: Mask) -> None:
        """`counts` is false for the pieces that take none of the capacity."""
        if not (self._known.size and pieces.held.size):
            return
        start, stop = pieces.start, pieces.start + pieces.held
        # Only the rows around the pieces, since `interp` first visits all that it is given.
        first, last = np.searchsorted(self._times, [start.min(), stop.max()])
        near = slice(max(0, first - 1), last + 1)
        before, after = (np.interp(t, self._times[near], self._known[near]) for t in (start, stop))
        rate = pieces.figures["slot_time"] / np.where(pieces.held > 0, pieces.held, np.nan)
        used = np.where(counts & (rate == rate), rate * (after - before), 0)
        np.add.at(self._used, pieces.periods, used)

    def of(self, periods: slice) -> Utilisation | None:
        known, slots, down, drained, reserved, used = (
            round(float(part[periods].sum()), 3) for part in (*self._parts, self._used)
        )
        if not known:
            return None
        return Utilisation(
            known_time=known,
            capacity_slot_time=slots,
            used_slot_time=used,
            down_slot_time=down,
            drained_slot_time=drained,
            reserved_slot_time=reserved,
            free_slot_time=round(max(0.0, slots - used - down - drained - reserved), 3),
        )


def _running(amounts: Numbers) -> Numbers:
    """The sum so far, at the start and at the end of each row."""
    sums = np.append(0, amounts.cumsum())
    return np.column_stack([sums[:-1], sums[1:]]).reshape(-1)
