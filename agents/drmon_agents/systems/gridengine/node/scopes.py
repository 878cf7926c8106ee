"""Finds the systemd scope that Open Cluster Scheduler 9.1 runs a task in."""

import os
import re

from drmon_agents.host.kernel.cgroupfs import Cgroup, Mounts
from drmon_schemas.jobs import MASTER_TASK


def scope_paths(config: str, job_id: str, task_id: str) -> list[str]:
    """The cgroup paths that a task's `config` names.

    A job's own paths and arguments can add lines to that file, so only a scope with its id counts.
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


def find_scope(paths: list[str], mounts: Mounts) -> Cgroup | None:
    """The cgroup at the one path that exists. None if there is none, or several."""
    found = []
    for path in paths:
        named = mounts.folders_of(f"0::{path}\n1:cpuacct,cpu,memory:{path}".encode())
        if folders := {name: each for name, each in named.items() if os.path.isdir(each.path)}:
            found.append(folders)
    return Cgroup.of(found[0]) if len(found) == 1 else None
