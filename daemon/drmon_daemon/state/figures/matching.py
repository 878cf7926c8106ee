"""Works out which attempt each of a job's task records belongs to.

Records carry no attempt number, because they can arrive before the poll that shows their attempt.
They are matched by start time when the job is read, so the order of reports does not matter.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from drmon_daemon.state.bounds import MAX_NAME
from drmon_daemon.state.figures import floors
from drmon_daemon.state.figures.coverage import SampleCoverage
from drmon_daemon.state.figures.merging import corrected, ended_task
from drmon_daemon.state.figures.peaks import can_have_ceiling
from drmon_daemon.state.model import (
    TIME_TOLERANCE,
    Attempt,
    Job,
    MissedTask,
    Source,
    TaskRecord,
    short_name,
)
from drmon_schemas.enums import Role, Scope, SubState, Total
from drmon_schemas.jobs import ACCOUNTING_SOURCE, TaskUsage
from drmon_schemas.reports import Accounting, StepFacts

#: A step's accounting record is stored as a task record whose task id has this suffix.
STEP_SUFFIX = ".*"
_NEVER_RECORDED_WHOLE = (Total.PEAK_MEMORY, Total.OOM_KILLS)
_HOST, _ACCOUNTING, _SLAVE = Source.HOST, Source.ACCOUNTING, Role.SLAVE

#: The records of one attempt, by task.
_Group = dict[tuple[str, str], list[TaskRecord]]


class StepRecord(NamedTuple):
    usage: TaskUsage
    facts: StepFacts


class MatchedAttempt:
    """One attempt's records. Ended tasks are merged here, and running ones at each reading."""

    def __init__(self, job: Job, index: int, group: _Group, misses: list[MissedTask]) -> None:
        self.attempt = job.attempts[index] if index < len(job.attempts) else Attempt()
        self.running = job.holds_slots and index >= len(job.attempts) - 1
        self.misses_are_covered = all(miss.covered for miss in misses)
        self.step_records = _take_steps(group, index + 1)
        #: The attempt's end record, if it covers all the tasks and not just one.
        self.summary = _attach_end(self.attempt, group)
        #: The records of each running task.
        self.live: list[list[TaskRecord]] = []
        self.ended: list[TaskUsage] = []
        #: The ended tasks whose CPU time is unknown or a floor, with their records.
        self.ended_short: list[tuple[TaskUsage, list[TaskRecord]]] = []
        #: The records of each ended task whose end one of its sources has not reported.
        self.ended_unfinished: list[list[TaskRecord]] = []
        #: The host agents' records, by short host name.
        self.by_host: dict[str, list[TaskRecord]] = {}
        #: The records of each task that the scheduler has given figures for.
        self.from_scheduler: list[list[TaskRecord]] = []
        for records in group.values():
            self._add(records)
        self.unsampled_hosts = self.attempt.hosts.difference(self.by_host)
        self.can_have_ceiling = len(group) == sum(map(len, self.by_host.values())) and all(
            map(can_have_ceiling, self.from_scheduler)
        )
        keys = list(map(_display_key, self.ended + [records[0].usage for records in self.live]))
        self._order = sorted(range(len(keys)), key=keys.__getitem__)

    def _add(self, records: list[TaskRecord]) -> None:
        live, from_scheduler = self.running, False
        for record in records:
            if record.source is _HOST:
                self.by_host.setdefault(short_name(record.usage.machine_name), []).append(record)
            else:
                from_scheduler = True
            live = live and record.usage.finish_time is None and record.source is not _ACCOUNTING
        if from_scheduler:
            self.from_scheduler.append(records)
        if live:
            self.live.append(records)
            return
        self.ended.append(task := ended_task(records))
        if any(record.usage.finish_time is None for record in records):
            self.ended_unfinished.append(records)
        if task.cpu_time is None or Total.CPU_TIME in floors.marks(task):
            self.ended_short.append((task, records))

    def all_tasks(self, live: list[TaskUsage]) -> list[TaskUsage]:
        """The ended tasks together with the merged running ones, in display order."""
        tasks = self.ended + live
        return [tasks[place] for place in self._order]


class Matching:
    """A job's records by attempt. It survives samples that only update running tasks."""

    def __init__(self, job: Job) -> None:
        groups, misses = _by_attempt(job), misses_by_attempt(job)
        count = max(len(job.attempts), max(groups, default=-1) + 1)
        #: Any beyond the job's own attempts have not been reported by the scheduler yet.
        self.attempts = [MatchedAttempt(job, i, groups[i], misses[i]) for i in range(count)]
        self.coverage = SampleCoverage(job)
        self._job = job
        self._live = [record for each in self.attempts for task in each.live for record in task]
        self._roles = [record.usage.role for record in self._live]
        live = set(map(id, self._live))
        self._ended = [record for record in job.task_records.values() if id(record) not in live]
        self._ended_usages = [record.usage for record in self._ended]
        #: The machines that have running tasks.
        self.machines = list({record.usage.machine_name for record in self._live})

    def fits_records(self) -> bool:
        """False once a task has started, ended or changed its role, or an ended one has changed."""
        return (
            len(self._job.task_records) == len(self._live) + len(self._ended)
            and [r.usage.role for r in self._live if r.usage.finish_time is None] == self._roles
            and [record.usage for record in self._ended] == self._ended_usages
        )


def _display_key(task: TaskUsage) -> tuple[bool, str, list[tuple[int, str]]]:
    return task.role is _SLAVE, task.machine_name, _natural(task.task_id)


def usage_of(record: Accounting, machine: str) -> TaskUsage:
    suffix = STEP_SUFFIX if record.scope is Scope.STEP else ""
    killed = record.step is not None and record.step.cause == SubState.MEMORY_LIMIT
    return TaskUsage(
        job_id=record.job_id,
        # The id is cut, since the store could not read back one that the suffix made too long.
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


def _task_key(usage: TaskUsage) -> tuple[str, str]:
    # An attempt has one master, under whatever name its host was reported.
    return short_name(usage.machine_name) if usage.role is _SLAVE else "", usage.task_id


def _by_attempt(job: Job) -> dict[int, _Group]:
    """Records by attempt index. An index past the known attempts is one not yet reported."""
    starts = _boundaries(job.attempts)
    groups: dict[int, _Group] = defaultdict(dict)
    for key, records in _executions(job):
        index = _attempt_of(job, records[-1], starts)
        # A source reports a task once in an attempt, so its second record is a later attempt's.
        while key in groups.get(index, ()) and _share_a_source(records, groups[index][key]):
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
    """Group the records that different sources saw start together. Each group has one attempt."""
    executions = []
    latest: _Group = {}
    for record in sorted(job.task_records.values(), key=lambda record: record.began):
        key = _task_key(record.usage)
        records = latest.get(key, [])
        together = records and record.began - records[0].began < TIME_TOLERANCE
        if together and not _share_a_source([record], records):
            records.append(record)
        else:
            latest[key] = [record]
            executions.append((key, latest[key]))
    return executions


def _share_a_source(records: Iterable[TaskRecord], others: Iterable[TaskRecord]) -> bool:
    return any(record.source is other.source for other in others for record in records)


def _boundaries(attempts: list[Attempt]) -> list[float]:
    """For each attempt, the time from which a starting task belongs to it."""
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
    # A host's clock that is slightly behind must not put a task in an attempt that lacked the host.
    # Only a poll shows all of an attempt's hosts.
    if here.dispatch_time is not None and record.began >= starts[index + 1] - TIME_TOLERANCE:
        machine = short_name(record.usage.machine_name)
        if machine in following[0].hosts and machine not in here.hosts:
            return index + 1
    return index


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
    itemized = any(record.source is _ACCOUNTING for record in others)
    if end.scope is Scope.TASK_OR_ATTEMPT and not itemized:
        # A summary of several tasks adds their peaks up, though they need not have coincided.
        usage = replace(usage, peak_memory=None)
        if others or len(attempt.machines) > 1:
            return usage
    record = TaskRecord(Source.ACCOUNTING, usage, attempt.end_offset, attempt.started or 0.0)
    group.setdefault(key, []).append(record)
    return None


def _take_steps(group: _Group, attempt: int) -> list[StepRecord]:
    """Remove the steps' accounting records from an attempt's group, and return them."""
    records = []
    for key in [key for key in group if key[1].endswith(STEP_SUFFIX)]:
        for record in group.pop(key):
            usage = record.usage
            start, finish = (corrected(t, record) for t in (usage.start_time, usage.finish_time))
            usage = replace(usage, attempt=attempt, start_time=start, finish_time=finish)
            records.append(StepRecord(usage, record.step or StepFacts()))
    return records


@functools.lru_cache(2**16)
def _natural(task_id: str) -> list[tuple[int, str]]:
    """Sorts 2.node1 before 10.node1."""
    return [(len(part) if part.isdecimal() else -1, part) for part in task_id.split(".")]
