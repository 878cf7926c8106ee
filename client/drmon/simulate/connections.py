"""One connection to the broker, shared by several simulated agents."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable

from drmon.simulate.outbox import Outbox, fast_encode
from drmon.simulate.totals import Totals
from drmon_bus.mqtt.access import Access
from drmon_bus.mqtt.connection import Message
from drmon_bus.mqtt.link import Link
from drmon_schemas.codec import InvalidMessageError, decode
from drmon_schemas.delivery import Receipt, Status
from drmon_schemas.topics import Channel, Sender, Topics

log = logging.getLogger(__name__)

#: How many messages are passed to the link in one call.
PUBLISH_CHUNK = 100


class Connection:
    """Sends in the background. A new message replaces an unsent one with the same topic."""

    def __init__(
        self,
        access: Access,
        topics: Topics,
        outboxes: dict[Sender, Outbox],
        totals: Totals,
        on_receipt: Callable[[Receipt], None] = lambda receipt: None,
        *,
        quiet: bool = False,
    ) -> None:
        self.daemon_is_up = asyncio.Event()
        self._topics, self._totals, self._on_receipt = topics, totals, on_receipt
        self._outboxes = {topics.receipts(s): (s, outbox) for s, outbox in outboxes.items()}
        self._retained: dict[str, Message] = {}
        self._unsent: dict[str, Message] = {}
        self._have_unsent = asyncio.Event()
        self.link = Link(
            access,
            subscriptions=[topics.daemon_status, *self._outboxes],
            on_message=self._receive,
            on_connect=self._connected,
            quiet=quiet,
            announce=False,
        )

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        async with self.link.open(), asyncio.TaskGroup() as group:
            sending = group.create_task(self._send_loop())
            yield
            sending.cancel()

    @property
    def idle(self) -> bool:
        return not self._have_unsent.is_set()

    def send(self, message: Message) -> None:
        if message.retain:
            self._retained[message.topic] = message
        if not message.qos and message.topic in self._unsent:
            self._totals.samples_unsent += 1
        self._unsent[message.topic] = message
        self._have_unsent.set()

    def send_report(self, sender: Sender, channel: Channel, body: object) -> None:
        """Send a sample at QoS 0, or a status or a machine to be retained."""
        topic, is_sample = self._topics.of(sender, channel), channel is Channel.USAGE
        self.send(Message(topic, fast_encode(body), qos=int(not is_sample), retain=not is_sample))

    def send_records(self, sender: Sender, outbox: Outbox) -> None:
        """Send a batch, if one is due."""
        if outbox.due(clock := time.monotonic()):
            self._totals.batches_resent += outbox.awaiting
            topic = self._topics.of(sender, Channel.RECORDS)
            self.send(Message(topic, outbox.batch(time.time(), clock)))

    async def clear_topics(self) -> bool:
        """Clear these agents' retained topics. Returns whether the broker accepted that."""
        clearings = [Message(topic, b"", retain=True) for topic in self._retained]
        self._retained.clear()
        self._unsent.clear()
        for start in range(0, len(clearings), PUBLISH_CHUNK):
            if not await self.link.publish(*clearings[start : start + PUBLISH_CHUNK]):
                return False
        return True

    def _connected(self) -> None:
        for message in self._retained.values():
            self.send(message)
        self._reset_backoff()

    def _reset_backoff(self) -> None:
        for _, outbox in self._outboxes.values():
            outbox.reset_backoff()

    def _receive(self, message: Message) -> None:
        try:
            if message.topic == self._topics.daemon_status:
                if message.payload and decode(message.payload, Status).online:
                    self.daemon_is_up.set()
                    self._reset_backoff()
                else:
                    self.daemon_is_up.clear()
                return
            receipt = decode(message.payload, Receipt)
        except InvalidMessageError as error:
            log.warning("dropped an invalid message on %s: %s", message.topic, error)
            return
        sender, outbox = self._outboxes[message.topic]
        if receipt.stream == outbox.stream:
            outbox.confirm(receipt.through)
            self._on_receipt(receipt)
            self.send_records(sender, outbox)

    async def _send_loop(self) -> None:
        totals = self._totals
        while await self._have_unsent.wait():
            while self._unsent:
                messages = [self._unsent.pop(topic) for topic in list(self._unsent)[:PUBLISH_CHUNK]]
                samples = sum(not message.qos for message in messages)
                # Nothing is retried here: batches and retained topics are resent anyway.
                if await self.link.publish(*messages):
                    totals.samples += samples
                    totals.payload_bytes += sum(len(message.payload) for message in messages)
                else:
                    totals.samples_unsent += samples
            self._have_unsent.clear()
