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

#: Seconds between collections. Python's own trigger counts only net growth, so it misses
#: new containers that replace old ones.
PERIOD = 1.0
#: The CPU seconds from which a collection counts as slow.
SLOW = 0.005
#: This many new containers would take too long to walk even once, so they are frozen at once.
MANY_OBJECTS = 30_000
#: A frozen object that ends up in a cycle stays until a thaw, which does hold the loop. A check
#: at this interval thaws if memory has grown by this factor over its lowest reading.
THAW_AFTER, THAW_GROWTH = 86400.0, 1.25


@contextlib.contextmanager
def gc_paused() -> Iterator[None]:
    """For work that makes long lists, which each collection would walk."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            if gc.get_count()[0] > MANY_OBJECTS:
                gc.freeze()
            gc.enable()


async def keep_collecting() -> None:
    began = 0.0

    def freeze_if_slow(phase: str, info: dict[str, int]) -> None:
        nonlocal began
        if phase == "start":
            began = time.thread_time()
        elif time.thread_time() - began > SLOW:
            gc.freeze()

    next_check, least = time.monotonic() + THAW_AFTER, None
    gc.callbacks.append(freeze_if_slow)
    try:
        while True:
            await asyncio.sleep(PERIOD)
            if not gc.isenabled():
                continue
            if time.monotonic() > next_check:
                next_check, blocks = time.monotonic() + THAW_AFTER, sys.getallocatedblocks()
                if least and blocks > THAW_GROWTH * least:
                    gc.unfreeze()
                    least = None
                least = min(blocks, least or blocks)
            gc.collect()
    finally:
        gc.callbacks.remove(freeze_if_slow)
