"""Compares what each attempt used with what was set aside for it."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from drmon_daemon.state.bounds import MAX_SECONDS
from drmon_daemon.state.figures import stretches
from drmon_daemon.state.figures.coverage import LEAST_COVERAGE
from drmon_daemon.state.figures.peaks import Peak, is_exact
from drmon_daemon.state.figures.stretches import Rates, charged
from drmon_daemon.state.figures.totals import UsageTotals
from drmon_daemon.state.model import Attempt, Job, short_name
from drmon_schemas.enums import Origin, SubState, Total
from drmon_schemas.jobs import AttemptInfo, Efficiency, Origins, Stretch
from drmon_schemas.resources import Limits

#: Schedulers give times in whole seconds, too coarse to divide by below this.
SHORTEST_RUN = 10.0
_BY_DEFAULT_FIRST = (Origin.INHERITED, Origin.EQUALS_DEFAULT, Origin.DECLARED)


class AttemptUse(Struct, gc=False):
    number: int
    attempt: Attempt
    start: float
    #: None while the attempt is running.
    finish: float | None
    #: When `cpu_time` was measured.
    measured: float
    stretches: list[Stretch]
    rates: list[Rates]
    cpu_time: float | None
    normalized_cpu_time: float | None
    cpu_is_exact: bool
    peak: Peak
    #: If False, `finish` is only an upper bound, and the slots and GPUs count as unknown.
    length_is_known: bool = True

    @property
    def wallclock_used(self) -> float | None:
        if not self.length_is_known:
            return None
        stop = self.finish or self.measured
        return max(0.0, stop - self.start - stretches.time_off_limit(self.attempt, stop))

    @property
    def peak_is_exact(self) -> bool:
        return is_exact(self.peak.held, [self.peak])

    @property
    def wallclock_asked(self) -> float | None:
        limits = self.attempt.enforced
        return self.attempt.planned_duration or (limits.wallclock_limit if limits else None)

    @property
    def idle_gpu_time(self) -> float | None:
        attempt = self.attempt
        least = LEAST_COVERAGE * (charged(self.rates, "gpus", self.measured) or 0)
        return attempt.idle_gpu_time if attempt.watched_gpu_time >= least > 0 else None

    @property
    def memory_asked(self) -> int | None:
        return memory_asked(self.attempt.planned_memory, self.attempt.enforced)


def memory_asked(planned: int | None, enforced: Limits | None) -> int | None:
    return planned or (enforced.memory_limit if enforced else None)


def least_declared(origins: Origins | None) -> Origin | None:
    """The least explicit origin of the time and the memory set aside; None if both are unknown."""
    if origins is None:
        return None
    both = (
        origins.planned_duration or origins.wallclock_limit,
        origins.planned_memory or origins.memory_limit,
    )
    return next((origin for origin in _BY_DEFAULT_FIRST if origin in both), None)


def attempt_uses(
    job: Job, usage: UsageTotals, attempts: list[AttemptInfo], now: float
) -> Iterator[AttemptUse]:
    if not attempts:
        yield from _unscheduled(job, usage)
    for index, (attempt, info) in enumerate(zip(job.attempts, attempts, strict=True)):
        if info.cause == SubState.START_FAILED or not (times := stretches.span(job, index, info)):
            continue
        start, finish = times
        through = usage.sampled_through if info is attempts[-1] and not finish else None
        cpu_time = info.cpu_time
        if cpu_time is None and usage.cpu_time == 0:
            cpu_time = 0.0
        totals, own = usage.attempts[index], stretches.stretches(attempt, start, finish, now)
        if not attempt.earlier_sizes and info.allocated_machines != attempt.machines:
            own = [replace(stretch, machines=info.allocated_machines) for stretch in own]
        if not (timed := stretches.length_is_known(job, index, info.finish_time)):
            own = [Stretch(start=start, finish=finish, gpus=0 if attempt.gpus == 0 else None)]
        exact = Total.CPU_TIME not in totals.sums.floors and not usage.unconfirmed
        yield AttemptUse(
            number=index + 1,
            attempt=attempt,
            start=start,
            finish=finish,
            measured=finish or max(start, now if through is None else through),
            stretches=own,
            rates=stretches.rates(attempt, own, now),
            cpu_time=cpu_time,
            normalized_cpu_time=_normalized(attempt, index, usage, cpu_time),
            cpu_is_exact=cpu_time is not None and exact,
            peak=totals.peak,
            length_is_known=timed,
        )


def _unscheduled(job: Job, usage: UsageTotals) -> Iterator[AttemptUse]:
    """The use of a job that is known only from usage. It has CPU time but no slots."""
    if job.agent is None and (records := job.task_records.values()):
        start = min(record.began for record in records)
        seen = max(start, *(record.seen for record in records))
        finish = None if job.holds_slots else seen
        unknown, peak = [Rates(start, finish, None, None, 0, 1)], Peak(usage.peak_memory, None)
        yield AttemptUse(
            1, Attempt(), start, finish, seen, [], unknown, usage.cpu_time, None, False, peak
        )


def _normalized(
    attempt: Attempt, index: int, usage: UsageTotals, cpu_time: float | None
) -> float | None:
    if cpu_time is None or not attempt.ratings:
        return None
    if len(ratings := set(attempt.ratings.values())) == 1:
        return min(cpu_time * ratings.pop(), MAX_SECONDS)
    parts = [
        (task.cpu_time or 0.0, attempt.ratings.get(short_name(task.machine_name)))
        for task in usage.attempts[index].tasks
    ]
    placed = sum(seconds for seconds, rating in parts if rating)
    # An accounting record may have CPU time that no rated host accounts for.
    if not placed or placed < 0.98 * cpu_time:
        return None
    weighted = sum(seconds * rating for seconds, rating in parts if rating)
    return min(weighted * cpu_time / placed, MAX_SECONDS)


def normalized_total(own: list[AttemptUse], usage: UsageTotals) -> float | None:
    parts = [use.normalized_cpu_time for use in own if use.normalized_cpu_time is not None]
    whole = parts and len(parts) == sum(each.sums.cpu_time is not None for each in usage.attempts)
    return min(sum(parts), MAX_SECONDS) if whole else None


def efficiency(job: Job, use: AttemptUse) -> Efficiency:
    cpu = memory = wallclock = None
    usable = charged(use.rates, "usable", use.measured) if use.cpu_is_exact else None
    if usable and (charged(use.rates, "awake", use.measured) or 0) >= SHORTEST_RUN:
        cpu = round((use.cpu_time or 0) / usable, 4)
    if use.peak.held and use.peak_is_exact and (bytes_asked := use.memory_asked):
        # The memory set aside before a resize is not kept, so a resized attempt has no ratio.
        memory = None if use.attempt.earlier_sizes else round(use.peak.held / bytes_asked, 6)
    if job.end and use.attempt.end and (time_asked := use.wallclock_asked):
        used = use.wallclock_used
        wallclock = None if used is None else round(used / max(1.0, time_asked), 6)
    return Efficiency(cpu=cpu, memory=memory, wallclock=wallclock)
