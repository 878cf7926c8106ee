"""Regroups an array's rows: one for all its waiting tasks, and one for each that has started.

The row for the waiting tasks is the array's remainder, and has the array's id. squeue's own rows
differ from that in two ways. Slurm gives a waiting task an id and a row of its own as soon as it is
held or altered. And squeue may print such a task inside the array's row, even after it has run and
been requeued: up to 22.05, only if the two wait for the same reason.
"""

from collections import defaultdict
from collections.abc import Mapping

from drmon_agents.systems.slurm.jobs.saved import SavedJob
from drmon_agents.systems.slurm.parse import states, values
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_schemas.enums import JobState


def regrouped(listed: Mapping[str, Row], saved: Mapping[str, SavedJob]) -> dict[str, Row]:
    rows = dict(listed)
    arrays = defaultdict(list)
    for row in listed.values():
        if row.in_array:
            arrays[row.array_job_id].append(row)
    for row in listed.values():
        # An array whose waiting tasks were all cancelled by their numbers looks like a plain job.
        if row.has_ended and not (row.in_array or row.has_nodes):
            old = saved.get(row.job_id)
            if row.job_id in arrays or (old and old.remainder and old.owner == row.owner):
                rows[row.job_id] = row._replace(array_tasks="?", waiting_tasks=(0, 0))
    unlisted = defaultdict[str, dict[str, int]](dict)
    for job_id in saved.keys() - listed.keys():
        if (task := saved[job_id].task) and not saved[job_id].ended:
            unlisted[task[0]][job_id] = task[1]
    for array_id, own in arrays.items():
        unstarted = [row for row in own if _is_unstarted(row, saved.get(row.job_id))]
        # If the last task has started and taken the array's id, the waiting ones keep their own.
        if (base := listed.get(array_id)) and base in unstarted:
            merged = {row.array_tasks for row in own if row.merged}
            _regroup(rows, base, unstarted, merged, unlisted[array_id])
    return rows


def _regroup(
    rows: dict[str, Row],
    base: Row,
    unstarted: list[Row],
    merged: set[str],
    unlisted: dict[str, int],
) -> None:
    """Changes one array's `rows`. `base` is the row that has the array's id.

    `merged` are the tasks that `base` lists but that have rows of their own. `unlisted` are the
    task numbers, by job id, of the array's started jobs that have lost their rows without ending.
    """
    count = (values.range_count(base.array_tasks) or 1) - len(merged)
    started = merged - {row.array_tasks for row in unstarted}
    for job_id, number in () if base.has_ended else unlisted.items():
        if any(number in part for part in values.ranges(base.array_tasks) or ()):
            # The task was requeued, and squeue now prints it inside the array's row.
            rows[job_id] = base._replace(job_id=job_id, array_tasks=str(number), merged=True)
            count -= 1
            started.add(str(number))
    held, added = count * _is_held(base), []
    for row in unstarted:
        if row is not base and not (row.has_ended or base.has_ended):
            del rows[row.job_id]
            count, held = count + 1, held + _is_held(row)
            added.append(row.array_tasks)
    if held < count and _is_held(base):
        # The remainder counts as held only if all its tasks are.
        free = next(row for row in unstarted if not (row.has_ended or _is_held(row)))
        base = base._replace(state=free.state, reason=free.reason)
    waiting = base.array_tasks.partition("%")[0] if values.ranges(base.array_tasks) else None
    if waiting and (added or started):
        tasks = values.task_numbers(",".join([waiting, *added]))
        waiting = values.task_ids(tasks - values.task_numbers(",".join(started)))
    rows[base.job_id] = base._replace(waiting_tasks=(count, held), waiting_ids=waiting)


def _is_unstarted(row: Row, saved: SavedJob | None) -> bool:
    """A task that has been reported as a job of its own stays one, and never rejoins its array."""
    waits = row.state in states.WAITING or (row.has_ended and not row.has_nodes)
    return waits and row.restarts == "0" and not (saved and saved.task and not saved.ended)


def _is_held(row: Row) -> bool:
    state = states.live_state(row.state, row.reason)
    return state is not None and state[0] is JobState.QUEUED_HELD
