"""Reads a batch system's journals into the outbox, each from where it was left."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping, Sequence

from drmon_agents.scheduler.follower import Follower, Place
from drmon_agents.scheduler.protocol import Journal, Progress
from drmon_schemas.reports import Report

log = logging.getLogger(__name__)

#: Commits records together with the notes that account for them.
Commit = Callable[[list[Report], Mapping[str, bytes | None]], None]


class Journals:
    def __init__(
        self, journals: Sequence[Journal], notes: Mapping[str, bytes], commit: Commit
    ) -> None:
        self._readers = [_Reader(journal, notes, commit) for journal in journals]

    async def catch_up(self) -> None:
        """Read each to its end. A line waits for all that the earlier journals held by then."""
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
    def __init__(self, journal: Journal, notes: Mapping[str, bytes], commit: Commit) -> None:
        self._journal, self._commit = journal, commit
        self._key = f"place:{journal.path}"
        self._saved = Place.from_note(notes[self._key]) if self._key in notes else None
        self._complaint: str | None = None
        self.follower = Follower(journal.path, self._saved)
        self._began, self._losses = 0.0, 0

    async def read(self) -> list[bytes]:
        self._began = time.time()
        try:
            lines = await asyncio.to_thread(self.follower.read)
        except OSError as error:
            if error.strerror != self._complaint:
                journal = self._journal
                log.warning("cannot read %s, so %s: %s", journal.path, journal.lack, error.strerror)
            self._complaint = error.strerror
            return []
        self._complaint = None
        return lines

    async def take(self, lines: list[bytes]) -> None:
        place, journal = self.follower.place, self._journal
        if lines and journal.prepare:
            await journal.prepare()
        records, skipped = self._records(lines)
        notes: dict[str, bytes | None] = {}
        if place and (lines or place != self._saved):
            notes[self._key] = place.to_note()
        if journal.finish:
            at_end = self.follower.present and not lines and not self._complaint
            lost, self._losses = self.follower.losses > self._losses, self.follower.losses
            more, own = journal.finish(Progress(self._began, len(lines), at_end, lost or skipped))
            records += more
            notes |= own
        if records or notes:
            self._commit(records, notes)
        self._saved = place

    def _records(self, lines: list[bytes]) -> tuple[list[Report], bool]:
        """And whether any line was skipped."""
        records: list[Report] = []
        faults = []
        for line in lines:
            try:
                records += self._journal.read(line.decode(errors="replace"))
            except ValueError as error:
                faults.append(f"{error}: {line[:80]!r}")
        if faults:
            path = self._journal.path
            log.warning("skipped %d line(s) of %s; the first: %s", len(faults), path, faults[0])
        return records, bool(faults)
