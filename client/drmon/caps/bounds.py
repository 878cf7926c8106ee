"""What a condition says about the most that a job needs.

Think of the condition as alternatives, each a set of comparisons that hold together. A limit has a
cap only if every alternative bounds it from below, and the cap is the largest bound in any of them,
since the job may land under any.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from drmon.caps import attributes
from drmon.caps.errors import CapsError, MissingRatingError
from drmon.caps.evaluation import Evaluator
from drmon.caps.functions import ROUNDINGS, TESTS
from drmon.caps.operators import COMPARISONS, IDENTITIES, truth
from drmon.caps.solving import least, offers, slope
from drmon.caps.tree import DEPTH_LIMIT, Constant, Node, Offer, Operation, Span, Special, walk
from drmon_schemas.directives import LimitName

_NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_NEGATED |= {"=?=": "=!=", "=!=": "=?="}
_LOGICAL = {*COMPARISONS, *IDENTITIES, "&&", "||", "!"}
_NUMERIC = {"+", "-", "*", "/", "real", *ROUNDINGS}


@dataclass(frozen=True)
class Need:
    #: Seconds or bytes. Infinite for a bound that could not be worked out.
    largest: float
    #: Whether each alternative has a bound.
    everywhere: bool
    #: The comparison that `largest` comes from.
    span: Span


Needs = dict[LimitName, Need]


class Analysis:
    """`slots` is None where the job's size is not known."""

    def __init__(self, evaluator: Evaluator, slots: int | None) -> None:
        self._evaluator, self._slots = evaluator, slots
        #: Text and reason, in order and once each.
        self.ignored: dict[tuple[str, str], None] = {}

    def ignore(self, text: Span | str, reason: str) -> None:
        self.ignored[str(text), reason] = None

    def needs(self, node: Node, wanted: bool = True, depth: int = 0) -> Needs | None:
        """For a reduced expression to come out as `wanted`. None if it never does."""
        self._evaluator.spend()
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
                return self.needs(inner, not wanted, depth)
            case Operation(_, "&&" | "||" as operator, operands):
                parts = [self.needs(operand, wanted, depth) for operand in operands]
                return _all(parts) if (operator == "&&") == wanted else _any(parts)
            case Operation(_, "?", (condition, yes, no)):
                return self._either(condition, yes, no, wanted, depth)
            case Operation(_, operator, (_, _)) if operator in _NEGATED:
                return self._compared(node, wanted, depth)
        return self._opaque(node)

    def _either(
        self, condition: Node, yes: Node, no: Node, wanted: bool, depth: int
    ) -> Needs | None:
        return _any(
            [
                _all([self.needs(condition, case, depth), self.needs(branch, wanted, depth)])
                for case, branch in ((True, yes), (False, no))
            ]
        )

    def _compared(self, node: Operation, wanted: bool, depth: int) -> Needs | None:
        size = sum(1 for _ in walk(node))
        self._evaluator.spend(size)
        sign = node.operator if wanted else _NEGATED[node.operator]
        for side, other in (node.operands, node.operands[::-1]):
            match side, other:
                # `=!=` also holds for what is neither true nor false.
                case Operation(_, inner), Constant(_, bool(value)) if inner in _LOGICAL:
                    if sign in ("==", "!=", "=?="):
                        return self.needs(side, value == (sign != "!="), depth)
                    return self._opaque(node)
                case Offer(_, key), Constant(_, str()) if (
                    key in attributes.MEANINGS and sign in COMPARISONS
                ):
                    self.ignore(node.span, "it compares a number with a string, so it never holds")
                    return None
        if node.operator in COMPARISONS and (choice := _choice_within(node)):
            condition, *branches = choice.operands
            yes, no = (self._evaluator.reduce(_with(node, choice, b), None) for b in branches)
            return self._either(condition, yes, no, wanted, depth)
        named = offers(node)
        keys = [key for key in named if key in attributes.MEANINGS]
        if not keys:
            return self._opaque(node)
        self._evaluator.spend(size * len(keys))
        return _all([self._bound(node, sign, key, named) for key in keys])

    def _bound(self, node: Operation, sign: str, key: str, named: dict[str, Offer]) -> Needs:
        limit, unit, per_slot = attributes.MEANINGS[key]
        word = attributes.WORDS[limit]
        more, less = node.operands[:: -1 if sign in ("<", "<=") else 1]
        rise = slope(Operation(node.span, "-", (more, less)), key)
        if sign in ("==", "=?=") and rise == -1:
            more, less, rise = less, more, 1
        if sign in ("!=", "=!=") and rise:
            return self._no_bound(node, f"ruling out one value puts no cap on {word}")
        if rise == -1:
            return self._no_bound(node, f"an upper bound on {word} is no cap")
        match more, less:
            case Offer(), Constant(_, Special() | str()):
                return self._no_bound(node, f"it asks for no amount of {word}")
            # A queue with no limit publishes 0. It suits the job, whatever the job needs.
            case Offer(), Constant(_, 0) if sign in ("==", "=?="):
                return {limit: Need(0, True, node.span)}
        unknown = {name: offer for name, offer in named.items() if name != key}
        if list(unknown) == [attributes.RATING.lower()]:
            raise MissingRatingError(
                f"the {word} cap depends on {attributes.RATING}, the machine's speed; "
                "give --si00, --hs06, --hepscore23, --machine or --queue"
            )
        if unknown:
            names = ", ".join(str(offer.span) for offer in list(unknown.values())[:3])
            return self._unsolved(node, limit, f"it depends on {names}")
        bound = least(self._evaluator, more, less, sign in ("<", ">"), key) if rise else None
        if bound is None:
            return self._unsolved(node, limit, "drmon cannot solve it")
        if bound <= 0:
            return self._no_bound(node, f"any amount of {word} meets it")
        if per_slot:
            if self._slots is None:
                return self._unsolved(node, limit, "it is for each slot, and --slots is not given")
            unit *= self._slots
        return {limit: Need(min(bound * unit, 1e300), True, node.span)}

    def _no_bound(self, node: Node, reason: str) -> Needs:
        self.ignore(node.span, reason)
        return {}

    def _unsolved(self, node: Node, limit: LimitName, why: str) -> Needs:
        """It may ask for more than the other bounds do, so none of those can be the cap."""
        self.ignore(node.span, f"{why}, so there is no {attributes.WORDS[limit]} cap")
        return {limit: Need(math.inf, False, node.span)}

    def _opaque(self, node: Node) -> Needs:
        self._evaluator.spend(sum(1 for _ in walk(node)))
        match node:
            case Operation(_, name, (Offer(),)) if name in TESTS:
                limits = []
            case _:
                limits = [
                    attributes.MEANINGS[key].limit
                    for key in offers(node)
                    if key in attributes.MEANINGS
                ]
        if not limits:
            return self._no_bound(node, "it names no GLUE limit on time or memory")
        return _merged([self._unsolved(node, limit, "drmon cannot solve it") for limit in limits])


def _all(parts: list[Needs | None]) -> Needs | None:
    possible = [part for part in parts if part is not None]
    return _merged(possible) if len(possible) == len(parts) else None


def _any(parts: list[Needs | None]) -> Needs | None:
    if not (possible := [part for part in parts if part is not None]):
        return None
    return {
        limit: replace(need, everywhere=all(limit in p and p[limit].everywhere for p in possible))
        for limit, need in _merged(possible).items()
    }


def _merged(parts: list[Needs]) -> Needs:
    """For parts that hold together."""
    merged: Needs = {}
    for part in parts:
        for limit, need in part.items():
            before = merged.get(limit, need)
            larger = need if need.largest > before.largest else before
            merged[limit] = replace(larger, everywhere=need.everywhere or before.everywhere)
    return merged


def _terms(node: Operation) -> Iterator[Operation]:
    """The operations that its arithmetic is made of."""
    waiting = list(node.operands)
    while waiting:
        if isinstance(term := waiting.pop(), Operation):
            yield term
            if term.operator in _NUMERIC:
                waiting += term.operands


def _choice_within(node: Operation) -> Operation | None:
    return next((term for term in _terms(node) if term.operator == "?"), None)


def _with(node: Node, old: Node, new: Node) -> Node:
    if node is old:
        return new
    if isinstance(node, Operation):
        return replace(node, operands=tuple([_with(part, old, new) for part in node.operands]))
    return node
