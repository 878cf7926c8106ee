"""Detects publishes that the broker's ACL denies. MQTT 3.1.1 acknowledges those like any other.

Now and then the probe subscribes to the topic of a message that is about to be sent, and expects
the broker to echo that message. So the probe publishes nothing of its own.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from drmon_bus.mqtt.connection import BrokerError, Connection, Message, is_subscribed
from drmon_schemas.topics import family

log = logging.getLogger(__name__)

ECHO_TIMEOUT = 3.0
#: Seconds until a topic family that passed is probed again. One that failed is probed at once.
PROBE_INTERVAL = 600.0
#: A busy broker may lose one message, so a denial takes this many missed echoes in a row.
MAX_MISSES = 2


class _Probe(NamedTuple):
    family: str
    sent: Message
    #: The connection has the topic through a subscription of its own.
    is_own: bool
    echoed: asyncio.Event


class AclProbe:
    """Probes one connection, each family of topics by itself.

    `subscriptions` are the connection's own filters, which the probe must leave subscribed.
    `on_allowed` runs when the broker accepts a family that it was denying.
    """

    def __init__(
        self, connection: Connection, subscriptions: Collection[str], on_allowed: Callable[[], None]
    ) -> None:
        self._connection, self._subscriptions = connection, subscriptions
        self._on_allowed = on_allowed
        #: By family: when the next probe is due, and how many echoes in a row were missed.
        self._due: dict[str, float] = {}
        self._misses: dict[str, int] = {}
        #: By topic: each family's latest probe. It is kept after its end, since a broker may
        #: deliver what it had queued even after the UNSUBACK.
        self._probes: dict[str, _Probe] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def denied(self) -> list[str]:
        """The families of topics that the broker is denying."""
        return sorted(name for name, count in self._misses.items() if count >= MAX_MISSES)

    async def before_publish(self, messages: Iterable[Message]) -> None:
        """Start a probe for each family that is due. Raises BrokerError."""
        now = time.monotonic()
        for message in messages:
            if now >= self._due.get(name := family(message.topic), 0):
                self._due[name] = math.inf
                is_own = is_subscribed(message.topic, self._subscriptions)
                probe = _Probe(name, message, is_own, asyncio.Event())
                self._probes = {topic: p for topic, p in self._probes.items() if p.family != name}
                self._probes[message.topic] = probe
                if not is_own:
                    await self._connection.subscribe(message.topic)
                task = asyncio.create_task(self._await_echo(probe))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)

    def consume(self, message: Message) -> bool:
        """Check an incoming message for an echo. True if only the probe subscribed to its topic."""
        if (probe := self._probes.get(message.topic)) is None:
            return False
        if message.payload == probe.sent.payload and not message.retain:
            probe.echoed.set()
        return not probe.is_own

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _await_echo(self, probe: _Probe) -> None:
        topic = probe.sent.topic
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(ECHO_TIMEOUT):
                await probe.echoed.wait()
        with contextlib.suppress(BrokerError):
            # The UNSUBACK shows that the broker has handled the message, and is not merely slow.
            # For a topic that must stay subscribed, an unused filter gets the same answer.
            await self._connection.unsubscribe(f"{topic}/-" if probe.is_own else topic)
            self._record(probe.family, topic, probe.echoed.is_set())

    def _record(self, name: str, topic: str, echoed: bool) -> None:
        misses = self._misses.get(name, 0)
        self._misses[name] = 0 if echoed else misses + 1
        self._due[name] = time.monotonic() + (PROBE_INTERVAL if echoed else 0)
        if self._misses[name] == MAX_MISSES:
            log.error(
                "the broker drops what is published on %s; "
                "its ACL must let this login write and read that topic",
                topic,
            )
        elif echoed and misses >= MAX_MISSES:
            log.info("the broker takes %s again", topic)
            self._on_allowed()
