"""Slurm's entry in the registry."""

from pathlib import Path

from drmon_agents.host.node import Node
from drmon_agents.scheduler.protocol import Scheduler
from drmon_agents.systems.base import BatchSystem, ScriptDirectives
from drmon_agents.systems.decoded import Decoded
from drmon_bus.config.settings import HostSettings, SchedulerSettings


class Slurm(BatchSystem):
    name = "slurm"
    variable = "SLURM_CONF"

    def find_node(self, settings: HostSettings, root: Path) -> Node | None:
        from drmon_agents.systems.slurm.node.survey import find_node

        return find_node(settings, root)

    def find_scheduler(self, settings: SchedulerSettings) -> Scheduler | None:
        from drmon_agents.systems.slurm.poll import find_scheduler

        return find_scheduler(settings)

    def decode(self, text: str) -> Decoded:
        from drmon_agents.systems.slurm.decode import decode

        return decode(text)

    def directives(self, script: str, memory_resource: str | None) -> ScriptDirectives:
        from drmon_agents.systems.slurm import directives

        if memory_resource is not None:
            raise ValueError(f"{self.name} has no choice of memory resource")
        return ScriptDirectives(directives.FORMS, directives.UNSUPPORTED | directives.taken(script))
