"""Grid Engine on an execution host: its tasks are the folders in the execd's spool."""

import logging
import os
import re
import time
from pathlib import Path
from typing import NamedTuple

from drmon_agents.files import text_of
from drmon_agents.host.hardware.machine import hostname
from drmon_agents.host.kernel.cgroupfs import Cgroup, Mounts
from drmon_agents.host.node import Node, Selector, Survey, Task, WatchedFolder, ask_name
from drmon_agents.systems.gridengine.cell import Cell, find_cell
from drmon_agents.systems.gridengine.node.spool import SpoolFinder
from drmon_bus.config.settings import HostSettings
from drmon_schemas.enums import Role
from drmon_schemas.jobs import MASTER_TASK

log = logging.getLogger(__name__)

#: The search for the spool is repeated after a tenth of the time so far, or these seconds.
SLOWEST_SEARCH = 60.0
#: How long systemd is given to make a task's scope, in seconds.
SCOPE_WAIT = 10.0
_PE_TASK = r"(?P<step>[0-9]+\..+)"
_JOB_FOLDER = re.compile(r"[0-9]+\.[0-9]+")


class _JobFolder(NamedTuple):
    #: By folder: when the task's `addgrpid` was written, and the task.
    tasks: dict[str, tuple[int, Task]]
    #: A task may be about to start, or is `unready`.
    starting: bool
    #: A task has begun but cannot be measured yet.
    unready: bool


def find_node(settings: HostSettings, root: Path) -> Node | None:
    cell = find_cell(root)
    if not cell and not settings.execd_spool:
        return None
    return GridEngineNode(cell, settings, root)


class GridEngineNode:
    def __init__(self, cell: Cell | None, settings: HostSettings, root: Path) -> None:
        self._cell, self._root = cell, root
        self._finder = SpoolFinder(cell, root, settings.execd_spool)
        self._hosts = [host for host in (hostname(root), settings.name) if host]
        self._spool: Path | None = None
        self._confirmed = self._execd_seen = False
        self._began = self._next_search = time.monotonic()
        #: The last survey's tasks, as in `_JobFolder.tasks`.
        self._tasks: dict[str, tuple[int, Task]] = {}
        #: The job ids by folder, once a `config` has said whether the job is an array.
        self._job_ids: dict[str, str] = {}
        self._mounts = Mounts(root)
        self._logged = ""

    def runs_here(self) -> bool:
        spool, _ = self._finder.find(self._hosts)
        return spool is not None and (
            self._finder.has_live_execd(spool) or self._finder.has_live_shepherd(spool)
        )

    def machine_name(self) -> str | None:
        name, cell = None, self._cell
        if cell and self._root == Path("/") and (program := cell.program("gethostname")):
            # `-aname` applies the cell's `host_aliases`, as the execd does.
            name = ask_name("Grid Engine", program, "-aname", env=cell.environment())
        if not name and (spool := self._find_spool()):
            configs = [*spool.glob("active_jobs/*/config"), *spool.glob("active_jobs/*/*/config")]
            name = next(filter(None, (_settings(text_of(c)).get("host") for c in configs)), None)
        if name:
            self._hosts.append(name)
        return name

    def survey(self) -> Survey:
        if not (spool := self._find_spool()):
            self._log(
                logging.INFO,
                "no Grid Engine execd spool here yet; if an execd is running, set --execd-spool",
            )
            return Survey([], [], complete=False)
        active = f"{spool}/active_jobs"
        try:
            folders = sorted(filter(_JOB_FOLDER.fullmatch, os.listdir(active)))
        except OSError as error:
            self._confirmed = False
            self._log_unreadable(error)
            return Survey([], [], complete=False)
        tasks: dict[str, tuple[int, Task]] = {}
        jobs, complete, starting, watched = [], True, False, [WatchedFolder(active)]
        for folder in folders:
            try:
                job = self._read_job(active, folder)
                tasks |= job.tasks
                starting |= job.starting
                watched += self._watched(f"{active}/{folder}", folder, job)
                # A job with no task here would pass for idle.
                if job.tasks or not job.unready:
                    jobs.append(self._possible_ids(folder))
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                self._log_unreadable(error)
                complete = False
        if complete:
            self._log(logging.INFO, f"reading Grid Engine's tasks from {spool}")
        self._tasks = tasks
        self._job_ids = {f: self._job_ids[f] for f in folders if f in self._job_ids}
        # Only an execd that was seen can have died: under hidepid none is ever seen.
        alive = self._finder.has_live_execd(spool)
        self._execd_seen |= alive
        died = self._execd_seen and not alive
        found = [task for _, task in tasks.values()]
        daemons = (b"sge_execd", b"sge_shepherd") if alive or found else ()
        return Survey(
            found, jobs, complete, died, watched=watched, starting=starting, daemons=daemons
        )

    def _read_job(self, active: str, folder: str) -> _JobFolder:
        path = f"{active}/{folder}"
        with os.scandir(path) as entries:
            places = {entry.path: entry.name for entry in entries if entry.is_dir()}
        found, unready = {}, False
        # A slave host's folder has no files, and stays empty until a task is started there.
        starting = not places and path not in self._tasks
        for place, task_id in {path: MASTER_TASK, **dict(sorted(places.items()))}.items():
            try:
                # The shepherd writes `addgrpid` as the job itself starts, after any prolog.
                written = os.stat(f"{place}/addgrpid").st_mtime_ns
                known = self._tasks.get(place)
                if known and known[0] == written:
                    found[place] = known
                elif task := _read_task(Path(place), folder, task_id, written, self._mounts):
                    found[place] = written, task
                    self._job_ids[folder] = task.job_id
                else:
                    unready = True
            except FileNotFoundError:
                starting |= place != path
        return _JobFolder(found, unready or (starting and path not in found), unready)

    def _watched(self, path: str, folder: str, job: _JobFolder) -> list[WatchedFolder]:
        if job.tasks and not any(task.has_peers for _, task in job.tasks.values()):
            return []
        # A task can be reported as missed only once its job's id is certain.
        ids = self._possible_ids(folder)
        return [WatchedFolder(path, ids[0], _PE_TASK) if len(ids) == 1 else WatchedFolder(path)]

    def _possible_ids(self, folder: str) -> tuple[str, ...]:
        """Until a task starts in it, folder 12.1 may be job 12 or the first task of array 12."""
        if folder in self._job_ids:
            return (self._job_ids[folder],)
        number, _, index = folder.partition(".")
        return (number, folder) if index == "1" else (folder,)

    def _find_spool(self) -> Path | None:
        now = time.monotonic()
        if not self._confirmed and now >= self._next_search:
            self._next_search = now + min((now - self._began) / 10, SLOWEST_SEARCH)
            self._spool, self._confirmed = self._finder.find(self._hosts)
        return self._spool

    def _log_unreadable(self, error: OSError) -> None:
        denied = isinstance(error, PermissionError)
        remedy = "; the agent needs CAP_DAC_READ_SEARCH" if denied else ""
        self._log(logging.WARNING, f"cannot read all of {self._spool}: {error.strerror}{remedy}")

    def _log(self, level: int, message: str) -> None:
        if message != self._logged:
            self._logged = message
            log.log(level, "%s", message)


def _read_task(place: Path, folder: str, task_id: str, written: int, mounts: Mounts) -> Task | None:
    """None while the task is starting."""
    gid = (place / "addgrpid").read_text(errors="replace")
    # The file is there a moment before its line is.
    if not gid.strip().isdecimal():
        return None
    text = (place / "config").read_text(errors="replace")
    config = _settings(text)
    job_id = folder.partition(".")[0] if config.get("ja_task_id", "0") == "0" else folder
    pid = text_of(place / "pid")
    shepherd = int(pid) if pid.isdecimal() else None
    # Under systemd the gid is 0, which no task carries though root's processes may.
    selector = Selector(keeper_pid=shepherd, keeper_name="sge_shepherd", gid=int(gid))
    if paths := _scope_paths(text, job_id, task_id):
        if cgroup := _find_scope(paths, mounts):
            selector = Selector(cgroup=cgroup, reaper_pid=shepherd)
        elif abs(time.time() - written / 1e9) < SCOPE_WAIT:
            return None
    return Task(
        job_id=job_id,
        task_id=task_id,
        role=Role.MASTER if task_id == MASTER_TASK else Role.SLAVE,
        owner=config.get("job_owner", "")[:255] or None,
        start_time=written // 10**6 / 1000,
        selector=selector,
        has_peers=task_id != MASTER_TASK or config.get("pe", "none") != "none",
    )


def _settings(config: str) -> dict[str, str]:
    """The first value of each key. A job's arguments come last, and may hold whole lines.

    Its paths can hold lines too, and come before the owner and the host. So those two keys are
    left out if they have two values.
    """
    pairs = [line.partition("=") for line in reversed(config.split("\n"))]
    first = {key: value for key, _, value in pairs}
    ambiguous = {key for key, _, value in pairs if value != first[key]} & {"job_owner", "host"}
    return {key: value for key, value in first.items() if key not in ambiguous}


def _scope_paths(config: str, job_id: str, task_id: str) -> list[str]:
    """The cgroup paths of the systemd scope that Open Cluster Scheduler 9.1 runs a task in.

    A job's own paths and arguments can add lines to `config`, so only a scope with its id counts.
    """
    task = r"(?:\.master)?" if task_id == MASTER_TASK else f"[.-]{re.escape(task_id)}"
    # Without a dot in the cell's part, job 3 cannot claim the scope of task 12.3.
    name = rf"[\w:-]+\.{re.escape(job_id)}{task}\.scope"
    scopes = set(re.findall(rf"^systemd_scope=({name})$", config, re.M))
    slices = set(re.findall(r"^systemd_slice=(\w[\w.:-]*)\.slice$", config, re.M))
    return sorted(f"{_slice_path(each)}/{scope}" for each in slices for scope in scopes)


def _slice_path(name: str) -> str:
    """systemd puts the slice `a-b` inside the slice `a`."""
    parts = name.split("-")
    return "".join(f"/{'-'.join(parts[: end + 1])}.slice" for end in range(len(parts)))


def _find_scope(paths: list[str], mounts: Mounts) -> Cgroup | None:
    """The cgroup at the one path that exists. None if there is none, or several."""
    found = []
    for path in paths:
        named = mounts.folders_of(f"0::{path}\n1:cpuacct,cpu,memory:{path}".encode())
        if folders := {name: each for name, each in named.items() if os.path.isdir(each.path)}:
            found.append(folders)
    return Cgroup.of(found[0]) if len(found) == 1 else None
