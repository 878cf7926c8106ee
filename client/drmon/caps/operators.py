"""ClassAd operators, applied to known values."""

import math
import operator
from collections.abc import Callable
from typing import Any

from drmon.caps.tree import ERROR, UNDEFINED, Scalar, Special

_Binary = Callable[[Any, Any], Any]

COMPARISONS: dict[str, _Binary] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_ARITHMETIC: dict[str, _Binary] = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_BITWISE: dict[str, _Binary] = {
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
    ">>>": operator.rshift,
}
#: These operators give undefined or error if an operand is undefined or error.
STRICT = {*COMPARISONS, *_ARITHMETIC, *_BITWISE, "/", "%", "!", "~"}
IDENTITIES = ("=?=", "=!=")


def wrap_int64(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def truth(value: Scalar) -> bool | Special:
    if isinstance(value, Special):
        return value
    return ERROR if isinstance(value, str) else bool(value)


def unary(sign: str, value: Scalar) -> Scalar:
    if isinstance(value, Special):
        return value
    if isinstance(value, str):
        return ERROR
    if sign == "!":
        return not value
    if isinstance(value, bool):
        return ERROR
    if isinstance(value, float):
        return ERROR if sign == "~" else -value if sign == "-" else value
    return wrap_int64(~value if sign == "~" else -value if sign == "-" else value)


def binary(sign: str, a: Scalar, b: Scalar) -> Scalar | None:
    """Apply an operator. Returns None for a shift whose result C leaves to the compiler."""
    if sign in IDENTITIES:
        return (type(a) is type(b) and a == b) == (sign == "=?=")
    if isinstance(a, Special) or isinstance(b, Special):
        return ERROR if ERROR in (a, b) else UNDEFINED
    if isinstance(a, str) and isinstance(b, str) and sign in COMPARISONS:
        # Compare as bytes, because ClassAds fold the case of ASCII letters only.
        folded = (text.encode(errors="replace").lower() for text in (a, b))
        return bool(COMPARISONS[sign](*folded))
    if isinstance(a, str) or isinstance(b, str):
        return ERROR
    if sign in _BITWISE:
        if not type(a) is type(b) is int:
            return ERROR
        if sign in ("<<", ">>", ">>>") and (a < 0 or not 0 <= b < 64):
            return None
        return wrap_int64(_BITWISE[sign](a, b))
    if isinstance(a, float) or isinstance(b, float):
        return _reals(sign, float(a), float(b))
    return _integers(sign, a, b)


def _integers(sign: str, a: int, b: int) -> Scalar:
    if sign in COMPARISONS:
        return bool(COMPARISONS[sign](a, b))
    if sign in _ARITHMETIC:
        return wrap_int64(_ARITHMETIC[sign](a, b))
    if b == 0:
        return ERROR
    # ClassAds round toward zero, while Python's // rounds down.
    quotient = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
    return min(quotient, 2**63 - 1) if sign == "/" else a - quotient * b


def _reals(sign: str, a: float, b: float) -> Scalar:
    if sign in COMPARISONS:
        return bool(COMPARISONS[sign](a, b))
    if sign == "%":
        return ERROR
    result: float
    if sign in _ARITHMETIC:
        result = _ARITHMETIC[sign](a, b)
    else:
        result = a / b if b else a * math.copysign(math.inf, b)
    # In HTCondor only plus infinity is an error. Minus infinity and NaN are values.
    return ERROR if result == math.inf else result
