"""A job as users see it."""

from typing import Any

from msgspec.structs import replace

from drmon_daemon.state.bounds import known_max, known_sum, rounded, total_seconds
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.figures import floors, steps, stretches
from drmon_daemon.state.figures.attempt_use import (
    AttemptUse,
    attempt_uses,
    efficiency,
    normalized_total,
)
from drmon_daemon.state.figures.merging import GAUGES
from drmon_daemon.state.figures.peaks import is_exact
from drmon_daemon.state.figures.totals import AttemptTotals, UsageTotals
from drmon_daemon.state.job_index import slots_by_machine
from drmon_daemon.state.model import Attempt, Job, short_name
from drmon_daemon.state.views.array import array_fields
from drmon_daemon.state.views.gpus import job_gpus
from drmon_daemon.state.views.tasks import busiest_commands, shown_tasks
from drmon_schemas.base import MAX_COUNT
from drmon_schemas.enums import Role, SubState, Total
from drmon_schemas.jobs import (
    AttemptInfo,
    JobFacts,
    JobInfo,
    JobSummary,
    StepInfo,
    TaskUsage,
)
from drmon_schemas.resources import SlotInfo

#: Each total that can be a floor, with its field.
_TOTALS = [(total, total.name.lower()) for total in Total]


def job_info(cluster: Cluster, job: Job, now: float, *, tasks: bool = True) -> JobInfo:
    usage = cluster.totals(job)
    return JobInfo(
        **_fields(cluster, job, usage, now),
        tasks=shown_tasks(job, usage) if tasks else [],
        commands=busiest_commands(usage),
        steps=steps.steps(job, usage) if tasks else [],
        state_changes=list(job.state_changes),
    )


def job_summary(
    cluster: Cluster, job: Job, now: float, usage: UsageTotals | None = None
) -> JobSummary:
    return JobSummary(**_fields(cluster, job, usage or cluster.totals(job), now))


def _fields(cluster: Cluster, job: Job, usage: UsageTotals, now: float) -> dict[str, Any]:
    """Every field of `JobSummary`. A later group overrides an earlier one."""
    attempts = attempt_infos(job, usage)
    return {
        **_reported_fields(cluster, job),
        **_allocation_fields(job, usage, attempts),
        **_usage_fields(cluster, job, usage, attempts, now),
        **_outcome_fields(job, usage, attempts),
        **array_fields(cluster, job),
    }


def with_new_usage(
    summary: JobSummary, cluster: Cluster, job: Job, usage: UsageTotals, now: float
) -> JobSummary:
    """An earlier summary, brought up to date. Only samples may have changed the job since."""
    attempts = attempt_infos(job, usage)
    return replace(summary, **_usage_fields(cluster, job, usage, attempts, now))


def _reported_fields(cluster: Cluster, job: Job) -> dict[str, Any]:
    """Each field of `JobFacts` as the job's agent reported it, unless the daemon knows better."""
    report = job.report
    assert report, "an unnamed job is never shown"
    return {name: getattr(report, name) for name in JobFacts.__struct_fields__} | {
        "job_id": job.job_id,
        "job_uid": cluster.uid(job),
        "job_state": job.state,
        "queue_name": job.queue_name,
        "submission_time": job.submission_time,
        "task_count": 0 if job.emptied else report.task_count,
        "held_task_count": report.held_task_count if job.ended_at is None else 0,
        "submitted": job.submitted,
        "original": job.original,
        "alterations": job.alterations,
    }


def _allocation_fields(job: Job, usage: UsageTotals, attempts: list[AttemptInfo]) -> dict[str, Any]:
    """Where and when the job runs, and what is set aside for it."""
    report, current = job.report, job.current_attempt
    assert report
    plan, number, machines, start = current or report, len(attempts) or None, [], None
    if current:
        machines = current.machines if current.earlier_sizes else attempts[-1].allocated_machines
        start = attempts[-1].start_time
    elif not attempts and job.agent is None:
        # A job that is known only from hosts' samples has no attempt.
        master = next(filter(None, map(_master, usage.attempts)), None)
        number, machines = 1, report.allocated_machines
        start = master.start_time if master else None
    return {
        "attempt": number,
        "dispatch_time": attempts[0].dispatch_time if attempts else None,
        "start_time": start,
        "slots": current.slots if current and current.slots is not None else report.slots,
        "spare_slots": plan.spare_slots,
        "allocated_machines": machines,
        "allocated_gpus": report.allocated_gpus if current else [],
        "enforced": current.enforced if current else None,
        "planned_duration": plan.planned_duration,
        "planned_memory": plan.planned_memory,
        "origins": plan.origins,
        "billing": plan.billing,
    }


def _usage_fields(
    cluster: Cluster, job: Job, usage: UsageTotals, attempts: list[AttemptInfo], now: float
) -> dict[str, Any]:
    """The fields that samples and the clock change. A scrape renews only these."""
    uses, current = list(attempt_uses(job, usage, attempts, now)), job.current_attempt
    timed = [use for use in uses if use.length_is_known]
    shown = attempts.copy()
    for use in timed if attempts else ():
        shown[use.number - 1] = replace(attempts[use.number - 1], stretches=use.stretches)
    totals = {
        "cpu_time": usage.cpu_time,
        "normalized_cpu_time": normalized_total(uses, usage),
        "peak_memory": usage.peak_memory,
        "read_bytes": usage.read_bytes,
        "written_bytes": usage.written_bytes,
        "oom_kills": _oom_kills(usage),
        "throttled_time": total_seconds([each.sums.throttled_time for each in usage.attempts]),
    }
    marks, idle = job_floors(usage), idle_machines(cluster, job, usage)
    outdated = usage.stale or usage.unconfirmed or cluster.agent_is_silent(job)
    return {
        **totals,
        **gauges(job, usage, idle),
        **_allocation_times(job, attempts, timed, now),
        "floors": tuple([t for t, name in _TOTALS if t in marks and totals[name] is not None]),
        "attempts": shown,
        "wallclock_time": wallclock_time(job, attempts, now),
        "wallclock_remaining": current and _wallclock_remaining(job, current, attempts[-1], now),
        "efficiency": efficiency(job, uses[-1]) if uses and uses[-1].attempt is current else None,
        "gpus": job_gpus(cluster, job, slots_by_machine(job)),
        "idle_machines": idle,
        "unseen_machines": usage.unseen_machines,
        "update_time": job.update_time,
        "finding_kinds": job.finding_kinds,
        "partial": usage.partial,
        "sampled": usage.sampled,
        "stale": job.ended_at is None and (job.gone_at is not None or outdated),
    }


def _outcome_fields(job: Job, usage: UsageTotals, attempts: list[AttemptInfo]) -> dict[str, Any]:
    """Why the job is in its state, and how it ended."""
    end, failed = job.end, steps.failed_steps(job, usage)
    sub_state, annotation = _reason(job, attempts[-1] if job.current_attempt else None, failed)
    return {
        "job_sub_state": sub_state,
        "annotation": annotation,
        "finish_time": end.finish_time if end else None,
        "exit_status": end.exit_status if end else None,
        "terminating_signal": end.terminating_signal if end else None,
        "failed_steps": failed[: steps.MAX_FAILED_STEPS],
        "failed_step_count": len(failed),
    }


def _master(attempt: AttemptTotals) -> TaskUsage | None:
    """A master comes first among its attempt's tasks."""
    return attempt.tasks[0] if attempt.tasks and attempt.tasks[0].role is Role.MASTER else None


def sub_state_of(job: Job, attempt: AttemptInfo | None) -> str | None:
    """`attempt` is the job's current one."""
    return _reason(job, attempt, [])[0]


def _reason(
    job: Job, attempt: AttemptInfo | None, failed: list[StepInfo]
) -> tuple[str | None, str | None]:
    """The sub-state and the annotation. They add memory kills, which a scheduler may not report."""
    assert job.report
    if job.end is None:
        return job.report.job_sub_state, job.report.annotation
    sub_state, annotation = job.end.sub_state, job.end.annotation
    if attempt and attempt.cause == SubState.MEMORY_LIMIT != sub_state:
        sub_state, annotation = attempt.cause, "one of its processes was killed for lack of memory"
    elif annotation:
        return sub_state, annotation
    for step in failed:
        if step.cause == SubState.MEMORY_LIMIT and step.attempt == len(job.attempts):
            return sub_state, f"step {step.step_id} was killed for lack of memory"
    return sub_state, annotation


def _oom_kills(usage: UsageTotals) -> int | None:
    """The count of OOM kills, or None rather than a floor of 0."""
    kills = known_sum([each.sums.oom_kills for each in usage.attempts])
    if usage.step_records:
        kills = known_max(kills, known_sum(step.usage.oom_kills for step in usage.step_records))
    short = [each for each in usage.attempts if Total.OOM_KILLS in each.sums.floors]
    return kills if kills or not short else None


def job_floors(usage: UsageTotals) -> set[str]:
    """The job's totals that are floors, including any that are unknown."""
    marks = set().union(*[attempt.sums.floors for attempt in usage.attempts])
    if usage.unconfirmed:
        marks.update(floors.SUMS)
    if not is_exact(usage.peak_memory, [attempt.peak for attempt in usage.attempts]):
        marks.add(Total.PEAK_MEMORY)
    if Total.CPU_TIME in marks:
        marks.add(Total.NORMALIZED_CPU_TIME)
    return marks


def _allocation_times(
    job: Job, attempts: list[AttemptInfo], own: list[AttemptUse], now: float
) -> dict[str, float | None]:
    """Each is None if an attempt's length is unknown, or is bounded only by its vanishing."""
    ran = [info for info in attempts if info.cause != SubState.START_FAILED]
    undated = job.ended_at is not None and ran and ran[-1].finish_time is None
    if not attempts or len(own) < len(ran) or (undated and job.current_attempt):
        return dict.fromkeys(("suspended_time", "slot_time", "gpu_time"))
    rates = [each for use in own for each in use.rates]
    until = max([now, *[use.measured for use in own]])
    paused = sum([stretch.suspended_time for use in own for stretch in use.stretches])
    known = all(stretches.suspensions_are_known(use.attempt, use.start) for use in own)
    slot_time = stretches.charged(rates, "slots", until)
    # Some schedulers report no GPUs at all, so a job with none has an unknown GPU time, not 0.
    gpu_time = stretches.charged(rates, "gpus", until) if any(each.gpus for each in rates) else None
    # Polls cut stretches at any instant. Rounding makes the parts add up to accounting's seconds.
    return {
        "suspended_time": rounded(paused) if known else None,
        "slot_time": slot_time and rounded(slot_time),
        "gpu_time": gpu_time and rounded(gpu_time),
    }


def idle_machines(cluster: Cluster, job: Job, usage: UsageTotals) -> list[str]:
    """The reporting hosts on which the job holds slots but has no process."""
    empty = {task.machine_name for task in usage.live if task.processes == 0}
    if empty:
        empty -= {task.machine_name for task in usage.live if task.processes != 0}
    return [
        name
        for name in slots_by_machine(job)
        if (name in empty or job.job_id in cluster.idle_jobs.get(name, ()))
        and not cluster.host_is_silent(name)
    ]


def gauges(job: Job, usage: UsageTotals, idle: list[str]) -> dict[str, int | None]:
    """What the job holds now. A gauge is None if a measured task lacks it, as a scheduler's may."""
    measured = [task for task in usage.live if task.cpu_time is not None]
    if not measured:
        all_idle = idle and len(idle) == len(slots_by_machine(job))
        return dict.fromkeys(GAUGES, 0 if all_idle else None)
    columns: dict[str, list[Any]] = {
        "memory": [task.memory for task in measured],
        "virtual_memory": [task.virtual_memory for task in measured],
        "cache_memory": [task.cache_memory for task in measured],
        "shared_memory": [task.shared_memory for task in measured],
        "swap": [task.swap for task in measured],
        "processes": [task.processes for task in measured],
    }
    found: dict[str, int | None] = {}
    for name, column in columns.items():
        try:
            found[name] = min(sum(column), MAX_COUNT)
        except TypeError:
            found[name] = None
    return found


def attempt_infos(job: Job, usage: UsageTotals) -> list[AttemptInfo]:
    return [_attempt_info(job, index, usage) for index in range(len(job.attempts))]


def _attempt_info(job: Job, index: int, usage: UsageTotals) -> AttemptInfo:
    attempt, *later = job.attempts[index : index + 2]
    totals = usage.attempts[index]
    master = _master(totals)
    machines = attempt.all_machines
    if attempt.dispatch_time is None:
        # No poll showed the allocation, but the tasks show where the attempt ran.
        named = {short_name(share.machine_name) for share in machines}
        others = dict.fromkeys(t.machine_name for t in totals.tasks)
        machines = machines + [SlotInfo(name) for name in others if short_name(name) not in named]
    end = attempt.end.end if attempt.end else None
    cause = attempt.cause
    failed = end and not cause and (end.exit_status or end.terminating_signal)
    if failed and steps.ended_by_memory_kill(totals):
        cause = SubState.MEMORY_LIMIT
    started, finished = attempt.started, attempt.finished
    if finished is None and master and (finished := master.finish_time) is not None:
        # The attempt's processes can outlast the next dispatch, or their end can be noticed late.
        finished = min([finished, *(a.dispatched for a in later if a.dispatched)])
    short = usage.unconfirmed or Total.CPU_TIME in totals.sums.floors
    return AttemptInfo(
        attempt=index + 1,
        allocated_machines=machines,
        dispatch_time=attempt.dispatched,
        start_time=master.start_time if master and started is None else started,
        finish_time=finished,
        cpu_time=totals.sums.cpu_time,
        exit_status=end.exit_status if end else None,
        cause=cause,
        floors=(Total.CPU_TIME,) if short and totals.sums.cpu_time is not None else (),
        suspension_frees_slots=attempt.frees_slots,
    )


def wallclock_time(job: Job, attempts: list[AttemptInfo], now: float) -> float | None:
    """The run time of all attempts, or None if the length of any is unknown."""
    total = 0.0
    for attempt, info in zip(job.attempts, attempts, strict=True):
        if info.cause == SubState.START_FAILED and info.start_time is None:
            continue
        start = info.dispatch_time if info.start_time is None else info.start_time
        stop = info.finish_time
        if info is not attempts[-1]:
            # Processes can outlast the next dispatch, and a backlog can make `left` late.
            bounds = (attempt.left if stop is None else stop, attempts[info.attempt].dispatch_time)
            stop = min((bound for bound in bounds if bound is not None), default=None)
        elif stop is None and job.ended_at is None:
            stop = attempt.left or job.gone_at or now
        known = stretches.length_is_known(job, info.attempt - 1, info.finish_time)
        if start is None or stop is None or not known:
            return None
        total += max(0.0, stop - start)
    return total if attempts else None


def _wallclock_remaining(job: Job, attempt: Attempt, info: AttemptInfo, now: float) -> float | None:
    if not (job.holds_slots and attempt.enforced):
        return None
    limit = attempt.enforced.wallclock_limit
    start = info.dispatch_time if info.start_time is None else info.start_time
    if limit is None or start is None:
        return None
    return min(limit, max(0.0, limit - (now - start - stretches.time_off_limit(attempt, now))))
