"""Keeps open the kernel's files that every sample reads. Finding one costs more than reading it."""

import contextlib
import fcntl
import os
import resource
import threading
import time

#: The kernel holds a page for each, so this many take about 20 MB of its memory.
MAX_FILES = 4096
#: Seconds. Some files are read only at one sample in several.
SWEEP_EVERY = 70.0
#: Lower descriptors are left for all else, since select() can take no higher ones.
LOWEST = 1024
#: Further descriptors, for the processes whose exits are awaited.
_SPARE = 2048
_SIZE = 16384


class OpenFiles(threading.local):
    """For files that the kernel writes in one piece at each read. Each thread has its own.

    A file whose process or cgroup has gone gives an error, whatever has taken its name since.
    """

    def __init__(self) -> None:
        self._room = 0
        self._next_sweep = 0.0
        #: By path: those read since the last sweep, and those read only before it.
        self._fresh: dict[str, int] = {}
        self._idle: dict[str, int] = {}
        self._seldom: set[str] = set()

    def enable(self) -> None:
        """Until then nothing is kept. The caller must sweep from then on."""
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = min(LOWEST + MAX_FILES + _SPARE, hard)
        if soft < wanted:
            with contextlib.suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                soft = wanted
        self._room = max(0, min(soft, wanted) - LOWEST) * MAX_FILES // (MAX_FILES + _SPARE)

    def read(self, path: str, seldom: bool = False) -> bytes:
        """It raises what opening and reading would. A `seldom` file gives its place to others."""
        if not (descriptor := self._fresh.get(path)) and (descriptor := self._idle.pop(path, 0)):
            self._fresh[path] = descriptor
        if descriptor:
            try:
                text = os.pread(descriptor, _SIZE, 0)
            except OSError:
                text = b""
            if 0 < len(text) < _SIZE:
                return text
            self.forget(path)
        return self._read_anew(path, seldom)

    def folder(self, path: str) -> int | None:
        """A descriptor for looking into it. The caller must `forget` one that turns out gone."""
        if descriptor := self._fresh.get(path) or self._idle.pop(path, None):
            self._fresh[path] = descriptor
        elif self._make_room():
            with contextlib.suppress(OSError):
                descriptor = os.open(path, os.O_PATH | os.O_DIRECTORY)
                self._keep(path, descriptor)
                os.close(descriptor)
        return self._fresh.get(path)

    def forget(self, path: str) -> None:
        self._seldom.discard(path)
        os.close(self._fresh.pop(path, 0) or self._idle.pop(path))

    def sweep(self) -> None:
        """If it is time to, close those that have not been read since the last time."""
        if time.monotonic() < self._next_sweep:
            return
        self._next_sweep = time.monotonic() + SWEEP_EVERY
        for descriptor in self._idle.values():
            os.close(descriptor)
        self._seldom -= self._idle.keys()
        self._fresh, self._idle = {}, self._fresh

    def _read_anew(self, path: str, seldom: bool) -> bytes:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            text = os.read(descriptor, _SIZE)
            if len(text) == _SIZE:
                while more := os.read(descriptor, _SIZE):
                    text += more
            elif text and (self._has_room() if seldom else self._make_room()):
                self._keep(path, descriptor)
                if seldom and path in self._fresh:
                    self._seldom.add(path)
            return text
        finally:
            os.close(descriptor)

    def _has_room(self) -> bool:
        return len(self._fresh) + len(self._idle) < self._room

    def _make_room(self) -> bool:
        if self._seldom and not self._has_room():
            self.forget(self._seldom.pop())
        return self._has_room()

    def _keep(self, path: str, descriptor: int) -> None:
        with contextlib.suppress(OSError):
            # A file with a size is an ordinary one, which could be read after its removal.
            if not os.fstat(descriptor).st_size:
                self._fresh[path] = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, LOWEST)


#: Enabled in the meters' thread alone. In any other, a read opens its file anew.
OPEN_FILES = OpenFiles()
