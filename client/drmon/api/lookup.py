"""Fetches a job or a machine by the name that a user typed."""

import re
from http import HTTPStatus
from typing import TypeVar
from urllib.parse import quote

from msgspec.structs import replace

from drmon.api.connection import Api, RefusedError
from drmon.api.job_ids import clean_id, parse_array_task, parse_het_component, shown_id
from drmon_bus.errors import FatalError
from drmon_schemas.api import Page
from drmon_schemas.enums import TERMINATED, JobState, SubState
from drmon_schemas.jobs import JobInfo, JobSeries, JobSummary
from drmon_schemas.resources import MachineInfo
from drmon_schemas.task_ids import task_ranges

T = TypeVar("T")


class UnknownJobError(FatalError, LookupError):
    pass


class UnstartedTaskError(UnknownJobError):
    """An array's task has no record of its own. `task` is what its array tells of it."""

    task: JobInfo


class UnknownMachineError(FatalError, LookupError):
    pass


def checked_id(text: str | int) -> str:
    job_id = clean_id(text)
    if not job_id:
        raise UnknownJobError("the job id is empty")
    if len(job_id.splitlines()) > 1:
        raise UnknownJobError(f"{job_id!r} has several lines; give one job id")
    return job_id


def find_job(api: Api, job_id: str) -> JobInfo | None:
    if parts := parse_het_component(job_id):
        return _find_component(api, *parts)
    job = _find(api, "jobs", job_id, JobInfo)
    if job is None and "_" not in job_id and (task := parse_array_task(job_id)):
        # The daemon takes `7_5` on every batch system, but `7.5` only where that is the task's id.
        return _find(api, "jobs", "{}_{}".format(*task), JobInfo)
    return job


def get_job(api: Api, text: str | int) -> JobInfo:
    job_id = checked_id(text)
    if job := find_job(api, job_id):
        return job
    if task := unstarted_task(api, job_id, None):
        error = UnstartedTaskError(
            f"task {job_id!r} has no record of its own, for {task.annotation}; "
            f"its array has the id {task.array_job_id!r}"
        )
        error.task = task
        raise error
    raise UnknownJobError(f"the daemon at {api.url} knows no job {job_id!r}{id_hint(api, job_id)}")


def job_path(job: JobSummary) -> str:
    return f"jobs/{quote(job.job_id, safe='')}"


def get_series(api: Api, job: JobSummary) -> JobSeries:
    return api.get(f"{job_path(job)}/series", JobSeries, uid=job.job_uid)


def id_hint(api: Api, job_id: str) -> str:
    """A hint to add the schedd to an id as `condor_q` shows it, or "" if that does not apply.

    The schedd is never guessed, because each schedd has its own `12.0`.
    """
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", job_id):
        return ""
    newest = api.get("jobs", Page[JobInfo], tasks="false", limit=20).items
    schedds = (re.fullmatch(r"[0-9.]+(@.+)", job.job_id) for job in newest)
    schedd = next(filter(None, schedds), None)
    return f"; add its schedd, as in {job_id + schedd[1]!r}" if schedd else ""


def is_of_earlier_array(task: JobInfo, record: JobInfo) -> bool:
    """Whether an ended task belongs to an older array that had the same id as `record`."""
    ended = max(task.finish_time or task.update_time or 0, task.submission_time or 0)
    return ended < (record.submission_time or 0)


def unstarted_task(api: Api, task_id: str, found: JobInfo | None) -> JobInfo | None:
    """Build a record for an array's task that has no job of its own, from the array's record.

    `found` is the job that has the task's id, if any. It is overridden only if it belongs to an
    earlier array.
    """
    array_id, number = parse_array_task(task_id) or (None, 0)
    record = find_job(api, array_id) if array_id else None
    if record is None or (array := record.array) is None:
        return None
    if found and not is_of_earlier_array(found, record):
        return None

    def among(task_ids: str | None) -> bool:
        return any(number in numbers for numbers in task_ranges(task_ids or ""))

    sub_state: str | None
    if among(array.never_started_task_ids):
        state, sub_state, note = JobState.FAILED, SubState.CANCELLED, "it never started"
    elif array.ended and among(array.undetermined_task_ids):
        state, sub_state = JobState.UNDETERMINED, SubState.NO_END_RECORD
        note = "it left with no word of its end"
    elif not array.ended:
        waits = record.task_count and record.job_state not in TERMINATED
        state = record.job_state if waits else JobState.QUEUED
        sub_state = record.job_sub_state if waits else None
        note = "it has not been seen to start"
    else:
        return None
    return replace(
        record,
        job_id=task_id,
        job_state=state,
        job_sub_state=sub_state,
        annotation=note,
        array=None,
        array_remainder=False,
        array_task_id=number,
        task_count=1,
        held_task_count=0,
        start_time=None,
        exit_status=None,
    )


def get_machine(api: Api, name: str) -> MachineInfo:
    if machine := _find(api, "machines", name, MachineInfo):
        return machine
    short = name.partition(".")[0].lower()
    names = (machine.name for machine in api.items("machines", Page[MachineInfo]))
    similar = next((other for other in names if other.partition(".")[0].lower() == short), None)
    hint = f"; did you mean {similar!r}?" if similar else ""
    raise UnknownMachineError(f"the daemon at {api.url} knows no machine {name!r}{hint}")


def _find_component(api: Api, leader: int, offset: int) -> JobInfo | None:
    """Slurm numbers a heterogeneous job's components consecutively, unless a number is in use."""
    wanted = f"{leader}+{offset}"
    likely = find_job(api, str(leader + offset))
    if likely and shown_id(likely) == wanted:
        return likely
    first = find_job(api, str(leader))
    if not first or shown_id(first) != f"{leader}+0":
        return None
    owned = api.items("jobs", Page[JobInfo], owner=first.job_owner)
    return next((job for job in owned if shown_id(job) == wanted), None)


def _find(api: Api, path: str, name: str, kind: type[T]) -> T | None:
    try:
        return api.get(f"{path}/{quote(name, safe='', errors='replace')}", kind)
    except RefusedError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return None
