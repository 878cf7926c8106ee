"""A service's link to the broker: MQTT 3.1.1, with reconnection and failover."""

import asyncio
import contextlib
import logging
import random
import secrets
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence

from drmon_bus.config.addresses import Broker
from drmon_bus.errors import FatalError
from drmon_bus.mqtt.access import Access
from drmon_bus.mqtt.acl_probe import AclProbe
from drmon_bus.mqtt.connection import BrokerError, Connection, Message
from drmon_schemas.codec import InvalidMessageError, decode
from drmon_schemas.delivery import Status

log = logging.getLogger(__name__)

#: The range of the back-off between rounds of connection attempts, in seconds.
MIN_BACKOFF = 0.25
MAX_BACKOFF = 30.0
#: Seconds that a clean exit waits for the broker to acknowledge the will.
WILL_TIMEOUT = 2.0


def retry_pause(backoff: float, spread: float) -> float:
    """Add jitter to the back-off, so that services do not all reconnect at one moment."""
    return random.uniform(backoff / 2, max(backoff, min(spread, MAX_BACKOFF)))


def _says_offline(payload: bytes) -> bool:
    try:
        return not decode(payload, Status).online
    except InvalidMessageError:
        return False


class Link:
    """`async with link.open():` keeps a connection up. A broker that is down is not an error.

    - `will` is published by the broker if this process dies, and by the link on a clean exit.
    - `on_message` runs as each message is read, and must be quick.
    - `on_connect` runs after each connection, once the subscriptions are acknowledged.
    - `spread`: services that lose the broker together return at random within this many seconds.
    - `probe_acl` turns on the ACL probe, and watches the will's topic. `on_connect` then also
      runs when something must be published again: after the ACL stops denying a topic, and after
      the late will of an earlier process has overwritten this one's status.
    - `quiet` logs only at debug level, for a caller that reports on the broker in another way.
    - `announce=False` logs failures, but not connections.
    - `read_delay`: seconds for which incoming messages may wait to be read in a batch.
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
        probe_acl: bool = False,
        quiet: bool = False,
        announce: bool = True,
        read_delay: float = 0.0,
    ) -> None:
        self.connected = asyncio.Event()
        #: The last failure of each broker that was tried since the last connection.
        self.failures: dict[Broker, str] = {}
        self._access, self._will = access, will
        self._on_message, self._on_connect = on_message, on_connect
        self._spread, self._probe_acl, self._read_delay = spread, probe_acl, read_delay
        self._connect_level = logging.INFO if announce and not quiet else logging.DEBUG
        self._failure_level = logging.DEBUG if quiet else logging.WARNING
        self._status_topic = will.topic if will and probe_acl else None
        self._subscriptions = list(subscriptions)
        if self._status_topic:
            self._subscriptions.append(self._status_topic)
        # One id for all connections, so that the broker drops a half-dead old connection at once.
        # Otherwise the old connection's will would come later, and overwrite the status.
        self._client_id = f"drmon-{secrets.token_hex(8)}"
        self._connection: Connection | None = None
        self._probe: AclProbe | None = None
        self._closing = False

    @property
    def denied_families(self) -> list[str]:
        """The families of topics that the broker's ACL denies. Needs `probe_acl`."""
        return self._probe.denied if self._probe else []

    def replace_will(self, will: Message) -> None:
        """Set the will for a clean exit and later connections. The open one keeps its own."""
        self._will = will

    def clear_will(self) -> None:
        """Publish no will at exit, because the status topic belongs to another process."""
        self._will = None

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator["Link"]:
        async with asyncio.TaskGroup() as group:
            connecting = group.create_task(self._keep_connected())
            try:
                yield self
            finally:
                self._closing = True
                if self._will:
                    # The broker sends no will after a clean disconnection.
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(WILL_TIMEOUT):
                            await self.publish(self._will)
                connecting.cancel()

    async def publish(self, *messages: Message) -> bool:
        """Send the messages in order. True if the broker took them all."""
        if (connection := self._connection) is None:
            return False
        try:
            if self._probe:
                await self._probe.before_publish(messages)
            await connection.publish(messages)
        except BrokerError:
            # Let `_use` clear `connected` first, or a caller that retries at once would spin.
            await asyncio.sleep(0)
            return False
        return True

    async def _keep_connected(self) -> None:
        """Each round tries the brokers in turn, beginning after the one that was lost."""
        brokers, backoff = deque(self._access.brokers), MIN_BACKOFF
        # Shuffling spreads a cluster's agents over its brokers.
        random.shuffle(brokers)
        while True:
            for _ in range(len(brokers)):
                lasted = await self._connect(brokers[0])
                brokers.rotate(-1)
                if lasted:
                    break
            # A broker that accepts a connection and drops it at once must not cause a fast loop.
            backoff = MIN_BACKOFF if lasted > 1 else min(backoff * 1.5, MAX_BACKOFF)
            await asyncio.sleep(retry_pause(backoff, self._spread))

    async def _connect(self, broker: Broker) -> float:
        """Make one connection and use it until it closes. Return the seconds that it lasted."""
        connection = Connection(self._access, broker, self._deliver, self._read_delay)
        lasted = 0.0
        try:
            async with connection.open(self._client_id, self._will):
                if self._subscriptions:
                    await connection.subscribe(*self._subscriptions)
                log.log(self._connect_level, "connected to the broker at %s", broker)
                began = time.monotonic()
                self.failures.clear()
                await self._use(connection)
            lasted = time.monotonic() - began
            cause = "it stopped answering" if connection.timed_out else "the connection was lost"
        except (BrokerError, FatalError) as error:
            # A FatalError is a password or certificate file that cannot be read just now.
            cause = str(error)
        if cause != self.failures.get(broker) and not self._closing:
            log.log(self._failure_level, "waiting for the broker at %s: %s", broker, cause)
            self.failures[broker] = cause
        return lasted

    async def _use(self, connection: Connection) -> None:
        self._connection = connection
        if self._probe_acl:
            self._probe = AclProbe(connection, self._subscriptions, self._on_connect)
        try:
            self.connected.set()
            self._on_connect()
            await connection.closed.wait()
        finally:
            if self._probe:
                self._probe.close()
            self._connection = self._probe = None
            self.connected.clear()

    def _deliver(self, message: Message) -> None:
        if self._probe and self._probe.consume(message):
            return
        if message.topic != self._status_topic:
            self._on_message(message)
        elif not (message.retain or self._closing) and _says_offline(message.payload):
            self._on_connect()
