import asyncio
import socket

import pytest

from drmon_agents.host.local.protocol import socket_address
from drmon_agents.host.local.server import listening


@pytest.mark.parametrize("rounds", range(4))
async def test_a_call_that_arrives_as_the_server_closes_logs_nothing(tmp_path, caplog, rounds):
    with socket.socket(socket.AF_UNIX) as caller:
        async with listening(tmp_path, lambda *_: None):
            await asyncio.sleep(0)
            with socket_address(tmp_path) as address:
                caller.connect(address)
            for _ in range(rounds):
                await asyncio.sleep(0)
    assert caplog.text == ""
