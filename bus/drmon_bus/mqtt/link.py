"""The connection to the broker. It uses MQTT 3.1.1 only, and reconnects by itself."""

import asyncio
import contextlib
import logging
import random
import secrets
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

import aiomqtt

from drmon_bus.config.addresses import Broker
from drmon_bus.errors import FatalError
from drmon_bus.mqtt.access import Access
from drmon_bus.mqtt.acl_probe import Echoes
from drmon_bus.mqtt.batching import Bursts, Message
from drmon_bus.mqtt.connection import new_client, why_not
from drmon_bus.service.lifecycle import wait_any
from drmon_schemas.codec import InvalidMessageError, decode
from drmon_schemas.delivery import Status

__all__ = ["Link", "Message"]

log = logging.getLogger(__name__)

FIRST_RETRY = 0.25
LAST_RETRY = 30.0
FAREWELL_TIMEOUT = 2.0


def retry_pause(delay: float, spread: float) -> float:
    return random.uniform(delay / 2, max(delay, min(spread, LAST_RETRY)))


def _says_offline(payload: bytes) -> bool:
    try:
        return not decode(payload, Status).online
    except InvalidMessageError:
        return False


def _retrieve(future: asyncio.Future[Any]) -> None:
    """Keep asyncio from logging an abandoned future's exception."""
    if not future.cancelled():
        future.exception()


class Link:
    """`async with link.open():` keeps a connection up. A broker that is down is not an error.

    `on_message` runs as each message is read, and must be quick. `on_connect` runs after each
    connection, once the subscriptions hold. `will` is also published on a clean exit.
    With `check_echoes`, `on_connect` also runs when the will of an earlier process overwrites the
    status, as it does if that process died while cut off from the broker.
    Services that lose the broker together come back at random within `spread` seconds.
    A busy subscriber is cheaper if messages may wait for others for `gathering` seconds.
    A `quiet` link logs only for debugging, since another link or its caller tells of the broker.
    Without `announce`, a link logs its troubles but not its connections.
    """

    def __init__(
        self,
        access: Access,
        *,
        subscriptions: Sequence[str] = (),
        will: Message | None = None,
        on_message: Callable[[Message], None] = lambda message: None,
        on_connect: Callable[[], None] = lambda: None,
        spread: float = 0.0,
        check_echoes: bool = False,
        quiet: bool = False,
        announce: bool = True,
        gathering: float = 0.0,
    ) -> None:
        self.connected = asyncio.Event()
        #: Why each broker that has been tried is not connected.
        self.complaints: dict[Broker, str] = {}
        self._access, self._spread, self._check_echoes = access, spread, check_echoes
        self._echoes: Echoes | None = None
        self._subscriptions = list(subscriptions)
        self._will, self._gathering = will, gathering
        self._news_level = logging.INFO if announce and not quiet else logging.DEBUG
        self._trouble_level = logging.DEBUG if quiet else logging.WARNING
        self._guarded = will.topic if will and check_echoes else None
        if self._guarded:
            self._subscriptions.append(self._guarded)
        self._leaving = False
        self._on_message = on_message
        self._on_connect = on_connect
        # The same for every connection, so that a new one displaces a half-dead old one at once.
        # Otherwise the old one's will would come later and overwrite the status.
        self._identifier = f"drmon-{secrets.token_hex(8)}"
        self._client: Bursts | None = None
        self._lost = asyncio.Event()
        self._sending: set[asyncio.Task[None]] = set()
        self._closing = asyncio.Event()

    @property
    def dropped(self) -> list[str]:
        """With `check_echoes`: the families of topics that the broker takes but drops."""
        return self._echoes.dropped if self._echoes else []

    def replace_will(self, will: Message) -> None:
        """For a clean exit, and for the next connection."""
        self._will = will

    def forgo_will(self) -> None:
        """Leave without a farewell, since the status topic is another's."""
        self._will = None

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator["Link"]:
        async with asyncio.TaskGroup() as group:
            keeper = group.create_task(self._keep_connected())
            try:
                yield self
            finally:
                self._leaving = True
                if self._will:
                    # The broker sends no will after a clean disconnection.
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(FAREWELL_TIMEOUT):
                            await self.publish(self._will)
                self._closing.set()
                await asyncio.wait([keeper], timeout=FAREWELL_TIMEOUT if self._client else 0)
                keeper.cancel()

    async def publish(self, *messages: Message) -> bool:
        """Send the messages in order; true if the broker took them all."""
        client, lost = self._client, self._lost
        if client is None:
            return False
        sending = asyncio.ensure_future(self._send(client, messages))
        # The library would wait out its whole timeout after the broker dies.
        self._sending.add(sending)
        try:
            await asyncio.wait([sending])
            if sending.cancelled():
                return False
            sending.result()
        except aiomqtt.MqttError:
            lost.set()
            return False
        finally:
            self._sending.discard(sending)
            sending.cancel()
            sending.add_done_callback(_retrieve)
        return True

    async def _send(self, client: Bursts, messages: Sequence[Message]) -> None:
        if self._echoes:
            await self._echoes.before(messages)
        await client.publish(messages)

    async def _keep_connected(self) -> None:
        """Each round tries the brokers in turn, beginning after the one that was lost."""
        brokers, delay = deque(self._access.brokers), FIRST_RETRY
        # So that a cluster's agents spread over its brokers.
        random.shuffle(brokers)
        while True:
            for _ in range(len(brokers)):
                lasted = await self._connect(brokers[0])
                brokers.rotate(-1)
                if lasted or self._closing.is_set():
                    break
            # A broker that accepts and then drops us must not get a fast loop.
            delay = FIRST_RETRY if lasted > 1 else min(delay * 1.5, LAST_RETRY)
            await wait_any(self._closing, timeout=retry_pause(delay, self._spread))
            if self._closing.is_set():
                return

    async def _connect(self, broker: Broker) -> float:
        """Return for how many seconds the connection held."""
        began = None
        try:
            client = new_client(self._access, broker, self._identifier, self._will)
            bursts = Bursts(client, self._deliver, self._gathering)
            async with client:
                if self._subscriptions:
                    # QoS 0, since receipts make delivery sure. At QoS 1 Mosquitto replays only
                    # 1,020 retained topics, and NATS can stay deaf after losing a node.
                    await client.subscribe([(topic, 0) for topic in self._subscriptions])
                log.log(self._news_level, "connected to the broker at %s", broker)
                began = time.monotonic()
                self.complaints.clear()
                await self._serve(client, bursts)
            cause = "it stopped answering"
        except aiomqtt.MqttError as error:
            cause = "the connection was lost" if began else why_not(error, self._access, broker)
        except FatalError as error:
            cause = str(error)
        if cause != self.complaints.get(broker) and not self._closing.is_set():
            log.log(self._trouble_level, "waiting for the broker at %s: %s", broker, cause)
            self.complaints[broker] = cause
        return time.monotonic() - began if began else 0.0

    def _deliver(self, message: Message) -> None:
        if self._echoes and self._echoes.absorb(message):
            return
        if message.topic != self._guarded:
            self._on_message(message)
        elif not (message.retain or self._leaving) and _says_offline(message.payload):
            self._on_connect()

    async def _serve(self, client: aiomqtt.Client, bursts: Bursts) -> None:
        self._client, self._lost = bursts, asyncio.Event()
        lost = self._lost
        # Messages bypass the queue, so reading it only ever reports the disconnection.
        reading = asyncio.ensure_future(anext(client.messages))
        reading.add_done_callback(_retrieve)
        reading.add_done_callback(lambda _: lost.set())
        if self._check_echoes:
            self._echoes = Echoes(client, self._subscriptions, self._on_connect)
        try:
            self.connected.set()
            self._on_connect()
            await wait_any(lost, self._closing)
            if reading.done():
                reading.result()
        finally:
            if self._echoes:
                self._echoes.close()
            self._client = self._echoes = None
            self.connected.clear()
            reading.cancel()
            for sending in self._sending:
                sending.cancel()
