import asyncio
import contextlib
import socket

import pytest

from drmon_bus.net import listener as module
from drmon_bus.net.listener import accepting
from tests.harness.users import socket_of


@contextlib.asynccontextmanager
async def greeter():
    """A server that greets each client and keeps the connection open. Yields its address."""

    class Greeting(asyncio.Protocol):
        def connection_made(self, transport):
            transports.append(transport)
            transport.write(b"!")

    async def serve(connection):
        await asyncio.get_running_loop().connect_accepted_socket(Greeting, connection)

    transports = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with accepting(listener, serve):
            yield listener.getsockname()
    for transport in transports:
        transport.abort()
    await asyncio.sleep(0)


async def greeted(client, address):
    client.setblocking(False)
    await asyncio.get_running_loop().sock_connect(client, address)
    return await asyncio.get_running_loop().sock_recv(client, 1) == b"!"


async def test_users_can_crowd_out_neither_each_other_nor_root(monkeypatch, caplog):
    monkeypatch.setattr(module, "MAX_CONNECTIONS", 2)
    with contextlib.ExitStack() as stack:
        async with greeter() as address:

            async def served(user, count):
                clients = [stack.enter_context(socket_of(user)) for _ in range(count)]
                return [client for client in clients if await greeted(client, address)]

            held = [await served(user, 3) for user in ("nobody", "daemon", "bin", "sys", "games")]
            assert list(map(len, held)) == [2, 2, 2, 2, 0]
            assert len(await served("root", 5)) == 4
            held[0][0].close()
            async with asyncio.timeout(20):
                while not await served("games", 1):
                    pass
    assert caplog.messages == ["refusing connections past the 2 of uid 65534"]


@pytest.mark.parametrize("turns", range(5))
async def test_a_connection_that_comes_as_a_server_stops_is_not_left_open(turns):
    with socket.socket() as client:
        async with greeter() as address:
            client.connect(address)
            for _ in range(turns):
                await asyncio.sleep(0)
        client.settimeout(10)
        with contextlib.suppress(ConnectionResetError):
            assert client.recv(1) == b"" or client.recv(1) == b""
