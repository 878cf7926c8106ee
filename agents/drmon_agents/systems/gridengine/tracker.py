"""Joins a poll's outputs into job reports, and matches accounting lines to polled attempts.

Grid Engine overwrites a job's submission time and requests, so the tracker keeps the earlier ones.
It does no I/O and reads no clock.
"""

import dataclasses
import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from drmon_agents.delivery.saved_state import SavedState, json_codec
from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.gridengine import endings
from drmon_agents.systems.gridengine.endings import FINAL, RESCHEDULED, UNOBSERVED, Observation
from drmon_agents.systems.gridengine.jobs import reports
from drmon_agents.systems.gridengine.jobs.attempts import Attempt, plan_of_line
from drmon_agents.systems.gridengine.parse.accounting import AccountingLine
from drmon_agents.systems.gridengine.parse.defaults import Defaults
from drmon_agents.systems.gridengine.parse.details import Details
from drmon_agents.systems.gridengine.parse.limits import to_limits
from drmon_agents.systems.gridengine.parse.qstat import QueueInstance, Row, RowKey
from drmon_agents.systems.gridengine.parse.quantities import slots_by_host
from drmon_agents.systems.gridengine.parse.request import Request
from drmon_agents.systems.gridengine.plans import NO_PLAN, Plan, Planner, QueueShare
from drmon_schemas.enums import JobState, SubState
from drmon_schemas.reports import Accounting, JobReport

#: The most jobs that one poll runs `qstat -j` for.
DETAILS_PER_POLL = 500
#: How many of them may be jobs that look unchanged. A listing does not show every qalter.
REVISITS_PER_POLL = 50
#: How long after a job has left the listing its accounting line may still come, in seconds.
LINE_DELAY = 600.0


@dataclass(frozen=True)
class Poll:
    time: float
    rows: Sequence[Row]
    instances: Mapping[str, QueueInstance]
    #: By job number, for each job that `qstat -j` was run for. None if it did not show the job.
    details: Mapping[str, Details | None] = field(default_factory=dict)
    hosts: Iterable[str] = ()
    #: For each reservation, when its jobs are killed, which is a little before its end.
    cutoffs: Mapping[str, float] = field(default_factory=dict)
    holds: Mapping[RowKey, SubState] = field(default_factory=dict)
    defaults: Defaults = field(default_factory=Defaults)


@dataclass(slots=True)
class _Job:
    """A job or a whole array."""

    owner: str | None
    request: Request
    #: The hard requests in the poll before the present one, if that poll listed the job.
    hard_before: dict[str, str] | None = None
    submission_time: float | None = None
    submit_host: str | None = None
    details: Details | None = None
    #: The job's `_fingerprint` when its details last came, and when they were last asked for.
    fingerprint: object = None
    details_time: float = -math.inf
    #: The tasks that have been dispatched and may still wait again.
    started: set[int] = field(default_factory=set)
    #: The requests that sge_request added at submission. None while that is not known.
    site_requests: Mapping[str, float] | None = None
    #: The `_cache_key` and the last report. New details or new defaults also make it stale.
    cache: tuple[object, JobReport] | None = None


class AttemptTracker:
    def __init__(self, saved: SavedState, defaults: Defaults) -> None:
        self._jobs: dict[str, _Job] = {}
        #: By job id, oldest first: the present attempt, and earlier ones whose line may still come.
        self._attempts: dict[str, list[Attempt]] = {}
        self._defaults = defaults
        self._instances: Mapping[str, QueueInstance] = {}
        #: The dispatch time and the plan of each job that holds slots. Plans are saved because the
        #: defaults may have changed by the time that the agent starts again.
        self._plans = saved.table("gridengine-plan:", json_codec(tuple[float, Plan]))

    def details_wanted(self, rows: Iterable[Row], need_usage: Collection[str] = ()) -> list[str]:
        """The job numbers to run `qstat -j` for.

        New and changed jobs come first, running before waiting. Next come the jobs in `need_usage`,
        and last a few unchanged jobs. Within each group, the oldest details go first.
        """
        changed = []
        for_usage: list[tuple[float, str]] = []
        unchanged: list[tuple[float, str]] = []
        for number, job_rows in _by_number(rows).items():
            job = self._jobs.get(number)
            if job and job.details and job.fingerprint == _fingerprint(job_rows):
                group = for_usage if number in need_usage else unchanged
                group.append((job.details_time, number))
            else:
                waits = not any(row.placed for row in job_rows)
                changed.append((waits, job.details_time if job else -math.inf, int(number)))
        wanted = [str(number) for *_, number in heapq.nsmallest(DETAILS_PER_POLL, changed)]
        room = DETAILS_PER_POLL - len(wanted)
        wanted += (number for _, number in heapq.nsmallest(room, for_usage))
        room = min(REVISITS_PER_POLL, DETAILS_PER_POLL - len(wanted))
        return wanted + [number for _, number in heapq.nsmallest(room, unchanged)]

    def update(self, poll: Poll) -> tuple[dict[str, JobReport], frozenset[str]]:
        """The reports by job id, and the ids of jobs that moved between the poll's two listings."""
        if any(row.placed and not (row.instance and row.dispatch_time) for row in poll.rows):
            raise PollError(
                "qstat shows a running job without its queue or start time; "
                "take -f and -ext out of the sge_qstat files"
            )
        listed_shares, long_names = _listed_shares(poll), _long_names(poll.hosts)
        same_defaults = poll.defaults == self._defaults
        jobs, found, unsettled, plans = {}, {}, set(), {}
        for number, rows in _by_number(poll.rows).items():
            job = jobs[number] = self._job(rows[0])
            cache = job.cache if same_defaults and number not in poll.details else None
            if cache and cache[0] == _cache_key(job, rows, poll):
                found[number] = cache[1]
                continue
            _update_job(job, rows, poll, long_names)
            for row in (row for row in rows if row.placed):
                if shares := _shares_of(row, listed_shares, poll):
                    attempt = self._update_attempt(job, row, shares, poll)
                    found[row.job_id] = _placed_report(job, row, shares, attempt)
                    if attempt.plan is not None:
                        plans[row.job_id] = attempt.dispatch_time, attempt.plan
                else:
                    unsettled.add(row.job_id)
            found |= _waiting_reports(job, rows, poll)
            job.cache = (key, found[number]) if (key := _cache_key(job, rows, poll)) else None
        self._plans.replace(plans | {i: self._plans[i] for i in unsettled if i in self._plans})
        self._jobs, self._defaults, self._instances = jobs, poll.defaults, poll.instances
        self._attempts = {
            job_id: recent
            for job_id, attempts in self._attempts.items()
            if (recent := [a for a in attempts if poll.time - a.last_seen < LINE_DELAY])
        }
        return found, frozenset(unsettled)

    def account(self, line: AccountingLine, logged: Observation = UNOBSERVED) -> Accounting:
        """The record for an accounting line. `logged` is from the reporting file."""
        if line.pe_task:
            return endings.to_record(line)
        job = self._jobs.get(line.number)
        if job and job.owner != line.owner:
            job = None
        attempt = self._attempt_of(line)
        submitted = attempt.submission_time if attempt else job.submission_time if job else None
        if submitted and line.submission_time and submitted > line.submission_time:
            submitted = None
        seen = dataclasses.replace(logged, submission_time=logged.submission_time or submitted)
        if job and line.array_task and line.failed not in FINAL:
            job.started.add(line.array_task)
        if job and job.details and line.array_task:
            seen = dataclasses.replace(seen, array_task_ids=job.details.task_ids)
        if attempt:
            attempt.accounted = True
            seen = dataclasses.replace(
                seen,
                dispatch_time=attempt.dispatch_time,
                deleted=attempt.deleted or seen.deleted,
                bounds=attempt.bounds or {},
                cutoff=attempt.cutoff,
            )
        if (plan := attempt.plan if attempt else None) is None:
            instance = self._instances.get(f"{line.queue}@{line.host}")
            plan = plan_of_line(line, instance.limits if instance else {}, self._defaults)
        record = endings.to_record(line, seen)
        return replace(record, job=record.job and plan.apply(record.job))

    def _job(self, row: Row) -> _Job:
        """Job numbers are reused, so a number that has a new owner is a new job."""
        job = self._jobs.get(row.number)
        if job is None or job.owner != row.owner:
            return _Job(row.owner, row.request)
        job.hard_before, job.request = job.request.hard, row.request
        return job

    def _attempt_of(self, line: AccountingLine) -> Attempt | None:
        """Lines come in order, but lag the polls by up to the qmaster's `flush_time`."""
        candidates = [
            attempt
            for attempt in self._attempts.get(line.job_id, ())
            if not attempt.accounted and attempt.shares[0].host == line.host
            if attempt.dispatch_time >= line.earliest_dispatch
        ]
        if not line.start_time:
            # The line of a failed start must not end a later attempt that is already running.
            never_ran = line.failed not in RESCHEDULED and line.failed not in FINAL
            return next((a for a in candidates if a.starting or not never_ran), None)
        # A final line is always of the last attempt, so its match need not trust the host's clock.
        if line.failed not in FINAL:
            candidates = [a for a in candidates if a.dispatch_time <= line.start_time]
        return candidates[-1] if candidates else None

    def _update_attempt(self, job: _Job, row: Row, shares: list[QueueShare], poll: Poll) -> Attempt:
        assert row.dispatch_time is not None
        attempts = self._attempts.setdefault(row.job_id, [])
        if not attempts or attempts[-1].dispatch_time != row.dispatch_time:
            new = Attempt(row.dispatch_time, job.hard_before, row.request.hard, shares, poll.time)
            dispatched, plan = self._plans.get(row.job_id, (None, None))
            new.plan = plan if dispatched == row.dispatch_time else None
            attempts.append(new)
        attempt = attempts[-1]
        attempt.last_seen = poll.time
        attempt.starting, attempt.deleted = "t" in row.state, "d" in reports.state_letters(row)
        attempt.submission_time = job.submission_time
        if attempt.bounds is None and job.details:
            attempt.cutoff = poll.cutoffs.get(job.details.template.reservation_id or "")
        if job.details and (attempt.bounds is None or attempt.plan is None):
            attempt.settle(job.details, _planner(job, job.details, poll), row.request.scoped)
        return attempt


def _by_number(rows: Iterable[Row]) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.number].append(row)
    return groups


def _cache_key(job: _Job, rows: list[Row], poll: Poll) -> object | None:
    """Only a waiting job that is not an array has one. Most of a long queue is such jobs."""
    row = rows[0]
    if len(rows) > 1 or row.tasks or row.placed:
        return None
    return row, poll.holds.get(row.key), _is_too_early(job, poll)


def _is_too_early(job: _Job, poll: Poll) -> bool:
    """Whether the start time given with `qsub -a` is still to come."""
    return job.details is not None and poll.time < (job.details.template.start_time or 0)


def _fingerprint(rows: list[Row]) -> object:
    """Changes when a job's rows call for new details, but not with an array's normal progress."""
    if not rows[0].tasks:
        return rows[0].request, rows[0].state
    errors = [row.tasks for row in rows if "E" in row.state]
    return rows[0].request, errors, {"h" in row.state for row in rows}


def _long_names(hosts: Iterable[str]) -> dict[str, str]:
    """Full host names by their short names, leaving out any short name that two hosts share."""
    groups = defaultdict(list)
    for host in hosts:
        groups[host.partition(".")[0]].append(host)
    return {short: names[0] for short, names in groups.items() if len(names) == 1}


def _update_job(job: _Job, rows: list[Row], poll: Poll, long_names: Mapping[str, str]) -> None:
    number = rows[0].number
    if number in poll.details:
        job.details_time = poll.time
    if details := poll.details.get(number):
        if predecessors := job.request.array_predecessors:
            # `qstat -j` shows that there are array dependencies, but only the listing names them.
            details.template.drms_specific["arrayDependencies"] = [*predecessors]
        job.details, job.fingerprint = details, _fingerprint(rows)
        job.started.update(details.tasks)
        if details.submit_host and not job.submit_host:
            job.submit_host = long_names.get(details.submit_host, details.submit_host)
    if job.submission_time is None:
        listed = next((row.submission_time for row in rows if row.submission_time), None)
        job.submission_time = listed or (job.details.submission_time if job.details else None)
    if job.site_requests is None:
        job.site_requests = poll.defaults.requests_at(job.submission_time)


def _listed_shares(poll: Poll) -> dict[tuple[str, float | None], list[QueueShare]]:
    """Each attempt's slots in the listing of queue instances, by job id and dispatch time."""
    shares = defaultdict(list)
    for name, instance in poll.instances.items():
        for row in instance.rows:
            share = QueueShare(name, row.slots, instance.limits, instance.state)
            shares[row.job_id, row.dispatch_time].append(share)
    return shares


def _shares_of(
    row: Row, listed: Mapping[tuple[str, float | None], list[QueueShare]], poll: Poll
) -> list[QueueShare]:
    """The master's share comes first. Empty if a parallel job moved between the two listings."""
    if shares := listed.get((row.job_id, row.dispatch_time)):
        return sorted(shares, key=lambda share: share.instance != row.instance)
    if row.slots == 1 and row.instance and (master := poll.instances.get(row.instance)):
        return [QueueShare(row.instance, 1, master.limits, master.state)]
    return []


def _planner(job: _Job, details: Details, poll: Poll) -> Planner:
    amounts, reserved = details.template.hard_values or {}, bool(details.template.reservation_id)
    return Planner(amounts, poll.defaults, job.site_requests, details.per_job, reserved)


def _report(job: _Job, row: Row, task: int | None, state: JobState, why: str | None) -> JobReport:
    report = reports.row_report(row, task, state, why)
    report.submission_machine, report.submission_time = job.submit_host, job.submission_time
    if not (details := job.details):
        return report
    return replace(
        reports.with_details(report, details),
        annotation=details.tasks.get(task or 1) if why == SubState.ERROR else None,
        array_task_ids=details.task_ids if row.tasks else None,
    )


def _placed_report(job: _Job, row: Row, shares: list[QueueShare], attempt: Attempt) -> JobReport:
    state, why = reports.placed_state(reports.state_letters(row), (share.state for share in shares))
    return replace(
        (attempt.plan or NO_PLAN).apply(_report(job, row, row.task, state, why)),
        queue_name=shares[0].queue,
        allocated_machines=slots_by_host((share.host, share.slots) for share in shares),
        dispatch_time=row.dispatch_time,
        enforced=None if attempt.bounds is None else to_limits(attempt.bounds),
        enforced_fixed=True,
    )


def _waiting_reports(job: _Job, rows: list[Row], poll: Poll) -> dict[str, JobReport]:
    """For a waiting job, or for an array's requeued tasks and then its remainder."""

    def report_of(row: Row, task: int | None) -> JobReport:
        early, hold = _is_too_early(job, poll), poll.holds.get(row.key)
        return _report(job, row, task, *reports.waiting_state(row, too_early=early, hold=hold))

    waiting = (row for row in rows if not row.placed)
    found = list(reports.waiting_reports(waiting, report_of, job.started))
    running = (row.task for row in rows if row.placed)
    job.started = {t for t in (*running, *(r.array_task_id for r in found)) if t is not None}
    plan = NO_PLAN
    if found and job.details and not job.request.scoped:
        plan = _planner(job, job.details, poll).waiting(job.details.slots)
    return {report.job_id: plan.apply(report) for report in found}
