"""A job as rows for lists and reports: one for each attempt that ran, or else a single one."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from drmon_daemon.state.accounts import wait_of
from drmon_daemon.state.bounds import known_max
from drmon_daemon.state.figures.attempt_use import AttemptUse, attempt_uses, least_declared
from drmon_daemon.state.figures.series import shows_cpu_time
from drmon_daemon.state.figures.steps import with_own_limits
from drmon_daemon.state.figures.totals import UsageTotals
from drmon_daemon.state.job_index import closed_at
from drmon_daemon.state.jobs.arrays import dropped
from drmon_daemon.state.model import Job, short_name
from drmon_daemon.state.views.job import attempt_infos, sub_state_of
from drmon_schemas.enums import JobState, SubState
from drmon_schemas.jobs import TaskUsage
from drmon_schemas.resources import Limits

_KILLS: dict[str | None, str] = {
    SubState.WALLCLOCK_LIMIT: "wallclock_limit",
    SubState.CPU_LIMIT: "cpu_limit",
    SubState.MEMORY_LIMIT: "memory_limit",
    SubState.VIRTUAL_MEMORY_LIMIT: "virtual_memory_limit",
}
#: Tasks that show this part of an attempt's CPU time show where it was used.
_ROUNDING = 0.99


class Placement(NamedTuple):
    """An attempt's part on one host. A null `machine` has the part whose host is not known."""

    machine: str | None
    #: Fractions of the attempt's slot time and, if its tasks show that, of its CPU time.
    slot_part: float | None
    cpu_part: float | None


class Row(NamedTuple):
    """The names are those of the stored columns, and the order is that of a stored loose row."""

    number: int
    first_seen: int
    job_id: str | None
    #: False for an array's emptied remainder.
    listed: bool
    #: A scheduler ran the job, and not `drmon run`.
    scheduled: bool
    #: The job stands for an array, or for its waiting tasks.
    is_array: bool
    state: str | None
    sub_state: str | None
    exit_status: int | None
    owner: str | None
    job_queue: str | None
    account: str | None
    project: str | None
    qos: str | None
    name: str | None
    reservation: str | None
    array_job_id: str | None
    array_task: int | None
    submission_time: float | None
    #: When the daemon learnt of the end, and the end by the scheduler's record.
    ended_at: float | None
    finish_time: float | None
    #: On the first row: the first dispatch, and the wait until then.
    placed: float | None
    wait: float | None
    #: On the last row: how many jobs ended. An array counts its cancelled tasks that had no job.
    ends: int
    queue: str | None

    attempt: int | None = None
    start: float | None = None
    finish: float | None = None
    #: If False, `finish` is only an upper bound.
    timed: bool = False
    #: When `cpu_time` was measured.
    measured: float | None = None
    #: The attempt's last size. Null if its slots were unknown at any time.
    slots: int | None = None
    #: The slots that the job could have kept busy.
    usable: float | None = None
    hosts: int | None = None
    gpus: float | None = None
    #: The JSON of a list of `Rates`; null if `slots`, `usable` and `gpus` held throughout.
    rates: str | None = None
    #: Null after a resize, since earlier sizes' are not kept.
    billing: float | None = None
    memory: float | None = None
    idle_gpu_time: float | None = None
    cpu_time: float | None = None
    normalized_cpu_time: float | None = None
    cpu_is_exact: bool = False
    #: Set if the job's series shows when this attempt used its CPU time.
    series_start: float | None = None
    series_step: float | None = None
    #: The hosts' samples cover the whole attempt, so it has a peak of virtual memory.
    watched: bool = False
    #: The least explicit `Origin` of the time and the memory set aside.
    origin: str | None = None
    #: The last attempt of a batch job that ended well.
    succeeded: bool = False
    killed: bool = False
    wallclock_asked: float | None = None
    cpu_asked: float | None = None
    memory_asked: float | None = None
    virtual_asked: float | None = None
    #: The attempt's use, or the limit that killed it. Infinite if that limit is unknown.
    wallclock_need: float | None = None
    cpu_need: float | None = None
    memory_need: float | None = None
    virtual_need: float | None = None
    peak_memory: int | None = None
    peak_is_exact: bool = False
    #: An upper bound on the peak memory.
    memory_ceiling: int | None = None
    #: The JSON of the job's own `DirectiveForm`s, if it has any.
    directives: str | None = None
    #: A step had a memory limit of its own.
    step_limited: bool = False
    placements: Sequence[Placement] = ()


#: The columns of the four limits, in the order of `Limits`.
ASKED = ("wallclock_asked", "cpu_asked", "memory_asked", "virtual_asked")
NEEDS = ("wallclock_need", "cpu_need", "memory_need", "virtual_need")

_dump = msgspec.json.Encoder().encode
_NO_LIMITS = Limits()


def job_rows(job: Job, usage: UsageTotals | None, now: float) -> list[Row]:
    """`usage` is None for a job that has not started."""
    report = job.report
    if report is None or job.state is None:
        return []
    infos = attempt_infos(job, usage) if usage else []
    uses = list(attempt_uses(job, usage, infos, now)) if usage else []
    end, queue, wait = job.end, job.queue_name, wait_of(job)
    sub_state = sub_state_of(job, infos[-1] if infos and job.current_attempt else None)
    ended_at, finish_time, ends = job.ended_at, end.finish_time if end else None, int(bool(end))
    if job.array:
        ends, sub_state = dropped(job), SubState.CANCELLED
        if job.emptied:
            ended_at, finish_time = closed_at(job), job.array.finish_time
    shared = (
        *(job.number, job.first_seen, job.job_id, not job.emptied, job.is_scheduled),
        *(report.array_remainder, job.state, sub_state, end.exit_status if end else None),
        *(report.job_owner, queue, *job.labels, report.job_name, report.reservation_id),
        *(report.array_job_id, report.array_task_id, job.submission_time, ended_at, finish_time),
    )
    started = (None, None) if wait is None else ((job.submission_time or 0) + wait, wait)
    rows = [
        Row._make(
            (
                *shared,
                *(started if use is uses[0] else (None, None)),
                ends if use is uses[-1] else 0,
                use.attempt.queue_name or report.queue_name,
                *_attempt(job, use, usage, now),
            )
        )
        for use in uses
        if usage
    ]
    if not rows:
        fields: tuple[Any, ...] = (*shared, *started, ends, queue)
        rows.append(Row(*fields))
    if len(infos) > len(uses) and (time := _undated_run(job, uses)) is not None:
        # It has no number and no length, but it makes the sums at that time floors.
        fields = (*shared, None, None, 0, queue, None, time, time, False, time)
        rows.append(Row(*fields)._replace(placements=[Placement(None, 1.0, None)]))
    return rows


def _undated_run(job: Job, uses: list[AttemptUse]) -> float | None:
    """When an attempt was over at the latest, if its record says that it ran but not when."""
    dated = {use.number: use.start for use in uses}
    for number, attempt in enumerate(job.attempts, 1):
        if attempt.end and number not in dated and attempt.cause != SubState.START_FAILED:
            return next((start for n, start in dated.items() if n > number), job.ended_at)
    return None


def _attempt(job: Job, use: AttemptUse, usage: UsageTotals, now: float) -> tuple[object, ...]:
    """The fields of `Row` from `attempt` on."""
    assert job.report
    attempt, fatal = use.attempt, _fatal_limits(use, usage)
    limits, steps = attempt.enforced or _NO_LIMITS, usage.attempts[use.number - 1].step_records
    last, resized = use.number == len(job.attempts), bool(attempt.earlier_sizes)
    sizes = [stretch.slots for stretch in use.stretches] or [None]
    slots, (first, *later) = None if None in sizes else sizes[-1], use.rates
    gpus = [stretch.gpus for stretch in use.stretches]
    fresh = not (usage.partial or usage.unconfirmed or usage.stale)
    watched = last and fresh and usage.coverage.covers(use.start, use.finish or now)
    series = job.series if shows_cpu_time(job.series, use.number, use.cpu_time) else None
    sized, memory = use.length_is_known and not resized, use.memory_asked
    return (
        *(
            use.number,
            use.start,
            use.finish,
            use.length_is_known,
            use.measured,
            slots,
            first.usable,
        ),
        len({share.machine_name for share in attempt.all_machines}),
        None if None in gpus else max([0, *filter(None, gpus)]),
        _dump(use.rates).decode() if later or first.slots != slots else None,
        *((attempt.billing, memory) if sized else (None, None)),
        *(use.idle_gpu_time, use.cpu_time, use.normalized_cpu_time, use.cpu_is_exact),
        *((series.start, series.step) if series else (None, None)),
        bool(watched and usage.peak_memory),
        least_declared(attempt.origins),
        job.is_scheduled and last and job.state is JobState.DONE and not fatal,
        bool(fatal),
        *(use.wallclock_asked, limits.cpu_limit, memory, limits.virtual_memory_limit),
        *_needs(use, usage, fatal, watched=watched),
        *(use.peak.held, use.peak_is_exact and not resized, use.peak.ceiling),
        _dump(job.report.directives).decode() if job.report.directives else None,
        any(_step_limits(use, usage)) or any(step.facts.own_memory for step in steps),
        _placements(job, use, usage, now),
    )


def _placements(job: Job, use: AttemptUse, usage: UsageTotals, now: float) -> list[Placement]:
    """A host whose slots are not known has no part; that goes to the null machine."""
    stretches, tasks = use.stretches, usage.attempts[use.number - 1].tasks
    shares = stretches[0].machines if len(stretches) == 1 else []
    if len(shares) == 1 and (shares[0].slots or 1) == (stretches[0].slots or 1):
        return [Placement(shares[0].machine_name, 1.0, 1.0)]
    # Resized attempts weigh each size by its length.
    held: dict[str | None, float | None] = {}
    total = 0.0
    for stretch in stretches:
        weight = max(1e-9, (stretch.finish or now) - stretch.start) if stretches[1:] else 1.0
        total += weight * (stretch.slots or 0)
        for share in stretch.machines:
            known = held.get(share.machine_name, 0.0)
            part = None if known is None or share.slots is None else known + weight * share.slots
            held[share.machine_name] = part if stretch.slots else None
    if not stretches:
        held = dict.fromkeys(task.machine_name for task in tasks)
    placed = sum(filter(None, held.values()))
    total = max(total, placed)
    if placed < total * (1 - 1e-9) or not total:
        held[None] = total - placed if total else 1.0
    used: dict[str, float] = {}
    for task in tasks:
        host = short_name(task.machine_name)
        used[host] = used.get(host, 0.0) + (task.cpu_time or 0.0)
    own = [used.pop(short_name(name), 0.0) if name else 0.0 for name in held]
    shown = sum(own) if sum(own) >= _ROUNDING * (use.cpu_time or 0) else 0.0
    return [
        Placement(name, part and part / (total or 1), cpu / shown if shown else None)
        for (name, part), cpu in zip(held.items(), own, strict=True)
    ]


def _fatal_limits(use: AttemptUse, usage: UsageTotals) -> set[str]:
    """The limits that may have killed the attempt."""
    end = use.attempt.end.end if use.attempt.end else None
    if end and end.cause == SubState.LIMIT:
        return set(_KILLS.values())
    found = {_KILLS[end.cause]} if end and end.cause in _KILLS else set()
    own = usage.attempts[use.number - 1]
    if any(part.oom_kills for part in (*own.tasks, *(step.usage for step in own.step_records))):
        found.add("memory_limit")
    return found


def _step_limits(use: AttemptUse, usage: UsageTotals) -> list[TaskUsage]:
    """The tasks with a lower memory limit than their job's. Only for a job on one host."""
    attempt, tasks = use.attempt, usage.attempts[use.number - 1].tasks
    return with_own_limits(attempt, tasks) if tasks and len(attempt.all_machines) == 1 else []


def _needs(
    use: AttemptUse, usage: UsageTotals, fatal: set[str], *, watched: bool
) -> tuple[float | None, float | None, float | None, float | None]:
    def need(name: str, used: float | None) -> float | None:
        if name not in fatal:
            return used
        limit = getattr(use.attempt.enforced or _NO_LIMITS, name)
        if name == "memory_limit":
            met = [task.memory_limit for task in _step_limits(use, usage) if task.oom_kills]
            limit = known_max(*met) or limit
        # The time of a kill reveals a time limit, but no sample reveals a memory limit.
        unknown = limit is None and "memory" in name and len(fatal) == 1
        return math.inf if unknown else known_max(used, limit)

    virtual = sum(record.peak_virtual for record in usage.coverage.records if watched) or None
    memory = need("memory_limit", use.peak.held), need("virtual_memory_limit", virtual)
    return need("wallclock_limit", use.wallclock_used), need("cpu_limit", use.cpu_time), *memory
