"""Lists all jobs with squeue.

From 23.02, squeue's row for an array takes in every waiting task, and joins their reasons:
`Resources,JobHeldUser`. Only `--array` keeps them apart. That prints a line for each task, so it
is run as a second command, and only for the arrays that need it.
"""

import asyncio
from collections.abc import Mapping

from drmon_agents.systems.slurm.commands.client import Client, new_token
from drmon_agents.systems.slurm.parse import squeue, states, values
from drmon_agents.systems.slurm.parse.squeue import Row

#: `--local` keeps a federation's other clusters out.
_COMMAND = ("squeue", "--all", "--local", "--noheader", "--noconvert", "--states=all", "--sort=i")
_TASK_FIELDS = ("job_id", "array_job_id", "array_tasks", "reason")


class JobLister:
    def __init__(self, client: Client) -> None:
        self._client = client
        #: The last listing's rows, by line. A waiting job's line seldom changes between polls.
        self._row_cache: dict[str, Row] = {}

    async def rows(self, now: float) -> dict[str, Row]:
        """By job id. `now` must be from before the call."""
        token = new_token()
        output = await self._client.ask(*_COMMAND, env=squeue.environment(token))
        rows = await asyncio.to_thread(self._parse, output, token, now)
        return await self._with_task_reasons(rows)

    def _parse(self, output: str, token: str, now: float) -> dict[str, Row]:
        cached, lines = self._row_cache, squeue.lines(output, token)
        self._row_cache = {line: cached.get(line) or squeue.parse_row(line, now) for line in lines}
        # A federation's placeholder for a job that runs on another cluster is REVOKED.
        return {row.job_id: row for row in self._row_cache.values() if row.state != "REVOKED"}

    async def _with_task_reasons(self, rows: dict[str, Row]) -> dict[str, Row]:
        """Adds a `merged` row for each task that has its own id, in arrays with mixed reasons."""
        mixed = {row.job_id: row for row in rows.values() if "," in row.reason and _is_mixed(row)}
        if not mixed:
            return rows
        token = new_token()
        command = (*_COMMAND, "--array", f"--jobs={','.join(mixed)}")
        output = await self._client.ask(*command, env=squeue.environment(token, _TASK_FIELDS))
        found = await asyncio.to_thread(_task_rows, output, token, mixed)
        # A task that already has a row was not merged, and keeps that row.
        return rows | {key: row for key, row in found.items() if key in mixed or key not in rows}


def _is_mixed(row: Row) -> bool:
    """Whether the row is a waiting array's, with a reason that would change a task's state."""
    if not (row.state in states.WAITING and row.in_array and row.job_id == row.array_job_id):
        return False
    plain = states.live_state("PENDING", None)
    return any(states.live_state("PENDING", part) != plain for part in row.reason.split(","))


def _task_rows(output: str, token: str, arrays: Mapping[str, Row]) -> dict[str, Row]:
    """A copy of the array's row for each job id in the output, with that id's own reason."""
    waiting = {key: values.ranges(row.array_tasks) or () for key, row in arrays.items()}
    found: dict[str, Row] = {}
    for line in squeue.lines(output, token):
        job_id, array_id, task, reason = line.split("\0")
        if job_id in found or array_id not in arrays:
            continue
        array = arrays[array_id]
        if job_id == array_id:
            found[job_id] = array._replace(reason=reason)
        elif any(values.number(task) in part for part in waiting[array_id] if task.isdigit()):
            found[job_id] = array._replace(
                job_id=job_id, array_tasks=task, reason=reason, merged=True
            )
    return found
