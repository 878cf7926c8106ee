"""Lays out tables and labelled lines to fit a width. With a width of None, nothing is cut.

rich's own tables cut figures to fit, and take seconds for a cluster's jobs, so only its functions
for measuring text are used.
"""

import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import click
from rich.cells import cell_len, chop_cells, set_cell_size

from drmon.display.units import marked, or_unknown
from drmon_schemas.enums import Total
from drmon_schemas.units import UNKNOWN

Row = TypeVar("Row")
#: One value, or a list of items. None and empty values are shown as UNKNOWN.
Cell = str | int | list[str] | None

GAP = "  "
_SEPARATOR = ", "
_WORD = re.compile(r"(?:`[^`]*`|[^ ])+")


@dataclass(frozen=True, eq=False)
class Column(Generic[Row]):
    title: str
    cell: Callable[[Row], Cell]
    right: bool = False
    #: The width that the column may shrink to. None means never cut, as for ids and figures.
    min_width: int | None = None
    #: Wrap a long cell over several lines instead of cutting it.
    wraps: bool = False
    #: When space is short, columns with the highest value are dropped first. 0 is never dropped.
    drop_order: int = 0
    colour: Callable[[Row], str | None] = lambda row: None
    #: Leave the column out if every row's cell is empty.
    hide_if_empty: bool = False
    shown: bool = True


_Widths = dict[Column[Row], int]


def marked_total(record: Any, key: Total, unit: Callable[[Any], str]) -> str:
    """A total of a job, attempt, step or task, marked if it is stale or only a lower bound."""
    figure, stale = unit(getattr(record, key.name.lower())), getattr(record, "stale", False)
    return marked(figure, stale=stale, partial=key in (record.floors or ()))


def total_column(title: str, key: Total, unit: Callable[[Any], str], order: int = 0) -> Column[Any]:
    return Column(title, lambda row: marked_total(row, key, unit), right=True, drop_order=order)


def escape_controls(text: str) -> str:
    """Escape characters that could control a terminal or reorder a line."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or unicodedata.category(c) == "Zs" else repr(c)[1:-1] for c in text
    )


def table(columns: Sequence[Column[Row]], rows: Sequence[Row], width: int | None) -> list[str]:
    """A heading, then the rows. With no width, each row is one line and no column is dropped."""
    if not rows:
        return []
    columns = [c for c in columns if c.shown and (not c.hide_if_empty or any(map(c.cell, rows)))]
    cells = {column: [_items(column.cell(row)) for row in rows] for column in columns}
    widths = {
        column: max(map(cell_len, [column.title, *map(_SEPARATOR.join, cells[column])]))
        for column in columns
    }
    dropped = []
    if width is not None:
        empty = {c for c in columns if all(cell == [UNKNOWN] for cell in cells[c])}
        widths = _fit(widths, empty, width)
        dropped = [c.title for c in columns if c not in widths and c not in empty]
    lines = [click.style(_line(widths, [c.title for c in widths], {}), bold=True)]
    for index, row in enumerate(rows):
        parts = [_cell_lines(cells[c][index], widths[c], wraps=c.wraps) for c in widths]
        colours = {c: c.colour(row) for c in widths}
        for texts in itertools.zip_longest(*parts, fillvalue=""):
            lines.append(_line(widths, texts, colours))
    if dropped and width:
        words = f"No room for {_SEPARATOR.join(dropped)}; pipe to `less -S` to see all.".split()
        lines += [click.style(line, dim=True) for line in _wrap(words, width, " ")]
    return lines


def labelled(pairs: Iterable[tuple[str, Cell]], width: int | None) -> list[str]:
    """One label and its value on each line. A long value wraps."""
    values = [(escape_controls(label), cell) for label, cell in pairs]
    indent = max((cell_len(label) for label, _ in values), default=0) + len(GAP)
    lines = []
    for label, cell in values:
        items = _items(cell)
        if width is None:
            parts = [_SEPARATOR.join(items)]
        elif isinstance(cell, list):
            parts = _wrap(items, max(width - indent, 10), _SEPARATOR)
        else:
            parts = paragraph(items[0], width - indent)
        lines.append(click.style(set_cell_size(label, indent), bold=True) + parts[0])
        lines += [" " * indent + part for part in parts[1:]]
    return lines


def sections(*titled: tuple[str, list[str]]) -> list[str]:
    """Each section under its title, after a blank line. Empty sections are left out."""
    blocks = (["", click.style(title, underline=True), *lines] for title, lines in titled if lines)
    return list(itertools.chain.from_iterable(blocks))


def paragraph(text: str, width: int | None) -> list[str]:
    text = escape_controls(text)
    return [text] if width is None else _wrap(text.split(" "), max(width, 10), " ")


def prose(text: str, width: int | None, *, indent: str = "", hanging: str = "") -> list[str]:
    """A paragraph that splits no word and no `quoted option`, so that these can be pasted."""
    first, *words = _WORD.findall(escape_controls(text)) or [""]
    lines = [indent + first]
    for word in words:
        if width is None or cell_len(lines[-1]) + 1 + cell_len(word) <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(hanging + word)
    return lines


def footnotes(width: int | None, *notes: str) -> list[str]:
    return [click.style(line, dim=True) for note in notes for line in paragraph(note, width)]


def _items(cell: Cell) -> list[str]:
    items = cell if isinstance(cell, list) else [or_unknown(cell)]
    return [escape_controls(item) for item in items if item] or [UNKNOWN]


def _fit(natural: _Widths[Row], empty: set[Column[Row]], room: int) -> _Widths[Row]:
    """Drop columns until the rest fit at their minimum widths, then share out the spare room."""
    widths = {c: min(w, max(c.min_width or w, len(c.title))) for c, w in natural.items()}

    def slack(sizes: _Widths[Row]) -> int:
        return room - sum(sizes[c] for c in widths) - len(GAP) * (len(widths) - 1)

    for column in sorted(natural, key=lambda c: (c in empty, c.drop_order), reverse=True):
        # Drop a column that has only dashes before cutting any other column's text.
        if column.drop_order and slack(natural if column in empty else widths) < 0:
            del widths[column]
    for _ in range(slack(widths)):
        if short := [c for c in widths if widths[c] < natural[c]]:
            widths[min(short, key=lambda c: widths[c])] += 1
    return widths


def _cell_lines(items: list[str], width: int, *, wraps: bool) -> list[str]:
    text = _SEPARATOR.join(items)
    if cell_len(text) <= width:
        return [text]
    if wraps:
        return _wrap(items, width, _SEPARATOR)
    # Show whole items and a count of the rest: a cut `node1:12` would read as `node1:1`.
    shown = items[:1]
    for item in items[1:-1]:
        if cell_len(f"{_SEPARATOR.join([*shown, item])} (+{len(items) - len(shown) - 1})") > width:
            break
        shown.append(item)
    text = _SEPARATOR.join(shown)
    rest = f" (+{len(items) - len(shown)})" if len(items) > 1 else ""
    if cell_len(text + rest) > width:
        text = set_cell_size(text, max(width - len(rest) - 1, 0)).rstrip() + "…"
    return [text + rest]


def _wrap(items: list[str], width: int, separator: str) -> list[str]:
    """Fill lines with whole items. An item is split only if it is longer than a line."""
    lines: list[str] = []
    for item in items:
        if lines and cell_len(lines[-1] + separator + item) <= width:
            lines[-1] += separator + item
        elif cell_len(item) > width and " " in item:
            lines += _wrap(item.split(" "), width, " ")
        else:
            lines += chop_cells(item, width) or [""]
    return lines


def _line(
    widths: _Widths[Row], texts: Sequence[str], colours: Mapping[Column[Row], str | None]
) -> str:
    parts = []
    for (column, width), text in zip(widths.items(), texts, strict=True):
        padding = " " * (width - cell_len(text))
        if text and (colour := colours.get(column)):
            text = click.style(text, fg=colour)
        parts.append(padding + text if column.right else text + padding)
    return GAP.join(parts).rstrip()
