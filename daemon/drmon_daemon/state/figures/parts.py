"""Shows a task in which mpirun has started ranks as its parts: the rest of it, and each rank.

Totals, peaks and steps are worked out from whole tasks, which is what accounting records cover.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from drmon_daemon.state.figures import floors
from drmon_daemon.state.figures.merging import corrected, ended_task
from drmon_daemon.state.figures.totals import UsageTotals
from drmon_daemon.state.model import TIME_TOLERANCE, Job, TaskRecord
from drmon_schemas.enums import Total
from drmon_schemas.jobs import TaskUsage

#: One mpirun starts its ranks on the next host within this many seconds.
LAUNCH_GAP = 10.0
#: The fields in which the rest of a task differs from the whole.
_OF_THE_REST = (
    *("cpu_time", "read_bytes", "written_bytes", "peak_memory", "memory", "virtual_memory"),
    *("shared_memory", "swap", "processes", "cpu_affinity", "run_queue_wait", "threads"),
    *("commands", "rank", "part_of"),
)
_SPLIT_TOTALS = {Total.CPU_TIME, Total.READ_BYTES, Total.WRITTEN_BYTES, Total.PEAK_MEMORY}


class Item(Struct, gc=False):
    """One row of a job's tasks. The rows of an attempt count nothing twice."""

    task: TaskUsage
    running: bool
    #: Its host's record, for its pace. A whole task has one only in the latest attempt.
    record: TaskRecord | None


def itemized(job: Job, usage: UsageTotals) -> list[list[Item]]:
    """Each attempt's tasks. Ranks follow the task that holds them, and their mpirun is a step."""
    live = set(map(id, usage.live))
    records = {(r.usage.machine_name, r.usage.task_id): r for r in usage.coverage.records}
    attempts = []
    for attempt in usage.attempts:
        own = records if attempt is usage.attempts[-1] else {}
        tasks = attempt.tasks
        attempts.append(
            [Item(t, id(t) in live, own.get((t.machine_name, t.task_id))) for t in tasks]
        )
    if not job.parts:
        return attempts
    parts = _by_whole(job, [item.task for items in attempts for item in items])
    attempts = [[p for i in items for p in _split(i, parts[id(i.task)])] for items in attempts]
    for items in attempts:
        _name_launches(
            [item.task for item in items if item.task.part_of and item.task.rank is not None]
        )
    return attempts


def _by_whole(job: Job, tasks: list[TaskUsage]) -> dict[int, list[TaskRecord]]:
    """By the `id` of their task. Each attempt may have a task of the same name."""
    named, parts = defaultdict(list), defaultdict(list)
    for task in tasks:
        named[task.machine_name, task.task_id].append(task)
    for machine, records in job.parts.items():
        for record in records.values():
            wholes = named[machine, record.usage.part_of or ""]
            if begun := [t for t in wholes if (t.start_time or 0) <= record.began + TIME_TOLERANCE]:
                parts[id(begun[-1])].append(record)
    return parts


def _split(whole: Item, records: list[TaskRecord]) -> Iterator[Item]:
    rest = next((record for record in records if record.usage.rank is None), None)
    if rest is None:
        yield whole
        return
    ranks = [_part(whole, record, rest) for record in records if record.usage.rank is not None]
    own, task = _part(whole, rest, rest).task, whole.task
    marks = {*floors.marks(task)} - _SPLIT_TOTALS | {*floors.marks(own)} & _SPLIT_TOTALS
    killed = sum([rank.task.oom_kills or 0 for rank in ranks])
    task = replace(
        task,
        **{name: getattr(own, name) for name in _OF_THE_REST},
        oom_kills=task.oom_kills and max(0, task.oom_kills - killed),
        floors=tuple(sorted(marks)),
    )
    yield Item(task, whole.running, rest)
    yield from sorted(ranks, key=_order)


def _order(rank: Item) -> tuple[int, str, int]:
    launch = rank.task.step_id or ""
    return len(launch), launch, rank.task.rank or 0


def _part(whole: Item, record: TaskRecord, rest: TaskRecord) -> Item:
    task, limit = record.usage, whole.task.memory_limit
    if not whole.running or task.finish_time is not None:
        return Item(replace(ended_task([record]), memory_limit=limit), False, record)
    # A rank that its host no longer reports may have ended while the agent's state was lost.
    stale = whole.task.stale or record.seen < rest.seen
    task = replace(
        task,
        start_time=corrected(task.start_time, record),
        memory_limit=limit,
        stale=stale,
        floors=floors.known(task, floors.FIELDS) if stale else task.floors,
    )
    return Item(task, True, record)


class _Group(Struct, gc=False):
    """The ranks that one launcher started on one host."""

    ranks: list[TaskUsage]
    start: float
    finish: float


def _name_launches(ranks: list[TaskUsage]) -> None:
    """Gives one mpirun's ranks one step id on all hosts. A host can number only its own."""
    local = defaultdict(list)
    for rank in ranks:
        local[rank.machine_name, rank.part_of, rank.step_id].append(rank)
    groups = [
        _Group(
            own,
            min([rank.start_time or 0 for rank in own]),
            max([rank.finish_time or math.inf for rank in own]),
        )
        for own in local.values()
    ]
    for number, launch in enumerate(_launches(groups), 1):
        for rank in launch:
            rank.step_id = f"mpirun{number}" if number > 1 else "mpirun"


def _launches(groups: list[_Group]) -> Iterator[list[TaskUsage]]:
    """Groups that start together are one launch. If a rank repeats, they cannot be paired."""
    together: list[list[_Group]] = []
    latest = first_finish = -math.inf
    for group in sorted(groups, key=lambda group: group.start):
        if group.start > min(latest + LAUNCH_GAP, first_finish - TIME_TOLERANCE):
            together.append([])
            first_finish = math.inf
        together[-1].append(group)
        latest, first_finish = group.start, min(first_finish, group.finish)
    for own in together:
        ranks = [rank for group in own for rank in group.ranks]
        if len({rank.rank for rank in ranks}) == len(ranks):
            yield ranks
        else:
            yield from (group.ranks for group in own)
