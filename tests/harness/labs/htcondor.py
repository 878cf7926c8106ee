"""The HTCondor lab: the host `pool`, the schedds `pool` and `second@pool`, and the user `lab`."""

import json
import os
from pathlib import Path

from tests.harness.labs.cluster import Lab
from tests.harness.waiting import unavailable

#: Usage reaches the queue within seconds, not minutes, and limits are checked as often.
BRISK = """
PID_SNAPSHOT_INTERVAL = 1
STARTER_INITIAL_UPDATE_INTERVAL = 1
STARTER_UPDATE_INTERVAL = 1
SHADOW_QUEUE_UPDATE_INTERVAL = 1
PERIODIC_EXPR_INTERVAL = 1
"""


class HTCondorLab(Lab):
    master_address = "10.78.0.1"

    def user(self, *command, **options):
        return self.run("lab@pool", *command, **options)

    def submit(self, executable, *lines, queue="queue", schedd="pool"):
        """Submit a job and return drmon's id for the first of its cluster."""
        text = "\n".join([f"executable = {executable}", "request_memory = 128", *lines, queue, ""])
        where = [] if schedd == "pool" else ["-name", schedd]
        first = self.user("condor_submit", "-terse", *where, "-", input=text).split()[0]
        return f"{first}@{schedd}"

    def act(self, command, job_id, *args, where="lab@pool", **options):
        """Run condor_hold or its like on a job, or on a whole cluster."""
        number, _, schedd = job_id.partition("@")
        named = [] if schedd == "pool" else ["-name", schedd]
        self.run(where, command, *named, number, *args, **options)

    def ad(self, command, job_id):
        """A job's ad from the first schedd, by condor_q or condor_history. Empty if it has none."""
        return next(iter(json.loads(self.user(command, "-json", job_id.split("@")[0]) or "[]")), {})


def htcondor_lab(conf=BRISK, nodes=False):
    """`conf` is more lines of condor_config. With `nodes`, jobs run on node1 and node2."""
    image = Path(os.environ.get("VM_LAB_IMAGE", "/var/tmp/vm-lab-image"))
    if not (Path("/usr/sbin/condor_master").exists() or (image / "recipe").exists()):
        unavailable(
            "HTCondor is not installed: on Debian 13 install condor, and elsewhere run "
            "`tests/labs/vm-lab build` as root, which makes a Debian 13 tree that has it"
        )
    settings = {"HTCONDOR_LAB_CONF": conf, "VM_LAB_IMAGE": str(image)}
    settings["HTCONDOR_LAB_NODES"] = "2" if nodes else ""
    return HTCondorLab("htcondor-lab", "HTCONDOR_LAB_DIR", **settings).running()
