"""Finds the lower bounds that a condition puts on a queue's limits.

A condition is treated as alternatives, each a set of comparisons that hold together. A limit gets a
cap only if every alternative bounds it from below. The cap is the largest of those bounds, since
the job may run under any alternative.
"""

import bisect
import math

from msgspec import Struct
from msgspec.structs import replace

from drmon.caps.attributes import LIMIT_WORDS, LIMITS, RATING
from drmon.caps.errors import CapsError, MissingRatingError
from drmon.caps.evaluation import Evaluator
from drmon.caps.operators import COMPARISONS, IDENTITIES, ROUNDINGS, TYPE_TESTS, Special, truth
from drmon.caps.tree import DEPTH_LIMIT, Constant, Node, Operation, Span, Target, walk
from drmon_schemas.directives import LimitName

_NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_NEGATED |= {"=?=": "=!=", "=!=": "=?="}
_LOGICAL = {*COMPARISONS, *IDENTITIES, "&&", "||", "!"}
_NUMERIC = {"+", "-", "*", "/", "real", *ROUNDINGS}
#: 2 to this power is above any limit, in any of GLUE's units.
_SEARCH_BITS = 41


class Bound(Struct, frozen=True):
    #: Seconds or bytes. Infinite for a bound that could not be worked out.
    largest: float
    #: Whether every alternative has a bound on this limit.
    in_every_branch: bool
    #: The comparison that `largest` comes from.
    span: Span


Bounds = dict[LimitName, Bound]


class Analysis:
    """Collects bounds, and the reasons for ignoring others. `slots` is None if unknown."""

    def __init__(self, evaluator: Evaluator, slots: int | None) -> None:
        self._evaluator, self._slots = evaluator, slots
        #: An ordered set of (text, reason).
        self.ignored: dict[tuple[str, str], None] = {}

    def ignore(self, text: Span | str, reason: str) -> None:
        self.ignored[str(text), reason] = None

    def bounds(self, node: Node, wanted: bool = True, depth: int = 0) -> Bounds | None:
        """The bounds under which a reduced expression equals `wanted`, or None if it never does."""
        self._evaluator.count_steps()
        if depth > DEPTH_LIMIT:
            raise CapsError(f"the conditions are nested more than {DEPTH_LIMIT} deep")
        depth += 1
        match node:
            case Constant(span, value):
                if (outcome := truth(value)) is wanted:
                    return {}
                if isinstance(outcome, Special):
                    self.ignore(span, f"its value is {outcome.name.lower()}, so it never holds")
                return None
            case Operation(_, "!", (inner,)):
                return self.bounds(inner, not wanted, depth)
            case Operation(_, "&&" | "||" as operator, operands):
                parts = [self.bounds(operand, wanted, depth) for operand in operands]
                return _all(parts) if (operator == "&&") == wanted else _any(parts)
            case Operation(_, "?", (condition, yes, no)):
                return self._conditional(condition, yes, no, wanted, depth)
            case Operation(_, operator, (_, _)) if operator in _NEGATED:
                return self._comparison(node, wanted, depth)
        return self._unsupported(node)

    def _conditional(
        self, condition: Node, yes: Node, no: Node, wanted: bool, depth: int
    ) -> Bounds | None:
        def branch(case: bool, then: Node) -> Bounds | None:
            return _all([self.bounds(condition, case, depth), self.bounds(then, wanted, depth)])

        return _any([branch(True, yes), branch(False, no)])

    def _comparison(self, node: Operation, wanted: bool, depth: int) -> Bounds | None:
        size = sum(1 for _ in walk(node))
        self._evaluator.count_steps(size)
        sign = node.operator if wanted else _NEGATED[node.operator]
        for side, other in (node.operands, node.operands[::-1]):
            match side, other:
                # `=!=` is unsupported: it also holds for values that are neither true nor false.
                case Operation(_, inner), Constant(_, bool(value)) if inner in _LOGICAL:
                    if sign in ("==", "!=", "=?="):
                        return self.bounds(side, value == (sign != "!="), depth)
                    return self._unsupported(node)
                case Target(_, key), Constant(_, str()) if key in LIMITS and sign in COMPARISONS:
                    self.ignore(node.span, "it compares a number with a string, so it never holds")
                    return None
        if node.operator in COMPARISONS and (choice := _conditional_within(node)):
            condition, *branches = choice.operands
            yes, no = (self._evaluator.reduce(_substitute(node, choice, b), None) for b in branches)
            return self._conditional(condition, yes, no, wanted, depth)
        named = _targets(node)
        keys = [key for key in named if key in LIMITS]
        if not keys:
            return self._unsupported(node)
        self._evaluator.count_steps(size * len(keys))
        return _all([self._bound(node, sign, key, named) for key in keys])

    def _bound(self, node: Operation, sign: str, key: str, named: dict[str, Target]) -> Bounds:
        limit, unit, per_slot = LIMITS[key]
        word = LIMIT_WORDS[limit]
        more, less = node.operands[:: -1 if sign in ("<", "<=") else 1]
        direction = _slope(Operation(node.span, "-", (more, less)), key)
        if sign in ("==", "=?=") and direction == -1:
            more, less, direction = less, more, 1
        if sign in ("!=", "=!=") and direction:
            return self._no_bound(node, f"ruling out one value puts no cap on {word}")
        if direction == -1:
            return self._no_bound(node, f"an upper bound on {word} is no cap")
        match more, less:
            case Target(), Constant(_, Special() | str()):
                return self._no_bound(node, f"it asks for no amount of {word}")
            # A queue with no limit publishes 0, and suits any job.
            case Target(), Constant(_, 0) if sign in ("==", "=?="):
                return {limit: Bound(0, True, node.span)}
        unknown = {name: target for name, target in named.items() if name != key}
        if list(unknown) == [RATING.lower()]:
            raise MissingRatingError(
                f"the {word} cap depends on {RATING}, the machine's speed; "
                "give --si00, --hs06, --hepscore23, --machine or --queue"
            )
        if unknown:
            names = ", ".join(str(target.span) for target in list(unknown.values())[:3])
            return self._unsolved(node, limit, f"it depends on {names}")
        strict = sign in ("<", ">")
        bound = _solve_lower_bound(self._evaluator, more, less, strict, key) if direction else None
        if bound is None:
            return self._unsolved(node, limit, "drmon cannot solve it")
        if bound <= 0:
            return self._no_bound(node, f"any amount of {word} meets it")
        if per_slot:
            if self._slots is None:
                return self._unsolved(node, limit, "it is for each slot, and --slots is not given")
            unit *= self._slots
        return {limit: Bound(min(bound * unit, 1e300), True, node.span)}

    def _no_bound(self, node: Node, reason: str) -> Bounds:
        self.ignore(node.span, reason)
        return {}

    def _unsolved(self, node: Node, limit: LimitName, why: str) -> Bounds:
        """Rule out a cap on this limit, since the unsolved bound may exceed all the others."""
        self.ignore(node.span, f"{why}, so there is no {LIMIT_WORDS[limit]} cap")
        return {limit: Bound(math.inf, False, node.span)}

    def _unsupported(self, node: Node) -> Bounds:
        self._evaluator.count_steps(sum(1 for _ in walk(node)))
        limits = [LIMITS[key].limit for key in _targets(node) if key in LIMITS]
        match node:
            case Operation(_, name, (Target(),)) if name in TYPE_TESTS:
                limits = []
        if not limits:
            return self._no_bound(node, "it names no GLUE limit on time or memory")
        return _merged([self._unsolved(node, limit, "drmon cannot solve it") for limit in limits])


def _all(parts: list[Bounds | None]) -> Bounds | None:
    possible = [part for part in parts if part is not None]
    return _merged(possible) if len(possible) == len(parts) else None


def _any(parts: list[Bounds | None]) -> Bounds | None:
    if not (possible := [part for part in parts if part is not None]):
        return None
    merged = _merged(possible)
    for limit, bound in merged.items():
        everywhere = all(limit in part and part[limit].in_every_branch for part in possible)
        merged[limit] = replace(bound, in_every_branch=everywhere)
    return merged


def _merged(parts: list[Bounds]) -> Bounds:
    """Combine the bounds of conditions that all hold."""
    merged: Bounds = {}
    for part in parts:
        for limit, bound in part.items():
            before = merged.get(limit, bound)
            larger = bound if bound.largest > before.largest else before
            everywhere = bound.in_every_branch or before.in_every_branch
            merged[limit] = replace(larger, in_every_branch=everywhere)
    return merged


def _conditional_within(node: Operation) -> Operation | None:
    """A conditional among the node's terms, found by descending only through arithmetic."""
    pending = list(node.operands)
    while pending:
        if isinstance(term := pending.pop(), Operation):
            if term.operator == "?":
                return term
            if term.operator in _NUMERIC:
                pending += term.operands
    return None


def _substitute(node: Node, old: Node, new: Node) -> Node:
    if node is old:
        return new
    if isinstance(node, Operation):
        return replace(node, operands=tuple([_substitute(o, old, new) for o in node.operands]))
    return node


def _slope(node: Node, key: str) -> int | None:
    """The direction in which the expression moves as the attribute `key` grows.

    1 if it never falls, -1 if it never rises, 0 if it does not use the attribute, and None if that
    is unknown.
    """
    if not isinstance(node, Operation):
        return int(isinstance(node, Target) and node.key == key)
    slopes = [_slope(operand, key) for operand in node.operands]
    known = [each for each in slopes if each is not None]
    if len(known) < len(slopes):
        return None
    if not any(known):
        return 0
    match node.operator, *node.operands:
        case "+" | "-", *_:
            if node.operator == "-":
                known[-1] *= -1
            return None if {1, -1} <= set(known) else max(known, key=abs)
        case ("*" | "/", _, Constant(_, int(n) | float(n))) | (
            "*",
            Constant(_, int(n) | float(n)),
            _,
        ):
            return sum(known) * (1 if n > 0 else -1) if n else None
        case "/", Constant(_, int(n) | float(n)), Target() if n > 0:
            return -1
        case name, _ if name in ROUNDINGS or name == "real":
            return known[0]
    return None


def _targets(node: Node) -> dict[str, Target]:
    return {part.key: part for part in walk(node) if isinstance(part, Target)}


def _solve_lower_bound(
    evaluator: Evaluator, more: Node, less: Node, strict: bool, key: str
) -> float | None:
    """The attribute's lowest value for which `more >= less`, given that the slope is positive.

    For `>`, it is the last value at which the sides are equal: `> 39` asks for 39.
    """
    match more, less:
        case Target(), Constant(_, int(number) | float(number)):
            return number if number == number else None

    def holds(sign: str, value: int) -> bool:
        return evaluator.evaluate_with(Operation(more.span, sign, (more, less)), key, value) is True

    # Search, because algebra would have to reproduce each integer division's rounding. Start low,
    # because large values overflow.
    sign = ">" if strict else ">="
    if holds(sign, 0):
        return 0
    enough = next((2**bits for bits in range(_SEARCH_BITS) if holds(sign, 2**bits)), None)
    if enough is None:
        return None
    found = bisect.bisect_left(range(enough), True, enough // 2, key=lambda n: holds(sign, n))
    return found - 1 if strict and holds("==", found - 1) else found
