"""Finds Slurm's cgroups. They lie thus, where a job folder is `job_J` or, from 26.05, a SLUID:

    v1  CONTROLLER/slurm[_NODE]/uid_U/JOB/step_S/task_T
    v2  SLICE/[NODE_]slurmstepd.scope/JOB/step_S/{slurm,user/task_T}

A job's owner owns its step folders, so no job is looked for beneath one, or in a user's slice.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from drmon_agents.host.kernel.cgroupfs import UNIFIED, Folder, Mounts, subfolders
from drmon_agents.systems.slurm.node.daemons import STEP_NAME

#: On v2, where a step's processes are until they have folders by task.
SPECIAL = "task_special"
_BASE = re.compile(r"slurm(?:_(.+))?|(?:(.+)_)?slurmstepd\.scope")
_JOB = re.compile(r"job_[0-9]{1,10}|s[0-9A-Z]{13}", re.I)
_STEP = re.compile(rf"step_(?:{STEP_NAME})")
_TASK = re.compile(r"task_(?:[0-9]{1,10}|special)")
_UID = re.compile(r"uid_[0-9]{1,10}")
_ABOVE_A_JOB = re.compile(rf"(.*?)(?:/uid_[0-9]+)?/(?:{_JOB.pattern})(?:/step_.*)?")
#: The first that a job or a step has gives it its inode, which so follows its CPU time.
_PRECEDENCE = ("cpuacct", UNIFIED, "memory", "freezer", "cpu", "cpuset", "devices")
#: The signature of a listing that must be made again.
_UNSURE = 0, 0, 0


class StepFolders(Struct):
    #: Tells it from an earlier one of its name. Its times do not: they change with its children.
    inode: int
    #: By controller: its folder, and the names of its tasks' folders.
    folders: dict[str, Folder] = {}
    tasks: dict[str, list[str]] = {}

    def of_users(self) -> dict[str, Folder]:
        """The folders that hold the tasks'. In v2 that leaves out slurmstepd."""
        return {name: f / "user" if f.unified else f for name, f in self.folders.items()}


class JobFolders(Struct):
    name: str
    inode: int
    uid: int | None
    folders: dict[str, Folder] = {}
    steps: dict[str, StepFolders] = {}


class CgroupTree:
    def __init__(self, root: Path) -> None:
        self._mounts = Mounts(root)
        self._learnt: dict[str, Folder] = {}
        #: By path: what `stat` said, and the subfolders. Most of a listing is a cgroup's files.
        self._listings: dict[str, tuple[tuple[int, int, int], list[str]]] = {}
        self._earlier = self._listings
        self._outdated = False

    def learn(self, listing: bytes) -> bool:
        """Note where a slurmstepd's `/proc/PID/cgroup` says that jobs are kept, if it does."""
        inside = False
        for name, folder in self._mounts.folders_of(listing).items():
            if found := _ABOVE_A_JOB.fullmatch(folder.path, len(folder.mount)):
                self._learnt[name] = Folder(folder.mount, folder.mount + found[1], folder.unified)
                inside = True
        return inside

    def node_names(self) -> set[str]:
        return {name for _, base in self.bases() if (name := _node_name(base))}

    def bases(self) -> list[tuple[str, Folder]]:
        found = list(self._learnt.items())
        for controller, top in self._mounts.tops.items():
            places = [top]
            if controller == UNIFIED:
                slices = (n for n in self._list(top)[1] if n.endswith(".slice"))
                places += (top / name for name in slices if name != "user.slice")
            for place in places:
                names = filter(_BASE.fullmatch, self._list(place)[1])
                found += ((controller, place / name) for name in names)
        return sorted(dict.fromkeys(found), key=lambda base: _PRECEDENCE.index(base[0]))

    def job_parents(self) -> list[Folder]:
        """Where the next job's folder will be made, in one hierarchy."""
        bases = self.bases()
        found = [base for controller, base in bases if controller == bases[0][0]]
        users = [base / n for base in found for n in filter(_UID.fullmatch, self._list(base)[1])]
        return found + users

    def jobs(self, node_name: str | None) -> list[JobFolders]:
        self._earlier, self._listings, self._outdated = self._listings, {}, False
        jobs = self._walk(node_name)
        if self._outdated:
            # A folder has gone, and another may have taken its place in the count of links.
            self._earlier, self._listings = {}, {}
            jobs = self._walk(node_name)
        return jobs

    def is_unchanged(self, mounts: set[str]) -> bool:
        """Whether no folder has come or gone in those hierarchies since `jobs` was called."""
        tops = tuple(f"{mount}/" for mount in mounts)
        try:
            return all(
                _signature(os.stat(path)) == signature and signature[1] > 1
                for path, (signature, _) in self._listings.items()
                if f"{path}/".startswith(tops)
            )
        except OSError:
            return False

    def _walk(self, node_name: str | None) -> list[JobFolders]:
        bases = self.bases()
        # Several slurmds can share a host.
        own = [(controller, base) for controller, base in bases if _node_name(base) == node_name]
        jobs: dict[str, JobFolders] = {}
        paths = set()
        for controller, base in own or bases:
            for name, uid, folder in self._job_folders(base):
                inode, names = self._list(folder)
                if not inode:
                    continue
                job = jobs.get(name) or jobs.setdefault(name, JobFolders(name, inode, uid))
                # cpu and cpuacct are often one hierarchy.
                if folder.path in paths and controller not in ("cpuacct", "memory"):
                    continue
                paths.add(folder.path)
                job.folders[controller] = folder
                for step in filter(_STEP.fullmatch, names):
                    self._add_step(job, controller, step[5:], folder / step)
        return list(jobs.values())

    def _job_folders(self, base: Folder) -> Iterator[tuple[str, int | None, Folder]]:
        for name in self._list(base)[1]:
            if _JOB.fullmatch(name):
                yield name, None, base / name
            elif _UID.fullmatch(name):
                user = base / name
                for job in filter(_JOB.fullmatch, self._list(user)[1]):
                    yield job, int(name[4:]), user / job

    def _add_step(self, job: JobFolders, controller: str, name: str, folder: Folder) -> None:
        inode, names = self._list(folder)
        if not inode:
            return
        if folder.unified:
            names = self._list(folder / "user")[1] if "user" in names else []
            if SPECIAL in names:
                # Slurm swaps it for the task's own folder, which leaves the count of links alone.
                self._list(folder / "user" / SPECIAL)
        step = job.steps.get(name) or job.steps.setdefault(name, StepFolders(inode))
        step.folders[controller] = folder
        step.tasks[controller] = list(filter(_TASK.fullmatch, names))

    def _list(self, folder: Folder) -> tuple[int, list[str]]:
        """Its inode, which is 0 if it has gone, and its subfolders."""
        path = folder.path
        try:
            stat = os.stat(path)
        except OSError:
            parent, _, name = path.rpartition("/")
            if name in (names := self._listings.get(parent, (_UNSURE, []))[1]):
                self._listings[parent], self._outdated = (_UNSURE, names), True
            return 0, []
        signature = _signature(stat)
        known = self._earlier.get(path)
        if not known or known[0] != signature or stat.st_nlink < 2:
            names = sorted(subfolders(path))
            # One may have come or gone since the count of links was taken.
            known = signature if stat.st_nlink in (1, len(names) + 2) else _UNSURE, names
        self._listings[path] = known
        return stat.st_ino, known[1]


def _signature(stat: os.stat_result) -> tuple[int, int, int]:
    """Each subfolder adds a link, on a file system that counts more than one."""
    return stat.st_ino, stat.st_nlink, stat.st_mtime_ns


def _node_name(base: Folder) -> str | None:
    found = _BASE.fullmatch(base.path.rpartition("/")[2])
    return found and (found[1] or found[2])
