"""A wall clock that a test sets, for one process and its children."""

from pathlib import Path

from tests.harness.waiting import unavailable


class Clock:
    def __init__(self, path, offset=0):
        library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
        self._path = path
        self.set(offset)
        self.environment = {
            "LD_PRELOAD": str(library or unavailable("Debian's libfaketime is not installed")),
            "FAKETIME_TIMESTAMP_FILE": str(path),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            # Setting a real clock does not change the dates of files either.
            "NO_FAKE_STAT": "1",
        }

    def set(self, offset):
        fresh = self._path.with_suffix(".new")
        fresh.write_text(f"{offset:+d}\n")
        fresh.replace(self._path)
