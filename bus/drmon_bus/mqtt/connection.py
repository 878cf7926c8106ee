"""Makes the client for one connection, and puts its failures into words."""

import asyncio
import logging
import re
import socket
from typing import Self

import aiomqtt

from drmon_bus.config.addresses import Broker
from drmon_bus.mqtt.access import Access
from drmon_bus.mqtt.batching import Message

KEEPALIVE = 30
#: How long the broker may take to answer a connection, a subscription or a message.
ANSWER_TIMEOUT = 10.0
#: How long sent bytes may go unacknowledged. MQTT's keepalive takes a minute to notice a cut, and
#: TCP's retries grow so rare by then that they do not notice its mending.
CUT_TIMEOUT = 10

# MQTT 5's numbers, which the library also gives for MQTT 3.1.1's refusals.
_REFUSED_LOGIN = (134, 135)

# The library logs each failure that this package reports, and each window of pending publishes.
_library_log = logging.getLogger(f"{__name__}.aiomqtt")
_library_log.setLevel(logging.CRITICAL)


class _Client(aiomqtt.Client):
    async def __aenter__(self) -> Self:
        """The library forgets a disconnection that comes right behind the broker's welcome."""
        disconnected = self._disconnected
        # It also leaves this unread if the broker goes before the subscriptions hold.
        disconnected.add_done_callback(lambda future: future.cancelled() or future.exception())
        await super().__aenter__()
        self._disconnected = disconnected
        return self

    async def _misc_loop(self) -> None:
        """The library looks each second for a ping that is due: an eighth of a host agent's CPU.

        A broker waits one and a half keepalives, so a ping may be a sixth of one late.
        """
        while not self._client.loop_misc():  # noqa: ASYNC110 (the library has no event for it)
            await asyncio.sleep(KEEPALIVE / 6)


def new_client(
    access: Access, broker: Broker, identifier: str, will: Message | None
) -> aiomqtt.Client:
    """A client that was refused once can look connected, so each connection gets a new one."""
    return _Client(
        *broker.address,
        identifier=identifier,
        username=access.username,
        password=access.password(),
        tls_context=access.context() if broker.tls else None,
        will=will and aiomqtt.Will(will.topic, will.payload, will.qos, will.retain),
        keepalive=KEEPALIVE,
        timeout=ANSWER_TIMEOUT,
        logger=_library_log,
        max_inflight_messages=100,
        socket_options=[
            # Without it, a QoS 1 message that follows a QoS 0 one waits 40 ms.
            (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
            (socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, CUT_TIMEOUT * 1000),
        ],
    )


def why_not(error: aiomqtt.MqttError, access: Access, broker: Broker) -> str:
    """Why a connection could not be made, and what to check."""
    text = str(error)
    if getattr(getattr(error, "rc", None), "value", None) in _REFUSED_LOGIN:
        if access.username:
            return f"it refused the login {access.username}; check --username and --password-file"
        return "it refused the login; check --password-file or --cert-file"
    if "certificate verify failed" in text:
        cause = text.partition("certificate verify failed: ")[2].partition(" (_ssl")[0]
        return f"its certificate is not trusted ({cause}); check --ca-file and the broker's name"
    # With TLS 1.3 a refused client certificate looks like this too.
    if text == "Operation timed out" or "reset by peer" in text or "SSL" in text or "EOF" in text:
        check = "--cert-file, and that this port has TLS" if broker.tls else "if it needs mqtts://"
        return f"it took the connection but gave no MQTT answer; check {check}"
    return re.sub(r"^\[Errno -?\d+\] ", "", text)
