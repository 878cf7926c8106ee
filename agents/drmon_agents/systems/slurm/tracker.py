"""Follows each job from one listing to the next: its attempts, its request and its end."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from drmon_agents.delivery.saved_state import SavedState, json_codec
from drmon_agents.scheduler.redaction import Redaction
from drmon_agents.systems.slurm.arrays import remainders
from drmon_agents.systems.slurm.arrays.cancellations import ArrayTracker
from drmon_agents.systems.slurm.jobs import reports, requests
from drmon_agents.systems.slurm.jobs.requests import Request
from drmon_agents.systems.slurm.jobs.saved import SavedJob
from drmon_agents.systems.slurm.parse import values
from drmon_agents.systems.slurm.parse.details import NO_DETAILS, JobDetails
from drmon_agents.systems.slurm.parse.sdiag import CounterHistory
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_agents.systems.slurm.plans import limits
from drmon_agents.systems.slurm.plans.site import Site
from drmon_schemas.enums import JobState, Listed, Original
from drmon_schemas.jobs import JobTemplate
from drmon_schemas.reports import Accounting, JobGone, JobReport, Report, TasksCancelled

#: A job's original request is recorded only if a poll shows the job within this many seconds.
FRESH = 60.0
#: Seconds that a job stays saved once it has left the listing, for late records of its end.
KEEP_UNLISTED = 900.0
#: After this many seconds in COMPLETING, a job's annotation says so.
SLOW_CLEANUP = 15.0


class Listing(NamedTuple):
    """The jobs that one poll's commands showed."""

    #: When the poll began.
    time: float
    rows: Mapping[str, Row]
    details: Mapping[str, JobDetails]
    #: The kinds that PrivateData may have hidden at some time during the poll.
    hidden: frozenset[Listed]
    #: Every job that ended after this time is still listed.
    kept_since: float
    counters: CounterHistory

    @property
    def complete(self) -> bool:
        return Listed.JOBS not in self.hidden


@dataclass
class PollResult:
    """The tracker's findings for one listing. `endings` then adds to the records."""

    #: The row of every job that the controller still has, ended or not.
    listed: dict[str, Row]
    #: `jobs`, `unsettled` and `records` go into the `Snapshot`.
    jobs: dict[str, JobReport] = field(default_factory=dict)
    unsettled: set[str] = field(default_factory=set)
    records: list[Report] = field(default_factory=list)
    #: By job, how many requeues and ends this poll is the first to show.
    new_ends: dict[str, int] = field(default_factory=dict)
    #: Jobs that have just left the listing with no end seen.
    vanished: list[str] = field(default_factory=list)


class _Submitted(NamedTuple):
    original: Original
    template: JobTemplate


class _Entry(NamedTuple):
    """A listed job's state that is kept in memory only."""

    #: The inputs of `report`. While they stay the same, the report is reused and not rebuilt.
    cache_key: tuple[Row, JobDetails, str | None]
    #: None once the job has ended.
    report: JobReport | None = None
    submitted: _Submitted | None = None


class AttemptTracker:
    def __init__(self, saved: SavedState, redaction: Redaction) -> None:
        self.site, self.arrays = Site(saved), ArrayTracker(saved)
        self._saved = saved.table("slurm-job:", json_codec(SavedJob))
        self._redaction = redaction
        self._entries: dict[str, _Entry] = {}
        #: When each saved job was first missing from a complete listing.
        self._unlisted_since: dict[str, float] = {}
        self._last_poll: float | None = None
        self._last_complete_poll: float | None = None

    def saved_job(self, job_id: str) -> SavedJob | None:
        """For a job that is listed, or that left the listing less than KEEP_UNLISTED ago."""
        return self._saved.get(job_id)

    def mark_ended(self, job_id: str) -> None:
        """Notes that sacct or the jobcomp file has given the job's end."""
        if job := self._saved.get(job_id):
            self._saved.put(job_id, replace(job, ended=True))

    def update(self, listing: Listing) -> PollResult:
        rows = remainders.regrouped(listing.rows, self._saved)
        result = PollResult({**listing.rows, **rows})
        cancelled = self._update_arrays(listing, rows) if listing.complete else []
        self._entries = {
            key: entry for key, row in rows.items() if (entry := self._entry(row, listing, result))
        }
        result.jobs = {key: entry.report for key, entry in self._entries.items() if entry.report}
        if listing.complete:
            self._expire_unlisted(result, listing.time)
            _restore_task_lists(result.records, cancelled)
            result.records += cancelled
        self._last_poll = listing.time
        return result

    def _update_arrays(self, listing: Listing, rows: Mapping[str, Row]) -> list[TasksCancelled]:
        last, self._last_complete_poll = self._last_complete_poll, listing.time
        # A task that is still `merged` after regrouping has started before, but its row has the
        # array's restart count. Any count but "0" makes it a started task.
        started = (row._replace(restarts="") for row in rows.values() if row.merged)
        no_gap = bool(last and last > listing.kept_since)
        listed = [*listing.rows.values(), *started]
        return self.arrays.update(listed, listing.counters, no_gap=no_gap)

    def _entry(self, row: Row, listing: Listing, result: PollResult) -> _Entry | None:
        entry = self._entries.get(row.job_id)
        details = listing.details.get(row.job_id, NO_DETAILS)
        cache_key = row, details, self.arrays.all_tasks(row)
        # A suspended job's report also depends on the clock.
        if entry and entry.cache_key == cache_key and row.state != "SUSPENDED":
            return entry
        if row.is_transitional:
            return self._keep_last_report(row, entry, listing.time, result)
        if row.has_ended and not row.has_nodes and not listing.complete:
            # The job's end would be a JobGone, which a restricted poll does not send.
            return None
        saved = self._saved.get(row.job_id)
        if saved and saved.ended and row.has_ended and saved.submit == values.instant(row.submit):
            # The end has been sent.
            return _Entry(cache_key)
        report, submitted = self._follow(row, details, listing, result)
        return _Entry(cache_key, None if row.has_ended else report, submitted)

    def _keep_last_report(
        self, row: Row, entry: _Entry | None, now: float, result: PollResult
    ) -> _Entry | None:
        """COMPLETING hides whether a job ends or is requeued, and its nodes and times mislead."""
        job = self._saved.get(row.job_id)
        if job and job.dispatch and values.instant(row.preempted):
            self._saved.put(row.job_id, replace(job, preempted=True))
        if not (entry and entry.report):
            result.unsettled.add(row.job_id)
            return entry
        report = entry.report
        if report.dispatch_time and (values.instant(row.end) or now) < now - SLOW_CLEANUP:
            report = replace(report, annotation=f"its processes are being ended ({row.state})")
        return entry._replace(report=report)

    def _follow(
        self, row: Row, details: JobDetails, listing: Listing, result: PollResult
    ) -> tuple[JobReport, _Submitted | None]:
        """Saves the job's new state, and adds a record for an attempt that has ended."""
        old = saved = self._saved.get(row.job_id)
        entry = self._entries.get(row.job_id)
        restarts, inherited = _restarts(row, old), old.inherited_restarts if old else 0
        if old and (old.ended or _is_another_job(row, old, restarts)):
            # A job that is requeued after its end counts as a new job.
            inherited = old.restarts + 1 if old.ended and restarts > old.restarts else 0
            old = entry = None
        before, defaults = self._last_request(row, old), self.site.defaults.get(row.partition)
        row = requests.without_backfill_limit(details.added_to(row), before, defaults)
        new = self._next_state(row, old, restarts, inherited, listing.time)
        self._saved.put(row.job_id, new)
        result.new_ends[row.job_id] = new.end_count - (saved.end_count if saved else 0)
        if old and old.dispatch and restarts > old.restarts:
            result.records.append(_requeue(row.job_id, old, new))

        report = self._report(row, details, new, listing.time)
        submitted = entry.submitted if entry else None
        if not (entry or old):
            submitted = self._first_request(row, new, report.current, listing)
        if submitted:
            report.original = submitted.original
            same = submitted.original is Original.KNOWN and submitted.template == report.current
            report.submitted = None if same else submitted.template
        if row.has_ended:
            result.records.append(reports.end_of(row, report))
        return report, submitted

    def _next_state(
        self, row: Row, old: SavedJob | None, restarts: int, inherited: int, now: float
    ) -> SavedJob:
        same_attempt = old if old and restarts == old.restarts else None
        dispatch = same_attempt.dispatch if same_attempt else None
        if (before := self._last_request(row, old)) is None:
            request = requests.first_seen(row, now)
        elif row.merged or row.has_ended:
            request = before
        else:
            moved = not same_attempt or (dispatch is not None) != row.has_nodes
            request = requests.updated(before, row, self.site.defaults, moved=moved, now=now)
        # A new task starts with its array's origins.
        source = old or self._array_of(row)
        return SavedJob(
            owner=row.owner,
            submit=None if row.merged else values.instant(row.submit),
            request=request,
            origins=self.site.updated_origins(source, row, request, now),
            restarts=restarts,
            inherited_restarts=inherited,
            dispatch=(dispatch or values.instant(row.start) or now) if row.has_nodes else None,
            preempted=row.has_nodes and values.instant(row.preempted) is not None,
            ended=row.has_ended,
            task=None if row.task_number is None else (row.array_job_id, row.task_number),
            remainder=row.waiting_tasks is not None,
            suspended=_suspended(row, same_attempt.suspended if same_attempt else None),
        )

    def _array_of(self, row: Row) -> SavedJob | None:
        return self._saved.get(row.array_job_id) if row.in_array else None

    def _last_request(self, row: Row, old: SavedJob | None) -> Request | None:
        # A task that has just got its own id starts with its array's request.
        if not old and row.array_job_id != row.job_id and (array := self._array_of(row)):
            return Request(array.request.asked, array.request.asked)
        return old.request if old else None

    def _report(self, row: Row, details: JobDetails, job: SavedJob, now: float) -> JobReport:
        report = reports.report_of(
            row if row.has_ended else row._replace(suspended=job.suspended),
            dispatch=job.dispatch,
            earlier_attempts=job.earlier_attempts,
            now=now,
            details=details,
            nodes=self.site.nodes,
        )
        limits.add_plan(report, row, job.origins)
        limits.add_limits(report, row, job.request.asked.cpus, self.site)
        report.array_task_ids = self.arrays.all_tasks(row)
        if not row.merged:
            report.current = requests.template(row, job.request.asked, self._redaction)
        return report

    def _first_request(
        self, row: Row, job: SavedJob, current: JobTemplate | None, listing: Listing
    ) -> _Submitted | None:
        """The original request of a job that this listing is the first to show, if known."""
        split_off = row.in_array and row.array_job_id != row.job_id
        if split_off and (array := self._entries.get(row.array_job_id)) and array.submitted:
            return array.submitted
        if job.restarts or not (current and job.submit and self._last_poll):
            return None
        # The job must have been submitted since the last poll, and not long ago.
        if job.submit < max(int(self._last_poll) - 1, listing.time - FRESH):
            return None
        # A task has its array's submission time, however late it gets its own id.
        if not listing.counters.may_have_altered(row.array_job_id if row.in_array else row.job_id):
            return _Submitted(Original.KNOWN, current)
        # `scontrol update` can change everything but the command.
        fixed = JobTemplate(remote_command=current.remote_command, args=current.args)
        return _Submitted(Original.PARTLY_KNOWN, fixed) if current.remote_command else None

    def _expire_unlisted(self, result: PollResult, now: float) -> None:
        unlisted, before = self._saved.keys() - result.listed.keys(), self._unlisted_since
        result.vanished = [key for key in unlisted - before.keys() if not self._saved[key].ended]
        self._unlisted_since = {job_id: before.get(job_id, now) for job_id in unlisted}
        for job_id, since in self._unlisted_since.items():
            if since < now - KEEP_UNLISTED:
                self._saved.put(job_id, None)


def _restarts(row: Row, old: SavedJob | None) -> int:
    if old and row.merged:
        # The row has the array's count. A task that ran and is merged again has been requeued.
        return old.restarts + (old.dispatch is not None)
    # Slurm counts a requeue during which the job was cancelled, though it never waited again.
    if old and row.has_ended and old.submit == values.instant(row.submit):
        return old.restarts
    return values.number(row.restarts) or 0


def _is_another_job(row: Row, old: SavedJob, restarts: int) -> bool:
    """Ids are used again once they wrap, or when the controller loses its state."""
    if row.merged:
        return False
    resubmitted = old.submit not in (None, values.instant(row.submit))
    return row.owner != old.owner or (resubmitted and restarts <= old.restarts)


def _suspended(row: Row, before: float | None) -> float | None:
    """The new value of `SavedJob.suspended`. It never falls, though a row's can by a second."""
    if row.state == "SUSPENDED":
        return before or 0.0
    return max(row.suspended, before or 0.0) if row.suspended else before


def _requeue(job_id: str, old: SavedJob, new: SavedJob) -> Accounting:
    """The end of the attempt in `old`. The requeue has overwritten that attempt's row."""
    job = JobReport(
        job_id=job_id,
        job_owner=old.owner,
        job_state=JobState.RUNNING,
        submission_time=old.submit,
        dispatch_time=old.dispatch,
        array_job_id=old.task[0] if old.task else None,
        array_task_id=old.task[1] if old.task else None,
        earlier_attempts=old.earlier_attempts,
        suspended_time=old.suspended or 0.0,
        suspension_frees_slots=old.suspended is not None,
    )
    # Slurm resets SubmitTime when the attempt's last process has gone.
    finish = new.submit if new.restarts == old.restarts + 1 else None
    return reports.requeue_of(job, finish, preempted=old.preempted)


def _restore_task_lists(records: list[Report], cancelled: list[TasksCancelled]) -> None:
    """The row of an array that was cancelled task by task no longer says which tasks it had."""
    by_array = {each.array_job_id: each.task_ids for each in cancelled}
    for record in records:
        job = record.job if isinstance(record, JobGone) else None
        if job and job.array_remainder and not job.waiting_task_ids and job.job_id in by_array:
            job.waiting_task_ids = by_array[job.job_id]
            job.task_count = values.range_count(job.waiting_task_ids) or 1
