"""Arrays on real batch systems, against the schedulers' accounting."""

import contextlib
import re

import pytest

from drmon_schemas.task_ids import task_ranges
from tests.harness.labs.gridengine import gridengine_lab
from tests.harness.labs.slurm import slurm_lab
from tests.harness.labs.workload import Home
from tests.harness.processes import DRMON
from tests.harness.site import Site
from tests.harness.waiting import wait_for

SIZE = 12
FAILING = "2|5|6|7"


class Slurm:
    user, number = "lab", "$SLURM_ARRAY_TASK_ID"

    def __init__(self, lab):
        self.lab = lab

    def submit(self, script, tasks, at_once=None):
        return self.lab.sbatch("--mem=20", "-a", tasks + f"%{at_once}" * bool(at_once), script)

    def submit_seen(self, site, script, tasks):
        """Slurm goes on listing an array after its end, so a poll is sure to see it."""
        return self.submit(script, tasks)

    def cancel(self, array, tasks=None):
        self.lab.run("lab@master", "scancel", f"{array}_[{tasks}]" if tasks else array)

    def accounted(self, array):
        """Whether each task that ran succeeded."""
        text = self.lab.run("master", "sacct", "-nPX", "-j", array, "-o", "JobID,State,NodeList")
        found = re.findall(r"^\d+_(\d+)\|(\w+).*\|node", text, re.MULTILINE)
        return {int(task): state == "COMPLETED" for task, state in found if state != "RUNNING"}


class GridEngine:
    user, number = "alice", "$SGE_TASK_ID"

    def __init__(self, lab):
        self.lab = lab

    def submit(self, script, tasks, at_once=None):
        return self.lab.qsub("-q", "all.q", "-t", tasks, "-tc", at_once or 0, script)

    def submit_seen(self, site, script, tasks):
        """Only `qstat -j` gives an array's size, and a quick array can end between two polls."""
        array = self.lab.qsub("-q", "all.q", "-h", "-t", tasks, script)
        wait_for(lambda: not site.job(array)["array"]["floors"], "the array's size")
        self.lab.run("alice@master", "qrls", array)
        return array

    def cancel(self, array, tasks=None):
        self.lab.run("alice@master", "qdel", f"{array}.{tasks}" if tasks else array)

    def accounted(self, array):
        text = self.lab.run("master", "qacct", "-j", array)
        found = re.findall(r"^taskid +(\d+).*?^exit_status +(\d+)", text, re.MULTILINE | re.DOTALL)
        return {int(task): status == "0" for task, status in found}


@pytest.fixture(params=["slurm", "gridengine"])
def batch(request):
    slurm = request.param == "slurm"
    with slurm_lab(database=True) if slurm else gridengine_lab(nodes=2) as lab:
        yield Slurm(lab) if slurm else GridEngine(lab)


@pytest.fixture
def site(batch, tmp_path):
    with contextlib.closing(Site(tmp_path, batch.lab)) as site:
        site.start_broker()
        site.wire = site.subscribe("drmon/v1/default/jobs/+/+/state")
        site.start_daemon("--end-grace", "10")
        site.start_service("scheduler", "agent", "scheduler", "--interval", "1")
        wait_for(lambda: site.get("machines")["items"], "the first poll")
        yield site


def numbers(text):
    return {number for part in task_ranges(text) for number in part}


def test_arrays_agree_with_the_accounting(batch, site):
    home = Home(batch.lab, batch.user)
    gate = home.script("gate", "")
    failing = home.script("failing", f"#!/bin/sh\ncase {batch.number} in {FAILING}) exit 3; esac")
    gated = home.script("gated", f"#!/bin/sh\nwhile [ -e {gate} ]; do sleep 0.2; done")
    long = home.script("long", "#!/bin/sh\nexec sleep 300")

    thinned, cut = batch.submit(gated, "1-6", 1), batch.submit(long, "1-200", 6)
    mixed = batch.submit_seen(site, failing, f"1-{SIZE}")
    site.job(f"{thinned}_1", jobState="RUNNING")
    wait_for(lambda: site.job(cut)["array"]["counts"] == {"QUEUED": 194, "RUNNING": 6})
    batch.cancel(thinned, "4-5")
    batch.cancel(cut)
    gate.unlink()

    failures = 0
    for array, size, never, status in (
        (cut, 200, "7-200", None),
        (mixed, SIZE, "", 3),
        (thinned, 6, "4-5", 125),
    ):
        waiting = site.start("wait", [*DRMON, "wait", array, "--url", site.url])
        assert waiting.popen.wait(SIZE + 120) in ([status] if status else [125, 137, 143]), (
            waiting.output
        )
        job = site.job(array, jobState="FAILED")
        ran = set(range(1, size + 1)) - numbers(never)
        accounted = wait_for(lambda a=array, r=ran: set(found := batch.accounted(a)) == r and found)
        failed = {task for task, succeeded in accounted.items() if not succeeded}
        whole = job["array"]
        assert (whole["size"], whole["ended"], whole["neverStartedTaskIds"]) == (size, True, never)
        assert numbers(whole["failedTaskIds"]) == failed and not whole["floors"]
        assert whole["counts"].get("DONE", 0) == len(ran - failed)
        wait_for(
            lambda a=array, w=whole: site.wire.messages(f"/{a}/state")[-1]["job"]["array"] == w
        )
        own = site.wire.messages(f"/{array}/state")
        assert "DONE" not in {event["job"]["jobState"] for event in own}
        events = [event["job"] for event in site.wire.messages() if event]
        over = [j for j in events if j["arrayJobId"] == array and j["exitStatus"] is not None]
        assert {job["arrayTaskId"] for job in over} >= ran - failed
        failures += len(failed) + len(numbers(never))
    site.job(f"{mixed}_{SIZE}", jobState="DONE", arrayTaskId=SIZE)
    counter = r'^drmon_owner_jobs_ended_total{.*"FAILED".*} (.*)'
    assert sum(map(float, re.findall(counter, site.fetch("/metrics")[1], re.MULTILINE))) == failures
    for process in site.processes:
        assert "Traceback" not in process.output and "invalid" not in process.output
