"""The Unix socket on which the host agent receives messages from `drmon run`, as any user."""

import asyncio
import contextlib
import logging
import math
import os
import socket
import struct
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import NamedTuple

from drmon_agents.host.local import protocol
from drmon_agents.host.local.protocol import MAX_MESSAGE, Announcement
from drmon_agents.host.node import user_name
from drmon_schemas.codec import decode

log = logging.getLogger(__name__)

#: A wrapper sends its line at once, so only a broken client needs this long.
TIMEOUT = 2.0
MAX_CALLS_PER_USER = 64
#: With the listen queue, this stays below the usual limit of 1,024 descriptors.
MAX_CALLS = 512
WARN_EVERY = 60.0
_UCRED = struct.Struct("iII")


class Caller(NamedTuple):
    #: 0 for a process outside the agent's pid namespace.
    pid: int
    uid: int
    user: str


#: Commits a message, or raises ValueError to refuse it.
Receive = Callable[[Caller, Announcement], None]


@contextlib.asynccontextmanager
async def listening(state_dir: Path, receive: Receive) -> AsyncIterator[None]:
    """The caller must hold the state directory's lock, since an old socket is replaced."""
    path = state_dir / protocol.SOCKET_NAME
    with contextlib.ExitStack() as stack:
        try:
            path.unlink(missing_ok=True)
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            with protocol.socket_address(state_dir) as address:
                listener.bind(address)
                os.chmod(address, 0o666)
            listener.listen(1024)
        except OSError as error:
            log.warning("no local jobs: cannot make %s: %s", path, error.strerror)
            yield
            return
        stack.callback(path.unlink, missing_ok=True)
        listener.setblocking(False)
        async with asyncio.TaskGroup() as group:
            accepting = group.create_task(_Server(receive).accept(listener))
            yield
            accepting.cancel()


class _Server:
    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._calls: Counter[int] = Counter()
        self._warned_at = -math.inf

    async def accept(self, listener: socket.socket) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                try:
                    connection = await _next_call(listener)
                except OSError as error:
                    self._warn(f"cannot take a call from drmon run: {error.strerror}")
                    await asyncio.sleep(TIMEOUT)
                    continue
                ucred = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED.size)
                pid, uid, _ = _UCRED.unpack(ucred)
                if self._calls[uid] >= MAX_CALLS_PER_USER or self._calls.total() >= MAX_CALLS:
                    self._warn(f"dropped a call from uid {uid}: too many are open")
                    connection.close()
                else:
                    self._calls[uid] += 1
                    group.create_task(self._serve(connection, pid, uid))

    async def _serve(self, connection: socket.socket, pid: int, uid: int) -> None:
        try:
            if line := await _read_line(connection):
                message = decode(line, Announcement)
                # A name service can be slow.
                user = await asyncio.to_thread(user_name, uid)
                self._receive(Caller(pid, uid, user), message)
                # A wrapper waits only for the answer to its last message.
                with contextlib.suppress(OSError):
                    connection.send(protocol.ACCEPTED)
        except (ValueError, TimeoutError, ConnectionError) as error:
            self._warn(f"dropped a call from uid {uid}: {str(error) or 'it sent no line'}")
        finally:
            connection.close()
            self._calls[uid] -= 1

    def _warn(self, message: str) -> None:
        if time.monotonic() - self._warned_at >= WARN_EVERY:
            self._warned_at = time.monotonic()
            log.warning("%s", message[:300])


async def _next_call(listener: socket.socket) -> socket.socket:
    """`loop.sock_accept` logs a traceback if it is cancelled just as a call arrives."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(listener, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(listener)
    connection, _ = listener.accept()
    connection.setblocking(False)
    return connection


async def _read_line(connection: socket.socket) -> bytes:
    loop, line = asyncio.get_running_loop(), b""
    async with asyncio.timeout(TIMEOUT):
        while not line.endswith(b"\n") and (more := await loop.sock_recv(connection, MAX_MESSAGE)):
            line += more
            if len(line) > MAX_MESSAGE:
                raise ValueError(f"it sent more than {MAX_MESSAGE} bytes")
    return line
