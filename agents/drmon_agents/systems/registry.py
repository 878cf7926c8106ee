"""The batch systems that drmon knows, and which of them this machine has."""

import os
from pathlib import Path

from drmon_agents.host.node import Node
from drmon_agents.systems.base import BatchSystem
from drmon_agents.systems.gridengine.system import GridEngine
from drmon_agents.systems.htcondor.system import HTCondor
from drmon_agents.systems.slurm.system import Slurm
from drmon_bus.config.settings import HostSettings, SchedulerSettings
from drmon_bus.errors import FatalError

SYSTEMS: dict[str, BatchSystem] = {
    system.name: system for system in (GridEngine(), Slurm(), HTCondor())
}


def named(name: str) -> BatchSystem:
    if name not in SYSTEMS:
        raise FatalError(f"unknown batch system {name!r}; there is {', '.join(SYSTEMS)}")
    return SYSTEMS[name]


def find_node(settings: HostSettings, root: Path) -> Node | None:
    """The batch system that runs on this host or, if none does, the first that is installed."""
    installed = None
    for system in _candidates(settings.scheduler):
        node = system.find_node(settings, root)
        if node and node.runs_here():
            return node
        installed = installed or node
    return installed


def find_system(settings: SchedulerSettings) -> BatchSystem | None:
    """The first batch system whose client commands this machine has."""
    return next((each for each in _candidates(settings.scheduler) if each.has_commands()), None)


def _candidates(chosen: str) -> list[BatchSystem]:
    if chosen:
        return [named(chosen)]
    return sorted(SYSTEMS.values(), key=lambda system: not os.environ.get(system.variable))
