"""Caps what HTTP clients can make the daemon hold: requests under way, and unsent answers."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from weakref import WeakValueDictionary

from aiohttp import web

from drmon_daemon.http.auth import ApiError, Viewer

#: Requests of one user who is no admin, event streams and long polls included.
MAX_REQUESTS = 200
#: Unsent bytes: of one caller, and of all admins or all others. One answer may overshoot a cap.
MAX_UNSENT, MAX_UNSENT_IN_ALL = 64 * 2**20, 256 * 2**20
#: An answer up to this size fits the socket's buffer, and is never refused.
SMALL = 64 * 2**10


class CallerLimits:
    def __init__(self) -> None:
        self._requests: Counter[Hashable] = Counter()
        self._unsent: Counter[Hashable] = Counter()
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    @contextlib.contextmanager
    def serving(self, viewer: Viewer) -> Iterator[None]:
        capped = [] if viewer.admin or viewer.name is None else [viewer.name]
        if any(self._requests[name] >= MAX_REQUESTS for name in capped):
            raise ApiError(503, f"you have {MAX_REQUESTS} requests under way already")
        with _counted(self._requests, capped, 1):
            yield

    def caller_lock(self, request: web.Request, viewer: Viewer) -> asyncio.Lock:
        """Hold this lock while queueing for slow work, so that a caller has one place in line."""
        caller, _ = _keys(request, viewer)
        return self._locks.setdefault((caller, request.path), asyncio.Lock())

    def check_unsent(self, request: web.Request, viewer: Viewer) -> None:
        """Raise if a large answer would be refused."""
        caller, pool = _keys(request, viewer)
        if self._unsent[caller] >= MAX_UNSENT or self._unsent[pool] >= MAX_UNSENT_IN_ALL:
            raise ApiError(503, "too much of earlier answers is still unread; try again soon")

    @contextlib.contextmanager
    def sending(self, request: web.Request, viewer: Viewer, size: int) -> Iterator[None]:
        if size > SMALL:
            self.check_unsent(request, viewer)
        with _counted(self._unsent, _keys(request, viewer), size):
            yield


def _keys(request: web.Request, viewer: Viewer) -> list[Hashable]:
    return [(viewer.admin, viewer.name or request.remote), viewer.admin]


@contextlib.contextmanager
def _counted(counts: Counter[Hashable], keys: Sequence[Hashable], amount: int) -> Iterator[None]:
    added = Counter(dict.fromkeys(keys, amount))
    counts += added
    try:
        yield
    finally:
        counts -= added
