"""The scheduler agent: one loop polls, one follows the logs, and one fills in missing history."""

import asyncio
import contextlib
import logging
import math
import socket
import time

from msgspec.structs import replace

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.delivery.uplink import Uplink
from drmon_agents.scheduler.backfill import Backfill, BooksFactory
from drmon_agents.scheduler.logs import LogReader
from drmon_agents.scheduler.protocol import PollError, SchedulerFactory
from drmon_agents.scheduler.sanitising import sanitised
from drmon_agents.scheduler.tracker import JobTracker
from drmon_bus.config.settings import SchedulerSettings
from drmon_bus.service.lifecycle import Lifecycle
from drmon_schemas.delivery import Receipt, Status
from drmon_schemas.enums import Private
from drmon_schemas.reports import Report
from drmon_schemas.topics import Kind, Sender

log = logging.getLogger(__name__)

LOG_INTERVAL = 0.5
#: The agent rests this many times as long as a poll took, so a slow scheduler is asked less often.
REST_FACTOR = 3
#: Seconds. Caps that rest after a failed poll, such as one that timed out.
LONGEST_RETRY = 30.0
#: Seconds. A gap between polls is reported if it exceeds both this and three usual intervals.
LEAST_GAP = 15.0


async def serve(
    settings: SchedulerSettings,
    system: str,
    factory: SchedulerFactory,
    books: BooksFactory,
    life: Lifecycle,
) -> None:
    await Agent(settings, system, factory, books, life).run()


def rest_after(duration: float, interval: float, *, ok: bool) -> float:
    """Seconds from the end of one poll to the start of the next."""
    stretched = duration * REST_FACTOR
    return max(interval - duration, stretched if ok else min(stretched, LONGEST_RETRY))


class Agent:
    def __init__(
        self,
        settings: SchedulerSettings,
        system: str,
        factory: SchedulerFactory,
        books: BooksFactory,
        life: Lifecycle,
    ) -> None:
        self._interval = settings.interval
        self._gap_limit = max(LEAST_GAP, 3 * settings.interval)
        self._system = system
        self._life = life
        self._name = settings.name or socket.gethostname()
        self._backfill = Backfill(settings, self._name, books, self._may_backfill)
        self._uplink = Uplink(
            settings,
            Sender(Kind.SCHEDULER, self._name),
            on_receipt=self._on_receipt,
            on_reconnect=self._on_reconnect,
            on_new_store=self._backfill.wake,
        )
        self._saved = SavedState(self._uplink.outbox.saved_state())
        self._scheduler = factory(settings, self._saved)
        self._tracker = JobTracker(self._saved)
        self._listing_wanted = True
        self._records_since_listing = 0
        self._poll_now = asyncio.Event()
        #: The earliest monotonic time at which a reconnection may trigger a poll.
        self._rested_at = math.inf
        self._failures: set[str] = set()
        self._unwatched: frozenset[str] = frozenset()
        self._restricted: str | None = None
        self._private: frozenset[Private] | None = None
        self._standby = False
        #: The monotonic time of the last good poll.
        self._polled_at = -math.inf

    async def run(self) -> None:
        log.info("watching %s as %s, every %g s", self._system, self._name, self._interval)
        self._uplink.set_status(self._status(self._interval))
        async with self._uplink.open(), asyncio.TaskGroup() as group:
            caught_up = asyncio.Event()
            loops = [
                group.create_task(loop(caught_up)) for loop in (self._log_loop, self._poll_loop)
            ]
            loops.append(group.create_task(self._backfill.run()))
            self._life.ready()
            await self._life.stopping.wait()
            for loop in loops:
                loop.cancel()

    def _status(self, interval: float) -> Status:
        return Status(
            online=True,
            scheduler=self._system,
            restricted=self._restricted,
            private=None if self._private is None else sorted(self._private),
            interval=interval,
            directives=self._scheduler.directives,
            wording=self._scheduler.wording,
        )

    def _record(self, records: list[Report]) -> None:
        self._uplink.record(map(sanitised, records), self._saved.take_changes())
        self._records_since_listing += len(records)

    def _may_backfill(self) -> bool:
        """Whether this agent speaks for the whole cluster, and has no live work left to deliver."""
        waiting = self._listing_wanted or self._uplink.outbox.backlog
        return not (waiting or self._standby or self._restricted or self._failures)

    def _on_receipt(self, receipt: Receipt) -> None:
        self._standby = receipt.ignored
        if receipt.unwatched_machines is not None:
            self._unwatched = frozenset(receipt.unwatched_machines)
        listing_in_outbox = self._uplink.outbox.backlog > self._records_since_listing
        # Each poll causes a receipt, so a repeated request for a listing must not trigger a poll.
        if receipt.want_listing and not listing_in_outbox and not self._listing_wanted:
            self._listing_wanted = True
            self._poll_now.set()

    def _on_reconnect(self) -> None:
        """Poll soon: until it hears of a poll, a new daemon shows jobs only to their owners."""
        self._backfill.wake()
        if time.monotonic() >= self._rested_at:
            self._poll_now.set()

    async def _poll_loop(self, caught_up: asyncio.Event) -> None:
        # Read the logs first. Their cursors must be set before a polled job can end, and the
        # logs give the causes of the ends that the first listing implies.
        await caught_up.wait()
        self._life.heartbeat("the poll")
        while True:
            began, self._rested_at = time.monotonic(), math.inf
            error = await self._poll()
            duration = time.monotonic() - began
            rest = rest_after(duration, self._interval, ok=error is None)
            if error is None:
                if time.monotonic() - self._polled_at > self._gap_limit:
                    self._backfill.wake()
                self._polled_at = time.monotonic()
                self._rested_at = time.monotonic() + duration * REST_FACTOR
                self._gap_limit = max(LEAST_GAP, 3 * (duration + rest))
            status = self._status(max(rest, self._interval))
            self._uplink.set_status(
                replace(status, poll_ok=error is None, poll_error=error, poll_duration=duration)
            )
            if not await self._life.pause(rest, self._poll_now):
                return

    async def _poll(self) -> str | None:
        """Poll once and record what changed. A failure records nothing, and returns its cause."""
        self._tracker.poll_begins()
        try:
            snapshot = await self._scheduler.poll(self._unwatched)
        except PollError as error:
            if str(error) not in self._failures:
                log.warning("the poll failed, so jobs are stale until one succeeds: %s", error)
            self._failures.add(str(error))
            return str(error)
        if self._failures:
            log.info("%s answers again", self._system)
            self._failures.clear()
        self._log_restriction(snapshot.restricted)
        self._private = snapshot.private
        records = self._tracker.gap_records(snapshot.time, self._gap_limit)
        records += self._tracker.records_for(snapshot, time.time(), listing=self._listing_wanted)
        self._record(records)
        if self._listing_wanted:
            self._listing_wanted, self._records_since_listing = False, 0
            self._poll_now.clear()
        if snapshot.usage or snapshot.loads:
            self._uplink.sample(self._interval, snapshot.usage, loads=snapshot.loads)
        return None

    def _log_restriction(self, reason: str | None) -> None:
        if reason and reason != self._restricted:
            log.warning("the view is restricted, so what is out of sight is stale: %s", reason)
        elif self._restricted and not reason:
            log.info("the view is no longer restricted")
        self._restricted = reason

    async def _log_loop(self, caught_up: asyncio.Event) -> None:
        def commit(records: list[Report]) -> None:
            # The daemon must hear of a gap in the polls before any job end that fell in the gap.
            lapse = self._tracker.gap_records(time.time(), self._gap_limit) if records else []
            self._record(lapse + records)
            self._tracker.track_ends(records)
            # Catching up after a long absence can outlast the watchdog.
            self._life.heartbeat()

        self._life.heartbeat("the reading of the logs")
        logs = LogReader(self._scheduler.logs, self._saved, commit)
        with contextlib.closing(logs):
            while True:
                await logs.catch_up()
                caught_up.set()
                if not await self._life.pause(LOG_INTERVAL):
                    return
