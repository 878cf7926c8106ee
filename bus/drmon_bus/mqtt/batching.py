"""Many messages at a time, through the paho client beneath aiomqtt.

aiomqtt takes a round of the event loop for each message that it reads, and a task and a timer for
each that it sends. Those cost more than the message does.
"""

import asyncio
import socket
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import aiomqtt

#: How long one round of the loop may go on reading.
READING_TURN = 0.01
#: So many bytes are read at once, even while messages gather.
FLOOD = 512 * 1024
MANY = 50
#: How often a broker that confirms out of order is looked at again.
RECHECK = 0.01


class Message(NamedTuple):
    topic: str
    payload: bytes
    #: Sending: the broker keeps it. Receiving: it was kept, so its sender may be long gone.
    retain: bool = False
    qos: int = 1


class Bursts:
    """It hands each message to `deliver` as it is read, and reads on while more are there.

    The next ones then wait in the kernel for up to `gathering` seconds, which saves wake-ups.
    """

    def __init__(
        self, client: aiomqtt.Client, deliver: Callable[[Message], None], gathering: float
    ) -> None:
        self._client, self._deliver, self._gathering = client, deliver, gathering
        self._paho = paho = client._client
        self._read_some = paho.loop_read
        self._arrived = self._resting = False
        self._hurried = 0
        # Its public callback comes after a topic matcher that leaves a reference cycle each time.
        paho._handle_on_message = self._on_message  # type: ignore[method-assign]
        paho.loop_read = self._read  # type: ignore[method-assign]

    async def publish(self, messages: Sequence[Message]) -> None:
        """Return once the broker has confirmed those of QoS 1. It may raise MqttError."""
        # Whoever sends this many has more to send, and the confirmations must not gather.
        hurried = len(messages) >= MANY
        self._hurried += hurried
        try:
            if hurried and self._resting:
                self._rest(False)
            if messages:
                await self._publish(messages)
        finally:
            self._hurried -= hurried

    async def _publish(self, messages: Sequence[Message]) -> None:
        *most, last = messages
        sent = [self._paho.publish(m.topic, m.payload, m.qos, m.retain) for m in most]
        if failures := [info.rc for info in sent if info.rc]:
            raise aiomqtt.MqttCodeError(failures[0], "Could not publish message")
        await self._client.publish(last.topic, last.payload, last.qos, last.retain)
        deadline = time.monotonic() + self._client.timeout
        while sent := [info for info in sent if info.rc or not info.is_published()]:
            if time.monotonic() > deadline or any(info.rc for info in sent):
                raise aiomqtt.MqttError("Operation timed out")
            await asyncio.sleep(RECHECK)

    def _on_message(self, message: Any) -> None:
        self._arrived = True
        self._deliver(Message(message.topic, message.payload, message.retain, message.qos))

    def _read(self, max_packets: int = 1) -> Any:
        deadline, some = time.monotonic() + READING_TURN, False
        while True:
            self._arrived = False
            if (result := self._read_some()) or time.monotonic() > deadline:
                return result
            if not self._arrived:
                if some and self._gathering and not (self._resting or self._hurried):
                    self._rest(True)
                    asyncio.get_running_loop().call_later(self._gathering, self._rest, False)
                return result
            some = True

    def _rest(self, resting: bool) -> None:
        self._resting = resting
        if isinstance(sock := self._paho.socket(), socket.socket):
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, FLOOD if resting else 1)
