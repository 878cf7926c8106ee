"""Finds Slurm's cgroups. In these layouts, JOB is `job_J` or, from 26.05, a SLUID:

    v1  CONTROLLER/slurm[_NODE]/uid_U/JOB/step_S/task_T
    v2  SLICE/[NODE_]slurmstepd.scope/JOB/step_S/{slurm,user/task_T}

A job's owner owns its step folders, so no job is looked for beneath one, or in a user's slice.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from drmon_agents.host.kernel.cgroupfs import UNIFIED, Cgroup, Folder, Mounts, subfolders
from drmon_agents.host.node import JobCgroup
from drmon_agents.systems.slurm.node.daemons import STEP_NAME

#: On v2, a step's processes are in this folder until they have folders by task.
SPECIAL = "task_special"
_BASE = re.compile(r"slurm(?:_(.+))?|(?:(.+)_)?slurmstepd\.scope")
_JOB = re.compile(r"job_[0-9]{1,10}|s[0-9A-Z]{13}", re.I)
_STEP = re.compile(rf"step_(?:{STEP_NAME})")
_TASK = re.compile(r"task_(?:[0-9]{1,10}|special)")
_UID = re.compile(r"uid_[0-9]{1,10}")
_ABOVE_A_JOB = re.compile(rf"(.*?)(?:/uid_[0-9]+)?/(?:{_JOB.pattern})(?:/step_.*)?")
#: A job or a step is identified by its folder's inode in the first of these hierarchies that it
#: has. The inode then changes whenever its CPU time starts again.
_PRECEDENCE = ("cpuacct", UNIFIED, "memory", "freezer", "cpu", "cpuset", "devices")


class StepFolders(Struct):
    #: Tells the step from an earlier one of the same name. A folder's times cannot do that.
    inode: int
    #: By controller: the step's folder, and the names of its tasks' folders.
    folders: dict[str, Folder] = {}
    tasks: dict[str, list[str]] = {}

    def task_parents(self) -> dict[str, Folder]:
        """The folders that hold the tasks' folders. In v2 they leave out slurmstepd."""
        return {name: f / "user" if f.unified else f for name, f in self.folders.items()}


class JobFolders(Struct):
    name: str
    inode: int
    uid: int | None
    folders: dict[str, Folder] = {}
    steps: dict[str, StepFolders] = {}

    def as_job_cgroup(self, job_id: str) -> JobCgroup:
        top, overheads = Cgroup.of(self.folders), []
        subtree = [top]
        for step in self.steps.values():
            subtree.append(Cgroup.of(step.folders))
            parents = step.task_parents()
            if UNIFIED in step.folders:
                overheads.append(step.folders[UNIFIED] / "slurm")
                subtree.append(Cgroup.of(parents))
            for controller in step.tasks.keys() & {"memory", "cpu", "cpuacct", UNIFIED}:
                folders = (parents[controller] / name for name in step.tasks[controller])
                subtree += (Cgroup.of({controller: folder}) for folder in folders)
        key = f"{job_id}/{self.inode}"
        return JobCgroup(
            job_id=job_id, key=key, cgroup=top, subtree=tuple(subtree), overheads=tuple(overheads)
        )


class _Listing(NamedTuple):
    """A folder's subfolders. Listing a cgroup is slow, because most of its entries are files."""

    path: str
    #: 0 if the folder has gone.
    inode: int
    names: list[str]

    def is_current(self) -> bool:
        """Whether the folder has as many subfolders as these, and each of these is still there.

        Each subfolder adds a link. A cgroup's times do not change with its children.
        """
        try:
            stat = os.stat(self.path)
        except OSError:
            return False
        if stat.st_ino != self.inode or stat.st_nlink != len(self.names) + 2:
            return False
        return all(os.access(f"{self.path}/{name}", os.F_OK) for name in self.names)


class CgroupTree:
    def __init__(self, root: Path) -> None:
        self._mounts = Mounts(root)
        #: By controller: the folder above the jobs, as a slurmstepd's own cgroup has shown it.
        self._learnt: dict[str, Folder] = {}
        #: By path: the listings since the last call of `jobs`, and those of the call before.
        self._listings: dict[str, _Listing] = {}
        self._earlier: dict[str, _Listing] = {}

    def learn(self, listing: bytes) -> bool:
        """Takes a slurmstepd's `/proc/PID/cgroup`. True if that lies in a job's cgroup."""
        inside = False
        for name, folder in self._mounts.folders_of(listing).items():
            if found := _ABOVE_A_JOB.fullmatch(folder.path, len(folder.mount)):
                self._learnt[name] = Folder(folder.mount, folder.mount + found[1], folder.unified)
                inside = True
        return inside

    def node_names(self) -> set[str]:
        return {name for _, base in self.bases() if (name := _node_name(base))}

    def bases(self) -> list[tuple[str, Folder]]:
        """The folders under which Slurm keeps its jobs, each with its controller."""
        found = list(self._learnt.items())
        for controller, top in self._mounts.tops.items():
            places = [top]
            if controller == UNIFIED:
                slices = (n for n in self._list(top).names if n.endswith(".slice"))
                places += (top / name for name in slices if name != "user.slice")
            for place in places:
                names = filter(_BASE.fullmatch, self._list(place).names)
                found += ((controller, place / name) for name in names)
        return sorted(dict.fromkeys(found), key=lambda base: _PRECEDENCE.index(base[0]))

    def job_parents(self) -> list[Folder]:
        """The folders in which the next job's may be made, in one hierarchy."""
        bases = self.bases()
        found = [base for controller, base in bases if controller == bases[0][0]]
        users = [base / n for base in found for n in self._list(base).names if _UID.fullmatch(n)]
        return found + users

    def jobs(self, node_name: str | None) -> list[JobFolders]:
        self._earlier, self._listings = self._listings, {}
        bases = self.bases()
        # Several slurmds can share a host.
        own = [(controller, base) for controller, base in bases if _node_name(base) == node_name]
        jobs: dict[str, JobFolders] = {}
        paths = set()
        for controller, base in own or bases:
            for name, uid, folder in self._job_folders(base):
                _, inode, names = self._list(folder)
                if not inode:
                    continue
                job = jobs.get(name) or jobs.setdefault(name, JobFolders(name, inode, uid))
                # cpu and cpuacct are often one hierarchy.
                if folder.path in paths and controller not in ("cpuacct", "memory"):
                    continue
                paths.add(folder.path)
                job.folders[controller] = folder
                for step in filter(_STEP.fullmatch, names):
                    self._add_step(job, controller, step.removeprefix("step_"), folder / step)
        return list(jobs.values())

    def is_unchanged(self, mounts: set[str]) -> bool:
        """Whether no folder has come or gone in those hierarchies since `jobs` was called."""
        tops = tuple(f"{mount}/" for mount in mounts)
        listings = (each for path, each in self._listings.items() if f"{path}/".startswith(tops))
        return all(listing.is_current() for listing in listings)

    def _job_folders(self, base: Folder) -> Iterator[tuple[str, int | None, Folder]]:
        """Each job's folder, with its name and, on v1, its owner's uid."""
        for name in self._list(base).names:
            if _JOB.fullmatch(name):
                yield name, None, base / name
            elif _UID.fullmatch(name):
                user = base / name
                for job in filter(_JOB.fullmatch, self._list(user).names):
                    yield job, int(name.removeprefix("uid_")), user / job

    def _add_step(self, job: JobFolders, controller: str, name: str, folder: Folder) -> None:
        _, inode, names = self._list(folder)
        if not inode:
            return
        if folder.unified:
            names = self._list(folder / "user").names if "user" in names else []
        step = job.steps.get(name) or job.steps.setdefault(name, StepFolders(inode))
        step.folders[controller] = folder
        step.tasks[controller] = list(filter(_TASK.fullmatch, names))

    def _list(self, folder: Folder) -> _Listing:
        path = folder.path
        if not (listing := self._earlier.get(path)) or not listing.is_current():
            try:
                listing = _Listing(path, os.stat(path).st_ino, sorted(subfolders(path)))
            except OSError:
                return _Listing(path, 0, [])
        # `is_unchanged` compares with what `jobs` saw, so a later listing must not replace that.
        self._listings.setdefault(path, listing)
        return listing


def _node_name(base: Folder) -> str | None:
    found = _BASE.fullmatch(base.path.rpartition("/")[2])
    return found and (found[1] or found[2])
