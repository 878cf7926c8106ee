"""What the reporting file adds to polls: deletions, and the start of a job that no poll saw.

Its lines trail the polls by up to the qmaster's `flush_time`, so they never set a live job's state.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from drmon_agents.systems.gridengine.endings import FINAL, Witness
from drmon_agents.systems.gridengine.logs.cancellations import Cancellations
from drmon_agents.systems.gridengine.parse.accounting import Line
from drmon_agents.systems.gridengine.parse.ranges import single, task_ids
from drmon_agents.systems.gridengine.parse.reporting import JobLog, ReservationLog
from drmon_schemas.enums import PLACED, JobState, ReservationState, SubState
from drmon_schemas.reports import JobGone, JobReport, Report, ReservationGone

T = TypeVar("T")

#: The most jobs that each kind of fact is kept for.
REMEMBERED = 100_000
_ATTEMPTS_KEPT, _SWITCHES_KEPT = 8, 1000
_RESUMES = ("unsuspended", "sent")
_FATES = {"d": ReservationState.DELETED, "x": ReservationState.EXPIRED}
# The same event is logged as "job deleted by scheduler" after every end, and as "job removed"
# after that of a parallel job.
_BY_USER = "job deleted"
_NOT_AT_ONCE = "immediate job deleted by scheduler"


@dataclass(frozen=True, slots=True)
class _Submission:
    owner: str
    time: float
    host: str


@dataclass(slots=True)
class _Cull:
    """Deleted tasks of an array that had never started. Each has a line of its own."""

    last: JobLog
    tasks: list[int]
    #: A poll has begun since the last line, and so can tell whether any task is left.
    ripe: bool = False


class History:
    def __init__(self, cancellations: Cancellations) -> None:
        self._cancellations = cancellations
        self._submissions: dict[str, _Submission] = {}
        #: By job id: when it was sent to an execd. Its keys include array tasks that wait again.
        self._dispatches: dict[str, list[float]] = {}
        self._deletions: dict[str, float] = {}
        #: By job id: each `qmod -sj` and `-usj`, and each dispatch, with whether it suspends.
        self._switches: dict[str, list[tuple[float, bool]]] = {}
        self._culls: dict[str, _Cull] = {}

    def note_requeued(self, job_ids: Iterable[str]) -> None:
        """These tasks of arrays wait again, so each is a job of its own."""
        for job_id in job_ids:
            _keep(self._dispatches, job_id, self._dispatches.get(job_id, []))

    def read(self, line: JobLog | ReservationLog) -> list[Report]:
        if isinstance(line, ReservationLog):
            fate = _FATES.get(line.state)
            return [ReservationGone(line.reservation_id, fate, line.time or None)] if fate else []
        if line.event == "suspended" or (line.event in _RESUMES and line.job_id in self._switches):
            switches = [
                *self._switches.get(line.job_id, ()),
                (line.time, line.event == "suspended"),
            ]
            _keep(self._switches, line.job_id, switches[-_SWITCHES_KEPT:])
        if line.event == "pending":
            _keep(
                self._submissions,
                line.number,
                _Submission(line.owner, line.submission_time, line.host),
            )
        elif line.event == "sent":
            times = [*self._dispatches.get(line.job_id, ()), line.time]
            _keep(self._dispatches, line.job_id, times[-_ATTEMPTS_KEPT:])
        elif line.event == "deleted" and line.message in (_BY_USER, _NOT_AT_ONCE):
            return self._deleted(line)
        return []

    def witness(self, line: Line) -> Witness:
        """What the file says of the attempt that an accounting line ends."""
        # A requeue overwrites an array's time for all its tasks.
        earliest = 0 if line.array_task else line.submission_time or 0
        sent = self._dispatches.get(line.job_id, ())
        dispatched = [time for time in sent if earliest <= time <= (line.start_time or 0)]
        submission = self._submission(line.number, line.owner, line.submission_time)
        witness = Witness(
            submission_time=submission.time if submission else None,
            submit_host=submission.host if submission else None,
            dispatch_time=max(dispatched, default=None),
            deleted=self._deletions.get(line.job_id, -1) >= earliest,
            suspended_time=self._suspended_time(line),
        )
        if line.failed in FINAL:
            self._forget(line.job_id)
        return witness

    def poll_begins(self) -> None:
        for cull in self._culls.values():
            cull.ripe = True

    def after(self, jobs: Mapping[str, JobReport]) -> list[Report]:
        """The ends of the array remainders that a complete poll shows to have been deleted."""
        self.note_requeued(
            job.job_id for job in jobs.values() if job.array_task_id and job.job_state not in PLACED
        )
        ripe = [self._culls.pop(key) for key, cull in list(self._culls.items()) if cull.ripe]
        return [self._gone(c.last, remainder=c.tasks) for c in ripe if c.last.number not in jobs]

    def _suspended_time(self, line: Line) -> float:
        if line.start_time is None or line.finish_time is None:
            return 0.0
        switches = [*self._switches.get(line.job_id, ()), (line.finish_time, False)]
        return sum(
            max(0.0, min(stop, line.finish_time) - max(start, line.start_time))
            for (start, suspends), (stop, _) in itertools.pairwise(switches)
            if suspends
        )

    def _deleted(self, line: JobLog) -> list[Report]:
        if line.state:
            # It holds slots, so its accounting line will end it.
            _keep(self._deletions, line.job_id, line.time)
            return []
        if line.array_task and line.job_id not in self._dispatches:
            submission = self._submission(line.number, line.owner, line.submission_time)
            submitted = submission.time if submission else line.submission_time
            self._cancellations.deleted(
                line.number, line.owner or None, line.array_task, submitted, line.time
            )
            tasks = before.tasks if (before := self._culls.get(line.number)) else []
            tasks.append(line.array_task)
            self._culls[line.number] = _Cull(line, tasks)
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
            waiting_task_ids=task_ids(single(remainder)) or None,
        )
        return JobGone(
            job_id=job.job_id,
            cause=SubState.CANCELLED,
            annotation=(
                "it had to start at once (-now y), and could not"
                if line.message == _NOT_AT_ONCE
                else f"deleted by {line.user} while it waited"
            ),
            finish_time=line.time,
            job=job,
        )

    def _submission(
        self, number: str, owner: str | None, latest: float | None
    ) -> _Submission | None:
        known = self._submissions.get(number)
        return known if known and known.owner == owner and known.time <= (latest or 0) else None

    def _forget(self, job_id: str) -> None:
        for facts in (self._submissions, self._dispatches, self._deletions, self._switches):
            facts.pop(job_id, None)


def _keep(facts: dict[str, T], key: str, value: T) -> None:
    facts.pop(key, None)
    facts[key] = value
    if len(facts) > REMEMBERED:
        # By the tenth, since finding a dict's first key slows down as keys are removed.
        for old in list(facts)[: REMEMBERED // 10]:
            del facts[old]
