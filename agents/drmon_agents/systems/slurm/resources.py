"""Keeps the occurrences of a repeating reservation apart: it keeps its name and moves its dates."""

from collections.abc import Mapping

from drmon_agents.delivery.saved_state import SavedState, json_codec
from drmon_schemas.enums import ReservationState
from drmon_schemas.reports import Report, ReservationGone
from drmon_schemas.resources import ReservationInfo

#: Start and end, by name.
_Dates = dict[str, tuple[float | None, float | None]]


class OccurrenceTracker:
    def __init__(self, saved: SavedState) -> None:
        self._dates = saved.value("slurm-reservations", json_codec(_Dates))

    def update(self, reservations: Mapping[str, ReservationInfo], now: float) -> list[Report]:
        """The ends of the occurrences that have been replaced."""
        before = self._dates.get() or {}
        ended: list[Report] = []
        for name, new in reservations.items():
            start, end = before.get(name, (None, None))
            # One that is postponed before it has begun is still the same one.
            if start and end and start <= now and end <= (new.reserved_start_time or 0):
                expired = end <= now and "repeats" in new.drms_specific
                state = ReservationState.EXPIRED if expired else ReservationState.ENDED
                ended.append(ReservationGone(name, state, finish_time=end if expired else None))
        dates = {n: (r.reserved_start_time, r.reserved_end_time) for n, r in reservations.items()}
        self._dates.put(dates or None)
        return ended
