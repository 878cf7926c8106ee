import asyncio
import contextlib
import os
import secrets
import socket
import subprocess
import sys

import pytest

from drmon_bus.service.lifecycle import Lifecycle
from drmon_bus.service.watchdog import bounded_wait


@pytest.fixture
def systemd(monkeypatch):
    """Returns the notifications sent so far, through an abstract socket."""
    name = f"drmon-test-{secrets.token_hex(8)}"
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}")
    monkeypatch.setenv("WATCHDOG_USEC", "60000000")
    monkeypatch.delenv("WATCHDOG_PID", raising=False)

    def heard():
        listener.sendto(b"", f"\0{name}")
        return [text.decode() for text in iter(lambda: listener.recv(100), b"")]

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(f"\0{name}")
        yield heard


async def start_and_stop(life):
    life.ready()
    assert await life.pause(0)
    life.stop()
    assert not await life.pause(3600)


async def test_a_service_tells_systemd(systemd):
    await start_and_stop(Lifecycle(notify=True))
    assert systemd() == ["READY=1", "WATCHDOG=1", "STOPPING=1"]


async def test_a_service_inside_another_does_not_tell_systemd(systemd):
    await start_and_stop(Lifecycle())
    assert systemd() == []


async def test_the_watchdog_of_another_process_is_not_fed(systemd, monkeypatch):
    monkeypatch.setenv("WATCHDOG_PID", str(os.getpid() + 1))
    await start_and_stop(Lifecycle(notify=True))
    assert systemd() == ["READY=1", "STOPPING=1"]


@pytest.mark.parametrize("bounded", [False, True])
async def test_one_loop_cannot_feed_the_watchdog_for_another(systemd, monkeypatch, bounded):
    monkeypatch.setenv("WATCHDOG_USEC", "30000")
    life, answer = Lifecycle(notify=True), asyncio.Event()

    async def poll():
        life.heartbeat()
        with bounded_wait() if bounded else contextlib.nullcontext():
            await answer.wait()

    async def fed():
        """Whether the watchdog is fed in three periods, after one for old heartbeats to expire."""
        await life.pause(0.03)
        systemd()
        # The socket holds only ten messages.
        return any([await life.pause(0.03) and systemd() for _ in range(3)])

    polling = asyncio.create_task(poll())
    assert await fed() is bounded
    answer.set()
    await polling
    assert await fed()


async def test_a_pause_ends_when_woken():
    wake = asyncio.Event()
    asyncio.get_running_loop().call_soon(wake.set)
    assert await Lifecycle().pause(3600, wake)
    assert not wake.is_set()


def test_a_log_message_is_one_line_and_a_tasks_fatal_error_comes_out_bare():
    script = r"""if True:
        import asyncio, logging
        from drmon_bus import errors
        from drmon_bus.service import lifecycle

        async def fail():
            logging.getLogger("drmon_bus").info("job %s", "a\nb\x1b[2J")
            raise errors.FatalError("the cause")

        async def main(life):
            async with asyncio.TaskGroup() as group:
                group.create_task(fail())

        try:
            lifecycle.run(main)
        except errors.FatalError as error:
            print(error)
    """
    env = {**os.environ, "JOURNAL_STREAM": "1:1"}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("the cause\n", "INFO job a\\nb\\x1b[2J\n")
