"""Asks scontrol for a job's details once, and only if squeue's row does not say enough."""

import asyncio
import math
import re
import time
from collections.abc import Mapping, Set
from operator import attrgetter

from drmon_agents.systems.slurm.commands.client import Client, new_token
from drmon_agents.systems.slurm.jobs import memory, requests
from drmon_agents.systems.slurm.parse import states
from drmon_agents.systems.slurm.parse.details import NO_DETAILS, JobDetails, parse_details
from drmon_agents.systems.slurm.parse.squeue import Row

#: Each job that is asked for by id is one call to the controller, which may limit their rate.
#: For more jobs than this, one call lists them all.
MOST_BY_ID = 20
#: Seconds between two listings of all jobs that serve only to learn how jobs asked for memory.
LISTING_INTERVAL = 60.0

_SCONTROL = ("scontrol", "--all", "--local", "--details", "--oneliner")
_ALLOCATION = attrgetter("submit", "start", "node_list", "cpus")
_GPU = re.compile("gpu|shard|mps")
_NO_SUCH_JOB = re.compile(r"Invalid job id|Job [0-9_+]+ not found")


class DetailsReader:
    def __init__(self, client: Client) -> None:
        self._client = client
        #: By job id: the details, and the row that they were read for. The cache spares the
        #: controller a call for each job in each poll.
        self._cache: dict[str, tuple[JobDetails, Row]] = {}
        self._listing_due = -math.inf

    async def read(self, rows: Mapping[str, Row], hosts: Set[str]) -> dict[str, JobDetails]:
        """By job id. `hosts` are the nodes on which it matters which cores or GPUs a job has."""
        required = {row.job_id: row for row in rows.values() if _needs_details(row, hosts)}
        optional = {row.job_id: row for row in rows.values() if _memory_is_unclear(row)}
        answers = {
            job_id: answer
            for job_id, row in (required | optional).items()
            if (answer := self._cache.get(job_id)) and _still_holds(*answer, row)
        }
        wanted = self._choose(
            [row for key, row in required.items() if key not in answers],
            [row for key, row in optional.items() if key not in answers and key not in required],
        )
        if wanted:
            token = new_token()
            output = await self._ask(wanted, token)
            found = await asyncio.to_thread(parse_details, output, token, rows)
            answers |= {row.job_id: (found.get(row.job_id, NO_DETAILS), row) for row in wanted}
        self._cache = answers
        return {job_id: details for job_id, (details, _) in answers.items()}

    def _choose(self, required: list[Row], optional: list[Row]) -> list[Row]:
        """All the required jobs, and as many optional ones as the same command has room for."""
        backlog = len(optional) > MOST_BY_ID and time.monotonic() >= self._listing_due
        if len(required) > MOST_BY_ID or backlog:
            self._listing_due = time.monotonic() + LISTING_INTERVAL
            return required + optional
        # Ended jobs come first, because a job's end is reported only once.
        optional.sort(key=lambda row: not row.has_ended)
        return required + optional[: MOST_BY_ID - len(required)]

    async def _ask(self, wanted: list[Row], token: str) -> str:
        env = {"SLURM_TIME_FORMAT": f"%s{token}"}
        if len(wanted) > MOST_BY_ID:
            return await self._client.ask(*_SCONTROL, "show", "job", env=env)
        # An array's last task has the array's own id, for which scontrol would print every task.
        ids = (f"{r.array_job_id}_{r.array_tasks}" if r.in_array else r.job_id for r in wanted)
        # On its command line, scontrol 22.05 takes one job or all. On stdin it takes several.
        script = "".join(f"show job {job_id}\n" for job_id in ids)
        output = await self._client.run(*_SCONTROL, env=env, stdin=script)
        errors = output.stderr.strip().splitlines()
        only_purged_jobs = errors and all(map(_NO_SUCH_JOB.search, errors))
        return output.stdout if only_purged_jobs else output.checked()


def _needs_details(row: Row, hosts: Set[str]) -> bool:
    # Only scontrol says when a job was resized, and whether backfill started it.
    if row.resized not in ("", "N/A") or row.time_limit == requests.BACKFILL_LIMIT:
        return row.has_nodes and row.state != "COMPLETING"
    if row.state not in states.PLACED:
        return False
    several_hosts = "[" in row.node_list or "," in row.node_list
    has_gpus = _GPU.search(row.tres + row.gres + row.gres_per_job) is not None
    return several_hosts or has_gpus or row.node_list in hosts


def _memory_is_unclear(row: Row) -> bool:
    placed = row.has_nodes and row.state != "COMPLETING"
    return placed and row.min_memory != "" and memory.request_of(row) is None


def _still_holds(details: JobDetails, old: Row, new: Row) -> bool:
    """An answer holds until the allocation changes. One with no hosts holds only for one state."""
    return _ALLOCATION(old) == _ALLOCATION(new) and bool(details.shares or old.state == new.state)
