"""One schedd: the three commands of its poll, and what stands while it does not answer."""

import asyncio
import dataclasses
import logging
import time
from collections.abc import Collection

from msgspec.structs import replace

from drmon_agents.scheduler import setting_history
from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.htcondor.client import Client, History, place_after
from drmon_agents.systems.htcondor.parse import jobs, template
from drmon_agents.systems.htcondor.reports import FACTORY_ATTRIBUTES, Reporter
from drmon_agents.systems.htcondor.saved_schedds import Head, SavedSchedds
from drmon_agents.systems.htcondor.tracker import Answer, AttemptTracker, Entry, Outcome
from drmon_schemas.enums import PLACED
from drmon_schemas.reports import JobReport
from drmon_schemas.resources import QueueInfo

log = logging.getLogger(__name__)

#: After this many seconds of silence a schedd is taken to be retired, and its jobs to be gone.
RETIREMENT = 7 * 86400.0
#: A schedd that timed out is left alone for this many timeouts, since each holds up the others.
PENALTY = 10
#: How often a schedd is asked for its default request, in seconds.
DEFAULTS_INTERVAL = 300.0


class Schedd:
    def __init__(self, name: str, client: Client, head: Head, entries: dict[str, Entry]) -> None:
        self.name = name
        #: Why its last poll failed.
        self.error: str | None = None
        self._client = client
        self._history = History(client, name)
        self._tracker = AttemptTracker(name, entries)
        self._head = head
        self._defaults_due = 0.0
        self.next_try = 0.0

    async def poll(self, address: str, reporter: Reporter, unwatched: Collection[str]) -> Outcome:
        began = time.monotonic()
        try:
            answer = await self._ask(address, reporter)
        except PollError as error:
            if time.monotonic() - began >= self._client.timeout:
                self.next_try = time.monotonic() + PENALTY * self._client.timeout
            self.fail(str(error))
            return Outcome([], [])
        await self._read_default(address)
        outcome = await asyncio.to_thread(
            self._tracker.update,
            answer,
            dataclasses.replace(reporter, default_memory=self._head.default_memory),
            unwatched,
            first=not self._head.answered,
        )
        if self.error:
            log.info("schedd %s answers again", self.name)
        place = self._head.place
        self._head = Head(
            place and place_after(answer.history or [], place),
            answered=True,
            default_memory=self._head.default_memory,
        )
        self.error, self.next_try = None, 0.0
        return outcome

    def fail(self, error: str) -> None:
        if self.error is None:
            log.warning("schedd %s does not answer, so its jobs are stale: %s", self.name, error)
        self.error = error
        self._head = replace(self._head, silent_since=self._head.silent_since or time.time())

    @property
    def retired(self) -> bool:
        since = self._head.silent_since
        return since is not None and time.time() - since > RETIREMENT

    def jobs(self) -> dict[str, JobReport]:
        entries = {} if self.error else self._tracker.entries
        return {key: entry.report for key, entry in entries.items() if entry.report}

    def out_of_sight(self) -> list[str]:
        """The jobs that it had when it last answered, if it no longer does."""
        entries = self._tracker.entries if self.error else {}
        return [key for key, entry in entries.items() if entry.listed]

    def queue(self) -> QueueInfo:
        placed = (job.slots or 0 for job in self.jobs().values() if job.job_state in PLACED)
        return QueueInfo(
            name=self.name,
            slots_used=None if self.error else sum(placed),
            drms_specific={"silentSince": self._head.silent_since} if self.error else {},
        )

    def save(self, saved: SavedSchedds) -> None:
        if self.retired:
            saved.save(self.name, None, {})
        else:
            saved.save(self.name, self._head, self._tracker.entries)

    async def _read_default(self, address: str) -> None:
        if time.monotonic() < self._defaults_due:
            return
        self._defaults_due = time.monotonic() + DEFAULTS_INTERVAL
        if value := await self._client.setting(address, "JOB_DEFAULT_REQUESTMEMORY"):
            known = setting_history.observed(self._head.default_memory, value, time.time())
            self._head = replace(self._head, default_memory=known)

    async def _ask(self, address: str, reporter: Reporter) -> Answer:
        # Before the queue is read: a job that it shows must end after this place.
        if self._head.place is None:
            self._head = replace(self._head, place=await self._history.end(address))
        attributes = (*jobs.ATTRIBUTES, *template.attributes(reporter.shown))
        # With -name, a schedd whose name is no host's in the DNS is not found.
        query = ("condor_q", "-address", address, "-allusers")
        queue = await self._client.ads(*query, attributes=attributes)
        factories = await self._client.ads(*query, "-factory", attributes=FACTORY_ATTRIBUTES)
        place = self._head.place
        history = await self._history.since(address, place, attributes) if place else None
        return Answer(queue, factories, history)
