"""A cache of descriptors for the kernel's files that every sample reads.

Looking up such a file's path costs more than reading the file.
"""

import contextlib
import fcntl
import os
import resource
import threading
import time

from drmon_agents.files import bytes_of

#: The kernel holds a page for each open file, so this many take about 20 MB of its memory.
MAX_FILES = 4096
#: Seconds. Some files are read only every two minutes.
SWEEP_EVERY = 140.0
#: Lower descriptors are left for the rest of the program, since select() takes no higher ones.
FIRST_DESCRIPTOR = 1024
#: Further descriptors, for the pidfds of the tasks.
_PIDFDS = 2048
_SIZE = 16384


class OpenFiles(threading.local):
    """For files that the kernel writes in one piece at each read. Each thread has its own cache.

    A cached descriptor is never stale: once its process or cgroup has gone, reading it fails,
    even if another has taken the name.
    """

    def __init__(self) -> None:
        self._capacity = 0
        self._next_sweep = 0.0
        #: Descriptors by path: used since the last sweep, and used only before it.
        self._used: dict[str, int] = {}
        self._idle: dict[str, int] = {}

    def enable(self) -> None:
        """Starts caching in this thread, which must call `sweep` from then on."""
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = min(FIRST_DESCRIPTOR + MAX_FILES + _PIDFDS, hard)
        if soft < wanted:
            with contextlib.suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                soft = wanted
        available = max(0, min(soft, wanted) - FIRST_DESCRIPTOR)
        self._capacity = available * MAX_FILES // (MAX_FILES + _PIDFDS)

    def read(self, path: str) -> bytes:
        """Raises OSError as opening and reading the file would."""
        if descriptor := self._used.get(path) or self._revive(path):
            try:
                text = os.pread(descriptor, _SIZE, 0)
            except OSError:
                text = b""
            if 0 < len(text) < _SIZE:
                return text
            os.close(self._used.pop(path))
        descriptor = os.open(path, os.O_RDONLY)
        try:
            text = os.read(descriptor, _SIZE)
            if len(text) == _SIZE:
                while more := os.read(descriptor, _SIZE):
                    text += more
            elif text:
                self._keep(path, descriptor)
            return text
        finally:
            os.close(descriptor)

    def read_in(self, folder: str, name: str) -> tuple[bytes, int]:
        """A file's text and its folder's link count. Only the folder is kept open.

        Raises OSError if the folder has gone.
        """
        if descriptor := self._used.get(folder) or self._revive(folder):
            if text := bytes_of(name, descriptor):
                return text, os.fstat(descriptor).st_nlink
            os.close(self._used.pop(folder))
        descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
        try:
            if text := bytes_of(name, descriptor):
                self._keep(folder, descriptor)
            return text, os.fstat(descriptor).st_nlink
        finally:
            os.close(descriptor)

    def sweep(self) -> None:
        """Every `SWEEP_EVERY` seconds, closes the files that went unread since the last sweep."""
        if time.monotonic() < self._next_sweep:
            return
        self._next_sweep = time.monotonic() + SWEEP_EVERY
        for descriptor in self._idle.values():
            os.close(descriptor)
        self._used, self._idle = {}, self._used

    def _revive(self, path: str) -> int | None:
        if descriptor := self._idle.pop(path, None):
            self._used[path] = descriptor
        return descriptor

    def _keep(self, path: str, descriptor: int) -> None:
        if len(self._used) + len(self._idle) >= self._capacity:
            return
        with contextlib.suppress(OSError):
            # A file with a size is an ordinary one, which could still be read after its removal.
            if not os.fstat(descriptor).st_size:
                self._used[path] = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, FIRST_DESCRIPTOR)


#: Enabled only in the thread that takes samples. In any other, each read opens its file.
OPEN_FILES = OpenFiles()
