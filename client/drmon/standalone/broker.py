"""The embedded MQTT broker: amqtt, with each client held to the rights that `Clients` gives it.

No other module imports amqtt. Its plugins cannot change a payload and are not asked about retained
messages, so this module overrides some of its internals. `_INTERNALS` lists them.
"""

import asyncio
import contextlib
import itertools
import logging
import socket
import struct
from collections.abc import AsyncIterator
from typing import Any

import amqtt
from amqtt.adapters import StreamReaderAdapter, StreamWriterAdapter
from amqtt.broker import Broker
from amqtt.contexts import BrokerConfig, ListenerConfig, ListenerType
from amqtt.errors import AMQTTError, MQTTError, NoDataError
from amqtt.mqtt.connack import NOT_AUTHORIZED, ConnackPacket
from amqtt.mqtt.connect import ConnectPacket
from amqtt.mqtt.protocol.broker_handler import BrokerProtocolHandler
from amqtt.session import Session

from drmon.standalone.clients import Client, Clients
from drmon_bus.net.listener import Connection, accepting
from drmon_schemas.delivery import MAX_MESSAGE_BYTES
from drmon_schemas.topics import level

SHUTDOWN_TIMEOUT = 2.0
#: Seconds within which a new connection must send its CONNECT.
CONNECT_TIMEOUT = 10.0
#: A client is disconnected after this many refused messages.
MAX_REFUSALS = 100
_MALFORMED = AMQTTError, MQTTError, NoDataError, ValueError, struct.error

_INTERNALS = (
    (Broker, "_client_message_loop"),
    (Broker, "_publish_retained_messages_for_subscription"),
    (BrokerProtocolHandler, "mqtt_deliver_next_message"),
    (BrokerProtocolHandler, "mqtt_publish"),
    (BrokerProtocolHandler, "wait_disconnect"),
)
# amqtt would never call the override of a method that it has renamed, and so enforce no rights.
for _owner, _method in _INTERNALS:
    if not hasattr(_owner, _method):
        raise ImportError(
            f"amqtt {amqtt.__version__} has no {_owner.__name__}.{_method}, which drmon "
            "overrides; install the version in drmon's constraints.txt"
        )


class _Reader(StreamReaderAdapter):
    """Gives amqtt the CONNECT packet that `_log_in` checked, and then the client's stream."""

    def __init__(
        self, stream: asyncio.StreamReader, connect: bytes, clients: Clients, client: Client
    ) -> None:
        super().__init__(stream)
        self._connect, self.clients, self.client = connect, clients, client

    async def read(self, n: int = -1) -> bytes:
        if not 0 <= n <= 2 * MAX_MESSAGE_BYTES:
            raise ConnectionAbortedError("a packet is malformed, or too large")
        if self._connect:
            part, self._connect = self._connect[:n], self._connect[n:]
            return part
        return await super().read(n)


class _Broker(Broker):
    async def _publish_retained_messages_for_subscription(
        self, subscription: tuple[str, int], session: Session
    ) -> None:
        """amqtt would send a new client the retained messages of other clients' filters."""
        if any(holder is session for holder, _ in self.subscriptions.get(subscription[0], ())):
            await super()._publish_retained_messages_for_subscription(subscription, session)

    async def _client_message_loop(self, session: Session, handler: BrokerProtocolHandler) -> None:
        _deliver_before_disconnect(session, handler)
        _enforce_rights(handler)
        await super()._client_message_loop(session, handler)


def _deliver_before_disconnect(session: Session, handler: BrokerProtocolHandler) -> None:
    """amqtt would drop messages that it has acknowledged, if their sender disconnects first."""
    wait_disconnect = handler.wait_disconnect
    queue: asyncio.Queue[Any] = session.delivered_message_queue

    async def after_delivery() -> Any:
        packet = await wait_disconnect()
        # None is a marker: amqtt ignores it, and takes it only after the last real message.
        queue.put_nowait(None)
        while not queue.empty():  # noqa: ASYNC110 (amqtt never calls task_done)
            await asyncio.sleep(0)
        return packet

    handler.wait_disconnect = after_delivery  # type: ignore[method-assign]


def _enforce_rights(handler: BrokerProtocolHandler) -> None:
    """Check each message from the client, and filter each message to it."""
    reader, refusals = handler.reader, itertools.count(1)
    assert isinstance(reader, _Reader)
    receive, send = handler.mqtt_deliver_next_message, handler.mqtt_publish

    async def receive_permitted() -> Any:
        message = await receive()
        if message is None or reader.client.may_publish(message.topic):
            return message
        await reader.clients.note_denied(reader.client, message.topic)
        if next(refusals) == MAX_REFUSALS and handler.writer:
            await handler.writer.close()
        return None

    async def send_filtered(topic: str, data: bytes, *args: Any, **options: Any) -> Any:
        shown = await reader.client.shown(topic, bytes(data or b""))
        return None if shown is None else await send(topic, shown, *args, **options)

    handler.mqtt_deliver_next_message = receive_permitted  # type: ignore[method-assign]
    handler.mqtt_publish = send_filtered  # type: ignore[method-assign, assignment]


async def _log_in(
    clients: Clients, uid: int | None, stream: asyncio.StreamReader, writer: StreamWriterAdapter
) -> _Reader | None:
    """Authenticate the client before amqtt sees its CONNECT. None if the client is refused.

    amqtt lets even a refused client end the session of another that has the same client id.
    """
    async with asyncio.timeout(CONNECT_TIMEOUT):
        connect = await ConnectPacket.from_stream(StreamReaderAdapter(stream))
    host = (writer.get_peer_info() or ["an unknown host"])[0]
    client = await clients.admit(uid, host, connect.username or "", connect.password or "")
    if client and connect.will_flag and not client.may_publish(connect.will_topic or ""):
        await clients.note_denied(client, connect.will_topic or "")
        client = None
    if client is None:
        await ConnackPacket.build(0, NOT_AUTHORIZED).to_stream(writer)
        return None
    # With ids prefixed and sessions clean, no client can take over or resume another's session.
    connect.client_id = f"{level(client.name)}/{connect.client_id}"
    connect.clean_session_flag = True
    return _Reader(stream, bytes(connect.to_bytes()), clients, client)


@contextlib.asynccontextmanager
async def embedded_broker(listener: socket.socket, clients: Clients) -> AsyncIterator[None]:
    """Serve MQTT 3.1.1 on a listening socket."""
    # amqtt logs tracebacks for clients that merely go away.
    logging.getLogger("amqtt").setLevel(logging.CRITICAL)
    broker = _Broker(
        BrokerConfig(
            # At shutdown, amqtt's own server would wait for open connections. Ours aborts them.
            listeners={"default": ListenerConfig(type=ListenerType.EXTERNAL)},
            plugins={"amqtt.plugins.authentication.AnonymousAuthPlugin": {}},
        )
    )
    connections: dict[asyncio.StreamWriter, asyncio.Task[None]] = {}

    async def serve(
        uid: int | None, stream: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        adapter = StreamWriterAdapter(writer)
        try:
            # A client may hang up in mid-packet, or not speak MQTT at all.
            with contextlib.suppress(OSError, EOFError, *_MALFORMED):
                if reader := await _log_in(clients, uid, stream, adapter):
                    # Disconnecting a client makes it subscribe again, and get what is retained.
                    replay = asyncio.create_task(reader.client.needs_replay())
                    replay.add_done_callback(lambda _: writer.close())
                    try:
                        await broker.external_connected(reader, adapter, "default")
                    finally:
                        replay.cancel()
                        await asyncio.wait([replay])
        finally:
            del connections[writer]
            writer.close()

    async def connect(connection: Connection) -> None:
        stream, writer = await asyncio.open_connection(sock=connection)
        connections[writer] = asyncio.create_task(serve(connection.uid, stream, writer))

    await broker.start()
    try:
        async with accepting(listener, connect):
            yield
    finally:
        for writer in connections:
            writer.transport.abort()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(SHUTDOWN_TIMEOUT):
                await asyncio.gather(*connections.values(), return_exceptions=True)
                await broker.shutdown()
