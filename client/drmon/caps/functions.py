"""The ClassAd functions that can appear in a limit.

A function returns None if drmon cannot compute its value, which then counts as unknown.
"""

import math
import re
from collections.abc import Callable, Sequence

from drmon.caps.operators import binary
from drmon.caps.tree import ERROR, UNDEFINED, Scalar, Special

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
        if _NUMERAL.fullmatch(value):
            return float(value)
        # HTCondor parses a number from the string's start, in more forms than _NUMERAL covers.
        return None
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
