"""Asks the accounting database for the runs and steps that have ended.

A query by time leaves out the steps that ended before its start, and their CPU time. So it only
finds out which jobs have ended, and a query by id then reads each of them whole.
"""

import asyncio
import itertools
import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from drmon_agents.delivery.saved_state import SavedState, json_codec
from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.slurm.commands.client import Client, new_token
from drmon_agents.systems.slurm.endings import history, steps
from drmon_agents.systems.slurm.endings.history import Run
from drmon_agents.systems.slurm.endings.steps import Step, UsageAccuracy
from drmon_agents.systems.slurm.parse import sacct, states, values
from drmon_agents.systems.slurm.tracker import AttemptTracker, Listing, PollResult
from drmon_schemas.reports import Accounting

log = logging.getLogger(__name__)

INTERVAL = 60.0
#: Each query reaches this far into the last one, because the database trails the controller.
OVERLAP = 120.0
#: A long absence is made up in spans of this many seconds, one for each poll. A failure halves it.
LONGEST_SPAN = 6 * 3600.0
SHORTEST_SPAN = 300.0
#: The most jobs, and the most arrays, that one poll asks for by id.
MOST_JOBS, MOST_ARRAYS = 1000, 20
#: How long after a run's end the records of its steps may take: KillWait, and then some.
STEP_WAIT = 90.0
#: The steps of running jobs are read this often, but for at most this share of the time.
STEP_INTERVAL, STEP_SHARE = 10.0, 0.02

_STATES = ",".join([*states.ENDED, "REQUEUED"])
_COMMAND = ("sacct", "--allusers", "--duplicates", "--local", "--noheader", "--parsable2")


class _Sent(msgspec.Struct, frozen=True, omit_defaults=True):
    """What has been sent of one job."""

    #: Of its last run that was sent.
    submit: float = 0.0
    end: float = 0.0
    #: The ids and starts of the steps that were sent of the run after that.
    steps: tuple[tuple[str, float | None], ...] = ()


@dataclass
class _Wanted:
    #: An array's own id would bring all its tasks.
    spelling: str
    #: Of the run that is waited for.
    end: float
    noticed: float
    due: float = 0.0


class SacctReader:
    def __init__(self, client: Client, saved: SavedState) -> None:
        self._client = client
        self._resume_from = saved.value("slurm-sacct", json_codec(float))
        self._through = self._resume_from.get()
        self._due = self._steps_due = self._arrays_due = 0.0
        self._span, self._batch = LONGEST_SPAN, MOST_JOBS
        self._steps_through: float | None = None
        self._told = saved.table("slurm-told:", json_codec(_Sent))
        self._wanted: dict[str, _Wanted] = {}
        self._gathering = UsageAccuracy()
        self._failing = False

    async def fill(
        self, tracker: AttemptTracker, update: PollResult, poll: Listing, gathered: UsageAccuracy
    ) -> None:
        """A failure does not fail the poll."""
        now = poll.time
        self._gathering = gathered
        self._through = self._through or now
        for record in update.records:
            if isinstance(record, Accounting) and (job := record.job):
                last = job.array_job_id == job.job_id
                spelling = f"{job.job_id}_{job.array_task_id}" if last else job.job_id
                self._want(job.job_id, spelling, record.finish_time or now, now)
        # The query by time finds only the states that this release of drmon knows.
        for job_id in update.vanished:
            if (known := tracker.known.get(job_id)) and known.dispatch:
                spelling = "_".join(map(str, known.task)) if known.task else job_id
                self._want(job_id, spelling, now, now)
        if now >= self._due or not self._failing:
            try:
                await self._ask_what_is_due(tracker, update, poll)
                self._failing = False
            except PollError as error:
                if not self._failing:
                    log.warning("ends that no poll saw must wait for the database: %s", error)
                self._failing, self._due = True, now + INTERVAL
                self._span = max(SHORTEST_SPAN, self._span / 2)
                self._batch = max(1, self._batch // 2)
        # After a restart, the query by time must find again what is still wanted.
        ends = (wanted.end + OVERLAP - 1 for wanted in self._wanted.values())
        self._resume_from.put(min([self._through, *ends]))

    async def _ask_what_is_due(
        self, tracker: AttemptTracker, update: PollResult, poll: Listing
    ) -> None:
        now = poll.time
        behind = len(self._wanted) > MOST_JOBS and (self._through or now) < now - self._span
        if (now >= self._due or update.vanished) and not behind:
            await self._find_ends(tracker, update, now)
        due = (job_id for job_id, wanted in self._wanted.items() if wanted.due <= now)
        job_ids = list(itertools.islice(due, self._batch))
        # A job that runs on a timetable has a history without end.
        again = [job_id for job_id in job_ids if self._told_of(job_id).end]
        first = [job_id for job_id in job_ids if not self._told_of(job_id).end]
        for group in filter(None, (again, first)):
            await self._read_ends(group, tracker, update, now)
            self._batch = min(MOST_JOBS, self._batch + self._batch // 10 + 1)
        if now >= self._arrays_due and poll.activity.last.flushed and tracker.tasks.doubted:
            await self._settle_arrays(tracker, update, now)
        if now >= self._steps_due and any(job.dispatch_time for job in update.jobs.values()):
            await self._read_running(tracker, update, now)

    def _want(self, job_id: str, spelling: str, end: float, now: float) -> None:
        earlier = self._wanted.get(job_id)
        self._wanted[job_id] = _Wanted(spelling, min(end, earlier.end if earlier else end), now)

    def _told_of(self, job_id: str) -> _Sent:
        return self._told.get(job_id) or _Sent()

    async def _find_ends(self, tracker: AttemptTracker, update: PollResult, now: float) -> None:
        since = self._through or now
        until = min(now, since + self._span)
        found = await self._ask("--allocations", f"--state={_STATES}", *_between(since, until))
        self._through, self._due = until, now + INTERVAL if until == now else now
        for job_id, runs in found.items():
            if not (runs := [run for run in runs if run.submit > self._told_of(job_id).submit]):
                continue
            row = runs[-1].row
            if row.waiting_tasks:
                self._tell(runs[-1:], tracker, update, whole=True)
            elif job_id not in self._wanted:
                spelling = f"{job_id}_{row.array_tasks}" if row.array_job_id == job_id else job_id
                self._want(job_id, spelling, runs[0].end or now, now)
        horizon = (self._resume_from.get() or since) - 2 * OVERLAP
        for job_id in self._told.keys() - tracker.known.keys() - self._wanted.keys():
            if self._told[job_id].end < horizon:
                self._told.put(job_id, None)

    async def _read_ends(
        self, job_ids: list[str], tracker: AttemptTracker, update: PollResult, now: float
    ) -> None:
        spellings = ",".join(self._wanted[job_id].spelling for job_id in job_ids)
        since = min(self._told_of(job_id).end for job_id in job_ids)
        start = [f"--starttime={_time(since - 1)}"] if since else []
        found = await self._ask(f"--jobs={spellings}", *start)
        for job_id in job_ids:
            wanted, told = self._wanted[job_id], self._told_of(job_id)
            untold = history.joined([r for r in found.get(job_id, ()) if r.submit > told.submit])
            ready = list(itertools.takewhile(lambda run: _is_ready(run, now), untold))
            if ready:
                self._tell(ready, tracker, update, whole=ready == untold, since=wanted.end)
            waits = any(run.end for run in untold[len(ready) :])
            # A poll learns of a requeue's time only after the clean-up.
            answered = self._told_of(job_id).submit > told.submit or told.end >= wanted.end
            if (answered and not waits) or now > wanted.noticed + OVERLAP:
                del self._wanted[job_id]
            else:
                wanted.due = now + max(1.0, (now - wanted.noticed) / 2)

    def _tell(
        self,
        runs: list[Run],
        tracker: AttemptTracker,
        update: PollResult,
        *,
        whole: bool,
        since: float = 0.0,
    ) -> None:
        job_id = runs[0].row.job_id
        for run, records in history.told(runs, tracker, update, whole=whole, since=since):
            tracker.tasks.met(run.row)
            self._tell_steps(job_id, run.steps, update)
            for record in records:
                if isinstance(record, Accounting):
                    steps.add_usage(
                        record, run.steps, run.cpu_time, self._gathering, _is_whole(run)
                    )
                update.records.append(record)
            end = run.end or 0.0
            own = {(step.step_id, step.start) for step in run.steps}
            later = (s for s in self._told_of(job_id).steps if s not in own and (s[1] or 0) >= end)
            last = run.sizes[-1] if run.sizes else run.row
            self._told.put(job_id, _Sent(values.instant(last.submit) or 0.0, end, (*later,)))

    def _tell_steps(self, job_id: str, given: Iterable[Step], update: PollResult) -> None:
        told = self._told_of(job_id)
        sent = set(told.steps)
        untold = (step for step in given if (step.step_id, step.start) not in sent)
        if fresh := steps.chosen(untold, len(sent)):
            update.records += (steps.record_of(job_id, step, self._gathering) for step in fresh)
            keys = (*told.steps, *((step.step_id, step.start) for step in fresh))
            self._told.put(job_id, _Sent(told.submit, told.end, keys))

    async def _read_running(self, tracker: AttemptTracker, update: PollResult, now: float) -> None:
        """What this misses, such as the steps of a job that is suspended, comes at the end."""
        began = time.monotonic()
        since = min(now, self._steps_through or self._resume_from.get() or now)
        try:
            found = await self._ask("--state=RUNNING", *_between(since, now))
        finally:
            self._steps_due = now + max(STEP_INTERVAL, (time.monotonic() - began) / STEP_SHARE)
            self._steps_through = now
        for job_id, runs in found.items():
            known, run = tracker.known.get(job_id), runs[-1]
            if known and known.dispatch and not known.ended and run.row.state == "RUNNING":
                self._tell_steps(job_id, run.steps, update)

    async def _settle_arrays(self, tracker: AttemptTracker, update: PollResult, now: float) -> None:
        """A task that has left the queue, and that the database has no run of, was cancelled."""
        array_ids = tracker.tasks.doubted[:MOST_ARRAYS]
        found = await self._ask("--allocations", f"--jobs={','.join(array_ids)}")
        rows = [run.row for runs in found.values() for run in runs]
        for array_id in array_ids:
            own = [row for row in rows if row.array_job_id == array_id]
            if not own and tracker.tasks.is_new(array_id, now - INTERVAL):
                # The controller takes some seconds to tell the database of a new job.
                self._arrays_due = now + 2
            else:
                update.records += tracker.tasks.settle(array_id, own or None)

    async def _ask(self, *selection: str) -> dict[str, list[Run]]:
        token = new_token()
        output = await self._client.ask(
            *_COMMAND,
            "--noconvert",
            f"--delimiter={token}",
            f"--format={','.join(sacct.COLUMNS)}",
            *selection,
            env={"TZ": "UTC0"},
        )
        return await asyncio.to_thread(sacct.parse_runs, output, token)


def _is_ready(run: Run, now: float) -> bool:
    """It ended before the listing, and its steps' records, which can trail its own, are there."""
    if run.end is None or run.end > now or run.row.state == history.RESIZING:
        return False
    # A short job's end can overtake its start, and leaves a stub until that arrives.
    whole = bool(run.row.partition) and all(step.end for step in run.steps)
    return whole or now > run.end + STEP_WAIT


def _is_whole(run: Run) -> bool:
    """A resize loses the usage of the steps that span it, and a kill may lose a node's."""
    script = run.row.submit_line.partition(" ")[0].endswith("sbatch")
    lost = script and all(step.step_id != steps.BATCH for step in run.steps)
    return run.row.state in ("COMPLETED", "FAILED") and not (run.sizes or lost)


def _between(since: float, until: float) -> tuple[str, str]:
    return f"--starttime={_time(since - OVERLAP)}", f"--endtime={_time(until)}"


def _time(seconds: float) -> str:
    return time.strftime("%FT%T", time.gmtime(seconds))
