"""Runs a cell's own commands, and parses what they print off the event loop."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from drmon_agents.scheduler import commands
from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.gridengine.cell import Cell

T = TypeVar("T")


class Client:
    def __init__(self, cell: Cell, timeout: float) -> None:
        self._cell = cell
        self._timeout = timeout

    async def ask(self, parse: Callable[[str], T], name: str, *args: str) -> T:
        text = (await self.run(name, *args)).checked()
        # A large cell's listing takes seconds, which the event loop must not spend.
        return await asyncio.to_thread(parse, text)

    async def run(self, name: str, *args: str) -> commands.Output:
        if not (program := self._cell.program(name)):
            raise PollError(f"there is no {name} under {self._cell.root}/bin")
        # Without it, qstat cuts the name of a job's queue instance to 30 characters.
        env = self._cell.environment() | {"SGE_LONG_QNAMES": "255"}
        return await commands.run(program, *args, env=env, timeout=self._timeout)
