"""An agent's connection to the daemon: records, samples and retained topics over one MQTT link."""

import asyncio
import contextlib
import functools
import itertools
import logging
import math
import random
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from pathlib import Path
from typing import TypedDict, Unpack

from msgspec.structs import replace

from drmon_agents.delivery.chunking import batch_payload, sample_payloads
from drmon_agents.delivery.outbox import Outbox
from drmon_agents.files import text_of
from drmon_bus.config.settings import AgentSettings
from drmon_bus.mqtt.access import SCHEDULER_LOGIN, Access
from drmon_bus.mqtt.connection import Message
from drmon_bus.mqtt.link import Link
from drmon_bus.service.lifecycle import wait_any
from drmon_schemas import __version__
from drmon_schemas.activity import Strays
from drmon_schemas.codec import InvalidMessageError, decode, encode
from drmon_schemas.delivery import Ping, Receipt, Sample, Status
from drmon_schemas.gpus import GpuReading
from drmon_schemas.jobs import TaskUsage
from drmon_schemas.reports import Report
from drmon_schemas.resources import MachineInfo
from drmon_schemas.topics import Channel, Kind, Sender, Topics, level

log = logging.getLogger(__name__)

#: Seconds to wait for a batch's receipt. The wait doubles from the first to the last.
FIRST_RESEND = 2.0
LAST_RESEND = 60.0
#: Seconds that a stopping agent waits for the receipt of its last records.
DRAIN_TIMEOUT = 1.0
#: Seconds between log messages about another agent that has this one's name.
NAME_CONFLICT_REMINDER = 60.0

_OUTBOXES = {Kind.HOST: "host-outbox.sqlite", Kind.SCHEDULER: "scheduler-outbox.sqlite"}


def default_login(sender: Sender) -> str:
    return level(sender.name) if sender.kind is Kind.HOST else SCHEDULER_LOGIN


class _OptionalFields(TypedDict, total=False):
    parts: list[TaskUsage]
    idle_job_ids: list[str]
    traced_job_ids: list[str] | None
    loads: dict[str, float]
    gpus: list[GpuReading]
    watching_since: float | None
    memory_used: int | None
    strays: list[Strays] | None


class Uplink:
    """`async with uplink.open():` delivers whatever it is given. No method waits for the broker.

    `on_receipt` gets each receipt for this outbox. `on_reconnect` runs when the broker or the
    daemon has come up, which is a good moment for a fresh sample. `on_new_store` runs whenever
    the daemon names another store, which may lack the earlier records.
    """

    def __init__(
        self,
        settings: AgentSettings,
        sender: Sender,
        *,
        on_receipt: Callable[[Receipt], None] = lambda receipt: None,
        on_reconnect: Callable[[], None] = lambda: None,
        on_new_store: Callable[[], None] = lambda: None,
    ) -> None:
        access = Access.of(settings, default_login(sender))
        self.outbox = Outbox(
            settings.state_path / _OUTBOXES[sender.kind], settings.outbox_size * 2**20
        )
        if sender.kind is Kind.HOST:
            self.outbox.claim(sender.name, text_of(Path("/proc/sys/kernel/random/boot_id")))
        self._on_new_store = on_new_store
        self._on_receipt, self._on_reconnect = on_receipt, on_reconnect
        self._sender, self._topics = sender, Topics(settings.cluster)
        self._topic = functools.partial(self._topics.of, sender)
        self._started = time.time()
        self._sample_numbers = itertools.count(self.outbox.starts << 32)
        self._store_id: str | None = None
        self._next_conflict_log = -math.inf
        self._new_store, self._must_fork = asyncio.Event(), asyncio.Event()
        self._link = Link(
            access,
            subscriptions=[self._topics.receipts(sender), self._topics.daemon_status],
            will=self._will(),
            on_message=self._receive,
            on_connect=self._connected,
            spread=settings.interval,
            probe_acl=True,
        )
        self._records = _RecordSender(self._link, self.outbox, self._topic(Channel.RECORDS))
        self._latest = _LatestSender(self._link)
        self.set_status(Status(online=True))

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator["Uplink"]:
        with contextlib.closing(self.outbox):
            async with self._link.open(), asyncio.TaskGroup() as group:
                tasks = [
                    group.create_task(self._records.run()),
                    group.create_task(self._latest.run()),
                    group.create_task(_each_time(self._new_store, self._on_new_store)),
                    group.create_task(_each_time(self._must_fork, self._fork)),
                ]
                yield self
                await self._records.drain()
                for task in tasks:
                    task.cancel()

    def record(self, records: Iterable[Report], state: Mapping[str, bytes | None] = {}) -> None:
        """Commit records for delivery exactly once, with the changes to the saved state."""
        self.outbox.add(records, state)
        self._records.wake()

    def sample(
        self, interval: float, tasks: list[TaskUsage], **fields: Unpack[_OptionalFields]
    ) -> None:
        """Send a `Sample` if the broker is connected. A newer sample replaces an unsent one."""
        sample = Sample(
            stream=self.outbox.stream,
            sequence=0,
            time=time.time(),
            interval=interval,
            tasks=tasks,
            backlog=self.outbox.backlog,
            **fields,
        )
        topic = self._topic(Channel.USAGE)
        payloads = sample_payloads(sample, self._sample_numbers)
        self._latest.send(Channel.USAGE, *(Message(topic, each, qos=0) for each in payloads))

    def set_machine(self, machine: MachineInfo) -> None:
        self._latest.send(Channel.MACHINE, self._retained(Channel.MACHINE, machine))

    def set_status(self, status: Status) -> None:
        outbox, self._status = self.outbox, status
        status = replace(status, version=__version__, stream=outbox.stream, backlog=outbox.backlog)
        self._latest.send(Channel.STATUS, self._retained(Channel.STATUS, status))

    def _will(self) -> Message:
        return self._retained(Channel.STATUS, Status(online=False, stream=self.outbox.stream))

    def _retained(self, channel: Channel, body: object) -> Message:
        return Message(self._topic(channel), encode(body), retain=True)

    def _connected(self) -> None:
        self._latest.resend_retained()
        self._greet()

    def _greet(self) -> None:
        self._send_greeting()
        self._records.resend_now()
        self._on_reconnect()

    def _send_greeting(self, twin: float | None = None) -> None:
        ping = Ping(self.outbox.stream, self._started, twin, self._records.mark)
        self._latest.send(Channel.PING, Message(self._topic(Channel.PING), encode(ping)))

    def _receive(self, message: Message) -> None:
        try:
            if message.topic == self._topics.daemon_status:
                status = decode(message.payload, Status) if message.payload else None
                if status and status.online:
                    self._check_store(status.store_id)
                    if not message.retain:
                        self._greet()
                return
            receipt = decode(message.payload, Receipt)
        except InvalidMessageError as error:
            log.warning("dropped an invalid message on %s: %s", message.topic, error)
            return
        self._check_name_conflict(receipt)
        if receipt.stream == self.outbox.stream:
            self._records.confirm(receipt)
            if receipt.greeting:
                self._check_copied_outbox(receipt.greeting)
            self._on_receipt(receipt)

    def _check_store(self, store_id: str | None) -> None:
        if store_id != self._store_id:
            self._store_id, self._latest.ignored = store_id, False
            self._new_store.set()

    def _check_name_conflict(self, receipt: Receipt) -> None:
        """Two agents with one name share a receipt topic, so each sees whom the daemon ignores."""
        own = receipt.stream == self.outbox.stream
        if own and self._latest.ignored != receipt.ignored:
            self._latest.ignored, self._next_conflict_log = receipt.ignored, -math.inf
            if not self._latest.ignored:
                log.info("the daemon heeds this agent again")
                self._connected()
        if receipt.ignored and time.monotonic() >= self._next_conflict_log:
            self._next_conflict_log = time.monotonic() + NAME_CONFLICT_REMINDER
            if receipt.holder:
                log.warning(
                    "the scheduler agent %s reports for this cluster, so the records of this one "
                    "wait until that one stops",
                    receipt.holder,
                )
                return
            log.error(
                "another agent reports as %s too, and the daemon ignores %s; "
                "stop one, or give it another --name",
                self._sender,
                "this one" if own else "that one",
            )
            if not own:
                self._latest.resend_retained()

    def _check_copied_outbox(self, greeting: Ping) -> None:
        """Of two agents on copies of one outbox, the older tells the newer to switch streams.

        The newer cannot decide alone, since an older greeting may be from a process that has ended.
        """
        if greeting.started is None or greeting.started == self._started:
            return
        if greeting.twin == self._started:
            self._must_fork.set()
        elif greeting.started > self._started:
            self._send_greeting(twin=greeting.started)
        elif greeting.twin is None:
            self._send_greeting()

    def _fork(self) -> None:
        log.error(
            "another agent runs on a copy of this outbox, so this one takes a new stream; "
            "keep the state directory out of node images"
        )
        self._records.fork()
        self._link.replace_will(self._will())
        self.set_status(self._status)
        self._greet()


async def _each_time(event: asyncio.Event, action: Callable[[], None]) -> None:
    """For actions that write to the outbox. A failure in a link's callback would stop nothing."""
    while True:
        await event.wait()
        event.clear()
        action()


class _LatestSender:
    """Sends each channel's latest value. A new value replaces one that is still unsent."""

    def __init__(self, link: Link) -> None:
        #: The daemon ignores this agent, because another has its name.
        self.ignored = False
        self._link = link
        self._retained: dict[Channel, Message] = {}
        self._unsent: dict[Channel, tuple[Message, ...]] = {}
        self._have_unsent = asyncio.Event()

    def send(self, channel: Channel, *messages: Message) -> None:
        if messages and messages[0].retain:
            self._retained[channel] = messages[0]
        # A `MachineInfo` has no stream, so the daemon could not tell it from the other agent's.
        if not (self.ignored and channel is Channel.MACHINE):
            self._unsent[channel] = messages
            self._have_unsent.set()

    def resend_retained(self) -> None:
        for channel, message in self._retained.items():
            self.send(channel, message)

    async def run(self) -> None:
        while True:
            await self._have_unsent.wait()
            self._have_unsent.clear()
            messages, self._unsent = self._unsent.values(), {}
            # A failure is not retried: the next connection sends the retained topics again.
            await self._link.publish(*itertools.chain(*messages))


class _RecordSender:
    """Sends the outbox's oldest batch, with backoff, until a receipt covers it.

    Only one batch is in flight, so that a gap in the numbers can only mean lost records.
    """

    def __init__(self, link: Link, outbox: Outbox, topic: str) -> None:
        #: From the latest receipt. Greetings carry it, so that the daemon can detect a rollback.
        self.mark = outbox.saved_mark()
        self._link, self._outbox, self._topic = link, outbox, topic
        self._confirmed = 0
        self._resend_after = FIRST_RESEND
        self._have_records = asyncio.Event()
        self._send_again = asyncio.Event()
        self._drained = asyncio.Event()

    def wake(self) -> None:
        if self._outbox.backlog:
            self._drained.clear()
            self._have_records.set()

    def confirm(self, receipt: Receipt) -> None:
        self.mark = receipt.mark or self.mark
        if receipt.through > self._confirmed:
            self._confirmed = receipt.through
            self._send_again.set()

    def resend_now(self) -> None:
        # Reset the backoff, since the first batch or receipt after an outage may be lost.
        self._resend_after = FIRST_RESEND
        self._send_again.set()

    def fork(self) -> None:
        self._outbox.fork()
        self._confirmed = 0

    async def drain(self) -> None:
        if self._link.connected.is_set() and self._outbox.backlog:
            await wait_any(self._drained, timeout=DRAIN_TIMEOUT)

    async def run(self) -> None:
        while True:
            if not self._outbox.backlog:
                self._drained.set()
                self._have_records.clear()
                await self._have_records.wait()
            await self._link.connected.wait()
            self._send_again.clear()
            if not (batch := self._outbox.batch(time.time())):
                continue
            await self._link.publish(Message(self._topic, batch_payload(batch)))
            await wait_any(self._send_again, timeout=self._resend_after * random.uniform(1, 1.5))
            if batch.stream != self._outbox.stream:
                continue
            # No receipt can cover more than was sent, whatever it claims.
            self._confirmed = min(self._confirmed, batch.first + len(batch.records) - 1)
            if self._outbox.confirm(self._confirmed, self.mark):
                self._resend_after = FIRST_RESEND
            elif not self._send_again.is_set():
                self._resend_after = min(self._resend_after * 2, LAST_RESEND)
