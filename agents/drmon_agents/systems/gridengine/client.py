"""Runs a cell's own commands."""

from collections.abc import Mapping
from pathlib import Path

from drmon_agents.scheduler.commands import Commands
from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.gridengine.cell import Cell


class Client(Commands):
    def __init__(self, cell: Cell, timeout: float) -> None:
        super().__init__(timeout)
        self._cell = cell

    def program(self, name: str) -> Path:
        if not (found := self._cell.program(name)):
            raise PollError(f"there is no {name} under {self._cell.root}/bin")
        return found

    def environment(self) -> Mapping[str, str]:
        # Without SGE_LONG_QNAMES, qstat cuts the name of a job's queue instance to 30 characters.
        return self._cell.environment() | {"SGE_LONG_QNAMES": "255"}
