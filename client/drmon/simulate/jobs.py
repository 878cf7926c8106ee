"""A simulated job, and the records that a scheduler agent would send for it."""

import random
from collections import Counter
from dataclasses import dataclass, field, replace

from drmon.simulate.applications import Application
from drmon.simulate.hosts import Core
from drmon_schemas.enums import JobState, Original, Role, Scope, SubState
from drmon_schemas.gpus import GpuClaim
from drmon_schemas.jobs import MASTER_TASK, TaskUsage
from drmon_schemas.reports import Accounting, AttemptEnd, JobReport
from drmon_schemas.resources import SlotInfo

SUCCESS = AttemptEnd(final=True, exit_status=0)
REQUEUE = AttemptEnd(final=False, cause=SubState.RESCHEDULED)
TIMEOUT = AttemptEnd(final=True, terminating_signal="SIGKILL", cause=SubState.WALLCLOCK_LIMIT)
#: Each kind of end, with its share of all attempts in percent.
_ENDS = (
    (SUCCESS, 88),
    (AttemptEnd(final=True, exit_status=1), 6),
    (AttemptEnd(final=True, terminating_signal="SIGTERM", cause=SubState.CANCELLED), 2),
    (AttemptEnd(final=True, terminating_signal="SIGKILL", cause=SubState.MEMORY_LIMIT), 1),
    (REQUEUE, 3),
)


def random_end(rng: random.Random) -> AttemptEnd:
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
    waiting_tasks: int = 0
    #: How many attempts have ended.
    attempts: int = 0
    started: float = 0.0
    cores: list[Core] = field(default_factory=list)

    def next_task(self) -> "Job":
        """Take a task from an array's waiting part."""
        self.array_task, self.waiting_tasks = self.array_task + 1, self.waiting_tasks - 1
        return replace(self, job_id=f"{self.job_id}.{self.array_task}", waiting_tasks=0)

    def fixed_usage(self, rank: int) -> TaskUsage:
        host, cpu = self.cores[rank]
        return TaskUsage(
            job_id=self.job_id,
            task_id=f"0.{rank}" if rank else "master",
            machine_name=host.name,
            role=Role.SLAVE if rank else Role.MASTER,
            source="cgroup",
            job_owner=self.app.owner,
            swap=0,
            memory_limit=(self.app.limits.memory_limit or 0) // self.app.tasks,
            oom_kills=0,
            throttled_time=0.0,
            processes=2,
            cpu_affinity=str(cpu),
            start_time=self.started,
            floors=(),
            rank=rank if self.app.tasks > 1 else None,
        )

    def report(self) -> JobReport:
        app, template, cores = self.app, self.app.template, self.cores
        held = self.held and not cores
        waiting = JobState.QUEUED_HELD if held else JobState.QUEUED
        shares = Counter(core.host.name for core in cores) if cores else {}
        unstarted = f"{self.array_task + 1}-{self.array_size}"
        return JobReport(
            job_id=self.job_id,
            job_name=template.job_name,
            job_owner=app.owner,
            job_state=JobState.RUNNING if cores else waiting,
            job_sub_state=SubState.USER_HOLD if held else None,
            queue_name=template.queue_name,
            slots=app.tasks,
            allocated_machines=[SlotInfo(name, slots) for name, slots in shares.items()],
            allocated_gpus=[
                GpuClaim(host.name, str(host.gpus.index(cpu)))
                for host, cpu in cores
                if cpu in host.gpus
            ],
            submission_machine="login1",
            reservation_id=template.reservation_id,
            submission_time=self.submitted,
            dispatch_time=self.started if cores else None,
            start_time=self.started if cores else None,
            array_job_id=self.array_id,
            array_task_id=self.array_task if self.array_id and not self.waiting_tasks else None,
            array_remainder=bool(self.waiting_tasks),
            task_count=self.waiting_tasks or 1,
            waiting_task_ids=unstarted if self.waiting_tasks else None,
            array_task_ids=f"1-{self.array_size}" if self.array_id else None,
            current=template,
            original=Original.KNOWN,
            enforced=app.limits if cores else None,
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
            machine_name=self.cores[0].host.name,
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
