"""Follows a growing file of lines across rotation, truncation and the agent's own restarts."""

import contextlib
import glob
import logging
import os
from pathlib import Path
from typing import BinaryIO, NamedTuple

log = logging.getLogger(__name__)

#: Roughly the most bytes that one `read` returns. No real line is this long.
CHUNK = 256 * 1024


class Cursor(NamedTuple):
    """A position in a file, known by content since inodes are reused and survive truncation."""

    offset: int
    #: The line that ends at `offset`.
    line: bytes

    def encode(self) -> bytes:
        return b"%d %s" % self

    @classmethod
    def decode(cls, saved: bytes) -> "Cursor":
        offset, _, line = saved.partition(b" ")
        return cls(int(offset), line)

    def matches(self, file: BinaryIO) -> bool:
        return os.pread(file.fileno(), len(self.line), self.offset - len(self.line)) == self.line


START = Cursor(0, b"")


class Follower:
    """With no cursor, reading begins at the file's end, or at the start of a file made later."""

    def __init__(self, path: Path, cursor: Cursor | None) -> None:
        self.path = path
        self.cursor = cursor
        #: Whether the last `read` found the file.
        self.present = False
        #: How often lines were skipped, at a first start or after a rotation.
        self.losses = 0
        # Kept open, because a rotated file may be compressed and deleted at once.
        self._open_file: BinaryIO | None = None

    def read(self) -> list[bytes]:
        """The next whole lines, without newlines. After an OSError, the call can be repeated."""
        self.present = False
        with contextlib.ExitStack() as stack:
            try:
                # Opened afresh each time, which also makes NFS look for new data.
                file = stack.enter_context(self.path.open("rb"))
            except FileNotFoundError:
                # Keep the cursor: the file may only be out of reach for a while.
                self.cursor = self.cursor or START
                return self._rest_of_rotated(self.cursor) or []
            if not self.cursor:
                self.cursor = _end_of(file)
                self.losses += 1
            if not self.cursor.matches(file):
                rest = self._rest_of_rotated(self.cursor)
                if rest:
                    return rest
                self.cursor = _find(self.cursor.line, file)
                if rest is None and self.cursor == START:
                    self.losses += 1
                    log.warning(
                        "%s was replaced and the old file is not beside it: "
                        "any lines of it that were still unread are lost",
                        self.path,
                    )
            self.close()
            self._open_file, self.present = file, True
            stack.pop_all()
        return self._read_lines(file, self.cursor)

    def close(self) -> None:
        if self._open_file:
            self._open_file.close()
            self._open_file = None

    def _read_lines(self, file: BinaryIO, cursor: Cursor) -> list[bytes]:
        # pread bypasses the file's buffer, which would keep old data after a truncation.
        size = CHUNK
        while len(data := os.pread(file.fileno(), size, cursor.offset)) == size:
            if b"\n" in data:
                break
            size *= 2
        *lines, unfinished = data.split(b"\n")
        if lines:
            self.cursor = Cursor(cursor.offset + len(data) - len(unfinished), lines[-1] + b"\n")
        return lines

    def _rest_of_rotated(self, cursor: Cursor) -> list[bytes] | None:
        """More lines of the file that was renamed or copied away; None if it is not found."""
        if cursor == START:
            return self._read_lines(self._open_file, cursor) if self._open_file else []
        # NFS makes the handle of a deleted file stale.
        with contextlib.suppress(OSError):
            if self._open_file and cursor.matches(self._open_file):
                return self._read_lines(self._open_file, cursor)
        for path in self.path.parent.glob(f"{glob.escape(self.path.name)}?*"):
            with contextlib.suppress(OSError), path.open("rb") as file:
                if cursor.matches(file):
                    return self._read_lines(file, cursor)
        return None


def _end_of(file: BinaryIO) -> Cursor:
    """The end of the last whole line."""
    start = max(0, os.fstat(file.fileno()).st_size - CHUNK)
    whole, newline, _ = os.pread(file.fileno(), CHUNK, start).rpartition(b"\n")
    return Cursor(start + len(whole + newline), whole.rpartition(b"\n")[2] + newline)


def _find(line: bytes, file: BinaryIO) -> Cursor:
    """A file that was only trimmed of its oldest lines still holds the last one that was read."""
    offset = 0
    for candidate in file:
        offset += len(candidate)
        if candidate == line:
            return Cursor(offset, line)
    return START
