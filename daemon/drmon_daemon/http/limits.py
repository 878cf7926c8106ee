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
#: Unsent bytes of one caller, and of all admins or all others. The answer that passes one is sent.
MAX_UNSENT, MAX_UNSENT_IN_ALL = 64 * 2**20, 256 * 2**20
#: An answer up to this size fits the socket's buffer, and is never refused.
SMALL = 64 * 2**10


class Outflow:
    def __init__(self) -> None:
        self._requests: Counter[Hashable] = Counter()
        self._unsent: Counter[Hashable] = Counter()
        self._turns: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    @contextlib.contextmanager
    def serving(self, viewer: Viewer) -> Iterator[None]:
        capped = [] if viewer.admin or viewer.name is None else [viewer.name]
        if any(self._requests[name] >= MAX_REQUESTS for name in capped):
            raise ApiError(503, f"you have {MAX_REQUESTS} requests under way already")
        with _counted(self._requests, capped, 1):
            yield

    def turn(self, request: web.Request, viewer: Viewer) -> asyncio.Lock:
        """Hold it through slow work that callers queue for, so that each has one place in line."""
        caller, _ = _keys(request, viewer)
        return self._turns.setdefault((caller, request.path), asyncio.Lock())

    def check(self, request: web.Request, viewer: Viewer) -> None:
        """Raise if a large answer would be refused."""
        caller, pool = _keys(request, viewer)
        if self._unsent[caller] >= MAX_UNSENT or self._unsent[pool] >= MAX_UNSENT_IN_ALL:
            raise ApiError(503, "too much of earlier answers is still unread; try again soon")

    @contextlib.contextmanager
    def sending(self, request: web.Request, viewer: Viewer, size: int) -> Iterator[None]:
        if size > SMALL:
            self.check(request, viewer)
        with _counted(self._unsent, _keys(request, viewer), size):
            yield


def _keys(request: web.Request, viewer: Viewer) -> list[Hashable]:
    return [(viewer.admin, viewer.name or request.remote), viewer.admin]


@contextlib.contextmanager
def _counted(counts: Counter[Hashable], keys: Sequence[Hashable], amount: int) -> Iterator[None]:
    for key in keys:
        counts[key] += amount
    try:
        yield
    finally:
        for key in keys:
            counts[key] -= amount
            if not counts[key]:
                del counts[key]
