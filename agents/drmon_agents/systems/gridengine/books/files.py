"""One accounting file, plain or gzipped: what it starts with, and its lines from a given time."""

import bisect
import contextlib
import functools
import gzip
import io
import math
import os
import re
import stat
import zlib
from collections.abc import Iterator
from pathlib import Path

from drmon_agents.scheduler.books import BooksError
from drmon_agents.systems.gridengine.parse import accounting, reporting
from drmon_agents.systems.gridengine.parse.accounting import AccountingLine
from drmon_agents.systems.gridengine.parse.quantities import unix_time

#: Lines are in the order in which the qmaster heard of them, and a host may report late or have a
#: wrong clock. So a search goes by the latest end in a window of lines, aims early, and steps back.
WINDOW, EARLY, STEP_BACK = 2**16, 3600.0, 2**23
#: How many characters at a file's start tell what it is.
_HEAD = 2**18
#: No real line is this long. A longer one is read in pieces, which count as damaged.
_LONGEST = 2**20
_GZIP = b"\x1f\x8b"
_WANTED = "give the file $SGE_ROOT/$SGE_CELL/common/accounting, or a rotated copy"
_OTHER_TEXTS = {
    reporting.RECORD_START.pattern: "is from the reporting file",
    r"^qname[ \t]+\S+\s*\nhostname[ \t]|\bWALLCLOCK\s+UTIME\s": "is qacct's output",
    r"^<\?xml": "is XML",
}


def end_of(text: str) -> float | None:
    """When a line's task ended, without parsing it. None if the line does not say."""
    stamp = accounting.glance(text, "end_time")
    try:
        return unix_time(stamp) if stamp else None
    except ValueError:
        return None


class AccountingFile:
    """Reads the file's start. Raises BooksError if the file is unreadable, or of another kind."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._raw: io.BufferedReader | None = None
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise BooksError(f"{path} is not a regular file; a pipe cannot be read twice")
            with path.open("rb") as raw:
                self._signature = raw.read(WINDOW)
        except OSError as error:
            raise BooksError(f"cannot read {path}: {error.strerror}") from None
        self.size = status.st_size
        self.is_gzipped = self._signature.startswith(_GZIP)
        self.head = self._read_head()
        #: The ends of the first lines.
        self.ends = list(filter(None, map(end_of, self.head)))
        self._refuse_other_kinds()

    @property
    def position(self) -> int:
        """How many of the file's bytes the last `lines` has passed."""
        return self.size if self._raw is None or self._raw.closed else self._raw.tell()

    def lines(self, offset: int = 0) -> Iterator[str]:
        """The whole lines after `offset`, which must be 0 for a gzipped file."""
        count = 0
        try:
            with self.path.open("rb") as raw:
                if raw.read(len(self._signature)) != self._signature:
                    raise BooksError(f"{self.path} was rotated while it was read; try again")
                raw.seek(offset)
                if offset:
                    raw.readline(_LONGEST)
                self._raw = raw
                data = gzip.GzipFile(fileobj=raw) if self.is_gzipped else raw
                with io.TextIOWrapper(data, "utf-8-sig", "replace") as text:
                    for line in iter(functools.partial(text.readline, _LONGEST), ""):
                        count += 1
                        yield line
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            what = "truncated" if isinstance(error, EOFError) else "damaged"
            raise BooksError(f"{self.path}: the gzip data is {what} after line {count}") from None
        except OSError as error:
            raise BooksError(f"cannot read {self.path}: {error.strerror}") from None

    def begins_before(self, time: float) -> bool:
        """Whether the files before this one hold nothing that ended after `time`."""
        return bool(self.ends) and max(self.ends[:20]) < time - EARLY

    def offset_of(self, time: float) -> int:
        """A place before which no line ended after `time`."""
        if self.is_gzipped:
            return 0
        try:
            with self.path.open("rb") as raw:
                latest = functools.partial(_latest_end, raw.fileno())
                windows = range(0, self.size, WINDOW)
                found = bisect.bisect_left(windows, time - EARLY, key=latest)
        except OSError as error:
            raise BooksError(f"cannot read {self.path}: {error.strerror}") from None
        return max(0, (found - 1) * WINDOW - STEP_BACK)

    def is_cells_first(self) -> bool:
        """Whether no job can have ended before the first line: all older jobs are in the head."""
        lines: list[AccountingLine] = []
        for text in self.head:
            with contextlib.suppress(ValueError):
                lines += filter(None, [accounting.parse_line(text)])
        if not self.ends or not lines:
            return False
        numbers = {int(line.number) for line in lines}
        # A job that ran again has a later submission time, and so has a task of a parallel job.
        older = {int(each.number) for each in lines if (each.submission_time or 0) <= self.ends[0]}
        last = max(older, default=1)
        newer = min((number for number in numbers if number > last), default=last + 1)
        return newer <= len(numbers) + 1 and numbers.issuperset(range(1, newer))

    def _read_head(self) -> list[str]:
        head, size = [], 0
        try:
            for text in self.lines():
                head.append(text)
                if (size := size + len(text)) >= _HEAD:
                    break
        except BooksError:
            # The lines before the damage are still of use.
            if not head:
                raise
        return head

    def _refuse_other_kinds(self) -> None:
        text = "".join(line.lstrip(" \t") for line in self.head)
        if not text.strip():
            return
        for pattern, what in _OTHER_TEXTS.items():
            if found := re.search(pattern, text, re.M):
                number = text.count("\n", 0, found.start()) + 1
                raise BooksError(f"{self.path}: line {number} {what}; {_WANTED}")
        if accounting.HEADER in text or accounting.RECORD_START.search(text):
            return
        if "\0" in text:
            raise BooksError(
                f"{self.path} is binary, UTF-16 or compressed with something other than gzip; "
                "unpack it, or save it as UTF-8 text"
            )
        number, first = next(each for each in enumerate(text.split("\n"), 1) if each[1].strip())
        raise BooksError(
            f"{self.path} holds no accounting record, with fields that colons separate: "
            f"line {number} is {first[:60]!r}; {_WANTED}"
        )


def _latest_end(descriptor: int, offset: int) -> float:
    """Infinity for a window with no ends, so that a search goes on before it."""
    lines = os.pread(descriptor, WINDOW, offset).decode(errors="replace").split("\n")[1:-1]
    return max(filter(None, map(end_of, lines)), default=math.inf)
