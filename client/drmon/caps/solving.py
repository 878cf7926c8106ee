"""Solves one comparison for one attribute."""

import bisect

from drmon.caps.evaluation import Evaluator
from drmon.caps.functions import ROUNDINGS
from drmon.caps.tree import Constant, Node, Operation, Target, walk

#: 2 to this power is above any limit, in any of GLUE's units.
_SEARCH_BITS = 41


def slope(node: Node, key: str) -> int | None:
    """The direction in which the expression moves as the attribute `key` grows.

    1 if it never falls, -1 if it never rises, 0 if it does not use the attribute, and None if that
    is unknown.
    """
    if not isinstance(node, Operation):
        return int(isinstance(node, Target) and node.key == key)
    slopes = [slope(operand, key) for operand in node.operands]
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


def targets(node: Node) -> dict[str, Target]:
    return {part.key: part for part in walk(node) if isinstance(part, Target)}


def solve_lower_bound(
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
