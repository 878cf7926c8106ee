"""A thread that says when a service is stuck, and ends one that is too stuck to stop."""

import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from drmon_bus.service.heartbeats import Pulses

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

#: How long one piece of work may take before the log names it.
STUCK_AFTER = 60.0
#: How long one may hold up a stop. Connecting to a broker that is cut off takes 5 seconds.
STOP_PATIENCE = 7.0


class Workers(ThreadPoolExecutor):
    """The threads of `asyncio.to_thread`. Python will not exit while one is in a read."""

    def __init__(self) -> None:
        super().__init__(thread_name_prefix="worker")
        self._began: dict[object, float] = {}

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future = super().submit(fn, *args, **kwargs)
        self._began[future] = time.monotonic()
        future.add_done_callback(self._began.pop)
        return future

    def busy_since(self, moment: float) -> bool:
        return any(began < moment for began in list(self._began.values()))


class Sentry:
    """It is no task, since a read can hang the event loop itself."""

    def __init__(self, pulses: Pulses, workers: Workers, watchdog: float | None) -> None:
        #: What ended the service, for the log if the usual way out is blocked.
        self.failure: BaseException | None = None
        self._pulses, self._workers = pulses, workers
        self._stuck_after = min(STUCK_AFTER, watchdog / 2) if watchdog else STUCK_AFTER
        self._stopping = threading.Event()
        threading.Thread(target=self._watch, name="sentry", daemon=True).start()

    def expect_exit(self) -> None:
        self._stopping.set()

    def _watch(self) -> None:
        named: list[str] = []
        while not self._stopping.wait(self._stuck_after / 4):
            stuck = self._pulses.unseen_since(time.monotonic() - self._stuck_after)
            for name in stuck:
                if name not in named:
                    log.error("%s has made no progress for %g s", name, self._stuck_after)
            for name in named:
                if name not in stuck:
                    log.info("%s goes on", name)
            named = stuck
        time.sleep(STOP_PATIENCE)
        while not self._hangs(time.monotonic() - STOP_PATIENCE):
            time.sleep(1)
        log.error("exiting without waiting for work that hangs")
        if self.failure:
            log.error("the service had failed: %r", self.failure)
        # No worse than a kill, and nothing that was committed is lost by one.
        os._exit(1)

    def _hangs(self, since: float) -> bool:
        return bool(self._pulses.unseen_since(since)) or self._workers.busy_since(since)
