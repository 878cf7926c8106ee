"""Takes agents' messages through the fold, commits, and then sends receipts."""

import asyncio
import functools
import logging
import time
from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from drmon_bus.mqtt.connection import Message
from drmon_bus.service.lifecycle import Lifecycle
from drmon_daemon.ingest.fair_queue import FairQueue
from drmon_daemon.ingest.history import HistoryIntake
from drmon_daemon.ingest.leader import LONG_WAIT
from drmon_daemon.state.cluster import Changes
from drmon_daemon.state.fold import Fold
from drmon_daemon.state.senders.liveness import CLOCK_TOLERANCE
from drmon_daemon.storage.checkpoints import Checkpoints
from drmon_daemon.storage.committer import Committer
from drmon_daemon.storage.rollback import RollbackCheck
from drmon_schemas import delivery
from drmon_schemas.codec import InvalidMessageError, check_report, decode, decode_sample
from drmon_schemas.delivery import Batch, Ping, Receipt, Status
from drmon_schemas.history import HistoryReceipt
from drmon_schemas.reports import Report
from drmon_schemas.resources import MachineInfo
from drmon_schemas.topics import Channel, Kind, Sender, Topics

log = logging.getLogger(__name__)

TICK = 0.5
#: How long the loop may fold before it commits and lets other work run.
FOLD_SLICE = 0.02
#: Messages are batched for this long, since waking up and committing cost more than folding.
READ_DELAY = 0.06
#: A machine's description stays in memory, so its limit is far below a message's.
MAX_MACHINE_BYTES = 2**20
#: A warning is logged once in this many seconds, and at most this many different ones are.
QUIET_TIME = 60.0
MAX_WARNINGS = 100


def subscriptions(topics: Topics) -> list[str]:
    return [
        topics.all_of(kind, channel)
        for kind in (Kind.SCHEDULER, Kind.HOST)
        for channel in Channel
        if (kind, channel) not in ((Kind.SCHEDULER, Channel.MACHINE), (Kind.HOST, Channel.HISTORY))
    ]


class LimitError(Exception):
    """A message that may be valid, but that is past a limit."""


def _limit(count: int, most: int, unit: str) -> None:
    if count > most:
        raise LimitError(f"it has over {most} {unit}")


class Intake:
    def __init__(
        self,
        committer: Committer,
        rollback: RollbackCheck,
        send_receipt: Callable[[Sender, Receipt | HistoryReceipt], None],
        history: HistoryIntake,
    ) -> None:
        #: Messages by channel, and dropped ones by reason.
        self.received: Counter[str] = Counter()
        self.dropped: Counter[str] = Counter()
        self._committer, self._rollback = committer, rollback
        self._fold = Fold(committer.cluster)
        self._parse = functools.lru_cache(2**17)(committer.topics.parse)
        self._send_receipt, self._history = send_receipt, history
        self._broker_lost = False
        self._last_round = time.monotonic(), time.time()
        self._queue = FairQueue()
        self.wake = asyncio.Event()
        self._receipts: list[tuple[Sender, Receipt]] = []
        self._warnings: set[str] = set()
        self._warnings_since = 0.0
        committer.watchers.append(self._log_notices)

    def receive(self, message: Message) -> None:
        if len(message.payload) > delivery.MAX_MESSAGE_BYTES:
            self._refuse(message, f"it has over {delivery.MAX_MESSAGE_BYTES} bytes")
            return
        if self._is_paused():
            self._rollback.preview(message)
        if not self._queue.add(message, time.time()):
            self.dropped["overload"] += 1
            self._warn(f"messages on {message.topic} come faster than they can be applied")
        self.wake.set()

    def note_denied(self, warning: str) -> None:
        self.dropped["denied"] += 1
        self._warn(warning)

    def is_behind(self) -> bool:
        """Whether a message has waited for over a second."""
        return (now := time.time()) - self._queue.read_until(now) > 1

    def _is_paused(self) -> bool:
        return not self._rollback.passed.is_set()

    def broker_reached(self) -> None:
        """Agents may have lost the broker too, and need time to come back."""
        self._broker_lost = False
        self._fold.broker_reached(time.time())

    async def run(self, life: Lifecycle, connected: Callable[[], bool] = lambda: True) -> None:
        checkpoints = Checkpoints(self._committer.cluster.jobs.unsaved(), time.monotonic())
        next_tick = 0.0
        while await life.pause(0 if self._has_work() else TICK, self.wake):
            self._note_daemon_faults(connected())
            if not await self._rollback.settle():
                continue
            await self._fold_queued()
            clock, share = time.monotonic(), 0.0
            if clock >= next_tick and not self._is_paused():
                next_tick, share = clock + TICK, checkpoints.share(clock, TICK)
                # With a backlog, silence is judged as of the last message read.
                self._fold.tick(self._queue.read_until(time.time()))
            await self._committer.commit(checkpoint=share)
            for sender, receipt in self._receipts:
                self._send_receipt(sender, replace(receipt, mark=self._rollback.mark()))
            self._receipts.clear()
            if self._history.is_due(live_work=bool(self._queue)) and not self._is_paused():
                self._send_receipt(*await self._history.apply_one())

    def _has_work(self) -> bool:
        return bool(self._queue or self._history) and not self._is_paused()

    def _note_daemon_faults(self, connected: bool) -> None:
        """A stall, a clock step or a lost broker in the daemon must not make hosts look silent."""
        before, self._last_round = self._last_round, (time.monotonic(), time.time())
        elapsed, by_wall_clock = (b - a for a, b in zip(before, self._last_round, strict=True))
        if abs(by_wall_clock - elapsed) > CLOCK_TOLERANCE:
            self._fold.clocks.daemon_clock_stepped()
        if elapsed > CLOCK_TOLERANCE:
            self._fold.clocks.daemon_stalled(elapsed, time.time())
        if elapsed > LONG_WAIT and not self._is_paused():
            self._rollback.stalled()
        if max(elapsed, abs(by_wall_clock - elapsed)) > CLOCK_TOLERANCE:
            self._fold.daemon_missed_messages(time.time())
        # A broker that stops may first publish every agent's last will.
        if not (self._broker_lost or self._queue or connected):
            self._broker_lost = True
            self._fold.broker_lost()

    async def _fold_queued(self) -> None:
        deadline = time.monotonic() + FOLD_SLICE
        while self._queue and time.monotonic() < deadline and not self._is_paused():
            message, arrival = self._queue.take()
            try:
                await self._fold_one(message, arrival)
            except LimitError as error:
                self._refuse(message, str(error))
            except InvalidMessageError as error:
                self.dropped["invalid"] += 1
                self._warn(f"dropped an invalid message on {message.topic}: {error}")

    async def _fold_one(self, message: Message, now: float) -> None:
        try:
            sender, channel = self._parse(message.topic)
        except ValueError as error:
            raise InvalidMessageError(str(error)) from None
        self.received[channel] += 1
        payload, receipt = message.payload, None
        if channel is Channel.USAGE:
            sample = decode_sample(payload)
            items = max(
                len(sample.tasks), len(sample.parts), len(sample.idle_job_ids), len(sample.gpus)
            )
            _limit(items, delivery.MAX_SAMPLE_ITEMS, "tasks, idle jobs or GPUs")
            if not message.retain:
                self._admit(sender, now)
                receipt = self._fold.sample(sender, sample, now)
        elif channel is Channel.RECORDS:
            batch = decode(payload, Batch)
            _limit(len(batch.records), delivery.MAX_BATCH_RECORDS, "records")
            self._admit(sender, now)
            self._rollback.note_batch(sender, batch)
            if not await self._rollback.settle():
                # With no receipt, the agent sends the batch again.
                return
            records = [self._checked(raw, sender) for raw in batch.records]
            await self._committer.recall(records)
            receipt = self._fold.batch(sender, batch, records, now)
        elif channel is Channel.HISTORY:
            allowed = sender.kind is Kind.SCHEDULER and not message.retain
            if allowed and not self._history.receive(sender, payload):
                self.dropped["overload"] += 1
        elif channel is Channel.PING:
            if (ping := decode(payload, Ping)).started is None:
                receipt = self._fold.ping(sender, ping, now)
            elif not message.retain:
                self._admit(sender, now)
                self._rollback.note_greeting(sender, ping)
                receipt = self._fold.greeting(sender, ping, now)
        elif channel is Channel.STATUS:
            status = decode(payload, Status) if payload else Status(online=False)
            if status.online:
                self._admit(sender, now)
            receipt = self._fold.status(sender, status, now, message.retain)
        else:
            _limit(len(payload), MAX_MACHINE_BYTES, "bytes")
            if facts := decode(payload, MachineInfo) if payload else None:
                self._admit(sender, now)
            self._fold.machine(sender, facts)
        if receipt:
            self._receipts.append((sender, receipt))

    def _admit(self, sender: Sender, now: float) -> None:
        if not self._fold.limits.admits(sender, now):
            raise LimitError(
                "the scheduler does not list this host, and max_unknown_hosts is reached"
                if sender.kind is Kind.HOST
                else "there are too many scheduler agents"
            )

    def _refuse(self, message: Message, why: str) -> None:
        self.dropped["limit"] += 1
        self._warn(f"refused a message on {message.topic}: {why}")

    def _checked(self, raw: object, sender: Sender) -> Report | None:
        try:
            return check_report(raw)
        except InvalidMessageError as error:
            self._warn(f"dropped an invalid record from {sender}: {error}")
            return None

    def _log_notices(self, changes: Changes) -> None:
        for notice in changes.notices:
            self._warn(notice)

    def _warn(self, text: str) -> None:
        if time.monotonic() - self._warnings_since > QUIET_TIME:
            self._warnings, self._warnings_since = set(), time.monotonic()
        text = text[:500]
        if text not in self._warnings and len(self._warnings) < MAX_WARNINGS:
            self._warnings.add(text)
            log.warning("%s", text)
