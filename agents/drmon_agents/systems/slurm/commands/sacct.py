"""Queries the accounting database."""

import asyncio
import time

from drmon_agents.systems.slurm.commands.client import Client, new_token
from drmon_agents.systems.slurm.parse import states
from drmon_agents.systems.slurm.parse.sacct import COLUMNS, Run, parse_runs

#: With a range of time, selects the runs that ended in it. Their TotalCPU is then 0.
ENDED_RUNS = ("--allocations", f"--state={','.join([*states.ENDED, 'REQUEUED'])}")

_COMMAND = ("sacct", "--allusers", "--duplicates", "--local", "--noheader", "--parsable2")


async def query(client: Client, *selection: str) -> dict[str, list[Run]]:
    """By job id, oldest first."""
    token = new_token()
    layout = "--noconvert", f"--delimiter={token}", f"--format={','.join(COLUMNS)}"
    output = await client.ask(*_COMMAND, *layout, *selection, env={"TZ": "UTC0"})
    return await asyncio.to_thread(parse_runs, output, token)


def spelling(job_id: str, array_id: str | None, task: int | str | None) -> str:
    """For `--jobs`. An array's last task has the array's id, for which sacct prints every task."""
    return f"{job_id}_{task}" if array_id == job_id else job_id


def since(seconds: float) -> str:
    return f"--starttime={_time(seconds)}"


def until(seconds: float) -> str:
    return f"--endtime={_time(seconds)}"


def _time(seconds: float) -> str:
    return time.strftime("%FT%T", time.gmtime(seconds))
