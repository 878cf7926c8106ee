"""Follows the daemon's event log across its restarts.

`follow` serves `drmon watch`, and reports a gap in the log. `Stream` serves the sessions, and fills
a gap with a new snapshot of the jobs.
"""

import time
from collections.abc import Callable, Iterator
from http import HTTPStatus

from msgspec.structs import asdict

from drmon.api.connection import Api, Parameter, RefusedError, UnavailableError
from drmon_schemas.api import Page
from drmon_schemas.enums import Event
from drmon_schemas.jobs import JobEvent, JobSummary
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


class Update(JobEvent, kw_only=True):
    #: True if this is the job's current state and not a change. `sequence` is then the snapshot's.
    snapshot: bool = False


class Stream:
    def __init__(self, api: Api, owner: str | None) -> None:
        self._api, self._owner = api, owner
        self._store: str | None = None
        self._cursor = 0
        #: When the stream last reached the end of the event log.
        self._caught_up_at: float | None = None
        #: By `jobUid`: the number of the last event that the snapshot already reflects.
        self._snapshot_sequences: dict[str, int] = {}
        self._newest_in_snapshot = 0

    def step(self, timeout: int) -> list[Update]:
        """The updates that come within about `timeout` seconds.

        An unreachable daemon is an error only before the first snapshot. A cursor that the daemon
        no longer has leads to a new snapshot.
        """
        try:
            return self._changes(timeout) if self._store else self._snapshot()
        except UnavailableError:
            if self._caught_up_at is None:
                raise
            time.sleep(RETRY_DELAY)
        except RefusedError as error:
            if error.status != HTTPStatus.GONE:
                raise
            self._store = None
        return []

    def _snapshot(self) -> list[Update]:
        """List the unfinished jobs and, after a gap in the log, those that ended during the gap."""
        began = time.time()
        gap = 0 if self._caught_up_at is None else max(0, round(began - self._caught_up_at)) + 1
        query: dict[str, Parameter] = {"owner": self._owner, "endedWithin": gap, "tasks": "false"}
        pages = list(self._api.pages("jobs", Page[JobSummary], **query))
        store, sequence = pages[0].store_id, pages[0].sequence
        if any(page.store_id != store for page in pages):
            return []
        self._store, self._cursor, self._caught_up_at = store, sequence, began
        self._snapshot_sequences = {
            job.job_uid: p.items_sequence or p.sequence for p in pages for job in p.items
        }
        self._newest_in_snapshot = max(self._snapshot_sequences.values(), default=0)
        return [
            Update(
                store_id=store,
                sequence=sequence,
                time=began,
                event=Event.NEW_STATE,
                previous_state=None,
                job=job,
                snapshot=True,
            )
            for page in reversed(pages)
            for job in reversed(page.items)
        ]

    def _changes(self, timeout: int) -> list[Update]:
        began = time.time()
        page = self._api.get(
            "events", Page[JobEvent], wait=timeout, after=self._cursor, storeId=self._store
        )
        updates = [
            Update(**asdict(event))
            for event in page.items
            if self._owner in (None, event.job.job_owner)
            and event.sequence > self._snapshot_sequences.get(event.job.job_uid, 0)
        ]
        self._cursor = page.sequence
        if page.next is None:
            self._caught_up_at = began
        if self._cursor >= self._newest_in_snapshot:
            self._snapshot_sequences = {}
        return updates
