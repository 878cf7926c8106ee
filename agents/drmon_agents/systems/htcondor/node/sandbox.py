"""Finds a starter's job from the ads that the starter wrote into the job's directory.

The directory is the user's, who can remove or rename the ads and put anything in their place.
Since 23.0.27, 23.10.27, 24.0.10 and 24.10.2 the ads are the user's too.
"""

import os
import re
import stat
from collections.abc import Set
from pathlib import Path
from typing import NamedTuple

from drmon_agents.systems.htcondor.parse.classads import Ad, parse_long
from drmon_agents.systems.htcondor.parse.jobs import Universe, job_id, schedd_in

LARGEST_AD = 4 * 2**20


class UntrustedError(Exception):
    """The message says what is wrong with an ad."""


class MissingError(UntrustedError):
    """The starter has yet to write the ad, or the job has removed it."""


class Sandbox(NamedTuple):
    job_id: str
    node: int
    owner: str | None
    #: When the starter wrote the job's ad.
    written: float
    #: The job's processes descend from the starter, and not from Docker or libvirt.
    under_starter: bool
    #: The job's account, if that owns the ads. It may then have made up the other fields.
    author: int | None


def execute_folder(process: Path, pid: int) -> str | None:
    """`process` is a starter's folder in /proc, and `pid` the one by which it knows itself.

    None if the starter has no directory of its own yet, or is a fork of another starter.
    """
    # Version 25 puts the user's part in a folder of its own.
    found = re.fullmatch(rf"(.+)/dir_{pid}(?:/scratch)?", os.readlink(process / "cwd"))
    return found[1] if found else None


def read_sandbox(process: Path, trusted: Set[int]) -> Sandbox:
    """`trusted` are HTCondor's own accounts."""
    # The folder is opened through the link, since the starter may have mounts of its own.
    folder = os.open(process / "cwd", os.O_RDONLY | os.O_DIRECTORY)
    try:
        user = os.fstat(folder).st_uid
        job, status = _read_ad(folder, ".job.ad", trusted | {user})
        machine, machine_status = _read_ad(folder, ".machine.ad", trusted | {user})
    finally:
        os.close(folder)
    cluster, proc, universe = job.count("ClusterId"), job.count("ProcId"), job.count("JobUniverse")
    # condor_qedit can change GlobalJobId, but neither the numbers nor what the schedd calls itself.
    schedd = machine.text("RemoteScheddName") or schedd_in(job)
    if cluster is None or proc is None or schedd is None:
        raise UntrustedError(".job.ad names no job")
    parallel = universe == Universe.PARALLEL
    as_docker = job.flag("WantDockerImage") and machine.flag("HasDocker")
    return Sandbox(
        job_id=job_id(cluster, 0 if parallel else proc, schedd),
        node=(job.count("Node") or 0) if parallel else 0,
        owner=(job.text("Owner") or "")[:255] or None,
        written=status.st_mtime_ns // 10**6 / 1000,
        under_starter=not (job.flag("WantDocker") or as_docker or universe == Universe.VM),
        author=None if {status.st_uid, machine_status.st_uid} <= trusted else user,
    )


def _read_ad(folder: int, name: str, writers: Set[int]) -> tuple[Ad, os.stat_result]:
    try:
        # The file is checked first, since even opening a FIFO or a device has effects.
        _check(name, os.stat(name, dir_fd=folder, follow_symlinks=False), writers)
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
        descriptor = os.open(name, flags, dir_fd=folder)
    except FileNotFoundError:
        raise MissingError(f"{name} has been removed") from None
    try:
        _check(name, status := os.fstat(descriptor), writers)
        text = os.read(descriptor, status.st_size).decode(errors="replace")
    finally:
        os.close(descriptor)
    ads = parse_long(text).ads
    if not text:
        raise MissingError(f"{name} is empty")
    if len(ads) != 1:
        raise UntrustedError(f"{name} is not one ad")
    return ads[0], status


def _check(name: str, status: os.stat_result, writers: Set[int]) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise UntrustedError(f"{name} is not a plain file")
    if status.st_uid not in writers or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise UntrustedError(f"{name} can be written by another account")
    # Renaming or linking a file changes only its ctime.
    if status.st_nlink != 1 or status.st_ctime_ns != status.st_mtime_ns:
        raise UntrustedError(f"{name} has been moved since it was written")
    if status.st_size > LARGEST_AD:
        raise UntrustedError(f"{name} is too large")
