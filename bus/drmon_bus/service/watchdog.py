"""Finds the loops and threads of a service that are stuck, and ends a service that cannot stop."""

import asyncio
import contextlib
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import ParamSpec, TypeVar

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

#: Seconds without a heartbeat after which the log names a loop as stuck.
STUCK_AFTER = 60.0
#: Seconds that stuck work may delay an exit. Connecting to an unreachable broker takes 5.
STOP_TIMEOUT = 7.0


@dataclass
class _Heartbeat:
    name: str
    last: float = field(default_factory=time.monotonic)
    #: How many `bounded_wait` blocks the loop is in.
    waits: int = 0


# The tasks that a loop starts inherit this variable, so their bounded waits count for the loop.
_current: ContextVar[_Heartbeat | None] = ContextVar("heartbeat", default=None)


@contextlib.contextmanager
def bounded_wait() -> Iterator[None]:
    """The calling loop does not count as stuck in this block, which must have its own timeout."""
    heartbeat = _current.get() or _Heartbeat("")
    heartbeat.waits += 1
    try:
        yield
    finally:
        heartbeat.waits -= 1
        heartbeat.last = time.monotonic()


class Heartbeats:
    """When each of a service's loops last made progress.

    A loop is an asyncio task. It is watched from its first `beat` until it ends or calls `unwatch`.
    """

    def __init__(self) -> None:
        self._by_task: dict[asyncio.Task[object] | None, _Heartbeat] = {}

    def beat(self, name: str | None = None) -> None:
        task = asyncio.current_task()
        assert task
        if task not in self._by_task:
            self._by_task[task] = _Heartbeat(name or "the main loop")
            _current.set(self._by_task[task])
            task.add_done_callback(self.unwatch)
        self._by_task[task].last = time.monotonic()

    def unwatch(self, task: asyncio.Task[object] | None) -> None:
        self._by_task.pop(task, None)

    def stuck_since(self, moment: float) -> list[str]:
        """The names of the loops with no heartbeat since `moment`. Safe from any thread."""
        heartbeats = list(self._by_task.values())
        return [each.name for each in heartbeats if not each.waits and each.last < moment]


class WorkerPool(ThreadPoolExecutor):
    """Times the calls of `asyncio.to_thread`, since Python will not exit while one is blocked."""

    def __init__(self) -> None:
        super().__init__(thread_name_prefix="worker")
        self._submitted: dict[object, float] = {}

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future = super().submit(fn, *args, **kwargs)
        self._submitted[future] = time.monotonic()
        future.add_done_callback(self._submitted.pop)
        return future

    def busy_since(self, moment: float) -> bool:
        return any(submitted < moment for submitted in list(self._submitted.values()))


class Watchdog(threading.Thread):
    """Logs stuck loops while the service runs, and forces an exit that stuck work holds up.

    The watchdog is a thread and not a task, since a blocking read can hang the event loop itself.
    """

    def __init__(self, heartbeats: Heartbeats, systemd_timeout: float | None) -> None:
        super().__init__(name="watchdog", daemon=True)
        self.workers = WorkerPool()
        #: Set this when the service ought to exit.
        self.stopping = threading.Event()
        #: The exception that ended the service. A forced exit logs it, since nothing else will.
        self.failure: BaseException | None = None
        self._heartbeats = heartbeats
        # A stuck loop must be named in the log before systemd restarts the service.
        self._stuck_after = min(STUCK_AFTER, (systemd_timeout or math.inf) / 2)

    def run(self) -> None:
        logged: list[str] = []
        while not self.stopping.wait(self._stuck_after / 4):
            stuck = self._heartbeats.stuck_since(time.monotonic() - self._stuck_after)
            for name in stuck:
                if name not in logged:
                    log.error("%s has made no progress for %g s", name, self._stuck_after)
            for name in logged:
                if name not in stuck:
                    log.info("%s goes on", name)
            logged = stuck

        time.sleep(STOP_TIMEOUT)
        while not self._is_stuck_since(time.monotonic() - STOP_TIMEOUT):
            time.sleep(1)
        log.error("exiting without waiting for work that hangs")
        if self.failure:
            log.error("the service had failed: %r", self.failure)
        # This is no worse than SIGKILL, which loses nothing that was committed.
        os._exit(1)

    def _is_stuck_since(self, moment: float) -> bool:
        return bool(self._heartbeats.stuck_since(moment)) or self.workers.busy_since(moment)
