"""Follows each job from row to row: its attempts, its request and its end."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from drmon_agents.delivery.saved_state import SavedState, json_codec
from drmon_agents.scheduler.redaction import Redaction
from drmon_agents.systems.slurm.arrays import remainders
from drmon_agents.systems.slurm.arrays.cancellations import ArrayTracker
from drmon_agents.systems.slurm.jobs import reports as jobs
from drmon_agents.systems.slurm.jobs import requests
from drmon_agents.systems.slurm.jobs.requests import Request
from drmon_agents.systems.slurm.jobs.saved import SavedJob
from drmon_agents.systems.slurm.parse import states, values
from drmon_agents.systems.slurm.parse.details import JobDetails
from drmon_agents.systems.slurm.parse.machines import Node
from drmon_agents.systems.slurm.parse.sdiag import CounterHistory
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_agents.systems.slurm.plans import limits, origins
from drmon_agents.systems.slurm.plans.origins import RequestOrigins, Site
from drmon_schemas.enums import JobState, Original, SubState
from drmon_schemas.jobs import JobTemplate
from drmon_schemas.reports import Accounting, AttemptEnd, JobGone, JobReport, Report, TasksCancelled
from drmon_schemas.resources import QueueInfo

#: A job that is seen this soon is as submitted, unless some job has been altered since.
FRESH = 60.0
#: How long a job is remembered once it has left the listing, for late records of its end.
MEMORY = 900.0
#: A job that is COMPLETING for longer than this says so.
CLEANUP = 15.0


class Listing(NamedTuple):
    time: float
    rows: Mapping[str, Row]
    allocations: Mapping[str, JobDetails] = {}
    nodes: Mapping[str, Node] = {}
    queues: Mapping[str, QueueInfo] = {}
    #: False if jobs may be hidden.
    complete: bool = True
    #: No job that ended after this time can have left the listing yet.
    kept_since: float = math.inf
    activity: CounterHistory = CounterHistory()


@dataclass
class PollResult:
    #: Every job that the controller still has.
    listed: dict[str, Row]
    jobs: dict[str, JobReport] = field(default_factory=dict)
    unsettled: set[str] = field(default_factory=set)
    records: list[Report] = field(default_factory=list)
    #: What was known, before this poll, of each job that it changed.
    before: dict[str, SavedJob | None] = field(default_factory=dict)
    #: Jobs that have just left the listing with no end seen.
    vanished: list[str] = field(default_factory=list)


class _Submitted(NamedTuple):
    original: Original
    template: JobTemplate


class _Entry(NamedTuple):
    row: Row
    allocation: JobDetails | None
    #: None once the job has ended.
    report: JobReport | None
    submitted: _Submitted | None


class AttemptTracker:
    def __init__(self, shown: Redaction, saved: SavedState) -> None:
        self._shown = shown
        self.known = saved.table("slurm-job:", json_codec(SavedJob))
        self.site = Site(saved)
        self.tasks = ArrayTracker(saved)
        self._entries: dict[str, _Entry] = {}
        self._left: dict[str, float] = {}
        self._last_poll: float | None = None
        self._last_complete: float | None = None

    def update(self, poll: Listing) -> PollResult:
        rows = remainders.gathered(poll.rows, self.known)
        update = PollResult({**poll.rows, **rows})
        cancelled = self._follow_arrays(poll, rows) if poll.complete else []
        entries = {}
        for job_id, row in rows.items():
            entry, allocation = self._entries.get(job_id), poll.allocations.get(job_id)
            same = entry and (entry.row is row or entry.row == row)
            if same and row.in_array and entry and entry.report:
                same = entry.report.array_task_ids == self.tasks.submitted(row)
            if not (entry and same and entry.allocation is allocation) or row.state == "SUSPENDED":
                if not (row.has_ended or states.live_state(row.state, row.reason)):
                    entry = self._in_passing(row, entry, poll.time, update)
                elif not (row.has_ended and not poll.complete and not row.has_nodes):
                    entry = self._follow(row, entry, poll, update)
                else:
                    # Its end would be a JobGone, which a restricted poll does not send.
                    entry = None
            if entry:
                entries[job_id] = entry
                if entry.report:
                    update.jobs[job_id] = entry.report
        self._entries = entries
        if poll.complete:
            self._forget(update, poll.time)
            _count_emptied(update.records, cancelled)
            update.records += cancelled
        self._last_poll = poll.time
        return update

    def _follow_arrays(self, poll: Listing, rows: Mapping[str, Row]) -> list[TasksCancelled]:
        last, self._last_complete = self._last_complete, poll.time
        listed = [*poll.rows.values(), *_merged(rows)]
        return self.tasks.update(
            listed, poll.activity, unbroken=bool(last and last > poll.kept_since)
        )

    def settle(self, job_id: str, update: PollResult) -> None:
        """Another source has told how the job ended."""
        if job := self.known.get(job_id):
            self._remember(job_id, replace(job, ended=True), update)

    def _in_passing(
        self, row: Row, entry: _Entry | None, now: float, update: PollResult
    ) -> _Entry | None:
        """COMPLETING hides whether a job ends or is requeued, and its nodes and times mislead."""
        job = self.known.get(row.job_id)
        if job and job.dispatch and values.instant(row.preempted):
            self._remember(row.job_id, replace(job, preempted=True), update)
        if not (entry and entry.report):
            update.unsettled.add(row.job_id)
            return entry
        report = entry.report
        if report.dispatch_time and (values.instant(row.end) or now) < now - CLEANUP:
            report = replace(report, annotation=f"its processes are being ended ({row.state})")
        return entry._replace(report=report)

    def _follow(
        self, listed: Row, entry: _Entry | None, poll: Listing, update: PollResult
    ) -> _Entry:
        row, old = listed, self.known.get(listed.job_id)
        allocation = poll.allocations.get(row.job_id)
        if old and old.ended and row.has_ended and old.submit == values.instant(row.submit):
            return _Entry(row, allocation, None, None)
        restarts = _restarts(row, old)
        inherited = old.inherited_restarts if old else 0
        if old and (old.ended or _is_another(row, old, restarts)):
            # A job that is requeued after its end is a new job.
            inherited = old.restarts + 1 if old.ended and restarts > old.restarts else 0
            old = entry = None
        if allocation is not None:
            row = row._replace(per_cpu=allocation.per_cpu, backfilled=allocation.backfilled)
        before = old.request if old else self._array_request(row)
        row = requests.without_backfill_limit(row, before, self.site.max_time(row.partition))
        new = self._next(row, old, restarts, inherited, poll)
        if old and old.dispatch and restarts > old.restarts:
            update.records.append(_requeue(row.job_id, old, new))
        submitted = self._submitted(row, entry, old)
        self._remember(row.job_id, new, update)

        report = jobs.report_of(
            row if row.has_ended else row._replace(suspended=new.suspended),
            dispatch=new.dispatch,
            now=poll.time,
            allocation=allocation,
            nodes=poll.nodes,
        )
        report = origins.planned(report, row, new.basis)
        report = limits.with_terms(report, row, new.request.asked.cpus, self.site)
        report.array_task_ids = self.tasks.submitted(row)
        report.earlier_attempts = restarts - inherited
        report.restarted = restarts > inherited
        if not row.merged:
            report.current = requests.template(row, new.request.asked, self._shown)
        if not (entry or old or submitted or restarts) and self._is_fresh(new, poll.time):
            altered = poll.activity.may_have_altered(report.array_job_id or row.job_id)
            submitted = _first_sight(report.current, altered) if report.current else None
        if submitted:
            report.original = submitted.original
            whole = submitted.original is Original.KNOWN and submitted.template == report.current
            report.submitted = None if whole else submitted.template
        if row.has_ended:
            update.records.append(jobs.ending(row, report))
        return _Entry(listed, allocation, None if row.has_ended else report, submitted)

    def _next(
        self, row: Row, old: SavedJob | None, restarts: int, inherited: int, poll: Listing
    ) -> SavedJob:
        same_attempt = old is not None and restarts == old.restarts
        dispatch = old.dispatch if old and same_attempt else None
        before = old.request if old else self._array_request(row)
        moved = not same_attempt or (dispatch is not None) != row.has_nodes
        if before and (row.merged or row.has_ended):
            request = before
        else:
            request = requests.follow(before, row, moved=moved, now=poll.time, queues=poll.queues)
        number = None if row.waiting_tasks else values.number(row.array_tasks)
        return SavedJob(
            owner=row.owner,
            submit=None if row.merged else values.instant(row.submit),
            request=request,
            basis=self._basis(row, old, request, poll.time),
            restarts=restarts,
            inherited_restarts=inherited,
            dispatch=(dispatch or values.instant(row.start) or poll.time)
            if row.has_nodes
            else None,
            preempted=row.has_nodes and values.instant(row.preempted) is not None,
            ended=row.has_ended,
            task=None if number is None else (row.array_job_id, number),
            remainder=row.waiting_tasks is not None,
            suspended=_suspended(row, old.suspended if old and same_attempt else None),
        )

    def _basis(
        self, row: Row, old: SavedJob | None, request: Request, now: float
    ) -> RequestOrigins:
        """What is known of a value stands until that value is altered, whatever the defaults do."""
        old = old or (self.known.get(row.array_job_id) if row.in_array else None)
        if old and (row.merged or row.has_ended):
            return old.basis
        first = self.site.basis(row, values.instant(row.submit))
        if not old:
            return first
        was, asked, kept = old.request.asked, request.asked, old.basis
        same_time, same_memory = (
            was.time_limit == asked.time_limit,
            was.min_memory == asked.min_memory,
        )
        fresh = first if same_time and same_memory else self.site.basis(row, now)
        running = old.dispatch is not None and kept.counts_memory is not None
        return RequestOrigins(
            time=(kept.time or first.time) if same_time else fresh.time,
            memory=(kept.memory or first.memory) if same_memory else fresh.memory,
            counts_memory=kept.counts_memory if running else first.counts_memory,
        )

    def _array_request(self, row: Row) -> Request | None:
        array = self.known.get(row.array_job_id) if row.in_array else None
        if array is None or row.array_job_id == row.job_id:
            return None
        return Request(array.request.asked, array.request.asked)

    def _submitted(self, row: Row, entry: _Entry | None, old: SavedJob | None) -> _Submitted | None:
        if not (entry or old) and row.in_array and row.array_job_id != row.job_id:
            entry = self._entries.get(row.array_job_id)
        return entry.submitted if entry else None

    def _is_fresh(self, job: SavedJob, now: float) -> bool:
        if self._last_poll is None or job.submit is None:
            return False
        # A task has its array's submission time, however late it starts.
        return job.submit >= max(int(self._last_poll) - 1, now - FRESH)

    def _remember(self, job_id: str, job: SavedJob | None, update: PollResult) -> None:
        old = self.known.get(job_id)
        if job == old:
            return
        update.before.setdefault(job_id, old)
        self.known.put(job_id, job)

    def _forget(self, update: PollResult, now: float) -> None:
        unlisted = self.known.keys() - update.listed.keys()
        update.vanished = [i for i in unlisted - self._left.keys() if not self.known[i].ended]
        self._left = {job_id: self._left.get(job_id, now) for job_id in unlisted}
        for job_id, since in self._left.items():
            if since < now - MEMORY:
                self._remember(job_id, None, update)


def _restarts(row: Row, old: SavedJob | None) -> int:
    if old and row.merged:
        return old.restarts + (old.dispatch is not None)
    # A job that is cancelled in the middle of a requeue counts it, but never waited or ran again.
    if old and row.has_ended and old.submit == values.instant(row.submit):
        return old.restarts
    return values.number(row.restarts) or 0


def _first_sight(current: JobTemplate, maybe_altered: bool) -> _Submitted | None:
    """`scontrol update` can change all but the command."""
    if not maybe_altered:
        return _Submitted(Original.KNOWN, current)
    fixed = JobTemplate(remote_command=current.remote_command, args=current.args)
    return _Submitted(Original.PARTLY_KNOWN, fixed) if current.remote_command else None


def _count_emptied(records: list[Report], cancelled: list[TasksCancelled]) -> None:
    """The row of an array that was cancelled task by task no longer says which tasks it had."""
    by_array = {each.array_job_id: each.task_ids for each in cancelled}
    for record in records:
        job = record.job if isinstance(record, JobGone) else None
        if job and job.array_remainder and not job.waiting_task_ids and job.job_id in by_array:
            job.waiting_task_ids = by_array[job.job_id]
            job.task_count = values.range_count(job.waiting_task_ids) or 1


def _merged(rows: Mapping[str, Row]) -> list[Row]:
    """Tasks that have run, and that squeue shows among their array's waiting ones."""
    return [row._replace(restarts="") for row in rows.values() if row.merged]


def _suspended(row: Row, before: float | None) -> float | None:
    if row.state == "SUSPENDED":
        return before or 0.0
    return max(row.suspended, before or 0.0) if row.suspended else before


def _is_another(row: Row, old: SavedJob, restarts: int) -> bool:
    """Ids are used again once they wrap, or when the controller loses its state."""
    if row.merged:
        return False
    resubmitted = old.submit not in (None, values.instant(row.submit))
    return row.owner != old.owner or (resubmitted and restarts <= old.restarts)


def _requeue(job_id: str, old: SavedJob, new: SavedJob) -> Accounting:
    end = states.attempt_end(states.RESCHEDULED, None)
    if old.preempted:
        end = AttemptEnd(final=False, cause=SubState.PREEMPTED, annotation="it was preempted")
    job = JobReport(
        job_id=job_id,
        job_owner=old.owner,
        job_state=JobState.RUNNING,
        submission_time=old.submit,
        dispatch_time=old.dispatch,
        array_job_id=old.task[0] if old.task else None,
        array_task_id=old.task[1] if old.task else None,
        earlier_attempts=old.restarts - old.inherited_restarts,
        suspended_time=old.suspended or 0.0,
        suspension_frees_slots=old.suspended is not None,
    )
    # Slurm resets SubmitTime when the attempt's last process has gone.
    return jobs.accounting(job, end, new.submit if new.restarts == old.restarts + 1 else None)
