"""Lets long work share the event loop."""

import asyncio
import time
from collections.abc import Iterable

#: Seconds for which work may hold the loop, and then sleeps. `sleep(0)` would be too short: a
#: record takes many loop iterations to become an event, and the store's thread needs the GIL.
SLICE, REST = 0.01, 0.01


class Pacer:
    def __init__(self) -> None:
        self._due = time.monotonic() + SLICE

    async def __call__(self) -> None:
        """Await this between small steps of work."""
        if time.monotonic() >= self._due:
            await asyncio.sleep(REST)
            self._due = time.monotonic() + SLICE

    async def through(self, steps: Iterable[object]) -> None:
        for _ in steps:
            if time.monotonic() >= self._due:
                await self()
