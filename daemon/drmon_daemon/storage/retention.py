"""Housekeeping: prunes, compresses, and keeps disk space in reserve to prune a full disk with."""

import contextlib
import logging
import os
import time

from drmon_bus.config.settings import DaemonSettings
from drmon_bus.errors import FatalError
from drmon_daemon.storage.store import Store

log = logging.getLogger(__name__)

DAY = 86400.0
#: Rows of each kind in one step: usually, and on a full disk. Commits pass between steps.
STEP, SMALL_STEP = 200, 50
#: SQLite must write before it can delete, so a file holds this much space for it: twice the usual
#: size of the write-ahead log, whose pages may all be new to the store.
RESERVE_SIZE = 8 * 2**20
#: With less room than this, the reserve included, the disk counts as full.
LEAST_ROOM = RESERVE_SIZE + 2 * 2**20
#: With less room than this, a starting daemon prunes first.
ENOUGH_ROOM = 2 * LEAST_ROOM


class Retention:
    def __init__(self, settings: DaemonSettings) -> None:
        self._settings, self._reserve = settings, settings.state_path / "store.reserve"
        #: Once the disk has run low, pruned pages go back to it until the daemon next starts.
        self._low = False

    def step(self, store: Store, published: int) -> bool:
        """Do a little; true if there may be more."""
        # Measuring the room in a deleted directory would fail with a less helpful error.
        store.check_in_place()
        self._low = self._low or self.room() < 2 * ENOUGH_ROOM
        more = self._prune(store, published, SMALL_STEP if self._low else STEP)
        more |= store.compact(time.time())
        if self._low:
            store.shrink()
        else:
            more |= store.release_pages()
        self.refill_reserve()
        return more

    def _prune(self, store: Store, published: int, limit: int) -> bool:
        """After a crash, publishing resumes from `published`, so later events stay."""
        now, settings = time.time(), self._settings
        more = store.prune_history(now - settings.history_days * DAY, limit, now)
        days = min(settings.event_days, settings.history_days)
        return store.prune_events(now - days * DAY, published, limit) or more

    def make_room(self, store: Store, published: int) -> None:
        """Prune before any other write, which would use up the space that pruning needs."""
        more = True
        while store.shrink() + self.room() < ENOUGH_ROOM and more:
            more = self._prune(store, published, SMALL_STEP)
        if store.shrink() + self.room() < LEAST_ROOM:
            raise FatalError(
                f"cannot write {store.path}: the disk is full; "
                "free some space, or shorten history_days or event_days"
            )
        log.warning("the disk of %s is nearly full", store.path)

    def release_reserve_if_full(self) -> bool:
        """Return whether the disk is nearly full."""
        full = False
        with contextlib.suppress(OSError):
            if full := self.room() < ENOUGH_ROOM:
                self._reserve.unlink()
        return full

    def refill_reserve(self, *, in_use: bool = True) -> None:
        """A store that is `in_use` is left at least half of the room, for its log."""
        with contextlib.suppress(OSError):
            size = min(RESERVE_SIZE, self.room() // (2 if in_use else 1))
            if size > self._reserve_size():
                with open(os.open(self._reserve, os.O_CREAT | os.O_WRONLY, 0o600), "wb") as file:
                    os.posix_fallocate(file.fileno(), 0, size)

    def room(self) -> int:
        """Bytes that the daemon can write, if it gives up the reserve."""
        disk = os.statvfs(self._reserve.parent)
        # The file system keeps some blocks for root.
        blocks = disk.f_bfree if os.geteuid() == 0 else disk.f_bavail
        # A file system that gives no size at all is not full.
        return blocks * disk.f_frsize + self._reserve_size() if disk.f_blocks else 2**62

    def _reserve_size(self) -> int:
        return self._reserve.stat().st_size if self._reserve.exists() else 0
