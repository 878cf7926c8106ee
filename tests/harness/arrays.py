"""Short ways to write an agent's reports of an array. `of` is the array's whole task range."""

from drmon_schemas.task_ids import task_ranges
from tests.harness.reports import ended, running, waiting


def _part(array, number, of):
    return {"array_job_id": array, "array_task_id": number, "array_task_ids": of}


def remainder(task_ids, array="7", of=None, numbered=True, **fields):
    return waiting(
        array,
        array_remainder=True,
        task_count=sum(map(len, task_ranges(task_ids))),
        waiting_task_ids=task_ids if numbered else None,
        **_part(array, None, of) | fields,
    )


def task_waits(number, job_id=None, array="7", of=None, **fields):
    return waiting(job_id or f"{array}.{number}", **_part(array, number, of) | fields)


def task_runs(number, job_id=None, array="7", of=None, **fields):
    return running(job_id or f"{array}.{number}", **_part(array, number, of) | fields)


def task_end(number, status=0, job_id=None, array="7", of=None, job=None, **fields):
    job = _part(array, number, of) | (job or {})
    return ended(job_id or f"{array}.{number}", status, job=job, **fields)
