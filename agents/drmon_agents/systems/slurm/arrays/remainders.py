"""Makes one row of an array's waiting tasks, and one of each task that has started.

Slurm gives a waiting task an id of its own as soon as it is held or altered. squeue then prints it
inside the array's row, even after a requeue: up to 22.05, only if the two wait for the same reason.
"""

from collections import defaultdict
from collections.abc import Mapping

from drmon_agents.systems.slurm.jobs.saved import SavedJob
from drmon_agents.systems.slurm.parse import states, values
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_schemas.enums import JobState


def gathered(listed: Mapping[str, Row], known: Mapping[str, SavedJob]) -> dict[str, Row]:
    rows = dict(listed)
    array_ids = {row.array_job_id for row in listed.values() if row.in_array}
    for row in listed.values():
        # An array whose waiting tasks were all cancelled by their numbers looks like a plain job.
        if row.has_ended and not (row.in_array or row.has_nodes):
            old = known.get(row.job_id)
            if row.job_id in array_ids or (old and old.remainder and old.owner == row.owner):
                rows[row.job_id] = row._replace(array_tasks="?", waiting_tasks=(0, 0))
    unstarted = defaultdict(list)
    for row in listed.values():
        if row.in_array and _is_unstarted(row, known.get(row.job_id)):
            unstarted[row.array_job_id].append(row)
    merged = defaultdict(set)
    for row in listed.values():
        if row.merged:
            merged[row.array_job_id].add(row.array_tasks)
    unlisted = defaultdict(list)
    for job_id in known.keys() - listed.keys():
        if (task := known[job_id].task) and not known[job_id].ended:
            unlisted[task[0]].append((job_id, task[1]))
    for array_id, parts in unstarted.items():
        base = listed.get(array_id)
        if base is None or base not in parts:
            # The last task has taken the array's id, so those that still wait keep their own.
            continue
        count = (values.range_count(base.array_tasks) or 1) - len(merged[array_id])
        added, started = [], merged[array_id] - {part.array_tasks for part in parts}
        if not base.has_ended:
            for job_id, number in unlisted[array_id]:
                if any(number in part for part in values.ranges(base.array_tasks) or ()):
                    rows[job_id] = base._replace(
                        job_id=job_id, array_tasks=str(number), merged=True
                    )
                    count -= 1
                    started.add(str(number))
        held = count * _is_held(base)
        for part in parts:
            if part is not base and not (part.has_ended or base.has_ended):
                del rows[part.job_id]
                count, held = count + 1, held + _is_held(part)
                added.append(part.array_tasks)
        waiting = _waiting_ids(base, added, started)
        rows[array_id] = _remainder(base, parts, count, held)._replace(waiting_ids=waiting)
    return rows


def _waiting_ids(base: Row, added: list[str], started: set[str]) -> str | None:
    if values.ranges(base.array_tasks) is None:
        return None
    own = base.array_tasks.partition("%")[0]
    if not (added or started):
        return own
    tasks = values.task_numbers(",".join([own, *added]))
    return values.task_ids(tasks - values.task_numbers(",".join(started)))


def _is_unstarted(row: Row, known: SavedJob | None) -> bool:
    waits = row.state in states.WAITING or (row.has_ended and not row.has_nodes)
    return waits and row.restarts == "0" and not (known and known.task and not known.ended)


def _is_held(row: Row) -> bool:
    state = states.live_state(row.state, row.reason)
    return state is not None and state[0] is JobState.QUEUED_HELD


def _remainder(base: Row, parts: list[Row], count: int, held: int) -> Row:
    """It is held only if all its tasks are."""
    if held < count and _is_held(base):
        free = next(part for part in parts if not (part.has_ended or _is_held(part)))
        base = base._replace(state=free.state, reason=free.reason)
    return base._replace(waiting_tasks=(count, held))
