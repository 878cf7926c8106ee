"""Which of a job's figures are only floors. Each has its own mark."""

from drmon.display.units import marked
from drmon_schemas.enums import Total
from drmon_schemas.jobs import JobInfo, JobSummary


def total(job: JobSummary, key: Total, figure: str) -> str:
    return marked(figure, stale=job.stale, partial=key in job.floors)


def present(job: JobSummary, figure: str) -> str:
    """What the job holds now."""
    return marked(figure, stale=job.stale, partial=_lacks_a_host(job))


def _lacks_a_host(job: JobSummary) -> bool:
    return any(share.machine_name in job.unseen_machines for share in job.allocated_machines)


def row_has_floors(job: JobSummary) -> bool:
    """Whether the job's row in a list can have the mark."""
    totals = Total.CPU_TIME in job.floors or Total.PEAK_MEMORY in job.floors
    return totals or (job.memory is not None and _lacks_a_host(job))


def page_has_floors(job: JobInfo) -> bool:
    parts = [task.floors for task in job.tasks] + [step.floors for step in job.steps]
    return row_has_floors(job) or bool(job.floors) or any(parts)
