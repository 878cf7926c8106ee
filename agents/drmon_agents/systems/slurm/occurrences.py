"""Keeps the occurrences of a repeating reservation apart: it keeps its name and moves its dates."""

from collections.abc import Mapping

import msgspec

from drmon_schemas.enums import ReservationState
from drmon_schemas.reports import Report, ReservationGone
from drmon_schemas.resources import ReservationInfo

_NOTE = "slurm-reservations"

#: Start and end, by name.
_Dates = dict[str, tuple[float | None, float | None]]


class Occurrences:
    def __init__(self) -> None:
        self._dates: _Dates = {}

    def resume(self, notes: Mapping[str, bytes]) -> None:
        self._dates = msgspec.json.decode(notes.get(_NOTE, b"{}"), type=_Dates)

    def update(
        self, reservations: Mapping[str, ReservationInfo], now: float
    ) -> tuple[list[Report], dict[str, bytes]]:
        """The ends of the occurrences that have been replaced, and the notes to commit."""
        ended: list[Report] = []
        for name, new in reservations.items():
            start, end = self._dates.get(name, (None, None))
            # One that is postponed before it has begun is still the same one.
            if start and end and start <= now and end <= (new.reserved_start_time or 0):
                expired = end <= now and "repeats" in new.drms_specific
                state = ReservationState.EXPIRED if expired else ReservationState.ENDED
                ended.append(ReservationGone(name, state, finish_time=end if expired else None))
        dates = {n: (r.reserved_start_time, r.reserved_end_time) for n, r in reservations.items()}
        notes = {} if dates == self._dates else {_NOTE: msgspec.json.encode(dates)}
        self._dates = dates
        return ended, notes
