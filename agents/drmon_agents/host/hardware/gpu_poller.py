"""Reads the GPUs in a thread of its own, so that a hung driver costs only the GPU figures."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

from drmon_agents.host.hardware.gpus import Gpus
from drmon_schemas.gpus import GpuInfo, GpuReading

log = logging.getLogger(__name__)

#: Without persistence mode, NVML takes seconds to start on a machine with many GPUs.
START_TIMEOUT = 10.0
TIMEOUT = 2.0

T = TypeVar("T")


class GpuPoller:
    """At most one call is under way. While one is, any other returns at once with no figures."""

    def __init__(self, gpus: Gpus) -> None:
        self._gpus = gpus
        self._call: Future[Any] | None = None
        self._queue: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        self._warned = False

    @property
    def devices(self) -> list[GpuInfo]:
        """The last answer, even one that came late. A stalled driver has not lost its devices."""
        return self._gpus.devices

    async def describe(self) -> list[GpuInfo]:
        await self._run(self._gpus.describe, TIMEOUT if self._call else START_TIMEOUT)
        return self.devices

    async def read(self, jobs: Mapping[int, str]) -> list[GpuReading]:
        return await self._run(lambda: self._gpus.read(jobs), TIMEOUT) or []

    def _work(self) -> None:
        while True:
            function, call = self._queue.get()
            try:
                call.set_result(function())
            except Exception:
                log.exception("cannot read the GPUs")
                call.set_result(None)

    async def _run(self, function: Callable[[], T], timeout: float) -> T | None:
        if self._call and not self._call.done():
            return None
        if not self._call:
            # An executor's threads are joined at exit, so a hung one would keep the agent alive.
            # A new thread for each call would take a pid, and so invalidate the process table.
            threading.Thread(target=self._work, name="nvml", daemon=True).start()
        call = self._call = Future[T]()
        call.set_running_or_notify_cancel()
        self._queue.put((function, call))
        with contextlib.suppress(TimeoutError):
            result = await asyncio.wait_for(asyncio.wrap_future(call), timeout)
            self._warned = False
            return result
        if not self._warned:
            self._warned = True
            log.warning("NVML gave no answer in %g s; GPU figures are unknown till then", timeout)
        return None
