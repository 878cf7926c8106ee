"""The poller and the agent on a real cell, whose hosts have long names."""

import re

import pytest

from drmon_agents.systems.gridengine.parse.ranges import parse_ranges
from tests.harness.labs.gridengine import gridengine_lab
from tests.harness.site import Site
from tests.harness.waiting import wait_for

# With it, the name of a queue instance is longer than the 30 characters that qstat may cut it to.
DOMAIN = "compute.cluster.hpc.example"
MIB = 2**20


@pytest.fixture(scope="module")
def lab():
    with gridengine_lab(DOMAIN) as lab:
        # The agent runs there, on a mere submit host.
        lab.run("master", "qconf", "-dh", "node3")
        yield lab


class Watch:
    """An agent with its daemon, and the records that pass between them."""

    def __init__(self, site):
        self.site = site
        site.start_broker()
        self.wire = site.subscribe("drmon/v1/default/schedulers/#")
        self.daemon = site.start_daemon("--end-grace", "2")
        self.start_agent()

    def start_agent(self, *flags):
        command = ("agent", "scheduler", "--interval", "0.3", *flags)
        self.agent = self.site.start_service("agent", *command, where="node3")
        self.polls()

    def statuses(self):
        return [s for s in self.wire.messages("/status") if s and s["pollOk"] is not None]

    def polls(self, count=2, ok=True):
        """Wait for more polls; the second of them began after this call."""
        seen = len(self.statuses())
        wait_for(lambda: sum(s["pollOk"] is ok for s in self.statuses()[seen:]) >= count, "polls")
        return self.statuses()[-1]

    def records(self, kind=None):
        numbered = {
            number: record
            for batch in self.wire.messages("/records")
            for number, record in enumerate(batch["records"], batch["first"])
        }
        return [record for record in numbered.values() if kind in (None, record["type"])]

    def job(self, job_id, **expected):
        """Wait until the job's latest report has these values."""

        def matching():
            jobs = [r["job"] for r in self.records("JobChanged") if r["job"]["jobId"] == job_id]
            assert jobs and jobs[-1].get("current"), jobs
            assert {key: jobs[-1].get(key) for key in expected} == expected, jobs[-1]
            return jobs[-1]

        return wait_for(matching, f"job {job_id} to be reported with {expected}")

    def ends(self, job_id, count=1):
        def found():
            ends = [r["end"] for r in self.records("Accounting") if r["jobId"] == job_id]
            return len(ends) >= count and ends

        return wait_for(found, f"the end of job {job_id}")

    def gone(self, job_id):
        wait_for(lambda: job_id in [r["jobId"] for r in self.records("JobGone")], "JobGone")


@pytest.fixture
def watch(lab, tmp_path):
    site = Site(tmp_path, lab)
    try:
        yield Watch(site)
    finally:
        site.close()
        lab.run("master", "qdel", "-f", "-u", "*", check=False)


def hosts(job, key="allocatedMachines"):
    return [(slot["machineName"].removesuffix(f".{DOMAIN}"), slot["slots"]) for slot in job[key]]


def qmaster(lab):
    return (lab.folder / "spool/qmaster/qmaster.pid").read_text().strip()


def test_a_parallel_job_its_limits_and_a_qalter(lab, watch):
    held = lab.qsub("-h", "sleep", "0", where="bob@node3")
    number = lab.qsub(
        *("-hold_jid", held, "-pe", "mp*", "12", "-l", "h_rt=0:5:0,h_cpu=100,h_vmem=100M"),
        *("-q", "all.q@node1,all.q@node2", "-masterq", "all.q@node2", "sleep", "300"),
    )
    waiting = watch.job(number, jobState="QUEUED_HELD", jobSubState="DEPENDENCY", original="KNOWN")
    watch.job(held, jobSubState="USER_HOLD", jobOwner="bob", submissionMachine=lab.name("node3"))
    lab.run("bob@master", "qrls", held)
    job = watch.job(number, jobState="RUNNING", jobSubState=None, current=waiting["current"])
    # The less loaded host is filled first.
    assert hosts(job) in ([("node2", 8), ("node1", 4)], [("node2", 4), ("node1", 8)])
    assert job["submissionMachine"] == lab.name("master")
    limits = {"wallclockLimit": 300, "cpuLimit": 1200, "virtualMemoryLimit": 1200 * MIB}
    assert job["enforced"] == limits | {"memoryLimit": None}
    assert limits.items() <= job["current"].items()
    assert (job["plannedDuration"], job["origins"]["cpuLimit"]) == (300, "DECLARED")

    # The kernel holds the master's process to its host's share of the 12 slots.
    pid = wait_for((lab.folder / f"spool/execd/node2/active_jobs/{number}.1/job_pid").read_text)
    hundreds = hosts(job)[0][1] * 100
    share = rf"cpu time +{hundreds} (?s:.*)address space +{hundreds * MIB} "
    wait_for(lambda: re.search(share, lab.run("node2", "cat", f"/proc/{int(pid)}/limits")), share)

    lab.run("alice@master", "qalter", "-l", "h_rt=900,h_cpu=100,h_vmem=100M", number)
    wait_for(lambda: watch.job(number)["current"]["wallclockLimit"] == 900, "the alteration")
    assert watch.job(number)["enforced"] == job["enforced"]
    assert watch.job(number)["plannedDuration"] == 300
    assert watch.site.job(number, original="KNOWN")["submitted"]["wallclockLimit"] == 300
    lab.run("alice@master", "qmod", "-sj", number)
    watch.job(number, jobState="SUSPENDED", jobSubState="SUSPENDED_BY_USER")
    lab.run("alice@master", "qmod", "-usj", number)
    lab.run("master", "qmod", "-sq", "all.q@node2")
    watch.job(number, jobState="SUSPENDED", jobSubState="SUSPENDED_BY_QUEUE")
    lab.run("master", "qmod", "-usq", "all.q@node2")
    watch.job(number, jobState="RUNNING")

    watch.polls()
    quiet = len(watch.records())
    watch.polls(3)
    assert len(watch.records()) == quiet


def test_how_jobs_end(lab, watch):
    name = ("-N", "job")
    three = lab.qsub(*name, "exit 3")
    crash = lab.qsub(*name, "kill -SEGV $$")
    overdue = lab.qsub("-l", "h_rt=1", "sleep", "100")
    twice = lab.qsub(*name, "-r", "y", "test $RESTARTED = 1 || exit 99")
    lost = lab.qsub("-t", "1-2", "-wd", "/nonexistent", "true")
    short = lab.qsub("-q", "short.q", "-r", "y", "-t", "1-50000", "-tc", "1", "sleep", "100")
    # The window closes 60 s before the reservation's end.
    granted = lab.run("alice@master", "qrsub", "-d", "66", "-u", "alice,bob", "-N", "a<b")
    reservation = granted.split()[3]
    cut = lab.qsub("-ar", reservation, "sleep", "100")

    job = watch.job(cut, jobState="RUNNING", reservationId=reservation)
    info = watch.records("ReservationChanged")[-1]["reservation"]
    assert (info["reservationName"], info["usersACL"]) == ("a<b", ["alice", "bob"])
    assert hosts(info, "reservedMachines") == hosts(job)
    assert job["dispatchTime"] + job["enforced"]["wallclockLimit"] == info["reservedEndTime"] - 60

    first = watch.job(f"{short}.1", jobState="RUNNING", jobSubState=None)
    assert first["enforced"]["wallclockLimit"] == first["plannedDuration"] == 600
    assert first["origins"]["wallclockLimit"] == "INHERITED"
    watch.job(short, arrayRemainder=True, taskCount=49_999)
    lab.run("alice@master", "qhold", short)
    lab.run("alice@master", "qmod", "-rj", f"{short}.1")
    watch.job(f"{short}.1", jobState="QUEUED_HELD", submissionTime=first["submissionTime"])
    watch.job(short, jobState="QUEUED_HELD", taskCount=49_999)

    assert watch.ends(three) == [{"final": True, "exitStatus": 3}]
    assert watch.ends(crash)[0]["terminatingSignal"] == "SIGSEGV"
    assert watch.ends(overdue)[0]["cause"] == "WALLCLOCK_LIMIT"
    assert [(e["final"], e["exitStatus"]) for e in watch.ends(twice, 2)] == [(False, 99), (True, 0)]
    assert watch.ends(cut)[0]["cause"] == "RESERVATION_ENDED"
    reason = "can't chdir to /nonexistent: No such file or directory"
    watch.job(f"{lost}.2", jobState="QUEUED_HELD", jobSubState="ERROR", annotation=reason)
    lab.run("alice@master", "qdel", lost)
    watch.gone(f"{lost}.2")
    lab.run("alice@master", "qrdel", reservation)
    assert wait_for(lambda: watch.records("ReservationGone"))[0]["state"] == "DELETED"

    # And the daemon takes the records as they are meant.
    site = watch.site
    site.job(three, jobState="FAILED", exitStatus=3)
    site.job(twice, jobState="DONE", attempt=2)
    site.job(f"{short}.1", jobState="REQUEUED_HELD")
    site.job(f"{lost}.2", jobState="FAILED")


def test_nothing_is_lost_or_repeated_while_the_agent_or_the_daemon_is_away(lab, watch):
    accounting = lab.folder / "root/default/common/accounting"

    def run_to_its_end():
        number = lab.qsub("true")
        wait_for(lambda: f":true:{number}:" in accounting.read_text(), "the accounting line")
        return number

    first = run_to_its_end()
    watch.ends(first)
    watch.agent.kill()
    before_rotation = run_to_its_end()
    accounting.rename(f"{accounting}.0")
    after_rotation = run_to_its_end()
    watch.start_agent()
    watch.ends(after_rotation)
    ended = [r["jobId"] for r in watch.records("Accounting") if float(r["jobId"]) >= int(first)]
    assert ended == [first, before_rotation, after_rotation]

    held = lab.qsub("-h", "true")
    watch.site.job(held, jobState="QUEUED_HELD")
    listings = len(watch.records("ListingStarted"))
    watch.daemon.stop()
    (watch.site.folder / "daemon").rename(watch.site.folder / "old-store")
    watch.site.start_daemon("--end-grace", "2")
    watch.site.job(held, jobState="QUEUED_HELD")
    watch.polls(3)
    assert len(watch.records("ListingStarted")) == listings + 1


def cancelled(watch, number):
    texts = [r["taskIds"] for r in watch.records("TasksCancelled") if r["arrayJobId"] == number]
    return {task for text in texts for span in parse_ranges(text) for task in span}


@pytest.mark.parametrize("reporting", ["true", "false"])
def test_an_arrays_deleted_tasks_are_told_from_those_that_ran_unseen(lab, watch, reporting):
    def ended(number):
        text = (lab.folder / "root/default/common/accounting").read_text()
        return text.count(f":true:{number}:")

    params = "accounting=true reporting={0} joblog={0} flush_time=00:00:01"
    lab.amend(["-sconf"], "-Mconf", reporting_params=params.format(reporting))
    try:
        number = lab.qsub("-h", "-t", "1-19:2", "true")
        watch.job(number, waitingTaskIds="1-19:2", arrayTaskIds="1-19:2")
        lab.run("alice@master", "qdel", number, "-t", "5-7:2")
        watch.job(number, waitingTaskIds="1,3,9-19:2", taskCount=8)
        lab.run("alice@master", "qrls", f"{number}.1")
        watch.ends(f"{number}.1")
        watch.agent.kill()
        lab.run("alice@master", "qrls", f"{number}.9-11:2")
        wait_for(lambda: ended(number) == 3, "the accounting lines")
        lab.run("alice@master", "qdel", number)
        watch.start_agent()
        if reporting == "false":
            # On a submit host, only a later line shows that the qmaster holds none back.
            lab.qsub("true")
        wait_for(lambda: 19 in cancelled(watch, number), "the deleted tasks")
        assert cancelled(watch, number) == {3, 5, 7, 13, 15, 17, 19}
    finally:
        lab.amend(["-sconf"], "-Mconf", reporting_params=params.format("true"))


# Last, because the hosts take half a minute to find the new qmaster.
def test_a_qmaster_that_hangs_dies_and_returns_changes_no_job(lab, watch):
    requests = ("-pe", "rr", "3", "-l", "h_rt=300", "-soft", "-l", "h_cpu=100")
    number = lab.qsub(*requests, "-i", "node1:/dev/null", "-v", "E=\x1b[0m", "sleep", "300")
    job = watch.job(number, jobState="RUNNING", jobSubState=None)
    assert watch.agent.stop() == 0
    watch.start_agent("--command-timeout", "1")
    watch.polls()
    before = len(watch.records())

    lab.run("master", "kill", "-STOP", qmaster(lab))
    assert "no answer within 1 s" in watch.polls(1, ok=False)["pollError"]
    watch.site.job(number, jobState="RUNNING", stale=True)
    lab.run("master", "kill", "-KILL", qmaster(lab))
    assert "unable to send message to qmaster" in watch.polls(3, ok=False)["pollError"]
    assert watch.agent.output.count("Connection refused") == 1
    lab.run("master", "/usr/lib/gridengine/sge_qmaster")
    watch.polls()

    assert not [r for r in watch.records()[before:] if r["type"].startswith("Job")]
    assert watch.job(number) == job
    watch.site.job(number, jobState="RUNNING", stale=False, alterations=[])
