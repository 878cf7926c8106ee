"""The state that the agent saves about each job, so that it outlives the agent's restarts.

These types are a stored format: by key, or by position where they are `array_like`.
"""

import msgspec

from drmon_agents.systems.slurm.jobs.requests import Request
from drmon_schemas.enums import Origin


class RequestOrigins(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Whether a job's limits equalled the defaults when it asked for them. None is unknown."""

    time: Origin | None = None
    memory: Origin | None = None
    #: Whether the job's partition sets memory aside.
    counts_memory: bool | None = None


class SavedJob(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    owner: str
    #: The current attempt's SubmitTime, which a requeue resets. None while its row is `merged`.
    submit: float | None
    request: Request
    origins: RequestOrigins = msgspec.field(default=RequestOrigins(), name="basis")
    restarts: int = 0
    #: The restarts that belong to an earlier job: one that had ended before it was requeued.
    inherited_restarts: int = 0
    #: The current attempt's first StartTime. Slurm resets StartTime when nodes have powered up.
    dispatch: float | None = None
    preempted: bool = False
    ended: bool = False
    #: The array's id and the task's number, for a task that is a job of its own.
    task: tuple[str, int] | None = None
    #: The job stands for an array's waiting tasks.
    remainder: bool = False
    #: A lower bound on the seconds that the current attempt was suspended. None if it never was.
    suspended: float | None = None

    @property
    def earlier_attempts(self) -> int:
        return self.restarts - self.inherited_restarts

    @property
    def end_count(self) -> int:
        """How often this job id has been requeued or has ended."""
        return self.restarts + self.ended
