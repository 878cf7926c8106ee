"""Keeps the store to its retention, in steps small enough for commits to pass between them."""

import asyncio

from drmon_bus.config.settings import DaemonSettings
from drmon_daemon.storage.committer import Committer
from drmon_daemon.storage.disk_space import ENOUGH_ROOM, Reserve
from drmon_daemon.storage.retention import SMALL_STEP, STEP, prune
from drmon_daemon.storage.store import Store

#: The rest after a full step, and after the last.
SHORT_REST, LONG_REST = 0.02, 5.0


async def keep_pruning(committer: Committer, settings: DaemonSettings) -> None:
    reserve = Reserve(settings.state_path)
    # A disk that has run this low gets back whatever is pruned, until the daemon next starts.
    tight = False

    def step(store: Store) -> bool:
        nonlocal tight
        # Measuring the room in a deleted directory would fail with a less helpful error.
        store.check_in_place()
        tight = tight or reserve.room() < 2 * ENOUGH_ROOM
        more = prune(store, settings, committer.saved_published, SMALL_STEP if tight else STEP)
        if tight:
            store.shrink()
        reserve.refill()
        return more

    while True:
        more = await committer.write(step)
        await asyncio.sleep(SHORT_REST if more else LONG_REST)
