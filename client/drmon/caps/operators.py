"""ClassAd values, and the operators and functions on them.

A result of None means that drmon cannot compute the value, which then counts as unknown.
"""

import math
import operator
import re
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any


class Special(Enum):
    UNDEFINED = auto()
    ERROR = auto()


UNDEFINED, ERROR = Special.UNDEFINED, Special.ERROR
Scalar = bool | int | float | str | Special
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

Value = Scalar | tuple[Scalar, ...]
STRING_LIMIT = 2**16
_NUMERAL = re.compile(r"\s*[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_KINDS = {"isstring": str, "isinteger": int, "isreal": float, "isboolean": bool, "islist": tuple}
ROUNDINGS: dict[str, Callable[[float], int]] = {
    "int": math.trunc,
    "floor": math.floor,
    "ceiling": math.ceil,
    "round": round,
}
#: Functions that test a value's type, and so put no bound on the value.
TYPE_TESTS = {*_KINDS, "isundefined", "iserror"}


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
        a, b = float(a), float(b)
    if sign in COMPARISONS:
        return bool(COMPARISONS[sign](a, b))
    return _reals(sign, a, b) if isinstance(a, float) else _integers(sign, a, int(b))


def _integers(sign: str, a: int, b: int) -> Scalar:
    if sign in _ARITHMETIC:
        return wrap_int64(_ARITHMETIC[sign](a, b))
    if b == 0:
        return ERROR
    # ClassAds round toward zero, while Python's // rounds down.
    quotient = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
    return min(quotient, 2**63 - 1) if sign == "/" else a - quotient * b


def _reals(sign: str, a: float, b: float) -> Scalar:
    if sign == "%":
        return ERROR
    result: float
    if sign in _ARITHMETIC:
        result = _ARITHMETIC[sign](a, b)
    else:
        result = a / b if b else a * math.copysign(math.inf, b)
    # In HTCondor only plus infinity is an error. Minus infinity and NaN are values.
    return ERROR if result == math.inf else result


def call(name: str, arguments: Sequence[Value]) -> Scalar | None:
    match name, *arguments:
        case "isundefined" | "iserror", value:
            return value is (ERROR if name == "iserror" else UNDEFINED)
        case _, value if name in _KINDS:
            return type(value) is _KINDS[name]
        case "int" | "real" | "size" | "min" | "max" | "sum", Special() as special:
            return special
        case "real", value:
            return _real(value)
        case _, value if name in ROUNDINGS:
            return _rounded(name, value)
        case "pow", base, exponent:
            return _power(base, exponent)
        case "size", value:
            sized = value.encode(errors="replace") if isinstance(value, str) else value
            return len(sized) if isinstance(sized, bytes | tuple) else ERROR
        case "min" | "max" | "sum", tuple() as items:
            return _aggregate(name, items)
        case "member", wanted, items:
            return _member(wanted, items)
        case "strcat", *parts:
            return _strcat(parts)
        case "tolower" | "toupper", str() as text if text.isascii():
            return text.lower() if name == "tolower" else text.upper()
    return None


def _real(value: Value) -> float | Special | None:
    if isinstance(value, str):
        # HTCondor parses a number from the string's start, in more forms than _NUMERAL covers.
        return float(value) if _NUMERAL.fullmatch(value) else None
    return ERROR if isinstance(value, tuple | Special) else float(value)


def _rounded(name: str, value: Value) -> Scalar | None:
    if isinstance(value, int):
        return int(value)
    number = _real(value)
    if not isinstance(number, float):
        return number
    return ROUNDINGS[name](number) if abs(number) < 2**53 else None


def _power(base: Value, exponent: Value) -> Scalar | None:
    if isinstance(base, str) or isinstance(exponent, str):
        return None
    if not isinstance(base, int | float) or not isinstance(exponent, int | float):
        return ERROR
    try:
        power = math.pow(base, exponent)
    except (OverflowError, ValueError):
        return None
    is_whole = type(base) is int and type(exponent) is int and exponent >= 0
    if not is_whole:
        return power
    # HTCondor gives -6 for pow(-7, 1), so a negative result counts as unknown.
    return _rounded("round", power) if power >= 0 else None


def _aggregate(name: str, items: tuple[Scalar, ...]) -> Scalar | None:
    numbers = [n for n in items if isinstance(n, int | float) and type(n) is not bool and n == n]
    if not numbers or len(numbers) < len(items):
        return None
    if name == "sum":
        total = sum(numbers)
        return total if abs(total) < 2**53 else None
    chosen = min(numbers) if name == "min" else max(numbers)
    return float(chosen) if float in map(type, numbers) else chosen


def _member(wanted: Value, items: Value) -> Scalar:
    if UNDEFINED in (wanted, items):
        return UNDEFINED
    if not isinstance(items, tuple) or isinstance(wanted, tuple) or wanted is ERROR:
        return ERROR
    return any(binary("==", wanted, item) is True for item in items)


def _strcat(parts: Sequence[Value]) -> Scalar | None:
    texts = [str(p).lower() if isinstance(p, int) else p for p in parts if isinstance(p, int | str)]
    if len(texts) < len(parts) or sum(map(len, texts)) > STRING_LIMIT:
        return None
    return "".join(texts)
