"""Every state of a job or reservation on a real cell, as the daemon and a subscriber see it.

node1 and node2 have host agents; node3 has none.
"""

import contextlib
import re
import time

import pytest

from tests.harness.labs.gridengine import gridengine_lab
from tests.harness.labs.workload import Home
from tests.harness.site import Site
from tests.harness.waiting import wait_for

SPIN = "while :; do :; done"


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    with (
        gridengine_lab() as lab,
        contextlib.closing(Site(tmp_path_factory.mktemp("site"), lab)) as site,
    ):
        # So that a reservation can be shorter than a minute.
        lab.amend(["-ssconf"], "-Msconf", params="DURATION_OFFSET=1")
        lab.amend(["-sconf"], "-Mconf", max_aj_tasks=0)
        site.start_broker()
        site.wire = site.subscribe("drmon/v1/default/jobs/#", "drmon/v1/default/reservations/#")
        site.start_daemon("--end-grace", "5")
        for node in ("node1", "node2"):
            site.start_service(node, "agent", "host", "--interval", "0.5", where=node)
        site.start_service("scheduler", "agent", "scheduler", "--interval", "0.5")
        wait_for(lambda: [m["hasAgent"] for m in site.get("machines")["items"]] == [1, 1, 0])
        yield site


@pytest.fixture
def site(cell):
    yield cell
    cell.lab.run("master", "qdel", "-u", "alice", check=False)
    wait_for(lambda: not cell.lab.run("master", "qstat", "-u", "alice"), "the jobs to go")


def events(site, job_id):
    return [f"{e['event']} {e['job']['jobState']}" for e in site.wire.messages(f"/{job_id}/state")]


def set_queue(lab, queue, name, value):
    lab.run("master", "qconf", "-rattr", "queue", name, value, queue)


def test_why_a_job_waits_and_its_deletion(site):
    lab = site.lab
    own, operator, system = (lab.qsub("-h", "true") for _ in range(3))
    lab.run("master", "qhold", "-h", "o", operator)
    lab.run("master", "qhold", "-h", "s", system)
    after = lab.qsub("-hold_jid", own, "true")
    later = lab.qsub("-a", "209901010000", "-q", "short.q@node1", "true")
    broken = lab.qsub("-N", "job", "exit 100")
    site.job(own, jobState="QUEUED_HELD", jobSubState="USER_HOLD", queueName=None)
    site.job(operator, jobState="QUEUED_HELD", jobSubState="ADMIN_HOLD")
    site.job(system, jobState="QUEUED_HELD", jobSubState="ADMIN_HOLD")
    site.job(after, jobState="QUEUED_HELD", jobSubState="DEPENDENCY")
    site.job(later, jobState="QUEUED", jobSubState="START_TIME", queueName="short.q")
    assert "100" in site.job(broken, jobState="REQUEUED_HELD", jobSubState="ERROR")["annotation"]
    lab.run("master", "qrls", "-h", "o", operator)
    site.job(operator, jobSubState="USER_HOLD", alterations=[])

    lab.run("alice@master", "qdel", own, broken)
    reason = "deleted by alice while it waited"
    for job_id in (own, broken):
        job = site.job(job_id, jobState="FAILED", jobSubState="CANCELLED", annotation=reason)
        assert job["finishTime"] >= job["submissionTime"]
    site.job(after, jobState="DONE")


def test_jobs_that_no_poll_sees(site):
    lab = site.lab
    (agent,) = [process for process in site.processes if "scheduler" in process.log_path.name][-1:]
    assert agent.stop() == 0
    deleted = lab.qsub("-h", "-N", "never", "true", where="bob@node2")
    lab.run("master", "qdel", deleted)
    brief = lab.qsub("true", where="bob@node1")
    reporting = lab.folder / "root/default/common/reporting"
    wait_for(lambda: f":deleted:{brief}:" in reporting.read_text(), "the job to end")
    site.start_service("scheduler", "agent", "scheduler", "--interval", "0.5")
    site.job(deleted, jobSubState="CANCELLED", jobName="never", submissionMachine="node2")
    job = site.job(brief, jobState="DONE", submissionMachine="node1")
    assert job["submissionTime"] <= job["dispatchTime"] <= job["startTime"]


def test_each_kind_of_suspension(site):
    lab = site.lab
    jobs = [lab.qsub("-q", f"all.q@node{n}", "sleep", 300) for n in (1, 2, 3)]
    for job_id in jobs:
        site.job(job_id, jobState="RUNNING", jobSubState=None)

    def expect(job_id, why):
        site.job(job_id, jobState="SUSPENDED", jobSubState=f"SUSPENDED_BY_{why}")

    for flag, target, why in (("j", jobs[0], "USER"), ("q", "all.q@node1", "QUEUE")):
        lab.run("master", "qmod", f"-s{flag}", target)
        expect(jobs[0], why)
        assert site.get("machines/node1")["slotsSuspended"] == 1
        lab.run("master", "qmod", f"-us{flag}", target)
        site.job(jobs[0], jobState="RUNNING")

    set_queue(lab, "all.q@node1", "suspend_interval", "0:0:1")
    set_queue(lab, "all.q@node1", "suspend_thresholds", "mem_total=9999G")
    set_queue(lab, "short.q@node2", "subordinate_list", "all.q=1")
    set_queue(lab, "short.q@node3", "subordinate_list", "slots=1(all.q)")
    urgent = [lab.qsub("-q", f"short.q@node{n}", "sleep", 300) for n in (2, 3)]
    for job_id, why in zip(jobs, ("THRESHOLD", "SUBORDINATION", "SUBORDINATION"), strict=True):
        expect(job_id, why)
    lab.run("alice@master", "qdel", *urgent)
    set_queue(lab, "all.q@node1", "suspend_thresholds", "NONE")
    for job_id in jobs:
        site.job(job_id, jobState="RUNNING", attempt=1)
    for node in ("node2", "node3"):
        set_queue(lab, f"short.q@{node}", "subordinate_list", "NONE")


def test_a_rescheduled_job_migrates_and_keeps_its_totals(site):
    lab, home = site.lab, Home(site.lab)
    script = home.script("twice", f"#!/bin/bash\nexec {home.work} run$RESTARTED 150000 20")
    job_id = lab.qsub("-r", "y", "-q", "all.q@node1,all.q@node2", script)
    spent = home.self_measured("run0")
    wait_for(lambda: (site.job(job_id, jobState="RUNNING")["cpuTime"] or 0) >= spent - 0.03)
    first = site.job(job_id)
    left = f"all.q@{first['allocatedMachines'][0]['machineName']}"
    lab.run("master", "qmod", "-d", left)
    lab.run("alice@master", "qhold", job_id)
    lab.run("alice@master", "qmod", "-rj", job_id)
    site.job(job_id, jobState="REQUEUED_HELD", allocatedMachines=[])
    lab.run("alice@master", "qrls", job_id)
    spent += home.self_measured("run1")
    site.job(job_id, jobState="RUNNING", attempt=2)
    lab.run("master", "qmod", "-e", left)
    home.release("run1")

    job = site.job(job_id, jobState="DONE", attempt=2, submissionTime=first["submissionTime"])
    assert job["cpuTime"] == pytest.approx(spent, rel=0.05, abs=0.1)
    assert job["peakMemory"] == pytest.approx(first["peakMemory"], rel=0.3)
    assert [attempt["cause"] for attempt in job["attempts"]] == ["RESCHEDULED", None]
    wait_for(lambda: events(site, job_id).count("MIGRATED RUNNING") == 1)


def test_how_a_job_is_killed(site):
    lab, home = site.lab, Home(site.lab)
    crash = home.script(
        "crash", "#!/bin/bash\n/usr/bin/qrsh -inherit -nostdin node2 sleep 1\nkill -SEGV $$"
    )
    name = ("-N", "job")
    expected = {
        lab.qsub("-l", "h_rt=1", "sleep", 100): ("WALLCLOCK_LIMIT", "h_rt was reached"),
        lab.qsub("-l", "s_rt=1", "sleep", 100): ("WALLCLOCK_LIMIT", "s_rt was reached"),
        lab.qsub(*name, "-l", "h_cpu=1", SPIN): ("CPU_LIMIT", "h_cpu was reached"),
        # The kernel holds each process to the limit; together they pass it.
        lab.qsub(*name, "-l", "h_vmem=40M", "for i in $(seq 30); do sleep 100 & done; wait"): (
            "VIRTUAL_MEMORY_LIMIT",
            "h_vmem was reached",
        ),
        lab.qsub("-pe", "rr", 3, "-shell", "n", "-masterq", "all.q@node1", crash): (
            "SIGNALLED",
            None,
        ),
    }
    deleted = [lab.qsub("sleep", 300), lab.qsub("-pe", "rr", 2, "sleep", 300)]
    for job_id in deleted:
        site.job(job_id, jobState="RUNNING", jobSubState=None)
    lab.run("alice@master", "qdel", *deleted)
    for job_id, (cause, annotation) in (
        expected | dict.fromkeys(deleted, ("CANCELLED", None))
    ).items():
        job = site.job(job_id, jobState="FAILED")
        assert (job["jobSubState"], job["annotation"]) == (cause, annotation), job


def test_a_deleted_array(site):
    lab = site.lab
    array = lab.qsub("-t", "1-500", "-tc", 1, "sleep", 300)
    site.job(f"{array}.1", jobState="RUNNING")
    lab.run("alice@master", "qdel", array)
    site.job(array, jobState="FAILED", jobSubState="CANCELLED", taskCount=499)
    site.job(f"{array}.1", jobState="FAILED", jobSubState="CANCELLED")
    assert len(site.get(f"jobs?arrayJobId={array}")["items"]) == 2


def test_the_life_of_reservations(site):
    lab = site.lab

    def reserve(*args):
        return lab.run("alice@master", "qrsub", *args).split()[3]

    def states(key):
        seen = [m and m["reservationState"] for m in site.wire.messages(f"/reservations/{key}")]
        return list(dict.fromkeys(seen))

    start = time.strftime("%Y%m%d%H%M.%S", time.localtime(time.time() + 5))
    brief = reserve("-a", start, "-d", 4, "-q", "all.q@node1")
    failing = reserve("-d", 600, "-q", "short.q@node2")
    wait_for(lambda: states(failing)[-1:] == ["RUNNING"])
    lab.run("master", "qmod", "-d", "short.q@node2")
    wait_for(lambda: states(failing)[-1] == "ERROR")
    lab.run("master", "qmod", "-e", "short.q@node2")
    lab.run("alice@master", "qrdel", failing)
    wait_for(lambda: states(failing)[-2:] == ["DELETED", None])
    wait_for(lambda: states(brief) == ["WAITING", "RUNNING", "EXPIRED", None])
    past = site.get("reservations?ended=true")["items"]
    fates = sorted((info["reservationId"], info["reservationState"]) for info in past)
    assert fates == [(brief, "EXPIRED"), (failing, "DELETED")]


def test_hosts_whose_tasks_cannot_be_seen_are_not_idle(site):
    lab = site.lab
    lab.amend(["-sp", "rr"], "-Ap", pe_name="loose", control_slaves="FALSE")
    lab.run("master", "qconf", "-aattr", "queue", "pe_list", "loose", "all.q")
    place = (2, "-q", "all.q@node1,all.q@node2", "-masterq", "all.q@node1", "sleep", 300)
    tight, loose = (lab.qsub("-pe", name, *place) for name in ("rr", "loose"))
    site.job(tight, jobState="RUNNING", partial=False, unseenMachines=[])
    site.job(loose, jobState="RUNNING", partial=True, unseenMachines=["node2"])
    lab.run("alice@master", "qdel", loose)
    site.job(loose, jobState="FAILED", partial=True, unseenMachines=["node2"])


def test_a_dead_execd_shows_before_the_qmaster_knows(site):
    lab = site.lab
    assert site.get("machines/node2")["available"]
    pid = (lab.folder / "spool/execd/node2/execd.pid").read_text().strip()
    lab.run("node2", "kill", "-KILL", pid)
    wait_for(lambda: site.get("machines/node2")["available"] is False)
    assert "node2" not in lab.run("master", "qselect", "-qs", "u", check=False)
    lab.run("node2", "/usr/lib/gridengine/sge_execd")
    wait_for(lambda: site.get("machines/node2")["available"])


# The array is left in the queue, as bob's, because the qmaster takes long to delete it.
def test_an_array_of_a_million_is_one_record(site):
    lab = site.lab
    big = lab.qsub("-t", "1-1000000", "-tc", 2, "-q", "short.q", "sleep", 500, where="bob@master")
    site.job(f"{big}.2", jobState="RUNNING", arrayJobId=big, arrayTaskId=2)
    lab.run("master", "qhold", f"{big}.11-20")
    site.job(big, jobState="QUEUED", arrayRemainder=True, taskCount=999_998, heldTaskCount=10)
    assert len(site.get(f"jobs?arrayJobId={big}")["items"]) == 3
    metrics = site.fetch("/metrics")[1]
    assert 'drmon_jobs{queue="short.q",state="QUEUED"} 999988.0' in metrics
    assert 'drmon_jobs{queue="short.q",state="QUEUED_HELD"} 10.0' in metrics


# Last, because the hosts take half a minute to find the new qmaster.
def test_usage_with_no_agent_and_a_qmaster_restart_under_a_parallel_job(site):
    lab, home = site.lab, Home(site.lab)
    serial = lab.qsub("-q", "all.q@node3", home.work, "serial", 300000, 0)
    script = home.script(
        "parallel",
        f"""#!/bin/bash
        /usr/bin/qrsh -inherit -nostdin node3 {home.work} early 300000 0
        /usr/bin/qrsh -inherit -nostdin node2 {home.work} seen 200000 0 &
        /usr/bin/qrsh -inherit -nostdin node3 {home.work} unseen 200000 0 &
        {home.work} master 1 0
        """,
    )
    wide = lab.qsub("-pe", "rr", 3, "-masterq", "all.q@node1", script)

    def tasks(job_id):
        return {task["taskId"]: task for task in site.job(job_id)["tasks"]}

    def expect(job_id, task_id, name, source):
        spent = pytest.approx(home.self_measured(name), rel=0.05, abs=0.05)
        wait_for(lambda: tasks(job_id).get(task_id, {}).get("cpuTime") == spent, name)
        assert tasks(job_id)[task_id]["source"] == source

    expect(serial, "master", "serial", "scheduler")
    assert site.job(serial, memory=None, partial=False)["virtualMemory"] > 0
    assert site.get("machines/node3")["load"] is not None
    expect(wide, "1.node3", "early", "scheduler")
    home.release("early")
    expect(wide, "1.node2", "seen", "proc")
    expect(wide, "2.node3", "unseen", "scheduler")
    wait_for(lambda: tasks(wide)["1.node3"]["source"] == "accounting")
    # qstat has no figure for node3's memory or I/O, so a sum of the others would be too low.
    job = site.job(wide, partial=False, memory=None, readBytes=None)
    totals = [job["cpuTime"]]
    assert len(job["tasks"]) == 4
    assert job["cpuTime"] == pytest.approx(sum(task["cpuTime"] for task in job["tasks"]))
    last_event = site.get("jobs?limit=1")["sequence"]

    def watched(stale):
        job = site.job(wide, jobState="RUNNING", partial=False)
        totals.append(job["cpuTime"])
        return job["stale"] is stale

    def polled_at():
        return re.search(r"last_success_timestamp_seconds\{.* (.*)", site.fetch("/metrics")[1])[1]

    lab.run("master", "qconf", "-km")
    wait_for(lambda: watched(stale=True))
    wait_for(lambda: "sge_qmaster" not in lab.run("master", "sh", "-c", "cat /proc/*/comm; :"))
    lab.run("master", "/usr/lib/gridengine/sge_qmaster")
    wait_for(lambda: watched(stale=False))
    # The slave tasks come back when their execd finds the qmaster, with new start times.
    wait_for(lambda: "2.node3" in lab.run("master", "qstat", "-xml", "-j", wide), timeout=120)
    polls = set()
    wait_for(lambda: watched(stale=False) and (polls.add(polled_at()) or len(polls) > 4))
    assert site.get(f"events?after={last_event}")["items"] == []
    assert [task["taskId"] for task in tasks(wide).values() if task["finishTime"]] == ["1.node3"]

    for name in ("serial", "seen", "unseen", "master"):
        home.release(name)
    totals.append(site.job(wide, jobState="DONE", attempt=1, timeout=120)["cpuTime"])
    assert totals == sorted(totals)
    assert len(tasks(wide)) == 4 and totals[-1] == pytest.approx(totals[0], abs=0.25)
