"""CSV whose text a spreadsheet neither runs nor converts.

Quotes do not protect a cell: spreadsheets read `"12.10"` as 12.1 and run `"=1+1"`. A leading
apostrophe does, and unlike `="12.10"` it is not itself a formula and is easy to strip.
"""

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from drmon.display.table import as_text

Row = TypeVar("Row")
Field = str | bool | float | list[str] | tuple[str, ...] | None
Columns = Mapping[str, Callable[[Row], Field]]

#: A longer number is shown with an exponent, and saved so.
_PLAIN = re.compile(r"0|[1-9][0-9]{0,10}|[^\W\d].*|/.*|")
#: Words that are read as a truth value, a date or a number: a job may be called `MARCH1`.
_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_CONVERTED = re.compile(rf"true|false|nan|inf|infinity|(?:{_MONTH})[a-z]*[ .,/-]*\d.*", re.I)
#: Where the list separator is a semicolon, Excel starts a cell there, even inside quotes.
_AFTER_SEMICOLON = re.compile(r"""(?<=;)(?=[\s"]*['=+@-])""")


def text_cell(text: str) -> str:
    text = _AFTER_SEMICOLON.sub("'", as_text(text))
    return text if _PLAIN.fullmatch(text) and not _CONVERTED.fullmatch(text) else f"'{text}"


def sheet(columns: Columns[Row], rows: Iterable[Row], *, heading: bool = True) -> bytes:
    """UTF-8 whatever the locale, so that no name loses a character."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    if heading:
        writer.writerow(columns)
    writer.writerows([_cell(field(row)) for field in columns.values()] for row in rows)
    return buffer.getvalue().encode()


def _cell(value: Field) -> str | float | None:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return int(value) if value.is_integer() else round(value, 6)
    if isinstance(value, list | tuple):
        return text_cell(" ".join(value))
    return text_cell(value) if isinstance(value, str) else value
