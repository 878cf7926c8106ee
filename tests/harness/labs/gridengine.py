"""The Grid Engine lab."""

import os
import re

from tests.harness.labs.cluster import Lab
from tests.harness.waiting import unavailable, wait_for


class GridEngineLab(Lab):
    def __init__(self, domain, nodes):
        super().__init__(
            "gridengine-lab", "GE_LAB_DIR", GE_LAB_DOMAIN=domain, GE_LAB_NODES=str(nodes)
        )
        self.domain = domain

    def name(self, host):
        return f"{host}.{self.domain}" if self.domain else host

    def qsub(self, *args, where="alice@master"):
        """Submit a binary job and return its number."""
        flags = ["-terse", "-b", "y", "-o", os.devnull, "-j", "y"]
        return self.run(where, "qsub", *flags, *args).strip().partition(".")[0]

    def qacct_cpu(self, job_id, lines):
        """A job's CPU time by qacct, once it has that many lines."""

        def total():
            found = re.findall(r"^cpu +([\d.]+)", self.run("master", "qacct", "-j", job_id), re.M)
            return len(found) == lines and sum(map(float, found))

        return wait_for(total, "qacct")

    def amend(self, show, load, **changes):
        """Give `qconf LOAD` what `qconf SHOW...` prints, with some settings changed."""
        text = self.run("master", "qconf", *show).replace("\\\n", "")
        settings = dict(line.split(None, 1) for line in text.splitlines() if " " in line)
        # -Mconf takes the configuration's name from the file's.
        path = self.folder / "run" / "global"
        path.write_text("".join(f"{k} {v}\n" for k, v in (settings | changes).items()))
        self.run("master", "qconf", load, path)


def gridengine_lab(domain="", nodes=3):
    if not all(os.path.exists(f"/usr/lib/gridengine/sge_{d}") for d in ("qmaster", "execd")):
        unavailable("Grid Engine is not installed (gridengine-master, -exec and -client)")
    return GridEngineLab(domain, nodes).running()
