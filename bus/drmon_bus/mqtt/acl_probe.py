"""Notices publishes that the broker drops. In MQTT 3.1.1 one that an ACL denies looks accepted.

Now and then a sender subscribes to the topic of a message that it is about to send, and expects
the message back. So no extra message is published.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Collection, Iterable

import aiomqtt

from drmon_bus.mqtt.batching import Message
from drmon_bus.service.lifecycle import wait_any
from drmon_schemas.topics import family

log = logging.getLogger(__name__)

PATIENCE = 3.0
#: How soon a family of topics is checked again: after an echo, and after none.
AFTER_ECHO, AFTER_SILENCE = 600.0, 0.0
#: A busy broker may lose one message; this many in a row are no accident.
MISSES = 2


class Echoes:
    """For one connection. `permanent` are the filters that it has subscribed to for good."""

    def __init__(
        self, client: aiomqtt.Client, permanent: Collection[str], on_mended: Callable[[], None]
    ) -> None:
        self._client, self._permanent, self._on_mended = client, permanent, on_mended
        self._due: dict[str, float] = {}
        self._misses: dict[str, int] = {}
        self._awaited: dict[str, tuple[bytes, asyncio.Event]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def dropped(self) -> list[str]:
        """The families of topics that the broker is dropping."""
        return sorted(name for name, count in self._misses.items() if count >= MISSES)

    async def before(self, messages: Iterable[Message]) -> None:
        """Call it before publishing. It may raise MqttError."""
        now = time.monotonic()
        for message in messages:
            if now >= self._due.get(name := family(message.topic), 0):
                self._due[name] = float("inf")
                heard = asyncio.Event()
                self._awaited[message.topic] = message.payload, heard
                if message.topic not in self._permanent:
                    await self._client.subscribe(message.topic)
                task = asyncio.create_task(self._await_echo(name, message, heard))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)

    def absorb(self, message: Message) -> bool:
        """Note an incoming message. True if it came only because of a check."""
        if not (awaited := self._awaited.get(message.topic)):
            return False
        if message.payload == awaited[0] and not message.retain:
            awaited[1].set()
        return message.topic not in self._permanent

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _await_echo(self, name: str, message: Message, heard: asyncio.Event) -> None:
        with contextlib.suppress(aiomqtt.MqttError):
            await wait_any(heard, timeout=PATIENCE)
            # Its answer also shows that the broker has got past the message, and is not just slow.
            await self._client.unsubscribe(
                f"{message.topic}/-" if message.topic in self._permanent else message.topic
            )
            del self._awaited[message.topic]
            self._judge(name, message.topic, heard.is_set())

    def _judge(self, name: str, topic: str, heard: bool) -> None:
        before = self._misses.get(name, 0)
        self._misses[name] = 0 if heard else before + 1
        self._due[name] = time.monotonic() + (AFTER_ECHO if heard else AFTER_SILENCE)
        if self._misses[name] == MISSES:
            log.error(
                "the broker drops what is published on %s; "
                "its ACL must let this login write and read that topic",
                topic,
            )
        elif heard and before >= MISSES:
            log.info("the broker takes %s again", topic)
            self._on_mended()
