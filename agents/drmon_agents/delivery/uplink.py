"""An agent's connection to the daemon: records, samples and retained topics over one MQTT link."""

import asyncio
import contextlib
import itertools
import logging
import math
import random
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from pathlib import Path

from msgspec.structs import replace

from drmon_agents.delivery.chunking import batch_payload, sample_payloads
from drmon_agents.delivery.outbox import Outbox
from drmon_agents.files import text_of
from drmon_bus.config.settings import AgentSettings
from drmon_bus.mqtt.access import SCHEDULER_LOGIN, Access
from drmon_bus.mqtt.link import Link, Message
from drmon_bus.service.lifecycle import wait_any
from drmon_schemas import __version__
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


def usual_login(sender: Sender) -> str:
    return level(sender.name) if sender.kind is Kind.HOST else SCHEDULER_LOGIN


class Uplink:
    """`async with uplink.open():` delivers whatever it is given. No method waits for the broker.

    `on_receipt` gets each receipt for this outbox. `on_audience` runs when the broker or the
    daemon has come up, which is a good moment for a fresh sample. The attribute `on_new_store`
    runs whenever the daemon names another store, which may lack the earlier records.
    """

    def __init__(
        self,
        settings: AgentSettings,
        sender: Sender,
        *,
        on_receipt: Callable[[Receipt], None] = lambda receipt: None,
        on_audience: Callable[[], None] = lambda: None,
    ) -> None:
        access = Access.of(settings, usual_login(sender))
        self.outbox = Outbox(
            settings.state_path / _OUTBOXES[sender.kind], settings.outbox_size * 2**20
        )
        if sender.kind is Kind.HOST:
            self.outbox.claim(sender.name, text_of(Path("/proc/sys/kernel/random/boot_id")))
        self._started, self._mark = time.time(), self.outbox.saved_mark()
        self._must_fork = asyncio.Event()
        self._sender = sender
        self._topics = Topics(settings.cluster)
        self._on_receipt = on_receipt
        self._on_reconnect = on_audience
        self._sample_numbers = itertools.count(self.outbox.starts << 32)
        self._retained: dict[Channel, Message] = {}
        self._unsent: dict[Channel, tuple[Message, ...]] = {}
        self.on_new_store: Callable[[], None] = lambda: None
        self._store_id: str | None = None
        self._new_store = asyncio.Event()
        self._ignored = False
        self._conflict_logged_at = -math.inf
        self._have_unsent = asyncio.Event()
        self._have_records = asyncio.Event()
        self._send_again = asyncio.Event()
        self._drained = asyncio.Event()
        self._confirmed = 0
        self._resend_after = FIRST_RESEND
        self._link = Link(
            access,
            subscriptions=[self._topics.receipts(sender), self._topics.daemon_status],
            will=self._will(),
            on_message=self._receive,
            on_connect=self._connected,
            spread=settings.interval,
            check_echoes=True,
        )
        self.set_status(Status(online=True))

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator["Uplink"]:
        with contextlib.closing(self.outbox):
            async with self._link.open(), asyncio.TaskGroup() as group:
                loops = self._send_records, self._send_latest, self._follow_stores, self._fork
                tasks = [group.create_task(loop()) for loop in loops]
                yield self
                if self._link.connected.is_set() and self.outbox.backlog:
                    await wait_any(self._drained, timeout=DRAIN_TIMEOUT)
                for task in tasks:
                    task.cancel()

    def record(self, records: Iterable[Report], state: Mapping[str, bytes | None] = {}) -> None:
        """Commit records for delivery exactly once, with the changes to the saved state."""
        self.outbox.add(records, state)
        if self.outbox.backlog:
            self._drained.clear()
            self._have_records.set()

    def sample(
        self,
        interval: float,
        tasks: list[TaskUsage],
        *,
        idle_job_ids: Iterable[str] = (),
        traced_job_ids: list[str] | None = None,
        loads: Mapping[str, float] = {},
        gpus: Iterable[GpuReading] = (),
        watching_since: float | None = None,
    ) -> None:
        """Send a sample if the broker is connected. A newer sample replaces an unsent one."""
        sample = Sample(
            stream=self.outbox.stream,
            sequence=0,
            time=time.time(),
            interval=interval,
            tasks=tasks,
            idle_job_ids=list(idle_job_ids),
            traced_job_ids=traced_job_ids,
            loads=dict(loads),
            gpus=list(gpus),
            backlog=self.outbox.backlog,
            watching_since=watching_since,
        )
        topic = self._topics.of(self._sender, Channel.USAGE)
        payloads = sample_payloads(sample, self._sample_numbers)
        self._queue(Channel.USAGE, *(Message(topic, payload, qos=0) for payload in payloads))

    def set_machine(self, machine: MachineInfo) -> None:
        self._retain(Channel.MACHINE, machine)

    def set_status(self, status: Status) -> None:
        outbox, self._status = self.outbox, status
        self._retain(
            Channel.STATUS,
            replace(status, version=__version__, stream=outbox.stream, backlog=outbox.backlog),
        )

    def _will(self) -> Message:
        return self._message(Channel.STATUS, Status(online=False, stream=self.outbox.stream))

    def _message(self, channel: Channel, body: object) -> Message:
        return Message(self._topics.of(self._sender, channel), encode(body), retain=True)

    def _retain(self, channel: Channel, body: object) -> None:
        self._retained[channel] = self._message(channel, body)
        self._queue(channel, self._retained[channel])

    def _queue(self, channel: Channel, *messages: Message) -> None:
        # A `MachineInfo` has no stream, so the daemon could not tell an ignored agent's apart.
        if not (self._ignored and channel is Channel.MACHINE):
            self._unsent[channel] = messages
            self._have_unsent.set()

    def _restore_topics(self) -> None:
        for channel, message in self._retained.items():
            self._queue(channel, message)

    def _connected(self) -> None:
        self._restore_topics()
        self._greet()

    def _greet(self) -> None:
        # Reset the backoff, since the first batch or receipt after an outage may be lost.
        self._resend_after = FIRST_RESEND
        self._send_greeting()
        self._send_again.set()
        self._on_reconnect()

    def _send_greeting(self, twin: float | None = None) -> None:
        ping = Ping(self.outbox.stream, self._started, twin, self._mark)
        self._queue(
            Channel.PING, Message(self._topics.of(self._sender, Channel.PING), encode(ping))
        )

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
            self._mark = receipt.mark or self._mark
            if receipt.greeting:
                self._check_copied_outbox(receipt.greeting)
            if receipt.through > self._confirmed:
                self._confirmed = receipt.through
                self._send_again.set()
            self._on_receipt(receipt)

    def _check_copied_outbox(self, greeting: Ping) -> None:
        """Of two agents on copies of one outbox, the older tells the newer to switch streams.

        The newer cannot decide alone, since an older greeting may be from a process that has ended.
        """
        if greeting.started in (None, self._started):
            return
        if greeting.twin == self._started:
            self._must_fork.set()
        elif greeting.started is not None and greeting.started > self._started:
            self._send_greeting(twin=greeting.started)
        elif greeting.twin is None:
            self._send_greeting()

    async def _fork(self) -> None:
        while True:
            await self._must_fork.wait()
            self._must_fork.clear()
            log.error(
                "another agent runs on a copy of this outbox, so this one takes a new stream; "
                "keep the state directory out of node images"
            )
            self.outbox.fork()
            self._confirmed = 0
            self._link.replace_will(self._will())
            self.set_status(self._status)
            self._greet()

    def _check_store(self, store_id: str | None) -> None:
        if store_id != self._store_id:
            self._store_id, self._ignored = store_id, False
            # `on_new_store` runs in a task, since its failure here would not stop the agent.
            self._new_store.set()

    def _check_name_conflict(self, receipt: Receipt) -> None:
        """Two agents with one name share a receipt topic, so each sees whom the daemon ignores."""
        own = receipt.stream == self.outbox.stream
        if own and self._ignored != receipt.ignored:
            self._ignored, self._conflict_logged_at = receipt.ignored, -math.inf
            if not self._ignored:
                log.info("the daemon heeds this agent again")
                self._connected()
        if (
            receipt.ignored
            and time.monotonic() - self._conflict_logged_at >= NAME_CONFLICT_REMINDER
        ):
            self._conflict_logged_at = time.monotonic()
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
                self._restore_topics()

    async def _follow_stores(self) -> None:
        while True:
            await self._new_store.wait()
            self._new_store.clear()
            self.on_new_store()

    async def _send_latest(self) -> None:
        while True:
            await self._have_unsent.wait()
            self._have_unsent.clear()
            messages, self._unsent = self._unsent.values(), {}
            # A failure is not retried: the next connection sends the retained topics again.
            await self._link.publish(*itertools.chain(*messages))

    async def _send_records(self) -> None:
        """One batch at a time, so that a gap in the numbers can only mean lost records."""
        topic = self._topics.of(self._sender, Channel.RECORDS)
        while True:
            if not self.outbox.backlog:
                self._drained.set()
                self._have_records.clear()
                await self._have_records.wait()
            await self._link.connected.wait()
            self._send_again.clear()
            if not (batch := self.outbox.batch(time.time())):
                continue
            await self._link.publish(Message(topic, batch_payload(batch)))
            await wait_any(self._send_again, timeout=self._resend_after * random.uniform(1, 1.5))
            if batch.stream != self.outbox.stream:
                continue
            # No receipt can cover more than was sent, whatever it claims.
            self._confirmed = min(self._confirmed, batch.first + len(batch.records) - 1)
            progress = self.outbox.confirm(self._confirmed, self._mark)
            if progress:
                self._resend_after = FIRST_RESEND
            elif not self._send_again.is_set():
                self._resend_after = min(self._resend_after * 2, LAST_RESEND)
