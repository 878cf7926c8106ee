"""Keeps Python's garbage collector from holding the event loop for long.

A full collection walks every container, and 200,000 jobs have over a million. They form no
cycles, so whatever survives a slow collection is frozen: later ones skip it, and it is still freed
with its last reference.
"""

import asyncio
import contextlib
import gc
import sys
import time
from collections.abc import Iterator

#: Python collects only when containers grow in number, so those that replace others would pile up.
PERIOD = 1.0
#: Seconds of CPU.
SLOW = 0.005
#: So many new containers would take too long to walk even once.
CROWD = 30_000
#: What is frozen and then left in a cycle stays until a thaw, which does hold the loop. One comes
#: after this many seconds, if there are then so many times as many objects as at the last look.
THAW_AFTER, THAW_GROWTH = 86400.0, 1.25


@contextlib.contextmanager
def held_off() -> Iterator[None]:
    """For work that makes long lists, which each collection would walk."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            if gc.get_count()[0] > CROWD:
                gc.freeze()
            gc.enable()


async def keep_collecting() -> None:
    began = 0.0

    def watch(phase: str, info: dict[str, int]) -> None:
        nonlocal began
        if phase == "start":
            began = time.thread_time()
        elif time.thread_time() - began > SLOW:
            gc.freeze()

    next_look, least = time.monotonic() + THAW_AFTER, None
    gc.callbacks.append(watch)
    try:
        while True:
            await asyncio.sleep(PERIOD)
            if not gc.isenabled():
                continue
            if time.monotonic() > next_look:
                next_look, blocks = time.monotonic() + THAW_AFTER, sys.getallocatedblocks()
                if least and blocks > THAW_GROWTH * least:
                    gc.unfreeze()
                    least = None
                least = min(blocks, least or blocks)
            gc.collect()
    finally:
        gc.callbacks.remove(watch)
