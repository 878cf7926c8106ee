"""Watches for new entries in folders. Python has no binding for inotify(7)."""

import contextlib
import ctypes
import os
import struct

_EVENT = struct.Struct("iIII")
_MOVED_TO, _CREATE, _OVERFLOW, _IGNORED, _ONLY_FOLDER = 0x80, 0x100, 0x4000, 0x8000, 0x1000000


class Inotify:
    """Sees only this host's writes, which suits an NFS spool. Raises OSError at the limit."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self.descriptor: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self.descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def add(self, path: str) -> int | None:
        """The number of the folder's watch, which stays the same while the folder exists."""
        mask = _CREATE | _MOVED_TO | _ONLY_FOLDER
        number: int = self._libc.inotify_add_watch(self.descriptor, os.fsencode(path), mask)
        return number if number >= 0 else None

    def remove(self, number: int) -> None:
        self._libc.inotify_rm_watch(self.descriptor, number)

    def read(self) -> list[tuple[int, str | None]]:
        """Pairs of a watch's number and a new name, or None if the watch has ended.

        The number -1 means that events were lost.
        """
        events: list[tuple[int, str | None]] = []
        with contextlib.suppress(BlockingIOError):
            while data := os.read(self.descriptor, 16384):
                place = 0
                while place < len(data):
                    number, mask, _, size = _EVENT.unpack_from(data, place)
                    place += _EVENT.size + size
                    name = os.fsdecode(data[place - size : place].rstrip(b"\0"))
                    events.append((number, None if mask & (_IGNORED | _OVERFLOW) else name))
        return events

    def close(self) -> None:
        os.close(self.descriptor)
