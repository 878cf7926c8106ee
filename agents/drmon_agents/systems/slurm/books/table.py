"""Splits a saved output of sacct into rows. sacct escapes nothing, and a spreadsheet quotes.

A line with the header's number of cells is a row. Any other is fitted to the columns: delimiters
and line breaks can only be part of a column of free text, such as a job's name.
"""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from drmon_agents.scheduler.books import BooksError

#: The most lines that one row may span, and the most steps taken to fit it to the columns.
MOST_LINES, MOST_STEPS = 200, 20_000

ID_COLUMNS = ("jobid", "jobidraw")
_FREE_TEXT = frozenset(
    {"jobname", "submitline", "workdir", "constraints", "comment", "admincomment", "systemcomment"}
    | {"container", "extra", "stdin", "stdout", "stderr", "wckey", "licenses", "reason"}
)
_TIME = r"[0-9][0-9T:+. /-]*|Unknown|None"
_DURATION = r"[0-9][0-9:.-]*|[A-Za-z_]+"
_TRES = r"[\w/:.-]+=[\w.]+(?:,[\w/:.-]+=[\w.]+)*"
#: What the cells of some columns look like, if they are not empty.
_SHAPES = {
    name: re.compile(shape)
    for names, shape in {
        "jobid jobidraw": r"[0-9]+(?:_[0-9]+|\+[0-9]+|_\[[0-9,:%.-]*\]?)?(?:\.[\w+]+)?",
        "state": r"[A-Z_]+(?: by [0-9]+)?",
        "submit eligible start end": _TIME,
        "elapsed suspended timelimit totalcpu usercpu systemcpu cputime": _DURATION,
        "uid gid ncpus alloccpus reqcpus nnodes allocnodes ntasks elapsedraw": r"[0-9.]+[KM]?",
        "exitcode derivedexitcode": r"[0-9:]+",
        "alloctres reqtres": _TRES,
        "nodelist": r"(?:[\w.,-]|\[[0-9,-]+\])+|None assigned|\(\w+\)",
        "user group cluster": r"\S+",
    }.items()
    for name in names.split()
}
#: These hold commas, which may be the delimiter.
_LISTS = frozenset({"jobid", "alloctres", "reqtres", "nodelist", "partition", "flags"})

_ID_HEADING = re.compile(r"(?i)(\W{0,20})\bjobid(?:raw)?\b(\W{0,20})")
_COMMAND = re.compile(r"(?i)\bsacct|(?:^|\s)--?[a-z]")
#: A command line with an option that selects only some jobs.
_FILTER = re.compile(
    r"\s(?:-[aDPpXn]*[AgIijNqrusW]|--(?:user|uid|acc|group|gid|job|name|n[cn]|nodel|qos|part|state|wck))"
)
_SAVE = "save the output of sacct --parsable2, with its header"


class Header(NamedTuple):
    #: In lower case.
    names: tuple[str, ...]
    delimiter: str
    #: Whether cells may be quoted.
    quoted: bool
    #: The place of JobID or JobIDRaw.
    id_index: int


class Damage:
    """The rows that cannot be read."""

    def __init__(self) -> None:
        self.count, self.first = 0, ""

    def note(self, line: int, why: str) -> None:
        self.count += 1
        self.first = self.first or f"line {line}: {why}"


class Table:
    def __init__(self, lines: Iterator[str], damage: Damage) -> None:
        self._lines, self._damage = lines, damage
        #: Lines that were looked at and put back, the next one last.
        self._ahead: list[str] = []
        self._number = 0
        #: The number of the last row's line, if that has no line end and so may have been cut.
        self.open_line: int | None = None
        #: A line that is no row shows that sacct was asked for only some jobs.
        self.filtered = False

    def rows(self) -> Iterator[tuple[int, Header, list[str] | None]]:
        """Each row's line number, header and cells. A header comes first with no cells."""
        header = self._first_header()
        yield self._number, header, None
        while line := self._next():
            number, cells = self._number, _plain_row(line, header)
            if cells is None and (another := _header_of(line)):
                header = another
                yield number, header, None
            elif cells := cells or self._awkward_row(line, header):
                if header.names[-1] in _FREE_TEXT:
                    cells[-1] += self._rest_of_last_cell(header)
                elif not line.endswith("\n"):
                    self.open_line = number
                yield number, header, list(map(str.strip, cells))

    def _next(self) -> str:
        """Empty at the end of the file."""
        self._number += 1
        return self._ahead.pop() if self._ahead else next(self._lines, "")

    def _put_back(self, lines: list[str]) -> None:
        self._number -= len(lines)
        self._ahead += reversed(lines)

    def _first_header(self) -> Header:
        first = ""
        while self._number < MOST_LINES and (line := self._next()):
            if header := _header_of(line):
                return header
            first = first or line.strip()
            self._note_title(line)
        if not first:
            raise BooksError("the file is empty")
        if "\0" in first:
            raise BooksError("the file is not UTF-8 text: it may be UTF-16, or a workbook")
        raise BooksError(
            f"the file starts with {first[:60]!r}, and no header names a JobID or JobIDRaw "
            f"column; {_SAVE}"
        )

    def _awkward_row(self, line: str, header: Header) -> list[str] | None:
        """None for a line that is no row, such as a title. Takes further lines if it needs them."""
        if not line.replace(header.delimiter, "").strip(' \t\n"'):
            return None
        number, lines = self._number, [line]
        while True:
            text = "".join(lines).removesuffix("\n")
            if (cells := _unquoted(text, header)) and _has_id(cells, header):
                return cells
            in_quotes = header.quoted and re.search(rf'(?:^|{re.escape(header.delimiter)})"', text)
            readings = _readings(text.split(header.delimiter), header)
            if len(lines) == MOST_LINES or (
                readings != [] and not (in_quotes and text.count('"') % 2)
            ):
                break
            if not (following := self._next()) or _starts_anew(following, header):
                self._put_back([following])
                break
            lines.append(following)
        if readings and (cells := _agreed(readings, header)):
            return cells
        self._put_back(lines[1:])
        count, width = line.count(header.delimiter) + 1, len(header.names)
        if readings is None or readings:
            self._damage.note(number, f"{header.delimiter!r} is both the delimiter and in values")
        elif not line.endswith("\n") and _opens_row(line, header):
            self._damage.note(number, "the file is truncated in this line")
        elif count == width or _unquoted(line, header):
            self._damage.note(number, "it has no job's id")
        elif _opens_row(line, header) or count * 2 > width:
            self._damage.note(number, f"its {count} cells do not fit the header's {width}")
        self._note_title(line)
        return None

    def _note_title(self, line: str) -> None:
        self.filtered = self.filtered or bool(_FILTER.search(line))

    def _rest_of_last_cell(self, header: Header) -> str:
        """The lines that continue free text in the last column."""
        lines: list[str] = []
        while len(lines) < MOST_LINES:
            line = self._next()
            self._put_back([line])
            if line.count(header.delimiter) >= len(header.names) - 1 and not _header_of(line):
                break
            if not line or _header_of(line):
                # What comes before a header is its title, and what ends the file is a footer.
                return ""
            if _opens_row(line, header) or _COMMAND.search(line):
                break
            lines.append(self._next())
        return "\n" + "".join(lines)


def _header_of(line: str) -> Header | None:
    text = line.removeprefix("\ufeff").rstrip("\n")
    found = _ID_HEADING.search(text) if "jobid" in text.lower() else None
    if not found or _COMMAND.search(text):
        return None
    for beside in (found[2], found[1]):
        delimiter = beside.strip('" ')
        # A spreadsheet may add empty columns.
        delimiter = delimiter[0] if re.fullmatch(r"([,;\t])\1+", delimiter) else delimiter
        cells = text.split(delimiter or None)
        names = tuple(cell.strip('" ').lower() for cell in cells)
        known = [name for name in names if name in _SHAPES or name in _FREE_TEXT]
        if not (set(names) & set(ID_COLUMNS) and (len(known) > 1 or len(names) == 1)):
            continue
        if delimiter or len(names) == 1:
            quoted = len(delimiter) == 1 and (delimiter != "|" or '"' in text)
            index = min(names.index(name) for name in ID_COLUMNS if name in names)
            return Header(names, delimiter or "|", quoted, index)
        if len(known) * 2 > len(names):
            raise BooksError(f"the columns have fixed widths, which cut values short; {_SAVE}")
    return None


def _plain_row(line: str, header: Header) -> list[str] | None:
    if header.quoted and '"' in line:
        cells = _unquoted(line.removesuffix("\n"), header)
    else:
        cells = line.removesuffix("\n").split(header.delimiter)
    return cells if cells and len(cells) == len(header.names) and _has_id(cells, header) else None


def _has_id(cells: list[str], header: Header) -> bool:
    return cells[header.id_index].lstrip()[:1].isdigit()


def _unquoted(text: str, header: Header) -> list[str] | None:
    """The cells, if the text is one whole row with a spreadsheet's quotes."""
    if not (header.quoted and '"' in text):
        return None
    try:
        [cells] = csv.reader([text], delimiter=header.delimiter, strict=True)
    except csv.Error:
        return None
    return cells if len(cells) == len(header.names) else None


def _starts_anew(line: str, header: Header) -> bool:
    """Whether the line cannot continue a row."""
    if _header_of(line):
        return True
    if header.names[0] in _FREE_TEXT:
        return False
    return bool(_plain_row(line, header) or _readings(line[:-1].split(header.delimiter), header))


def _opens_row(line: str, header: Header) -> bool:
    """Whether the line's cells fit the columns as far as the first free text, or its own end."""
    *whole, last = (cell.strip('" ') for cell in line.rstrip("\n").split(header.delimiter))
    if not whole:
        return header.id_index == 0 and last[:1].isdigit() and not line.endswith("\n")
    shaped = False
    for name, cell in zip(header.names, whole, strict=False):
        if name in _FREE_TEXT or (name in _LISTS and header.delimiter == "," and shaped):
            break
        if not _fits(name, cell):
            return False
        shaped = shaped or (bool(cell) and name in _SHAPES)
    return shaped


def _fits(name: str, cell: str) -> bool:
    if name in _FREE_TEXT:
        return True
    if name in _SHAPES and (cell or name in ID_COLUMNS):
        return _SHAPES[name].fullmatch(cell.strip(" ")) is not None
    return "\n" not in cell


def _readings(pieces: list[str], header: Header) -> list[list[str]] | None:
    """Each way to join the pieces into the header's cells. None if there are too many to try."""
    names, delimiter = header.names, header.delimiter
    found: list[list[str]] = []
    begun: list[tuple[list[str], int]] = [([], 0)] if len(pieces) >= len(names) else []
    for _ in range(MOST_STEPS):
        if not begun:
            return found
        cells, used = begun.pop()
        if len(cells) == len(names):
            found += [cells] if used == len(pieces) else []
            continue
        name, spare = names[len(cells)], len(pieces) - used - (len(names) - len(cells))
        stretches = name in _FREE_TEXT or (name in _LISTS and delimiter == ",")
        for stop in range(used + 1, used + 2 + (spare if stretches else 0)):
            if _fits(name, cell := delimiter.join(pieces[used:stop])):
                begun.append(([*cells, cell], stop))
    return None


def _agreed(readings: list[list[str]], header: Header) -> list[str] | None:
    """Free text on which the readings differ is left empty. None if they differ in more."""
    cells = []
    for name, *texts in zip(header.names, *readings, strict=True):
        if len(set(texts)) > 1 and name not in _FREE_TEXT:
            return None
        cells.append(texts[0] if len(set(texts)) == 1 else "")
    return cells
