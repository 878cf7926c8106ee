"""What a batch system gives the scheduler agent: polls, and the files that it appends to."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from drmon_agents.delivery.saved_state import SavedState
from drmon_bus.config.settings import SchedulerSettings
from drmon_schemas.directives import DirectiveForm
from drmon_schemas.enums import Listed, Private
from drmon_schemas.jobs import TaskUsage
from drmon_schemas.reports import JobReport, Report
from drmon_schemas.resources import MachineInfo, QueueInfo, ReservationInfo


class PollError(Exception):
    """A command failed, or its output is not a whole answer. The message names the cause."""


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """All that one complete poll found, by id or name. Whatever it leaves out is gone.

    Each change to a job, machine, queue or reservation is a record, so they hold nothing that
    changes by itself, such as load or usage.
    """

    #: When the poll began, in Unix seconds.
    time: float
    jobs: dict[str, JobReport] = field(default_factory=dict)
    machines: dict[str, MachineInfo] = field(default_factory=dict)
    queues: dict[str, QueueInfo] = field(default_factory=dict)
    reservations: dict[str, ReservationInfo] = field(default_factory=dict)
    #: Jobs that exist but moved while the poll ran, so that their last report must stand.
    unsettled: frozenset[str] = frozenset()
    #: What the agent's account may not see all of, and why. Nothing of these kinds is gone.
    hidden: frozenset[Listed] = frozenset()
    restricted: str | None = None
    #: What the scheduler keeps from its ordinary users. None if that cannot be told.
    private: frozenset[Private] | None = None
    #: Records that the poll gave rise to, beside those changes. They are sent first.
    records: list[Report] = field(default_factory=list)
    #: What the scheduler knows of the unwatched machines.
    usage: list[TaskUsage] = field(default_factory=list)
    loads: dict[str, float] = field(default_factory=dict)


class Progress(NamedTuple):
    """What one reading of a log found."""

    #: When it began, in Unix seconds.
    time: float
    lines: int = 0
    #: The file is there, and had nothing more.
    at_end: bool = False
    #: Lines were skipped, or rotated away unread.
    lost: bool = False


@dataclass(frozen=True)
class Log:
    """A file that the batch system appends lines to, such as its accounting file."""

    path: Path
    #: The records for one line. It raises ValueError for a line that makes no sense.
    read: Callable[[str], Iterable[Report]]
    #: What follows if it cannot be read, for the log.
    lack: str = "how jobs end is unknown"
    #: Runs before each run of lines is read.
    prepare: Callable[[], Awaitable[None]] | None = None
    #: Runs after each reading, even of no lines. Its records are committed with those of the lines.
    finish: Callable[[Progress], list[Report]] | None = None


class Scheduler(Protocol):
    @property
    def logs(self) -> Sequence[Log]:
        """Those that explain another's lines come before it."""

    @property
    def directives(self) -> list[DirectiveForm] | None:
        """How job scripts spell limits at this site. None until that is known."""

    async def poll(self, unwatched: Collection[str]) -> Snapshot:
        """Ask the scheduler, with a fixed number of commands. All or nothing: see PollError.

        `unwatched` are the machines that have no host agent, or one that cannot measure a job.

        The agent commits the saved state after each poll and each reading of a log. So a system
        that has logs must change that state only after the poll's last `await`.
        """


SchedulerFactory = Callable[[SchedulerSettings, SavedState], Scheduler]
