"""Converts between the daemon's job ids and the forms that users see, such as Slurm's `7_5`."""

import re

from drmon_schemas.jobs import JobSummary

#: Suffixes that the submit commands and `squeue` add to an id: `12;cluster`, `12.1-10:1` and
#: `12_[1-10%2]`.
_DECORATED = re.compile(r"([0-9]+)(?:;[\w.-]+|\.[0-9]+-[0-9]+(?::[0-9]+)?|_\[[0-9,:%.-]+\])")
_TASK = re.compile(r"([0-9]+)[._]([0-9]{1,18})(@.+)?")
_COMPONENT = re.compile(r"([0-9]{1,18})\+([0-9]{1,9})")


def clean_id(text: str | int) -> str:
    """Strip the line end, BOM or suffix that comes with an id from a file or a command."""
    bare = str(text).removeprefix("\ufeff").strip()
    return match[1] if (match := _DECORATED.fullmatch(bare)) else bare


def shown_id(job: JobSummary) -> str:
    """The id as the batch system's own commands print it. The daemon has Slurm's raw number."""
    leader, offset = job.drms_specific.get("hetJobId"), job.drms_specific.get("hetJobOffset")
    if leader is not None and offset is not None:
        return f"{leader}+{offset}"
    # The other batch systems' ids already name the array and the task.
    if job.job_id.isdigit() and job.array_job_id and job.array_task_id is not None:
        return f"{job.array_job_id}_{job.array_task_id}"
    return job.job_id


def parse_array_task(job_id: str) -> tuple[str, int] | None:
    """The array's id and the task's number, for an id such as `7.5` or `7_5`."""
    match = _TASK.fullmatch(job_id)
    return (match[1] + (match[3] or ""), int(match[2])) if match else None


def parse_het_component(job_id: str) -> tuple[int, int] | None:
    """The leader's id and the offset, for a Slurm heterogeneous job's id such as `10+1`."""
    match = _COMPONENT.fullmatch(job_id)
    return (int(match[1]), int(match[2])) if match else None
