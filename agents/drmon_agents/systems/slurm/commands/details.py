"""Asks for a job's allocation once, and only if squeue's row does not say enough."""

import asyncio
import math
import re
import time
from collections.abc import Mapping, Set

from drmon_agents.systems.slurm.commands.client import Client, new_token
from drmon_agents.systems.slurm.jobs import memory, requests
from drmon_agents.systems.slurm.parse import details, states
from drmon_agents.systems.slurm.parse.details import JobDetails
from drmon_agents.systems.slurm.parse.squeue import Row

#: Each job that is asked for by id is one call to the controller, which may limit their rate.
#: For more than this many, one call lists all jobs.
MOST_BY_ID = 20
#: All jobs are listed at most this often, in seconds, only to learn how some asked for memory.
LISTING_INTERVAL = 60.0

_SCONTROL = ("scontrol", "--all", "--local", "--details", "--oneliner")
_GPU = re.compile("gpu|shard|mps")
_LEFT = re.compile(r"Invalid job id|Job [0-9_+]+ not found")


class DetailsReader:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._answers: dict[str, tuple[tuple[str, ...], JobDetails | None]] = {}
        self._listing_due = -math.inf

    async def poll(self, rows: Mapping[str, Row], hosts: Set[str]) -> dict[str, JobDetails]:
        """For jobs on several hosts, with GPUs, on one of `hosts`, or that were resized.

        Where there is room, also for those whose rows do not show how they asked for memory.
        """
        needy = {row.job_id: row for row in rows.values() if _needs(row, hosts)}
        unclear = {row.job_id: row for row in rows.values() if _is_unclear(row)}
        answers = {
            job_id: answer
            for job_id, row in (needy | unclear).items()
            if (answer := self._answers.get(job_id)) and answer[0] == _key(row, answer[1])
        }
        wanted = [row for job_id, row in needy.items() if job_id not in answers]
        more = [row for i, row in unclear.items() if i not in answers and i not in needy]
        crowded = len(more) > MOST_BY_ID and time.monotonic() >= self._listing_due
        if len(wanted) > MOST_BY_ID or crowded:
            self._listing_due = time.monotonic() + LISTING_INTERVAL
            wanted += more
        else:
            # The end of a job is told once, so those that have ended come first.
            more.sort(key=lambda row: not row.has_ended)
            wanted += more[: MOST_BY_ID - len(wanted)]
        if wanted:
            token = new_token()
            output = await self._ask(wanted, token)
            found = await asyncio.to_thread(details.parse_allocations, output, token, rows)
            for row in wanted:
                answers[row.job_id] = _key(row, found.get(row.job_id)), found.get(row.job_id)
        self._answers = answers
        return {job_id: found for job_id, (_, found) in answers.items() if found is not None}

    async def _ask(self, wanted: list[Row], token: str) -> str:
        env = details.environment(token)
        if len(wanted) > MOST_BY_ID:
            return await self._client.ask(*_SCONTROL, "show", "job", env=env)
        # On its command line, scontrol 22.05 takes one job or all.
        script = "".join(f"show job {_spelling(row)}\n" for row in wanted)
        output = await self._client.run(*_SCONTROL, env=env, stdin=script)
        complaints = output.stderr.strip().splitlines()
        left_since = complaints and all(map(_LEFT.search, complaints))
        return output.stdout if left_since else output.checked()


def _needs(row: Row, hosts: Set[str]) -> bool:
    if row.resized not in ("", "N/A") or row.time_limit == requests.YEAR:
        return row.has_nodes and row.state != "COMPLETING"
    if row.state not in states.PLACED:
        return False
    several = "[" in row.node_list or "," in row.node_list
    return (
        several
        or row.node_list in hosts
        or bool(_GPU.search(row.tres + row.gres + row.gres_per_job))
    )


def _is_unclear(row: Row) -> bool:
    placed = row.has_nodes and row.state != "COMPLETING"
    return placed and row.min_memory != "" and memory.asked(row) is None


def _key(row: Row, answer: JobDetails | None) -> tuple[str, ...]:
    """What makes it worth asking again."""
    return row.submit, row.start, row.node_list, row.cpus, "" if answer else row.state


def _spelling(row: Row) -> str:
    # The array's own id, which its last task has, would bring all its tasks.
    return f"{row.array_job_id}_{row.array_tasks}" if row.in_array else row.job_id
