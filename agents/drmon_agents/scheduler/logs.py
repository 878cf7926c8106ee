"""Reads a batch system's logs into the outbox, each from its saved cursor."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence

from drmon_agents.delivery.saved_state import Codec, SavedState
from drmon_agents.scheduler.follower import Cursor, Follower
from drmon_agents.scheduler.protocol import Log, Progress
from drmon_schemas.reports import Report

log = logging.getLogger(__name__)

#: Commits records together with the saved state.
Commit = Callable[[list[Report]], None]


class LogReader:
    def __init__(self, logs: Sequence[Log], saved: SavedState, commit: Commit) -> None:
        self._readers = [_Reader(source, saved, commit) for source in logs]

    async def catch_up(self) -> None:
        """Read every log to its end.

        An earlier log may explain a later one's lines. So after each chunk is read, and before
        it is committed, all earlier logs are read to their ends.
        """
        await self._drain(self._readers)

    def close(self) -> None:
        for reader in self._readers:
            reader.follower.close()

    async def _drain(self, readers: list["_Reader"]) -> None:
        if not readers:
            return
        *earlier, last = readers
        while True:
            lines = await last.read()
            await self._drain(earlier)
            await last.commit(lines)
            if not lines:
                return


class _Reader:
    def __init__(self, source: Log, saved: SavedState, commit: Commit) -> None:
        self._source, self._commit = source, commit
        self._saved = saved
        self._cursor = saved.value(f"place:{source.path}", Codec(Cursor.encode, Cursor.decode))
        self._last_error: str | None = None
        self.follower = Follower(source.path, self._cursor.get())
        self._began, self._losses = 0.0, 0

    async def read(self) -> list[bytes]:
        self._began = time.time()
        try:
            lines = await asyncio.to_thread(self.follower.read)
        except OSError as error:
            if error.strerror != self._last_error:
                source = self._source
                log.warning(
                    "cannot read %s, so %s: %s", source.path, source.consequence, error.strerror
                )
            self._last_error = error.strerror
            return []
        self._last_error = None
        return lines

    async def commit(self, lines: list[bytes]) -> None:
        cursor, source = self.follower.cursor, self._source
        if lines and source.prepare:
            await source.prepare()
        records, skipped = self._records(lines)
        if cursor:
            self._cursor.put(cursor)
        if source.finish:
            at_end = self.follower.present and not lines and not self._last_error
            lost, self._losses = self.follower.losses > self._losses, self.follower.losses
            records += source.finish(Progress(self._began, len(lines), at_end, lost or skipped))
        if records or self._saved.changed:
            self._commit(records)

    def _records(self, lines: list[bytes]) -> tuple[list[Report], bool]:
        """The lines' records, and whether any line was skipped as invalid."""
        records: list[Report] = []
        errors = []
        for line in lines:
            try:
                records += self._source.read(line.decode(errors="replace"))
            except ValueError as error:
                errors.append(f"{error}: {line[:80]!r}")
        if errors:
            path = self._source.path
            log.warning("skipped %d line(s) of %s; the first: %s", len(errors), path, errors[0])
        return records, bool(errors)
