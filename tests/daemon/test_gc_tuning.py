import asyncio
import gc
import weakref

import pytest

from drmon_daemon import gc_tuning


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture(autouse=True)
def thawed():
    yield
    gc.unfreeze()


def test_only_many_new_objects_are_frozen_without_a_collection():
    for count, frozen in ((10, False), (2 * gc_tuning.MANY_OBJECTS, True)):
        with gc_tuning.gc_paused():
            kept = [[] for _ in range(count)]
        assert gc.isenabled()
        assert all(each is not kept for each in gc.get_objects()) == frozen


async def test_a_frozen_cycle_goes_once_memory_has_grown(monkeypatch):
    blocks = iter([100, 110, 120])

    def allocated():
        assert cycle() is not None or grown
        if (count := next(blocks, None)) is None:
            grown.append(True)
        return count or 130

    cycle, grown = weakref.ref(Cycle()), []
    gc.freeze()
    monkeypatch.setattr(gc_tuning, "PERIOD", 0)
    monkeypatch.setattr(gc_tuning, "THAW_AFTER", 0)
    monkeypatch.setattr(gc_tuning.sys, "getallocatedblocks", allocated)
    collecting = asyncio.create_task(gc_tuning.keep_collecting())
    while not (grown or collecting.done()):  # noqa: ASYNC110 (it counts rounds)
        await asyncio.sleep(0)
    collecting.cancel()
    assert grown and cycle() is None
