"""A slow disk, made with a cgroup v1 beneath the tests' own."""

import contextlib
import os
import tempfile
from pathlib import Path

from tests.harness.waiting import unavailable, wait_for


def cgroups_of(pid):
    """A process's folder for each controller."""
    places = (line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines())
    return {
        controller: Path(f"/sys/fs/cgroup/{controllers}{path}")
        for _, controllers, path in places
        for controller in controllers.split(",")
    }


@contextlib.contextmanager
def slow_disk(path, reads):
    """A cgroup with that many reads a second of the disk that holds `path`."""
    number, own = path.stat().st_dev, cgroups_of("self").get("blkio")
    device = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}").resolve()
    if not (own and os.access(own, os.W_OK) and device.exists()):
        unavailable("a slow disk needs cgroup v1, and /tmp on a block device")
    disk = device.parent if (device / "partition").exists() else device
    folder = Path(tempfile.mkdtemp(prefix="drmon-slow-disk-", dir=own))
    try:
        limit = f"{(disk / 'dev').read_text().strip()} {reads}"
        (folder / "blkio.throttle.read_iops_device").write_text(limit)
        yield folder
    finally:
        for pid in (folder / "cgroup.procs").read_text().split():
            with contextlib.suppress(ProcessLookupError):
                (own / "cgroup.procs").write_text(pid)
        wait_for(lambda: not folder.rmdir(), f"{folder} to empty")
