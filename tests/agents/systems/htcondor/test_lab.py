"""Both agents, the daemon and a real pool."""

import contextlib
import os
import signal
import time

import psutil
import pytest

from drmon_agents.systems.htcondor.directives import FORMS, job_forms
from drmon_agents.systems.htcondor.parse.classads import Ad
from drmon_agents.systems.htcondor.parse.jobs import Job
from drmon_schemas.directives import directives
from drmon_schemas.resources import Limits
from tests.harness.contract import validate_traffic
from tests.harness.labs.htcondor import htcondor_lab
from tests.harness.labs.workload import Home
from tests.harness.processes import DRMON
from tests.harness.site import Site
from tests.harness.waiting import wait_for

MIB = 2**20
CAPABILITIES = "+dac_read_search,+sys_ptrace"
AGENT_UID = 42422
AS_OTHER = ("pool", "setpriv", "--reuid=other", "--regid=lab", "--clear-groups")


@pytest.fixture(scope="module")
def lab():
    with htcondor_lab() as lab:
        yield lab


@pytest.fixture(scope="module")
def home(lab):
    return Home(lab, "lab")


@pytest.fixture
def site(lab, tmp_path):
    with contextlib.closing(Site(tmp_path, lab)) as site:
        site.start_broker()
        site.wire = site.subscribe("drmon/#")
        site.start_daemon("--end-grace", "1")
        site.agent = start_scheduler_agent(site)
        wait_for(lambda: len(site.get("queues")["items"]) == 2, "both schedds")
        yield site
        assert "JobEvent" in validate_traffic(site.wire.raw())
        for process in site.processes:
            assert "Traceback" not in process.output
            assert "invalid" not in process.output.replace('"invalid":[]', "")
    lab.run("pool", "condor_rm", "-all", check=False)


def start_scheduler_agent(site):
    return site.start_service("scheduler", "agent", "scheduler", "--interval", "0.3")


def start_host_agent(site, *wrapper):
    """The agent runs with the account and the capabilities of its systemd unit."""
    state = site.lab.folder / "host-agent"
    state.mkdir(exist_ok=True)
    os.chown(state, AGENT_UID, AGENT_UID)
    account = [f"--reuid={AGENT_UID}", f"--regid={AGENT_UID}", "--clear-groups"]
    rights = [f"--inh-caps={CAPABILITIES}", f"--ambient-caps={CAPABILITIES}"]
    flags = ["--broker", site.broker_url, "--state-dir", state, "--interval", "0.3"]
    agent = site.start(
        "host", [*wrapper, "setpriv", *account, *rights, *DRMON, "agent", "host", *flags]
    )
    wait_for(lambda: site.get("machines/pool")["hasAgent"], "the host agent")
    return agent


def states(site, job_id):
    events = site.wire.messages(f"/jobs/lab/{job_id}/state")
    return [event["job"]["jobState"] for event in events if event["event"] == "NEW_STATE"]


def test_the_life_of_jobs(lab, home, site):
    start_host_agent(site)
    machine = site.get("machines/pool")
    assert (machine["slots"], machine["knownToScheduler"], machine["available"]) == (8, True, True)

    again = home.script(
        "again",
        f"#!/bin/bash\necho >>runs\n{home.work} run$(wc -l <runs) 300000 20\nexit 3\n",
    )
    limit = "allowed_job_duration = 600"
    job_id = lab.submit(again, "hold = true", "request_cpus = 2", "request_gpus = 1", limit)
    node = home.script(
        "node",
        f"#!/bin/bash\ncd {home.path}\nn=$_CONDOR_PROCNO\n{home.work} node$n $((n + 1))00000 10\n",
    )
    wide = lab.submit(
        node, "universe = parallel", "machine_count = 1", "queue", "machine_count = 2"
    )
    late = lab.submit("/bin/sleep", "arguments = 300", "allowed_job_duration = 1")
    broken = lab.submit("/etc/passwd", "arguments = hunter2", "transfer_executable = false")

    # Hold, alter and run.
    held = site.job(job_id, jobState="QUEUED_HELD", jobSubState="USER_HOLD", original="UNKNOWN")
    assert held["annotation"] == "submitted on hold at user's request"
    lab.act("condor_qedit", job_id, "AllowedJobDuration", "420")
    altered = wait_for(lambda: site.job(job_id)["alterations"])
    assert ("wallclockLimit", 600, 420) in [(a["field"], a["old"], a["new"]) for a in altered]
    lab.act("condor_release", job_id)
    job = site.job(job_id, jobState="RUNNING", slots=2, queueName="pool", attempt=1)
    assert job["allocatedMachines"] == [{"machineName": "pool", "slots": 2}]
    assert (job["submitted"], job["current"]["wallclockLimit"]) == (None, 420)
    assert 380 < job["wallclockRemaining"] <= 420

    def expect_task(of, attempt, task_id, spent, size):
        def shown():
            tasks = {(t["attempt"], t["taskId"]): t for t in site.job(of)["tasks"]}
            task = tasks.get((attempt, task_id))
            assert task and task["source"] == "proc"
            assert task["role"] == ("MASTER" if task_id == "0" else "SLAVE")
            assert task["cpuTime"] == pytest.approx(spent, abs=0.1)
            return size * MIB < (task["memory"] or 0) < (2 * size + 15) * MIB

        wait_for(shown, f"task {task_id} of {of}")

    first = home.self_measured("run1")
    expect_task(job_id, 1, "0", first, 20)
    site.job(job_id, allocatedGpus=[{"machineName": "pool", "device": "GPU-0a1b2c3d", "share": 1}])

    # Suspend, evict and restart.
    lab.act("condor_suspend", job_id)
    site.job(job_id, jobState="SUSPENDED")
    lab.act("condor_continue", job_id)
    site.job(job_id, jobState="RUNNING", attempt=1)
    lab.act("condor_hold", job_id, where="pool")
    site.job(job_id, jobState="REQUEUED_HELD", jobSubState="ADMIN_HOLD", allocatedMachines=[])
    wait_for(lambda: site.job(job_id)["attempts"][0]["cause"] == "RESCHEDULED")
    lab.act("condor_release", job_id, where="pool")

    # Meanwhile, three nodes from two queue statements are one job.
    site.job(wide, jobState="RUNNING", allocatedMachines=[{"machineName": "pool", "slots": 3}])
    nodes = [home.self_measured(f"node{number}") for number in range(3)]
    for number, spent in enumerate(nodes):
        expect_task(wide, 1, str(number), spent, 10)
    assert site.fetch(f"/api/v1/jobs/{wide.replace('.0@', '.1@')}")[0] == 404

    job = site.job(late, jobState="REQUEUED_HELD", jobSubState="WALLCLOCK_LIMIT")
    assert "exceeded allowed job duration" in job["annotation"]
    job = site.job(broken, jobSubState="ERROR")
    assert "Failed to execute" in job["annotation"]
    wait_for(lambda: site.job(broken)["attempts"][0]["cause"] == "START_FAILED")

    second = home.self_measured("run2")
    expect_task(job_id, 2, "0", second, 20)
    assert site.get("machines/pool")["slotsUsed"] == 5

    # End.
    home.release("run2")
    lab.act("condor_rm", wide)
    lab.act("condor_rm", late)
    job = site.job(job_id, jobState="FAILED", jobSubState="NONZERO_EXIT", exitStatus=3, attempt=2)
    assert job["cpuTime"] == pytest.approx(first + second, abs=0.3) and not job["partial"]
    job = site.job(wide, jobState="FAILED", jobSubState="CANCELLED", attempt=1)
    assert job["cpuTime"] == pytest.approx(sum(nodes), abs=0.3)
    job = site.job(late, jobState="FAILED", jobSubState="CANCELLED", attempt=1)
    assert job["attempts"][0]["cause"] == "WALLCLOCK_LIMIT"
    wait_for(lambda: states(site, job_id)[-1] == "FAILED")
    assert [state for state in states(site, job_id) if state not in ("QUEUED", "REQUEUED")] == [
        *("QUEUED_HELD", "RUNNING", "SUSPENDED", "RUNNING", "REQUEUED_HELD", "RUNNING", "FAILED")
    ]
    assert "hunter2" not in repr(site.wire.raw())


def test_a_job_that_rewrites_its_own_ad_charges_no_other(lab, home, site):
    """Under a world-writable EXECUTE, 23.9 writes the ads as the user, as later releases do."""
    execute = lab.folder / "execute"
    execute.chmod(0o1777)
    try:
        text = "executable = /bin/sleep\narguments = 300\ninitialdir = /tmp\nqueue\n"
        number = lab.run(*AS_OTHER, "condor_submit", "-terse", "-", input=text).split()[0]
        victim = f"{number}@pool"
        edit = f"s/^ClusterId = .*/ClusterId = {number.removesuffix('.0')}/"
        script = (
            f'#!/bin/bash\nad=$(sed "{edit}" $_CONDOR_JOB_AD) && echo "$ad" >$_CONDOR_JOB_AD &&\n'
            f"cd {home.path} && exec {home.work} forged 400000 20\n"
        )
        forger = lab.submit(home.script("forger", script))
        spent = home.self_measured("forged")
        site.job(victim, jobState="RUNNING", jobOwner="other")
        wait_for(lambda: len(list(execute.glob("dir_*/.machine.ad"))) == 2, "both sandboxes")
    finally:
        execute.chmod(0o755)
    assert {ad.stat().st_uid for ad in execute.glob("dir_*/.job.ad")} == {42420, 42423}

    def victim_has_only_its_own():
        job = site.job(victim)
        tasks = [task for task in job["tasks"] if task["source"] == "proc"]
        assert [task["jobOwner"] for task in tasks] == ["other"]
        return job["cpuTime"] < spent / 2 and job["peakMemory"] < 15 * MIB

    # With a startd that does not answer, the ads are all there is.
    mute = home.path / "mute"
    mute.mkdir()
    (mute / "condor_status").symlink_to("/bin/false")
    agent = start_host_agent(site, "sh", "-c", f'PATH={mute}:$PATH exec "$@"', "sh")

    def claimed():
        samples = site.wire.messages("/usage")
        return {(t["jobId"], t["jobOwner"]) for sample in samples for t in sample.get("tasks", ())}

    wait_for(lambda: (victim, "lab") in claimed(), "the forged claim")
    wait_for(victim_has_only_its_own)
    assert not site.job(forger)["idleMachines"]
    assert agent.stop() == 0

    start_host_agent(site)

    def forger_has_its_own():
        (task,) = [t for t in site.job(forger)["tasks"] if t["source"] == "proc"] or [None]
        return task and task["cpuTime"] == pytest.approx(spent, abs=0.1) and not task["unverified"]

    wait_for(forger_has_its_own)
    assert victim_has_only_its_own()
    home.release("forged")
    assert site.job(forger, jobState="DONE")["peakMemory"] > 20 * MIB


def test_advised_lines_are_accepted_and_grant_what_they_say(lab, home):
    own = ["allowed_job_duration = 1", "periodic_hold = JobPrio == 7"]
    spin = home.script("endless", "#!/bin/sh\nwhile :; do :; done\n")
    before = lab.submit(spin, *own, "hold = true")
    theirs = job_forms(Job("pool", 0, 0, Ad(lab.ad("condor_q", before))))
    forms = [form for form in FORMS if form.limit not in {f.limit for f in theirs}] + theirs
    lines = directives(forms, Limits(wallclock_limit=600, cpu_limit=1, memory_limit=384 * MIB))
    busy = lab.submit(spin, *own, *lines)
    by_own_policy = lab.submit("/bin/sleep", "arguments = 300", "priority = 7", *own, *lines)
    plain = lab.submit("/bin/true", *lines)
    try:
        for job_id in (busy, by_own_policy):
            wait_for(lambda j=job_id: lab.ad("condor_q", j)["JobStatus"] == 5, "a hold", 90)
            assert lab.ad("condor_q", job_id)["HoldReasonCode"] == 3
        ad = lab.ad("condor_q", busy)
        assert ad["RemoteUserCpu"] + ad["RemoteSysCpu"] > 1 and "AllowedJobDuration" not in ad
        assert (ad["AllowedExecuteDuration"], ad["MemoryProvisioned"]) == (600, 384)
        assert wait_for(lambda: lab.ad("condor_history", plain))["ExitCode"] == 0
    finally:
        lab.user("condor_rm", "-all", check=False)


def test_the_scheduler_alone_and_its_absence(lab, home, site):
    assert not [job for job in site.get("jobs")["items"] if job["exitStatus"] is not None]
    spin = home.script(
        "spin",
        "#!/bin/bash\nwhile read -ra f </proc/$$/stat && ((f[13] < 130)); do\n"
        "for ((i = 0; i < 9999; i++)); do :; done; done\n"
        "exec sleep 300\n",
    )
    busy = lab.submit(spin)
    array = lab.submit("/bin/sleep", "arguments = 300", "max_materialize = 1", queue="queue 4")
    remainder = array.replace(".0@", "@")
    beside = lab.submit("/bin/sleep", "arguments = 300", "universe = local")
    site.job(remainder, arrayRemainder=True, taskCount=3, jobState="QUEUED")
    site.job(array, jobState="RUNNING", arrayJobId=remainder, arrayTaskId=0, alterations=[])
    site.job(beside, jobState="RUNNING", slots=0, cpuTime=None)

    # With no host agent, usage is the queue's, and a second run does not count the first again.
    assert [task["source"] for task in site.job(busy, cpuTime=1)["tasks"]] == ["scheduler"]
    lab.act("condor_vacate_job", busy)
    job = site.job(busy, jobState="RUNNING", attempt=2, cpuTime=2)
    assert [attempt["cpuTime"] for attempt in job["attempts"]] == [1, 1]
    wait_for(lambda: site.get("machines/pool")["load"] is not None)

    # Jobs end, and others come and go, while the agent is down.
    assert site.agent.stop() == 0
    lab.act("condor_rm", busy)
    lab.act("condor_rm", remainder)
    brief = lab.submit("/bin/true")
    kept = lab.submit("/bin/false", "leave_in_queue = true")
    killed = lab.submit(home.script("killed", "#!/bin/sh\nkill -9 $$\n"))
    retried = lab.submit(home.script("two", "#!/bin/sh\nsleep 1; exit 2\n"), "max_retries = 1")
    paused = lab.submit(
        home.script("paused", f"#!/bin/sh\ncd {home.path}\n{home.work} paused 0 0\n")
    )
    three = home.script("three", "#!/bin/sh\nexit $(($1 == 1))\n")
    several = lab.submit(three, "arguments = $(Process)", queue="queue 3").replace(".0@", "@")
    unseen = lab.submit("/bin/true", "hold = true", "max_materialize = 1", queue="queue 5")
    wait_for(lambda: lab.ad("condor_q", unseen))
    unseen = unseen.replace(".0@", "@")
    lab.act("condor_rm", unseen)
    home.self_measured("paused")
    lab.act("condor_suspend", paused)
    since = wait_for(lambda: lab.ad("condor_q", paused)["LastSuspensionTime"])
    wait_for(lambda: time.time() > since + 3)
    lab.act("condor_continue", paused)
    wait_for(lambda: lab.ad("condor_q", paused)["CumulativeSuspensionTime"])
    home.release("paused")
    for job_id in (busy, array, brief, killed, retried, paused):
        wait_for(lambda job_id=job_id: lab.ad("condor_history", job_id), f"{job_id} to end")
    wait_for(lambda: lab.ad("condor_q", kept)["JobStatus"] == 4)
    site.agent = start_scheduler_agent(site)
    site.job(busy, jobState="FAILED", jobSubState="CANCELLED", attempt=2, cpuTime=2)
    site.job(remainder, jobState="FAILED", jobSubState="CANCELLED", taskCount=3)
    site.job(brief, jobState="DONE", exitStatus=0, attempt=1, jobOwner="lab")
    site.job(killed, jobSubState="SIGNALLED", terminatingSignal="SIGKILL", exitStatus=None)
    site.job(retried, jobSubState="NONZERO_EXIT", exitStatus=2, attempt=2, partial=True)
    site.job(kept, jobState="FAILED", exitStatus=1)
    ad, job = lab.ad("condor_history", paused), site.job(paused, jobState="DONE")
    assert job["suspendedTime"] == pytest.approx(ad["CumulativeSuspensionTime"])
    assert job["slotTime"] == pytest.approx(ad["CumulativeSlotTime"], abs=2)
    for array_id, never, failed in (
        (several, "", "1"),
        (unseen, "0-4", ""),
        (remainder, "1-3", "0"),
    ):
        found = wait_for(lambda a=array_id: (own := site.job(a)["array"]) and own["ended"] and own)
        assert (found["neverStartedTaskIds"], found["failedTaskIds"]) == (never, failed)

    # The job that stayed in the queue reaches the history, and must not be reported again.
    lab.act("condor_qedit", kept, "LeaveJobInQueue", "false")
    # The schedd's periodic check may have taken it out already.
    lab.act("condor_rm", kept, check=False)
    wait_for(lambda: lab.ad("condor_history", kept))
    lab.act("condor_rm", beside)
    site.job(beside, jobState="FAILED", jobSubState="CANCELLED", attempt=1)
    records = [r for batch in site.wire.messages("/records") for r in batch["records"]]
    assert {r["type"] for r in records if r.get("jobId") == kept} == {"Accounting"}
    assert states(site, kept) == ["FAILED"] and states(site, brief) == ["DONE"]


def test_one_schedd_of_two_goes_down(lab, site):
    theirs = lab.submit("/bin/true", "hold = true", schedd="second@pool")
    site.job(theirs, jobState="QUEUED_HELD", queueName="second@pool", submissionMachine="pool")

    # A killed schedd stays in the collector. The master must not start it again at once.
    init = psutil.Process(int((lab.folder / "run" / "master.pid").read_text().split()[0]))
    (schedd,) = [p for p in init.children(recursive=True) if "SECOND" in p.cmdline()]
    master = schedd.parent()
    master.send_signal(signal.SIGSTOP)
    try:
        schedd.kill()
        site.job(theirs, jobState="QUEUED_HELD", stale=True)
        site.agent.stop()
        site.agent = start_scheduler_agent(site)
        ours = lab.submit("/bin/true")
        site.job(ours, jobState="DONE")
        site.job(theirs, jobState="QUEUED_HELD", stale=True)
    finally:
        master.send_signal(signal.SIGCONT)
    lab.run("pool", "condor_on", "-subsystem", "SECOND")
    site.job(theirs, jobState="QUEUED_HELD", stale=False)
    lab.act("condor_release", theirs)
    site.job(theirs, jobState="DONE")
    assert states(site, theirs)[0] == "QUEUED_HELD" and "UNDETERMINED" not in states(site, theirs)
