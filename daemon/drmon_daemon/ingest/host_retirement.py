"""Retires dead hosts: after a long silence, or when `drmon retire` asks."""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Callable

from drmon_bus.mqtt.connection import Message
from drmon_bus.mqtt.link import Link
from drmon_bus.service.lifecycle import wait_any
from drmon_daemon.state import retirement
from drmon_daemon.storage.committer import Committer
from drmon_schemas.codec import InvalidMessageError, decode, encode
from drmon_schemas.delivery import Retirement

log = logging.getLogger(__name__)

CHECK_INTERVAL = 60.0
MAX_REQUESTS = 1000


class HostRetirement:
    """`max_silence` is in seconds. With 0, hosts are retired only on request."""

    def __init__(self, committer: Committer, max_silence: float) -> None:
        self._committer, self._max_silence = committer, max_silence
        self._requests: deque[Retirement] = deque(maxlen=MAX_REQUESTS)
        self._asked = asyncio.Event()

    def receive(self, message: Message) -> None:
        if not message.retain:
            with contextlib.suppress(InvalidMessageError):
                self._requests.append(decode(message.payload, Retirement))
                self._asked.set()

    async def run(self, link: Link, listening: Callable[[], bool]) -> None:
        interval = min(CHECK_INTERVAL, self._max_silence or CHECK_INTERVAL)
        due = time.monotonic() + interval
        while True:
            await wait_any(self._asked, timeout=min(1.0, interval))
            self._asked.clear()
            if not listening():
                # A host that came back meanwhile must have time to be heard.
                due = time.monotonic() + interval
                continue
            while self._requests:
                await self._answer(link, self._requests.popleft())
            if self._max_silence and time.monotonic() >= due:
                due = time.monotonic() + interval
                cluster = self._committer.cluster
                await self._retire(retirement.overdue(cluster, self._max_silence, time.time()))

    async def _answer(self, link: Link, request: Retirement) -> None:
        refusal = retirement.objection(self._committer.cluster, request.host)
        if refusal is None:
            await self._retire({request.host})
        answer = Retirement(request=request.request, host=request.host, refusal=refusal)
        await link.publish(Message(self._committer.topics.daemon_retired, encode(answer)))

    async def _retire(self, names: set[str]) -> None:
        if names:
            retirement.retire(self._committer.cluster, names, time.time())
            await self._committer.commit()
        for name in sorted(names):
            log.info("retired the host %s", name)
