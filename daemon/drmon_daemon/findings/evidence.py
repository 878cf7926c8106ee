"""What a rule is given, and what it yields."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from drmon_daemon.findings.past import Past
from drmon_daemon.findings.work import Work
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.figures import steps
from drmon_daemon.state.figures.attempt_use import AttemptUse, attempt_uses
from drmon_daemon.state.figures.demand import BUSY, present_demand
from drmon_daemon.state.figures.parts import Item, itemized
from drmon_daemon.state.figures.series import GAP
from drmon_daemon.state.figures.totals import UsageTotals
from drmon_daemon.state.model import Job, JobRef, short_name
from drmon_daemon.state.views.job import attempt_infos, job_summary
from drmon_schemas.enums import JobState, Origin, Role, SubState
from drmon_schemas.jobs import JobSummary, StepInfo, TaskUsage
from drmon_schemas.thresholds import Thresholds
from drmon_schemas.wording import Wording

#: A running or failed job is judged after this part of the time that it asked for, since a job's
#: start is often unlike its rest. The wait is between these multiples of `least_run`.
EARLY, LEAST_WAIT, MOST_WAIT = 0.1, 2, 15


@dataclass
class Evidence:
    """One job at one moment. Each figure is worked out when a rule first asks for it."""

    cluster: Cluster
    job: Job
    now: float
    past: Past
    #: Whether the reader may be told of another job.
    sees: Callable[[JobRef], bool]

    @property
    def thresholds(self) -> Thresholds:
        return self.cluster.site.thresholds

    @property
    def words(self) -> Wording:
        return self.cluster.wording if self.job.is_scheduled else Wording()

    @cached_property
    def usage(self) -> UsageTotals:
        return self.cluster.totals(self.job)

    @property
    def is_stale(self) -> bool:
        """Whether the job's present state or figures are in doubt, as while a host is silent."""
        usage, job = self.usage, self.job
        silent = job.ended_at is None and (job.gone_at or self.cluster.agent_is_silent(job))
        return bool(usage.stale or usage.unconfirmed or silent)

    @cached_property
    def is_ending(self) -> bool:
        """Whether tasks have just been killed, and the job's end may yet be reported."""
        job = self.job
        if job.array or job.end:
            return False
        if job.report and job.report.job_sub_state == SubState.DELETING:
            return True
        tasks = [item.task for item in self.itemized if not item.running]
        if not self.usage.live and any(task.role is Role.MASTER for task in tasks):
            return True
        ages = [
            (self.now - (task.finish_time or 0)) / max(1.0, GAP * self.interval(task.machine_name))
            for task in tasks
            if task.terminating_signal or task.exit_status or task.oom_kills
        ]
        # A job that has just outlived other failures is not ending, or it would never be judged.
        return any(age < 1 for age in ages) and not any(1 <= age < 2 for age in ages)

    @cached_property
    def summary(self) -> JobSummary:
        return job_summary(self.cluster, self.job, self.now, self.usage)

    @cached_property
    def steps(self) -> list[StepInfo]:
        return steps.steps(self.job, self.usage)

    @cached_property
    def use(self) -> AttemptUse | None:
        """The attempt that the job runs or ended in; None if its start is not known."""
        uses = attempt_uses(self.job, self.usage, attempt_infos(self.job, self.usage), self.now)
        return next((use for use in uses if use.attempt is self.job.current_attempt), None)

    @property
    def tasks(self) -> list[TaskUsage]:
        """The tasks of the latest attempt."""
        return self.usage.attempts[-1].tasks if self.usage.attempts else []

    @cached_property
    def itemized(self) -> list[Item]:
        """The same, but with mpirun's ranks apart from the tasks that hold them."""
        return itemized(self.job, self.usage)[-1] if self.usage.attempts else []

    def work(self, *, patient: bool) -> Work | None:
        """None for a job that is too short to judge, or whose figures are in doubt.

        `patient` is for what a job's start may show and its rest not, such as a single thread.
        """
        if (work := self.work_so_far) is None:
            return None
        waits = patient and self.job.state is not JobState.DONE
        least = self.patience(work) if waits else self.thresholds.least_run
        return work if work.seconds and work.seconds >= least else None

    @cached_property
    def work_so_far(self) -> Work | None:
        job, use = self.job, self.use
        if use is None or not use.length_is_known or self.is_stale:
            return None
        starting = job.report and job.report.job_sub_state == SubState.STARTING
        if use.finish is None and (starting or job.state is not JobState.RUNNING or self.is_ending):
            return None
        return Work(job, self.usage, use)

    def patience(self, work: Work) -> float:
        least, origins = self.thresholds.least_run, work.use.attempt.origins
        inherited = origins and origins.wallclock_limit is Origin.INHERITED
        early = 0.0 if inherited else EARLY * (work.use.wallclock_asked or 0)
        return min(max(early, LEAST_WAIT * least), MOST_WAIT * least)

    def interval(self, machine: str) -> float:
        """The seconds between a host's samples."""
        host = self.cluster.hosts.get(machine)
        return host.interval if host else 0.0

    def cpus_of(self, machine: str) -> int | None:
        host = self.cluster.hosts.get(machine)
        return host.cpus if host else None

    def works_on(self, machines: Collection[str]) -> bool:
        """Whether the job is using a CPU on any of these hosts now."""
        hosts = set(map(short_name, machines)) if self.job.holds_slots else set()
        return any(
            (present_demand(record) or 0) >= BUSY
            for record in self.usage.coverage.records
            if record.usage.finish_time is None and short_name(record.usage.machine_name) in hosts
        )


def with_option(option: str | None) -> str:
    return f" with {option}" if option else ""


class Note(NamedTuple):
    """A `Finding`, less what follows from its kind. The tasks' hosts are added to `machines`."""

    summary: str
    advice: str
    tasks: Sequence[TaskUsage] = ()
    machines: Sequence[str] = ()
    #: Other jobs. Those that the reader may not see are left out of the finding.
    jobs: Sequence[JobRef] = ()
    array_task_ids: str | None = None


Rule = Callable[[Evidence], Iterable[Note]]
