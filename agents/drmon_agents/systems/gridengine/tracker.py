"""Joins a poll's outputs into job reports, and remembers what Grid Engine forgets.

It does no I/O and reads no clock.
"""

import dataclasses
import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from drmon_agents.delivery.saved_state import SavedState, json_codec
from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.gridengine import plans as planning
from drmon_agents.systems.gridengine.endings import (
    FINAL,
    NO_WITNESS,
    RESCHEDULED,
    Witness,
    to_record,
)
from drmon_agents.systems.gridengine.jobs.attempts import Attempt, bounds_of, plan_of, plan_of_line
from drmon_agents.systems.gridengine.jobs.reports import row_report, state_letters, with_details
from drmon_agents.systems.gridengine.parse import limits
from drmon_agents.systems.gridengine.parse.accounting import Line
from drmon_agents.systems.gridengine.parse.defaults import Defaults
from drmon_agents.systems.gridengine.parse.details import Details
from drmon_agents.systems.gridengine.parse.qstat import QueueInstance, Row
from drmon_agents.systems.gridengine.parse.quantities import slots_by_host
from drmon_agents.systems.gridengine.parse.request import Request
from drmon_agents.systems.gridengine.plans import NO_PLAN, Asked, Place, Plan
from drmon_agents.systems.gridengine.readers.holds import Held
from drmon_agents.systems.gridengine.remainders import split_waiting
from drmon_agents.systems.gridengine.states import placed_state, waiting_state
from drmon_schemas.enums import JobState, SubState
from drmon_schemas.reports import Accounting, JobReport

#: The most jobs that one poll asks the details of, and the most of those that seem unchanged.
DETAILS_PER_POLL = 500
REVISITS_PER_POLL = 50
#: How long after a job has left its accounting line may still come, in seconds.
LINE_DELAY = 600.0

#: A queue instance, and a job's slots in it.
Share = tuple[QueueInstance, int]


@dataclass(frozen=True, kw_only=True)
class Poll:
    """The parsed outputs of one poll."""

    time: float
    rows: Sequence[Row]
    instances: Mapping[str, QueueInstance]
    #: For each job whose details were asked for: None if they did not come.
    details: Mapping[str, Details | None] = field(default_factory=dict)
    hosts: Iterable[str] = ()
    #: For each reservation, when its jobs are killed.
    cutoffs: Mapping[str, float] = field(default_factory=dict)
    holds: Mapping[Held, SubState] = field(default_factory=dict)
    defaults: Defaults = field(default_factory=Defaults)


class _CachedReport(NamedTuple):
    """The last report of a waiting job that is not an array. Most of a long queue is such jobs."""

    #: From `_cache_key`. New details or new defaults also make the report stale.
    key: object
    report: JobReport


@dataclass(slots=True)
class _Job:
    """A job or a whole array."""

    owner: str | None
    request: Request
    submission_time: float | None = None
    submit_host: str | None = None
    details: Details | None = None
    #: How the listing showed the job when its details were last asked for, and the poll's time.
    outline: object = None
    asked: float = -math.inf
    #: The tasks that have been dispatched and may still wait again.
    started: set[int] = field(default_factory=set)
    #: What sge_request added to it, once that is known.
    preset: Mapping[str, float] | None = None
    cache: _CachedReport | None = None


class AttemptTracker:
    def __init__(self, saved: SavedState, defaults: Defaults) -> None:
        self._jobs: dict[str, _Job] = {}
        #: By job id, oldest first: the present attempt, and those whose line may still come.
        self._attempts: dict[str, list[Attempt]] = {}
        self._defaults = defaults
        self._instances: Mapping[str, QueueInstance] = {}
        #: The dispatch time and the plan of each job that holds slots. It is saved because the
        #: defaults may have changed by the time that the agent starts again.
        self._plans = saved.table("gridengine-plan:", json_codec(tuple[float, Plan]))

    def details_wanted(self, rows: Iterable[Row], measured: Collection[str] = ()) -> list[str]:
        """New and changed jobs, running ones first. Then those whose usage is `measured` by their
        details, and then a few others: of each, those that were read longest ago.
        """
        urgent = []
        calm: list[tuple[float, str]] = []
        gauged: list[tuple[float, str]] = []
        for number, own in _by_number(rows).items():
            job = self._jobs.get(number)
            if job and job.details and job.outline == _outline(own):
                (gauged if number in measured else calm).append((job.asked, number))
            else:
                waits = not any(row.placed for row in own)
                urgent.append((waits, job.asked if job else -math.inf, int(number)))
        wanted = [str(number) for *_, number in heapq.nsmallest(DETAILS_PER_POLL, urgent)]
        wanted += (number for _, number in heapq.nsmallest(DETAILS_PER_POLL - len(wanted), gauged))
        room = min(REVISITS_PER_POLL, DETAILS_PER_POLL - len(wanted))
        return wanted + [number for _, number in heapq.nsmallest(room, calm)]

    def update(self, poll: Poll) -> tuple[dict[str, JobReport], frozenset[str]]:
        """The reports by job id, and the ids of jobs that moved between the two listings."""
        if any(row.placed and not (row.instance and row.dispatch_time) for row in poll.rows):
            raise PollError(
                "qstat shows a running job without its queue or start time; "
                "take -f and -ext out of the sge_qstat files"
            )
        shares: dict[tuple[str, float | None], list[Share]] = defaultdict(list)
        for instance in poll.instances.values():
            for row in instance.rows:
                shares[row.job_id, row.dispatch_time].append((instance, row.slots))
        long_names = _long_names(poll.hosts)
        jobs, reports, unsettled = {}, {}, set()
        plans, same_defaults = {}, poll.defaults == self._defaults
        for number, rows in _by_number(poll.rows).items():
            known = self._jobs.get(number)
            cache = known.cache if known and same_defaults and number not in poll.details else None
            if known and cache and cache.key == _cache_key(known, rows, poll):
                jobs[number], reports[number] = known, cache.report
                continue
            if known and known.owner != rows[0].owner:
                known = None
            hard_before = known.request.hard if known else None
            job = jobs[number] = known or _Job(rows[0].owner, rows[0].request)
            _refresh(job, rows, poll, long_names)
            for row in rows:
                if not row.placed:
                    continue
                if own := _shares_of(row, shares.get((row.job_id, row.dispatch_time)), poll):
                    attempt = self._attempt(job, row, own, hard_before, poll)
                    reports[row.job_id] = _placed(job, row, own, attempt)
                    if attempt.plan is not None:
                        plans[row.job_id] = attempt.dispatch_time, attempt.plan
                else:
                    unsettled.add(row.job_id)
            if waiting := list(_waiting(job, rows, poll)):
                plan = _waiting_plan(job, poll.defaults)
                reports |= {report.job_id: plan.put_in(report) for report in waiting}
            key = _cache_key(job, rows, poll)
            job.cache = _CachedReport(key, reports[number]) if key else None
        self._plans.replace(plans | {i: self._plans[i] for i in unsettled if i in self._plans})
        self._jobs, self._defaults, self._instances = jobs, poll.defaults, poll.instances
        self._attempts = {
            job_id: recent
            for job_id, attempts in self._attempts.items()
            if (recent := [a for a in attempts if poll.time - a.last_seen < LINE_DELAY])
        }
        return reports, frozenset(unsettled)

    def account(self, line: Line, logged: Witness = NO_WITNESS) -> Accounting:
        """The record for an accounting line. What polls saw of its attempt is added to `logged`."""
        if line.pe_task:
            return to_record(line, NO_WITNESS)
        job = self._jobs.get(line.number)
        if job and job.owner != line.owner:
            job = None
        attempt = self._attempt_of(line)
        first = attempt.submission_time if attempt else job.submission_time if job else None
        if first and line.submission_time and first > line.submission_time:
            first = None
        if job and line.array_task and line.failed not in FINAL:
            job.started.add(line.array_task)
        logged = dataclasses.replace(logged, submission_time=logged.submission_time or first)
        if job and job.details and line.array_task:
            logged = dataclasses.replace(logged, array_task_ids=job.details.task_ids)
        if not attempt:
            return self._planned(to_record(line, logged), line, None)
        attempt.accounted = True
        witness = dataclasses.replace(
            logged,
            dispatch_time=attempt.dispatch_time,
            deleted=attempt.deleted or logged.deleted,
            bounds=attempt.bounds or {},
            cutoff=attempt.cutoff,
        )
        return self._planned(to_record(line, witness), line, attempt.plan)

    def _planned(self, record: Accounting, line: Line, plan: Plan | None) -> Accounting:
        if plan is None:
            instance = self._instances.get(f"{line.queue}@{line.host}")
            plan = plan_of_line(line, instance.limits if instance else {}, self._defaults)
        return replace(record, job=record.job and plan.put_in(record.job))

    def _attempt_of(self, line: Line) -> Attempt | None:
        """Lines come in order, but lag the polls by up to the qmaster's `flush_time`."""
        # Each requeue moves the submission time past the earlier attempts. It moves for all the
        # tasks of an array at once, so for them it tells nothing.
        earliest = 0 if line.array_task else line.submission_time or 0
        fitting = [
            attempt
            for attempt in self._attempts.get(line.job_id, ())
            if attempt.host == line.host and attempt.dispatch_time >= earliest
            if not attempt.accounted
        ]
        if not line.start_time:
            # Of a running attempt and one that failed to start just before it, either may be meant.
            never_ran = line.failed not in RESCHEDULED and line.failed not in FINAL
            return next((a for a in fitting if a.starting or not never_ran), None)
        # A final line can only be of the last attempt, so the host's clock may be off for it.
        if line.failed not in FINAL:
            fitting = [attempt for attempt in fitting if attempt.dispatch_time <= line.start_time]
        return fitting[-1] if fitting else None

    def _attempt(
        self,
        job: _Job,
        row: Row,
        shares: list[Share],
        hard_before: dict[str, str] | None,
        poll: Poll,
    ) -> Attempt:
        assert row.dispatch_time is not None
        attempts = self._attempts.setdefault(row.job_id, [])
        if not attempts or attempts[-1].dispatch_time != row.dispatch_time:
            dispatched, plan = self._plans.get(row.job_id, (None, None))
            attempts.append(
                Attempt(
                    host=shares[0][0].host,
                    dispatch_time=row.dispatch_time,
                    hard_before=hard_before,
                    hard_after=row.request.hard,
                    places=[Place(f"{i.queue}@{i.host}", slots, i.limits) for i, slots in shares],
                    plan=plan if dispatched == row.dispatch_time else None,
                    first_seen=poll.time,
                    last_seen=poll.time,
                )
            )
        attempt = attempts[-1]
        attempt.last_seen = poll.time
        attempt.starting, attempt.deleted = "t" in row.state, "d" in state_letters(row)
        attempt.submission_time = job.submission_time
        if attempt.bounds is None and job.details:
            attempt.cutoff = poll.cutoffs.get(job.details.template.reservation_id or "")
            bounds = bounds_of(attempt, job.details, poll.defaults)
            # A request for only the master task or the slaves makes no one limit for the job.
            attempt.bounds = {k: v for k, v in bounds.items() if k not in row.request.scoped}
        if attempt.plan is None and job.details and not row.request.scoped:
            attempt.plan = plan_of(attempt, job.details, _asked(job, job.details), poll.defaults)
        return attempt


def _by_number(rows: Iterable[Row]) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.number].append(row)
    return groups


def _cache_key(job: _Job, rows: list[Row], poll: Poll) -> object | None:
    """None for a job whose report is not cached."""
    row = rows[0]
    if len(rows) > 1 or row.tasks or row.placed:
        return None
    return row, poll.holds.get((row.number, ())), _is_too_early(job, poll)


def _is_too_early(job: _Job, poll: Poll) -> bool:
    """Whether the start time given with `qsub -a` is still to come."""
    return job.details is not None and poll.time < (job.details.template.start_time or 0)


def _outline(rows: list[Row]) -> object:
    """What the listing shows that calls for new details. An array's progress does not."""
    if len(rows) == 1 and not rows[0].tasks:
        return rows[0].request, rows[0].state
    errors = [row.tasks for row in rows if "E" in row.state]
    states = {"h" in row.state for row in rows} if rows[0].tasks else rows[0].state
    return rows[0].request, errors, states


def _long_names(hosts: Iterable[str]) -> dict[str, str]:
    """Hosts by their short names, where only one has that."""
    groups = defaultdict(list)
    for host in hosts:
        groups[host.partition(".")[0]].append(host)
    return {short: names[0] for short, names in groups.items() if len(names) == 1}


def _refresh(job: _Job, rows: list[Row], poll: Poll, long_names: Mapping[str, str]) -> None:
    number, request = rows[0].number, rows[0].request
    job.request = request
    if number in poll.details:
        job.asked = poll.time
    if details := poll.details.get(number):
        if request.array_predecessors:
            # The details say that there are some, but not which.
            specific = details.template.drms_specific
            specific["arrayDependencies"] = [*request.array_predecessors]
        job.details, job.outline = details, _outline(rows)
        job.started.update(details.tasks)
        if details.submit_host and not job.submit_host:
            job.submit_host = long_names.get(details.submit_host, details.submit_host)
    if job.submission_time is None:
        listed = next((row.submission_time for row in rows if row.submission_time), None)
        job.submission_time = listed or (job.details.submission_time if job.details else None)
    if job.preset is None:
        job.preset = planning.preset_at(poll.defaults.requests, job.submission_time)


def _shares_of(row: Row, shares: list[Share] | None, poll: Poll) -> list[Share]:
    """The master's first. None at all if the job has moved, and the first listing cannot tell."""
    master = poll.instances.get(row.instance or "")
    if shares:
        return sorted(shares, key=lambda share: share[0] is not master)
    return [(master, 1)] if master and row.slots == 1 else []


def _asked(job: _Job, details: Details) -> Asked:
    return Asked(details.template.hard_values or {}, job.preset, details.per_job)


def _waiting_plan(job: _Job, defaults: Defaults) -> Plan:
    if not (details := job.details) or job.request.scoped:
        return NO_PLAN
    slots, reserved = details.slots, details.template.reservation_id is not None
    return planning.waiting(_asked(job, details), slots, defaults, reserved=reserved)


def _report(job: _Job, row: Row, task: int | None, state: JobState, why: str | None) -> JobReport:
    report = row_report(row, task, state, why)
    report.submission_machine, report.submission_time = job.submit_host, job.submission_time
    if not (details := job.details):
        return report
    return replace(
        with_details(report, details),
        annotation=details.tasks.get(task or 1) if why == SubState.ERROR else None,
        array_task_ids=details.task_ids if row.tasks else None,
    )


def _placed(job: _Job, row: Row, shares: list[Share], attempt: Attempt) -> JobReport:
    state, why = placed_state(state_letters(row), (instance.state for instance, _ in shares))
    report = _report(job, row, row.tasks[0][0] if row.tasks else None, state, why)
    return replace(
        (attempt.plan or NO_PLAN).put_in(report),
        queue_name=shares[0][0].queue,
        allocated_machines=slots_by_host((instance.host, slots) for instance, slots in shares),
        dispatch_time=row.dispatch_time,
        enforced=None if attempt.bounds is None else limits.to_limits(attempt.bounds),
        enforced_fixed=True,
    )


def _waiting(job: _Job, rows: list[Row], poll: Poll) -> Iterator[JobReport]:
    """A waiting job; or an array's tasks that wait again, and then its remainder."""
    started = {row.tasks[0][0] for row in rows if row.placed and row.tasks}

    def state_of(row: Row) -> tuple[JobState, SubState | None]:
        hold = poll.holds.get((row.number, row.tasks))
        return waiting_state(row, too_early=_is_too_early(job, poll), hold=hold)

    for part in split_waiting((row for row in rows if not row.placed), state_of, job.started):
        if part.task is not None:
            started.add(part.task)
        yield part.counted_in(_report(job, part.row, part.task, part.state, part.why))
    job.started = started
