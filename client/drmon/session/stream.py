"""A snapshot of the jobs, and then each change to them once."""

import time
from http import HTTPStatus

from msgspec.structs import asdict

from drmon.api.connection import Api, RefusedError, UnavailableError
from drmon.api.event_log import RETRY
from drmon_schemas.api import Page
from drmon_schemas.enums import Event
from drmon_schemas.jobs import JobEvent, JobSummary


class Update(JobEvent, kw_only=True):
    #: It shows how the job stands, and is no change. Its `sequence` is the snapshot's.
    snapshot: bool = False


class Stream:
    def __init__(self, api: Api, owner: str | None) -> None:
        self._api, self._owner = api, owner
        self._store: str | None = None
        self._position = 0
        #: When the daemon last had nothing more to tell.
        self._caught_up: float | None = None
        #: By `jobUid`: the last event that the snapshot already showed.
        self._shown: dict[str, int] = {}
        self._newest_shown = 0

    def step(self, patience: int) -> list[Update]:
        """What comes within about that many seconds. After a first snapshot it outlasts outages."""
        try:
            return self._changes(patience) if self._store else self._snapshot()
        except UnavailableError:
            if self._caught_up is None:
                raise
            time.sleep(RETRY)
        except RefusedError as error:
            if error.status != HTTPStatus.GONE:
                raise
            self._store = None
        return []

    def _snapshot(self) -> list[Update]:
        """After a gap that the log cannot fill, it also has the jobs that ended meanwhile."""
        began = time.time()
        gap = 0 if self._caught_up is None else max(0, round(began - self._caught_up)) + 1
        pages = list(
            self._api.pages(
                "jobs", Page[JobSummary], owner=self._owner, endedWithin=gap, tasks="false"
            )
        )
        store, sequence = pages[0].store_id, pages[0].sequence
        if any(page.store_id != store for page in pages):
            return []
        self._store, self._position, self._caught_up = store, sequence, began
        self._shown = {
            job.job_uid: p.items_sequence or p.sequence for p in pages for job in p.items
        }
        self._newest_shown = max(self._shown.values(), default=0)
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

    def _changes(self, patience: int) -> list[Update]:
        began = time.time()
        page = self._api.get(
            "events", Page[JobEvent], wait=patience, after=self._position, storeId=self._store
        )
        updates = [
            Update(**asdict(event))
            for event in page.items
            if self._owner in (None, event.job.job_owner)
            and event.sequence > self._shown.get(event.job.job_uid, 0)
        ]
        self._position = page.sequence
        if page.next is None:
            self._caught_up = began
        if self._position >= self._newest_shown:
            self._shown = {}
        return updates
