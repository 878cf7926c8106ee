"""Parses a speed rating, such as `HS06=12.5`, `12.5 HS06` or `2.5 kSI2k`."""

import re

from drmon_schemas.enums import Benchmark
from drmon_schemas.resources import SpeedRating

_LARGEST = 1e6
#: For each spelling of a unit: its benchmark, and the factor to that benchmark's own unit.
_UNITS = {
    **dict.fromkeys(("si00", "si2k", "si2000", "specint2000"), (Benchmark.SI00, 1)),
    **dict.fromkeys(("ksi00", "ksi2k"), (Benchmark.SI00, 1000)),
    **dict.fromkeys(("hs06", "hepspec06"), (Benchmark.HS06, 1)),
    **dict.fromkeys(("hs23", "hepscore23", "hepscore"), (Benchmark.HEPSCORE23, 1)),
}
_NUMBER = r"(?P<number>[-+]?[0-9.,]+)"
_NAME = r"(?P<name>[a-z][a-z0-9_-]*)"
# Benchmark names end in digits, so a name before the number needs a separator.
_FORMS = (rf"{_NAME}(?:\s*[=:]\s*|\s+){_NUMBER}", rf"{_NUMBER}[\s-]*{_NAME}")


def parse_rating(text: str) -> SpeedRating | None:
    """None for empty text. Raises ValueError for text that is not a rating."""
    if not text:
        return None
    if re.fullmatch(_NUMBER, text):
        raise ValueError(
            f"{text} of which benchmark? Write SI00={text}, HS06={text} or HEPScore23={text}"
        )
    found = next(filter(None, (re.fullmatch(form, text, re.I) for form in _FORMS)), None)
    if not found:
        raise ValueError(f"expected a benchmark and one slot's score, as HS06=12.5, not {text!r}")
    if not (unit := _UNITS.get(re.sub("[_-]", "", found["name"].lower()))):
        raise ValueError(f"unknown benchmark {found['name']!r}; there are SI00, HS06, HEPScore23")
    benchmark, size = unit
    try:
        value = float(found["number"]) * size
    except ValueError:
        # A comma is ambiguous: 2,500 may mean 2500 or 2.5.
        raise ValueError(
            f"write the score with no comma and at most one point, not as {found['number']}"
        ) from None
    if not 0 < value <= _LARGEST:
        raise ValueError(f"the score must be above 0 and at most {_LARGEST:.0f}, not {text!r}")
    return SpeedRating(benchmark, value)
