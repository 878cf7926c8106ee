"""Job ids as people know them. The daemon has Slurm's raw number where `squeue` says `7_5`."""

import re

from drmon_schemas.jobs import JobSummary

#: What the submit commands and `squeue` add to an id: `12;cluster`, `12.1-10:1` and `12_[1-10%2]`.
_DECORATED = re.compile(r"([0-9]+)(?:;[\w.-]+|\.[0-9]+-[0-9]+(?::[0-9]+)?|_\[[0-9,:%.-]+\])")
_TASK = re.compile(r"([0-9]+)[._]([0-9]{1,18})(@.+)?")
_COMPONENT = re.compile(r"([0-9]{1,18})\+([0-9]{1,9})")


def typed_id(text: str | int) -> str:
    """Without the line end, BOM or trimmings that come with an id from a file or a command."""
    bare = str(text).removeprefix("\ufeff").strip()
    return match[1] if (match := _DECORATED.fullmatch(bare)) else bare


def shown_id(job: JobSummary) -> str:
    whole, offset = job.drms_specific.get("hetJobId"), job.drms_specific.get("hetJobOffset")
    if whole is not None and offset is not None:
        return f"{whole}+{offset}"
    # The other batch systems' ids already name the array and the task.
    if job.job_id.isdigit() and job.array_job_id and job.array_task_id is not None:
        return f"{job.array_job_id}_{job.array_task_id}"
    return job.job_id


def task_of(job_id: str) -> tuple[str, int] | None:
    """The array that this would be a task of, and its number there."""
    match = _TASK.fullmatch(job_id)
    return (match[1] + (match[3] or ""), int(match[2])) if match else None


def component(job_id: str) -> tuple[int, int] | None:
    """The heterogeneous job and the offset, for an id such as `10+1`."""
    match = _COMPONENT.fullmatch(job_id)
    return (int(match[1]), int(match[2])) if match else None
