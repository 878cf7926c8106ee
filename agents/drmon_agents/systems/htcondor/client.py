"""Runs HTCondor's commands, and parses what they print off the event loop."""

import asyncio
from collections.abc import Iterable

from drmon_agents.scheduler.commands import Commands
from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.htcondor.parse.classads import Ad, parse_json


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

    async def setting(self, address: str, name: str) -> str | None:
        """A daemon's own value for it. None if it has none, or does not tell."""
        try:
            value = (await self.ask("condor_config_val", "-address", address, name)).strip()
        except PollError:
            return None
        return value if value and not value.startswith("Not defined") else None
