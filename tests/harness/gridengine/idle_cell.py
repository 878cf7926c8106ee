"""A Grid Engine cell as Debian's packages leave it: real commands, and no qmaster."""

import shutil
from pathlib import Path

from tests.harness.processes import free_port
from tests.harness.waiting import unavailable

INSTALLED = Path("/var/lib/gridengine")


def cell_with_no_qmaster(folder):
    """Make the cell, and return the environment variables that name it."""
    if not Path("/usr/lib/gridengine/qstat").exists():
        unavailable("Grid Engine's commands are not installed (Debian package gridengine-client)")
    root = folder / "gridengine"
    common = root / "default/common"
    common.mkdir(parents=True)
    for part in ("bin", "lib", "util", "utilbin"):
        (root / part).symlink_to(INSTALLED / part)
    shutil.copy("/usr/share/gridengine/default-bootstrap", common / "bootstrap")
    (common / "act_qmaster").write_text("localhost\n")
    return {"SGE_ROOT": str(root), "SGE_QMASTER_PORT": str(free_port())}
