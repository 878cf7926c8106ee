"""Grid Engine's entry in the registry."""

from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.host.node import Node
from drmon_agents.scheduler.protocol import Scheduler
from drmon_agents.systems.base import BatchSystem, ScriptDirectives
from drmon_agents.systems.decoded import Decoded
from drmon_bus.config.settings import HostSettings, SchedulerSettings

if TYPE_CHECKING:
    from drmon_agents.scheduler.books import Books


class GridEngine(BatchSystem):
    name = "gridengine"
    variable = "SGE_ROOT"

    def find_node(self, settings: HostSettings, root: Path) -> Node | None:
        from drmon_agents.systems.gridengine.node.survey import find_node

        return find_node(settings, root)

    def has_commands(self) -> bool:
        from drmon_agents.systems.gridengine.cell import find_cell

        return bool((cell := find_cell()) and cell.program("qstat"))

    def scheduler(self, settings: SchedulerSettings, saved: SavedState) -> Scheduler:
        from drmon_agents.systems.gridengine.cell import find_cell
        from drmon_agents.systems.gridengine.poll import GridEngineScheduler

        cell = find_cell()
        assert cell
        return GridEngineScheduler(cell, settings, saved)

    def books(self, settings: SchedulerSettings) -> "Books":
        from drmon_agents.systems.gridengine.books.sources import CellBooks

        return CellBooks(settings.command_timeout)

    def saved_books(self, path: Path, zone: tzinfo | None) -> "Books":
        from drmon_agents.systems.gridengine.books.sources import SavedBooks

        # The file has Unix times, so it needs no zone.
        return SavedBooks(path)

    def decode(self, text: str) -> Decoded:
        from drmon_agents.systems.gridengine.decode.dispatch import decode

        return decode(text)

    def directives(self, script: str, memory_resource: str | None) -> ScriptDirectives:
        from drmon_agents.systems.gridengine import directives

        if memory_resource is not None and not directives.RESOURCE_NAME.fullmatch(memory_resource):
            raise ValueError(f"{memory_resource!r} is not the name of a resource")
        return ScriptDirectives(directives.forms(memory_resource), directives.left_out(script))
