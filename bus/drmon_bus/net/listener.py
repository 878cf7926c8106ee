"""Accepts TCP connections within limits, so that no one user or host can exhaust a server."""

import asyncio
import contextlib
import logging
import math
import resource
import socket
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from drmon_bus.net.peers import is_trusted, peer_uid

log = logging.getLogger(__name__)

#: The limit for one local user or one remote host. Together they may have four times this many
#: connections. Root and the server's own user share a separate limit of twice this many.
MAX_CONNECTIONS = 600
#: Seconds after which a client that reads none of the data sent to it is dropped.
WRITE_TIMEOUT = 30.0
#: File descriptors needed, in units of `MAX_CONNECTIONS`: six for each of the HTTP server and the
#: embedded broker, and one for everything else.
_SHARES = 13
_LOG_INTERVAL = 60.0
_ACCEPT_BATCH = 100


class Connection(socket.socket):
    #: The peer's user, if the peer is on this machine.
    uid: int | None = None
    on_close: Callable[[], None] | None = None

    def close(self) -> None:
        if callback := self.on_close:
            self.on_close = None
            callback()
        super().close()


class _ConnectionLimits:
    def __init__(self) -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        descriptors = max(soft, min(hard, MAX_CONNECTIONS * _SHARES))
        resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, hard))
        self._share = min(MAX_CONNECTIONS, descriptors // _SHARES)
        self._open: Counter[str] = Counter()
        self._last_logged = -math.inf

    def admit(self, connection: Connection, host: str) -> bool:
        peer = host if connection.uid is None else f"uid {connection.uid}"
        limits = {peer: self._share, "all users and hosts": 4 * self._share}
        if is_trusted(connection.uid):
            limits = {"root and the service's own user": 2 * self._share}
        for name, limit in limits.items():
            if self._open[name] >= limit:
                if time.monotonic() - self._last_logged >= _LOG_INTERVAL:
                    self._last_logged = time.monotonic()
                    log.warning("refusing connections past the %d of %s", limit, name)
                return False

        def release() -> None:
            for name in limits:
                self._open[name] -= 1
                if not self._open[name]:
                    del self._open[name]

        self._open.update(limits.keys())
        connection.on_close = release
        return True


@contextlib.asynccontextmanager
async def accepting(
    listener: socket.socket, serve: Callable[[Connection], Awaitable[None]]
) -> AsyncIterator[None]:
    """Accept connections during the block. `serve` must hand each one to an asyncio transport.

    Leaving the block cancels the calls of `serve` that are still running.
    """
    loop, limits = asyncio.get_running_loop(), _ConnectionLimits()
    tasks: set[asyncio.Task[None]] = set()

    async def serve_quietly(connection: Connection) -> None:
        # A client may hang up at any point, or speak something else.
        with contextlib.suppress(OSError, EOFError):
            await serve(connection)

    def accept() -> None:
        # Accepting only one connection in each round of a busy loop would keep a burst waiting.
        with contextlib.suppress(OSError):
            for _ in range(_ACCEPT_BATCH):
                start_serving(*listener.accept())

    def start_serving(accepted: socket.socket, peer: tuple[Any, ...]) -> None:
        connection = Connection(fileno=accepted.detach())
        connection.uid = peer_uid(connection.getsockname(), peer)
        if not limits.admit(connection, peer[0]):
            connection.close()
            return
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        timeout = round(WRITE_TIMEOUT * 1000)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, timeout)
        tasks.add(task := loop.create_task(serve_quietly(connection)))
        task.add_done_callback(tasks.discard)

    listener.setblocking(False)
    listener.listen(MAX_CONNECTIONS)
    loop.add_reader(listener, accept)
    try:
        yield
    finally:
        loop.remove_reader(listener)
        # A task that is cancelled before its first step would leave its connection open.
        await asyncio.sleep(0)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
