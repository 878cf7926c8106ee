"""ClassAds as HTCondor's tools print them: with -json, or one attribute to a line."""

import json
import math
import re
from collections.abc import Mapping
from typing import NamedTuple

_JSON = json.JSONDecoder(strict=False)
_OPENING = re.compile(r"^[ \t]*(\[\s*(?:[{\]]|\Z)|\{\s*\")", re.M)
_BLANK = re.compile(r"\s*")
_ATTRIBUTE = re.compile(r"([A-Za-z_]\w*) = (.*)")
_NUMBER = re.compile(r"-?\d{1,19}(\.\d+)?([eE][-+]?\d+)?")
_STRING = re.compile(r'"((?:[^"]|(?<=\\)")*)"')
_CONSTANTS = {"true": True, "false": False, "undefined": None}
_EXPRESSION = re.compile(r"/Expr\((.*)\)/", re.S)


class Ad:
    """Typed access to an ad. Users can set most attributes, so a wrong type reads as None.

    So does an expression: its value may depend on a machine, or on the time.
    """

    __slots__ = ("_values",)

    def __init__(self, values: Mapping[str, object]) -> None:
        # HTCondor ignores case in names, and prints each as it was spelt when set.
        self._values = {name.lower(): value for name, value in values.items()}

    def has(self, name: str) -> bool:
        return self._values.get(name.lower()) is not None

    def text(self, name: str) -> str | None:
        value = self._values.get(name.lower())
        is_text = isinstance(value, str) and not _EXPRESSION.fullmatch(value)
        return self.source(name) if is_text else None

    def flag(self, name: str) -> bool:
        return self._values.get(name.lower()) is True

    def signed(self, name: str) -> int | None:
        value = self._values.get(name.lower())
        return value if type(value) is int and abs(value) < 2**31 else None

    def number(self, name: str) -> float | None:
        """An amount or a time. None if it is negative or absurdly large."""
        value = self._values.get(name.lower())
        if isinstance(value, bool) or not isinstance(value, int | float):
            return None
        return value if 0 <= value < 1e11 else None

    def count(self, name: str) -> int | None:
        value = self.number(name)
        return None if value is None else math.ceil(value)

    def instant(self, name: str) -> float | None:
        """A Unix time. HTCondor writes 0 for "never"."""
        return self.number(name) or None

    def names(self, name: str) -> list[str]:
        return (self.text(name) or "").replace(",", " ").split()

    def source(self, name: str) -> str | None:
        """A number or an expression, as HTCondor spells it."""
        value = self._values.get(name.lower())
        if isinstance(value, str):
            text = found[1] if (found := _EXPRESSION.fullmatch(value)) else value
            # JSON can escape half of a surrogate pair, which could not be encoded again.
            return text.encode(errors="replace").decode()
        return None if value is None else json.dumps(value)


class Parsed(NamedTuple):
    ads: list[Ad]
    #: The lines outside any ad.
    stray: list[str]


def is_json(text: str) -> bool:
    return bool(_OPENING.search(text))


def parse_json(text: str) -> Parsed:
    """Parses any number of JSON arrays, or raises ValueError.

    An empty queue prints no array, and `condor_q -global` may print one for each schedd.
    """
    found = Parsed([], [])
    offset = 0
    while offset < len(text):
        start = _next_value(text, offset)
        found.stray.extend(filter(str.strip, text[offset:start].splitlines()))
        if start == len(text):
            break
        try:
            value, offset = _JSON.raw_decode(text, start)
        except json.JSONDecodeError as error:
            rest = text[error.pos :].strip()
            truncated = "\n" not in rest and not rest.endswith("]")
            what = "is truncated" if truncated else f"is damaged ({error.msg})"
            raise ValueError(f"the JSON {what} at line {error.lineno}") from None
        except RecursionError:
            raise ValueError("the JSON is nested too deeply") from None
        for item in value if isinstance(value, list) else [value]:
            if not isinstance(item, dict):
                raise ValueError("the JSON is not a list of ClassAds")
            found.ads.append(Ad(item))
    return found


def _next_value(text: str, offset: int) -> int:
    blank = _BLANK.match(text, offset)
    if offset and blank and text.startswith("[", blank.end()) and "\n" not in blank[0]:
        return blank.end()
    opening = _OPENING.search(text, offset)
    return opening.start(1) if opening else len(text)


def parse_long(text: str) -> Parsed:
    """The output of -long, or a file such as `.job.ad`."""
    groups: list[dict[str, object]] = [{}]
    stray = []
    # Not splitlines: a value may hold a form feed, followed by what looks like an attribute.
    for line in map(str.strip, text.split("\n")):
        if found := _ATTRIBUTE.fullmatch(line):
            groups[-1][found[1]] = _value(found[2])
        # The history file has a line of stars between its ads.
        elif not line or line.startswith("*** "):
            groups.append({})
        else:
            stray.append(line)
    return Parsed([Ad(values) for values in groups if values], stray)


def _value(text: str) -> object:
    if found := _STRING.fullmatch(text):
        return found[1].replace('\\"', '"')
    if found := _NUMBER.fullmatch(text):
        return float(text) if found[1] or found[2] else int(text)
    return _CONSTANTS.get(text.lower(), f"/Expr({text})/")
