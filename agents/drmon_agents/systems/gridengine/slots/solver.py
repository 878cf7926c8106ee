"""The largest whole number of jobs that fits under overlapping limits.

Quota sets may overlap in any pattern, so neither a greedy fill nor a network flow is exact. This
is branch and bound over a linear programme, in exact arithmetic.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

_TOTAL = -1


class Bound(NamedTuple):
    """The variables `members` add up to at most `most`."""

    members: frozenset[int]
    most: int
    #: If given, the bound holds only while one of these variables is above 0.
    guarded: frozenset[int] | None = None


class OverBudgetError(Exception):
    """The problem takes more steps than were allowed."""


class Budget:
    """Counted in steps, not seconds, so that the same problem always has the same outcome."""

    def __init__(self, steps: int) -> None:
        self._left = steps

    def spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            raise OverBudgetError


def largest_total(size: int, bounds: Sequence[Bound], budget: Budget) -> int:
    """The largest sum of `size` whole numbers. Each must be in at least one unguarded bound."""
    best = _greedy(size, bounds, budget)
    firm = [bound for bound in bounds if bound.guarded is None]
    if any(bound.most == best and len(bound.members) == size for bound in firm):
        return best
    branches = [([0] * size, firm)]
    while branches:
        floors, rows = branches.pop()
        point = _relaxed(floors, rows, budget)
        if point is None or math.floor(sum(point)) <= best:
            continue
        if broken := next((bound for bound in bounds if _breaks(point, bound)), None):
            branches.append((floors, [*rows, Bound(broken.guarded or frozenset(), 0)]))
            branches.append((floors, [*rows, Bound(broken.members, broken.most)]))
            continue
        whole = [math.floor(value) for value in point]
        best = max(best, sum(whole))
        if best < math.floor(sum(point)):
            split = next(i for i, value in enumerate(point) if value != whole[i])
            branches.append((floors, [*rows, Bound(frozenset({split}), whole[split])]))
            branches.append(([*floors[:split], whole[split] + 1, *floors[split + 1 :]], rows))
    return best


def _greedy(size: int, bounds: Sequence[Bound], budget: Budget) -> int:
    """A feasible total. Where many users share a host, it is usually the largest already."""
    budget.spend(size * len(bounds) // 32)
    room, total = [bound.most for bound in bounds], 0
    for variable in range(size):
        own = [index for index, bound in enumerate(bounds) if variable in bound.members]
        taken = min(room[index] for index in own)
        total += taken
        for index in own:
            room[index] -= taken
    return total


def _breaks(point: Sequence[Fraction], bound: Bound) -> bool:
    running = any(point[i] for i in bound.guarded or ())
    return running and sum(point[i] for i in bound.members) > bound.most


def _relaxed(floors: list[int], bounds: list[Bound], budget: Budget) -> list[Fraction] | None:
    """Solves the relaxation by the simplex method; None if the floors break a bound."""
    size, one = len(floors), Fraction(1)
    rows = []
    for slack, bound in enumerate(bounds, size):
        room = bound.most - sum(floors[i] for i in bound.members)
        if room < 0:
            return None
        rows.append(dict.fromkeys((*bound.members, slack), one) | {_TOTAL: Fraction(room)})
    budget.spend(sum(map(len, rows)))
    basis = list(range(size, size + len(rows)))
    gains = dict.fromkeys(range(size), one)
    # Always the lowest index (Bland's rule): ties are the usual case here, and could cycle.
    while rising := [i for i, gain in gains.items() if gain > 0 and i != _TOTAL]:
        column = min(rising)
        *_, chosen = min(
            (row.get(_TOTAL, 0) / row[column], basis[index], index)
            for index, row in enumerate(rows)
            if row.get(column, 0) > 0
        )
        pivot = rows[chosen] = {i: v / rows[chosen][column] for i, v in rows[chosen].items()}
        basis[chosen] = column
        budget.spend(len(rows))
        for row in (*rows, gains):
            if row is not pivot and (factor := row.get(column)):
                budget.spend(len(pivot))
                for i, value in pivot.items():
                    if rest := row.pop(i, 0) - factor * value:
                        row[i] = rest
    above = {i: row.get(_TOTAL, 0) for i, row in zip(basis, rows, strict=True)}
    return [Fraction(floor + above.get(i, 0)) for i, floor in enumerate(floors)]
