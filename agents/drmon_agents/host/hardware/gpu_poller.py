"""Asks for the GPUs' figures so that a hung driver costs nothing but those figures."""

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
    """One call is under way at most. While it is, every other is answered at once."""

    def __init__(self, gpus: Gpus) -> None:
        self._gpus = gpus
        self._call: Future[Any] | None = None
        self._questions: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        self._warned = False

    def __bool__(self) -> bool:
        return bool(self._gpus)

    @property
    def devices(self) -> list[GpuInfo]:
        """The last answer, even one that came late. A stalled driver has not lost its devices."""
        return self._gpus.devices

    async def describe(self) -> list[GpuInfo]:
        await self._ask(self._gpus.describe, TIMEOUT if self._call else START_TIMEOUT)
        return self.devices

    async def read(self, jobs: Mapping[int, str]) -> list[GpuReading]:
        return await self._ask(lambda: self._gpus.read(jobs), TIMEOUT) or []

    def _answer_all(self) -> None:
        while True:
            _answer(*self._questions.get())

    async def _ask(self, question: Callable[[], T], timeout: float) -> T | None:
        if self._call and not self._call.done():
            return None
        if not self._call:
            # An executor's threads are joined at exit, so a hung one would keep the agent alive.
            # One for each question would take a pid, after which every process is listed again.
            threading.Thread(target=self._answer_all, name="nvml", daemon=True).start()
        call = self._call = Future[T]()
        call.set_running_or_notify_cancel()
        self._questions.put((question, call))
        with contextlib.suppress(TimeoutError):
            answer = await asyncio.wait_for(asyncio.wrap_future(call), timeout)
            self._warned = False
            return answer
        if not self._warned:
            self._warned = True
            log.warning("NVML gave no answer in %g s; GPU figures are unknown till then", timeout)
        return None


def _answer(question: Callable[[], Any], call: Future[Any]) -> None:
    try:
        call.set_result(question())
    except Exception:
        log.exception("cannot read the GPUs")
        call.set_result(None)
