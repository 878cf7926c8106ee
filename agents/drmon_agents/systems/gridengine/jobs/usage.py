"""Usage from `qstat -j`, for the tasks on hosts whose agents are absent or cannot measure them."""

from collections.abc import Callable, Collection, Iterable, Mapping

from msgspec.structs import replace

from drmon_agents.systems.gridengine.parse.details import Details, TaskSample
from drmon_agents.systems.gridengine.parse.qstat import QueueInstance
from drmon_schemas.enums import PLACED, Role, SubState
from drmon_schemas.jobs import MASTER_TASK, SCHEDULER_SOURCE, TaskUsage
from drmon_schemas.reports import JobReport, Report, TaskEnded


def jobs_on(hosts: Collection[str], instances: Iterable[QueueInstance]) -> set[str]:
    """The numbers of the jobs that hold slots on these hosts."""
    return {row.number for instance in instances if instance.host in hosts for row in instance.rows}


class SchedulerUsage:
    def __init__(self, cpu_scaling: Callable[[str], float] = lambda _: 1.0) -> None:
        self._cpu_scaling = cpu_scaling
        #: By job id and dispatch time: the slave tasks that were last seen running.
        self._slaves: dict[tuple[str, float | None], list[TaskUsage]] = {}

    def update(
        self,
        hosts: Collection[str],
        jobs: Iterable[JobReport],
        details: Mapping[str, Details | None],
        now: float,
    ) -> tuple[list[TaskUsage], list[Report]]:
        """The usage in one poll's details, and an end for each slave task that they no longer list.

        With `accounting_summary`, nothing else says that a slave task has ended.
        """
        usage: list[TaskUsage] = []
        ends: list[Report] = []
        slaves = {}
        for job in jobs:
            if job.job_state not in PLACED:
                continue
            key = job.job_id, job.dispatch_time
            before = self._slaves.get(key, [])
            job_details = details.get(job.array_job_id or job.job_id)
            index = job.array_task_id or 1
            if job_details and (samples := job_details.samples.get(index)):
                listed = {sample.pe_task for sample in samples}
                missing = [task for task in before if task.task_id not in listed]
                # A restarted qmaster lists no slave task until its execd reports it again.
                if index in job_details.with_ended_slaves:
                    ends += (TaskEnded(replace(task, finish_time=now)) for task in missing)
                    missing = []
                if job.job_sub_state == SubState.STARTING:
                    # A starting job has no slave task yet, so any listed are of the last attempt.
                    samples = tuple(sample for sample in samples if not sample.pe_task)
                tasks = [
                    self._corrected(task, job)
                    for task in task_usage(job, samples)
                    if task.cpu_time is not None and task.machine_name in hosts
                ]
                usage += tasks
                before = missing + [task for task in tasks if task.role is Role.SLAVE]
            if before:
                slaves[key] = before
        self._slaves = slaves
        return usage, ends

    def _corrected(self, task: TaskUsage, job: JobReport) -> TaskUsage:
        """Gives a task its job's owner and a stable start time, and undoes `usage_scaling`."""
        # A restarted qmaster gives a slave task a new start time, which would make it a new task.
        task = replace(task, job_owner=job.job_owner, start_time=job.dispatch_time)
        if not (factor := self._cpu_scaling(task.machine_name)):
            return replace(task, cpu_time=None, memory=None, virtual_memory=None)
        if task.role is Role.SLAVE:
            # A slave task's figure comes from the execd, and is not scaled.
            return task
        return replace(task, cpu_time=(task.cpu_time or 0) / factor)


def task_usage(job: JobReport, samples: Iterable[TaskSample]) -> list[TaskUsage]:
    """The master task is left out if the report does not name the job's hosts."""
    master_host = job.allocated_machines[0].machine_name if job.allocated_machines else None
    return [
        TaskUsage(
            job_id=job.job_id,
            task_id=sample.pe_task or MASTER_TASK,
            machine_name=host,
            role=Role.SLAVE if sample.pe_task else Role.MASTER,
            source=SCHEDULER_SOURCE,
            cpu_time=sample.cpu,
            memory=sample.memory,
            virtual_memory=sample.virtual_memory,
            start_time=sample.start_time,
        )
        for sample in samples
        if (host := sample.host or master_host)
    ]
