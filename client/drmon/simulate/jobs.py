"""A simulated job, and what a scheduler agent would report of it."""

import random
from collections import Counter
from dataclasses import dataclass, field

from drmon.simulate.applications import Application
from drmon.simulate.hosts import Seat
from drmon_schemas.enums import JobState, Original, Role, Scope, SubState
from drmon_schemas.gpus import GpuClaim
from drmon_schemas.jobs import MASTER_TASK, TaskUsage
from drmon_schemas.reports import Accounting, AttemptEnd, JobReport
from drmon_schemas.resources import SlotInfo

SUCCESS = AttemptEnd(final=True, exit_status=0)
REQUEUE = AttemptEnd(final=False, cause=SubState.RESCHEDULED)
TIMEOUT = AttemptEnd(final=True, terminating_signal="SIGKILL", cause=SubState.WALLCLOCK_LIMIT)
#: Each with its share of all attempts, in percent.
_ENDS = (
    (SUCCESS, 88),
    (AttemptEnd(final=True, exit_status=1), 6),
    (AttemptEnd(final=True, terminating_signal="SIGTERM", cause=SubState.CANCELLED), 2),
    (AttemptEnd(final=True, terminating_signal="SIGKILL", cause=SubState.MEMORY_LIMIT), 1),
    (REQUEUE, 3),
)


def draw_end(rng: random.Random) -> AttemptEnd:
    return rng.choices([end for end, _ in _ENDS], [share for _, share in _ENDS])[0]


@dataclass(slots=True, eq=False)
class Job:
    """A job, an array's task, or the waiting part of an array."""

    job_id: str
    app: Application
    submitted: float
    held: bool = False
    array_id: str | None = None
    #: A task's number or, for an array's waiting part, the number of the last task to start.
    array_task: int = 0
    array_size: int = 0
    #: How many tasks an array's waiting part has.
    left: int = 0
    #: How many attempts have ended.
    attempts: int = 0
    started: float = 0.0
    seats: list[Seat] = field(default_factory=list)

    def next_task(self) -> "Job":
        """Take a task from an array's waiting part."""
        self.array_task, self.left = self.array_task + 1, self.left - 1
        task = Job(f"{self.job_id}.{self.array_task}", self.app, self.submitted)
        task.array_id, task.array_task = self.job_id, self.array_task
        task.array_size = self.array_size
        return task

    def report(self) -> JobReport:
        app, template, seats = self.app, self.app.template, self.seats
        held = self.held and not seats
        waiting = JobState.QUEUED_HELD if held else JobState.QUEUED
        shares = Counter(seat.host.name for seat in seats) if seats else {}
        return JobReport(
            job_id=self.job_id,
            job_name=template.job_name,
            job_owner=app.owner,
            job_state=JobState.RUNNING if seats else waiting,
            job_sub_state=SubState.USER_HOLD if held else None,
            queue_name=template.queue_name,
            slots=app.tasks,
            allocated_machines=[SlotInfo(name, slots) for name, slots in shares.items()],
            allocated_gpus=[
                GpuClaim(host.name, str(host.gpus.index(cpu)))
                for host, cpu in seats
                if cpu in host.gpus
            ],
            submission_machine="login1",
            reservation_id=template.reservation_id,
            submission_time=self.submitted,
            dispatch_time=self.started if seats else None,
            start_time=self.started if seats else None,
            array_job_id=self.array_id,
            array_task_id=self.array_task if self.array_id and not self.left else None,
            array_remainder=bool(self.left),
            task_count=self.left or 1,
            waiting_task_ids=f"{self.array_task + 1}-{self.array_size}" if self.left else None,
            array_task_ids=f"1-{self.array_size}" if self.array_id else None,
            current=template,
            original=Original.KNOWN,
            enforced=app.limits if seats else None,
            planned_duration=app.limits.wallclock_limit,
            planned_memory=app.limits.memory_limit,
            origins=app.origins,
            restarted=bool(self.attempts),
            earlier_attempts=self.attempts,
        )

    def accounting(self, end: AttemptEnd, usages: list[TaskUsage], now: float) -> Accounting:
        return Accounting(
            job_id=self.job_id,
            scope=Scope.ATTEMPT,
            task_id=MASTER_TASK,
            role=Role.MASTER,
            machine_name=self.seats[0].host.name,
            dispatch_time=self.started,
            start_time=self.started,
            finish_time=now,
            cpu_time=round(sum(usage.cpu_time or 0 for usage in usages), 2),
            peak_memory=max(usage.peak_memory or 0 for usage in usages),
            read_bytes=sum(usage.read_bytes or 0 for usage in usages),
            written_bytes=sum(usage.written_bytes or 0 for usage in usages),
            end=end,
            job=self.report(),
        )
