"""HTCondor's entry in the registry."""

import shutil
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


class HTCondor(BatchSystem):
    name = "htcondor"
    variable = "CONDOR_CONFIG"

    def find_node(self, settings: HostSettings, root: Path) -> Node | None:
        from drmon_agents.systems.htcondor.node.survey import find_node

        return find_node(settings, root)

    def has_commands(self) -> bool:
        from drmon_agents.systems.htcondor.installation import is_configured

        return is_configured() and bool(shutil.which("condor_q"))

    def scheduler(self, settings: SchedulerSettings, saved: SavedState) -> Scheduler:
        from drmon_agents.systems.htcondor.poll import HTCondorScheduler

        return HTCondorScheduler(settings, saved)

    def books(self, settings: SchedulerSettings) -> "Books":
        from drmon_agents.systems.htcondor.books.schedds import PoolBooks

        return PoolBooks(settings.command_timeout)

    def saved_books(self, path: Path, zone: tzinfo | None) -> "Books":
        from drmon_agents.systems.htcondor.books.saved import SavedBooks

        # Ads have Unix times, so they need no zone.
        return SavedBooks(path)

    def decode(self, text: str) -> Decoded:
        from drmon_agents.systems.htcondor.decode import decode

        return decode(text)

    def directives(self, script: str, memory_resource: str | None) -> ScriptDirectives:
        from drmon_agents.systems.htcondor import directives

        if memory_resource is not None:
            raise ValueError(f"{self.name} has no choice of memory resource")
        return ScriptDirectives(
            directives.FORMS, directives.UNSUPPORTED | directives.already_set(script)
        )
