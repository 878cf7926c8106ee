"""What an array's own record remembers of all its tasks. The store saves it with that job."""

from msgspec import Struct, field

from drmon_daemon.state.task_map import TaskMap
from drmon_schemas.enums import JobState

# A task's mark is its job's state, or one of these.
#: It exists and has no job of its own: it waits, or word of it has yet to come.
UNREPORTED = "UNTOLD"
#: It was removed while it waited: without a job of its own, and with one.
DROPPED, NEVER_RAN = "DROPPED", "NEVER_RAN"
#: Its job ended with no record of how.
LOST = "LOST"
#: Its job is held for an error.
ERROR = "ERROR"
UNFINISHED = frozenset({*JobState, ERROR} - {JobState.DONE, JobState.FAILED})


class Array(Struct, gc=False, omit_defaults=True):
    tasks: TaskMap = field(default_factory=TaskMap)
    #: All its tasks' numbers and how many those are, if the scheduler has told them.
    declared: str | None = None
    declared_size: int = 0
    #: Its remainder was cancelled, and how many tasks that had if their numbers are not known.
    cancelled: bool = False
    unnumbered_dropped: int = 0
    #: An earlier array had its id.
    reused: bool = False
    # For agents that tell only how many tasks wait. A task's end can overtake a poll that still
    # counts it as waiting, so only the tasks that have departed for certain go into the least size.
    departed: int = 0
    least_size: int = 0
    #: What the known and the waiting tasks added up to at the last poll.
    listed_size: int = 0
    #: By the scheduler's times: its first task's start, and its latest task's end and submission.
    start_time: float | None = None
    finish_time: float | None = None
    latest_submission: float = 0.0
    #: By the daemon's clock.
    changed_at: float = 0.0
    announced_at: float = 0.0
    ended_at: float | None = None
    #: It rises with each change, and subscribers have heard of those up to the second.
    revision: int = 0
    announced_revision: int = 0
    #: Its never-started tasks that are in the account's `Outcomes`, and have no job to count them.
    counted: int = 0

    @property
    def numbered(self) -> int:
        return sum(self.tasks.counts.values())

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
        """Its size is exact: it has had no task but those that were declared."""
        return self.numbered == self.declared_size > 0
