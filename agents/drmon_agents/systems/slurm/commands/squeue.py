"""Tells why each of an array's waiting tasks waits, where squeue has run the reasons together.

From 23.02 on, its row for an array takes in every waiting task, and reads `Resources,JobHeldUser`.
Only `--array` keeps them apart. It prints a line for each task, so it is kept for such arrays.
"""

import asyncio
from collections.abc import Mapping

from drmon_agents.systems.slurm.commands.client import Client, new_token
from drmon_agents.systems.slurm.parse import squeue, states, values
from drmon_agents.systems.slurm.parse.squeue import Row

_FIELDS = ("job_id", "array_job_id", "array_tasks", "reason")


async def separated(client: Client, rows: dict[str, Row]) -> dict[str, Row]:
    """With a `merged` row for each task of such an array that has an id of its own."""
    mixed = {row.job_id: row for row in rows.values() if "," in row.reason and _is_mixed(row)}
    if not mixed:
        return rows
    token = new_token()
    command = (*squeue.COMMAND, "--array", f"--jobs={','.join(mixed)}")
    listing = await client.ask(*command, env=squeue.environment(token, _FIELDS))
    found = await asyncio.to_thread(_reasons, listing, token, mixed)
    # A task that has a row already was not merged.
    return rows | {key: row for key, row in found.items() if key in mixed or key not in rows}


def _is_mixed(row: Row) -> bool:
    """It matters only if one of the reasons gives a state or sub-state."""
    if not (row.state in states.WAITING and row.in_array and row.job_id == row.array_job_id):
        return False
    plain = states.live_state("PENDING", None)
    return any(states.live_state("PENDING", part) != plain for part in row.reason.split(","))


def _reasons(listing: str, token: str, mixed: Mapping[str, Row]) -> dict[str, Row]:
    tasks = {key: values.ranges(row.array_tasks) or () for key, row in mixed.items()}
    found: dict[str, Row] = {}
    for line in squeue.lines(listing, token):
        job_id, array_id, task, reason = line.split("\0")
        if job_id in found or array_id not in mixed:
            continue
        base = mixed[array_id]
        if job_id == array_id:
            found[job_id] = base._replace(reason=reason)
        elif any(values.number(task) in part for part in tasks[array_id] if task.isdigit()):
            found[job_id] = base._replace(
                job_id=job_id, array_tasks=task, reason=reason, merged=True
            )
    return found
