"""One row as a job's report, or as the record of its end."""

from collections.abc import Mapping

from drmon_agents.systems.slurm.parse import details, squeue, states, values
from drmon_agents.systems.slurm.parse.details import JobDetails
from drmon_agents.systems.slurm.parse.machines import Node
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_schemas.base import Value
from drmon_schemas.enums import JobState, Role, Scope, SubState
from drmon_schemas.reports import Accounting, AttemptEnd, JobGone, JobReport
from drmon_schemas.resources import Limits

MASTER_TASK = "batch.0"
#: Limits are in minutes, and a job may ask to be signalled shortly before its own.
_LIMIT_SLACK = 60.0


def report_of(
    row: Row,
    *,
    dispatch: float | None,
    now: float = 0.0,
    allocation: JobDetails | None = None,
    nodes: Mapping[str, Node] = {},
) -> JobReport:
    """Without its templates. A job that has ended is shown as it was just before."""
    placed = row.has_nodes
    before_end = JobState.RUNNING if placed else JobState.QUEUED, None
    state, sub_state = states.live_state(row.state, row.reason) or before_end
    limit = values.time_limit(row.time_limit)
    count, held = row.waiting_tasks or (1, 0)
    specific: dict[str, Value] = {
        "hetJobId": values.text(row.het_job_id),
        "hetJobOffset": values.number(row.het_offset),
        "restarts": values.number(row.restarts) or None,
    }
    reservation = values.free_text(row.reservation)
    suspended = squeue.suspension(row, now) if row.state == "SUSPENDED" else row.suspended
    return JobReport(
        job_id=row.job_id,
        job_name=row.name or None,
        job_owner=row.owner,
        job_state=state,
        job_sub_state=sub_state,
        annotation=None if row.has_ended else values.text(row.reason),
        queue_name=None if "," in row.partition else row.partition or None,
        slots=values.number(row.cpus) or None,
        allocated_machines=details.slots_by_host(row, allocation, nodes) if placed else [],
        allocated_gpus=details.gpu_claims(row, allocation, nodes) if placed else [],
        submission_machine=values.text(row.submit_host),
        reservation_id=None if "," in row.reservation else reservation,
        submission_time=values.instant(row.submit),
        dispatch_time=dispatch,
        start_time=values.instant(row.start) if placed and sub_state != SubState.STARTING else None,
        array_job_id=row.array_job_id if row.in_array else None,
        array_task_id=None if row.waiting_tasks else values.number(row.array_tasks),
        array_remainder=row.waiting_tasks is not None,
        task_count=count,
        held_task_count=held,
        enforced=Limits(wallclock_limit=limit) if placed else None,
        waiting_task_ids=row.waiting_ids,
        suspended_time=(placed and suspended) or 0.0,
        # A job that a signal has STOPPED keeps its CPUs, and its clock runs.
        suspension_frees_slots=row.state == "SUSPENDED"
        or bool(placed and suspended and row.state != "STOPPED"),
        resize_time=None if allocation is None else allocation.resized,
        drms_specific={key: value for key, value in specific.items() if value is not None},
    )


def ending(row: Row, job: JobReport, *, final: bool = True) -> Accounting | JobGone:
    """For a row in a state that ends a run or a wait."""
    if not row.has_nodes:
        cause, words = states.waiting_end(row.state, row.reason)
        finish = values.instant(row.end)
        return JobGone(
            job_id=row.job_id, cause=cause, annotation=words, finish_time=finish, job=job
        )
    end = states.attempt_end(row.state, row.exit_code, final=final)
    if end.cause == SubState.WALLCLOCK_LIMIT:
        end.cause, end.annotation = _timeout(row) or (end.cause, end.annotation)
    return accounting(job, end, values.instant(row.end), row.suspended)


def _timeout(row: Row) -> tuple[SubState, str] | None:
    """TIMEOUT is also the state of a job that another limit ended before its own."""
    start, end = values.instant(row.start), values.instant(row.end)
    limit = values.time_limit(row.time_limit)
    if start is None or end is None or (limit and end - start >= limit - _LIMIT_SLACK):
        return None
    if values.free_text(row.reservation):
        return SubState.RESERVATION_ENDED, "its reservation ended"
    return SubState.LIMIT, "a limit other than its own time limit ended it"


def accounting(
    job: JobReport, end: AttemptEnd, finish: float | None, suspended: float | None = None
) -> Accounting:
    # It names no machine, because its times are the controller's.
    return Accounting(
        job_id=job.job_id,
        scope=Scope.ATTEMPT,
        task_id=MASTER_TASK,
        role=Role.MASTER,
        dispatch_time=job.dispatch_time,
        start_time=job.start_time,
        finish_time=finish,
        suspended_time=suspended,
        end=end,
        job=job,
    )
