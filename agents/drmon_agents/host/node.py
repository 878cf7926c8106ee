"""What the host agent asks of a batch system: find this host's tasks."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from msgspec import Struct

from drmon_agents.host.kernel.cgroupfs import Cgroup, Folder
from drmon_agents.host.processes.table import Roll
from drmon_bus.config.settings import HostSettings
from drmon_schemas.enums import Role


class Selector(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How to tell a task's processes. The descendants of one of them always belong too.

    Where those processes turn out to have a cgroup of their own, the agent measures that.
    """

    #: The process that starts the task and outlives it. It is no part of the task.
    keeper_pid: int | None = None
    #: How the keeper's name begins, which tells it from a later process with its pid.
    keeper_name: str = ""
    #: The supplementary group that the task's processes carry. Without one, the task is all
    #: that descends from the keeper, and all that the keeper reaps.
    gid: int | None = None
    #: In place of those, for one of several tasks of a keeper: its first process's pid and start.
    leader: tuple[int, int] | None = None
    #: Orphans that are the leader's, unless another task has them already.
    strays: tuple[int, ...] = ()
    #: In place of all those: the cgroup that the batch system has made for this task alone.
    cgroup: Cgroup | None = None
    #: The batch system's own processes in that cgroup.
    bystanders: tuple[int, ...] = ()
    #: With no keeper: the process that waits for the task's first one, and whether it waits for
    #: other tasks too.
    reaper_pid: int | None = None
    shares_reaper: bool = False
    #: The reaper passes on what the task reads and writes on its standard streams.
    relayed: bool = False
    #: A program of this name forks a watchdog, which does nothing and is never waited for.
    launcher: str = ""
    #: With no memory cgroup of its own: its step's, which counts its OOM kills.
    step_memory: Folder | None = None


class Task(Struct, frozen=True, kw_only=True, omit_defaults=True):
    job_id: str
    task_id: str
    role: Role
    owner: str | None
    #: The same in every survey of this run of the task, whichever process makes the survey.
    start_time: float
    marks: Selector
    #: Names this run in place of the id and the time, where those are worked out and a later
    #: survey may work them out differently. The first ones stand.
    run: str = ""
    #: The key of the pool that it is in.
    pool: str = ""
    #: It is there in case the job needs it, and is not shown until it has been used.
    standby: bool = False
    #: Only the owner of the job vouches for its id, so the daemon checks that owner.
    unverified: bool = False
    #: The id that such a task claims. Its `job_id` differs, so that it adds to no other's tally.
    claimed_id: str = ""
    #: Other tasks of the job may come and go on this host.
    has_peers: bool = False
    step_id: str | None = None
    step_name: str | None = None

    @property
    def key(self) -> str:
        if self.run:
            return f"{self.job_id}/{self.run}"
        return f"{self.job_id}/{self.task_id}/{self.start_time}"


class JobCgroup(Struct, frozen=True, kw_only=True):
    """What shows the usage of several tasks of one job together, ended ones included."""

    #: Changes whenever its counters start again.
    key: str
    #: A cgroup above the tasks' own.
    cgroup: Cgroup | None = None
    #: That one and all beneath it.
    parts: tuple[Cgroup, ...] = ()
    #: Those beneath it whose CPU time is the batch system's.
    overheads: tuple[Folder, ...] = ()
    #: With no cgroup: pid and start of the process that waits for the tasks.
    reaper: tuple[int, int] | None = None


class WatchedFolder(NamedTuple):
    """A folder in which a new entry means that a task may be starting."""

    path: str
    #: The job that all its entries belong to, if there is one.
    job_id: str = ""
    #: For the names of those entries that each stand for a task or a step, and go with it. Its
    #: group `step` is the step's id or else the task's, and `job` the job's. One that goes before
    #: a survey has shown it was missed, so the job's totals are floors.
    pattern: str = ""
    #: Entries with other names call for no survey.
    exclusive: bool = False


class Survey(NamedTuple):
    tasks: list[Task]
    #: Every job that holds slots here, with the ids that it may have. Usually that is one.
    jobs: list[tuple[str, ...]]
    #: Only a complete survey shows that a task is gone.
    complete: bool
    #: The batch system's daemon was running here, and no longer is. Its scheduler may not know yet.
    daemon_died: bool = False
    pools: Sequence[JobCgroup] = ()
    #: `jobs` lacks only those that have no process here.
    exhaustive: bool = False
    #: The host's processes, if the survey has had to read them.
    roll: Roll | None = None
    #: With none, the agent looks for new processes once a second.
    watched: Sequence[WatchedFolder] = ()
    #: A task is on its way, and may appear with no further entry in those folders.
    starting: bool = False


class Node(Protocol):
    """Every method may block; the agent calls them off its event loop."""

    def runs_here(self) -> bool:
        """Whether its daemon, or a task that outlived the daemon, is running on this host."""

    def machine_name(self) -> str | None:
        """The batch system's name for this host."""

    def survey(self) -> Survey: ...


#: Finds the batch system under a root directory.
NodeFinder = Callable[[HostSettings, Path], Node | None]
