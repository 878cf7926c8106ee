"""The interface between the host agent and a batch system: a survey of this host's tasks.

`Task` and `Selector` are saved with each meter, so their encoded field names must not change.
"""

import logging
import pwd
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from msgspec import Struct, field

from drmon_agents.host.kernel.cgroupfs import Cgroup, Folder
from drmon_bus.config.settings import HostSettings
from drmon_schemas.enums import Role

log = logging.getLogger(__name__)

NAME_TIMEOUT = 10.0


class Selector(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Selects a task's processes: by keeper and group id, by first process, or by cgroup.

    Their descendants belong to the task too. If they turn out to have a cgroup of their own, the
    agent measures that cgroup.
    """

    #: The keeper starts the task and outlives it, as `sge_shepherd` does. It is not measured.
    keeper_pid: int | None = None
    #: The start of the keeper's name, which tells it from a later process with the same pid.
    keeper_name: str = ""
    #: The supplementary group of the task's processes. With none, the task is the keeper's
    #: descendants and the children that the keeper has reaped.
    gid: int | None = None
    #: For a task that shares its keeper with others: the pid and start of its first process.
    leader: tuple[int, int] | None = None
    #: Orphans that count with the leader, unless another task has them already.
    orphans: tuple[int, ...] = field(default=(), name="strays")
    #: The cgroup that the batch system has made for this task alone.
    cgroup: Cgroup | None = None
    #: The batch system's own processes in that cgroup.
    excluded_pids: tuple[int, ...] = field(default=(), name="bystanders")
    #: For a task with no keeper: the parent of its first process.
    reaper_pid: int | None = None
    #: The reaper waits for other tasks too.
    shares_reaper: bool = False
    #: The reaper relays the task's standard streams, and so repeats that part of its I/O.
    relayed: bool = False
    #: The name of a program, such as srun, whose idle watchdog child is never waited for.
    launcher: str = ""
    #: For a task with no memory cgroup of its own: its step's, which counts its OOM kills.
    step_memory: Folder | None = None


class Task(Struct, frozen=True, kw_only=True, omit_defaults=True):
    job_id: str
    task_id: str
    role: Role
    owner: str | None
    #: The same in every survey of this run of the task, even after the agent has restarted.
    start_time: float
    selector: Selector = field(name="marks")
    #: Identifies this run where a later survey could work out another id or start time. The
    #: first survey's are then kept.
    run: str = ""
    #: The key of its `JobCgroup`, if it has one.
    job_cgroup_key: str = field(default="", name="pool")
    #: A task that waits in case the job needs it, as Slurm's extern step does. It is not
    #: reported until it has been used.
    standby: bool = False
    #: The job's id comes from a file that its owner can write, so the daemon checks the owner.
    unverified: bool = False
    #: The id that an unverified task claims. Its `job_id` differs, to keep it out of the totals
    #: of the real job.
    claimed_id: str = ""
    #: Other tasks of the job may come and go on this host.
    has_peers: bool = False
    step_id: str | None = None
    step_name: str | None = None
    #: Its number among the tasks that were launched together, on all hosts.
    rank: int | None = None
    #: For one of mpirun's ranks, or the rest of their task: that task's id.
    part_of: str | None = None

    @property
    def key(self) -> str:
        if self.run:
            return f"{self.job_id}/{self.run}"
        return f"{self.job_id}/{self.task_id}/{self.start_time}"


class JobCgroup(Struct, frozen=True, kw_only=True):
    """The cgroup above a job's tasks, which counts their usage together, ended tasks included.

    Where there are no cgroups, the process that reaps the tasks stands in for one.
    """

    job_id: str
    #: Changes whenever the counters start again.
    key: str
    cgroup: Cgroup | None = None
    #: `cgroup` and every cgroup beneath it.
    subtree: tuple[Cgroup, ...] = ()
    #: The folders beneath `cgroup` whose CPU time is the batch system's own.
    overheads: tuple[Folder, ...] = ()
    #: With no cgroup: the pid and start of the reaping process.
    reaper: tuple[int, int] | None = None


class WatchedFolder(NamedTuple):
    """A folder in which a new entry means that a task may be starting."""

    path: str
    #: The job that all its entries belong to, if there is one.
    job_id: str = ""
    #: Matches the entries that exist for as long as one task or step does. The group `step` is
    #: the step's id or else the task's, and `job` is the job's. If such an entry goes before any
    #: survey has shown its task, the task was missed and the job's totals are floors.
    pattern: str = ""
    #: Entries that do not match the pattern are ignored.
    exclusive: bool = False


class Survey(NamedTuple):
    tasks: list[Task]
    #: Every job that holds slots here, each as the ids that it may have. Usually there is one.
    jobs: list[tuple[str, ...]]
    #: Only a complete survey shows that a task is gone.
    complete: bool
    #: The batch system's daemon was running here and has stopped. Its scheduler may not know yet.
    daemon_died: bool = False
    job_cgroups: Sequence[JobCgroup] = ()
    #: Every job that has a process here is in `jobs`.
    exhaustive: bool = False
    #: With no folder to watch, the agent checks for new processes once a second.
    watched: Sequence[WatchedFolder] = ()
    #: A task is being launched, and may appear with no further entry in a watched folder.
    starting: bool = False
    #: How the names begin of the daemons that all jobs' processes descend from. Empty if none of
    #: those runs here, or if a job runs outside them: no process can then be called a stray.
    daemons: tuple[bytes, ...] = ()


class Node(Protocol):
    """Every method may block; the agent calls them off its event loop."""

    def runs_here(self) -> bool:
        """Whether the batch system's daemon, or a task that outlived it, runs on this host."""

    def machine_name(self) -> str | None:
        """The batch system's name for this host."""

    def survey(self) -> Survey: ...


#: Finds the batch system under a root directory.
NodeFinder = Callable[[HostSettings, Path], Node | None]


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def run_program(
    command: Sequence[str | Path], timeout: float, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(
        command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout
    )


def ask_name(system: str, *command: str | Path, env: Mapping[str, str] | None = None) -> str | None:
    """Runs a program of the batch system that prints this host's name."""
    words = ask_about_names(system, *command, env=env).split()
    return words[0] if len(words) == 1 else None


def ask_about_names(system: str, *command: str | Path, env: Mapping[str, str] | None = None) -> str:
    """The program's output. If it fails, that is empty, and the log suggests `--name`."""
    try:
        done = run_program(command, NAME_TIMEOUT, env)
        done.check_returncode()
    except (OSError, subprocess.SubprocessError) as error:
        log.warning("%s cannot name this host, so --name may be needed: %s", system, error)
        return ""
    return done.stdout.decode(errors="replace")
