"""Follows the daemon's event log, across its restarts."""

import time
from collections.abc import Callable, Iterator
from http import HTTPStatus

from drmon.api.connection import Api, RefusedError, UnavailableError
from drmon_schemas.api import Page
from drmon_schemas.jobs import JobEvent
from drmon_schemas.resources import QueueInfo

LONG_POLL = 30
RETRY = 0.5


def follow(api: Api, after: int, tell: Callable[[str], None]) -> Iterator[JobEvent]:
    """Each event once, in order, from that number on. `tell` hears of every break in that.

    Until the daemon has accepted the starting point, any failure is raised.
    """
    store = _head(api)[0]
    page = api.get("events", Page[JobEvent], after=after, storeId=store)
    tell(f"Watching {api.url} for events after number {after}.")
    while True:
        yield from page.items
        # Its sequence is past the last item, if the daemon has left out other users' events.
        page = _next_page(api, page.store_id, page.sequence, tell)


def _head(api: Api) -> tuple[str, int]:
    """The store and its newest event. Every list carries them, and this one is the shortest."""
    page = api.get("queues", Page[QueueInfo])
    return page.store_id, page.sequence


def _next_page(
    api: Api, store: str, position: int | None, tell: Callable[[str], None]
) -> Page[JobEvent]:
    away = adrift = False
    while True:
        try:
            if adrift:
                store, position = _resume(api, store, position, tell)
                adrift = False
            wait = 0 if away else LONG_POLL
            page = api.get("events", Page[JobEvent], after=position, storeId=store, wait=wait)
        except UnavailableError:
            if not away:
                tell(f"Lost the daemon at {api.url}; waiting for it.")
            away = True
        except RefusedError as error:
            if error.status != HTTPStatus.GONE:
                raise
            adrift = True
        else:
            if away:
                tell("The daemon is back.")
            return page
        time.sleep(RETRY)


def _resume(
    api: Api, store: str, position: int | None, tell: Callable[[str], None]
) -> tuple[str, int | None]:
    """The store and the number to go on from. With none, it is the oldest event kept."""
    present, newest = _head(api)
    if present != store:
        tell(
            f"The daemon's store changed from {store} to {present}: its event log starts afresh, "
            "and some changes may never be shown."
        )
        return present, None
    tell(f"The daemon no longer has the events after {position}; skipping to those after {newest}.")
    return store, newest
