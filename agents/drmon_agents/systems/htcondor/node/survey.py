"""HTCondor on an execution host: each of a startd's starters keeps one task."""

import logging
import os
import pwd
import re
import shutil
from pathlib import Path

from msgspec.structs import replace

from drmon_agents.files import text_of
from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, ProcFs
from drmon_agents.host.node import Node, Selector, Survey, Task, WatchedFolder, ask_name
from drmon_agents.host.processes.table import Process, ProcessTable
from drmon_agents.systems.htcondor import installation
from drmon_agents.systems.htcondor.node.sandbox import (
    MissingError,
    Sandbox,
    UntrustedError,
    execute_folder,
    read_sandbox,
)
from drmon_agents.systems.htcondor.node.startd import Claim, Startds
from drmon_agents.systems.htcondor.parse.jobs import Universe
from drmon_bus.config.settings import HostSettings
from drmon_schemas.enums import Role

log = logging.getLogger(__name__)

STARTD, STARTER = "condor_startd", "condor_starter"
#: Ticks within which a new starter writes its ads.
ADS_WRITTEN = 10 * TICKS_PER_SECOND


def find_node(settings: HostSettings, root: Path) -> Node | None:
    if not installation.is_configured(root):
        return None
    return HTCondorNode(root, Startds() if root == Path("/") else None)


class HTCondorNode:
    def __init__(self, root: Path, startds: Startds | None = None) -> None:
        self._root, self._startds = root, startds
        self._table = ProcessTable(ProcFs(root))
        # Anyone can run a program with a daemon's name, and a glidein does. These are the accounts
        # that a real pool runs as: root, `condor`, or the agent's own for a personal pool.
        accounts = re.findall(r"^condor:[^:]*:(\d+):", text_of(root / "etc/passwd"), re.M)
        self._uids = {0, os.getuid(), *map(int, accounts)}
        #: By the starter's pid and start. Each is read once, so a job that changes its ads later
        #: changes nothing. None for a job whose processes do not descend from the starter.
        self._tasks: dict[tuple[int, int], Task | None] = {}
        #: The EXECUTE folders that starters have been seen to use.
        self._execute: set[str] = set()
        self._problems: set[str] = set()
        self._startd_seen = False

    def runs_here(self) -> bool:
        self._table.refresh_processes()
        return bool(self._daemons(STARTD) or self._daemons(STARTER))

    def machine_name(self) -> str | None:
        """A startd's Machine is FULL_HOSTNAME, which follows NETWORK_HOSTNAME and the like."""
        program = shutil.which("condor_config_val")
        if not program or self._root != Path("/"):
            return None
        return ask_name("HTCondor", program, "FULL_HOSTNAME")

    def survey(self) -> Survey:
        self._table.refresh_processes()
        starters = {(d.pid, d.start): d for d in self._daemons(STARTER)}
        startds = {daemon.pid for daemon in self._daemons(STARTD)}
        self._tasks = {key: task for key, task in self._tasks.items() if key in starters}
        if self._startds:
            self._startds.forget_answers()
        problems = set()
        for starter in (starter for key, starter in starters.items() if key not in self._tasks):
            try:
                self._identify(starter, orphan=starter.parent not in startds)
            except (FileNotFoundError, ProcessLookupError):
                continue
            except PermissionError:
                problems.add(
                    "cannot tell which jobs HTCondor runs here; "
                    "the agent needs CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
                )
            except (UntrustedError, OSError) as error:
                problems.add(f"the job of starter {starter.pid} is not measured: {error}")
        for problem in problems - self._problems:
            log.warning("%s", problem)
        self._problems = problems
        tasks = [task for task in self._tasks.values() if task]
        self._startd_seen |= bool(startds)
        return Survey(
            tasks,
            # A job that is listed here can be reported as idle.
            [(job_id,) for job_id in sorted({t.job_id for t in tasks if not t.unverified})],
            complete=not problems and not self._table.proc.hides_processes(),
            daemon_died=self._startd_seen and not startds,
            watched=[WatchedFolder(path) for path in sorted(self._execute)],
            starting=any(d.parent in startds for k, d in starters.items() if k not in self._tasks),
            daemons=(b"condor_",) if startds and all(self._tasks.values()) else (),
        )

    def _daemons(self, name: str) -> list[Process]:
        table, wanted = self._table, name.encode()
        named = (p for _, p in sorted(table.processes.items()) if p.name == wanted)
        # This is the real uid. A daemon's effective one changes all the time.
        return [p for p in named if p.credentials.uid in self._uids and table.is_running(p)]

    def _identify(self, starter: Process, *, orphan: bool) -> None:
        """Records the starter's task, if it has a job yet. Sources are tried in order of trust."""
        process, key = self._root / "proc" / str(starter.pid), (starter.pid, starter.start)
        args = text_of(process / "cmdline").split("\0")
        # A link to any set-uid program gives a process root's uid and the name of the link.
        program = os.path.basename(os.readlink(process / "exe")).removesuffix(" (deleted)")
        # The local universe's starter is the schedd's, and has no slot.
        if "-job-cluster" in args or program != STARTER:
            return
        if not (execute := execute_folder(process, starter.credentials.inner_pid or starter.pid)):
            return
        self._execute.add(execute)
        sandbox, fault = None, None
        try:
            sandbox = read_sandbox(process, self._uids)
        except UntrustedError as error:
            young = self._table.now - starter.start < ADS_WRITTEN
            if young and isinstance(error, MissingError):
                return
            fault = error
        if sandbox and not sandbox.under_starter:
            self._tasks[key] = None
        elif sandbox and sandbox.author is None:
            task = self._task(starter, sandbox.job_id, sandbox.node, sandbox.owner)
            self._tasks[key] = replace(task, start_time=sandbox.written, run="")
        elif not orphan and (claim := self._claim(starter, process, args)):
            node = sandbox.node if sandbox and claim.universe == Universe.PARALLEL else 0
            self._tasks[key] = self._task(starter, claim.job_id, node, claim.owner)
        elif sandbox and _is_by_its_owner(sandbox):
            separate_id = f"{sandbox.job_id} of {sandbox.owner}"
            task = self._task(starter, separate_id, sandbox.node, sandbox.owner)
            self._tasks[key] = replace(task, unverified=True, claimed_id=sandbox.job_id)
        else:
            raise fault or UntrustedError(
                ".job.ad can be written by an account that is not its Owner"
            )

    def _claim(self, starter: Process, process: Path, args: list[str]) -> Claim | None:
        claim = self._startds.claim_of(process, args) if self._startds else None
        # A slot gets its next job only when this starter has gone.
        if not self._table.is_running(starter):
            raise ProcessLookupError
        return claim

    def _task(self, starter: Process, job_id: str, node: int, owner: str | None) -> Task:
        """Takes the start time from the starter, since a job can set the times of its own files."""
        return Task(
            job_id=job_id,
            task_id=str(node),
            role=Role.SLAVE if node else Role.MASTER,
            owner=owner,
            start_time=self._table.proc.boot_time() + starter.start / TICKS_PER_SECOND,
            selector=Selector(keeper_pid=starter.pid, keeper_name=STARTER),
            run=f"{starter.pid}.{starter.start}",
        )


def _is_by_its_owner(sandbox: Sandbox) -> bool:
    """Whether the job's Owner wrote its ads. False where jobs run as `nobody` or a slot's user."""
    try:
        return sandbox.author is not None and pwd.getpwuid(sandbox.author).pw_name == sandbox.owner
    except KeyError:
        return False
