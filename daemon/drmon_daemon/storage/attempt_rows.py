"""One row of the table `spells` for each attempt, so that a report need not read the jobs."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from drmon_daemon.state.bounds import known_max
from drmon_daemon.state.figures.attempt_use import AttemptUse, attempt_uses, least_declared
from drmon_daemon.state.figures.stretches import Rates, charged
from drmon_daemon.state.figures.totals import UsageTotals
from drmon_daemon.state.model import Job
from drmon_daemon.state.views.job import attempt_infos
from drmon_schemas.enums import JobState, Origin, SubState
from drmon_schemas.jobs import Origins, TaskUsage
from drmon_schemas.resources import Limits

_KILLS = {
    SubState.WALLCLOCK_LIMIT: "wallclock_limit",
    SubState.CPU_LIMIT: "cpu_limit",
    SubState.MEMORY_LIMIT: "memory_limit",
    SubState.VIRTUAL_MEMORY_LIMIT: "virtual_memory_limit",
}
#: A cgroup's limit is in whole pages, so a step's limit within this ratio is the job's own.
_ROUNDING = 0.99


class AttemptRow(NamedTuple):
    """The field names are the stored column names."""

    number: int
    attempt: int
    owner: str | None
    queue: str | None
    project: str | None
    account: str | None
    name: str | None
    reservation: str | None
    start: float
    finish: float | None
    measured: float
    #: The attempt's last size. Null if its slots were unknown at any time.
    slots: int | None
    hosts: int
    gpus: float | None
    idle_gpu_time: float | None
    cpu_time: float | None
    normalized_cpu_time: float | None
    cpu_is_whole: bool
    #: The hosts' samples cover the whole attempt, so it has a peak of virtual memory.
    watched: bool
    #: Both are null if neither the wallclock nor the memory request has a known origin.
    inherited: bool | None
    equals_default: bool | None
    #: The last attempt of a batch job that ended well.
    succeeded: bool
    killed: bool
    wallclock_asked: float | None
    cpu_asked: float | None
    memory_asked: float | None
    virtual_asked: float | None
    #: The attempt's use, or the limit that killed it. Infinite if that limit is unknown.
    wallclock_need: float | None
    cpu_need: float | None
    memory_need: float | None
    virtual_need: float | None
    #: A JSON list of `Rates`; null if `slots` and `gpus` were held and usable throughout.
    rates: bytes | None
    #: Null in rows of format 1, whose peaks had no bounds.
    peak_is_exact: bool | None
    #: An upper bound on the peak memory.
    memory_ceiling: int | None
    #: The JSON of the job's own `DirectiveForm`s, if it has any.
    directives: bytes | None
    #: A step had a memory limit of its own.
    step_limited: bool | None


_dump = msgspec.json.Encoder().encode
_load_rates = msgspec.json.Decoder(list[Rates]).decode


def charged_in(rates: bytes, name: str, since: float, until: float) -> float | None:
    """The SQL function `charged`, of a row's `rates`."""
    return charged(_load_rates(rates), name, until, since)


def attempt_rows(job: Job, usage: UsageTotals, now: float) -> Iterator[AttemptRow]:
    report = job.report
    if report is None:
        return
    template = report.current or job.submitted
    for use in attempt_uses(job, usage, attempt_infos(job, usage), now):
        attempt, fatal = use.attempt, _fatal_limits(use, usage)
        limits, steps = attempt.enforced or Limits(), usage.attempts[use.number - 1].step_records
        last = use.number == len(job.attempts)
        sizes = [stretch.slots for stretch in use.stretches] or [None]
        slots, (first, *later) = None if None in sizes else sizes[-1], use.rates
        plain = not later and first.slots == first.usable == slots
        gpus = [stretch.gpus for stretch in use.stretches]
        fresh = not (usage.partial or usage.unconfirmed or usage.stale)
        watched = last and fresh and usage.coverage.covers(use.start, use.finish or now)
        yield AttemptRow(
            job.number,
            use.number,
            report.job_owner,
            attempt.queue_name or report.queue_name,
            template.project if template else None,
            template.accounting_id if template else None,
            report.job_name,
            report.reservation_id,
            use.start,
            use.finish,
            use.measured,
            slots,
            len({share.machine_name for share in attempt.all_machines}),
            None if None in gpus else known_max(0, *gpus),
            use.idle_gpu_time,
            use.cpu_time,
            use.normalized_cpu_time,
            use.cpu_is_exact,
            bool(watched and usage.peak_memory),
            *_on_defaults(attempt.origins),
            job.is_scheduled and last and job.state is JobState.DONE and not fatal,
            bool(fatal),
            use.wallclock_asked,
            limits.cpu_limit,
            use.memory_asked,
            limits.virtual_memory_limit,
            *_needs(use, usage, fatal, watched=watched),
            None if plain else _dump(use.rates),
            use.peak_is_exact and not attempt.earlier_sizes,
            use.peak.ceiling,
            _dump(report.directives) if report.directives else None,
            any(_step_limits(use, usage)) or any(step.facts.own_memory for step in steps),
        )


def _on_defaults(origins: Origins | None) -> tuple[bool | None, bool | None]:
    if (origin := least_declared(origins)) is None:
        return None, None
    return origin is Origin.INHERITED, origin is Origin.EQUALS_DEFAULT


def _fatal_limits(use: AttemptUse, usage: UsageTotals) -> set[str]:
    """The limits that may have killed the attempt."""
    end = use.attempt.end.end if use.attempt.end else None
    if end and end.cause == SubState.LIMIT:
        return set(_KILLS.values())
    found = {name for cause, name in _KILLS.items() if end and end.cause == cause}
    own = usage.attempts[use.number - 1]
    if any(part.oom_kills for part in (*own.tasks, *(step.usage for step in own.step_records))):
        found.add("memory_limit")
    return found


def _step_limits(use: AttemptUse, usage: UsageTotals) -> Iterator[TaskUsage]:
    """The tasks with a lower memory limit than their job's. Only for a job on one host."""
    attempt = use.attempt
    limit = attempt.enforced.memory_limit if attempt.enforced else None
    if limit and len(attempt.all_machines) == 1:
        for task in usage.attempts[use.number - 1].tasks:
            own = task.step_id and task.memory_limit
            if own and own < _ROUNDING * limit:
                yield task


def _needs(
    use: AttemptUse, usage: UsageTotals, fatal: set[str], *, watched: bool
) -> tuple[float | None, float | None, float | None, float | None]:
    def need(name: str, used: float | None) -> float | None:
        if name not in fatal:
            return used
        limit = getattr(use.attempt.enforced or Limits(), name)
        if name == "memory_limit":
            met = [task.memory_limit for task in _step_limits(use, usage) if task.oom_kills]
            limit = known_max(*met) or limit
        # The time of a kill reveals a time limit, but no sample reveals a memory limit.
        unknown = limit is None and "memory" in name and len(fatal) == 1
        return math.inf if unknown else known_max(used, limit)

    virtual = sum(record.peak_virtual for record in usage.coverage.records if watched) or None
    memory = need("memory_limit", use.peak.held), need("virtual_memory_limit", virtual)
    return need("wallclock_limit", use.wallclock_used), need("cpu_limit", use.cpu_time), *memory
