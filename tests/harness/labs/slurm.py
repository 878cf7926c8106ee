"""The Slurm lab: master, node1 and node2, and the users lab, alice and bob."""

import os
import time

from tests.harness.labs.cluster import Lab
from tests.harness.waiting import need, wait_for


class SlurmLab(Lab):
    def sbatch(self, *args, where="lab@master"):
        """Submit a job and return its number."""
        return self.run(where, "sbatch", "--parsable", "-o", os.devnull, *args).strip()

    def hurry(self, job):
        """Cut short the two minutes that a requeued job waits for its old credential to expire."""
        # Slurm sets the wait again when the job's clean-up ends.
        wait_for(lambda: self.run("master", "squeue", "-h", "-j", job, "-o", "%t").strip() == "PD")
        # A node refuses a credential made in the same second in which it revoked the last one.
        self.run("master", "scontrol", "update", f"JobId={job}", "StartTime=now+1")

    def sreport(self, since):
        """CPU seconds by account. slurmdbd sums up only whole hours, and only when told or due."""
        hour = int(time.time()) // 3600 * 3600
        start, end = (
            time.strftime("%FT%T", time.gmtime(t)) for t in (since // 3600 * 3600, hour + 3600)
        )
        # sreport cuts an end in the future back to now.
        later = "master", "env", "TZ=UTC", need("faketime", "faketime"), "-f", "+2h"
        self.run(*later, "sacctmgr", "-i", "rollup", start, end)
        report = "cluster", "AccountUtilizationByUser", f"start={start}", f"end={end}"
        lines = self.run(
            *later, "sreport", "-nP", "-t", "seconds", *report, "format=Account,Login,Used"
        )
        rows = (line.split("|") for line in lines.splitlines())
        return {account: int(used) for account, user, used in rows if not user}


def slurm_lab(conf="", cgroup="", node="", gres="", database=False, accounts=(), quotas=False):
    """`conf` is more lines of slurm.conf; `cgroup` is v1, none, or empty for what works here.

    `node` is the nodes' hardware, `gres` is gres.conf, and `database` starts slurmdbd. The
    user may charge jobs to each of the `accounts`. With `quotas`, nodes have the cpu controller.
    """
    for program in ("slurmctld", "slurmd"):
        need(program, program)
    need("sbatch", "slurm-client")
    need("munged", "munge")
    if database:
        need("slurmdbd", "slurmdbd")
        need("mariadbd", "mariadb-server")
    settings = {
        "SLURM_LAB_CONF": conf,
        "SLURM_LAB_CGROUP": cgroup,
        "SLURM_LAB_CPU": "yes" if quotas else "",
        "SLURM_LAB_NODE": node,
        "SLURM_LAB_GRES": gres,
        "SLURM_LAB_DBD": "yes" if database else "",
        "SLURM_LAB_ACCOUNTS": ",".join(accounts),
    }
    return SlurmLab("slurm-lab", "SLURM_LAB_DIR", **settings).running()
