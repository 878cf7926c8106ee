"""Works out a saved run's times from whichever of them the file has.

A time of day can be either of two instants when the clocks go back. Elapsed and the order of the
times then tell which. Elapsed leaves out suspensions, and does not depend on the zone.
"""

import itertools
from datetime import datetime, tzinfo
from typing import NamedTuple

from drmon_agents.systems.slurm.parse import values

#: The length of `2026-03-02T14:00:00`. A shorter time has lost its seconds.
_WHOLE = 19


class Times(NamedTuple):
    submit: int | None
    start: int | None
    end: int | None
    suspended: int | None


class Clock:
    def __init__(self, zone: tzinfo | None) -> None:
        self._zone = zone
        #: By the text up to the minute, the instants at which that minute began.
        self._minutes: dict[str, tuple[int, ...]] = {}
        #: Runs whose length is known but not their hour, and whose End does not fit Elapsed.
        self.ambiguous = self.misfits = 0

    def instants(self, column: str, text: str) -> tuple[int, ...]:
        """None, one or two, in order. Raises ValueError."""
        # Cached, because applying a zone's rules is slow.
        if (
            (starts := self._minutes.get(text[:17]))
            and len(text) == _WHOLE
            and text[17:].isdecimal()
        ):
            second = int(text[17:])
            return (starts[0] + second,) if len(starts) == 1 else tuple(s + second for s in starts)
        if text in values.SENTINELS:
            return ()
        if len(text) in (9, 10) and (seconds := values.number(text)):
            return (seconds,)
        try:
            given = datetime.fromisoformat(text if len(text) >= _WHOLE else "")
            given = given if given.tzinfo else given.replace(tzinfo=self._zone)
            found = tuple(sorted({int(given.replace(fold=fold).timestamp()) for fold in (0, 1)}))
        except (ValueError, OverflowError, OSError):
            raise ValueError(
                f"{column} is {text[:40]!r}, not a time such as 2026-03-02T14:00:00 or Unix seconds"
            ) from None
        if found[0] <= 86400:
            return ()
        if len(text) == _WHOLE and text[16] == ":":
            if len(self._minutes) > 100_000:
                self._minutes.clear()
            self._minutes[text[:17]] = tuple(each - given.second for each in found)
        return found

    def of_ended(
        self,
        submit: str,
        start: str | None,
        end: str | None,
        elapsed: int | None,
        paused: int | None,
    ) -> Times:
        """None stands for a column that the file lacks. Raises ValueError."""
        starts = self.instants("Start", start) if start else ()
        ends = self.instants("End", end) if end else ()
        length = None if elapsed is None else elapsed + (paused or 0)
        if end is None and length is not None:
            ends = tuple(each + length for each in starts)
        elif start is None and length is not None:
            starts = tuple(each - length for each in ends)
        submits = self.instants("Submit", submit)
        if len(submits) < 2 and len(starts) < 2 and len(ends) < 2:
            first, begin, stop = (each[0] if each else None for each in (submits, starts, ends))
        else:
            first, begin, stop = self._choose(submits, starts, ends, length)
        if begin is None or stop is None:
            return Times(first, begin, stop, paused)
        if elapsed is None and stop < begin:
            raise ValueError("End is before Start; give the cluster's time zone")
        if elapsed is None or stop - begin == length or (paused or 0) > max(0, stop - begin):
            # During a suspension, Suspended holds a timestamp, which spoils Elapsed too.
            return Times(first, begin, stop, paused if elapsed is None else paused or 0)
        if paused is None and stop - begin > elapsed:
            return Times(first, begin, stop, stop - begin - elapsed)
        self.misfits += 1
        return Times(first, begin, begin + elapsed + (paused or 0), paused or 0)

    def _choose(
        self,
        submits: tuple[int, ...],
        starts: tuple[int, ...],
        ends: tuple[int, ...],
        length: int | None,
    ) -> tuple[int | None, int | None, int | None]:
        def misfit(times: tuple[int | None, ...]) -> tuple[bool, bool, int]:
            _, start, end = times
            known = [each for each in times if each is not None]
            spare = 0 if start is None or end is None else end - start - (length or 0)
            return spare < 0, known != sorted(known), 0 if length is None else abs(spare)

        ways = list(itertools.product(submits or [None], starts or [None], ends or [None]))
        least = min(map(misfit, ways))
        best = [way for way in ways if misfit(way) == least]
        if len({end - start for _, start, end in best if start and end}) > 1:
            raise ValueError(
                "the job's length is ambiguous, since daylight saving repeats that hour; "
                "add the column Elapsed, or save with SLURM_TIME_FORMAT=%s"
            )
        self.ambiguous += len(best) > 1
        return best[0]
