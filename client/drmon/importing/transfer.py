"""Takes one import from the books to the daemon's last receipt."""

import contextlib
import time
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import NamedTuple

from drmon.display.units import timestamp
from drmon.importing.checkpoint import Checkpoint, Done, digest
from drmon.importing.progress import Meter
from drmon_agents.delivery.history import HistorySender
from drmon_agents.scheduler.books import (
    LAG,
    Books,
    BooksError,
    Slice,
    joined,
    overlap,
    reading,
    without,
)
from drmon_schemas.history import Span

#: Seconds that the daemon may take for its first answer, and for any later one.
FIRST_PATIENCE = 15.0
PATIENCE = 90.0


@dataclass(frozen=True, kw_only=True)
class Source:
    books: Books
    span: Span
    #: A saved file, and not the scheduler's own books.
    saved: bool
    #: It holds only some of the jobs.
    partial: bool


class _InFlight(NamedTuple):
    """A slice, which is confirmed once this many batches are."""

    batches: int
    digest: str
    covered: Span | None


class Transfer:
    def __init__(
        self, source: Source, sender: HistorySender, checkpoint: Checkpoint, meter: Meter
    ) -> None:
        self._source, self._sender = source, sender
        self._checkpoint, self._meter = checkpoint, meter
        self._done = Done("")
        self._in_flight: deque[_InFlight] = deque()
        self._latest = min(source.span[1], time.time() - (0 if source.saved else LAG))
        self._claimed: list[Span] = []
        self._remarks: set[str] = set()
        self._read = self._skipped = 0

    async def run(self) -> None:
        """Raises BooksError or HistoryError. Invalid jobs are in the sender's tally."""
        source, sender = self._source, self._sender
        async with contextlib.AsyncExitStack() as stack:
            if source.saved:
                # A file is refused at once, whether or not a daemon answers.
                slices = await stack.enter_async_context(reading(source.books, source.span))
                first = await anext(slices, None)
                await self._connect(stack)
                if first:
                    await self._send(first, first.progress)
                    await self._send_all(slices, 0, 1)
            else:
                await self._connect(stack)
                # The scheduler is spared the times that an earlier run has finished.
                spans = without([source.span], self._done.covered)
                whole, before = sum(end - start for start, end in spans), 0.0
                for start, end in spans:
                    async with reading(source.books, (start, end)) as slices:
                        await self._send_all(slices, before / whole, (end - start) / whole)
                    before += end - start
            await self._flush()
            if not source.partial:
                self._claimed = [span for span in self._done.covered if await sender.cover(span)]
        if not sender.tally.invalid:
            self._checkpoint.remove()

    def summary(self) -> list[str]:
        tally = self._sender.tally
        counts = (
            f"{tally.added:,} added, {tally.completed:,} completed, {tally.known:,} already known"
        )
        if self._skipped:
            counts += f", {self._skipped:,} confirmed by an earlier run"
        spans = [
            f"{timestamp(start) if start else 'the beginning'} to {timestamp(end)}"
            for start, end in self._claimed
        ]
        return [
            f"Jobs: {counts}.",
            f"History is complete from {', and from '.join(spans)}."
            if spans
            else "No time is counted as complete.",
        ]

    async def _connect(self, stack: contextlib.AsyncExitStack) -> None:
        sender = await stack.enter_async_context(self._sender.open())
        await sender.wanted()
        assert sender.store_id
        sender.patience = PATIENCE
        self._done = self._checkpoint.load(sender.store_id)
        if self._source.saved:
            # The file is read again, and may have changed.
            self._done.covered = []
        if self._done.slices:
            self._remark("Going on from where this import stopped.")

    async def _send_all(self, slices: AsyncIterator[Slice], before: float, share: float) -> None:
        try:
            async for part in slices:
                await self._send(part, before + share * part.progress)
        except BooksError:
            # The jobs that could be read are kept.
            await self._flush()
            raise

    async def _flush(self) -> None:
        await self._sender.flush()
        self._note_confirmed()

    async def _send(self, part: Slice, progress: float) -> None:
        for remark in part.remarks:
            self._remark(remark)
        name = digest(part.jobs)
        if name in self._done.slices:
            self._skipped += len(part.jobs)
        else:
            await self._sender.send(part.jobs)
        covered = overlap(part.covered, self._source.span[0], self._latest)
        self._in_flight.append(_InFlight(self._sender.sent, name, covered))
        self._note_confirmed()
        self._read += len(part.jobs)
        self._meter.advance(progress, self._read)

    def _note_confirmed(self) -> None:
        """Nothing counts as done after an invalid job, so that the next run meets it again."""
        done, confirmed, changed = self._done, self._sender.confirmed, False
        while self._in_flight and self._in_flight[0].batches <= confirmed:
            part = self._in_flight.popleft()
            if not self._sender.tally.invalid:
                done.slices.add(part.digest)
                done.covered = joined([*done.covered, *filter(None, [part.covered])])
                changed = True
        try:
            if changed:
                self._checkpoint.save(done)
        except OSError as error:
            self._remark(
                f"Cannot keep the progress in {self._checkpoint.path.parent}: {error.strerror}. "
                "If this import is stopped, it will start over."
            )

    def _remark(self, text: str) -> None:
        if text not in self._remarks:
            self._remarks.add(text)
            self._meter.remark(text)
