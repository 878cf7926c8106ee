"""The host agent on the nodes of a real cell, whose names are longer than `hostname`."""

import contextlib
import json
import signal

import pytest

from tests.harness import mpi
from tests.harness.host.gridengine_work import WORK, release, script, self_measured
from tests.harness.host.watching import HostWatch, stray
from tests.harness.labs.gridengine import gridengine_lab
from tests.harness.processes import DRMON
from tests.harness.site import Site
from tests.harness.waiting import wait_for

# The user can reach the interpreter wherever it is installed, but no other user's I/O.
CAPS = ["--inh-caps", "+dac_read_search", "--ambient-caps", "+dac_read_search"]
AS_BOB = ["setpriv", "--reuid", "bob", "--regid", "bob", "--clear-groups", *CAPS]


@pytest.fixture(scope="module")
def lab():
    with gridengine_lab(domain="hpc.example", nodes=2) as cell:
        yield cell


@pytest.fixture
def site(lab, tmp_path):
    with contextlib.closing(Site(tmp_path, lab)) as place:
        yield place


def test_a_parallel_job_through_an_agent_restart(lab, site):
    home, work = lab.folder / "home/alice", script(lab, "work", WORK)
    parallel = script(
        lab,
        "parallel",
        f"#!/bin/bash\nmkfifo start.go; read -r <start.go\n"
        f"/usr/bin/qrsh -inherit -nostdin {lab.name('node2')} {work} {home}/slave\n"
        "mkfifo end.go; read -r <end.go\n",
    )
    site.start_broker()
    watch = HostWatch(site, lab.name("node2"))

    def start_agent():
        return site.start_service("host", "agent", "host", "--interval", 0.2, where="node2")

    agent = start_agent()
    job = lab.qsub("-pe", "rr", 2, "-masterq", f"all.q@{lab.name('node1')}", parallel)
    wait_for(lambda: job in watch.next_sample()["idleJobIds"] and (home / "start.go").exists())
    release(home, "start")

    spent = self_measured(home, "slave") + self_measured(home, "slave-daemon")
    watch.next_sample()
    before = watch.task()
    assert (before["jobId"], before["taskId"], before["role"]) == (job, "1.node2", "SLAVE")
    assert (before["machineName"], before["jobOwner"]) == (lab.name("node2"), "alice")
    assert before["cpuTime"] == pytest.approx(spent, rel=0.05, abs=0.1)
    assert before["memory"] > 0 and before["readBytes"] > 0
    assert watch.samples()[-1]["idleJobIds"] == []
    with stray(lab, "bob@node2"):
        (found,) = wait_for(lambda: watch.next_sample()["strays"], "strays")
        assert (found["owner"], found["processes"], found["cpus"]) == ("bob", 1, 0)

    release(home, "slave-daemon")
    watch.task(lambda task: task["processes"] == before["processes"] - 1)
    assert agent.stop() == 0
    agent = start_agent()
    watch.next_sample()
    after = watch.task()
    assert after["startTime"] == before["startTime"]
    assert before["cpuTime"] <= after["cpuTime"] <= before["cpuTime"] + 0.1
    # The daemon may have touched a few more pages as it left.
    assert before["peakMemory"] <= after["peakMemory"] <= before["peakMemory"] + 2**17

    agent.stop(signal.SIGKILL)
    release(home, "slave")
    wait_for(lambda: not list(lab.folder.glob("spool/execd/node2/active_jobs/*/*/addgrpid")))
    start_agent()
    (ended,) = watch.wait_records("TaskEnded")
    assert ended["task"]["cpuTime"] == after["cpuTime"]
    assert ended["task"]["finishTime"] > ended["task"]["startTime"] == before["startTime"]
    assert watch.next_sample()["tasks"] == []
    wait_for((home / "end.go").exists)
    release(home, "end")


def test_open_mpis_ranks_in_a_parallel_job_and_under_drmon_run(lab, site):
    home = lab.folder / "home/alice"
    site.start_broker()
    program, _ = mpi.build(home), mpi.watch_cluster(site)
    ranks = mpi.Ranks(home / "tight", 4)
    launch = script(lab, "launch", f'#!/bin/sh\nexec {mpi.MPIRUN} -n "$1" {program} "$2"\n')
    job_id = lab.qsub("-pe", "rr", 4, launch, 4, ranks.folder)
    local = mpi.Ranks(home / "local", 2)
    wrapper = [*DRMON, "run", "--state-dir", site.folder / "node1", "--"]
    site.start("run", [*wrapper, launch, 2, local.folder], "node1", env={"TMPDIR": str(home)})
    ranks.wait_until_shown(site, job_id)
    ranks.tell("end")
    booked = pytest.approx(lab.qacct_cpu(job_id, 2), abs=0.2)
    site.job(job_id, jobState="DONE", cpuTime=booked, partial=False)
    wait_for(lambda: ranks.check_ends(site.job(job_id)), "the ranks' ends")
    tasks = site.job(job_id)["tasks"]
    assert len(tasks) == 6
    if not any("cpuTime" in task["floors"] for task in tasks if task["rank"] is None):
        assert sum(task["cpuTime"] for task in tasks) == booked

    (job,) = wait_for(lambda: [j for j in site.get_all("jobs") if j["queueName"] == "local"])
    local.wait_until_shown(site, job["jobId"])
    local.tell("crash1")
    ends = mpi.ranks_of(site.job(job["jobId"], exitStatus=139))
    assert ends[1]["terminatingSignal"] in ("SIGSEGV", None)
    assert ends[1]["finishTime"] <= ends[0]["finishTime"]


def test_without_privilege_what_cannot_be_read_is_null(lab):
    job = lab.qsub("-l", f"h={lab.name('node1')}", "-t", "3", "sleep", 300) + ".3"

    def look(*prefix):
        done = lab.run(
            "node1", "sh", "-c", '"$@" 2>&1', "-", *prefix, *DRMON, "agent", "host", "--once"
        )
        log, brace, rest = done.partition("{")
        tasks = [task for task in json.loads(brace + rest)["tasks"] if task["jobId"] == job]
        assert tasks, done
        return tasks[0], log.splitlines()

    wait_for(lambda: look()[0]["processes"] == 2)
    task, log = look(*AS_BOB)
    assert (task["processes"], task["readBytes"], task["writtenBytes"]) == (2, None, None)
    assert task["memory"] > 0 and task["cpuTime"] is not None
    assert len(log) == 1 and "CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH" in log[0]

    hidden = [
        "unshare",
        "-m",
        "sh",
        "-c",
        'mount -t proc -o hidepid=2 proc /proc && exec "$@"',
        "-",
    ]
    task, log = look(*hidden, *AS_BOB)
    assert [task[key] for key in ("cpuTime", "memory", "peakMemory", "processes")] == [None] * 4
    assert len(log) == 1 and "hidepid" in log[0]


def test_a_host_of_the_cell_that_has_no_execd(lab):
    result = json.loads(lab.run("master", *DRMON, "agent", "host", "--once"))
    assert (result["machine"]["name"], result["tasks"]) == (lab.name("master"), [])


def test_the_schedulers_figure_is_the_jobs_own_whatever_its_hosts_usage_scaling(lab, site):
    node = lab.name("node2")
    lab.run("master", "qconf", "-mattr", "exechost", "usage_scaling", "cpu=50", node)
    home, work = lab.folder / "home/alice", script(lab, "work", WORK)
    job = lab.qsub("-l", f"h={node}", work, home / "scaled")
    spent = self_measured(home, "scaled") + self_measured(home, "scaled-daemon")
    site.start_broker()
    site.start_daemon()
    site.start_service("agent", "agent", "scheduler", "--interval", "0.3")

    def settled():
        assert site.job(job)["cpuTime"] == pytest.approx(spent, rel=0.05, abs=0.1)
        return True

    wait_for(settled, "the scheduler's figure")
    assert "cpu=00:00:00" not in lab.run("master", "qstat", "-j", job)
