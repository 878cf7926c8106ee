"""Sends past jobs to the daemon, for the backfill and for `drmon import`.

There is no outbox: the daemon recognises a job that it has, so a batch is simply sent until it is
confirmed. The sender has a connection of its own, with no will and no status. So it does not count
as an agent, and its large messages delay no live report.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from drmon_bus.config.settings import ServiceSettings
from drmon_bus.mqtt.access import SCHEDULER_LOGIN, Access
from drmon_bus.mqtt.connection import Message
from drmon_bus.mqtt.link import Link
from drmon_bus.service.lifecycle import wait_any
from drmon_schemas.codec import InvalidMessageError, decode
from drmon_schemas.delivery import MAX_MESSAGE_BYTES, Status
from drmon_schemas.history import MAX_BATCH_JOBS, HistoryBatch, HistoryReceipt, PastJob, Span
from drmon_schemas.reports import Accounting
from drmon_schemas.topics import Channel, Kind, Sender, Topics

#: NATS takes 1 MB unless it is told otherwise.
BATCH_BYTES = 900_000
IN_FLIGHT = 4
#: Seconds without any receipt, after which the unconfirmed batches are sent again. It doubles.
FIRST_RESEND = 4.0
LAST_RESEND = 30.0
MAX_REASONS = 5

# Encoding and checking with these takes 60% of the time of `codec.encode` and `sanitised`.
_encode = msgspec.json.Encoder().encode
_check = msgspec.json.Decoder(PastJob).decode


class HistoryError(Exception):
    """The jobs cannot be delivered. The message names the cause."""


class StoreChangedError(HistoryError):
    """The daemon has another store, which may lack what was confirmed so far."""


@dataclass
class Tally:
    """What the daemon made of the jobs. If a receipt is lost, its batch counts as known."""

    added: int = 0
    completed: int = 0
    known: int = 0
    invalid: int = 0
    #: Why the first few of the invalid jobs were dropped.
    reasons: list[str] = field(default_factory=list)

    def note_invalid(self, reasons: list[str]) -> None:
        self.invalid += len(reasons)
        self.reasons = [*self.reasons, *reasons][:MAX_REASONS]


class _Unconfirmed(NamedTuple):
    #: How many batches were sent before this one.
    number: int
    payload: bytes
    #: False for the further pieces of a large job.
    counts: bool


class HistorySender:
    """`async with sender.open():` connects. Each coroutine may raise HistoryError.

    `sanitised` mends a record that has an invalid field. `patience` is how many seconds the daemon
    may be silent, restarts of it and of the broker included.
    """

    def __init__(
        self, settings: ServiceSettings, name: str, sanitised: Callable[[Any], Any], patience: float
    ) -> None:
        self.patience = patience
        self.tally = Tally()
        #: The store that gave the first receipt.
        self.store_id: str | None = None
        #: How many batches have been sent, without counting repeats.
        self.sent = 0
        topics, sender = Topics(settings.cluster), Sender(Kind.SCHEDULER, name)
        self._topic, self._status_topic = topics.of(sender, Channel.HISTORY), topics.daemon_status
        self._cluster, self._sanitised = settings.cluster, sanitised
        self._link = Link(
            Access.of(settings, SCHEDULER_LOGIN),
            subscriptions=[topics.history_receipts(sender), topics.daemon_status],
            on_message=self._receive,
            on_connect=self._resend_now,
            quiet=True,
        )
        #: By request, oldest first.
        self._unconfirmed: dict[str, _Unconfirmed] = {}
        self._wanted: list[Span] = []
        self._daemon_online = self._store_changed = self._must_resend = False
        self._last_claim = self._confirmed_claim = ""
        self._news = asyncio.Event()

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator["HistorySender"]:
        try:
            async with self._link.open():
                yield self
        except ExceptionGroup as group:
            # The link's task group wraps whatever the block raises.
            raise group.exceptions[0] from None

    @property
    def confirmed(self) -> int:
        """How many of the `sent` batches are confirmed, up to the first that is not."""
        return next((batch.number for batch in self._unconfirmed.values()), self.sent)

    async def wanted(self) -> list[Span]:
        """The times that the daemon wants filled in, newest first. This also sets `store_id`."""
        await self._send_batch([])
        await self.flush()
        return self._wanted

    async def send(self, jobs: Iterable[PastJob]) -> None:
        """Returns while the last batches are still in flight."""
        bodies: list[bytes] = []
        size = 0
        for job in jobs:
            first, *further = self._pieces(job) or [b""]
            if bodies and (len(bodies) == MAX_BATCH_JOBS or size + len(first) > BATCH_BYTES):
                await self._send_batch(bodies)
                bodies, size = [], 0
            if first:
                bodies.append(first)
                size += len(first) + 1
            if further:
                await self._send_batch(bodies)
                bodies, size = [], 0
            for piece in further:
                await self._send_batch([piece], counts=False)
        if bodies:
            await self._send_batch(bodies)

    async def flush(self) -> None:
        """Wait until all that was sent is confirmed."""
        await self._wait_until_at_most(0)

    async def cover(self, span: Span) -> bool:
        """Say that every job that ended in this time has been sent. False if one was invalid.

        Another store must never get the claim. So the claim is sent only just after a receipt
        from the right store, and is never repeated without a new one.
        """
        deadline = time.monotonic() + self.patience
        while True:
            await self.wanted()
            if self.tally.invalid:
                return False
            if time.monotonic() > deadline:
                raise HistoryError(self._why_silent())
            self._last_claim = claim = secrets.token_hex(8)
            self._news.clear()
            payload = _encode(HistoryBatch(request=claim, covered=span))
            await self._link.publish(Message(self._topic, payload))
            await wait_any(self._news, timeout=FIRST_RESEND)
            self._check_store()
            if self._confirmed_claim == claim:
                return True

    def _pieces(self, job: PastJob) -> list[bytes]:
        """The job's JSON, in several pieces if it is large, and in none if it cannot be sent."""
        try:
            try:
                _check(body := _encode(job))
            except msgspec.ValidationError:
                job = PastJob(job.job_id, [self._sanitised(record) for record in job.records])
                _check(body := _encode(job))
        except (msgspec.ValidationError, UnicodeEncodeError) as error:
            self.tally.note_invalid([f"job {job.job_id[:80]!r}: {error}"])
            return []
        if len(body) <= BATCH_BYTES:
            return [body]
        pieces = list(_split(job))
        if max(map(len, pieces)) > MAX_MESSAGE_BYTES - 1000:
            self.tally.note_invalid([f"job {job.job_id}: one record is too large for a message"])
            return []
        return pieces

    async def _send_batch(self, bodies: list[bytes], *, counts: bool = True) -> None:
        await self._wait_until_at_most(IN_FLIGHT - 1)
        request = secrets.token_hex(8)
        payload = _encode(HistoryBatch(request=request, jobs=[Raw(body) for body in bodies]))
        if not self._unconfirmed:
            self._must_resend = False
        self._unconfirmed[request] = _Unconfirmed(self.sent, payload, counts)
        self.sent += 1
        # If this fails, the next connection sends the batch again.
        await self._link.publish(Message(self._topic, payload))

    async def _wait_until_at_most(self, count: int) -> None:
        """Wait until at most `count` batches are unconfirmed, and resend them as needed."""
        heard = resent = time.monotonic()
        resend_after, waiting = FIRST_RESEND, len(self._unconfirmed)
        while True:
            self._news.clear()
            self._check_store()
            now = time.monotonic()
            if len(self._unconfirmed) <= count:
                return
            if len(self._unconfirmed) < waiting:
                heard = resent = now
                waiting = len(self._unconfirmed)
            if now >= heard + self.patience:
                raise HistoryError(self._why_silent())
            if self._must_resend or now >= resent + resend_after:
                resend_after = FIRST_RESEND if self._must_resend else resend_after * 2
                resent, resend_after = now, min(resend_after, LAST_RESEND)
                self._must_resend = False
                batches = self._unconfirmed.values()
                await self._link.publish(*(Message(self._topic, each.payload) for each in batches))
            else:
                due = min(heard + self.patience, resent + resend_after)
                await wait_any(self._news, timeout=due - now)

    def _check_store(self) -> None:
        if self._store_changed:
            raise StoreChangedError("the daemon has changed to a new or restored store")

    def _why_silent(self) -> str:
        if not self._link.connected.is_set():
            causes = "; ".join(f"{broker}: {why}" for broker, why in self._link.failures.items())
            return f"the broker cannot be reached ({causes or 'it does not answer'})"
        if not self._daemon_online:
            return f"no daemon of the cluster {self._cluster!r} is on this broker"
        return (
            f"the daemon gave no answer in {self.patience:g} s; it takes past jobs only from the "
            "scheduler agent's login, and only if it is not an older drmon than this one"
        )

    def _resend_now(self) -> None:
        self._must_resend = True
        self._news.set()

    def _receive(self, message: Message) -> None:
        with contextlib.suppress(InvalidMessageError):
            if message.topic != self._status_topic:
                self._note_receipt(decode(message.payload, HistoryReceipt))
                return
            self._daemon_online = bool(message.payload) and decode(message.payload, Status).online
            if self._daemon_online and not message.retain:
                self._resend_now()

    def _note_receipt(self, receipt: HistoryReceipt) -> None:
        """Senders with one name share the topic, so a receipt may be another's."""
        batch = self._unconfirmed.get(receipt.request)
        if batch is None and receipt.request != self._last_claim:
            return
        self._news.set()
        self.store_id = self.store_id or receipt.store_id
        if receipt.store_id != self.store_id:
            self._store_changed = True
        elif batch is None:
            self._confirmed_claim = receipt.request
        else:
            del self._unconfirmed[receipt.request]
            self._wanted = receipt.wanted
            self.tally.note_invalid(receipt.invalid)
            if batch.counts:
                self.tally.added += receipt.added
                self.tally.completed += receipt.completed
                self.tally.known += receipt.known


def _split(job: PastJob) -> Iterator[bytes]:
    """Pieces of whole attempts, or several for an attempt that has many tasks or steps.

    Only the end tells the daemon which job and attempt those belong to, so each piece repeats it.
    """
    whole: list[Raw] = []
    parts: list[Raw] = []
    size = 0
    for record in job.records:
        parts.append(Raw(_encode(record)))
        if isinstance(record, Accounting) and record.end is None:
            continue
        own = sum(map(len, parts)) + len(parts)
        if whole and size + own > BATCH_BYTES:
            yield from _with_end(job.job_id, [], whole)
            whole, size = [], 0
        if own > BATCH_BYTES:
            yield from _with_end(job.job_id, parts[:-1], parts[-1:])
        else:
            whole, size = whole + parts, size + own
        parts = []
    if whole:
        yield from _with_end(job.job_id, [], whole)
    if parts:
        yield from _with_end(job.job_id, parts, [])


def _with_end(job_id: str, parts: list[Raw], end: list[Raw]) -> Iterator[bytes]:
    room = max(BATCH_BYTES - sum(map(len, end)), BATCH_BYTES // 4)
    chunks: list[list[Raw]] = [[]]
    size = 0
    for part in parts:
        if chunks[-1] and size + len(part) > room:
            chunks.append([])
            size = 0
        chunks[-1].append(part)
        size += len(part) + 1
    for chunk in chunks:
        yield _encode({"jobId": job_id, "records": chunk + end})
