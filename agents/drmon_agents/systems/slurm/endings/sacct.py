"""Asks the accounting database for the runs and steps that have ended.

A query by time leaves out the steps that ended before its start, and their CPU time. So that query
only finds out which jobs have ended, and a query by id then reads each of those jobs in full.
"""

import itertools
import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from drmon_agents.delivery.saved_state import SavedState, json_codec
from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.slurm.commands import sacct
from drmon_agents.systems.slurm.commands.client import Client
from drmon_agents.systems.slurm.endings import steps
from drmon_agents.systems.slurm.endings.history import History, join_sizes
from drmon_agents.systems.slurm.parse import states, values
from drmon_agents.systems.slurm.parse.configuration import Configuration
from drmon_agents.systems.slurm.parse.sacct import Run, Step
from drmon_agents.systems.slurm.tracker import AttemptTracker, Listing, PollResult
from drmon_schemas.reports import Accounting

log = logging.getLogger(__name__)

#: Seconds between two queries by time, and before the next try after a failure.
INTERVAL = 60.0
#: Each query by time overlaps the last by this much, because the database trails the controller.
OVERLAP = 120.0
#: After an outage, each poll catches up by a span of this many seconds. A failure halves the span.
LONGEST_SPAN, SHORTEST_SPAN = 6 * 3600.0, 300.0
#: The most jobs, and the most arrays, that one poll asks for by id.
MOST_JOBS, MOST_ARRAYS = 1000, 20
#: How long after a run's end the records of its steps may take: KillWait, plus a margin.
STEP_WAIT = 90.0
#: Running jobs' steps are read this often, or less often if that takes over this share of the time.
STEP_INTERVAL, STEP_SHARE = 10.0, 0.02


class _Sent(msgspec.Struct, frozen=True, omit_defaults=True):
    """How far one job's records have been sent. The field names are a saved format."""

    #: The submission time and the end of the last run that was sent.
    submit: float = 0.0
    end: float = 0.0
    #: The id and the start of each step that was sent for the run after that one.
    steps: tuple[tuple[str, float | None], ...] = ()


@dataclass
class _Pending:
    """A job that has an ended run, which has yet to be read by id."""

    #: The job's id for `--jobs`.
    spelling: str
    #: When that run ended, and when the agent learnt of it.
    end: float
    noticed: float
    #: When to ask again, if the database did not have the run yet.
    due: float = 0.0


class SacctReader:
    def __init__(self, client: Client, saved: SavedState, tracker: AttemptTracker) -> None:
        self._client, self._history = client, History(tracker)
        self._tracker, self._arrays = tracker, tracker.arrays
        self._sent = saved.table("slurm-told:", json_codec(_Sent))
        self._saved_cursor = saved.value("slurm-sacct", json_codec(float))
        #: The times up to which the queries for ended jobs, and for running jobs' steps, have got.
        self._cursor = self._saved_cursor.get()
        self._steps_cursor: float | None = None
        self._ends_due = self._steps_due = self._arrays_due = 0.0
        self._span, self._batch_size = LONGEST_SPAN, MOST_JOBS
        self._pending: dict[str, _Pending] = {}
        self._accuracy = steps.UsageAccuracy()
        self._failing = False

    async def add_records(
        self, result: PollResult, listing: Listing, config: Configuration
    ) -> None:
        """If sacct fails, the poll goes on, and a later one makes up for it."""
        now = listing.time
        self._accuracy = steps.accuracy_of(config.given)
        self._cursor = self._cursor or now
        self._queue_polled_ends(result, now)
        if now >= self._ends_due or not self._failing:
            try:
                await self._run_due_queries(result, listing)
                self._failing = False
            except PollError as error:
                if not self._failing:
                    log.warning("ends that no poll saw must wait for the database: %s", error)
                self._failing, self._ends_due = True, now + INTERVAL
                self._span = max(SHORTEST_SPAN, self._span / 2)
                self._batch_size = max(1, self._batch_size // 2)
        # The pending jobs are not saved, so after a restart the query by time must find them again.
        ends = (pending.end + OVERLAP - 1 for pending in self._pending.values())
        self._saved_cursor.put(min([self._cursor, *ends]))

    def _queue_polled_ends(self, result: PollResult, now: float) -> None:
        for record in result.records:
            if isinstance(record, Accounting) and (job := record.job):
                spelling = sacct.spelling(job.job_id, job.array_job_id, job.array_task_id)
                self._queue(job.job_id, spelling, record.finish_time or now, now)
        # The query by time would miss a job that ended in a state which drmon does not know.
        for job_id in result.vanished:
            if (saved := self._tracker.saved_job(job_id)) and saved.dispatch:
                spelling = "_".join(map(str, saved.task)) if saved.task else job_id
                self._queue(job_id, spelling, now, now)

    def _queue(self, job_id: str, spelling: str, end: float, now: float) -> None:
        earlier = self._pending.get(job_id)
        self._pending[job_id] = _Pending(spelling, min(end, earlier.end if earlier else end), now)

    def _sent_of(self, job_id: str) -> _Sent:
        return self._sent.get(job_id) or _Sent()

    async def _run_due_queries(self, result: PollResult, listing: Listing) -> None:
        now = listing.time
        # While catching up, finding more ends must wait until reading them has kept pace.
        backlog = len(self._pending) > MOST_JOBS and (self._cursor or now) < now - self._span
        if (now >= self._ends_due or result.vanished) and not backlog:
            await self._query_by_time(result, now)
        due = (job_id for job_id, pending in self._pending.items() if pending.due <= now)
        job_ids = list(itertools.islice(due, self._batch_size))
        # Jobs with a run already sent are asked for apart, from that run's end. A job that runs
        # on a timetable keeps its id, so its whole history would grow without limit.
        again = [job_id for job_id in job_ids if self._sent_of(job_id).end]
        first = [job_id for job_id in job_ids if not self._sent_of(job_id).end]
        for group in filter(None, (again, first)):
            await self._query_by_id(group, result, now)
            self._batch_size = min(MOST_JOBS, self._batch_size + self._batch_size // 10 + 1)
        if now >= self._arrays_due and listing.counters.last.flushed and self._arrays.unresolved:
            await self._resolve_arrays(result, now)
        if now >= self._steps_due and any(job.dispatch_time for job in result.jobs.values()):
            await self._read_running_steps(result, now)

    async def _query_by_time(self, result: PollResult, now: float) -> None:
        since = self._cursor or now
        until = min(now, since + self._span)
        found = await sacct.query(self._client, *sacct.ENDED_RUNS, *_between(since, until))
        self._cursor, self._ends_due = until, now + INTERVAL if until == now else now
        for job_id, runs in found.items():
            if not (runs := [run for run in runs if run.submit > self._sent_of(job_id).submit]):
                continue
            row = runs[-1].row
            if row.waiting_tasks:
                # A remainder has no steps, so there is nothing more to read.
                self._send(runs[-1:], result, complete=True)
            elif job_id not in self._pending:
                spelling = sacct.spelling(job_id, row.array_job_id, row.array_tasks)
                self._queue(job_id, spelling, runs[0].end or now, now)
        # No later query by time can return a run that ended before this.
        horizon = (self._saved_cursor.get() or since) - 2 * OVERLAP
        for job_id in self._sent.keys() - self._pending.keys():
            if self._sent[job_id].end < horizon and not self._tracker.saved_job(job_id):
                self._sent.put(job_id, None)

    async def _query_by_id(self, job_ids: list[str], result: PollResult, now: float) -> None:
        spellings = ",".join(self._pending[job_id].spelling for job_id in job_ids)
        since = min(self._sent_of(job_id).end for job_id in job_ids)
        start = [sacct.since(since - 1)] if since else []
        found = await sacct.query(self._client, f"--jobs={spellings}", *start)
        for job_id in job_ids:
            pending, sent = self._pending[job_id], self._sent_of(job_id)
            unsent = join_sizes([run for run in found.get(job_id, ()) if run.submit > sent.submit])
            ready = list(itertools.takewhile(lambda run: _is_ready(run, now), unsent))
            if ready:
                self._send(ready, result, complete=ready == unsent, since=pending.end)
            more_ended = any(run.end for run in unsent[len(ready) :])
            # A poll dates a requeue by the end of its clean-up, which is later than sacct's End.
            # So any newly sent run counts as the awaited one.
            answered = self._sent_of(job_id).submit > sent.submit or sent.end >= pending.end
            if (answered and not more_ended) or now > pending.noticed + OVERLAP:
                del self._pending[job_id]
            else:
                pending.due = now + max(1.0, (now - pending.noticed) / 2)

    def _send(
        self, runs: list[Run], result: PollResult, *, complete: bool, since: float = 0.0
    ) -> None:
        job_id = runs[0].row.job_id
        accepted = self._history.records(runs, result.listed, complete=complete, since=since)
        for run, records in accepted:
            self._arrays.discover(run.row)
            self._send_steps(job_id, run.steps, result)
            for record in records:
                if isinstance(record, Accounting):
                    steps.add_usage(record, run, self._accuracy)
            result.records += records
            end = run.end or 0.0
            own = {(step.step_id, step.start) for step in run.steps}
            # The next attempt may be running, and some of its steps may have been sent.
            later = (s for s in self._sent_of(job_id).steps if s not in own and (s[1] or 0) >= end)
            last = run.sizes[-1] if run.sizes else run.row
            self._sent.put(job_id, _Sent(values.instant(last.submit) or 0.0, end, (*later,)))

    def _send_steps(self, job_id: str, given: Iterable[Step], result: PollResult) -> None:
        sent = self._sent_of(job_id)
        sent_keys = set(sent.steps)
        unsent = (step for step in given if (step.step_id, step.start) not in sent_keys)
        if new := steps.to_send(unsent, len(sent_keys)):
            result.records += (steps.record_of(job_id, step, self._accuracy) for step in new)
            keys = (*sent.steps, *((step.step_id, step.start) for step in new))
            self._sent.put(job_id, _Sent(sent.submit, sent.end, keys))

    async def _read_running_steps(self, result: PollResult, now: float) -> None:
        """Steps that this query misses, such as a suspended job's, are sent when the job ends."""
        began = time.monotonic()
        since = min(now, self._steps_cursor or self._saved_cursor.get() or now)
        try:
            found = await sacct.query(self._client, "--state=RUNNING", *_between(since, now))
        finally:
            self._steps_due = now + max(STEP_INTERVAL, (time.monotonic() - began) / STEP_SHARE)
            self._steps_cursor = now
        for job_id, runs in found.items():
            saved, run = self._tracker.saved_job(job_id), runs[-1]
            if saved and saved.dispatch and not saved.ended and run.row.state == "RUNNING":
                self._send_steps(job_id, run.steps, result)

    async def _resolve_arrays(self, result: PollResult, now: float) -> None:
        """A task that has left the queue, and that the database has no run of, was cancelled."""
        array_ids = self._arrays.unresolved[:MOST_ARRAYS]
        found = await sacct.query(self._client, "--allocations", f"--jobs={','.join(array_ids)}")
        rows = [run.row for runs in found.values() for run in runs]
        for array_id in array_ids:
            own = [row for row in rows if row.array_job_id == array_id]
            if not own and self._arrays.submitted_after(array_id, now - INTERVAL):
                # The controller takes some seconds to tell the database of a new job.
                self._arrays_due = now + 2
            else:
                result.records += self._arrays.resolve(array_id, own or None)


def _is_ready(run: Run, now: float) -> bool:
    """Whether the run ended before the listing, and its steps' records, which trail it, are in."""
    if run.end is None or run.end > now or run.row.state == states.RESIZING:
        return False
    # A short job's end can reach the database before its start. The record then has no partition.
    complete = bool(run.row.partition) and all(step.end for step in run.steps)
    return complete or now > run.end + STEP_WAIT


def _between(since: float, until: float) -> tuple[str, str]:
    return sacct.since(since - OVERLAP), sacct.until(until)
