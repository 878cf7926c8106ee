"""Finds out what `PrivateData` hides from the agent's account, and from ordinary users.

Under PrivateData most commands still succeed, and only show less. So the setting has to be read.
"""

import logging
import math
import pwd
import time
from typing import NamedTuple

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.slurm.commands.client import Client
from drmon_agents.systems.slurm.parse import configuration
from drmon_agents.systems.slurm.parse.configuration import Configuration
from drmon_schemas.enums import Listed, Private

log = logging.getLogger(__name__)

#: Seconds between two readings of the database's setting, and between tries until one succeeds.
INTERVAL, RETRY = 60.0, 10.0


class Visibility(NamedTuple):
    config: Configuration
    #: The listings that the agent's account does not see in full under that configuration.
    hidden: frozenset[Listed]


class PrivacyReader:
    def __init__(self, client: Client, uid: int) -> None:
        self._client, self._uid = client, uid
        self._of_database: frozenset[Private] | None = None
        self._due = -math.inf

    @property
    def account(self) -> str:
        try:
            return pwd.getpwuid(self._uid).pw_name
        except KeyError:
            return str(self._uid)

    async def visibility(self) -> Visibility:
        """Root, SlurmUser and operators see everything."""
        output = await self._client.ask("scontrol", "show", "config")
        config = configuration.parse_configuration(output)
        sees_all = not config.private or self._uid in (0, config.slurm_uid)
        if not sees_all and config.has_database:
            command = "scontrol", "show", "assoc_mgr", "flags=users", f"users={self.account}"
            sees_all = configuration.is_operator(await self._client.ask(*command), self._uid)
        return Visibility(config, frozenset() if sees_all else config.private)

    async def private_from_users(self, config: Configuration) -> frozenset[Private]:
        """slurm.conf's PrivateData and slurmdbd.conf's, together. Never raises PollError.

        Until the database has answered, it is taken to hide usage.
        """
        private = configuration.private_data(config.given["PrivateData"])
        if not config.has_database:
            return private
        if time.monotonic() >= self._due:
            await self._ask_database()
            self._due = time.monotonic() + (RETRY if self._of_database is None else INTERVAL)
        return private | ({Private.USAGE} if self._of_database is None else self._of_database)

    async def _ask_database(self) -> None:
        try:
            output = await self._client.ask("sacctmgr", "show", "config")
            self._of_database = configuration.database_private_data(output)
        except PollError as error:
            if self._due == -math.inf:
                log.warning("users see only their own jobs until slurmdbd answers: %s", error)
