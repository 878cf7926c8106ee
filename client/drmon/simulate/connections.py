"""One connection to the broker, shared by several simulated agents."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable

from drmon.simulate.outbox import Outbox
from drmon.simulate.totals import Totals
from drmon_bus.mqtt.access import Access
from drmon_bus.mqtt.link import Link, Message
from drmon_schemas.codec import InvalidMessageError, decode
from drmon_schemas.delivery import Receipt, Status
from drmon_schemas.topics import Channel, Sender, Topics

log = logging.getLogger(__name__)

#: Messages that are handed to the link at once.
WINDOW = 100


class Wire:
    """No method waits for the broker. A message replaces an unsent one of the same topic."""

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
            pump = group.create_task(self._pump())
            yield
            pump.cancel()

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

    def send_records(self, sender: Sender, outbox: Outbox) -> None:
        """Send a batch, if one is due."""
        if outbox.due(clock := time.monotonic()):
            self._totals.batches_resent += outbox.awaiting
            topic = self._topics.of(sender, Channel.RECORDS)
            self.send(Message(topic, outbox.batch(time.time(), clock)))

    async def clear_topics(self) -> bool:
        """Take back all that the broker retains for these agents; true if it took that."""
        clearings = [Message(topic, b"", retain=True) for topic in self._retained]
        self._retained.clear()
        self._unsent.clear()
        for start in range(0, len(clearings), WINDOW):
            if not await self.link.publish(*clearings[start : start + WINDOW]):
                return False
        return True

    def _connected(self) -> None:
        for message in self._retained.values():
            self.send(message)
        self._hurry()

    def _hurry(self) -> None:
        for _, outbox in self._outboxes.values():
            outbox.hurry()

    def _receive(self, message: Message) -> None:
        try:
            if message.topic == self._topics.daemon_status:
                if message.payload and decode(message.payload, Status).online:
                    self.daemon_is_up.set()
                    self._hurry()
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

    async def _pump(self) -> None:
        totals = self._totals
        while await self._have_unsent.wait():
            while self._unsent:
                messages = [self._unsent.pop(topic) for topic in list(self._unsent)[:WINDOW]]
                samples = sum(not message.qos for message in messages)
                # What fails is not kept: batches are resent, and retained topics restored.
                if await self.link.publish(*messages):
                    totals.samples += samples
                    totals.payload_bytes += sum(len(message.payload) for message in messages)
                else:
                    totals.samples_unsent += samples
            self._have_unsent.clear()
