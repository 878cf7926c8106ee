"""One scenario that must look the same on every batch system."""

import contextlib

import pytest

from tests.harness.contract import validate_traffic
from tests.harness.drivers import driver
from tests.harness.labs.workload import Home
from tests.harness.site import Site
from tests.harness.system.doctor import agreed_accounting
from tests.harness.waiting import wait_for

MIB = 2**20


@pytest.fixture(params=["gridengine", "slurm", "htcondor"])
def batch(request):
    with driver(request.param) as found:
        yield found


@pytest.fixture
def site(batch, tmp_path):
    with contextlib.closing(Site(tmp_path, batch.lab)) as site:
        site.start_broker()
        site.wire = site.subscribe("drmon/#")
        site.start_daemon()
        # No agent is told which batch system it has.
        for node in ("node1", "node2"):
            site.start_service(node, "agent", "host", "--interval", "0.5", where=node)
        site.start_service("scheduler", "agent", "scheduler", "--interval", "0.5")
        for node in ("node1", "node2"):
            path = f"machines/{node}"
            wait_for(lambda p=path: site.get(p)["hasAgent"] and site.get(p)["knownToScheduler"])
        yield site


def shares(**slots):
    return [{"machineName": name, "slots": count} for name, count in slots.items()]


def test_the_life_of_jobs(batch, site):
    home = Home(batch.lab, batch.user)

    def states(job_id):
        events = site.wire.messages(f"/jobs/{batch.user}/{job_id}/state")
        return [event["job"]["jobState"] for event in events if event["event"] == "NEW_STATE"]

    def expect_occupancy(**used):
        def shown():
            if reservation is None:
                machines = site.get("machines")["items"]
                return {m["name"]: m["slotsUsed"] for m in machines if m["slotsUsed"]} == used
            listed = site.get("reservations")["items"]
            assert len(listed) == 1
            info = listed[0]
            assert (info["reservationId"], info["usersACL"]) == (reservation, [batch.user])
            assert (info["reservedSlots"], info["usedSlots"]) == (12, sum(used.values()))
            assert sorted(info["reservedMachines"], key=str) == shares(node1=4, node2=8)
            assert sorted(info["usedMachines"], key=str) == shares(**used)
            series = f'slots_used{{machine="node2",reservation_id="{reservation}"}}'
            return f"{series} {used.get('node2', 0)}.0" in site.fetch("/metrics")[1]

        wait_for(shown, f"an occupancy of {used}")

    def suspend_and_resume(job_id, **used):
        batch.suspend(job_id)
        site.job(job_id, jobState="SUSPENDED")
        expect_occupancy(**(dict.fromkeys(used, 0) if batch.suspension_frees_slots else used))
        # Schedulers count whole seconds.
        wait_for(lambda: site.job(job_id)["suspendedTime"] > 1, "a second of suspension")
        batch.resume(job_id)
        assert site.job(job_id, jobState="RUNNING", attempt=1)["suspendedTime"] > 0

    def usage_agrees():
        job = site.job(wide, jobState="RUNNING", attempt=1, partial=False)
        tasks = job["tasks"]
        assert [task["machineName"] for task in tasks if task["role"] == "MASTER"] == ["node1"]
        for name, size in (("node1", 20), ("node2", 50)):
            slaves = [t for t in tasks if (t["role"], t["machineName"]) == ("SLAVE", name)]
            busiest = max(slaves, key=lambda task: task["cpuTime"] or 0, default=None)
            assert busiest and busiest["source"] in ("proc", "cgroup")
            assert busiest["cpuTime"] == pytest.approx(spent[name], rel=0.05, abs=0.05)
            assert size * MIB < busiest["memory"] < (2 * size + 15) * MIB
        return job["cpuTime"] == pytest.approx(sum(task["cpuTime"] or 0 for task in tasks))

    # Queue, hold and alter.
    reservation = batch.reserve_four_and_eight()
    expect_occupancy()
    script = home.script(
        "wide",
        f"""#!/bin/bash
        {batch.start_on("node1")} {home.work} node1 400000 20 &
        {batch.start_on("node2")} {home.work} node2 600000 50 &
        wait; exit 3
        """,
    )
    first = batch.submit(home.script("first", "#!/bin/sh\nexec sleep 300"), reservation=reservation)
    site.job(first, jobState="RUNNING", slots=1)
    if not batch.suspends_parallel_jobs:
        suspend_and_resume(first, node1=1)
    wide = batch.submit(script, reservation=reservation, slots=12)
    queued = site.job(wide, jobState="QUEUED", jobOwner=batch.user, cpuTime=None)
    assert queued["original"] == batch.original
    assert (queued["queueName"], queued["submissionMachine"]) == (batch.queue, batch.submit_host)
    batch.hold(wide)
    site.job(wide, jobState="QUEUED_HELD", jobSubState="USER_HOLD", alterations=[])
    batch.set_minutes(wide, 7)
    altered = wait_for(lambda: site.job(wide)["alterations"])
    assert ("wallclockLimit", 600, 420) in [(a["field"], a["old"], a["new"]) for a in altered]
    batch.release(wide)
    site.job(wide, jobState="QUEUED")

    # Cancel a running job, which lets the other run 4 + 8.
    batch.cancel(first)
    site.job(first, jobState="FAILED", jobSubState="CANCELLED")
    job = site.job(wide, jobState="RUNNING", slots=12, reservationId=reservation)
    site.job(wide, allocatedMachines=shares(node1=4, node2=8))
    assert (queued["current"]["wallclockLimit"], job["current"]["wallclockLimit"]) == (600, 420)
    assert job["submitted"] == queued["submitted"]
    assert batch.original == "UNKNOWN" or job["submitted"]["wallclockLimit"] == 600
    assert 300 < job["wallclockRemaining"] <= 420
    expect_occupancy(node1=4, node2=8)
    spent = {name: home.self_measured(name) for name in ("node1", "node2")}
    wait_for(usage_agrees)

    if batch.suspends_parallel_jobs:
        suspend_and_resume(wide, node1=4, node2=8)

    # Fail.
    before = site.job(wide)["cpuTime"]
    home.release("node1")
    home.release("node2")
    job = site.job(wide, jobState="FAILED", jobSubState="NONZERO_EXIT", exitStatus=3, attempt=1)
    assert (job["submissionTime"], job["alterations"]) == (queued["submissionTime"], altered)
    assert before <= job["cpuTime"] < before + min(spent.values())
    expect_occupancy()
    pause = ["SUSPENDED", "RUNNING"] if batch.suspends_parallel_jobs else []
    life = ["QUEUED", "QUEUED_HELD", "QUEUED", "RUNNING", *pause, "FAILED"]
    wait_for(lambda: states(wide) == life)

    # Requeue. The job is serial, since Grid Engine can take minutes to deliver a parallel job
    # again.
    text = f"#!/bin/bash\necho >>attempts\nexec {home.work} run$(wc -l <attempts) 400000 0"
    twice = batch.submit(home.script("twice", text), reservation=reservation)
    total = home.self_measured("run1")
    wait_for(lambda: (site.job(twice, jobState="RUNNING")["cpuTime"] or 0) > total - 0.05)
    submitted = site.job(twice)["submissionTime"]
    batch.requeue_held(twice)
    site.job(twice, jobState="REQUEUED_HELD", allocatedMachines=[])
    expect_occupancy()
    batch.release(twice)
    total += home.self_measured("run2")
    wait_for(lambda: site.job(twice, jobState="RUNNING", attempt=2)["cpuTime"] > total - 0.05)
    home.release("run2")
    job = site.job(twice, jobState="DONE", attempt=2, submissionTime=submitted, alterations=[])
    assert job["cpuTime"] == pytest.approx(total, rel=0.05, abs=0.15)
    assert [attempt["cause"] for attempt in job["attempts"]] == ["RESCHEDULED", None]

    # Cancel a waiting job, and let one succeed.
    brief = home.script("brief", "#!/bin/sh\n")
    never = batch.submit(brief, held=True)
    site.job(never, jobState="QUEUED_HELD")
    batch.cancel(never)
    site.job(never, jobState="FAILED", jobSubState="CANCELLED", startTime=None, exitStatus=None)
    site.job(batch.submit(brief, reservation=reservation), jobState="DONE", exitStatus=0, attempt=1)

    assert agreed_accounting(site)["books"]["attempts"] >= 4
    assert "JobEvent" in validate_traffic(site.wire.raw())
    for process in site.processes:
        assert "Traceback" not in process.output and "invalid" not in process.output


@pytest.mark.parametrize("batch", ["slurm"], indirect=True)
def test_an_allocation_that_leaves_no_trace_on_its_hosts_is_idle(batch, site):
    batch.lab.run("lab@master", "salloc", "--no-shell", "-N", "2")
    site.job(
        1, jobState="RUNNING", idleMachines=["node1", "node2"], cpuTime=0, memory=0, partial=False
    )
    assert 'drmon_job_idle_slots{job_id="1"} 2\n' in site.fetch("/metrics")[1]
