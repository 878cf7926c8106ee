"""What an array's own record remembers of all its tasks. The store saves it with that job."""

from msgspec import Struct, field

from drmon_daemon.state.task_map import TaskMap
from drmon_schemas.enums import JobState

# A task's mark is its job's state, or one of these.
#: It exists and has no job of its own: it waits, or word of it has yet to come.
UNTOLD = "UNTOLD"
#: It was removed while it waited: without a job of its own, and with one.
DROPPED, NEVER_RAN = "DROPPED", "NEVER_RAN"
#: Its job ended with no record of how.
LOST = "LOST"
#: Its job is held for an error.
ERROR = "ERROR"
UNFINISHED = frozenset({*JobState, ERROR} - {JobState.DONE, JobState.FAILED})


class Array(Struct, gc=False, omit_defaults=True):
    tasks: TaskMap = field(default_factory=TaskMap)
    #: All its tasks' numbers, if the scheduler has told them, and whether it has had no others.
    declared: str | None = None
    whole: bool = False
    #: For agents that tell only how many tasks wait: the tasks that polls have shown by
    #: themselves, and the most that those and the waiting ones have added up to.
    polled_tasks: int = 0
    least_size: int = 0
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
