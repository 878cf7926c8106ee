"""Polls one schedd with three commands, and keeps its jobs while it does not answer."""

import asyncio
import contextlib
import dataclasses
import logging
import time
import zlib
from collections.abc import Collection

from msgspec import Struct, field
from msgspec.structs import replace

from drmon_agents.delivery.saved_state import Codec, SavedState, json_codec
from drmon_agents.scheduler import setting_history
from drmon_agents.scheduler.protocol import PollError
from drmon_agents.scheduler.sanitising import sanitised
from drmon_agents.scheduler.setting_history import Period
from drmon_agents.systems.htcondor import tracker
from drmon_agents.systems.htcondor.client import Client, HistoryReader, cursor_after
from drmon_agents.systems.htcondor.parse import jobs, template
from drmon_agents.systems.htcondor.reports import FACTORY_ATTRIBUTES, Reporter
from drmon_agents.systems.htcondor.tracker import ScheddAds, ScheddUpdate, TrackedJob
from drmon_schemas.enums import PLACED
from drmon_schemas.reports import JobChanged, JobReport
from drmon_schemas.resources import QueueInfo

log = logging.getLogger(__name__)

#: After this many seconds of silence a schedd is taken to be retired, and its jobs to be gone.
RETIREMENT = 7 * 86400.0
#: A schedd that timed out is skipped for this many timeouts, since it delays the whole poll.
BACKOFF_TIMEOUTS = 10
#: How often a schedd is asked for its default request, in seconds.
DEFAULTS_INTERVAL = 300.0
#: Jobs are saved in this many parts, so that a change rewrites few of them.
_PARTS = 256
_JOBS = json_codec(dict[str, TrackedJob])
_COMPRESSED = Codec[dict[str, TrackedJob]](
    lambda part: zlib.compress(_JOBS.encode(part)), lambda body: _JOBS.decode(zlib.decompress(body))
)


class ScheddState(Struct, frozen=True):
    #: None until the history has been read once.
    history_cursor: str | None = field(default=None, name="place")
    #: When the schedd stopped answering, in Unix seconds.
    silent_since: float | None = None
    #: The schedd has answered at least once.
    answered: bool = False
    #: The history of JOB_DEFAULT_REQUESTMEMORY.
    default_memory: tuple[Period[str], ...] = ()


class SavedSchedds:
    """Even waiting jobs' ids are saved across the agent's restarts.

    A schedd that is down when the agent starts cannot list its jobs, and any job that the first
    listing omits counts as gone.
    """

    def __init__(self, saved: SavedState) -> None:
        # The states must be claimed first, since the parts' prefix matches their keys too.
        self.states = saved.table("htcondor/head/", json_codec(ScheddState))
        #: By `part/schedd`.
        self._parts = saved.table("htcondor/", _COMPRESSED)

    def jobs(self, schedd: str) -> dict[str, TrackedJob]:
        parts = (self._parts.get(f"{number}/{schedd}", {}) for number in range(_PARTS))
        return {key: job for part in parts for key, job in part.items()}

    def save(self, schedd: str, state: ScheddState | None, jobs: dict[str, TrackedJob]) -> None:
        """With no state, the schedd and its jobs are deleted."""
        parts: list[dict[str, TrackedJob]] = [{} for _ in range(_PARTS)]
        for job_id, job in jobs.items() if state else ():
            parts[_part(job_id)][job_id] = _to_save(job)
        for number, part in enumerate(parts):
            self._parts.put(f"{number}/{schedd}", part or None)
        self.states.put(schedd, state)


class Schedd:
    def __init__(self, name: str, client: Client, saved: SavedSchedds) -> None:
        self.name = name
        #: Why the schedd's last poll failed.
        self.error: str | None = None
        self._client = client
        self._history = HistoryReader(client, name)
        self._saved = saved
        self._tracker = tracker.AttemptTracker(name, saved.jobs(name))
        self._state = saved.states.get(name, ScheddState())
        self._defaults_due = 0.0
        #: The monotonic time until which the schedd is skipped, after a timeout.
        self.next_try = 0.0

    async def poll(
        self, address: str, reporter: Reporter, unwatched: Collection[str]
    ) -> ScheddUpdate:
        began = time.monotonic()
        try:
            ads = await self._fetch(address, reporter)
        except PollError as error:
            if time.monotonic() - began >= self._client.timeout:
                self.next_try = time.monotonic() + BACKOFF_TIMEOUTS * self._client.timeout
            self.fail(str(error))
            return ScheddUpdate([], [])
        await self._read_default(address)
        reporter = dataclasses.replace(reporter, default_memory=self._state.default_memory)
        first = not self._state.answered
        update = await asyncio.to_thread(self._tracker.update, ads, reporter, unwatched, first)
        if self.error:
            log.info("schedd %s answers again", self.name)
        if cursor := self._state.history_cursor:
            cursor = cursor_after(ads.history or [], cursor)
        self._state = replace(self._state, history_cursor=cursor, silent_since=None, answered=True)
        self.error, self.next_try = None, 0.0
        return update

    def fail(self, error: str) -> None:
        if self.error is None:
            log.warning("schedd %s does not answer, so its jobs are stale: %s", self.name, error)
        self.error = error
        self._state = replace(self._state, silent_since=self._state.silent_since or time.time())

    @property
    def retired(self) -> bool:
        since = self._state.silent_since
        return since is not None and time.time() - since > RETIREMENT

    def jobs(self) -> dict[str, JobReport]:
        tracked = {} if self.error else self._tracker.tracked
        return {key: job.report for key, job in tracked.items() if job.report}

    def stale_job_ids(self) -> list[str]:
        """While the schedd does not answer, the jobs that it last listed."""
        tracked = self._tracker.tracked if self.error else {}
        return [key for key, job in tracked.items() if job.listed]

    def queue(self) -> QueueInfo:
        placed = (job.slots or 0 for job in self.jobs().values() if job.job_state in PLACED)
        return QueueInfo(
            name=self.name,
            slots_used=None if self.error else sum(placed),
            drms_specific={"silentSince": self._state.silent_since} if self.error else {},
        )

    def save(self) -> None:
        self._saved.save(self.name, None if self.retired else self._state, self._tracker.tracked)

    async def _read_default(self, address: str) -> None:
        if time.monotonic() < self._defaults_due:
            return
        self._defaults_due = time.monotonic() + DEFAULTS_INTERVAL
        # This query has been tested only against a stand-in for condor_config_val.
        query = ("condor_config_val", "-address", address, "JOB_DEFAULT_REQUESTMEMORY")
        with contextlib.suppress(PollError):
            value = (await self._client.ask(*query)).strip()
            if value and not value.startswith("Not defined"):
                known = setting_history.observed(self._state.default_memory, value, time.time())
                self._state = replace(self._state, default_memory=known)

    async def _fetch(self, address: str, reporter: Reporter) -> ScheddAds:
        # Set the cursor before reading the queue, so that each listed job's end comes after it.
        if self._state.history_cursor is None:
            self._state = replace(self._state, history_cursor=await self._history.end(address))
        attributes = (*jobs.ATTRIBUTES, *template.attributes(reporter.redaction))
        # -name would fail for a schedd whose name is not in the DNS.
        query = ("condor_q", "-address", address, "-allusers")
        queue = await self._client.ads(*query, attributes=attributes)
        factories = await self._client.ads(*query, "-factory", attributes=FACTORY_ATTRIBUTES)
        cursor = self._state.history_cursor
        history = await self._history.since(address, cursor, attributes) if cursor else None
        return ScheddAds(queue, factories, history)


def _part(job_id: str) -> int:
    """Jobs with nearby numbers tend to change together."""
    cluster, _, proc = job_id.partition("@")[0].partition(".")
    return (int(cluster) // 16 + int(proc or 0) // 256) % _PARTS


def _to_save(job: TrackedJob) -> TrackedJob:
    """Only a remainder's report is saved, since it tells how many jobs a removal cancels."""
    if not (job.report and job.report.array_remainder):
        return replace(job, report=None)
    # An invalid value could not be read back.
    record = sanitised(JobChanged(job.report))
    assert isinstance(record, JobChanged)
    return replace(job, report=record.job)
