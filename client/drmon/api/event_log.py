"""Follows the daemon's event log for `drmon watch`, across the daemon's restarts."""

import time
from collections.abc import Callable, Iterator
from http import HTTPStatus

from drmon.api.connection import Api, RefusedError, UnavailableError
from drmon_schemas.api import Page
from drmon_schemas.jobs import JobEvent
from drmon_schemas.resources import QueueInfo

LONG_POLL = 30
RETRY_DELAY = 0.5


def follow(api: Api, after: int, notify: Callable[[str], None]) -> Iterator[JobEvent]:
    """Yield each event after number `after`, once and in order.

    `notify` gets a line for each outage or gap. A failure of the first request is raised, not
    retried.
    """
    store = _log_head(api)[0]
    page = api.get("events", Page[JobEvent], after=after, storeId=store)
    notify(f"Watching {api.url} for events after number {after}.")
    while True:
        yield from page.items
        # The page's sequence is the cursor. It is past the page's last item if the daemon left out
        # other users' events.
        page = _next_page(api, page.store_id, page.sequence, notify)


def _log_head(api: Api) -> tuple[str, int]:
    """The store's id and its newest event's number. Any list has both; queues are the fewest."""
    page = api.get("queues", Page[QueueInfo])
    return page.store_id, page.sequence


def _next_page(
    api: Api, store: str, cursor: int | None, notify: Callable[[str], None]
) -> Page[JobEvent]:
    unreachable = cursor_lost = False
    while True:
        try:
            if cursor_lost:
                store, cursor = _resume(api, store, cursor, notify)
                cursor_lost = False
            wait = 0 if unreachable else LONG_POLL
            page = api.get("events", Page[JobEvent], after=cursor, storeId=store, wait=wait)
        except UnavailableError:
            if not unreachable:
                notify(f"Lost the daemon at {api.url}; waiting for it.")
            unreachable = True
        except RefusedError as error:
            if error.status != HTTPStatus.GONE:
                raise
            cursor_lost = True
        else:
            if unreachable:
                notify("The daemon is back.")
            return page
        time.sleep(RETRY_DELAY)


def _resume(
    api: Api, store: str, cursor: int | None, notify: Callable[[str], None]
) -> tuple[str, int | None]:
    """The store and cursor to continue from after a gap. A cursor of None is the log's start."""
    current, newest = _log_head(api)
    if current != store:
        notify(
            f"The daemon's store changed from {store} to {current}: its event log starts afresh, "
            "and some changes may never be shown."
        )
        return current, None
    notify(f"The daemon no longer has the events after {cursor}; skipping to those after {newest}.")
    return store, newest
