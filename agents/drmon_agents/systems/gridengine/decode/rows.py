"""Turns the rows of one saved listing into the records that the agent would send."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from drmon_agents.systems.decoded import Decoded, Stated
from drmon_agents.systems.gridengine.decode.allocation import Sighting, allocate, extra_master_rows
from drmon_agents.systems.gridengine.jobs.reports import (
    row_report,
    state_letters,
)
from drmon_agents.systems.gridengine.jobs.usage import task_usage
from drmon_agents.systems.gridengine.parse.details_usage import Use
from drmon_agents.systems.gridengine.parse.quantities import count
from drmon_agents.systems.gridengine.remainders import split_waiting
from drmon_agents.systems.gridengine.states import placed_state, waiting_state
from drmon_schemas.base import Value
from drmon_schemas.enums import JobState, SubState
from drmon_schemas.reports import JobChanged, JobReport

# The letters of a job that has ended. Open Cluster Scheduler has the last.
_ENDED = frozenset("zxf")


class Queues(NamedTuple):
    """What the listing shows of queue instances, by `queue@host`."""

    states: dict[str, str]
    used: dict[str, int]
    #: The command lists the jobs of all users unless it is told otherwise.
    all_users: bool


def read_rows(sightings: list[Sighting], queues: Queues) -> Decoded:
    found, jobs = Decoded(), []
    placed, waiting = defaultdict(list), defaultdict(list)
    for seen in sightings:
        if not _ENDED.isdisjoint(seen.row.state):
            jobs.append(_ended(seen))
        elif seen.row.placed:
            placed[seen.row.job_id].append(seen)
        else:
            waiting[seen.row.number].append(seen)
    extra_rows = extra_master_rows(placed.values(), queues.used, all_users=queues.all_users)
    for own in placed.values():
        first = next((seen for seen in own if seen.role == "MASTER"), own[0])
        jobs.append(job := _placed(first, own, queues, extra_rows))
        # Which of a parallel job's tasks a row's usage covers depends on the options.
        if first.cpu is not None and job.slots == 1:
            found.usage.extend(task_usage(job, [Use(cpu=first.cpu)]))
            found.stated[job.job_id] = Stated(cpu_time=first.cpu)
    jobs += (job for own in waiting.values() for job in _waiting(own))
    jobs.sort(key=lambda job: [int(part) for part in job.job_id.split(".")])
    found.records.extend(map(JobChanged, jobs))
    return found


def dispatched(job: JobReport, time: float | None) -> JobReport:
    """A job's `dispatchTime` is its first attempt's, so a rerun's needs another field."""
    specific = {"lastDispatchTime": time} if job.restarted else {}
    return replace(job, dispatch_time=time, drms_specific=job.drms_specific | specific)


def _job(seen: Sighting, task: int | None, state: JobState, why: str | None) -> JobReport:
    job = row_report(seen.row, task, state, why)
    # Rescheduling overwrites the submission time.
    job.submission_time = None if job.restarted else seen.row.submission_time
    if seen.has_request:
        request = seen.row.request
        job.current = replace(request.to_template(), dependencies=list(request.predecessors))
    return job


def _ended(seen: Sighting) -> JobReport:
    tasks = count(seen.row.tasks)
    task = seen.row.tasks[0][0] if tasks == 1 else None
    return replace(
        _job(seen, task, JobState.UNDETERMINED, SubState.NO_END_RECORD),
        annotation="it has ended; only the accounting file says how",
        slots=seen.row.slots if seen.row.request.has_fixed_slots else None,
        task_count=tasks or 1,
    )


def _placed(
    first: Sighting, own: list[Sighting], queues: Queues, extra_rows: dict[str, bool]
) -> JobReport:
    row, allocation = first.row, allocate(own, extra_rows)
    # A queue that is suspended marks only the rows under it.
    letters = "".join(dict.fromkeys("".join(state_letters(seen.row) for seen in own)))
    states = [queues.states[seen.instance] for seen in own if seen.instance in queues.states]
    state, why = placed_state(letters, states)
    if why is SubState.SUSPENDED_BY_SUBORDINATION and not states:
        why = None
    specific: dict[str, Value] = {"state": row.state}
    if not allocation.has_master:
        specific["masterUnknown"] = True
    job = replace(
        _job(first, row.tasks[0][0] if row.tasks else None, state, why),
        queue_name=allocation.queue,
        slots=allocation.slots,
        allocated_machines=allocation.machines,
        drms_specific=specific,
    )
    return dispatched(job, row.dispatch_time)


def _waiting(own: list[Sighting]) -> Iterator[JobReport]:
    """A waiting job; or an array's tasks that wait again, and then its remainder."""
    sightings = {id(seen.row): seen for seen in own}
    for part in split_waiting((seen.row for seen in own), partial(waiting_state, too_early=False)):
        yield part.counted_in(_job(sightings[id(part.row)], part.task, part.state, part.why))
