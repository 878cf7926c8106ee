"""Adds up a job's usage so that nothing is counted twice.

A task can have up to three witnesses, and each of its totals is the largest that any gives. An
attempt's total is the largest of its own record, the sum of its tasks and the sum of its steps'
records. Runs are matched to attempts here, on reading, so the order of reports does not matter.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from drmon_daemon.state.bounds import MAX_NAME, MAX_SECONDS, shifted
from drmon_daemon.state.figures import floors
from drmon_daemon.state.figures.peaks import Peak, host_ceilings, recorded_peak
from drmon_daemon.state.model import (
    TIME_TOLERANCE,
    Attempt,
    Job,
    MissedTask,
    Source,
    TaskRecord,
    short_name,
)
from drmon_schemas.base import MAX_COUNT
from drmon_schemas.enums import Role, Scope, SubState, Total
from drmon_schemas.jobs import ACCOUNTING_SOURCE, SCHEDULER_SOURCE, TaskUsage
from drmon_schemas.reports import Accounting, StepFacts

N = TypeVar("N", int, float)

#: A step's record is kept as a run whose task id has this ending.
STEP_SUFFIX = ".*"
#: What a task holds at one moment, as against its totals.
PRESENT_FIGURES = ("memory", "virtual_memory", "cache_memory", "shared_memory", "swap", "processes")
_OVER = dict.fromkeys((*PRESENT_FIGURES, "run_queue_wait"))
#: The sums that accounting records have.
_RECORDED = ("cpu_time", "read_bytes", "written_bytes")
_NEVER_RECORDED_WHOLE = (Total.PEAK_MEMORY, Total.OOM_KILLS)
_WITNESS_ORDER = {source: rank for rank, source in enumerate(Source)}


#: A step that starts this soon after its attempt, in seconds, leaves no time for one before it.
_PROMPTLY = 5.0
#: What a scheduler may record for starting a step that runs nothing.
_UNNOTICED_CPU_TIME = 0.1


#: This step spans all of a job's hosts, whether or not a process of the job joins it.
_EXTERN = "extern"


class StepRecord(NamedTuple):
    usage: TaskUsage
    facts: StepFacts


class Certainty(NamedTuple):
    """How well one attempt's use is known."""

    #: The sums that are floors, or unknown.
    floors: frozenset[str]
    peak: Peak
    #: Host agents watched all of its hosts, for all of its time.
    hosts_saw_all: bool


class UsageTotals(NamedTuple):
    tasks: list[TaskUsage]
    #: By attempt.
    cpu_times: list[float | None]
    cpu_time: float | None
    read_bytes: int | None
    written_bytes: int | None
    peak_memory: int | None
    #: The tasks that are running now.
    live: list[TaskUsage]
    unseen_machines: list[str]
    partial: bool
    sampled: bool
    #: It includes saved figures that may be below what was shown before the daemon restarted.
    unconfirmed: bool
    #: Some live task is.
    stale: bool
    attempts: list[Certainty]
    step_records: list[StepRecord]


class Workings(NamedTuple):
    #: By attempt: figures that add up to its total.
    totals: list[list[TaskUsage]]
    #: For each live task that is simply one host's present figures, their run.
    plain: list[TaskRecord]


def known_sum(values: Iterable[N | None]) -> N | None:
    """Null if no value is known."""
    known = [value for value in values if value is not None]
    return min(sum(known), MAX_COUNT) if known else None


def _cpu_time(tasks: list[TaskUsage]) -> float | None:
    total = known_sum(task.cpu_time for task in tasks)
    return None if total is None else min(total, MAX_SECONDS)


def known_max(*values: N | None) -> N | None:
    most = None
    for value in values:
        if value is not None and (most is None or value > most):
            most = value
    return most


def usage_of(record: Accounting, machine: str) -> TaskUsage:
    suffix = STEP_SUFFIX if record.scope is Scope.STEP else ""
    killed = record.step is not None and record.step.cause == SubState.MEMORY_LIMIT
    return TaskUsage(
        job_id=record.job_id,
        # The store could not read back an id that the suffix had made too long.
        task_id=record.task_id[: MAX_NAME - len(suffix)] + suffix,
        machine_name=machine,
        role=record.role,
        source=ACCOUNTING_SOURCE,
        cpu_time=record.cpu_time,
        peak_memory=record.peak_memory,
        read_bytes=record.read_bytes,
        written_bytes=record.written_bytes,
        start_time=record.start_time,
        finish_time=record.finish_time,
        oom_kills=1 if killed else None,
        floors=tuple(t for t in floors.FIELDS if t in record.floors or t in _NEVER_RECORDED_WHOLE),
        step_id=record.task_id if suffix else None,
    )


def tally(
    job: Job, is_silent: Callable[[TaskRecord], bool], *, warming: bool = False
) -> tuple[UsageTotals, Workings]:
    """It also raises `job.cpu_floor`, so that no total is ever below one that was read."""
    groups, misses = _by_attempt(job), misses_by_attempt(job)
    tasks: list[TaskUsage] = []
    live: list[TaskUsage] = []
    totals: list[list[TaskUsage]] = []
    plain: list[TaskRecord] = []
    certainties: list[Certainty] = []
    step_records: list[StepRecord] = []
    unseen: dict[str, None] = {}
    partial, sampled, unconfirmed = job.overflowed, False, False
    count = max(len(job.attempts), max(groups, default=-1) + 1)
    for index in range(count):
        attempt = job.attempts[index] if index < len(job.attempts) else Attempt()
        group = groups.get(index, {})
        steps = _take_steps(group, index + 1)
        whole = _attach_end(attempt, group)
        recorded = whole is not None and floors.states_exactly(whole, Total.CPU_TIME, None)
        running = job.holds_slots and index >= len(job.attempts) - 1
        parts, cut_short = [], False
        heard: set[int] = set()
        for records in group.values():
            task, is_live = _merge(records, index + 1, running, is_silent)
            if is_live and _unconfirmed(records, warming):
                task, unconfirmed = replace(task, stale=True), True
            if is_live and task.stale:
                task = replace(task, floors=floors.known(task, floors.FIELDS))
            elif is_live:
                heard.update(map(id, records))
                alone = (
                    len(records) == 1 and records[0].source is Source.HOST and not records[0].offset
                )
                if alone and task.cpu_time is not None:
                    plain += records
            elif not recorded and (task.cpu_time is None or Total.CPU_TIME in floors.marks(task)):
                cut_short = cut_short or (not running and task.cpu_time is not None)
                # It ended while its agent was away, which may have been for hours.
                partial = partial or (
                    not _has_record(records) and any(r.usage.stale for r in records)
                )
                unconfirmed = unconfirmed or (warming and any(map(_ended_unheard, records)))
            parts.append(task)
            if is_live:
                live.append(task)
        tasks += parts
        step_records += steps
        totals.append(_floors(parts, [step.usage for step in steps], whole))
        missing = _unseen(job, attempt, parts, whole)
        unseen.update(dict.fromkeys(missing or ()))
        partial = partial or missing != [] or (attempt.records_lost and not _accounted(attempt))
        watched = _hosts_saw_all(job, attempt, group, parts, steps)
        watched = watched and all(miss.covered for miss in misses.get(index, ()))
        short = _short_sums(
            job, attempt, parts, totals[-1], whole, watched=watched, seen=missing == []
        )
        ceilings = host_ceilings(group.values(), heard) if watched else None
        seen, in_records = _peaks(
            group, [step.usage for step in steps] + ([whole] if whole else [])
        )
        peak = Peak(known_max(seen, job.peak_memory if count == 1 else None), in_records, ceilings)
        certainties.append(Certainty(short, peak, watched))
        sampled = sampled or cut_short
        partial = partial or (Total.CPU_TIME in short and not (running or cut_short))
    tasks.sort(key=lambda t: (t.attempt, t.role is Role.SLAVE, t.machine_name, _natural(t.task_id)))
    flat = [task for parts in totals for task in parts]
    seen_idle = 0.0 if job.idle_machines and job.attempts and not partial else None
    job.cpu_floor = known_max(job.cpu_floor, _cpu_time(flat), seen_idle)
    result = UsageTotals(
        tasks=tasks,
        cpu_times=[_cpu_time(parts) for parts in totals],
        cpu_time=job.cpu_floor,
        read_bytes=_io(tasks, flat, "read_bytes"),
        written_bytes=_io(tasks, flat, "written_bytes"),
        peak_memory=known_max(job.peak_memory, *(each.peak.held for each in certainties)),
        live=live,
        unseen_machines=list(unseen),
        partial=partial,
        sampled=sampled,
        unconfirmed=unconfirmed,
        stale=any(task.stale for task in live),
        attempts=certainties,
        step_records=step_records,
    )
    return result, Workings(totals, plain)


def _has_record(records: list[TaskRecord]) -> bool:
    return any(r.source is Source.ACCOUNTING and r.usage.cpu_time is not None for r in records)


def _unconfirmed(records: list[TaskRecord], warming: bool) -> bool:
    """A scheduler's figure lags, so for a while it cannot stand in for a host's unsaved one."""
    hosts = [record for record in records if record.source is Source.HOST] if warming else []
    return not any(record.confirmed for record in hosts or records)


def _ended_unheard(record: TaskRecord) -> bool:
    """Neither its saved figures nor a restarted agent's need be the last that were shown."""
    return not record.confirmed and (record.usage.finish_time is None or record.usage.stale)


def _io(tasks: list[TaskUsage], floors: list[TaskUsage], name: str) -> int | None:
    """Null if a host's tasks were measured but their I/O was not, since `partial` would not say."""
    seen = [task for task in tasks if task.cpu_time is not None]
    whole = any(t.source == ACCOUNTING_SOURCE and getattr(t, name) is not None for t in floors)
    lacking = {t.machine_name for t in seen} - {
        t.machine_name for t in seen if getattr(t, name) is not None
    }
    return None if lacking and not whole else known_sum(getattr(t, name) for t in floors)


#: The runs of one attempt, by task.
_Group = dict[tuple[str, str], list[TaskRecord]]


def _task_key(usage: TaskUsage) -> tuple[str, str]:
    # An attempt has one master, under whatever name its host was reported.
    return "" if usage.role is Role.MASTER else short_name(usage.machine_name), usage.task_id


def _by_attempt(job: Job) -> dict[int, _Group]:
    """An index past the known attempts is one that the scheduler has not reported yet."""
    starts = _boundaries(job.attempts)
    groups: dict[int, _Group] = defaultdict(dict)
    for key, records in _executions(job):
        index = _attempt_of(job, records[-1], starts)
        # One witness sees a task only once in an attempt.
        while (
            index in groups
            and key in groups[index]
            and _share_a_witness(records, groups[index][key])
        ):
            index += 1
        groups[index].setdefault(key, []).extend(records)
    return groups


def misses_by_attempt(job: Job) -> dict[int, list[MissedTask]]:
    found = defaultdict(list)
    starts = _boundaries(job.attempts) if job.misses else []
    for miss in job.misses:
        found[max(i for i, start in enumerate(starts) if start <= miss.time)].append(miss)
    return found


def _executions(job: Job) -> list[tuple[tuple[str, str], list[TaskRecord]]]:
    """Runs that different witnesses saw start together are one, and go to one attempt."""
    executions = []
    latest: _Group = {}
    for record in sorted(job.task_records.values(), key=lambda record: record.began):
        key = _task_key(record.usage)
        records = latest.get(key)
        if (
            records
            and record.began - records[0].began < TIME_TOLERANCE
            and not _share_a_witness([record], records)
        ):
            records.append(record)
        else:
            latest[key] = [record]
            executions.append((key, latest[key]))
    return executions


def _share_a_witness(records: Iterable[TaskRecord], others: Iterable[TaskRecord]) -> bool:
    return any(record.source is other.source for other in others for record in records)


def _boundaries(attempts: list[Attempt]) -> list[float]:
    """For each attempt, the time from which a task that starts is its own."""
    starts = [-math.inf]
    for before, attempt in pairwise(attempts):
        if attempt.dispatch_time is not None:
            starts.append(attempt.dispatch_time)
        elif attempt.started is None:
            starts.append(math.inf)
        elif before.finished is not None:
            # A prolog can run long before the recorded start.
            starts.append(min(before.finished + 1, attempt.started))
        else:
            starts.append(attempt.started - TIME_TOLERANCE)
    return starts


def _attempt_of(job: Job, record: TaskRecord, starts: list[float]) -> int:
    index = max(i for i, start in enumerate(starts) if start <= record.began) if starts[1:] else 0
    if index >= len(job.attempts):
        return index
    here, following = job.attempts[index], job.attempts[index + 1 : index + 2]
    if not following:
        # The recorded finish is rounded down, so a task can start within a second of it.
        over = here.finished is not None and record.began >= here.finished + 1
        return index + 1 if over and job.end is None else index
    # Only a poll shows a whole allocation. A clock a little behind must not put a task on a host
    # that its attempt did not have.
    if here.dispatch_time is not None and record.began >= starts[index + 1] - TIME_TOLERANCE:
        machine = short_name(record.usage.machine_name)
        if machine in hosts_of(following[0]) and machine not in hosts_of(here):
            return index + 1
    return index


def hosts_of(attempt: Attempt) -> set[str]:
    return {short_name(share.machine_name) for share in attempt.all_machines}


def _attach_end(attempt: Attempt, group: _Group) -> TaskUsage | None:
    """Add the attempt's end record to its task, or return it if it covers the whole attempt."""
    end = attempt.end
    if end is None or (end.start_time is None and not end.cpu_time):
        return None
    master = attempt.machines[0].machine_name if attempt.machines else "unknown"
    usage = usage_of(end, end.machine_name or master)
    if end.scope is Scope.ATTEMPT:
        return usage
    key = _task_key(usage)
    others = [record for other, records in group.items() if other != key for record in records]
    if end.scope is Scope.TASK_OR_ATTEMPT and all(
        record.source is not Source.ACCOUNTING for record in others
    ):
        # A summary of several tasks adds their peaks up, though they need not have coincided.
        usage = replace(usage, peak_memory=None)
        if others or len(attempt.machines) > 1:
            return usage
    record = TaskRecord(Source.ACCOUNTING, usage, attempt.end_offset, attempt.started or 0.0)
    group.setdefault(key, []).append(record)
    return None


def _merge(
    records: list[TaskRecord], attempt: int, running: bool, is_silent: Callable[[TaskRecord], bool]
) -> tuple[TaskUsage, bool]:
    """One task's figures from all its witnesses, and whether it is still running."""
    only = records[0]
    if len(records) == 1 and running and only.source is Source.HOST and not only.offset:
        usage, stale = only.usage, is_silent(only)
        if usage.finish_time is None:
            same = usage.attempt == attempt and usage.stale == stale
            return usage if same else replace(usage, attempt=attempt, stale=stale), True
    records.sort(key=lambda record: (is_silent(record), _WITNESS_ORDER[record.source]))
    measured = [record for record in records if record.source is not Source.ACCOUNTING]
    live = running and len(measured) == len(records)
    live = live and all(record.usage.finish_time is None for record in records)
    best = records[0] if live else min(records, key=lambda record: _WITNESS_ORDER[record.source])
    # An agent that was away when the task ended knows only when it last saw it.
    ends = [record for record in (best, *records) if record.usage.finish_time is not None]
    timely = [record for record in ends if not record.usage.stale]
    # A record that ends before the task began is by another clock.
    plausible = [record for record in timely if _latest_finish(record) >= best.began]
    ended = min(plausible or timely[:1], key=_latest_finish, default=None)
    usages = [record.usage for record in records]
    # A scheduler's peak may count the pages of mapped files.
    bounded = best.source is Source.HOST and floors.is_up_to_date(best, live=live)
    bounded = bounded and floors.states_exactly(best.usage, Total.PEAK_MEMORY, None)
    task = replace(
        best.usage,
        attempt=attempt,
        cpu_time=known_max(*[usage.cpu_time for usage in usages]),
        peak_memory=best.usage.peak_memory
        if bounded
        else known_max(*[recorded_peak(record, records) for record in records]),
        read_bytes=known_max(*[usage.read_bytes for usage in usages]),
        written_bytes=known_max(*[usage.written_bytes for usage in usages]),
        # A scheduler dates each task by its attempt's dispatch.
        start_time=None
        if best.source is Source.SCHEDULER
        else _corrected(best.usage.start_time, best),
        finish_time=_corrected(ended.usage.finish_time, ended) if ended else None,
        stale=is_silent(best) if live else bool(ends) and not ended,
    )
    task = replace(task, floors=floors.of_task(task, records, live=live), **({} if live else _OVER))
    return task, live


def _latest_finish(record: TaskRecord) -> float:
    """A host notices an end at its next sample; a record has it, rounded down to the second."""
    return (record.usage.finish_time or 0) + record.offset + (record.source is not Source.HOST)


def _corrected(time: float | None, record: TaskRecord) -> float | None:
    return None if time is None else shifted(time, record.offset)


def _take_steps(group: _Group, attempt: int) -> list[StepRecord]:
    """Remove the records of steps from an attempt's runs, and return them."""
    records = []
    for key in [key for key in group if key[1].endswith(STEP_SUFFIX)]:
        for record in group.pop(key):
            usage = replace(
                record.usage,
                attempt=attempt,
                start_time=_corrected(record.usage.start_time, record),
                finish_time=_corrected(record.usage.finish_time, record),
            )
            records.append(StepRecord(usage, record.step or StepFacts()))
    return records


def _floors(
    parts: list[TaskUsage], steps: list[TaskUsage], whole: TaskUsage | None
) -> list[TaskUsage]:
    """Figures that add up to the attempt's total.

    A step's record is not set against its own tasks, since a host may charge its use to others.
    """
    if steps:
        summed = _at_least(replace(steps[0], **dict.fromkeys(_RECORDED)), steps)
        larger = _at_least(summed, parts)
        if any(getattr(larger, name) != _sum(parts, name) for name in _RECORDED):
            parts = [larger]
    return [_at_least(whole, parts)] if whole else parts


def _sum(parts: list[TaskUsage], name: str) -> Any:
    return _cpu_time(parts) if name == "cpu_time" else known_sum(getattr(p, name) for p in parts)


def _at_least(record: TaskUsage, parts: list[TaskUsage]) -> TaskUsage:
    return replace(
        record, **{name: known_max(getattr(record, name), _sum(parts, name)) for name in _RECORDED}
    )


def _peaks(group: _Group, summaries: list[TaskUsage]) -> tuple[int | None, int | None]:
    """The highest that a host agent gives, and that the scheduler does."""
    seen: list[int | None] = []
    recorded = [record.peak_memory for record in summaries]
    for records in group.values():
        for record in records:
            if record.source is Source.HOST:
                seen += record.usage.peak_memory, record.usage.job_peak_memory
            else:
                recorded.append(recorded_peak(record, records))
    return known_max(*seen), known_max(*recorded)


def _hosts_saw_all(
    job: Job, attempt: Attempt, group: _Group, parts: list[TaskUsage], steps: list[StepRecord]
) -> bool:
    if job.overflowed or attempt.records_lost:
        return False
    if _never_started(attempt):
        return True
    by_host = defaultdict(list)
    for records in group.values():
        for record in records:
            if record.source is Source.HOST:
                by_host[short_name(record.usage.machine_name)].append(record)
    # A host may have looked only before or after a short task.
    busy = (step for step in steps if step.usage.cpu_time != 0 and step.usage.step_id != _EXTERN)
    used = {name for step in busy for name in step.facts.machines}
    if attempt.machines and (attempt.end or attempt.left or not job.holds_slots):
        used.add(attempt.machines[0].machine_name)
    seen = by_host.keys() | (job.idle_machines - set(map(short_name, used)))
    if attempt.machines and any(r.usage.role is Role.MASTER for rs in by_host.values() for r in rs):
        seen.add(short_name(attempt.machines[0].machine_name))
    if not (seen >= hosts_of(attempt) and (attempt.machines or by_host)):
        return False
    # Only a task that has run all along keeps the job's counters while the agent is away.
    early = (attempt.started or attempt.dispatch_time or 0) + _PROMPTLY
    for host, since in attempt.watched_from.items():
        if not any(
            record.usage.role is Role.MASTER
            or (
                record.began <= early
                and (record.usage.finish_time or math.inf) + record.offset >= since
            )
            for record in by_host.get(host, ())
        ):
            return False
    return not (steps and _lack_steps(parts, [step.usage for step in steps]))


def _lack_steps(tasks: list[TaskUsage], steps: list[TaskUsage]) -> bool:
    """Whether records show CPU time that hosts have charged to no task."""
    total, named = _cpu_time(tasks) or 0, {task.step_id for task in tasks}
    unseen = _cpu_time([step for step in steps if step.step_id not in named]) or 0
    moved = known_sum(task.unattributed_cpu_time for task in tasks) or 0
    if any(named) and unseen - moved > max(_UNNOTICED_CPU_TIME, floors.TOLERANCE * total):
        return True
    return floors.exceeds(Total.CPU_TIME, _cpu_time(steps), total)


def _short_sums(
    job: Job,
    attempt: Attempt,
    parts: list[TaskUsage],
    total: list[TaskUsage],
    whole: TaskUsage | None,
    *,
    watched: bool,
    seen: bool,
) -> frozenset[str]:
    """The attempt's sums that neither its tasks together nor its own record give exactly."""
    end = attempt.end
    # Where each task has a record of its own, the last one shows that none is missing.
    listed = seen and end is not None and end.scope is not Scope.ATTEMPT and whole is None
    listed = listed and not job.overflowed and (not attempt.records_lost or _accounted(attempt))
    short = floors.lacking(parts) if watched or listed else set(floors.SUMS)
    for mark in floors.SUMS:
        name = floors.FIELDS[mark]
        if name in _RECORDED and total is not parts:
            if whole and floors.states_exactly(whole, mark, _sum(total, name)):
                short.discard(mark)
            elif floors.exceeds(mark, _sum(total, name), _sum(parts, name)):
                short.add(mark)
    return frozenset(short)


def _never_started(attempt: Attempt) -> bool:
    end = attempt.end
    return bool(end and end.end and end.end.cause == SubState.START_FAILED)


def _accounted(attempt: Attempt) -> bool:
    """Its end record covers all of its tasks."""
    end = attempt.end
    if end is None or end.cpu_time is None or Total.CPU_TIME in end.floors:
        return False
    return end.scope is Scope.ATTEMPT or (end.scope is Scope.TASK and attempt.slots == 1)


def _unseen(
    job: Job, attempt: Attempt, parts: list[TaskUsage], whole: TaskUsage | None
) -> list[str] | None:
    """The attempt's hosts that the total lacks; null if even its hosts are unknown."""
    end = attempt.end
    if _never_started(attempt) or (end and end.scope is Scope.ATTEMPT and _accounted(attempt)):
        return []
    measured = [task for task in (*parts, whole) if task and task.cpu_time is not None]
    if not attempt.machines:
        return [] if measured else None
    seen = {short_name(task.machine_name) for task in measured}
    if any(task.role is Role.MASTER for task in measured):
        seen.add(short_name(attempt.machines[0].machine_name))
    # Idle is a measurement only if nothing there went unmeasured.
    seen |= job.idle_machines - {short_name(task.machine_name) for task in parts}
    if end and not (whole and whole.cpu_time is not None):
        # A scheduler's last sample may be minutes old, and no record has made up for it.
        seen -= {short_name(t.machine_name) for t in parts if t.source == SCHEDULER_SOURCE}
    return [s.machine_name for s in attempt.all_machines if short_name(s.machine_name) not in seen]


@functools.lru_cache(2**16)
def _natural(task_id: str) -> list[tuple[int, str]]:
    """Sorts 2.node1 before 10.node1."""
    return [(len(part) if part.isdecimal() else -1, part) for part in task_id.split(".")]
