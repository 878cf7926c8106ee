"""ClassAds as HTCondor's tools print them: with -json, or one attribute to a line."""

import json
import math
import re
from collections.abc import Mapping
from typing import NamedTuple

_JSON = json.JSONDecoder(strict=False)
_OPENING = re.compile(r"^[ \t]*(\[\s*(?:[{\]]|\Z)|\{\s*\")", re.M)
_BLANK = re.compile(r"\s*")
_NEXT = re.compile(r"[^\s,\[\]]")
_AD_END = re.compile(r"\n[ \t]*(?:\*\*\* .*)?\n")
_ATTRIBUTE = re.compile(r"([A-Za-z_]\w*) = (.*)")
_NUMBER = re.compile(r"-?\d{1,19}(\.\d+)?([eE][-+]?\d+)?")
_STRING = re.compile(r'"((?:[^"]|(?<=\\)")*)"')
_CONSTANTS = {"true": True, "false": False, "undefined": None}
_EXPRESSION = re.compile(r"/Expr\((.*)\)/", re.S)
#: How a command says that it failed, in an output that was saved together with its stderr.
ERROR_LINE = re.compile(r"^(?:Error\b|ERROR\b|Unable to |-- Failed to |Failed to ).*", re.M)
_OTHER_FORMS = {
    r"\A\s*<(\?xml|classads)": "it is XML",
    r"^\d{3} \(\d+\.\d+\.\d+\) ": "it is an event log",
    r"^-- Schedd: |^ *ID +OWNER ": "it is a table of jobs",
    r"^Name +OpSys ": "it is a table of slots",
    r"^\[\s*\w+ = ": "it is in the syntax of -long:new",
    r"(?i)^queue\b": "it is a submit file",
}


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


def other_form(text: str) -> str | None:
    """What a text is, if it is some other output of HTCondor's than ads in these two forms."""
    if re.search(r"^(ClusterId|Machine) = ", text, re.M):
        return None
    return next((what for form, what in _OTHER_FORMS.items() if re.search(form, text, re.M)), None)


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


def leading_json(text: str) -> tuple[Parsed, str]:
    """The whole ads at the start of a piece of JSON, and the text that must wait for more."""
    found = Parsed([], [])
    offset = 0
    while opening := _NEXT.search(text, offset):
        offset = opening.start()
        if opening[0] == "{":
            try:
                value, offset = _JSON.raw_decode(text, offset)
            except (json.JSONDecodeError, RecursionError):
                return found, text[offset:]
            found.ads.append(Ad(value))
        elif (end := text.find("\n", offset)) >= 0:
            found.stray.append(text[offset:end])
            offset = end
        else:
            return found, text[offset:]
    return found, ""


def leading_long(text: str) -> tuple[Parsed, str]:
    """The same for -long: an ad is whole once the empty line or the stars after it have come."""
    end = max((found.end() for found in _AD_END.finditer(text)), default=0)
    return parse_long(text[:end]), text[end:]


def parse_long(text: str) -> Parsed:
    """The output of -long, or a file such as `.job.ad`."""
    groups: list[dict[str, object]] = [{}]
    stray = []
    # Most lines of a history repeat from ad to ad.
    parsed: dict[str, tuple[str, object]] = {}
    # Not splitlines: a value may hold a form feed, followed by what looks like an attribute.
    for line in map(str.strip, text.split("\n")):
        if line not in parsed and (found := _ATTRIBUTE.fullmatch(line)):
            parsed[line] = found[1], _value(found[2])
        if attribute := parsed.get(line):
            groups[-1][attribute[0]] = attribute[1]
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
