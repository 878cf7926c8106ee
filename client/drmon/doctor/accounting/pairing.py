"""Finds which of the books' jobs, or attempts, is which of drmon's, by their times."""

import bisect
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from drmon_schemas.history import Span

Booked = TypeVar("Booked")
Stored = TypeVar("Stored")

#: Seconds by which two times may differ. The daemon corrects no smaller offset of a host's clock.
CLOCK_TOLERANCE = 5.0
#: A job that runs on a timetable has one id thousands of times, so only this many are tried.
_NEIGHBOURS = 4


class Pairing(NamedTuple, Generic[Booked, Stored]):
    pairs: list[tuple[Booked, Stored]]
    only_booked: list[Booked]
    only_stored: list[Stored]
    #: Further ones of drmon's, in the time of a booked one that is in `pairs`.
    doubles: list[tuple[Booked, Stored]]


def pair(
    booked: Sequence[Booked],
    booked_span: Callable[[Booked], Span],
    stored: Sequence[Stored],
    stored_span: Callable[[Stored], Span],
) -> Pairing[Booked, Stored]:
    """Pairs those whose times overlap, the nearest first. Each list is in order of the ends."""
    booked = sorted(booked, key=lambda each: booked_span(each)[1])
    stored = sorted(stored, key=lambda each: stored_span(each)[1])
    spans = list(map(booked_span, booked))
    candidates = []
    for right, (begin, end) in enumerate(map(stored_span, stored)):
        middle = bisect.bisect(spans, end, key=lambda span: span[1])
        for left in range(max(0, middle - _NEIGHBOURS), min(len(spans), middle + _NEIGHBOURS)):
            first, last = spans[left]
            if (overlap := min(end, last) - max(begin, first)) >= -CLOCK_TOLERANCE:
                distance = abs(begin - first) + abs(end - last)
                repeats = overlap > CLOCK_TOLERANCE or distance <= CLOCK_TOLERANCE
                candidates.append((distance, left, right, repeats))
    candidates.sort()
    partners: dict[int, int] = {}
    taken: set[int] = set()
    for _, left, right, _ in candidates:
        if left not in partners and right not in taken:
            partners[left] = right
            taken.add(right)
    doubles = {
        right: left
        for _, left, right, repeats in candidates[::-1]
        if repeats and right not in taken
    }
    return Pairing(
        [(booked[left], stored[right]) for left, right in sorted(partners.items())],
        [each for left, each in enumerate(booked) if left not in partners],
        [each for right, each in enumerate(stored) if right not in taken and right not in doubles],
        [(booked[left], stored[right]) for right, left in sorted(doubles.items())],
    )
