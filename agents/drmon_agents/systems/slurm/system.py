"""Slurm's entry in the registry."""

import os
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


class Slurm(BatchSystem):
    name = "slurm"
    variable = "SLURM_CONF"

    def find_node(self, settings: HostSettings, root: Path) -> Node | None:
        from drmon_agents.systems.slurm.node.survey import find_node

        return find_node(settings, root)

    def has_commands(self) -> bool:
        from drmon_agents.systems.slurm.commands.client import is_configured

        return is_configured()

    def scheduler(self, settings: SchedulerSettings, saved: SavedState) -> Scheduler:
        from drmon_agents.systems.slurm.commands.client import Client
        from drmon_agents.systems.slurm.poll import SlurmScheduler

        return SlurmScheduler(Client(settings.command_timeout), os.geteuid(), settings, saved)

    def books(self, settings: SchedulerSettings) -> "Books":
        from drmon_agents.systems.slurm.books.cluster import ClusterBooks
        from drmon_agents.systems.slurm.commands.client import Client

        return ClusterBooks(Client(settings.command_timeout), os.geteuid())

    def saved_books(self, path: Path, zone: tzinfo | None) -> "Books":
        from drmon_agents.systems.slurm.books.saved import SavedBooks

        return SavedBooks(path, zone)

    def decode(self, text: str) -> Decoded:
        from drmon_agents.systems.slurm.decode.dispatch import decode

        return decode(text)

    def directives(self, script: str, memory_resource: str | None) -> ScriptDirectives:
        from drmon_agents.systems.slurm import directives

        if memory_resource is not None:
            raise ValueError(f"{self.name} has no choice of memory resource")
        left_out = directives.UNSUPPORTED | directives.set_by(script)
        return ScriptDirectives(directives.FORMS, left_out)
