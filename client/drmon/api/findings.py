"""Fetches what the daemon has to say about a job."""

from http import HTTPStatus

from drmon.api.connection import PAGE_SIZE, Api, RefusedError
from drmon.api.lookup import UnknownJobError, UnstartedTaskError, get_job, job_path
from drmon_bus.errors import FatalError
from drmon_schemas.api import DaemonStatus, Page
from drmon_schemas.enums import JobState
from drmon_schemas.findings import FindingKind, Findings
from drmon_schemas.jobs import JobInfo, JobSummary


class OldDaemonError(FatalError):
    """The daemon does not judge jobs."""


def get_judged_job(api: Api, text: str | int) -> tuple[JobInfo, Findings]:
    try:
        job = get_job(api, text)
    except UnstartedTaskError as error:
        return error.task, no_findings(error.task)
    return job, get_findings(api, job)


def no_findings(task: JobSummary) -> Findings:
    """For an array's task that has not started, and so has only its array's record and uid."""
    return Findings(job_id=task.job_id, job_uid=task.job_uid, findings=[])


def get_findings(api: Api, job: JobSummary) -> Findings:
    try:
        return api.get(f"{job_path(job)}/findings", Findings, uid=job.job_uid)
    except RefusedError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        if str(error).startswith("no job"):
            raise UnknownJobError(str(error)) from None
    version = api.get("status", DaemonStatus).version
    raise OldDaemonError(
        f"the daemon at {api.url} (drmon {version}) is too old to judge jobs; "
        "ask your admin to upgrade it"
    )


def running_tasks_with_findings(api: Api, job: JobSummary) -> list[JobSummary]:
    """For an array: such tasks among the newest page of its running ones."""
    if not (job.array and job.array.counts.get(JobState.RUNNING)):
        return []
    page = api.get(
        "jobs",
        Page[JobSummary],
        arrayJobId=job.job_id,
        state="RUNNING",
        tasks="false",
        limit=PAGE_SIZE,
    )
    return [task for task in reversed(page.items) if task.finding_kinds]


def finding_kind(name: str) -> FindingKind:
    """A kind as people type it: `MEMORY_RISING`, `memory-rising` or `memory rising`."""
    try:
        return FindingKind("_".join(name.upper().replace("-", " ").split()))
    except ValueError:
        raise ValueError(f"{name!r} is none of {', '.join(FindingKind)}") from None
