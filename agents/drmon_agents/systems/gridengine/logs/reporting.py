"""Reads the reporting file, which adds deletions, suspensions and the starts that no poll saw.

Its lines trail the polls by up to the qmaster's `flush_time`, so they never set a live job's state.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from drmon_agents.systems.gridengine.endings import FINAL, Observation
from drmon_agents.systems.gridengine.logs.cancellations import Cancellations
from drmon_agents.systems.gridengine.parse.accounting import AccountingLine
from drmon_agents.systems.gridengine.parse.ranges import from_numbers, task_ids
from drmon_agents.systems.gridengine.parse.reporting import JobLog, ReservationLog
from drmon_schemas.enums import PLACED, JobState, ReservationState, SubState
from drmon_schemas.reports import JobGone, JobReport, Report, ReservationGone

T = TypeVar("T")

#: The most jobs that each kind of fact is kept for.
REMEMBERED = 100_000
_ATTEMPTS_KEPT, _SUSPENSIONS_KEPT = 8, 1000
_RESUMES = ("unsuspended", "sent")
_RESERVATION_ENDS = {"d": ReservationState.DELETED, "x": ReservationState.EXPIRED}
# The messages that mark a real deletion. The `deleted` event is also logged after every end, as
# "job deleted by scheduler", and after a parallel job's end, as "job removed".
_BY_USER = "job deleted"
_IMMEDIATE_REFUSED = "immediate job deleted by scheduler"


@dataclass(frozen=True, slots=True)
class _Submission:
    owner: str
    time: float
    host: str


@dataclass(slots=True)
class _DeletedTasks:
    """An array's tasks that were deleted before they started. Each has a line of its own."""

    last_line: JobLog
    tasks: list[int]
    #: A poll has begun since the last line, and so can tell whether any task is left.
    polled: bool = False


class ReportingLog:
    def __init__(self, cancellations: Cancellations) -> None:
        self._cancellations = cancellations
        self._submissions: dict[str, _Submission] = {}
        #: By job id: the times at which the job was sent to an execd. An array's requeued task has
        #: an entry even if no such time is known, which marks it as a job of its own.
        self._dispatches: dict[str, list[float]] = {}
        #: By job id: when the job was deleted while it held slots, and by whom.
        self._deletions: dict[str, tuple[float, str]] = {}
        #: By job id: the time of each `qmod -sj` (True), and of each `-usj` or dispatch (False).
        self._suspensions: dict[str, list[tuple[float, bool]]] = {}
        self._deleted_tasks: dict[str, _DeletedTasks] = {}
        self._mark_requeued(cancellations.requeued())

    def read(self, line: JobLog | ReservationLog) -> list[Report]:
        if isinstance(line, ReservationLog):
            end = _RESERVATION_ENDS.get(line.state)
            return [ReservationGone(line.reservation_id, end, line.time or None)] if end else []
        suspends = line.event == "suspended"
        if suspends or (line.event in _RESUMES and line.job_id in self._suspensions):
            events = [*self._suspensions.get(line.job_id, ()), (line.time, suspends)]
            _remember(self._suspensions, line.job_id, events[-_SUSPENSIONS_KEPT:])
        if line.event == "pending":
            submission = _Submission(line.owner, line.submission_time, line.host)
            _remember(self._submissions, line.number, submission)
        elif line.event == "sent":
            times = [*self._dispatches.get(line.job_id, ()), line.time]
            _remember(self._dispatches, line.job_id, times[-_ATTEMPTS_KEPT:])
        elif line.event == "deleted" and line.message in (_BY_USER, _IMMEDIATE_REFUSED):
            return self._deleted(line)
        return []

    def observation(self, line: AccountingLine) -> Observation:
        """The logged facts about the attempt that an accounting line ends."""
        earliest = line.earliest_dispatch
        sent = self._dispatches.get(line.job_id, ())
        dispatched = [time for time in sent if earliest <= time <= (line.start_time or 0)]
        submission = self._submission(line.number, line.owner, line.submission_time)
        deleted_at, user = self._deletions.get(line.job_id, (-1, ""))
        observation = Observation(
            submission_time=submission.time if submission else None,
            submit_host=submission.host if submission else None,
            dispatch_time=max(dispatched, default=None),
            deleted=deleted_at >= earliest,
            deleted_by=user if deleted_at >= earliest else None,
            suspended_time=self._suspended_time(line),
        )
        if line.failed in FINAL:
            self._forget(line.job_id)
        return observation

    def poll_begins(self) -> None:
        for deleted in self._deleted_tasks.values():
            deleted.polled = True

    def after_poll(self, jobs: Mapping[str, JobReport]) -> list[Report]:
        """Ends the remainder of each array that lost tasks to qdel and is no longer listed."""
        self._mark_requeued(
            job.job_id for job in jobs.values() if job.array_task_id and job.job_state not in PLACED
        )
        polled = [number for number, deleted in self._deleted_tasks.items() if deleted.polled]
        decided = [self._deleted_tasks.pop(number) for number in polled]
        return [self._gone(d.last_line, d.tasks) for d in decided if d.last_line.number not in jobs]

    def _mark_requeued(self, job_ids: Iterable[str]) -> None:
        for job_id in job_ids:
            _remember(self._dispatches, job_id, self._dispatches.get(job_id, []))

    def _suspended_time(self, line: AccountingLine) -> float:
        if line.start_time is None or line.finish_time is None:
            return 0.0
        events = [*self._suspensions.get(line.job_id, ()), (line.finish_time, False)]
        return sum(
            max(0.0, min(stop, line.finish_time) - max(start, line.start_time))
            for (start, suspends), (stop, _) in itertools.pairwise(events)
            if suspends
        )

    def _deleted(self, line: JobLog) -> list[Report]:
        if line.state:
            # The job holds slots, so an accounting line will end it.
            _remember(self._deletions, line.job_id, (line.time, line.user))
            return []
        if line.array_task and line.job_id not in self._dispatches:
            submission = self._submission(line.number, line.owner, line.submission_time)
            submitted = submission.time if submission else line.submission_time
            self._cancellations.deleted(
                line.number, line.owner or None, line.array_task, submitted, line.time
            )
            tasks = before.tasks if (before := self._deleted_tasks.get(line.number)) else []
            tasks.append(line.array_task)
            self._deleted_tasks[line.number] = _DeletedTasks(line, tasks)
            return []
        gone = self._gone(line)
        self._forget(line.job_id)
        return [gone]

    def _gone(self, line: JobLog, remainder: Sequence[int] = ()) -> JobGone:
        submission = self._submission(line.number, line.owner, line.submission_time)
        job = JobReport(
            job_id=line.number if remainder else line.job_id,
            job_name=line.name,
            job_owner=line.owner or None,
            job_state=JobState.QUEUED,
            submission_time=submission.time if submission else line.submission_time,
            submission_machine=submission.host if submission else None,
            array_job_id=line.number if line.array_task else None,
            array_task_id=None if remainder else line.array_task,
            array_remainder=bool(remainder),
            task_count=len(remainder) or 1,
            waiting_task_ids=task_ids(from_numbers(remainder)) or None,
        )
        return JobGone(
            job_id=job.job_id,
            cause=SubState.CANCELLED,
            annotation=(
                "it had to start at once (-now y), and could not"
                if line.message == _IMMEDIATE_REFUSED
                else f"deleted by {line.user} while it waited"
            ),
            finish_time=line.time,
            job=job,
            cancelled_by=(line.message == _BY_USER and line.user) or None,
        )

    def _submission(
        self, number: str, owner: str | None, latest: float | None
    ) -> _Submission | None:
        """Job numbers are reused, so the owner must match and the time must not be too late."""
        known = self._submissions.get(number)
        return known if known and known.owner == owner and known.time <= (latest or 0) else None

    def _forget(self, job_id: str) -> None:
        for facts in (self._submissions, self._dispatches, self._deletions, self._suspensions):
            facts.pop(job_id, None)


def _remember(facts: dict[str, T], key: str, value: T) -> None:
    facts.pop(key, None)
    facts[key] = value
    if len(facts) > REMEMBERED:
        # Evict a tenth at once, since finding a dict's first key slows down as keys are removed.
        for old in list(facts)[: REMEMBERED // 10]:
            del facts[old]
