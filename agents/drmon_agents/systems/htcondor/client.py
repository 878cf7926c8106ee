"""Queries HTCondor through its commands: ads, settings, and a schedd's new history."""

import asyncio
import logging
import time
from collections.abc import Iterable, Sequence

from drmon_agents.scheduler.commands import Commands
from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.htcondor.parse.classads import Ad, parse_json

log = logging.getLogger(__name__)

#: The most jobs in one read of a history. Each timeout halves the limit, down to the minimum.
MAX_READ, MIN_READ = 20_000, 100
#: A history cursor is a ClassAd expression for the newest job read. This one matches no job.
START = "ClusterId =?= -1"
_KEY = ("ClusterId", "ProcId", "EnteredCurrentStatus")


class Client(Commands):
    async def ads(self, name: str, *args: str, attributes: Iterable[str]) -> list[Ad]:
        output = await self.run(name, *args, "-json", "-attributes", ",".join(attributes))
        text = output.checked()
        # An empty queue prints nothing, and so does a failure that leaves the exit status 0.
        if "Failed to fetch ads" in output.stderr:
            raise PollError(f"{name} says: {' '.join(output.stderr.split())[:300]}")
        try:
            ads, stray = await asyncio.to_thread(parse_json, text)
        except ValueError as error:
            raise PollError(f"{name}: {error}") from None
        if stray:
            raise PollError(f"{name} printed something that is not JSON: {stray[0][:300]}")
        return ads


class HistoryReader:
    """Reads by cursor, since no time in the ads follows the order in which they were written."""

    def __init__(self, client: Client, schedd: str) -> None:
        self._client, self._schedd = client, schedd
        self._limit = MAX_READ
        self._last_error = ""

    async def end(self, address: str) -> str | None:
        """A cursor at the newest job. None if the history cannot be read."""
        # A remote query needs Owner, by which a job's ad is told from the reply's last message.
        ads = await self._ask(address, ("-match", "1"), (*_KEY, "Owner"))
        return None if ads is None else cursor_after(ads, START)

    async def since(self, address: str, cursor: str, attributes: Sequence[str]) -> list[Ad] | None:
        """The ads after the cursor, oldest first. None if the history cannot be read."""
        limit, began = self._limit, time.monotonic()
        ads = await self._ask(address, ("-since", cursor, "-scanlimit", str(limit)), attributes)
        if ads is None:
            # A backlog that cannot be read in time would otherwise block all later ends.
            if time.monotonic() - began >= self._client.timeout:
                self._limit = max(MIN_READ, limit // 2)
            return None
        self._limit = MAX_READ
        if len(ads) >= limit:
            log.warning(
                "more than %d jobs have left %s since its history was last read; "
                "how the older ones ended stays unknown",
                limit - 1,
                self._schedd,
            )
        return ads[::-1]

    async def _ask(
        self, address: str, args: Sequence[str], attributes: Sequence[str]
    ) -> list[Ad] | None:
        try:
            ads = await self._client.ads(
                "condor_history", "-name", address, *args, attributes=attributes
            )
        except PollError as error:
            if str(error) != self._last_error:
                log.warning("how the jobs of %s end is unknown for now: %s", self._schedd, error)
            self._last_error = str(error)
            return None
        self._last_error = ""
        return ads


def cursor_after(ads: Sequence[Ad], cursor: str) -> str:
    """The cursor after reading `ads`, which are oldest first."""
    for ad in reversed(ads):
        known = {name: value for name in _KEY if (value := ad.signed(name)) is not None}
        if "ClusterId" in known and "ProcId" in known:
            return " && ".join(f"{name} =?= {value}" for name, value in known.items())
    return cursor
