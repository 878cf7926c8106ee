"""Adds up a job's usage so that nothing is counted twice.

An attempt's total is the largest of three figures: its end record, the sum of its tasks and the
sum of its steps' records. The job's total is the sum over its attempts.
"""

import math
from itertools import chain

from msgspec import Struct

from drmon_daemon.state.bounds import known_max, known_sum, rounded, total_seconds
from drmon_daemon.state.figures import floors
from drmon_daemon.state.figures.coverage import SampleCoverage
from drmon_daemon.state.figures.matching import MatchedAttempt, Matching, StepRecord
from drmon_daemon.state.figures.merging import Outages, is_unconfirmed, live_tasks
from drmon_daemon.state.figures.peaks import Peak, bounded_peak, hosts_ceiling, recorded_peak
from drmon_daemon.state.model import Attempt, Job, Source, TaskRecord, short_name
from drmon_schemas.base import MAX_COUNT
from drmon_schemas.enums import Role, Scope, SubState, Total
from drmon_schemas.jobs import ACCOUNTING_SOURCE, SCHEDULER_SOURCE, TaskUsage

#: The sums that accounting records have.
_RECORDED = (Total.CPU_TIME, Total.READ_BYTES, Total.WRITTEN_BYTES)
#: A step that starts within this many seconds of its attempt leaves no time for an earlier step.
_PROMPTLY = 5.0
#: The CPU time that a scheduler may record for starting a step that runs nothing.
_UNNOTICED_CPU_TIME = 0.1
#: Slurm's extern step spans all of a job's hosts, even if no process of the job joins it.
_EXTERN = "extern"


class Sums(Struct, gc=False):
    """Each sum is None if none of its parts is known."""

    cpu_time: float | None
    read_bytes: int | None
    written_bytes: int | None
    oom_kills: int | None
    throttled_time: float | None
    #: The sums that are unknown or only lower bounds.
    floors: set[str]
    #: Accounting records stand in for the tasks' own figures.
    by_record: bool = False


class AttemptTotals(Struct, gc=False):
    #: Each task once, merged from all its sources. Their `attempt` field is not filled in.
    tasks: list[TaskUsage]
    live: list[TaskUsage]
    step_records: list[StepRecord]
    sums: Sums
    peak: Peak
    #: Host agents sampled all of the attempt's hosts, for all of its time.
    hosts_saw_all: bool
    unseen_machines: list[str]
    partial: bool
    sampled: bool
    unconfirmed: bool
    stale: bool


class UsageTotals(Struct, gc=False):
    attempts: list[AttemptTotals]
    #: The tasks of all attempts, and those of them that are running.
    tasks: list[TaskUsage]
    live: list[TaskUsage]
    step_records: list[StepRecord]
    cpu_time: float | None
    read_bytes: int | None
    written_bytes: int | None
    peak_memory: int | None
    unseen_machines: list[str]
    #: The totals lack a host, or some other part of the job.
    partial: bool
    #: An ended attempt's totals rest on its last samples.
    sampled: bool
    #: The totals include saved figures, which may be lower than those shown before a restart.
    unconfirmed: bool
    #: A running task's figures are out of date.
    stale: bool
    coverage: SampleCoverage
    #: See `SampleCoverage.through`.
    sampled_through: float | None


def sums_of(tasks: list[TaskUsage]) -> Sums:
    # Spelt out, because every scrape comes here and `getattr` is slower.
    cpu = [task.cpu_time for task in tasks if task.cpu_time is not None]
    read = [task.read_bytes for task in tasks if task.read_bytes is not None]
    written = [task.written_bytes for task in tasks if task.written_bytes is not None]
    kills = [task.oom_kills for task in tasks if task.oom_kills is not None]
    throttled = [task.throttled_time for task in tasks if task.throttled_time is not None]
    short = set().union(*{floors.marks(t) if t.floors is None else t.floors for t in tasks})
    short.discard(Total.PEAK_MEMORY)
    counts = len(cpu), len(read), len(written), len(kills), len(throttled)
    for total, known in zip(floors.SUMS, counts, strict=True):
        if known < len(tasks):
            short.add(total)
    return Sums(
        rounded(sum(cpu)) if cpu else None,
        min(sum(read), MAX_COUNT) if read else None,
        min(sum(written), MAX_COUNT) if written else None,
        min(sum(kills), MAX_COUNT) if kills else None,
        rounded(sum(throttled)) if throttled else None,
        short,
    )


def add_up(job: Job, matching: Matching, outages: Outages) -> UsageTotals:
    attempts = [_attempt_totals(job, matched, matching, outages) for matched in matching.attempts]
    tasks: list[TaskUsage] = []
    live: list[TaskUsage] = []
    steps: list[StepRecord] = []
    unseen: list[str] = []
    partial, sampled, unconfirmed, stale = job.overflowed, False, False, False
    for each in attempts:
        tasks += each.tasks
        live += each.live
        steps += each.step_records
        unseen += each.unseen_machines
        partial |= each.partial
        sampled |= each.sampled
        unconfirmed |= each.unconfirmed
        stale |= each.stale
    cpu_time = total_seconds([each.sums.cpu_time for each in attempts])
    seen_idle = 0.0 if job.idle_machines and job.attempts and not partial else None
    return UsageTotals(
        attempts,
        tasks,
        live,
        steps,
        cpu_time=known_max(job.cpu_floor, cpu_time, seen_idle),
        read_bytes=_io(attempts, tasks, Total.READ_BYTES),
        written_bytes=_io(attempts, tasks, Total.WRITTEN_BYTES),
        peak_memory=known_max(job.peak_memory, *[each.peak.held for each in attempts]),
        unseen_machines=list(dict.fromkeys(unseen)),
        partial=partial,
        sampled=sampled,
        unconfirmed=unconfirmed,
        stale=stale,
        coverage=matching.coverage,
        sampled_through=matching.coverage.through(),
    )


def _attempt_totals(
    job: Job, matched: MatchedAttempt, matching: Matching, outages: Outages
) -> AttemptTotals:
    attempt, summary = matched.attempt, matched.summary
    live = live_tasks(matched.live, outages)
    stale = [matched.live[place] for place, task in enumerate(live) if task.stale]
    tasks = matched.all_tasks(live)
    sums = sums_of(tasks)
    unseen = _unseen(job, matched, tasks, sums)
    watched = matched.misses_are_covered and _hosts_saw_all(job, matched, tasks)
    if not (watched or (unseen == [] and _lists_every_task(job, matched))):
        sums.floors = set(floors.SUMS)
    if summary or matched.step_records:
        _raise_to_records(sums, matched)
    partial = unseen != [] or (attempt.records_lost and not _accounted(attempt))
    unconfirmed = bool(stale) and any(is_unconfirmed(records, outages) for records in stale)
    sampled = False
    if not (summary and floors.states_exactly(summary, Total.CPU_TIME, None)):
        for task, records in matched.ended_short:
            sampled |= not matched.running and task.cpu_time is not None
            partial |= _ended_while_agent_was_down(records)
            unconfirmed |= outages.warming and not all(record.confirmed for record in records)
    partial |= not (matched.running or sampled) and Total.CPU_TIME in sums.floors
    ceiling = None
    if watched and matched.can_have_ceiling:
        over = set(map(id, chain(*stale, *matched.ended_unfinished)))
        ceiling = hosts_ceiling(matched.by_host, over)
    # The sum of sampled memory spans all attempts, so it is an attempt's only if there is one.
    sampled_peak = job.peak_memory if len(matching.attempts) == 1 else None
    return AttemptTotals(
        tasks,
        live,
        matched.step_records,
        sums,
        _peak(matched, sampled_peak, ceiling),
        watched,
        unseen or [],
        partial,
        sampled,
        unconfirmed,
        bool(stale),
    )


def _ended_while_agent_was_down(records: list[TaskRecord]) -> bool:
    """Whether a task's last figures may be hours old, with no accounting record to mend them."""
    accounted = any(r.source is Source.ACCOUNTING and r.usage.cpu_time is not None for r in records)
    return not accounted and any(record.usage.stale for record in records)


def _io(attempts: list[AttemptTotals], tasks: list[TaskUsage], total: Total) -> int | None:
    """None if a host measured its tasks but not their I/O, which `partial` would not show."""
    name = floors.FIELDS[total]
    figure: int | None = known_sum([getattr(each.sums, name) for each in attempts])
    if figure is None or not [each for each in attempts if total in each.sums.floors]:
        return figure
    measured = [task for task in tasks if task.cpu_time is not None]
    with_io = {task.machine_name for task in measured if getattr(task, name) is not None}
    recorded: list[object] = [each.sums for each in attempts if each.sums.by_record]
    recorded += [task for task in tasks if task.source == ACCOUNTING_SOURCE]
    mended = any(getattr(part, name) is not None for part in recorded)
    return figure if mended or with_io >= {task.machine_name for task in measured} else None


def _peak(matched: MatchedAttempt, sampled: int | None, ceiling: int | None) -> Peak:
    seen = -1 if sampled is None else sampled
    for records in matched.by_host.values():
        for record in records:
            usage = record.usage
            if usage.peak_memory is not None and usage.peak_memory > seen:
                seen = usage.peak_memory
            if usage.job_peak_memory is not None and usage.job_peak_memory > seen:
                seen = usage.job_peak_memory
    recorded = matched.summary.peak_memory if matched.summary else None
    for step in matched.step_records:
        recorded = known_max(recorded, step.usage.peak_memory)
    for records in matched.from_scheduler:
        peaks = [recorded_peak(r, records) for r in records if r.source is not Source.HOST]
        recorded = known_max(recorded, *peaks)
    return bounded_peak(None if seen < 0 else seen, recorded, ceiling)


def _hosts_saw_all(job: Job, matched: MatchedAttempt, tasks: list[TaskUsage]) -> bool:
    """Whether host agents watched every host of the attempt from its start to its end."""
    attempt, by_host, steps = matched.attempt, matched.by_host, matched.step_records
    if job.overflowed or attempt.records_lost:
        return False
    if attempt.cause == SubState.START_FAILED:
        return True
    if not (attempt.machines or by_host):
        return False
    if matched.unsampled_hosts and not _are_explained(job, matched):
        return False
    # Only a task that has run all along keeps the job's counters while the agent is down.
    early = (attempt.started or attempt.dispatch_time or 0) + _PROMPTLY
    for host, since in attempt.watched_from.items():
        if not any(
            r.usage.role is Role.MASTER
            or (r.began <= early and (r.usage.finish_time or math.inf) + r.offset >= since)
            for r in by_host.get(host, ())
        ):
            return False
    return not (steps and _lack_steps(tasks, [step.usage for step in steps]))


def _are_explained(job: Job, matched: MatchedAttempt) -> bool:
    """Whether each host with no sampled task was idle, or is the master under another name."""
    attempt = matched.attempt
    # A host that calls the job idle may have looked only before or after a short task.
    busy = [s for s in matched.step_records if s.usage.cpu_time != 0 and s.usage.step_id != _EXTERN]
    used = {short_name(name) for step in busy for name in step.facts.machines}
    master = {short_name(share.machine_name) for share in attempt.machines[:1]}
    if attempt.end or attempt.left or not job.holds_slots:
        used |= master
    explained = job.idle_machines - used
    if any(r.usage.role is Role.MASTER for records in matched.by_host.values() for r in records):
        explained |= master
    return matched.unsampled_hosts <= explained


def _unseen(
    job: Job, matched: MatchedAttempt, tasks: list[TaskUsage], sums: Sums
) -> list[str] | None:
    """The attempt's hosts that its total lacks, or None if even its hosts are unknown."""
    attempt, summary, end = matched.attempt, matched.summary, matched.attempt.end
    whole = end and end.scope is Scope.ATTEMPT and _accounted(attempt)
    if whole or (end and attempt.cause == SubState.START_FAILED):
        return []
    doubts = end or matched.unsampled_hosts or matched.from_scheduler
    if tasks and not doubts and Total.CPU_TIME not in sums.floors:
        return []
    parts = [*tasks, summary] if summary else tasks
    seen = set(map(short_name, {part.machine_name for part in parts if part.cpu_time is not None}))
    if not attempt.machines:
        return [] if seen else None
    if any(part.role is Role.MASTER and part.cpu_time is not None for part in parts):
        seen.add(short_name(attempt.machines[0].machine_name))
    if job.idle_machines:
        # An idle host counts as measured only if it has no task that went unmeasured.
        seen |= job.idle_machines - {short_name(task.machine_name) for task in tasks}
    if end and not (summary and summary.cpu_time is not None):
        # A scheduler's last sample may be minutes old, and no end record has made up for that.
        seen -= {short_name(t.machine_name) for t in tasks if t.source == SCHEDULER_SOURCE}
    return [s.machine_name for s in attempt.all_machines if short_name(s.machine_name) not in seen]


def _lack_steps(tasks: list[TaskUsage], steps: list[TaskUsage]) -> bool:
    """Whether steps' records show CPU time that hosts have charged to no task."""
    total, named = sums_of(tasks).cpu_time or 0, {task.step_id for task in tasks}
    unseen = total_seconds(step.cpu_time for step in steps if step.step_id not in named) or 0
    moved = known_sum(task.unattributed_cpu_time for task in tasks) or 0
    if any(named) and unseen - moved > max(_UNNOTICED_CPU_TIME, floors.TOLERANCE * total):
        return True
    return floors.exceeds(Total.CPU_TIME, sums_of(steps).cpu_time, total)


def _lists_every_task(job: Job, matched: MatchedAttempt) -> bool:
    """Where each task has its own accounting record, the end record shows that none is missing."""
    attempt = matched.attempt
    if attempt.end is None or attempt.end.scope is Scope.ATTEMPT or matched.summary:
        return False
    return not job.overflowed and (not attempt.records_lost or _accounted(attempt))


def _accounted(attempt: Attempt) -> bool:
    """Whether the attempt's end record covers all of its tasks."""
    end = attempt.end
    if end is None or end.cpu_time is None or Total.CPU_TIME in end.floors:
        return False
    return end.scope is Scope.ATTEMPT or (end.scope is Scope.TASK and attempt.slots == 1)


def _raise_to_records(sums: Sums, matched: MatchedAttempt) -> None:
    """Raise the tasks' sums to those of the steps' records and of the end record.

    Steps' records are compared with the tasks only in total, since a host may charge one step's
    usage to another step's task.
    """
    summary, steps = matched.summary, [step.usage for step in matched.step_records]
    records = [sums_of(own) for own in (steps, [summary] if summary else []) if own]
    for total in _RECORDED:
        own = getattr(sums, name := floors.FIELDS[total])
        best = known_max(own, *[getattr(record, name) for record in records])
        setattr(sums, name, best)
        sums.by_record |= summary is not None or best != own
        if summary and floors.states_exactly(summary, total, best):
            sums.floors.discard(total)
        elif floors.exceeds(total, best, own):
            sums.floors.add(total)
