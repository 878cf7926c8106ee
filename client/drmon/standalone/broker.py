"""The embedded MQTT broker."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import AsyncIterator
from typing import Any

from amqtt.broker import Broker
from amqtt.contexts import BrokerConfig, ListenerConfig, ListenerType
from amqtt.mqtt.protocol.broker_handler import BrokerProtocolHandler
from amqtt.session import Session

from drmon_bus.service import stop_accepting

SHUTDOWN_TIMEOUT = 2.0


class _Broker(Broker):
    async def _publish_retained_messages_for_subscription(
        self, subscription: tuple[str, int], session: Session
    ) -> None:
        """amqtt would greet each new client with what is retained under other clients' filters."""
        if any(holder is session for holder, _ in self.subscriptions.get(subscription[0], ())):
            await super()._publish_retained_messages_for_subscription(subscription, session)

    async def _client_message_loop(self, session: Session, handler: BrokerProtocolHandler) -> None:
        """amqtt would drop the messages that it has confirmed, if their sender left first."""
        departure = handler.wait_disconnect
        waiting: asyncio.Queue[Any] = session.delivered_message_queue

        async def after_delivery() -> Any:
            packet = await departure()
            # amqtt passes over a null, and takes it only when it is done with the message before.
            waiting.put_nowait(None)
            while not waiting.empty():  # noqa: ASYNC110 (it calls no task_done)
                await asyncio.sleep(0)
            return packet

        handler.wait_disconnect = after_delivery  # type: ignore[method-assign]
        await super()._client_message_loop(session, handler)


@contextlib.asynccontextmanager
async def embedded_broker(listener: socket.socket) -> AsyncIterator[None]:
    """Serve anonymous MQTT 3.1.1 clients on a listening socket."""
    # It logs tracebacks for clients that merely go away.
    logging.getLogger("amqtt").setLevel(logging.CRITICAL)
    broker = _Broker(
        BrokerConfig(
            # Accepting connections here lets them be cut: amqtt's own server would wait for them.
            listeners={"default": ListenerConfig(type=ListenerType.EXTERNAL)},
            plugins={"amqtt.plugins.authentication.AnonymousAuthPlugin": {}},
        )
    )
    connections: dict[asyncio.StreamWriter, asyncio.Task[None]] = {}

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            # A client that hangs up in mid-packet, or that is no MQTT client at all.
            with contextlib.suppress(OSError, EOFError):
                await broker.stream_connected(reader, writer, "default")
        finally:
            del connections[writer]
            writer.close()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # asyncio sets this only on sockets that name their protocol, and `listener` does not.
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connections[writer] = asyncio.create_task(converse(reader, writer))

    await broker.start()
    server = await asyncio.start_server(accept, sock=listener)
    try:
        yield
    finally:
        await stop_accepting(listener)
        server.close()
        for writer in connections:
            writer.transport.abort()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(SHUTDOWN_TIMEOUT):
                await asyncio.gather(*connections.values(), return_exceptions=True)
                await broker.shutdown()
