"""Runs a service: logging, signals, readiness and systemd's watchdog."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
import time
from collections.abc import Callable, Coroutine
from typing import Any

from drmon_bus.errors import FatalError
from drmon_bus.service.watchdog import Heartbeats, Watchdog, bounded_wait

log = logging.getLogger(__name__)


class Lifecycle:
    """A service's handle for reporting readiness and progress, and for learning when to stop.

    Neither readiness nor the watchdog depends on the broker. With `notify`, systemd is told; a
    service that runs inside another, as under `drmon up`, goes without.
    """

    def __init__(self, *, notify: bool = False) -> None:
        self.started = asyncio.Event()
        self.stopping = asyncio.Event()
        self._socket = os.environ.get("NOTIFY_SOCKET") if notify else None
        watched = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        period = os.environ.get("WATCHDOG_USEC", "") if self._socket and watched else ""
        #: Seconds after which systemd restarts a service that has not fed its watchdog.
        self.systemd_timeout = int(period) / 1e6 if period.isdecimal() and int(period) else None
        self.heartbeats = Heartbeats()
        self._feed_interval = self.systemd_timeout and self.systemd_timeout / 3
        self._last_fed = 0.0

    def ready(self) -> None:
        self.started.set()
        self._notify("READY=1")

    def allow_for_start(self, seconds: float) -> None:
        """Extend systemd's start timeout, so that at least `seconds` remain for becoming ready."""
        self._notify(f"EXTEND_TIMEOUT_USEC={round(seconds * 1e6)}")

    def stop(self) -> None:
        self.stopping.set()
        self._notify("STOPPING=1")

    def heartbeat(self, name: str | None = None) -> None:
        """Record a heartbeat of the calling loop; `name` names the loop in the log.

        Call this from each loop whose hanging should restart the service. systemd's watchdog is
        fed only when every such loop has had a heartbeat since the last feeding.
        """
        self.heartbeats.beat(name)
        now = time.monotonic()
        due = self._feed_interval and now - self._last_fed >= self._feed_interval / 2
        if due and not self.heartbeats.stuck_since(self._last_fed):
            self._last_fed = now
            self._notify("WATCHDOG=1")

    async def pause(self, seconds: float, wake: asyncio.Event | None = None) -> bool:
        """Sleep between rounds of a loop, with heartbeats. False once the service is stopping.

        Setting `wake` ends the sleep early. That event is cleared on return.
        """
        deadline = time.monotonic() + seconds
        events = [self.stopping, wake] if wake else [self.stopping]
        self.heartbeat()
        while not any(e.is_set() for e in events) and (left := deadline - time.monotonic()) > 0:
            with bounded_wait():
                await wait_any(*events, timeout=min(left, self._feed_interval or left))
            self.heartbeat()
        if wake:
            wake.clear()
        if self.stopping.is_set():
            self.heartbeats.unwatch(asyncio.current_task())
        return not self.stopping.is_set()

    def _notify(self, state: str) -> None:
        if not self._socket:
            return
        address = "\0" + self._socket[1:] if self._socket.startswith("@") else self._socket
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(state.encode(), socket.MSG_DONTWAIT, address)
        except OSError as error:
            log.warning("cannot tell systemd %s: %s", state, error)


async def wait_any(*events: asyncio.Event, timeout: float | None = None) -> None:
    """Return when one of the events is set, or the time is up."""
    waits = [asyncio.ensure_future(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()


class _OneLineFormatter(logging.Formatter):
    """Escapes control characters, so that text from a job or a sender cannot forge a log line."""

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        line = super().formatMessage(record)
        return "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)


def run(main: Callable[[Lifecycle], Coroutine[Any, Any, None]], level: int = logging.INFO) -> None:
    """Run `main` until it returns. SIGINT and SIGTERM set `life.stopping`.

    A FatalError from one of the service's tasks is raised bare, without its exception group.
    """
    # The journal adds its own time stamps.
    stamp = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "
    handler = logging.StreamHandler()
    handler.setFormatter(
        _OneLineFormatter(f"{stamp}%(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
    )
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    for package in ("drmon", "drmon_agents", "drmon_bus", "drmon_daemon"):
        logging.getLogger(package).setLevel(level)

    async def supervised() -> None:
        life, loop = Lifecycle(notify=True), asyncio.get_running_loop()
        watchdog = Watchdog(life.heartbeats, life.systemd_timeout)
        loop.set_default_executor(watchdog.workers)
        watchdog.start()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, life.stop)
        stopping = asyncio.create_task(life.stopping.wait())
        stopping.add_done_callback(lambda _: watchdog.stopping.set())
        try:
            await main(life)
        except Exception as error:
            watchdog.failure = error
            raise
        finally:
            watchdog.stopping.set()

    try:
        # A Ctrl-C can land before the handlers are in place.
        with contextlib.suppress(KeyboardInterrupt):
            asyncio.run(supervised())
    except ExceptionGroup as group:
        fatal: BaseException | None = group.subgroup(FatalError)
        while isinstance(fatal, ExceptionGroup):
            fatal = fatal.exceptions[0]
        raise (fatal or group) from None
