"""What a batch system supplies to drmon."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.host.node import Node
from drmon_agents.scheduler.protocol import Scheduler
from drmon_agents.systems.decoded import Decoded
from drmon_bus.config.settings import HostSettings, SchedulerSettings
from drmon_schemas.directives import DirectiveForm, LimitName

if TYPE_CHECKING:
    from drmon_agents.scheduler.books import Books


class ScriptDirectives(NamedTuple):
    """How to add limits to one job script."""

    forms: list[DirectiveForm]
    #: The limits that must get no directive, each with the reason.
    left_out: Mapping[LimitName, str]


class BatchSystem(ABC):
    """Each method imports what it needs, so that a host agent loads no scheduler's parsers."""

    #: As `--scheduler` spells it.
    name: ClassVar[str]
    #: The environment variable that, when set, puts this system first on a machine with several.
    variable: ClassVar[str]

    @abstractmethod
    def find_node(self, settings: HostSettings, root: Path) -> Node | None:
        """For the host agent. None if the system is not installed under `root`."""

    @abstractmethod
    def has_commands(self) -> bool:
        """Whether this machine has the system's client commands. It runs none of them."""

    @abstractmethod
    def scheduler(self, settings: SchedulerSettings, saved: SavedState) -> Scheduler:
        """For the scheduler agent, on a machine that has the commands."""

    def books(self, settings: SchedulerSettings) -> "Books | None":
        """The scheduler's own records of ended jobs. None if the system keeps none."""
        return None

    def saved_books(self, path: Path, zone: tzinfo | None) -> "Books | None":
        """For `drmon import`: a saved file. Its times of day are in `zone`, or else local."""
        return None

    @abstractmethod
    def decode(self, text: str) -> Decoded:
        """For `drmon decode`: parses one saved output, or raises DecodeError."""

    @abstractmethod
    def directives(self, script: str, memory_resource: str | None) -> ScriptDirectives:
        """For `drmon caps`. Raises ValueError for a memory resource that cannot be chosen."""
