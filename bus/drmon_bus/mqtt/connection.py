"""One MQTT connection: paho's client, driven by the asyncio loop. No other module imports paho."""

import asyncio
import contextlib
import logging
import re
import socket
import ssl
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import NamedTuple, cast

import paho.mqtt
from paho.mqtt.client import Client, MQTTMessage, topic_matches_sub
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from drmon_bus.config.addresses import Broker
from drmon_bus.mqtt.access import Access

log = logging.getLogger(__name__)

KEEPALIVE = 30
#: Seconds that the broker may take to acknowledge a connection, a subscription or a publish.
ANSWER_TIMEOUT = 10.0
#: Seconds that sent bytes may go unacknowledged by TCP. MQTT's keepalive takes a minute to notice
#: a cut network, and by then TCP retries too rarely to notice that the network is back.
CUT_TIMEOUT = 10
MAX_IN_FLIGHT = 100
#: Seconds for which reading may hold the event loop.
MAX_READ_TIME = 0.01
#: A read delay ends early when this many bytes are waiting.
MAX_DELAYED_BYTES = 512 * 1024
#: A publish of this many messages suspends the read delay, which would hold up its PUBACKs.
BULK_PUBLISH = 50

# "Bad user name or password" and "Not authorized". paho gives MQTT 5's codes for MQTT 3.1.1 too.
_LOGIN_REFUSED = (134, 135)


class Message(NamedTuple):
    topic: str
    payload: bytes
    #: When sending: the broker is to keep the message. When receiving: the message is a kept one,
    #: so its sender may be long gone.
    retain: bool = False
    qos: int = 1


def is_subscribed(topic: str, filters: Iterable[str]) -> bool:
    return any(topic_matches_sub(each, topic) for each in filters)


class BrokerError(Exception):
    """The connection failed, or could not be made. The message says why, and what to check."""


class _Client(Client):
    """Overrides the one private method of paho's that drmon depends on.

    Before it calls `on_message`, paho runs a topic matcher that leaves a reference cycle behind for
    each message. The daemon freezes objects without collecting them first, so those would leak.
    """

    def _handle_on_message(self, message: MQTTMessage) -> None:
        if on_message := self.on_message:
            on_message(self, None, message)


if not hasattr(Client, "_handle_on_message"):
    raise ImportError(
        f"paho-mqtt {paho.mqtt.__version__} has no Client._handle_on_message, which drmon "
        "overrides; install the version in drmon's constraints.txt"
    )


class Connection:
    """`async with connection.open(...):` connects once. Each coroutine may raise BrokerError.

    `on_message` runs as each message is read. Once the socket is drained, further messages wait in
    the kernel for up to `read_delay` seconds, so that one wake-up reads a batch of them.
    """

    def __init__(
        self,
        access: Access,
        broker: Broker,
        on_message: Callable[[Message], None],
        read_delay: float,
    ) -> None:
        self.closed = asyncio.Event()
        #: The connection was closed because an acknowledgement did not come in time.
        self.timed_out = False
        self._access, self._broker = access, broker
        self._on_message, self._read_delay = on_message, read_delay
        self._loop = asyncio.get_running_loop()
        #: Set after each read or write, so that waiting coroutines check their conditions again.
        self._activity = asyncio.Event()
        self._connack: ReasonCode | None = None
        #: Packet ids of the subscribes and unsubscribes that the broker has yet to acknowledge.
        self._unacknowledged: set[int] = set()
        self._messages_read = 0
        self._next_read: asyncio.Handle | None = None
        self._bulk_publishes = 0
        self._delaying = False
        # With TLS 1.3, a refused client certificate also shows as a connection with no answer.
        check = "--cert-file, and that this port has TLS" if broker.tls else "if it needs mqtts://"
        self._no_answer = f"it took the connection but gave no MQTT answer; check {check}"

    @contextlib.asynccontextmanager
    async def open(self, client_id: str, will: Message | None) -> AsyncIterator[None]:
        """Leaving the block disconnects cleanly, so the broker does not publish the will."""
        self._client = self._new_client(client_id, will)
        try:
            # paho blocks in the name lookup, the TCP connect and the TLS handshake.
            await asyncio.to_thread(self._client.connect, *self._broker.address, KEEPALIVE)
        except OSError as error:
            raise BrokerError(self._explain(str(error))) from None
        self._attach_to_loop()
        try:
            await self._wait_for(lambda: self._connack is not None)
            if self._connack is not None and self._connack.is_failure:
                raise BrokerError(_refusal(self._connack, self._access.username))
            yield
        finally:
            self._disconnect()
            # The hooks make a cycle, in which the daemon's frozen heap would keep unsent messages.
            del self._client

    async def subscribe(self, *filters: str) -> None:
        # QoS 0, since receipts already make delivery reliable. At QoS 1 Mosquitto replays only
        # 1,020 retained topics, and NATS can stop delivering after it loses a node.
        self._check_open()
        await self._wait_for_ack(self._client.subscribe([(each, 0) for each in filters])[1])

    async def unsubscribe(self, topic_filter: str) -> None:
        self._check_open()
        await self._wait_for_ack(self._client.unsubscribe(topic_filter)[1])

    async def publish(self, messages: Sequence[Message]) -> None:
        """Return when all messages are sent, and the broker has acknowledged those of QoS 1."""
        self._check_open()
        sent = [self._client.publish(m.topic, m.payload, m.qos, m.retain) for m in messages]
        if any(info.rc for info in sent):
            # paho has run out of packet ids. A new connection starts with all of them free.
            self._disconnect()
            raise BrokerError("too many messages are unacknowledged")

        def all_published() -> bool:
            while sent and sent[-1].is_published():
                sent.pop()
            return not sent

        bulk = len(sent) >= BULK_PUBLISH
        if bulk and self._delaying:
            self._set_delaying(False)
        self._bulk_publishes += bulk
        try:
            await self._wait_for(all_published)
        finally:
            self._bulk_publishes -= bulk

    # Connecting and disconnecting

    def _new_client(self, client_id: str, will: Message | None) -> Client:
        client = _Client(CallbackAPIVersion.VERSION2, client_id, reconnect_on_failure=False)
        client.max_inflight_messages = MAX_IN_FLIGHT
        if self._access.username is not None:
            client.username_pw_set(self._access.username, self._access.password())
        if self._broker.tls:
            client.tls_set_context(self._access.context())
        if will:
            client.will_set(will.topic, will.payload, will.qos, will.retain)
        return client

    def _attach_to_loop(self) -> None:
        """The hooks are set only after `connect`, so none of them runs in that call's thread."""
        client = self._client
        if client.socket() is None:
            raise BrokerError(self._no_answer)
        self._socket = sock = cast(socket.socket, client.socket())
        # Without TCP_NODELAY, a QoS 1 message that follows a QoS 0 one waits 40 ms.
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, CUT_TIMEOUT * 1000)
        client.on_connect = self._handle_connack
        client.on_subscribe = client.on_unsubscribe = self._handle_ack
        client.on_message = self._handle_message
        client.on_socket_register_write = self._start_writing
        client.on_socket_unregister_write = self._stop_writing
        client.on_socket_close = lambda *_: self._close()
        self._loop.add_reader(sock.fileno(), self._read)
        if client.want_write():
            self._start_writing()
        self._keep_alive()

    def _explain(self, error: str) -> str:
        """Put the text of a socket or TLS error into an admin's words."""
        if "certificate verify failed" in error:
            cause = error.partition("certificate verify failed: ")[2].partition(" (_ssl")[0]
            return (
                f"its certificate is not trusted ({cause}); check --ca-file and the broker's name"
            )
        if "reset by peer" in error or "SSL" in error or "EOF" in error:
            return self._no_answer
        return re.sub(r"^\[Errno -?\d+\] ", "", error)

    def _disconnect(self) -> None:
        if not self.closed.is_set() and self._client.is_connected():
            self._client.disconnect()
            self._client.loop_write()
        self._close()

    def _close(self) -> None:
        if self.closed.is_set():
            return
        self.closed.set()
        self._activity.set()
        # paho would call these hooks with a closed socket, at the latest from its destructor.
        self._client.on_socket_register_write = self._client.on_socket_unregister_write = None
        self._loop.remove_reader(self._socket.fileno())
        self._stop_writing()
        self._socket.close()

    # Waiting for the broker

    def _check_open(self) -> None:
        if self.closed.is_set():
            raise BrokerError(self._no_answer)

    async def _wait_for(self, condition: Callable[[], bool]) -> None:
        try:
            async with asyncio.timeout(ANSWER_TIMEOUT):
                while not condition():
                    self._check_open()
                    self._activity.clear()
                    await self._activity.wait()
        except TimeoutError:
            self.timed_out = True
            self._disconnect()
            raise BrokerError(self._no_answer) from None

    async def _wait_for_ack(self, packet_id: int | None) -> None:
        assert packet_id is not None, "paho gives no id only when it has no socket"
        self._unacknowledged.add(packet_id)
        await self._wait_for(lambda: packet_id not in self._unacknowledged)

    # Callbacks of paho

    def _handle_connack(
        self, client: Client, userdata: object, flags: object, code: ReasonCode, *_: object
    ) -> None:
        self._connack = code

    def _handle_ack(self, client: Client, userdata: object, packet_id: int, *_: object) -> None:
        self._unacknowledged.discard(packet_id)

    def _handle_message(self, client: Client, userdata: object, message: MQTTMessage) -> None:
        self._messages_read += 1
        self._on_message(
            Message(message.topic, bytes(message.payload), message.retain, message.qos)
        )

    def _start_writing(self, *_: object) -> None:
        self._loop.add_writer(self._socket.fileno(), self._write)

    def _stop_writing(self, *_: object) -> None:
        self._loop.remove_writer(self._socket.fileno())

    # Callbacks of the event loop

    def _keep_alive(self) -> None:
        """Let paho send a ping that is due, or give up on a ping that got no answer.

        A broker waits one and a half keepalives, so a ping may be a sixth of one late. Looking
        every second, as paho advises, takes an eighth of a host agent's CPU.
        """
        if not self.closed.is_set():
            self._client.loop_misc()
            self._loop.call_later(KEEPALIVE / 6, self._keep_alive)

    def _write(self) -> None:
        self._client.loop_write()
        self._activity.set()

    def _read(self) -> None:
        if self._next_read:
            self._next_read.cancel()
        if self.closed.is_set():
            return
        before = self._messages_read
        try:
            drained = self._read_packets()
        except Exception:
            # paho cannot go on after an exception: it would handle the same packet again.
            if self._client.is_connected():
                log.exception("cannot handle a message from the broker; connecting again")
            self._close()
            return
        self._activity.set()
        busy = self._delaying or self._bulk_publishes
        if self._read_delay and drained and self._messages_read > before and not busy:
            self._set_delaying(True)
            self._loop.call_later(self._read_delay, self._set_delaying, False)

    def _read_packets(self) -> bool:
        """Read for as long as messages come. False if time ran out, or the connection closed.

        paho reads one packet in a call, and a round of the event loop costs more than a packet.
        """
        deadline = time.monotonic() + MAX_READ_TIME
        while True:
            before = self._messages_read
            if self._client.loop_read():
                return False
            buffered = isinstance(self._socket, ssl.SSLSocket) and self._socket.pending()
            if self._messages_read == before and not buffered:
                return True
            if time.monotonic() > deadline:
                if buffered:
                    # Bytes that TLS has already decrypted would not wake the event loop.
                    self._next_read = self._loop.call_soon(self._read)
                return False

    def _set_delaying(self, delaying: bool) -> None:
        """The kernel reports a socket as readable only once SO_RCVLOWAT bytes are waiting."""
        self._delaying = delaying
        if not self.closed.is_set():
            low_water = MAX_DELAYED_BYTES if delaying else 1
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, low_water)


def _refusal(code: ReasonCode, login: str | None) -> str:
    if code.value not in _LOGIN_REFUSED:
        return f"[code:{code.value}] {code}"
    if login:
        return f"it refused the login {login}; check --username and --password-file"
    return "it refused the login; check --password-file or --cert-file"
