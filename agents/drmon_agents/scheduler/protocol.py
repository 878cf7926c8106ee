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
from drmon_schemas.wording import Wording


class PollError(Exception):
    """A command failed, or its output is incomplete. The message names the cause."""


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """Everything that one complete poll found, by id or name. Anything omitted counts as gone.

    Each change to a job, machine, queue or reservation becomes a record. So these must hold no
    value that changes all the time, such as load or usage.
    """

    #: When the poll began, in Unix seconds.
    time: float
    jobs: dict[str, JobReport] = field(default_factory=dict)
    machines: dict[str, MachineInfo] = field(default_factory=dict)
    queues: dict[str, QueueInfo] = field(default_factory=dict)
    reservations: dict[str, ReservationInfo] = field(default_factory=dict)
    #: Jobs that exist but that this poll could not read reliably. Each keeps its last report.
    unsettled: frozenset[str] = frozenset()
    #: The kinds that the agent may see only in part. Their omitted items do not count as gone.
    hidden: frozenset[Listed] = frozenset()
    #: Why the agent's account may not see everything.
    restricted: str | None = None
    #: The kinds of data that the scheduler hides from ordinary users. None if unknown.
    private: frozenset[Private] | None = None
    #: Further records, such as jobs' ends. They are sent before the changes.
    records: list[Report] = field(default_factory=list)
    #: The scheduler's own figures for the unwatched machines.
    usage: list[TaskUsage] = field(default_factory=list)
    loads: dict[str, float] = field(default_factory=dict)


class Progress(NamedTuple):
    """The result of reading one chunk of a log."""

    #: When the read began, in Unix seconds.
    time: float
    lines: int = 0
    #: The file exists, and had no more lines.
    at_end: bool = False
    #: Lines were skipped, or rotated away unread.
    lost: bool = False


@dataclass(frozen=True)
class Log:
    """A file that the batch system appends lines to, such as its accounting file."""

    path: Path
    #: Parses one line into records. Raises ValueError for an invalid line.
    read: Callable[[str], Iterable[Report]]
    #: Completes the warning "cannot read PATH, so ...".
    consequence: str = "how jobs end is unknown"
    #: Runs before each chunk of lines is parsed.
    prepare: Callable[[], Awaitable[None]] | None = None
    #: Runs after each chunk, even an empty one. Its records are committed with the chunk's.
    finish: Callable[[Progress], list[Report]] | None = None


class Scheduler(Protocol):
    @property
    def logs(self) -> Sequence[Log]:
        """The files to follow. A log that explains another's lines must come before that one."""

    @property
    def directives(self) -> list[DirectiveForm] | None:
        """How job scripts spell limits at this site. None until that is known."""

    @property
    def wording(self) -> Wording:
        """The system's words for queues, slots and hosts, and the options that advice names."""

    async def poll(self, unwatched: Collection[str]) -> Snapshot:
        """Ask the scheduler, with a fixed number of commands. Raises PollError unless complete.

        `unwatched` are the machines that have no host agent, or one that cannot measure a job.

        The agent commits the saved state after each poll and each chunk of a log. So a system
        that has logs must change that state only after the poll's last `await`.
        """


SchedulerFactory = Callable[[SchedulerSettings, SavedState], Scheduler]
