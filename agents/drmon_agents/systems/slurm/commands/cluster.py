"""Reads all that is not a job: settings, nodes, partitions, reservations and request counters.

Under PrivateData most commands still succeed, and only show less. So that setting has to be read.
"""

import asyncio
import contextlib
import logging
import math
import pwd
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.slurm.commands.client import Client
from drmon_agents.systems.slurm.parse import configuration
from drmon_agents.systems.slurm.parse.configuration import (
    Configuration,
    TimeLimits,
    parse_time_limits,
)
from drmon_agents.systems.slurm.parse.machines import Node, parse_nodes
from drmon_agents.systems.slurm.parse.partitions import Partition, parse_partitions
from drmon_agents.systems.slurm.parse.reservations import Reservation, parse_reservations
from drmon_agents.systems.slurm.parse.sdiag import Counters, parse_counters
from drmon_schemas.enums import Listed, Private

log = logging.getLogger(__name__)

T = TypeVar("T")

#: Seconds between two readings of the time limits of QOSes and accounts.
TIME_LIMITS_INTERVAL = 300.0
#: Seconds between two readings of the database's PrivateData, and between tries until one succeeds.
PRIVACY_INTERVAL, PRIVACY_RETRY = 60.0, 10.0


class Resources(NamedTuple):
    nodes: dict[str, Node]
    partitions: dict[str, Partition]
    reservations: dict[str, Reservation]
    #: The kinds that the agent's account may not list. They are empty above.
    denied: frozenset[Listed]


class ClusterReader:
    def __init__(self, client: Client, uid: int) -> None:
        self._client, self._uid = client, uid
        self._time_limits = TimeLimits({}, {})
        self._private_in_database: frozenset[Private] | None = None
        self._time_limits_due = self._privacy_due = -math.inf

    @property
    def account(self) -> str:
        try:
            return pwd.getpwuid(self._uid).pw_name
        except KeyError:
            return str(self._uid)

    async def config(self) -> Configuration:
        """`private` is emptied if the agent is root, SlurmUser or an operator, who see all."""
        output = await self._client.ask("scontrol", "show", "config")
        config = configuration.parse_configuration(output)
        sees_all = not config.private or await self.is_privileged(config)
        return config._replace(private=frozenset()) if sees_all else config

    async def is_privileged(self, config: Configuration) -> bool:
        """Whether PrivateData hides nothing from the agent's account."""
        if self._uid in (0, config.slurm_uid):
            return True
        if not config.has_database:
            return False
        command = "scontrol", "show", "assoc_mgr", "flags=users", f"users={self.account}"
        return configuration.is_operator(await self._client.ask(*command), self._uid)

    async def resources(self, now: float) -> Resources:
        nodes = await self._show("node", parse_nodes)
        partitions = await self._show("partition", parse_partitions)
        listed = await self._show("reservation", lambda text: parse_reservations(text, nodes or {}))
        # Slurm lists a reservation for a while after its end.
        reservations = {
            name: each
            for name, each in (listed or {}).items()
            if (each.info.reserved_end_time or now) >= now
        }
        answers = {Listed.MACHINES: nodes, Listed.QUEUES: partitions, Listed.RESERVATIONS: listed}
        denied = frozenset(kind for kind, answer in answers.items() if answer is None)
        return Resources(nodes or {}, partitions or {}, reservations, denied)

    async def _show(self, kind: str, parse: Callable[[str], dict[str, T]]) -> dict[str, T] | None:
        """None if the agent's account may not list this kind."""
        output = await self._client.run("scontrol", "--all", "--oneliner", "show", kind)
        if output.status and "permission denied" in (output.stderr + output.stdout).lower():
            return None
        found = await asyncio.to_thread(parse, output.checked())
        if not found and f"no {kind}s in the system" not in output.stdout.lower():
            raise PollError(f"scontrol show {kind} printed neither a {kind} nor that there is none")
        return found

    # The methods from here on never raise PollError.

    async def counters(self) -> Counters:
        try:
            return parse_counters(await self._client.ask("sdiag"))
        except PollError:
            return Counters()

    async def time_limits(self) -> TimeLimits:
        """Returns the last answer until the next is due, and also if the command fails."""
        if time.monotonic() >= self._time_limits_due:
            self._time_limits_due = time.monotonic() + TIME_LIMITS_INTERVAL
            command = "scontrol", "--oneliner", "show", "assoc_mgr", "flags=assoc,qos"
            with contextlib.suppress(PollError):
                self._time_limits = await self._client.parse(parse_time_limits, *command)
        return self._time_limits

    async def private_from_users(self, config: Configuration) -> frozenset[Private]:
        """slurm.conf's PrivateData and slurmdbd.conf's. Until slurmdbd answers, it hides usage."""
        private = configuration.private_data(config.given["PrivateData"])
        if not config.has_database:
            return private
        if time.monotonic() >= self._privacy_due:
            try:
                output = await self._client.ask("sacctmgr", "show", "config")
                self._private_in_database = configuration.database_private_data(output)
            except PollError as error:
                if self._privacy_due == -math.inf:
                    log.warning("users see only their own jobs until slurmdbd answers: %s", error)
            pause = PRIVACY_RETRY if self._private_in_database is None else PRIVACY_INTERVAL
            self._privacy_due = time.monotonic() + pause
        in_database = self._private_in_database
        return private | ({Private.USAGE} if in_database is None else in_database)
