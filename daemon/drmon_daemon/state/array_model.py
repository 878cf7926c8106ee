"""What an array's own record stores about all of the array's tasks."""

from msgspec import Struct, field

from drmon_daemon.state.task_map import TaskMap
from drmon_schemas.enums import JobState

# A task's mark is the state of its job, or one of the following.
#: The task has no job yet: it is waiting, or no report of it has arrived.
UNREPORTED = "UNTOLD"
#: The task was removed while it waited: before it had a job of its own, and after.
DROPPED, NEVER_RAN = "DROPPED", "NEVER_RAN"
#: The task's job ended with no record of how.
LOST = "LOST"
#: The task's job is held because of an error.
ERROR = "ERROR"
UNFINISHED = frozenset({*JobState, ERROR} - {JobState.DONE, JobState.FAILED})
#: In `Array.survived`: a requeue or a later record has withdrawn the task's mark.
WITHDRAWN = "WITHDRAWN"

#: By host: when an attempt last ended there, and whether it succeeded. The latest comes last.
LatestEnds = dict[str, tuple[float, bool]]


class Array(Struct, gc=False, omit_defaults=True):
    tasks: TaskMap = field(default_factory=TaskMap)
    #: The numbers of all the tasks and their count, if the scheduler has given them.
    declared: str | None = None
    declared_size: int = 0
    #: Whether the remainder was cancelled, and how many tasks it had if their numbers are unknown.
    cancelled: bool = False
    unnumbered_dropped: int = 0
    #: An earlier array had the same id.
    reused: bool = False
    # The next three estimate the size, for agents that report only how many tasks wait. A task's
    # end can overtake a poll that still counts it as waiting, so `least_size` includes only tasks
    # that have certainly left the remainder (`departed`).
    departed: int = 0
    least_size: int = 0
    #: The known tasks plus the waiting ones, at the last poll.
    listed_size: int = 0
    #: By the scheduler's clock: the first start, and the latest end and submission, of any task.
    start_time: float | None = None
    finish_time: float | None = None
    latest_submission: float = 0.0
    #: By the daemon's clock.
    changed_at: float = 0.0
    announced_at: float = 0.0
    ended_at: float | None = None
    #: `revision` rises with each change, and is announced up to `announced_revision`.
    revision: int = 0
    announced_revision: int = 0
    #: How many tasks that were cancelled before they had a job are counted in `Outcomes`.
    counted: int = 0
    #: For suspicion/: the ends on a few hosts, and the failures that were in no long streak.
    latest_ends: LatestEnds = {}
    scattered_failures: int = 0
    #: The tasks that are DONE though a step or a process failed, marked with `survived_failure`.
    survived: TaskMap | None = None

    @property
    def numbered(self) -> int:
        return sum(self.tasks.counts.values())

    @property
    def survived_counts(self) -> dict[str, int]:
        counts = self.survived.counts if self.survived else {}
        return {mark: count for mark, count in counts.items() if count and mark != WITHDRAWN}

    @property
    def size(self) -> int:
        if self.whole:
            return self.numbered
        with_dropped = (
            self.numbered - self.tasks.count([UNREPORTED, DROPPED]) + self.unnumbered_dropped
        )
        return max(self.numbered, self.least_size, self.listed_size, with_dropped)

    @property
    def whole(self) -> bool:
        """Whether the size is exact, which it is if every known task was declared."""
        return self.numbered == self.declared_size > 0
