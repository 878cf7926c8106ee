"""The time limits of QOSes and accounts, which a job that asks for none may be given."""

import asyncio
import math
import re
import time
from typing import NamedTuple

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.slurm.commands.client import Client

#: How often they are read, in seconds.
INTERVAL = 300.0

_COMMAND = ("scontrol", "--oneliner", "show", "assoc_mgr", "flags=assoc,qos")
_HOLDER = re.compile(r"QOS=(?P<qos>\S+)\(\d+\) |ClusterName=\S+ Account=(?P<account>\S+) ")
_MINUTES = re.compile(r" (?:MaxWallPJ|GrpWall)=([0-9]{1,9})\b")
_BY_SIZE = re.compile(r" MaxTRESMinsPJ=\S")

#: In seconds. None among them is a limit that depends on the job's size.
Times = set[float | None]


class TimeLimits(NamedTuple):
    """A name that is absent is not known."""

    by_qos: dict[str, Times]
    #: Those of the account, and of any user in it.
    by_account: dict[str, Times]


def parse_time_limits(output: str) -> TimeLimits:
    walls = TimeLimits({}, {})
    for line in output.splitlines():
        if holder := _HOLDER.match(line):
            table = walls.by_qos if holder["qos"] else walls.by_account
            times = table.setdefault(holder["qos"] or holder["account"], set())
            times.update(int(minutes) * 60.0 for minutes in _MINUTES.findall(line))
            if _BY_SIZE.search(line):
                times.add(None)
    return walls


class TimeLimitsReader:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._walls = TimeLimits({}, {})
        self._due = -math.inf

    async def current(self) -> TimeLimits:
        """It never fails: what was last read stands."""
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + INTERVAL
            try:
                output = await self._client.ask(*_COMMAND)
            except PollError:
                return self._walls
            self._walls = await asyncio.to_thread(parse_time_limits, output)
        return self._walls
