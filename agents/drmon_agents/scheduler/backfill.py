"""Fills in the history that the daemon lacks, from the scheduler's books, behind live work."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable

from drmon_agents.delivery.history import HistoryError, HistorySender, StoreChangedError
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
from drmon_agents.scheduler.sanitising import sanitised
from drmon_bus.config.settings import SchedulerSettings
from drmon_bus.service.lifecycle import wait_any
from drmon_schemas.history import Span

log = logging.getLogger(__name__)

BooksFactory = Callable[[SchedulerSettings], Books | None]

#: Seconds between questions to the daemon, when nothing suggests a new gap.
ASK_INTERVAL = 600.0
#: Seconds between looks at whether live work is done.
TURN_INTERVAL = 0.7
#: The backfill rests this many times as long as a slice took to read.
REST_FACTOR = 3
#: Seconds that the daemon may be silent.
PATIENCE = 60.0
#: Seconds until a backfill that failed is tried again. The wait doubles from the first to the last.
FIRST_RETRY = 60.0
LAST_RETRY = 6 * 3600.0


class Backfill:
    """`may_run` says whether it is the backfill's turn, and is asked before each slice.

    The daemon knows what is missing, so nothing is saved here. The task has no heartbeat: books
    that hang must not restart an agent whose polls work.
    """

    def __init__(
        self,
        settings: SchedulerSettings,
        name: str,
        books: BooksFactory,
        may_run: Callable[[], bool],
    ) -> None:
        self._settings, self._name = settings, name
        self._books, self._may_run = books, may_run
        self._woken = asyncio.Event()
        #: The times that were read for this store. What the books lack stays wanted, and reading
        #: them again would not help.
        self._read: list[Span] = []
        self._store_id: str | None = None
        self._logged: set[str] = set()
        #: This round has come as far as reading the books.
        self._filling = False

    def wake(self) -> None:
        """There may be a new gap."""
        self._woken.set()

    async def run(self) -> None:
        retry = FIRST_RETRY
        while True:
            await asyncio.sleep(TURN_INTERVAL)
            await self._turn()
            woken = self._woken.is_set()
            self._woken.clear()
            self._filling = False
            try:
                if (books := self._books(self._settings)) is None:
                    return
                unsettled = await self._fill_all(books)
            except StoreChangedError:
                continue
            except Exception as error:
                # Even a bug in a parser of old records must not end the live reports.
                if isinstance(error, HistoryError) and not self._filling:
                    if self._is_new("daemon"):
                        log.info("missing history is not filled in for now: %s", error)
                    await wait_any(self._woken, timeout=ASK_INTERVAL)
                    continue
                if self._is_new("failure"):
                    bug = not isinstance(error, BooksError | HistoryError)
                    log.warning("cannot fill in missing history: %s", error, exc_info=bug)
                # Nothing cuts this short: the same slice may fail again, or stop the daemon again.
                await asyncio.sleep(retry)
                retry = min(retry * 2, LAST_RETRY)
                continue
            self._logged -= {"daemon", "failure"}
            retry = FIRST_RETRY
            # After an outage, the daemon may note its gap only when the next poll has come.
            await wait_any(self._woken, timeout=LAG if woken or unsettled else ASK_INTERVAL)

    async def _turn(self) -> None:
        while not self._may_run():  # noqa: ASYNC110 (it depends on several things with no event)
            await asyncio.sleep(TURN_INTERVAL)

    async def _paced(self, slices: AsyncIterator[Slice]) -> AsyncIterator[Slice]:
        asked = time.monotonic()
        async for part in slices:
            rested_at = time.monotonic() + REST_FACTOR * (time.monotonic() - asked)
            yield part
            await asyncio.sleep(rested_at - time.monotonic())
            await self._turn()
            asked = time.monotonic()

    def _is_new(self, subject: str) -> bool:
        new = subject not in self._logged
        self._logged.add(subject)
        return new

    async def _fill_all(self, books: Books) -> bool:
        """Fill in each wanted time. True if some of it was too recent for the books to be whole."""
        began = time.time()
        recent: list[Span] = []
        while True:
            # A sender for each span, since an invalid job bars all of a sender's later claims.
            sender = HistorySender(self._settings, self._name, sanitised, PATIENCE)
            async with sender.open():
                wanted = await sender.wanted()
                if sender.store_id != self._store_id:
                    self._store_id, self._read, recent = sender.store_id, [], []
                # A gap that is still open grows, and must not keep this loop going.
                spans = without(wanted, [*self._read, *recent])
                span = next((each for each in spans if each[0] < began), None)
                if span is None:
                    return bool(recent)
                await self._turn()
                settled = time.time() - LAG
                await self._fill(books, span, settled, sender)
            self._read = joined([*self._read, *filter(None, [overlap(span, 0, settled)])])
            recent += filter(None, [overlap(span, settled, span[1])])

    async def _fill(self, books: Books, span: Span, settled: float, sender: HistorySender) -> None:
        # After a failure, its one warning says all there is to say.
        level = logging.DEBUG if "failure" in self._logged else logging.INFO
        log.log(level, "filling in the history %s", _in_words(span))
        self._filling, progress = True, 0.0
        covered: list[Span] = []
        try:
            async with reading(books, span) as slices:
                async for part in self._paced(slices):
                    for remark in filter(self._is_new, part.remarks):
                        log.info("%s", remark)
                    await sender.send(part.jobs)
                    await sender.flush()
                    whole = overlap(part.covered, span[0], min(span[1], settled))
                    if whole and without([whole], covered) and await sender.cover(whole):
                        covered = joined([*covered, whole])
                    progress = part.progress
        except BooksError as error:
            if progress < 1:
                raise
            # All was read, and some of it is damaged. Reading it again would not help.
            log.warning("some past jobs are left out: %s", error)
        tally = sender.tally
        counts = f"{tally.added} added, {tally.completed} completed, {tally.known} already known"
        log.info("filled in the history %s; jobs: %s", _in_words(span), counts)
        if tally.invalid:
            log.warning(
                "the daemon dropped %d of those jobs, so the report keeps a gap: %s",
                tally.invalid,
                "; ".join(tally.reasons),
            )
        elif lacking := without(filter(None, [overlap(span, 0, settled)]), covered):
            log.info("the scheduler's books may lack jobs %s", _in_words(lacking[0]))


def _in_words(span: Span) -> str:
    start, end = (time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(each)) for each in span)
    return f"from {start} to {end}"
