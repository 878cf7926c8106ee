"""Jobs that ran before drmon started, on a real cluster, against sacct and sreport."""

import contextlib
import time
from collections import Counter

import pytest

from tests.harness.labs.slurm import slurm_lab
from tests.harness.processes import DRMON
from tests.harness.site import Site
from tests.harness.waiting import wait_for

CONF = """GresTypes=gpu
AccountingStorageTRES=gres/gpu
MinJobAge=2
PartitionName=dear Nodes=ALL TRESBillingWeights=CPU=3"""
NODE = "Sockets=2 CoresPerSocket=4 ThreadsPerCore=1 RealMemory=8000 Gres=gpu:1"
ACCOUNTS = ("physics", "chemistry", "biology")
FIGURES = ("slotTime", "billingTime", "memoryTime", "gpuTime")
#: A new agent's own polls look two minutes back. This one's do not, as if the jobs were older.
LATE_AGENT = """
import runpy, time
from drmon_agents.systems.slurm.endings import sacct
began, between = time.time(), sacct._between
sacct._between = lambda since, until: between(max(since, began + sacct.OVERLAP), until + 1)
runpy.run_module("drmon", run_name="__main__")
"""


class Cluster:
    def __init__(self, lab, site):
        self.lab, self.site, self.began = lab, site, int(time.time())
        self.root = lambda *command: lab.run("master", *command)

    def run_jobs(self):
        lab, root = self.lab, self.root

        def submit(account, *options, script="sleep 2"):
            return lab.sbatch("-A", account, *options, "--wrap", script)

        def state(job_id):
            return root("squeue", "-h", "-j", job_id, "-o", "%T").strip()

        go = lab.folder / "home" / "go"
        wait = f"until [ -e {go} ]; do sleep 0.2; done"
        self.requeued = submit("physics", "-c2", script=f"sleep 1; {wait}")
        self.paused = submit("chemistry", "-c3", script=wait)
        self.stepped = submit("physics", script="srun sh -c 'seq 9000000 | md5sum'; srun false")
        self.wide = submit("biology", "-N2", "-n2", "--gres=gpu:1", "-pdear", "-J", "a|b\nc")
        self.array = submit("chemistry", "--array=1-3")
        self.cut = submit("biology", "--array=1-9%1", script=wait)
        self.mixed = submit("physics", "-c1", ":", "-A", "physics", "-c2")
        self.held = submit("biology", "-H")
        # The wide job's two seconds give the others a length.
        wait_for(lambda: "COMPLETED" in self.sacct("-j", self.wide, "-o", "State"), "a first end")
        root("scontrol", "suspend", self.paused)
        root("scontrol", "requeue", self.requeued)
        root("scancel", f"{self.cut}_4")
        root("scancel", self.cut, self.held)
        lab.hurry(self.requeued)
        wait_for(lambda: state(self.requeued) == "RUNNING", "the second attempt")
        root("scontrol", "resume", self.paused)
        go.touch()
        self.settle()

    def settle(self):
        wait_for(lambda: not self.root("squeue", "-h", "-t", "all"), "Slurm to forget the jobs", 90)
        wait_for(lambda: "Unknown" not in self.sacct("-o", "End"), "their records")

    def sacct(self, *options):
        return self.root("sacct", "-aDXnP", "--noconvert", "-S", "now-1day", *options)

    def booked(self):
        """By account, each of the FIGURES by sacct."""
        totals = {account: Counter() for account in ACCOUNTS}
        columns = "Account,CPUTimeRAW,ElapsedRaw,AllocTRES"
        for line in self.sacct("-o", columns).split():
            account, slot_time, seconds, tres = line.split("|")
            given = dict(pair.split("=") for pair in tres.split(",") if pair)
            totals[account].update(
                slotTime=int(slot_time),
                billingTime=int(seconds) * int(given.get("billing", 0)),
                memoryTime=int(seconds) * int(given.get("mem", "0M")[:-1]) * 2**20,
                gpuTime=int(seconds) * int(given.get("gres/gpu", 0)),
            )
        return {account: pytest.approx(dict(total)) for account, total in totals.items()}

    def report(self, by="account"):
        return self.site.get(f"report?by={by}&since={self.began - 3600}&suggestions=false")

    def reported(self):
        rows = self.report()["items"]
        return {row["key"]: {name: row[name] for name in FIGURES} for row in rows}

    def everything(self):
        rows = [
            (row["key"], row["jobs"], row["ends"], row["cpuTime"]) for row in self.report()["items"]
        ]
        return self.reported(), rows, sorted(job["jobUid"] for job in self.site.get_all("jobs"))

    def imported(self, *args):
        flags = "--broker", self.site.broker_url, "--state-dir", self.site.folder / "import"
        return self.root(*DRMON, "import", "slurm", *args, *flags)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with (
        slurm_lab(
            CONF, node=NODE, gres="Name=gpu File=/dev/full", database=True, accounts=ACCOUNTS
        ) as lab,
        contextlib.closing(Site(tmp_path_factory.mktemp("books"), lab)) as site,
    ):
        cluster = Cluster(lab, site)
        cluster.run_jobs()
        site.start_broker()
        site.start_daemon()
        flags = "--broker", site.broker_url, "--state-dir", site.folder / "agent"
        command = [DRMON[0], "-c", LATE_AGENT, "agent", "scheduler", "--interval", "0.5", *flags]
        agent = site.start("agent", command)
        wait_for(lambda: "filled in the history" in agent.output, "the backfill")
        assert "jobs: 0 added" not in agent.output.partition("filled in the history")[2][:90]
        yield cluster


def test_earlier_jobs_are_reported_as_sacct_and_sreport_have_them(cluster):
    reported = cluster.reported()
    assert reported == cluster.booked()
    assert reported["biology"]["billingTime"] > reported["biology"]["slotTime"] > 0
    summed = cluster.lab.sreport(cluster.began)
    assert {name: reported[name]["slotTime"] for name in ACCOUNTS} == pytest.approx(
        {name: summed[name] for name in ACCOUNTS}
    )
    assert [row["key"] for row in cluster.report("qos")["items"] if row["jobs"]] == ["normal"]


def test_each_earlier_job_is_whole(cluster):
    job = cluster.site.job
    attempts = job(cluster.requeued, jobState="DONE")["attempts"]
    assert [attempt["cause"] for attempt in attempts] == ["RESCHEDULED", None]
    assert job(cluster.paused, jobState="DONE")["suspendedTime"] > 0
    job(cluster.wide, jobName="a|b\nc", billing=6, slots=2)
    job(cluster.held, jobSubState="CANCELLED", attempts=[])
    job(int(cluster.mixed) + 1, jobState="DONE", slots=2)
    job(f"{cluster.array}_3", jobState="DONE")
    assert job(cluster.cut, jobState="FAILED")["array"]["neverStartedTaskIds"] == "2-9"
    stepped = job(cluster.stepped, jobState="FAILED", exitStatus=1)
    total = cluster.root("sacct", "-nP", "-j", cluster.stepped, "-o", "TotalCPU").split()[0]
    assert stepped["cpuTime"] == pytest.approx(float(total[3:])) and stepped["cpuTime"] > 0
    assert [(step["name"], step["exitStatus"]) for step in stepped["steps"]] == [("false", 1)]


def test_importing_again_or_over_watched_jobs_changes_nothing(cluster):
    watched = [
        cluster.lab.sbatch("-A", "physics", *options, "--wrap", "sleep 2")
        for options in (("-N2", "-n3"), ("--array=1-2",))
    ]
    cluster.site.job(watched[0], jobState="RUNNING")
    for job_id in watched:
        cluster.site.job(job_id, jobState="DONE")
    cluster.settle()
    names = watched[0], f"{watched[1]}_1", f"{watched[1]}_2"
    wait_for(lambda: all(cluster.site.job(name)["cpuTime"] for name in names), "sacct's figures")
    before = cluster.everything()
    assert before[0] == cluster.booked()
    shares = cluster.site.job(watched[0])["allocatedMachines"]

    assert "Jobs: 0 added" in cluster.imported()
    assert cluster.everything() == before
    assert "Jobs: 0 added, 0 completed" in cluster.imported()
    columns = "JobID,JobName,User,Account,State,Submit,Start,End,Elapsed,NCPUS,NodeList"
    saved = cluster.site.folder / "saved.txt"
    saved.write_text(cluster.root("sacct", "-aDP", "-S", "now-1day", "-o", columns))
    assert "Jobs: 0 added" in cluster.imported(saved)
    assert cluster.everything() == before
    assert cluster.site.job(watched[0])["allocatedMachines"] == shares
    assert sorted(share["slots"] for share in shares) == [1, 2]


def test_utilisation_sees_a_drained_node(cluster):
    def utilisation():
        return cluster.report()["total"]["utilisation"]

    assert utilisation()["drainedSlotTime"] == 0
    drained = time.time()
    cluster.root("scontrol", "update", "node=node2", "state=drain", "reason=fan")
    wait_for(lambda: utilisation()["drainedSlotTime"] >= 16, "two seconds of 8 drained slots")
    found = utilisation()
    assert found["drainedSlotTime"] <= 8 * (time.time() - drained) and found["downSlotTime"] == 0
