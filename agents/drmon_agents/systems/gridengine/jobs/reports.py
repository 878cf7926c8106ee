"""What one row of a listing says of its job, as a `JobReport`."""

from msgspec.structs import replace

from drmon_agents.systems.gridengine.parse.details import Details
from drmon_agents.systems.gridengine.parse.qstat import Row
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
        queue_name=row.request.only_queue,
        # While it waits, the slots shown for a range are only those that its urgency counts.
        slots=row.slots if row.placed or row.request.has_fixed_slots else None,
        array_job_id=row.number if row.tasks else None,
        array_task_id=task,
        restarted="R" in row.state,
        drms_specific={"state": row.state},
    )


def state_letters(row: Row) -> str:
    """The qmaster also marks a parallel job as deleted while it cleans up after any end."""
    return row.state.replace("d", "") if row.request.parallel else row.state


def with_details(report: JobReport, details: Details) -> JobReport:
    """Adds the request and the context, which only `qstat -j` shows in full."""
    return replace(
        report,
        reservation_id=details.template.reservation_id,
        submitted=details.submitted,
        current=details.template,
        original=details.original,
        context=details.context,
    )
