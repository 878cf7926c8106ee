"""What the store's retention deletes, and how that frees a full disk."""

import logging
import time

from drmon_bus.config.settings import DaemonSettings
from drmon_bus.errors import FatalError
from drmon_daemon.storage.disk_space import ENOUGH_ROOM, LEAST_ROOM, Reserve
from drmon_daemon.storage.store import Store

log = logging.getLogger(__name__)

DAY = 86400.0
#: Rows of each kind in one step: usually, and on a full disk.
STEP, SMALL_STEP = 200, 50


def prune(store: Store, settings: DaemonSettings, published: int, limit: int = STEP) -> bool:
    """One step; true if there may be more.

    After a crash, publishing resumes from `published`, so later events stay.
    """
    now = time.time()
    store.check_in_place()
    history = store.prune_history(now - settings.history_days * DAY, limit)
    days = min(settings.event_days, settings.history_days)
    return max(history, store.prune_events(now - days * DAY, published, limit)) >= limit


def make_room(store: Store, reserve: Reserve, settings: DaemonSettings, published: int) -> None:
    """Prune before anything else is written, until the daemon has room to start.

    If it went on without that, it would use up the reserve that a shorter retention needs.
    """
    more = True
    while store.shrink() + reserve.room() < ENOUGH_ROOM and more:
        more = prune(store, settings, published, SMALL_STEP)
    if store.shrink() + reserve.room() < LEAST_ROOM:
        raise FatalError(
            f"cannot write {store.path}: the disk is full; "
            "free some space, or shorten history_days or event_days"
        )
    log.warning("the disk of %s is nearly full", store.path)
