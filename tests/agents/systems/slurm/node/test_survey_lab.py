"""The host agent on the nodes of a real Slurm cluster, with its cgroup plugins and without."""

import contextlib
import json
import signal
from pathlib import Path

import psutil
import pytest

from drmon_agents.host.hardware.machine import read_machine
from tests.harness import mpi
from tests.harness.host.watching import HostWatch, stray
from tests.harness.labs.slurm import slurm_lab
from tests.harness.processes import DRMON
from tests.harness.site import Site
from tests.harness.waiting import wait_for

MB = 2**20
# Another user, who can reach the interpreter wherever it is installed but may trace no process.
CAPS = ["--inh-caps", "+dac_read_search", "--ambient-caps", "+dac_read_search"]
AS_NOBODY = ["setpriv", "--reuid", "65534", "--regid", "65534", "--clear-groups", *CAPS]
# Uses CPU time and memory in proportion to its rank, writes a file, and waits to be let go.
WORK = """#!/usr/bin/python3
import os, time
rank = int(os.environ["SLURM_PROCID"])
held = b"x" * (20 * rank << 20)
with open(f"big{rank}", "wb") as file:
    for _ in range(60):
        file.write(bytes(1 << 20))
while time.process_time() < 0.2 * rank:
    pass
with open(f"spent{rank}", "w") as file:
    file.write(str(time.process_time()))
while not os.path.exists(f"go{rank}"):
    time.sleep(0.2)
"""


@pytest.fixture(scope="module", params=["", "none"], ids=["cgroups", "linuxproc"])
def lab(request):
    contain = "PrologFlags=Contain" if has_v1() else ""
    with slurm_lab(
        cgroup=request.param,
        conf=future_node() if request.param else contain,
        database=not request.param,
    ) as cluster:
        cluster.source = "cgroup" if mode(cluster) == "v1" else "proc"
        if not request.param and cluster.source == "proc":
            pytest.skip("the lab has cgroups only where v1 controllers are mounted")
        yield cluster


def future_node():
    """`slurmd -F` is given a node whose hardware is its own."""
    own = read_machine("spare", 0, Path("/"))
    return (
        f"NodeName=spare NodeAddr=127.0.0.1 State=FUTURE Sockets={own.sockets} "
        f"CoresPerSocket={own.cores_per_socket} ThreadsPerCore={own.threads_per_core}"
    )


def has_v1():
    return any(part.fstype == "cgroup" for part in psutil.disk_partitions(all=True))


def mode(lab):
    return (lab.folder / ".slurm-lab").read_text().strip()


@pytest.fixture
def site(lab, tmp_path):
    with contextlib.closing(Site(tmp_path, lab)) as place:
        place.start_broker()
        yield place
    lab.run("master", "scancel", "--partition", "batch")
    wait_for(lambda: not lab.run("master", "squeue", "-h"), "the jobs to end")


def start_agent(site, where):
    return site.start_service("host", "agent", "host", "--interval", 0.2, where=where)


def by_id(tasks):
    return {task["taskId"]: task for task in tasks}


def test_the_ranks_of_a_second_node_through_a_restart(lab, site):
    home = lab.folder / "home"
    (home / "work").write_text(WORK)
    (home / "work").chmod(0o755)
    watch, agent = HostWatch(site, "node2"), start_agent(site, "node2")
    watch.next_sample()
    job = lab.sbatch("-N2", "--ntasks-per-node=2", "--wrap", "srun ./work")
    spent = {n: float(wait_for((home / f"spent{n}").read_text)) for n in (2, 3)}
    before = by_id(watch.next_sample()["tasks"])
    assert set(before) == {"0.2", "0.3"}
    for rank, seconds in spent.items():
        task = before[f"0.{rank}"]
        assert (task["jobId"], task["role"], task["source"]) == (job, "SLAVE", lab.source)
        assert (task["rank"], task["cpuTime"]) == (rank, pytest.approx(seconds, abs=0.1))
        assert 20 * rank * MB < task["memory"] <= task["peakMemory"] < (20 * rank + 15) * MB
        assert task["writtenBytes"] == pytest.approx(60 * MB, rel=0.01)
        assert lab.source == "proc" or task["memoryLimit"] == 400 * MB

    unprivileged = json.loads(lab.run("node2", *AS_NOBODY, *DRMON, "agent", "host", "--once"))
    assert unprivileged["machine"]["name"] == "node2"
    seen = by_id(unprivileged["tasks"])
    assert seen.keys() == before.keys()
    for key, task in seen.items():
        assert (task["startTime"], task["readBytes"]) == (before[key]["startTime"], None)
        assert task["memory"] == pytest.approx(before[key]["memory"], abs=MB)

    agent.stop(signal.SIGKILL)
    start_agent(site, "node2")
    watch.next_sample()
    (home / "go3").touch()
    (ended,) = (record["task"] for record in watch.wait_records("TaskEnded"))
    assert (ended["taskId"], ended["startTime"]) == ("0.3", before["0.3"]["startTime"])
    assert ended["cpuTime"] == pytest.approx(spent[3], abs=0.15)
    assert set(by_id(watch.next_sample()["tasks"])) == {"0.2"}


def test_a_requeued_job_starts_again_and_an_impostor_is_no_step(lab, site):
    watch = HostWatch(site, "node1")
    start_agent(site, "node1")
    impostor = 'cp /bin/bash slurmstepd; (exec -a "slurmstepd: [999.0]" ./slurmstepd <<< "$0") &'
    script = f"bash -c '{impostor} wait' 'SLURM_JOB_ID=999 sleep 300; :'"
    job = lab.sbatch("-w", "node1", "--requeue", "--wrap", script)
    first = watch.task(lambda task: task["processes"] >= 4)
    assert [(t["jobId"], t["taskId"], t["role"]) for t in watch.next_sample()["tasks"]] == [
        (job, "batch.0", "MASTER")
    ]
    lab.run("master", "scontrol", "requeue", job)
    watch.wait_records("TaskEnded")
    lab.hurry(job)
    # The record of the end comes at once, so the latest sample may still have the first run.
    watch.next_sample()
    assert watch.task()["startTime"] > first["startTime"]


def test_a_users_process_beside_a_job_is_a_stray(lab, site):
    watch = HostWatch(site, "node1")
    start_agent(site, "node1")
    lab.sbatch("-w", "node1", "--wrap", "(setsid sleep 20 &); srun sleep 300")
    watch.task(lambda task: task["taskId"] == "0.0")
    with stray(lab, "bob@node1"):
        (found,) = wait_for(lambda: watch.next_sample()["strays"], "strays")
        assert (found["owner"], found["processes"], found["commands"]) == ("bob", 1, ["cat"])
    wait_for(lambda: watch.next_sample()["strays"] == [], "no strays")
    memory = psutil.virtual_memory()
    used = memory.total - memory.available
    assert watch.next_sample()["memoryUsed"] == pytest.approx(used, abs=memory.total / 5)


def test_an_idle_node_and_an_oom_kill(lab, site):
    if lab.source == "proc":
        pytest.skip("only cgroups show an idle allocation or an OOM kill")
    watch = HostWatch(site, "node2")
    start_agent(site, "node2")
    greedy = "python3 -c \"b'x' * (300 << 20)\"; sleep 300"
    (lab.folder / "home/greedy").write_text(greedy)
    script = "until [ -e begin ]; do sleep 0.1; done; srun -N1 -n1 -w node2 sh greedy"
    job = lab.sbatch("-N2", "--mem=100", "--wrap", script)
    wait_for(lambda: watch.next_sample()["idleJobIds"] == [job])
    assert watch.next_sample()["tasks"] == []
    (lab.folder / "home/begin").touch()
    watch.task(lambda task: task["oomKills"])
    sample = watch.next_sample()
    assert [(task["taskId"], task["oomKills"]) for task in sample["tasks"]] == [("0.0", 1)]
    assert sample["idleJobIds"] == []


HOLD = """#!/usr/bin/python3 -S
import os, sys, time
held = b"x" * (int(sys.argv[1]) << 20)
with open(f"spent-{os.environ['SLURM_JOB_ID']}", "w") as file:
    file.write(str(time.process_time()))
os._exit(int(sys.argv[2]))
"""


ENDINGS = {
    "late": "sleep 2; exec ./hold 150 3",
    "step": "sleep 1; srun sh -c 'sleep 1; exec ./hold 150 0'; sleep 1",
    "killed": "sleep 1; srun sh -c 'sleep 1; exec ./hold 400 0'; true",
}


def test_ends_are_read_with_no_sample_in_between(lab, site):
    """A stall costs all the ends within it, so a shape that got floors is run again afterwards."""
    home = lab.folder / "home"
    (home / "hold").write_text(HOLD)
    (home / "hold").chmod(0o755)
    watch = HostWatch(site, "node1")
    site.start_service("host", "agent", "host", "--interval", 600, where="node1")
    wait_for(watch.samples, "the agent")
    left = [shape for shape in ENDINGS if shape != "killed" or lab.source == "cgroup"]
    for _ in range(5):
        jobs = {s: lab.sbatch("-w", "node1", "--mem=200", "--wrap", ENDINGS[s]) for s in left}
        left = [s for s, job in jobs.items() if not is_exact(lab, s, ended_steps(watch, job))]
    assert not left


def ended_steps(watch, job):
    def steps():
        tasks = (record["task"] for record in watch.wait_records("TaskEnded"))
        own = {task["stepId"]: task for task in tasks if task["jobId"] == job}
        return "batch" in own and own

    return wait_for(steps, "the job's end")


def is_exact(lab, shape, steps):
    """Whatever it has must be right."""
    last, worker = steps["batch"], steps.get("batch" if shape == "late" else "0")
    right = 200 * MB if shape == "killed" else 153 * MB
    assert last["jobPeakMemory"] < right + 12 * MB
    assert last["jobPeakCeiling"] is None or last["jobPeakCeiling"] > right - 8 * MB
    if not worker or "cpuTime" in worker["floors"] or not last["jobPeakCeiling"]:
        return False
    if shape == "killed":
        assert (worker["oomKills"], last["oomKills"]) == (1, 0)
        assert worker["terminatingSignal"] in ("SIGKILL", None)
    else:
        spent = float((lab.folder / f"home/spent-{last['jobId']}").read_text())
        assert worker["cpuTime"] == pytest.approx(spent, abs=0.1)
        assert worker["exitStatus"] in (3 if shape == "late" else 0, None)
    return lab.source == "proc" or last["jobPeakMemory"] > right - 16 * MB


def test_each_step_of_a_flood_is_reported_as_ended_or_as_missed(lab, site):
    watch = HostWatch(site, "node1")
    site.start_service("host", "agent", "host", "--interval", 5, where="node1")
    wait_for(watch.samples, "the agent")
    loop = "for i in $(seq 45); do srun true; done"
    lab.run("lab@master", "salloc", "-w", "node1", "sh", "-c", loop, timeout=200)

    def all_told():
        missed = watch.wait_records("TasksMissed")
        ended = [r["task"]["stepId"] for r in watch.records() if r["type"] == "TaskEnded"]
        told = {*ended, *(step for record in missed for step in record.get("stepIds", ()))}
        assert told - {"extern"} == set(map(str, range(45)))
        return missed

    missed = wait_for(all_told, "word of every step")
    # Only an extern step keeps the job's counters from one step to the next.
    assert any(record.get("covered") for record in missed) == (lab.source == "cgroup")


def test_open_mpis_ranks_on_two_nodes(lab, site):
    home = lab.folder / "home"
    program, agents = mpi.build(home), mpi.watch_cluster(site)

    def submit(name):
        ranks = mpi.Ranks(home / name, 4)
        script = f"{mpi.MPIRUN} -n 4 sh -c '{program} {ranks.folder}; exit $?'"
        return ranks, lab.sbatch("-N2", "--ntasks-per-node=2", "--mem=300", "--wrap", script)

    ranks, job_id = submit("sound")
    leaking = submit("leaking") if lab.source == "cgroup" else None
    before = ranks.wait_until_shown(site, job_id)
    agents["node2"].stop(signal.SIGKILL)
    watch = HostWatch(site, "node2")
    mpi.start_host_agent(site, "node2")
    sample = watch.next_sample()
    assert [task["taskId"] for task in sample["tasks"] if task["jobId"] == job_id] == ["0.0"]
    ranks.tell("end")
    wait_for(lambda: ranks.check_ends(site.job(job_id, jobState="DONE")), "the ranks' ends")
    job = site.job(job_id)
    assert by_id(job["tasks"]).keys() >= by_id(before["tasks"]).keys() >= {"batch.0", "0.0/mpi.3"}
    steps = {step["stepId"]: step for step in job["steps"] if step["stepId"] != "extern"}
    assert {name: step["taskCount"] for name, step in steps.items()} == {"batch": 1, "0": 1}
    assert 160 * MB < job["peakMemory"] < 250 * MB
    if not leaking:
        return

    def booked():
        row = lab.run("master", "sacct", "-nPj", job_id, "-o", "state,totalcpu").split("\n")[0]
        assert row.startswith("COMPLETED|00:")
        seconds = pytest.approx(float(row.partition(":")[2]), abs=0.3)
        assert site.job(job_id)["cpuTime"] == seconds
        return sum(task["cpuTime"] for task in site.job(job_id)["tasks"]) == seconds

    wait_for(booked, "sacct's CPU time")

    ranks, job_id = leaking
    ranks.wait_until_shown(site, job_id)
    ranks.tell("leak3")
    wait_for(lambda: all(task["finishTime"] for task in site.job(job_id)["tasks"]), "the ends")
    (killed,) = (task for task in site.job(job_id, oomKills=1)["tasks"] if task["oomKills"])
    assert (killed["rank"], killed["exitStatus"] or 137) == (3, 137)


def test_a_future_node_has_the_name_that_the_controller_gave_it(lab):
    """Last, since it adds a node."""
    if lab.source == "cgroup":
        pytest.skip("the lab's master has no cgroups for a slurmd")
    lab.run("master", "slurmd", "-F")
    wait_for(lambda: "spare master" in lab.run("master", "sinfo", "-ahN", "-o", "%N %n"))
    printed = lab.run("master", *DRMON, "agent", "host", "--once", "--scheduler", "slurm")
    assert json.loads(printed)["machine"]["name"] == "spare"
