"""What Slurm keeps from ordinary users. slurm.conf and slurmdbd.conf each have a `PrivateData`."""

import logging
import math
import re
import time

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.slurm.commands.client import Client
from drmon_agents.systems.slurm.parse.configuration import Configuration
from drmon_schemas.enums import Private

log = logging.getLogger(__name__)

#: Seconds between two readings of the database's setting, and between tries until one succeeds.
INTERVAL, RETRY = 60.0, 10.0

_WORDS = {
    "jobs": Private.JOBS,
    "usage": Private.USAGE,
    "reservations": Private.RESERVATIONS,
    "nodes": Private.MACHINES,
    "partitions": Private.QUEUES,
}
# sacctmgr prints slurm.conf's settings first, and only those if it cannot reach the database.
_DATABASES = re.compile(r"(?ms)^SlurmDBD configuration:.*?^PrivateData *= *(\S+)")


def _private(setting: str) -> frozenset[Private]:
    return frozenset(_WORDS[word] for word in setting.lower().split(",") if word in _WORDS)


class PrivacyReader:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._of_database: frozenset[Private] | None = None
        self._due = -math.inf

    async def current(self, settings: Configuration) -> frozenset[Private]:
        """It never fails. A database that has not answered yet is taken to hide usage."""
        private = _private(settings.given["PrivateData"])
        if not settings.has_database:
            return private
        if time.monotonic() >= self._due:
            await self._read()
            self._due = time.monotonic() + (RETRY if self._of_database is None else INTERVAL)
        return private | ({Private.USAGE} if self._of_database is None else self._of_database)

    async def _read(self) -> None:
        try:
            found = _DATABASES.search(await self._client.ask("sacctmgr", "show", "config"))
            if not found:
                raise PollError("sacctmgr show config did not give the database's PrivateData")
            self._of_database = _private(found[1])
        except PollError as error:
            if self._due == -math.inf:
                log.warning("users see only their own jobs until slurmdbd answers: %s", error)
