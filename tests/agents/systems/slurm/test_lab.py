"""The scheduler agent and the daemon on real Slurm clusters, with no host agents."""

import contextlib
import json
import os
import sys

import msgspec
import pytest

from drmon_schemas.directives import DirectiveForm, directives
from drmon_schemas.resources import Limits
from tests.harness.labs.slurm import slurm_lab
from tests.harness.processes import DRMON
from tests.harness.site import Site
from tests.harness.slurm import one_poll
from tests.harness.waiting import wait_for

BUSY = {
    "conf": """GresTypes=gpu,shard
AccountingStorageTRES=gres/gpu,gres/shard
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=urgent Nodes=node2 PriorityTier=10 MaxTime=30
PartitionName=spare Nodes=node2 PreemptMode=CANCEL""",
    "node": "Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=8000 Gres=gpu:a100:2,shard:8",
    "gres": "Name=gpu Type=a100 File=/dev/full\nName=gpu Type=a100 File=/dev/random\n"
    "Name=shard Count=8",
    "database": True,
}
SLEEP = ("--wrap", "sleep 600")
# Slurm goes by the uid. The capability is for an interpreter that lies in root's home.
ORDINARY = (
    *("setpriv", "--reuid=lab", "--regid=lab", "--clear-groups"),
    *("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"),
)


class Cluster:
    def __init__(self, lab, site):
        self.lab, self.site = lab, site
        self.sbatch, self.job = lab.sbatch, site.job
        site.start_broker()
        self.daemon = site.start_daemon("--end-grace", "3")

    def start_agent(self, account=()):
        """The agent is given variables that would spoil the commands' output if it kept them."""
        state = self.lab.folder / "home" / ("ordinary" if account else "root")
        flags = ["--broker", self.site.broker_url, "--state-dir", state, "--interval", "0.3"]
        hostile = ["env", "SQUEUE_USERS=nobody", "SLURM_TIME_FORMAT=relative"]
        agent = self.site.start("agent", [*account, *hostile, *DRMON, "agent", "scheduler", *flags])
        wait_for(lambda: self.metric("stale") == 0, "a poll")
        return agent

    def stop(self, agent):
        agent.kill()
        wait_for(lambda: self.metric("stale") == 1, "the agent to be missed")

    def metric(self, name):
        lines = self.site.fetch("/metrics")[1].splitlines()
        return next(
            (float(x.split()[-1]) for x in lines if x.startswith(f"drmon_scheduler_{name}{{")), None
        )

    def root(self, *command, **options):
        return self.lab.run("master", *command, **options)

    def until(self, job_id, state):
        squeue = "squeue", "-h", "-t", "all", "-o", "%T", "-j", job_id
        wait_for(lambda: self.root(*squeue, check=False).strip() == state, f"{job_id} {state}")

    def requeue(self, job_id):
        self.root("scontrol", "requeue", job_id)
        self.until(job_id, "PENDING")

    def sacct(self, job_id, *fields):
        """The job's own rows, once it has ended."""

        def rows():
            command = (
                "sacct",
                "-XDnP",
                "--noconvert",
                "-j",
                job_id,
                "-o",
                ",".join([*fields, "End"]),
            )
            found = [
                x.split("|") for x in self.root("env", "SLURM_TIME_FORMAT=%s", *command).split()
            ]
            return found and found[-1][-1].isdigit() and [row[:-1] for row in found]

        return wait_for(rows, f"the record of {job_id}")

    def listed(self, kind, key, name, **expected):
        def matching():
            [item] = [each for each in self.site.get(kind)["items"] if each[key] == name] or [{}]
            assert {field: item.get(field) for field in expected} == expected, item
            return item

        return wait_for(matching, f"{name} to have {expected}")


@contextlib.contextmanager
def cluster_of(folder, **settings):
    with slurm_lab(**settings) as lab, contextlib.closing(Site(folder, lab)) as site:
        yield Cluster(lab, site)


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    with cluster_of(tmp_path_factory.mktemp("busy"), **BUSY) as cluster:
        cluster.start_agent()
        # A time limit takes over a minute, so this job runs beside the other tests.
        cluster.doomed = cluster.sbatch("-t1", "-wnode1", *SLEEP)
        yield cluster


@pytest.fixture
def cluster(busy):
    yield busy
    others = set(busy.root("squeue", "-h", "-o", "%F").split()) - {busy.doomed}
    if others:
        busy.root("scancel", *others, check=False)


def shares(machines):
    return [(share["machineName"], share["slots"]) for share in machines]


def changes(job):
    return {change["field"]: (change["old"], change["new"]) for change in job["alterations"]}


def causes(job):
    return [attempt["cause"] for attempt in job["attempts"]]


def test_each_end_has_its_cause(cluster):
    scripts = ("true", "exit 3", "kill -9 $$", "sleep 600")
    fine, failing, killed, cancelled = (cluster.sbatch("--wrap", each) for each in scripts)
    held = cluster.sbatch("-H", *SLEEP)
    cluster.job(held, jobState="QUEUED_HELD", jobSubState="USER_HOLD", annotation="JobHeldUser")
    cluster.job(cancelled, jobState="RUNNING", jobOwner="lab", queueName="batch")
    cluster.root("scancel", cancelled, held)

    cluster.job(fine, jobState="DONE", exitStatus=0, attempt=1)
    cluster.job(failing, jobState="FAILED", jobSubState="NONZERO_EXIT", exitStatus=3)
    cluster.job(killed, jobSubState="SIGNALLED", terminatingSignal="SIGKILL", exitStatus=None)
    cluster.job(cancelled, jobState="FAILED", jobSubState="CANCELLED", exitStatus=None, attempt=1)
    cluster.job(held, jobSubState="CANCELLED", attempts=[], startTime=None, exitStatus=None)


def test_out_of_memory(cluster):
    if (cluster.lab.folder / ".slurm-lab").read_text().strip() != "v1":
        pytest.skip("only cgroups enforce a memory limit, and the lab has none here")
    job_id = cluster.sbatch("--mem=50", "--wrap", "head -c 500M /dev/zero | tail")
    cluster.job(job_id, jobState="FAILED", jobSubState="MEMORY_LIMIT", exitStatus=None)


def test_slots_and_gpus_by_host_whatever_names_and_comments_say(cluster):
    victim = cluster.sbatch("-H", "-N2", "-n2", "-c4", "--gres=gpu:1", *SLEEP)
    forgery = (
        f"\nJobId={victim} JobName=x JobState=FAILED SubmitTime=1 StartTime=1 NodeList=node[1-2]"
        " JOB_GRES=x   Nodes=node[1-2] CPU_IDs=0 Mem=1 GRES=gpu:1(IDX:7) |@,"
    )
    name = os.fsdecode(b"\xff") + forgery
    forger = cluster.sbatch("-N2", "-n2", "-c2", "-J", name, f"--comment={forgery}", *SLEEP)
    cluster.root("scontrol", "release", victim)

    job = cluster.job(victim, jobState="RUNNING", slots=8)
    assert shares(job["allocatedMachines"]) == [("node1", 4), ("node2", 4)]
    assert job["allocatedGpus"] == [
        {"machineName": f"node{n}", "device": "0", "share": 1} for n in (1, 2)
    ]
    job = cluster.job(forger, jobState="RUNNING", jobName="\ufffd" + forgery, allocatedGpus=[])
    assert shares(job["allocatedMachines"]) == [("node1", 2), ("node2", 2)]
    assert job["current"]["drmsSpecific"]["comment"] == forgery


def test_a_heterogeneous_job_is_one_job_for_each_component(cluster):
    leader = cluster.sbatch("-c2", "-wnode1", ":", "-c4", "-wnode2", *SLEEP)
    for offset, place in enumerate([("node1", 2), ("node2", 4)]):
        job = cluster.job(int(leader) + offset, jobState="RUNNING")
        assert shares(job["allocatedMachines"]) == [place]
        assert job["drmsSpecific"] == {"hetJobId": leader, "hetJobOffset": offset}


def test_tasks_of_an_array_that_wait_for_different_reasons(cluster):
    array = cluster.sbatch("--array=1-6", "--begin=now+1hour", *SLEEP)
    cluster.job(array, taskCount=6, heldTaskCount=0)
    cluster.root("scontrol", "hold", f"{array}_2")
    cluster.job(array, jobState="QUEUED", jobSubState="START_TIME", taskCount=6, heldTaskCount=1)
    cluster.root("scontrol", "hold", array)
    cluster.job(array, jobState="QUEUED_HELD", taskCount=6, heldTaskCount=6)
    cluster.root("scontrol", "release", f"{array}_2")
    cluster.job(array, jobState="QUEUED", taskCount=6, heldTaskCount=5)
    cluster.root("scancel", array)
    cluster.job(array, jobState="FAILED")


def test_a_task_that_is_requeued_and_held_beside_its_waiting_array(cluster):
    array = cluster.sbatch("--array=1-3", "--requeue", "--begin=now+1hour", *SLEEP)
    cluster.root("scontrol", "update", f"job={array}_1", "starttime=now")
    task = cluster.job(f"{array}_1", jobState="RUNNING")["jobId"]
    cluster.root("scontrol", "requeuehold", task)
    cluster.job(task, jobState="REQUEUED_HELD")
    cluster.job(array, jobSubState="START_TIME", taskCount=2, heldTaskCount=0)
    cluster.root("scancel", array)
    cluster.job(array, jobState="FAILED")
    cluster.job(task, jobState="FAILED")


def test_an_array_and_its_last_task(cluster):
    array = cluster.sbatch("-H", "--array=1-5:2%1", *SLEEP)
    remainder = cluster.job(array, arrayRemainder=True, taskCount=3, heldTaskCount=3)
    cluster.root("scontrol", "release", f"{array}_1")
    first = cluster.job(f"{array}_1", jobState="RUNNING", arrayTaskId=1, alterations=[])
    assert first["jobId"] != array
    cluster.job(array, arrayRemainder=True, taskCount=2, heldTaskCount=2)
    cluster.root("scancel", f"{array}_3", f"{array}_1")
    cluster.job(array, arrayRemainder=True, taskCount=1)
    cluster.root("scontrol", "release", f"{array}_5")

    last = cluster.job(f"{array}_5", jobState="RUNNING", jobId=array, arrayRemainder=False)
    assert last["jobUid"] != remainder["jobUid"]
    tasks = cluster.site.get(f"jobs?arrayJobId={array}")["items"]
    assert not any(task["arrayRemainder"] for task in tasks)


def test_updates_are_alterations_and_a_start_is_not(cluster):
    gate = cluster.sbatch("-H", *SLEEP)
    job_id = cluster.sbatch("-t10", "-pbatch,spare", f"-dafterany:{gate}", *SLEEP)
    cluster.job(job_id, jobState="QUEUED_HELD", jobSubState="DEPENDENCY", queueName=None)
    cluster.root("scontrol", "update", f"job={job_id}", "timelimit=1-02:03:00", "name=new")
    cluster.root("scancel", gate)

    # The job asked for one CPU, and is given both threads of a core.
    job = cluster.job(job_id, jobState="RUNNING", slots=2, original="KNOWN")
    assert changes(job) == {"wallclockLimit": (600, 93780), "jobName": ("wrap", "new")}
    assert (job["submitted"]["wallclockLimit"], job["enforced"]["wallclockLimit"]) == (600, 93780)
    assert (job["plannedDuration"], job["origins"]["wallclockLimit"]) == (93780, "DECLARED")
    cluster.root("scontrol", "suspend", job_id)
    cluster.job(job_id, jobState="SUSPENDED", attempt=1)
    cluster.root("scontrol", "resume", job_id)
    cluster.job(job_id, jobState="RUNNING", attempt=1, alterations=job["alterations"])


def test_preemption_and_node_failure_end_attempts(cluster):
    requeued = cluster.sbatch("-wnode2", "-n8", *SLEEP)
    dropped = cluster.sbatch("-pspare", "-n8", *SLEEP)
    first = cluster.job(requeued, jobState="RUNNING")
    cluster.job(dropped, jobState="RUNNING")
    urgent = cluster.sbatch("-purgent", "-n16", "--no-requeue", *SLEEP)
    cluster.job(dropped, jobState="FAILED", jobSubState="PREEMPTED", attempt=1)
    cluster.job(requeued, jobState="REQUEUED", submissionTime=first["submissionTime"])
    job = cluster.job(urgent, jobState="RUNNING", plannedDuration=1800, plannedMemory=3200 * 2**20)
    assert set(job["origins"].values()) == {"EQUALS_DEFAULT", None}
    cluster.listed("machines", "name", "node2", queues=["batch", "spare", "urgent"])
    cluster.listed("queues", "name", "urgent", slots=16, slotsUsed=16, wallclockLimit=1800)

    # Unless the node is drained too, it comes back as soon as it answers.
    for state in ("drain", "down"):
        cluster.root(
            "scontrol", "update", "node=node2", f"state={state}", "reason=bad disk State=IDLE"
        )
    cluster.job(urgent, jobState="FAILED", jobSubState="NODE_FAILURE", exitStatus=None)
    cluster.listed("machines", "name", "node2", available=False, reason="bad disk State=IDLE")
    cluster.root("scontrol", "update", "node=node2", "state=resume")
    cluster.lab.hurry(requeued)
    job = cluster.job(requeued, jobState="RUNNING", attempt=2, alterations=[])
    assert causes(job) == ["PREEMPTED", None]
    cluster.listed("machines", "name", "node2", available=True, reason=None)


def test_steps_suspension_and_resizing_come_out_as_in_sacct(cluster):
    floors = [] if (cluster.lab.folder / ".slurm-lab").read_text().strip() == "v1" else ["cpuTime"]
    go = cluster.lab.folder / "home" / "go"
    wait = f"until [ -e {go} ]; do sleep 0.2; done"
    burn = "sh -c 'seq 30000000 | md5sum'"
    stepped = cluster.sbatch("--wrap", f"srun -J burn {burn}; srun false; {wait}")
    paused = cluster.sbatch("-c4", "--wrap", wait)
    shrunk = cluster.sbatch("-N2", "-n2", "--wrap", wait)
    shard = cluster.sbatch("--gres=shard:1", "--wrap", wait)
    for job_id in (stepped, paused, shrunk, shard):
        cluster.job(job_id, jobState="RUNNING")
    assert [gpu["share"] for gpu in cluster.job(shard)["allocatedGpus"]] == [0.25]
    used = cluster.listed("queues", "name", "batch")["slotsUsed"]
    cluster.root("scontrol", "suspend", paused)
    wait_for(lambda: cluster.listed("queues", "name", "batch")["slotsUsed"] <= used - 4)
    job = cluster.job(stepped, jobState="RUNNING", failedStepCount=1, spareSlots=1)
    assert [(s["name"], s["exitStatus"]) for s in job["steps"]] == [("burn", 0), ("false", 1)]
    wait_for(lambda: cluster.job(paused)["suspendedTime"] >= 3)
    cluster.root("scontrol", "resume", paused)
    cluster.root("scontrol", "update", f"job={shrunk}", "numnodes=1")
    job = cluster.job(shrunk, slots=2)
    assert [stretch["slots"] for stretch in job["attempts"][0]["stretches"]] == [4, 2]
    go.touch()

    [[slot_time]] = cluster.sacct(paused, "CPUTimeRAW")
    cluster.job(paused, jobState="DONE", slotTime=int(slot_time))
    # 22.05 gives the second size the Start of the first, so its CPUTimeRAW is too high.
    [[first, resized], [_, end]] = cluster.sacct(shrunk, "CPUTimeRAW", "End")
    cluster.job(shrunk, jobState="DONE", slotTime=int(first) + 2 * (int(end) - int(resized)))
    [[end]] = cluster.sacct(stepped, "End")

    def same_cpu_time():
        total = cluster.root("sacct", "-nP", "-j", stepped, "-o", "TotalCPU").split()[0]
        job = cluster.job(stepped, jobState="DONE")
        assert len(job["steps"]) == 3 and job["cpuTime"] == pytest.approx(
            float(total[3:]), abs=0.01
        )
        return job["cpuTime"]

    total = wait_for(same_cpu_time)
    # A query that starts at the job's end leaves out the step that did the work.
    records = json.loads(cluster.root(sys.executable, one_poll.__file__, end))
    *_, last = (each for each in records if each.get("jobId") == stepped)
    assert total > 0.1 and (last["cpuTime"], last.get("floors", [])) == (
        pytest.approx(total),
        floors,
    )


def test_tasks_that_are_cancelled_while_they_wait(cluster):
    array = cluster.sbatch("--array=1-200%6", *SLEEP)
    cluster.job(f"{array}_6", jobState="RUNNING")
    cluster.root("scancel", f"{array}_[20-29]", f"{array}_50")
    wait_for(lambda: cluster.job(array)["array"]["neverStartedTaskIds"] == "20-29,50")
    cluster.root("scancel", array)
    whole = cluster.job(array, jobState="FAILED")["array"]
    assert (whole["size"], whole["neverStartedCount"]) == (200, 194)
    assert whole["neverStartedTaskIds"] == "7-200"


#: A script's options, and whether sacct alone can tell how it asked for memory.
SCRIPTS = {
    "-c1": True,
    "-c3 --mem=2G --time=20 --time-min=7": True,
    "-c1 --mem=200": False,
    "-c4 --hint=nomultithread": False,
    "-c1 --hint=nomultithread --mem-per-cpu=300": False,
    "-n3 -N1 --mem-per-cpu=100": True,
    "--gres=gpu:2 --mem-per-gpu=300": False,
}


def test_advice_is_accepted_in_the_jobs_own_script_and_grants_what_was_meant(cluster):
    def submit(options, *lines):
        path = cluster.lab.folder / "home" / "advised.sh"
        path.write_text("\n".join(["#!/bin/sh", f"#SBATCH {options}", *lines, "true\n"]))
        return cluster.sbatch(str(path))

    def forms():
        """Each job's forms from the listing, and its forms from sacct."""
        records = json.loads(cluster.root(sys.executable, one_poll.__file__))
        ends = [each["job"] for each in records if each.get("end")]
        found = {i: [job.get("directives", []) for job in ends if job["jobId"] == i] for i in jobs}
        return all(len(each) == 2 for each in found.values()) and found

    jobs = {submit(options): options for options in SCRIPTS}
    for job_id in jobs:
        cluster.sacct(job_id)
    advised = []
    for job_id, both in wait_for(forms).items():
        polled, recorded = msgspec.convert(both, list[list[DirectiveForm]])
        options, memory = jobs[job_id], Limits(memory_limit=1200 * 2**20)
        assert directives(recorded, memory) == (directives(polled, memory) * SCRIPTS[options])
        least = max((form.least or 0 for form in polled), default=0)
        assert least == (420 if "--time-min" in options else 0)
        limits = msgspec.structs.replace(memory, wallclock_limit=least or None)
        advised.append(submit(options, *directives(polled, limits)))
    for job_id in advised:
        [[state, granted]] = cluster.sacct(job_id, "State", "AllocTRES")
        assert state == "COMPLETED" and "mem=1200M" in granted


def test_reservations(cluster):
    def create(name, *settings):
        cluster.root("scontrol", "create", "reservation", f"reservationname={name}", *settings)

    def reservation(name, **expected):
        return cluster.listed("reservations", "reservationId", name, **expected)

    outsider = cluster.sbatch("-wnode2", "-c4", "-t5", *SLEEP)
    cluster.job(outsider, jobState="RUNNING")
    now = ("starttime=now", "duration=10", "nodes=node2")
    create("cores", *now, "users=lab", "corecnt=3")
    insider = cluster.sbatch("--reservation=cores", "-c2", "-t5", *SLEEP)
    found = reservation(
        "cores", jobIds=[insider], outsideSlots=0, reservedSlots=6, usersACL=["lab"]
    )
    assert shares(found["usedMachines"]) == [("node2", 2)]

    create("next week", *now, "groups=lab", "flags=maint,ignore_jobs")
    found = reservation("next week", maintenance=True, groupsACL=["lab"], usedSlots=0)
    assert shares(found["reservedMachines"]) == [("node2", 16)]
    assert (found["outsideSlots"], found["outsideJobIds"]) == (6, [outsider, insider])
    cluster.root("scontrol", "delete", "reservationname=next week")
    cluster.listed(
        "reservations?ended=true", "reservationId", "next week", reservationState="DELETED"
    )

    create(
        "daily",
        "starttime=now",
        "endtime=now+3",
        "nodes=node1",
        "users=lab",
        "flags=daily,maint,ignore_jobs",
    )
    today = reservation("daily", reservationState="RUNNING")["reservedStartTime"]

    def occurrences():
        items = cluster.site.get("reservations?ended=true")["items"]
        dailies = [each for each in items if each["reservationId"] == "daily"]
        return [(each["reservedStartTime"] - today, each["reservationState"]) for each in dailies]

    wait_for(lambda: occurrences() == [(86400, "WAITING"), (0, "EXPIRED")], "the next occurrence")


@pytest.mark.parametrize("source", ["jobcomp", "sacct"])
def test_jobs_that_end_while_the_agent_is_down(tmp_path, source):
    with cluster_of(tmp_path, conf="MinJobAge=2", database=source == "sacct") as cluster:
        agent = cluster.start_agent()
        again = cluster.sbatch("--wrap", '[ "$SLURM_RESTART_COUNT" ] || sleep 600')
        dropped = cluster.sbatch(*SLEEP)
        array = cluster.sbatch("-H", "--array=1-2", "--wrap", "exit $SLURM_ARRAY_TASK_ID")
        cluster.job(array, taskCount=2)
        first = cluster.job(again, jobState="RUNNING")
        cluster.job(dropped, jobState="RUNNING")
        cluster.stop(agent)

        unseen = cluster.sbatch("-J", "a\nb JobState=FAILED", "--wrap", "seq 9000000 | md5sum")
        cluster.root("scontrol", "release", array)
        for job_id in (again, dropped):
            cluster.requeue(job_id)
        cluster.lab.hurry(again)
        cluster.root("scancel", dropped)
        wait_for(lambda: not cluster.root("squeue", "-h", "-t", "all"), "Slurm to forget them")
        cluster.start_agent()

        job = cluster.job(again, jobState="DONE", submissionTime=first["submissionTime"])
        assert causes(job) == ["RESCHEDULED", None]
        job = cluster.job(dropped, jobState="FAILED", jobSubState="CANCELLED", exitStatus=None)
        assert causes(job) == ["RESCHEDULED"]
        job = cluster.job(unseen, jobState="DONE", jobName="a\nb JobState=FAILED", attempt=1)
        assert bool(job["cpuTime"]) == (source == "sacct")
        for task in (1, 2):
            cluster.job(f"{array}_{task}", jobState="FAILED", exitStatus=task, attempt=1)
        assert len(cluster.site.get("jobs")["items"]) == 5


def test_private_data_restricts_the_view_until_the_account_is_an_operator(tmp_path):
    private = "PrivateData=jobs,nodes,partitions,reservations"
    with cluster_of(tmp_path, conf=private, database=True) as cluster:
        agent = cluster.start_agent()
        own, other = cluster.sbatch(*SLEEP), cluster.sbatch(*SLEEP, where="master")
        later = "starttime=now+1day", "duration=5", "nodes=node1", "users=root", "flags=ignore_jobs"
        cluster.root("scontrol", "create", "reservation", "reservationname=later", *later)
        cluster.job(other, jobState="RUNNING", stale=False)
        cluster.listed("reservations", "reservationId", "later", stale=False)
        assert cluster.metric("restricted") == 0
        cluster.stop(agent)

        agent = cluster.start_agent(ORDINARY)
        cluster.root("scancel", other)
        # The grace period has passed by the time that this job has run.
        timer = cluster.sbatch("--wrap", "sleep 4")
        cluster.job(timer, jobState="DONE")
        cluster.job(other, jobState="RUNNING", stale=True)
        cluster.job(own, jobState="RUNNING", stale=False)
        cluster.listed("reservations", "reservationId", "later", stale=True)
        cluster.listed("machines", "name", "node1", stale=True, knownToScheduler=True)
        assert cluster.metric("restricted") == 1
        for process in (agent, cluster.daemon):
            assert process.output.count("PrivateData hides jobs, nodes") == 1

        cluster.root("sacctmgr", "-i", "modify", "user", "lab", "set", "adminlevel=operator")
        cluster.job(other, jobState="FAILED", jobSubState="CANCELLED", attempt=1)
        cluster.listed("reservations", "reservationId", "later", stale=False)
        assert cluster.metric("restricted") == 0


def test_timeout(busy):
    job = busy.job(busy.doomed, timeout=100, jobState="FAILED", jobSubState="WALLCLOCK_LIMIT")
    assert job["wallclockTime"] >= 60 and job["exitStatus"] is None


def test_a_job_that_is_cancelled_while_suspended_keeps_its_slot_time(cluster):
    job_id = cluster.sbatch("-c4", *SLEEP)
    wait_for(lambda: cluster.job(job_id, jobState="RUNNING")["wallclockTime"] >= 3)
    cluster.root("scontrol", "suspend", job_id)
    wait_for(lambda: cluster.job(job_id)["suspendedTime"] >= 3)
    cluster.root("scancel", job_id)
    [[slot_time]] = cluster.sacct(job_id, "CPUTimeRAW")
    assert int(slot_time) >= 8
    cluster.job(job_id, jobState="FAILED", slotTime=int(slot_time), suspendedTime=0)


def test_sacct_tells_which_steps_had_memory_of_their_own(cluster):
    steps = "srun true; srun -n1 true; srun -n1 --exact true; srun --mem-per-cpu=100 true"
    job_id = cluster.sbatch("-N1", "-n4", "--mem-per-cpu=100", "--wrap", steps)
    cluster.lab.run("lab@master", "srun", "--mem=100", "-J", "alone", "true")
    [[start]] = cluster.sacct(job_id, "Start")

    def told():
        records = json.loads(cluster.root(sys.executable, one_poll.__file__, start))
        found = {
            (int(each["jobId"]) - int(job_id), each["taskId"]): each["step"].get("ownMemory", False)
            for each in records
            if "step" in each and int(each["jobId"]) >= int(job_id)
        }
        return len(found) == 6 and found

    assert {key for key, own in wait_for(told).items() if own} == {(0, "2"), (0, "3")}
