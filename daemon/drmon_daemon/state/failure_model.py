"""What is kept of jobs' failures by host. The keys are a stored format, as in model.py."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from drmon_daemon.state.array_model import LatestEnds
from drmon_daemon.state.signs_model import JobRef


class Failure(Struct, gc=False, omit_defaults=True):
    """An attempt that failed in a way that its host may have caused."""

    job: JobRef
    #: By the daemon's clock.
    start: float
    finish: float
    #: The attempt's other hosts.
    partners: list[str] = []
    #: For an array's task: the job number of the array's own record, and the task's number.
    array: int | None = None
    tasks: list[int] = []
    #: Above 1 if later failures of the same owner and array were merged in, to bound the memory.
    count: int = 1
    #: Its owner's jobs, or everybody's, were failing on other hosts too.
    excused: bool = False
    name: str | None = None


class End(NamedTuple):
    """One of an owner's latest ends."""

    finish: float
    host: str
    #: The job's name, which an array's tasks share.
    name: str | None
    succeeded: bool
    quick: bool


class Streak(Struct, gc=False, omit_defaults=True):
    """A host's failures that no success there has outweighed, oldest first."""

    host: str
    failures: list[Failure] = []
    #: When the last of them was reported.
    reported: float = 0.0
    #: While the host is flagged: the `raised` of its flag.
    flag: float | None = None
    #: The scheduler has kept new jobs off the host while it was flagged.
    closed: bool = False


class FailedTasks(Struct, gc=False):
    """One array's failures under a flag. `numbers` is bounded, so `count` can be higher."""

    count: int = 0
    numbers: list[int] = []


class Flag(Struct, gc=False, omit_defaults=True):
    """A time in which a host made jobs fail. It is kept after it has cleared, for their owners."""

    host: str
    raised: float
    #: The ends of the first and the last failure.
    since: float
    latest: float
    failures: int = 0
    #: How many of them came right after the start.
    quick: int = 0
    owners: list[str | None] = []
    #: The latest jobs that failed.
    jobs: list[JobRef] = []
    #: By the job number of the array's own record.
    arrays: dict[int, FailedTasks] = {}
    #: If an array is the evidence: its job number, how many of its tasks had succeeded, and whether
    #: the failed ones had consecutive numbers.
    array: int | None = None
    siblings: int = 0
    neighbours: bool = False
    cleared: float | None = None

    @property
    def key(self) -> tuple[str, float]:
        return self.host, self.raised


@dataclass
class HostFailures:
    # Saved in the store.
    streaks: dict[str, Streak] = field(default_factory=dict)
    #: By `Flag.key`.
    flags: dict[tuple[str, float], Flag] = field(default_factory=dict)

    # Not saved.
    #: By owner. The owner of the latest end comes last.
    by_owner: dict[str | None, LatestEnds] = field(default_factory=dict)
    #: For the same owners: their latest ends, of which `by_owner` has only one for each host.
    recent: dict[str | None, deque[End]] = field(default_factory=dict)
    #: By host: the latest start, and the latest finish, of the attempts that succeeded there.
    successes: dict[str, tuple[float, float]] = field(default_factory=dict)
    #: The hosts to judge once the present batch has been applied.
    due: set[str] = field(default_factory=set)

    def flag_on(self, host: str) -> Flag | None:
        streak = self.streaks.get(host)
        return self.flags.get((host, streak.flag)) if streak and streak.flag is not None else None
