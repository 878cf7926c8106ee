"""The books of a live cell, and of a saved accounting file."""

import asyncio
import math
import re
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from drmon_agents.scheduler.books import BooksError, Slice, in_thread
from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.gridengine.books.files import AccountingFile, end_of
from drmon_agents.systems.gridengine.books.scan import Scan
from drmon_agents.systems.gridengine.cell import Cell, find_cell
from drmon_agents.systems.gridengine.client import Client
from drmon_agents.systems.gridengine.parse.defaults import parse_flush_time

#: Seconds that a job's end may take to reach the qmaster.
REPORT_DELAY = 5.0
_CURRENT = ("accounting", "accounting.jsonl")
_SIBLING = re.compile(r"accounting(?:[-._\d].*)?")


class CellBooks:
    """The cell's accounting file, and the rotated ones beside it."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout

    async def slices(self, since: float, until: float) -> AsyncIterator[Slice]:
        if not (cell := await asyncio.to_thread(find_cell)):
            raise BooksError("there is no Grid Engine cell here; set SGE_ROOT, or give a file")
        written = await self._written_until(cell)
        async for part in in_thread(_of_cell(cell.common, since, until, written)):
            yield part

    async def _written_until(self, cell: Cell) -> float | None:
        """The qmaster has written every earlier end. None if that is not known."""
        now = time.time()
        try:
            delay = parse_flush_time(await Client(cell, self._timeout).ask("qconf", "-sconf"))
        except PollError:
            return None
        return None if delay is None else now - delay - REPORT_DELAY


class SavedBooks:
    def __init__(self, path: Path) -> None:
        self._path = path

    def slices(self, since: float, until: float) -> AsyncIterator[Slice]:
        return in_thread(self._read(since, until))

    def _read(self, since: float, until: float) -> Iterator[Slice]:
        file = AccountingFile(self._path)
        if not any(map(str.strip, file.head)):
            raise BooksError(f"{self._path} is empty")
        yield from Scan([file], (since, until), live=False).slices(
            whole_from=None, whole_until=None
        )


def _of_cell(folder: Path, since: float, until: float, written: float | None) -> Iterator[Slice]:
    files, remarks = _files_in(folder)
    if not files:
        remarks.append(f"{folder} has no accounting file with a job in it")
        yield Slice([], None, 1.0, tuple(remarks))
        return
    if remarks:
        yield Slice([], None, 0.0, tuple(remarks))
    # Between a rotation and the qmaster's next write, the newest lines may have been moved away.
    newest = files[-1].path.name
    young = since < files[0].ends[0] and files[0].is_cells_first()
    yield from Scan(files, (since, until), live=True).slices(
        whole_from=-math.inf if young else None,
        whole_until=written if newest in _CURRENT else None,
    )


def _files_in(folder: Path) -> tuple[list[AccountingFile], list[str]]:
    """The files that have lines, oldest first, and why any other is left out."""
    try:
        paths = sorted(path for path in folder.iterdir() if _SIBLING.fullmatch(path.name))
    except OSError as error:
        raise BooksError(f"cannot read {folder}: {error.strerror}") from None
    by_start: dict[str, AccountingFile] = {}
    remarks = []
    for path in paths:
        try:
            file = AccountingFile(path)
        except BooksError as error:
            if path.name in _CURRENT:
                raise
            remarks.append(f"left out: {error}")
            continue
        # A backup, or a file that is being compressed, begins as its original does.
        if first := next(filter(end_of, file.head), None):
            by_start[first] = max(by_start.get(first, file), file, key=_completeness)
    return sorted(by_start.values(), key=_age), remarks


def _completeness(file: AccountingFile) -> tuple[bool, bool, int]:
    return file.path.name in _CURRENT, not file.is_gzipped, file.size


def _age(file: AccountingFile) -> tuple[bool, float]:
    return file.path.name in _CURRENT, file.ends[0]
