"""Groups an array's failed tasks by cause, from the store's rows."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from drmon_daemon.findings.outcome import EXITS, HELD, HELD_FOR
from drmon_daemon.state.array_model import ERROR, WITHDRAWN
from drmon_daemon.state.model import Job
from drmon_daemon.state.task_map import TaskMap
from drmon_daemon.storage.blocks import Block
from drmon_daemon.storage.persistence import load_job
from drmon_daemon.storage.reader import Reader
from drmon_schemas.enums import JobState, SubState
from drmon_schemas.task_ids import task_ids_text

#: The marks of tasks that have failed, or that may be held after going wrong.
MARKS = (JobState.FAILED, ERROR, JobState.REQUEUED_HELD)
#: The smaller groups beyond these are joined into one.
MOST_CAUSES = 5


class Cause(NamedTuple):
    #: None if the task's record is no longer kept.
    sub_state: str | None
    #: Only for the sub-state NONZERO_EXIT.
    exit_status: int | None = None
    held: bool = False
    #: The task is DONE, and the cause is that of one of its steps or processes.
    survived: bool = False
    #: Only for the sub-state SIGNALLED, and only if `survived`.
    signal: str | None = None


class FailedTasks(NamedTuple):
    """The tasks of one array that failed in one way."""

    #: None for the group that joins the smaller ones.
    cause: Cause | None
    #: In order, and as text.
    numbers: list[int]
    task_ids: str
    #: How many of them had each host as their first.
    machines: Counter[str]
    #: The one that ended last.
    example: Job | None
    #: How many of them are DONE.
    done: int


class ArrayQuery(NamedTuple):
    array_job_id: str
    #: Copies, since another thread reads them.
    tasks: TaskMap
    survived: TaskMap
    #: Ids are reused, so only the tasks that ended within these times are this array's.
    since: float
    until: float


class _Task(NamedTuple):
    #: With `job`: `Job.order`.
    first_seen: float
    job: int
    finish: float
    cause: Cause
    machine: str | None


def failed_tasks(reader: Reader, query: ArrayQuery) -> list[FailedTasks]:
    """The largest group first."""
    found: dict[int, _Task] = {}
    survived = _survived(query.survived)
    for block in reader.blocks(reader.blocks_of_array(query.array_job_id)):
        for number, task in _tasks(block, query, survived):
            # A task that is requeued after its end has two jobs. A job's last attempt comes last.
            if number not in found or task[:2] >= found[number][:2]:
                found[number] = task
    groups: dict[Cause, list[int]] = defaultdict(list)
    for mark in MARKS:
        for number in (number for part in query.tasks.ranges([mark]) for number in part):
            known = found.get(number)
            if known and known.cause.held == (mark != JobState.FAILED):
                groups[known.cause].append(number)
            elif mark == JobState.FAILED:
                groups[Cause(None)].append(number)
    for number, own in survived.items():
        groups[own].append(number)
    ranked: list[tuple[Cause | None, list[int]]] = [*groups.items()]
    ranked.sort(key=lambda group: (-len(group[1]), group[1][0]))
    if len(ranked) > MOST_CAUSES + 1:
        ranked[MOST_CAUSES:] = [(None, [n for _, numbers in ranked[MOST_CAUSES:] for n in numbers])]
    return [_group(reader, cause, sorted(numbers), found, survived) for cause, numbers in ranked]


def _survived(marks: TaskMap) -> dict[int, Cause]:
    causes = {}
    for mark in marks.counts.keys() - {WITHDRAWN}:
        sub_state, _, how = mark.partition(" ")
        status = int(how) if sub_state == SubState.NONZERO_EXIT else None
        signal = how if sub_state == SubState.SIGNALLED else None
        causes[mark] = Cause(sub_state, status, survived=True, signal=signal)
    return {
        number: causes[mark]
        for start, stop, mark in zip(marks.edges, marks.edges[1:], marks.marks, strict=False)
        if mark in causes
        for number in range(start, stop, marks.stride or 1)
    }


def _tasks(
    block: Block, query: ArrayQuery, survived: dict[int, Cause]
) -> Iterator[tuple[int, _Task]]:
    own = block.texts("array_job_id").among([query.array_job_id])
    if own is None or (failed := _failed_rows(block, survived)) is None:
        return
    finish = block.numbers("finish_time")
    others = (finish < query.since) | (finish > query.until) | np.isnan(block.numbers("array_task"))
    rows = np.flatnonzero(own & failed & ~others)

    def texts(name: str, places: list[int]) -> list[str | None]:
        return list(map(block.texts(name).tolist().__getitem__, places))

    counts = block.numbers("placements").astype(np.intp)
    hosts, first_hosts = (
        block.texts("machine").tolist(),
        (np.cumsum(counts) - counts)[rows].tolist(),
    )
    numbers = (block.numbers(name)[rows] for name in ("array_task", "number", "exit_status"))
    causes: dict[object, Cause | None] = {}
    for task, job, status, seen, finished, killed, state, sub_state, host in zip(
        *(np.nan_to_num(column).astype(np.int64).tolist() for column in numbers),
        block.numbers("first_seen")[rows].tolist(),
        np.nan_to_num(finish[rows]).tolist(),
        block.flags("killed")[rows].tolist(),
        texts("state", rows.tolist()),
        texts("sub_state", rows.tolist()),
        first_hosts,
        strict=True,
    ):
        if (key := (state, sub_state, status, killed)) not in causes:
            causes[key] = _cause(*key)
        if cause := survived.get(task) if state == JobState.DONE else causes[key]:
            yield (
                task,
                _Task(seen, job, finished, cause, hosts[host] if host < len(hosts) else None),
            )


def _failed_rows(block: Block, survived: dict[int, Cause]) -> NDArray[np.bool_] | None:
    states = block.texts("state")
    failed = states.among([JobState.FAILED, *HELD])
    if not survived or (done := states.among([JobState.DONE])) is None:
        return failed
    numbers = block.numbers("array_task").tolist()
    wanted = np.array([number in survived for number in numbers], dtype=bool)
    rows: NDArray[np.bool_] = done & wanted
    return rows if failed is None else rows | failed


def _cause(state: str | None, sub_state: str | None, status: int, killed: bool) -> Cause | None:
    if state != JobState.FAILED:
        return Cause(sub_state, held=True) if sub_state in HELD_FOR else None
    if killed and sub_state in EXITS:
        # A scheduler may give only the exit status that followed a step's kill.
        return Cause(SubState.MEMORY_LIMIT)
    return Cause(
        sub_state or SubState.FAILED, status if sub_state == SubState.NONZERO_EXIT else None
    )


def _group(
    reader: Reader,
    cause: Cause | None,
    numbers: list[int],
    found: dict[int, _Task],
    survived: dict[int, Cause],
) -> FailedTasks:
    tasks = [found[number] for number in numbers if number in found]
    last = max(tasks, key=lambda task: task.finish) if tasks and cause and cause.sub_state else None
    body = reader.job(last.job) if last else None
    return FailedTasks(
        cause,
        numbers,
        task_ids_text(range(number, number + 1) for number in numbers),
        Counter(task.machine for task in tasks if task.machine),
        load_job(body) if body else None,
        sum(number in survived for number in numbers),
    )
