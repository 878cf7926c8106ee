"""Runs HTCondor's commands, and parses what they print off the event loop."""

import asyncio
import os
from collections.abc import Iterable

from drmon_agents.scheduler import commands
from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.htcondor import installation
from drmon_agents.systems.htcondor.parse.classads import Ad, parse_json


class Client:
    def __init__(self, timeout: float) -> None:
        self.timeout = timeout

    async def ask(self, name: str, *args: str, attributes: Iterable[str]) -> list[Ad]:
        if not (program := installation.program(name)):
            raise PollError(f"there is no {name} in PATH")
        form = ("-json", "-attributes", ",".join(attributes))
        output = await commands.run(program, *args, *form, env=os.environ, timeout=self.timeout)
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
        if not (program := installation.program("condor_config_val")):
            return None
        query = ("-address", address, name)
        try:
            output = await commands.run(program, *query, env=os.environ, timeout=self.timeout)
            value = output.checked().strip()
        except PollError:
            return None
        return value if value and not value.startswith("Not defined") else None
