"""Keeps some room on the store's disk in reserve: SQLite must write before it can delete."""

import contextlib
import os
from pathlib import Path

FILE_NAME = "store.reserve"
#: Twice the usual size of the write-ahead log, whose pages may all be new to the store.
SIZE = 8 * 2**20
#: With less than this, the reserve included, the disk counts as full.
LEAST_ROOM = SIZE + 2 * 2**20
#: With less than this, a starting daemon prunes first.
ENOUGH_ROOM = 2 * LEAST_ROOM


class Reserve:
    def __init__(self, folder: Path) -> None:
        self._folder, self._path = folder, folder / FILE_NAME

    def room(self) -> int:
        """Bytes that the daemon can write, if it gives up the reserve."""
        disk = os.statvfs(self._folder)
        # The file system keeps some blocks for root.
        blocks = disk.f_bfree if os.geteuid() == 0 else disk.f_bavail
        # A file system that gives no size at all is not full.
        return blocks * disk.f_frsize + self._size() if disk.f_blocks else 2**62

    def is_short(self) -> bool:
        try:
            return self.room() < ENOUGH_ROOM
        except OSError:
            return False

    def release(self) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()

    def refill(self, *, in_use: bool = True) -> None:
        """A store that is `in_use` is left at least half of the room, for its log."""
        with contextlib.suppress(OSError):
            if self._size() < SIZE:
                size = min(SIZE, self.room() // (2 if in_use else 1))
                if size > self._size():
                    with open(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600), "wb") as file:
                        os.posix_fallocate(file.fileno(), 0, size)

    def _size(self) -> int:
        try:
            return self._path.stat().st_size
        except FileNotFoundError:
            return 0
