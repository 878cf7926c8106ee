"""Reads the cluster's nodes, partitions, reservations, request counters and time limits."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.slurm.commands.client import Client
from drmon_agents.systems.slurm.parse.configuration import TimeLimits, parse_time_limits
from drmon_agents.systems.slurm.parse.machines import Node, parse_nodes
from drmon_agents.systems.slurm.parse.partitions import Partition, parse_partitions
from drmon_agents.systems.slurm.parse.reservations import Reservation, parse_reservations
from drmon_agents.systems.slurm.parse.sdiag import Counters, parse_counters
from drmon_schemas.enums import Listed

T = TypeVar("T")

#: Seconds between two readings of the time limits of QOSes and accounts.
TIME_LIMITS_INTERVAL = 300.0


class Resources(NamedTuple):
    nodes: dict[str, Node]
    partitions: dict[str, Partition]
    reservations: dict[str, Reservation]
    #: The kinds that the agent's account may not list. They are empty above.
    denied: frozenset[Listed]


async def read_resources(client: Client, now: float) -> Resources:
    nodes = await _show(client, "node", parse_nodes)
    partitions = await _show(client, "partition", parse_partitions)
    listed = await _show(client, "reservation", lambda text: parse_reservations(text, nodes or {}))
    # Slurm lists a reservation for a while after its end.
    reservations = {
        name: each
        for name, each in (listed or {}).items()
        if (each.info.reserved_end_time or now) >= now
    }
    answers = {Listed.MACHINES: nodes, Listed.QUEUES: partitions, Listed.RESERVATIONS: listed}
    denied = frozenset(kind for kind, answer in answers.items() if answer is None)
    return Resources(nodes or {}, partitions or {}, reservations, denied)


async def _show(
    client: Client, kind: str, parse: Callable[[str], dict[str, T]]
) -> dict[str, T] | None:
    """None if the agent's account may not list this kind."""
    output = await client.run("scontrol", "--all", "--oneliner", "show", kind)
    if output.status and "permission denied" in (output.stderr + output.stdout).lower():
        return None
    found = await asyncio.to_thread(parse, output.checked())
    if not found and f"no {kind}s in the system" not in output.stdout.lower():
        raise PollError(f"scontrol show {kind} printed neither a {kind} nor that there is none")
    return found


async def read_counters(client: Client) -> Counters:
    """If sdiag fails, the counters are unknown and the poll goes on."""
    try:
        return parse_counters(await client.ask("sdiag"))
    except PollError:
        return Counters()


class TimeLimitsReader:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._limits = TimeLimits({}, {})
        self._due = -math.inf

    async def read(self) -> TimeLimits:
        """Returns the last answer until the next is due, and also if the command fails."""
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + TIME_LIMITS_INTERVAL
            command = "scontrol", "--oneliner", "show", "assoc_mgr", "flags=assoc,qos"
            with contextlib.suppress(PollError):
                self._limits = await self._client.parse(parse_time_limits, *command)
        return self._limits
