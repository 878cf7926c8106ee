"""Turns one row into a job's report, or into the record of its end."""

from collections.abc import Mapping

from drmon_agents.systems.slurm.jobs import placement
from drmon_agents.systems.slurm.jobs.error_file import error_file
from drmon_agents.systems.slurm.jobs.users import user_name
from drmon_agents.systems.slurm.parse import squeue, states, values
from drmon_agents.systems.slurm.parse.details import NO_DETAILS, JobDetails
from drmon_agents.systems.slurm.parse.machines import Node
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_schemas.enums import JobState, Role, Scope, SubState
from drmon_schemas.reports import Accounting, AttemptEnd, JobGone, JobReport
from drmon_schemas.resources import Limits

_MASTER_TASK = "batch.0"
#: Time limits are in minutes, and a job may ask to be signalled shortly before its limit.
_LIMIT_SLACK = 60.0


def report_of(
    row: Row,
    *,
    dispatch: float | None = None,
    earlier_attempts: int = 0,
    now: float = 0.0,
    details: JobDetails = NO_DETAILS,
    nodes: Mapping[str, Node] = {},
) -> JobReport:
    """The report lacks its templates. An ended job is shown as it was just before its end.

    Without `dispatch`, the attempt is taken to have got its nodes at the row's StartTime.
    """
    placed = row.has_nodes
    before_end = JobState.RUNNING if placed else JobState.QUEUED, None
    state, sub_state = states.live_state(row.state, row.reason) or before_end
    start = values.instant(row.start) if placed else None
    count, held = row.waiting_tasks or (1, 0)
    suspended = squeue.suspension(row, now) if row.state == "SUSPENDED" else row.suspended
    return JobReport(
        job_id=row.job_id,
        job_name=row.name or None,
        job_owner=row.owner or None,
        job_state=state,
        job_sub_state=sub_state,
        annotation=None if row.has_ended else values.text(row.reason),
        queue_name=None if "," in row.partition else row.partition or None,
        slots=values.number(row.cpus) or None,
        allocated_machines=placement.slots_by_host(row, details.shares, nodes) if placed else [],
        allocated_gpus=placement.gpu_claims(row, details.shares, nodes) if placed else [],
        submission_machine=values.text(row.submit_host),
        reservation_id=None if "," in row.reservation else values.free_text(row.reservation),
        submission_time=values.instant(row.submit),
        dispatch_time=dispatch or start,
        start_time=None if sub_state == SubState.STARTING else start,
        earlier_attempts=earlier_attempts,
        restarted=earlier_attempts > 0,
        array_job_id=row.array_job_id if row.in_array else None,
        array_task_id=row.task_number,
        array_remainder=row.waiting_tasks is not None,
        task_count=count,
        held_task_count=held,
        enforced=Limits(wallclock_limit=values.time_limit(row.time_limit)) if placed else None,
        billing=_billing(row) if placed else None,
        waiting_task_ids=row.waiting_ids,
        suspended_time=(placed and suspended) or 0.0,
        # A job that a signal has STOPPED keeps its CPUs, and its clock runs.
        suspension_frees_slots=row.state == "SUSPENDED"
        or bool(placed and suspended and row.state != "STOPPED"),
        resize_time=details.resized,
        error_file=error_file(row),
        drms_specific=values.without_nulls(
            hetJobId=values.text(row.het_job_id),
            hetJobOffset=values.number(row.het_offset),
            restarts=values.number(row.restarts) or None,
        ),
    )


def _billing(row: Row) -> float | None:
    """The jobcomp file has the TRES of the request, which whole cores may have enlarged."""
    resources = values.tres(row.tres)
    return values.amount(resources.get("billing")) if resources.get("cpu") == row.cpus else None


def end_of(row: Row, job: JobReport, *, final: bool = True) -> Accounting | JobGone:
    """The record of an attempt's end or, for a job with no nodes, of the end of its wait."""
    finish, uid = values.instant(row.end), states.canceller(row.state)
    by = None if uid is None else user_name(uid) or f"uid {uid}"
    if not row.has_nodes:
        cause, annotation = states.waiting_end(row.state, row.reason)
        return JobGone(
            job_id=row.job_id,
            cause=cause,
            annotation=annotation,
            finish_time=finish,
            job=job,
            cancelled_by=by,
        )
    end = states.attempt_end(row.state, row.exit_code, final=final)
    end.cancelled_by = by
    start, limit = values.instant(row.start), values.time_limit(row.time_limit)
    reached = start and finish and limit and finish - start >= limit - _LIMIT_SLACK
    early = start and finish and not reached and row.time_limit not in ("", "Partition_Limit")
    # TIMEOUT is also the state of a job that another limit ended before its own time was up.
    if end.cause == SubState.WALLCLOCK_LIMIT and early:
        end.cause, end.annotation = SubState.LIMIT, "a limit other than its own time limit ended it"
        if values.free_text(row.reservation):
            end.cause, end.annotation = SubState.RESERVATION_ENDED, "its reservation ended"
    return _accounting(job, end, finish, row.suspended)


def requeue_of(job: JobReport, finish: float | None, *, preempted: bool = False) -> Accounting:
    """The record of a requeued attempt that has no row of its own."""
    end = states.attempt_end("PREEMPTED" if preempted else states.RESCHEDULED, None, final=False)
    return _accounting(job, end, finish)


def _accounting(
    job: JobReport, end: AttemptEnd, finish: float | None, suspended: float | None = None
) -> Accounting:
    # The record names no machine, because its times are by the controller's clock.
    return Accounting(
        job_id=job.job_id,
        scope=Scope.ATTEMPT,
        task_id=_MASTER_TASK,
        role=Role.MASTER,
        dispatch_time=job.dispatch_time,
        start_time=job.start_time,
        finish_time=finish,
        suspended_time=suspended,
        end=end,
        job=job,
    )
