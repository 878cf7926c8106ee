"""Turns the rows of one saved listing into the records that the agent would send."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from drmon_agents.systems.decoded import Decoded, Stated
from drmon_agents.systems.gridengine.decode.allocation import ListedRow, allocate, extra_master_rows
from drmon_agents.systems.gridengine.jobs.reports import (
    placed_state,
    row_report,
    split_waiting,
    state_letters,
)
from drmon_agents.systems.gridengine.jobs.usage import task_usage
from drmon_agents.systems.gridengine.parse.details import TaskSample
from drmon_agents.systems.gridengine.parse.ranges import count
from drmon_schemas.base import Value
from drmon_schemas.enums import JobState, SubState
from drmon_schemas.reports import JobChanged, JobReport

# The state letters of a job that has ended. Only Open Cluster Scheduler has `f`.
_ENDED = frozenset("zxf")


class Queues(NamedTuple):
    """The state letters and used slots of the listing's queue instances, by `queue@host`."""

    states: dict[str, str]
    used: dict[str, int]
    #: The command lists the jobs of all users unless it is told otherwise.
    all_users: bool

    def add(self, instance: str, state: str, used: str | None) -> None:
        self.states[instance] = state
        if used and used.isdecimal():
            self.used[instance] = int(used)


def read_rows(listed_rows: list[ListedRow], queues: Queues) -> Decoded:
    found, jobs = Decoded(), []
    placed, waiting = defaultdict(list), defaultdict(list)
    for listed in listed_rows:
        if not _ENDED.isdisjoint(listed.row.state):
            jobs.append(_ended(listed))
        elif listed.row.placed:
            placed[listed.row.job_id].append(listed)
        else:
            waiting[listed.row.number].append(listed)
    extra_rows = extra_master_rows(placed.values(), queues.used, all_users=queues.all_users)
    for rows in placed.values():
        first = next((listed for listed in rows if listed.role == "MASTER"), rows[0])
        jobs.append(job := _placed(first, rows, queues, extra_rows))
        # Which of a parallel job's tasks a row's usage covers depends on the options.
        if first.cpu is not None and job.slots == 1:
            found.usage.extend(task_usage(job, [TaskSample(cpu=first.cpu)]))
            found.stated[job.job_id] = Stated(cpu_time=first.cpu)
    jobs += (job for rows in waiting.values() for job in _waiting(rows))
    jobs.sort(key=lambda job: [int(part) for part in job.job_id.split(".")])
    found.records.extend(map(JobChanged, jobs))
    return found


def with_dispatch_time(job: JobReport, time: float | None) -> JobReport:
    """A job's `dispatchTime` is its first attempt's, so a rerun's needs another field."""
    specific = {"lastDispatchTime": time} if job.restarted else {}
    return replace(job, dispatch_time=time, drms_specific=job.drms_specific | specific)


def _job(listed: ListedRow, task: int | None, state: JobState, why: str | None) -> JobReport:
    job = row_report(listed.row, task, state, why)
    # Rescheduling overwrites the submission time.
    job.submission_time = None if job.restarted else listed.row.submission_time
    if listed.has_request:
        request = listed.row.request
        job.current = replace(request.to_template(), dependencies=list(request.predecessors))
    return job


def _ended(listed: ListedRow) -> JobReport:
    tasks = count(listed.row.tasks)
    task = listed.row.task if tasks == 1 else None
    return replace(
        _job(listed, task, JobState.UNDETERMINED, SubState.NO_END_RECORD),
        annotation="it has ended; only the accounting file says how",
        slots=listed.row.slots if listed.row.request.has_fixed_slots else None,
        task_count=tasks or 1,
    )


def _placed(
    first: ListedRow, rows: list[ListedRow], queues: Queues, extra_rows: dict[str, bool]
) -> JobReport:
    row, allocation = first.row, allocate(rows, extra_rows)
    # A queue's suspension shows only in the job's rows under that queue, so all rows count.
    letters = "".join(dict.fromkeys("".join(state_letters(listed.row) for listed in rows)))
    states = [queues.states[listed.instance] for listed in rows if listed.instance in queues.states]
    state, why = placed_state(letters, states)
    if why is SubState.SUSPENDED_BY_SUBORDINATION and not states:
        why = None
    specific: dict[str, Value] = {"state": row.state}
    if not allocation.has_master:
        specific["masterUnknown"] = True
    job = replace(
        _job(first, row.task, state, why),
        queue_name=allocation.queue,
        slots=allocation.slots,
        allocated_machines=allocation.machines,
        drms_specific=specific,
    )
    return with_dispatch_time(job, row.dispatch_time)


def _waiting(rows: list[ListedRow]) -> Iterator[JobReport]:
    """For a waiting job, or for an array's requeued tasks and then its remainder."""
    listed_rows = {id(listed.row): listed for listed in rows}
    for part in split_waiting(listed.row for listed in rows):
        yield part.apply(_job(listed_rows[id(part.row)], part.task, part.state, part.why))
