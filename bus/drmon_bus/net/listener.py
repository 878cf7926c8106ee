"""Accepts TCP connections within caps, so that no user or host can use up a server."""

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

#: For one user of this machine, or one other host. All of those together may have four times as
#: many, and root and the server's own user twice as many more.
MAX_CONNECTIONS = 600
#: Seconds for which a client may take none of what is waiting for it.
WRITE_TIMEOUT = 30.0
#: Descriptors for each `MAX_CONNECTIONS`: six shares for each of two servers, and one for the rest.
_SHARES = 13
_REMINDER = 60.0
_BURST = 100


class Connection(socket.socket):
    #: The user at the other end, if that is on this machine.
    uid: int | None = None
    on_close: Callable[[], None] | None = None

    def close(self) -> None:
        if closed := self.on_close:
            self.on_close = None
            closed()
        super().close()


class _Caps:
    def __init__(self) -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        descriptors = max(soft, min(hard, MAX_CONNECTIONS * _SHARES))
        resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, hard))
        self._share = min(MAX_CONNECTIONS, descriptors // _SHARES)
        self._open: Counter[str] = Counter()
        self._logged = -math.inf

    def admit(self, connection: Connection, host: str) -> bool:
        peer = host if connection.uid is None else f"uid {connection.uid}"
        caps = {peer: self._share, "all users and hosts": 4 * self._share}
        if is_trusted(connection.uid):
            caps = {"root and the service's own user": 2 * self._share}
        for name, cap in caps.items():
            if self._open[name] >= cap:
                if time.monotonic() - self._logged >= _REMINDER:
                    self._logged = time.monotonic()
                    log.warning("refusing connections past the %d of %s", cap, name)
                return False

        def release() -> None:
            for name in caps:
                self._open[name] -= 1
                if not self._open[name]:
                    del self._open[name]

        self._open.update(caps.keys())
        connection.on_close = release
        return True


@contextlib.asynccontextmanager
async def accepting(
    listener: socket.socket, serve: Callable[[Connection], Awaitable[None]]
) -> AsyncIterator[None]:
    """`serve` hands each connection to a transport. Leaving cancels the calls under way."""
    loop, caps = asyncio.get_running_loop(), _Caps()
    tasks: set[asyncio.Task[None]] = set()

    async def served(connection: Connection) -> None:
        # A client may hang up at any point, or speak something else.
        with contextlib.suppress(OSError, EOFError):
            await serve(connection)

    def accept() -> None:
        # One in each turn of a busy loop would keep a burst waiting.
        with contextlib.suppress(OSError):
            for _ in range(_BURST):
                take(*listener.accept())

    def take(plain: socket.socket, peer: tuple[Any, ...]) -> None:
        connection = Connection(fileno=plain.detach())
        connection.uid = peer_uid(connection.getsockname(), peer)
        if not caps.admit(connection, peer[0]):
            connection.close()
            return
        for option, value in (
            (socket.TCP_NODELAY, 1),
            (socket.TCP_USER_TIMEOUT, round(WRITE_TIMEOUT * 1000)),
        ):
            connection.setsockopt(socket.IPPROTO_TCP, option, value)
        tasks.add(task := loop.create_task(served(connection)))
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
