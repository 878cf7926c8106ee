"""Reads a batch system's logs into the outbox, each from where it was left."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence

from drmon_agents.delivery.saved_state import Codec, SavedState
from drmon_agents.scheduler.follower import Follower, Place
from drmon_agents.scheduler.protocol import Log, Progress
from drmon_schemas.reports import Report

log = logging.getLogger(__name__)

#: Commits records together with the saved state.
Commit = Callable[[list[Report]], None]


class LogReader:
    def __init__(self, logs: Sequence[Log], saved: SavedState, commit: Commit) -> None:
        self._readers = [_Reader(source, saved, commit) for source in logs]

    async def catch_up(self) -> None:
        """Read each to its end. A line waits for all that the earlier logs held by then."""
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
            await last.take(lines)
            if not lines:
                return


class _Reader:
    def __init__(self, source: Log, saved: SavedState, commit: Commit) -> None:
        self._source, self._commit = source, commit
        self._saved = saved
        self._place = saved.value(f"place:{source.path}", Codec(Place.encode, Place.decode))
        self._complaint: str | None = None
        self.follower = Follower(source.path, self._place.get())
        self._began, self._losses = 0.0, 0

    async def read(self) -> list[bytes]:
        self._began = time.time()
        try:
            lines = await asyncio.to_thread(self.follower.read)
        except OSError as error:
            if error.strerror != self._complaint:
                source = self._source
                log.warning("cannot read %s, so %s: %s", source.path, source.lack, error.strerror)
            self._complaint = error.strerror
            return []
        self._complaint = None
        return lines

    async def take(self, lines: list[bytes]) -> None:
        place, source = self.follower.place, self._source
        if lines and source.prepare:
            await source.prepare()
        records, skipped = self._records(lines)
        if place:
            self._place.put(place)
        if source.finish:
            at_end = self.follower.present and not lines and not self._complaint
            lost, self._losses = self.follower.losses > self._losses, self.follower.losses
            records += source.finish(Progress(self._began, len(lines), at_end, lost or skipped))
        if records or self._saved.changed:
            self._commit(records)

    def _records(self, lines: list[bytes]) -> tuple[list[Report], bool]:
        """And whether any line was skipped."""
        records: list[Report] = []
        faults = []
        for line in lines:
            try:
                records += self._source.read(line.decode(errors="replace"))
            except ValueError as error:
                faults.append(f"{error}: {line[:80]!r}")
        if faults:
            path = self._source.path
            log.warning("skipped %d line(s) of %s; the first: %s", len(faults), path, faults[0])
        return records, bool(faults)
