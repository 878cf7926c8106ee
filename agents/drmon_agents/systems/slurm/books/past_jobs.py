"""Turns runs into past jobs, with the records that the agent makes of ends that no poll saw."""

from collections.abc import Iterator

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.scheduler.redaction import HIDE_ALL
from drmon_agents.systems.slurm.endings import steps
from drmon_agents.systems.slurm.endings.history import History, join_sizes, stretches
from drmon_agents.systems.slurm.endings.steps import UsageAccuracy
from drmon_agents.systems.slurm.jobs.saved import RequestOrigins
from drmon_agents.systems.slurm.parse import states, values
from drmon_agents.systems.slurm.parse.sacct import Run, Step
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_agents.systems.slurm.plans.site import Site
from drmon_agents.systems.slurm.tracker import AttemptTracker
from drmon_schemas.history import PastJob, Span
from drmon_schemas.reports import Accounting, JobGone, TasksCancelled

#: Slurm's own word for nodes that it has no record of.
UNKNOWN_NODES = "(unknown)"


class PastSite(Site):
    """Today's defaults say nothing of a past job's, so the origins of its limits are unknown."""

    def __init__(self, *, counts_memory: bool) -> None:
        """`counts_memory` is for the partitions that do not exist now."""
        super().__init__(SavedState())
        self._counts_memory = counts_memory

    def origins_at(self, row: Row, when: float | None) -> RequestOrigins:
        own = self.defaults.get(row.partition)
        return RequestOrigins(counts_memory=own.counts_memory if own else self._counts_memory)


class PastJobs:
    """It remembers the arrays that it has seen, so make one for each slice."""

    def __init__(self, site: PastSite, accuracy: UsageAccuracy, span: Span) -> None:
        self._tracker = AttemptTracker(SavedState(), HIDE_ALL)
        self._history = History(self._tracker, site)
        self._accuracy, self._span = accuracy, span

    def of(self, runs: list[Run], *, complete: bool = True) -> Iterator[PastJob]:
        """The attempts that ended in the span, of each job that has had this id.

        `runs` are oldest first, and may include one that has not ended. Unless `complete`, a later
        run may follow.
        """
        whole = join_sizes(runs) if len(runs) > 1 else runs
        ended = [_with_first_size(run) for run in whole if has_ended(run)]
        if not ended:
            return
        job_id, (since, until) = ended[0].row.job_id, self._span
        complete = complete and has_ended(whole[-1])
        own: list[Accounting | JobGone | TasksCancelled] = []
        for run, records in self._history.records(ended, (), complete=complete):
            if not since <= (run.end or 0) <= until:
                continue
            # Of the other records, one says that the job has left the queue, which is not known
            # here, and one repeats the end of an array's task.
            for record in records:
                if isinstance(record, Accounting):
                    own += self._attempt(record, run)
                elif isinstance(record, JobGone) and record.job:
                    own.append(record)
            if own and _is_final(own[-1]):
                yield PastJob(job_id, own)
                own = []
        if own:
            yield PastJob(job_id, own)

    def _attempt(self, end: Accounting, run: Run) -> list[Accounting]:
        if not end.stretches and (not run.row.tres or run.row.node_list == UNKNOWN_NODES):
            # A job's report can count GPUs only by host, and cannot say that they are unknown.
            end.stretches = list(stretches((run.row,)))
        if run.steps:
            steps.add_usage(end, run, self._accuracy)
        if end.cpu_time is None and run.cpu_time and self._accuracy.has_cpu:
            # A saved file need not have the steps that its TotalCPU is the sum of.
            end.cpu_time, end.floors = run.cpu_time, steps.CPU_IS_FLOOR
        if not run.steps:
            return [end]
        notable = steps.to_send((step for step in run.steps if _is_notable(step, run.row)), 0)
        return [*(steps.record_of(end.job_id, step, self._accuracy) for step in notable), end]

    def declared_tasks(self, row: Row) -> set[int]:
        """The tasks that the row's array was submitted with, if its SubmitLine shows them."""
        return values.task_numbers(self._tracker.arrays.all_tasks(row))


def has_ended(run: Run) -> bool:
    state = states.base(run.row.state)
    return (state in states.ENDED or state == states.RESCHEDULED) and run.end is not None


def add_cancelled_tasks(jobs: list[PastJob], row: Row, tasks: set[int]) -> None:
    """`row` has the id of the tasks' array. A remainder's tasks go with its end in `jobs`."""
    if not tasks:
        return
    record = TasksCancelled(
        array_job_id=row.array_job_id,
        task_ids=values.task_ids(tasks),
        job_owner=row.owner,
        submission_time=values.instant(row.submit),
        finish_time=values.instant(row.end),
    )
    own = next((job for job in reversed(jobs) if job.job_id == row.job_id), None)
    if own and row.waiting_tasks:
        own.records.append(record)
    else:
        jobs.append(PastJob(row.job_id, [record]))


def _is_final(record: Accounting | JobGone | TasksCancelled) -> bool:
    return not isinstance(record, Accounting) or bool(record.end and record.end.final)


def _is_notable(step: Step, job: Row) -> bool:
    """Whether a step says more than its job's end does. A limit of its own bounds suggestions."""
    if step.step_id in ("batch", "extern"):
        return step.state == "OUT_OF_MEMORY" != job.state
    if step.state.startswith("CANCELLED") and job.state not in ("COMPLETED", "FAILED"):
        return step.own_memory
    return step.state != "COMPLETED" or step.own_memory


def _with_first_size(run: Run) -> Run:
    """Adds an unknown size where a resized attempt's first record is missing.

    A later size's record has the resize as its Submit and, up to 22.05, the attempt's own Start.
    """
    row = run.row
    if run.sizes or not row.has_nodes or run.submit <= (values.instant(row.start) or run.submit):
        return run
    first = Row(row.job_id, owner=row.owner, state=states.RESIZING, start=row.start, end=row.submit)
    return join_sizes([Run(first._replace(suspended=0.0)), run])[0]
