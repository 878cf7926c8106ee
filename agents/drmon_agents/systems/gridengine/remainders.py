"""Splits the waiting rows of one job number into jobs of their own and an array's remainder."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from drmon_agents.systems.gridengine.parse.qstat import Row
from drmon_agents.systems.gridengine.parse.quantities import count
from drmon_agents.systems.gridengine.parse.ranges import Tasks, single, task_ids, without
from drmon_schemas.enums import JobState, SubState
from drmon_schemas.reports import JobReport

#: The qmaster can put a whole array in the error state at once, with no task dispatched.
_MOST_FAILED_TASKS = 1000
#: Each of these has run, so more can only come from a damaged listing.
_MOST_RESTARTED_TASKS = 100_000


class Waiting(NamedTuple):
    """A job, a task that waits again, or a remainder."""

    row: Row
    state: JobState
    why: SubState | None
    task: int | None = None
    #: Only a remainder has these: its tasks, and how many of them are held.
    tasks: Tasks = ()
    held: int = 0

    def counted_in(self, job: JobReport) -> JobReport:
        if not self.tasks:
            return job
        return replace(
            job,
            array_remainder=True,
            task_count=count(self.tasks),
            held_task_count=self.held,
            waiting_task_ids=task_ids(self.tasks),
        )


def split_waiting(
    rows: Iterable[Row],
    state_of: Callable[[Row], tuple[JobState, SubState | None]],
    started: Collection[int] = (),
) -> Iterator[Waiting]:
    """`started` are the tasks that are known to have been dispatched. The remainder comes last."""
    fresh = []
    for row in rows:
        state, why = state_of(row)
        if not row.tasks:
            yield Waiting(row, state, why)
            continue
        if ("R" in row.state or "E" in row.state) and count(row.tasks) <= _most_apart(row):
            again = [task for span in row.tasks for task in span]
        else:
            again = sorted(task for task in started if any(task in span for span in row.tasks))
        yield from (Waiting(row, state, why, task) for task in again)
        if left := without(row.tasks, single(again)):
            fresh.append(Waiting(row, state, why, tasks=left))
    if fresh:
        # The remainder is held only if all of it is.
        shown = min(fresh, key=lambda part: part.state is not JobState.QUEUED)
        yield shown._replace(
            tasks=tuple(span for part in fresh for span in part.tasks),
            held=sum(count(part.tasks) for part in fresh if part.state is JobState.QUEUED_HELD),
        )


def _most_apart(row: Row) -> int:
    return _MOST_RESTARTED_TASKS if "R" in row.state else _MOST_FAILED_TASKS
