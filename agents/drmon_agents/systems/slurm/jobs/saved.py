"""What the agent remembers of each job across its own restarts."""

import msgspec

from drmon_agents.systems.slurm.jobs.requests import Request
from drmon_agents.systems.slurm.plans.origins import RequestOrigins


class SavedJob(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    owner: str
    #: The present attempt's, since a requeue resets it. None while squeue does not show it.
    submit: float | None
    request: Request
    basis: RequestOrigins = RequestOrigins()
    restarts: int = 0
    #: How many of those came before a final end, and so belong to an earlier job.
    inherited_restarts: int = 0
    #: The present attempt's first StartTime, which Slurm resets when nodes have powered up.
    dispatch: float | None = None
    preempted: bool = False
    ended: bool = False
    #: The array's id and the task's, for a task that is a job of its own.
    task: tuple[str, int] | None = None
    remainder: bool = False
    #: The least that the present attempt has been suspended, or None if it never was.
    suspended: float | None = None

    @property
    def ends(self) -> int:
        """How often it has been requeued or has ended."""
        return self.restarts + self.ended
