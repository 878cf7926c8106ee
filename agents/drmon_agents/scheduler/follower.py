"""Follows a growing file of lines across rotation, truncation and the agent's own restarts."""

import contextlib
import glob
import logging
import os
from pathlib import Path
from typing import BinaryIO, NamedTuple

log = logging.getLogger(__name__)

#: About the most that one `read` returns, and more than any real line.
CHUNK = 256 * 1024


class Place(NamedTuple):
    """A file is known by its content: inode numbers are reused, and truncation keeps them."""

    offset: int
    #: The line that ends at `offset`.
    line: bytes

    def encode(self) -> bytes:
        return b"%d %s" % self

    @classmethod
    def decode(cls, saved: bytes) -> "Place":
        offset, _, line = saved.partition(b" ")
        return cls(int(offset), line)

    def lies_in(self, file: BinaryIO) -> bool:
        return os.pread(file.fileno(), len(self.line), self.offset - len(self.line)) == self.line


START = Place(0, b"")


class Follower:
    """With no place it begins at the file's end, or at its start if the file is not there yet."""

    def __init__(self, path: Path, place: Place | None) -> None:
        self.path = path
        self.place = place
        #: Whether the last `read` found the file, and how often lines were passed over or lost.
        self.present = False
        self.losses = 0
        # Kept open, because a rotated file may be compressed and deleted at once.
        self._held: BinaryIO | None = None

    def read(self) -> list[bytes]:
        """The next whole lines, without their ends. It raises OSError, and can be tried again."""
        self.present = False
        with contextlib.ExitStack() as stack:
            try:
                # Opened afresh each time, which also makes NFS look for new data.
                file = stack.enter_context(self.path.open("rb"))
            except FileNotFoundError:
                # The place stands: the file may only be out of reach.
                self.place = self.place or START
                return self._rest_of_rotated(self.place) or []
            if not self.place:
                self.place = _end_of(file)
                self.losses += 1
            if not self.place.lies_in(file):
                rest = self._rest_of_rotated(self.place)
                if rest:
                    return rest
                self.place = _find(self.place.line, file)
                if rest is None and self.place == START:
                    self.losses += 1
                    log.warning(
                        "%s was replaced and the old file is not beside it: "
                        "any lines of it that were still unread are lost",
                        self.path,
                    )
            self.close()
            self._held, self.present = file, True
            stack.pop_all()
        return self._take(file, self.place)

    def close(self) -> None:
        if self._held:
            self._held.close()
            self._held = None

    def _take(self, file: BinaryIO, place: Place) -> list[bytes]:
        # Not through the file's buffer, which would outlast a truncation.
        size = CHUNK
        while len(data := os.pread(file.fileno(), size, place.offset)) == size:
            if b"\n" in data:
                break
            size *= 2
        *lines, unfinished = data.split(b"\n")
        if lines:
            self.place = Place(place.offset + len(data) - len(unfinished), lines[-1] + b"\n")
        return lines

    def _rest_of_rotated(self, place: Place) -> list[bytes] | None:
        """More lines of the file that was renamed or copied away; None if it is not found."""
        if place == START:
            return self._take(self._held, place) if self._held else []
        # NFS makes the handle of a deleted file stale.
        with contextlib.suppress(OSError):
            if self._held and place.lies_in(self._held):
                return self._take(self._held, place)
        for path in self.path.parent.glob(f"{glob.escape(self.path.name)}?*"):
            with contextlib.suppress(OSError), path.open("rb") as file:
                if place.lies_in(file):
                    return self._take(file, place)
        return None


def _end_of(file: BinaryIO) -> Place:
    """The end of the last whole line."""
    start = max(0, os.fstat(file.fileno()).st_size - CHUNK)
    whole, newline, _ = os.pread(file.fileno(), CHUNK, start).rpartition(b"\n")
    return Place(start + len(whole + newline), whole.rpartition(b"\n")[2] + newline)


def _find(line: bytes, file: BinaryIO) -> Place:
    """A file that was only trimmed of its oldest lines still holds the last one that was read."""
    offset = 0
    for candidate in file:
        offset += len(candidate)
        if candidate == line:
            return Place(offset, line)
    return START
