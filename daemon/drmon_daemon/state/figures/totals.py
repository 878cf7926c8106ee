"""Adds up a job's usage so that nothing is counted twice.

An attempt's total is the largest of three figures: its end record, the sum of its tasks and the
sum of its steps' records. The job's total is the sum over its attempts.
"""

import math
from itertools import chain
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from drmon_daemon.state.bounds import known_max, known_sum, total_seconds
from drmon_daemon.state.figures import floors
from drmon_daemon.state.figures.coverage import SampleCoverage
from drmon_daemon.state.figures.matching import MatchedAttempt, Matching, StepRecord
from drmon_daemon.state.figures.merging import Outages, is_unconfirmed, live_task
from drmon_daemon.state.figures.peaks import Peak, bounded_peak, hosts_ceiling, recorded_peak
from drmon_daemon.state.model import Attempt, Job, Source, TaskRecord, short_name
from drmon_schemas.base import MAX_COUNT
from drmon_schemas.enums import Role, Scope, SubState, Total
from drmon_schemas.jobs import ACCOUNTING_SOURCE, SCHEDULER_SOURCE, TaskUsage

#: The sums that accounting records have.
_RECORDED = ("cpu_time", "read_bytes", "written_bytes")
#: A step that starts within this many seconds of its attempt leaves no time for an earlier step.
_PROMPTLY = 5.0
#: The CPU time that a scheduler may record for starting a step that runs nothing.
_UNNOTICED_CPU_TIME = 0.1
#: Slurm's extern step spans all of a job's hosts, even if no process of the job joins it.
_EXTERN = "extern"


class AttemptTotals(Struct, gc=False):
    #: Each task once, merged from all its sources. Their `attempt` field is not filled in.
    tasks: list[TaskUsage]
    live: list[TaskUsage]
    step_records: list[StepRecord]
    #: The figures that add up to the attempt's totals: `tasks`, or one record in their place.
    counted: list[TaskUsage]
    cpu_time: float | None
    #: The sums that are unknown or only lower bounds.
    floors: frozenset[str]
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


def add_up(job: Job, matching: Matching, outages: Outages) -> UsageTotals:
    attempts = [_attempt_totals(job, matched, matching, outages) for matched in matching.attempts]
    tasks: list[TaskUsage] = []
    live: list[TaskUsage] = []
    counted: list[TaskUsage] = []
    steps: list[StepRecord] = []
    unseen: list[str] = []
    partial, sampled, unconfirmed, stale = job.overflowed, False, False, False
    for each in attempts:
        tasks += each.tasks
        live += each.live
        counted += each.counted
        steps += each.step_records
        unseen += each.unseen_machines
        partial |= each.partial
        sampled |= each.sampled
        unconfirmed |= each.unconfirmed
        stale |= each.stale
    cpu_time = total_seconds([each.cpu_time for each in attempts])
    seen_idle = 0.0 if job.idle_machines and job.attempts and not partial else None
    return UsageTotals(
        attempts,
        tasks,
        live,
        steps,
        cpu_time=known_max(job.cpu_floor, cpu_time, seen_idle),
        read_bytes=_io(tasks, counted, "read_bytes", [part.read_bytes for part in counted]),
        written_bytes=_io(
            tasks, counted, "written_bytes", [part.written_bytes for part in counted]
        ),
        peak_memory=known_max(job.peak_memory, *[each.peak.held for each in attempts]),
        unseen_machines=list(dict.fromkeys(unseen)),
        partial=partial,
        sampled=sampled,
        unconfirmed=unconfirmed,
        stale=stale,
        coverage=matching.coverage,
    )


def _attempt_totals(
    job: Job, matched: MatchedAttempt, matching: Matching, outages: Outages
) -> AttemptTotals:
    attempt, summary = matched.attempt, matched.summary
    live = [live_task(records, outages) for records in matched.live]
    stale = [matched.live[place] for place, task in enumerate(live) if task.stale]
    tasks, steps = matched.all_tasks(live), [step.usage for step in matched.step_records]
    counted = _counted_parts(tasks, steps, summary)
    unseen = _unseen(job, matched, tasks)
    watched = matched.misses_are_covered and _hosts_saw_all(job, matched, tasks)
    short = _short_sums(job, attempt, tasks, counted, summary, watched=watched, seen=unseen == [])
    partial = unseen != [] or (attempt.records_lost and not _accounted(attempt))
    unconfirmed = bool(stale) and any(is_unconfirmed(records, outages) for records in stale)
    sampled = False
    if not (summary and floors.states_exactly(summary, Total.CPU_TIME, None)):
        for task, records in matched.ended_short:
            sampled |= not matched.running and task.cpu_time is not None
            partial |= _ended_while_agent_was_down(records)
            unconfirmed |= outages.warming and not all(record.confirmed for record in records)
    partial |= not (matched.running or sampled) and Total.CPU_TIME in short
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
        counted,
        _cpu_time(counted),
        short,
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


def _cpu_time(tasks: list[TaskUsage]) -> float | None:
    return total_seconds([task.cpu_time for task in tasks])


def _io(
    tasks: list[TaskUsage], counted: list[TaskUsage], name: str, figures: list[int | None]
) -> int | None:
    """None if a host measured its tasks but not their I/O, which `partial` would not show."""
    known = [figure for figure in figures if figure is not None]
    if known and (len(known) < len(figures) or counted != tasks):
        measured = [task for task in tasks if task.cpu_time is not None]
        with_io = {task.machine_name for task in measured if getattr(task, name) is not None}
        recorded = [getattr(part, name) for part in counted if part.source == ACCOUNTING_SOURCE]
        if known_sum(recorded) is None and any(t.machine_name not in with_io for t in measured):
            return None
    return min(sum(known), MAX_COUNT) if known else None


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
    if _never_started(attempt):
        return True
    if not (attempt.machines or by_host):
        return False
    unsampled = matched.hosts.difference(by_host)
    if unsampled and not _are_explained(job, matched, unsampled):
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


def _are_explained(job: Job, matched: MatchedAttempt, unsampled: set[str]) -> bool:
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
    return unsampled <= explained


def _unseen(job: Job, matched: MatchedAttempt, tasks: list[TaskUsage]) -> list[str] | None:
    """The attempt's hosts that its total lacks, or None if even its hosts are unknown."""
    attempt, summary, end = matched.attempt, matched.summary, matched.attempt.end
    if end and (_never_started(attempt) or (end.scope is Scope.ATTEMPT and _accounted(attempt))):
        return []
    parts = [*tasks, summary] if summary else tasks
    seen = set(map(short_name, {part.machine_name for part in parts if part.cpu_time is not None}))
    if not attempt.machines:
        return [] if seen else None
    if seen >= matched.hosts and not end:
        return []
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
    total, named = _cpu_time(tasks) or 0, {task.step_id for task in tasks}
    unseen = _cpu_time([step for step in steps if step.step_id not in named]) or 0
    moved = known_sum(task.unattributed_cpu_time for task in tasks) or 0
    if any(named) and unseen - moved > max(_UNNOTICED_CPU_TIME, floors.TOLERANCE * total):
        return True
    return floors.exceeds(Total.CPU_TIME, _cpu_time(steps), total)


def _short_sums(
    job: Job,
    attempt: Attempt,
    tasks: list[TaskUsage],
    total: list[TaskUsage],
    summary: TaskUsage | None,
    *,
    watched: bool,
    seen: bool,
) -> frozenset[str]:
    """The attempt's sums that neither its tasks together nor its end record give exactly."""
    end = attempt.end
    # Where each task has its own accounting record, the end record shows that none is missing.
    listed = seen and end is not None and end.scope is not Scope.ATTEMPT and summary is None
    listed = listed and not job.overflowed and (not attempt.records_lost or _accounted(attempt))
    short = floors.lacking(tasks) if watched or listed else set(floors.SUMS)
    for mark in floors.SUMS if total is not tasks else ():
        if (name := floors.FIELDS[mark]) in _RECORDED:
            if summary and floors.states_exactly(summary, mark, _sum(total, name)):
                short.discard(mark)
            elif floors.exceeds(mark, _sum(total, name), _sum(tasks, name)):
                short.add(mark)
    return frozenset(short)


def _never_started(attempt: Attempt) -> bool:
    end = attempt.end
    return bool(end and end.end and end.end.cause == SubState.START_FAILED)


def _accounted(attempt: Attempt) -> bool:
    """Whether the attempt's end record covers all of its tasks."""
    end = attempt.end
    if end is None or end.cpu_time is None or Total.CPU_TIME in end.floors:
        return False
    return end.scope is Scope.ATTEMPT or (end.scope is Scope.TASK and attempt.slots == 1)


def _counted_parts(
    tasks: list[TaskUsage], steps: list[TaskUsage], summary: TaskUsage | None
) -> list[TaskUsage]:
    """Figures that add up to the attempt's total.

    Steps' records are compared with the tasks only in total, since a host may charge one step's
    usage to another step's task.
    """
    if steps:
        summed = _at_least(replace(steps[0], **dict.fromkeys(_RECORDED)), steps)
        larger = _at_least(summed, tasks)
        if any(getattr(larger, name) != _sum(tasks, name) for name in _RECORDED):
            tasks = [larger]
    return [_at_least(summary, tasks)] if summary else tasks


def _sum(tasks: list[TaskUsage], name: str) -> Any:
    return _cpu_time(tasks) if name == "cpu_time" else known_sum(getattr(p, name) for p in tasks)


def _at_least(record: TaskUsage, tasks: list[TaskUsage]) -> TaskUsage:
    return replace(
        record, **{name: known_max(getattr(record, name), _sum(tasks, name)) for name in _RECORDED}
    )
