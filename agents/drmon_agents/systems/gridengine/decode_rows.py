"""Turns the rows of one saved listing into jobs."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from drmon_agents.systems.gridengine.decode_allocation import Sighting, allocate, extra_master_rows
from drmon_agents.systems.gridengine.parse.limits import amounts, requested, to_limits
from drmon_agents.systems.gridengine.parse.qstat import Request
from drmon_agents.systems.gridengine.parse.quantities import OPEN_RANGE, count, ranges
from drmon_agents.systems.gridengine.remainders import split_waiting
from drmon_agents.systems.gridengine.states import placed_state, waiting_state
from drmon_schemas.base import Value
from drmon_schemas.enums import JobState, Role, SubState
from drmon_schemas.jobs import (
    MASTER_TASK,
    SCHEDULER_SOURCE,
    AttemptInfo,
    JobInfo,
    JobTemplate,
    TaskUsage,
)

REQUEUED = {JobState.QUEUED: JobState.REQUEUED, JobState.QUEUED_HELD: JobState.REQUEUED_HELD}
# The letters of a job that has ended. Open Cluster Scheduler has the last.
_ENDED = frozenset("zxf")


class Queues(NamedTuple):
    """What the listing shows of queue instances, by `queue@host`."""

    states: dict[str, str]
    used: dict[str, int]
    #: The command lists the jobs of all users unless it is told otherwise.
    all_users: bool


def to_jobs(sightings: list[Sighting], queues: Queues) -> list[JobInfo]:
    jobs = []
    placed, waiting = defaultdict(list), defaultdict(list)
    for seen in sightings:
        if not _ENDED.isdisjoint(seen.row.state):
            jobs.append(_ended(seen))
        elif seen.row.placed:
            placed[seen.row.job_id].append(seen)
        else:
            waiting[seen.row.number].append(seen)
    extra_rows = extra_master_rows(placed.values(), queues.used, all_users=queues.all_users)
    jobs += (_placed(own, queues, extra_rows) for own in placed.values())
    jobs += (job for own in waiting.values() for job in _waiting(own))
    return sorted(jobs, key=lambda job: [int(part) for part in job.job_id.split(".")])


def dispatched(job: JobInfo, time: float | None, *, restarted: bool) -> JobInfo:
    """`dispatchTime` is the first attempt's, and no output says how many came before a rerun."""
    if restarted:
        return replace(job, drms_specific=job.drms_specific | {"lastDispatchTime": time})
    attempt = AttemptInfo(attempt=1, allocated_machines=job.allocated_machines, dispatch_time=time)
    return replace(job, dispatch_time=time, attempt=1, attempts=[attempt])


def _job(seen: Sighting, task: int | None, state: JobState, why: str | None) -> JobInfo:
    row = seen.row
    job_id = row.number if task is None else f"{row.number}.{task}"
    # For a range of slots, those shown are only the ones that its urgency counts.
    one_size = row.request.parallel is None or row.request.parallel[1].isdecimal()
    restarted = "R" in row.state
    return JobInfo(
        job_id=job_id,
        job_uid=job_id,
        job_name=row.request.name,
        job_owner=row.owner,
        job_state=REQUEUED.get(state, state) if restarted else state,
        job_sub_state=why,
        slots=row.slots if one_size else None,
        # Rescheduling overwrites it.
        submission_time=None if restarted else row.submission_time,
        array_job_id=row.number if row.tasks else None,
        array_task_id=task,
        current=_template(row.request) if seen.has_request else None,
        drms_specific={"state": row.state},
    )


def _ended(seen: Sighting) -> JobInfo:
    tasks = count(seen.row.tasks)
    task = seen.row.tasks[0][0] if tasks == 1 else None
    return replace(
        _job(seen, task, JobState.UNDETERMINED, SubState.NO_END_RECORD),
        annotation="it has ended; only the accounting file says how",
        task_count=tasks or 1,
    )


def _placed(own: list[Sighting], queues: Queues, extra_rows: dict[str, bool]) -> JobInfo:
    first = next((seen for seen in own if seen.role == "MASTER"), own[0])
    row, allocation = first.row, allocate(own, extra_rows)
    # A queue that is suspended marks only the rows under it.
    letters = "".join(dict.fromkeys("".join(seen.row.state for seen in own)))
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
    job = dispatched(job, row.dispatch_time, restarted="R" in row.state)
    # Which of a parallel job's tasks a row's usage covers depends on the options.
    return _with_cpu(job, first.cpu) if first.cpu is not None and job.slots == 1 else job


def _with_cpu(job: JobInfo, cpu: float) -> JobInfo:
    tasks = [
        TaskUsage(
            job_id=job.job_id,
            attempt=job.attempt,
            task_id=MASTER_TASK,
            machine_name=share.machine_name,
            role=Role.MASTER,
            source=SCHEDULER_SOURCE,
            cpu_time=cpu,
        )
        for share in job.allocated_machines
    ]
    attempts = [replace(attempt, cpu_time=cpu) for attempt in job.attempts]
    return replace(job, cpu_time=cpu, tasks=tasks, attempts=attempts, partial=job.attempt is None)


def _waiting(own: list[Sighting]) -> Iterator[JobInfo]:
    """A waiting job; or an array's tasks that wait again, and then its remainder."""
    sightings = {id(seen.row): seen for seen in own}
    for part in split_waiting((seen.row for seen in own), partial(waiting_state, too_early=False)):
        yield part.counted_in(_job(sightings[id(part.row)], part.task, part.state, part.why))


def _template(request: Request) -> JobTemplate:
    environment, wanted = request.parallel or (None, "1")
    try:
        spans = ranges(wanted)
        fewest, most = min(span.start for span in spans), max(span.stop - 1 for span in spans)
    except ValueError:
        fewest = most = 0
    hard_values = amounts(request.hard)
    # A listing does not say whether a parallel job's request counts for each slot or just once.
    limits = to_limits(requested(hard_values, 1 if most == 1 else None))
    return JobTemplate(
        wallclock_limit=limits.wallclock_limit,
        cpu_limit=limits.cpu_limit,
        memory_limit=limits.memory_limit,
        virtual_memory_limit=limits.virtual_memory_limit,
        job_name=request.name,
        queue_name=",".join(request.queues) or None,
        parallel_environment=environment,
        min_slots=fewest or None,
        max_slots=most if 0 < most < OPEN_RANGE else None,
        dependencies=list(request.predecessors),
        hard=request.hard,
        soft=request.soft,
        hard_values=hard_values,
        soft_values=amounts(request.soft),
    )
