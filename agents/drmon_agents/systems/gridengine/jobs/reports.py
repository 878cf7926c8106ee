"""What one row of a listing says of its job, as a `JobReport`."""

from drmon_agents.systems.gridengine.parse.qstat import Request, Row
from drmon_schemas.enums import JobState
from drmon_schemas.reports import JobReport


def row_report(row: Row, task: int | None, state: JobState, why: str | None) -> JobReport:
    """The fields that a waiting and a running job have alike."""
    return JobReport(
        job_id=row.number if task is None else f"{row.number}.{task}",
        job_name=row.request.name,
        job_owner=row.owner,
        job_state=state,
        job_sub_state=why,
        queue_name=_only_queue(row.request),
        # While it waits, the slots shown for a range are only those that its urgency counts.
        slots=row.slots if row.placed or asks_for_one_size(row.request) else None,
        array_job_id=row.number if row.tasks else None,
        array_task_id=task,
        restarted="R" in row.state,
        drms_specific={"state": row.state},
    )


def state_letters(row: Row) -> str:
    """The qmaster also marks a parallel job as deleted while it cleans up after any end."""
    return row.state.replace("d", "") if row.request.parallel else row.state


def _only_queue(request: Request) -> str | None:
    """The queue that a waiting job is bound to."""
    names = {queue.partition("@")[0] for queue in request.queues}
    name = names.pop() if len(names) == 1 else ""
    return name if name and set(name).isdisjoint("*?[!|&(") else None


def asks_for_one_size(request: Request) -> bool:
    return request.parallel is None or request.parallel[1].isdecimal()
