"""All of drmon on a real Grid Engine cell, with real Mosquitto and Prometheus."""

import contextlib
import subprocess

import pytest

from tests.harness.contract import TOPICS, validate_traffic, validator
from tests.harness.labs.gridengine import gridengine_lab
from tests.harness.labs.workload import Home
from tests.harness.processes import DRMON
from tests.harness.site import Site
from tests.harness.waiting import need, wait_for

MIB = 2**20


@pytest.fixture(scope="module", params=["", "hpc.example"], ids=["short names", "FQDNs"])
def site(request, tmp_path_factory):
    with (
        gridengine_lab(request.param, nodes=2) as lab,
        contextlib.closing(Site(tmp_path_factory.mktemp("site"), lab)) as site,
    ):
        assert lab.run("node1", "hostname") == "node1\n"
        lab.run("master", "qconf", "-mattr", "queue", "slots", "4", "all.q@node1")
        # Agents come first: they have to wait for the broker.
        for node in ("node1", "node2"):
            site.start_service(node, "agent", "host", "--interval", "0.5", where=node)
        site.start_service("scheduler", "agent", "scheduler", "--interval", "0.5")
        site.start_prometheus()
        site.start_broker()
        site.wire = site.subscribe("drmon/#")
        site.start_daemon()
        ready = [(lab.name(node), True, True) for node in ("node1", "node2")]
        wait_for(lambda: picked(site.get("machines"), "name hasAgent knownToScheduler") == ready)
        yield site


def picked(page, keys):
    items = page["items"] if isinstance(page, dict) else page
    return [tuple(item[key] for key in keys.split()) for item in items]


def slots(shares):
    return picked(shares, "machineName slots")


def reserve(lab):
    """Twelve slots of all.q, which can only lie 4 + 8."""
    granted = lab.run(
        "alice@master", "qrsub", "-N", "course", "-d", "900", "-pe", "mpi", "12", "-q", "all.q"
    )
    return granted.split()[3]


def states(site, job_id):
    """What mosquitto_sub has seen on the job's topic."""
    events = site.wire.messages(f"/jobs/alice/{job_id}/state")
    return [event["job"]["jobState"] for event in events if event["event"] == "NEW_STATE"]


def expect_occupancy(site, reservation, job_ids, **used):
    """By the API, the reservation's and machines' topics, and PromQL."""
    lab = site.lab
    reserved = {lab.name("node1"): 4, lab.name("node2"): 8}
    used = dict.fromkeys(reserved, 0) | {lab.name(host): count for host, count in used.items()}

    def shown():
        (listed,) = site.get("reservations")["items"]
        for info in (listed, site.wire.messages(f"/reservations/{reservation}")[-1]):
            assert (info["reservedSlots"], info["usedSlots"]) == (12, sum(used.values()))
            assert dict(slots(info["reservedMachines"])) == reserved
            assert dict(slots(info["usedMachines"])) == {k: n for k, n in used.items() if n}
            assert (info["owner"], info["jobIds"]) == ("alice", job_ids)
        for name in reserved:
            held = [(reservation, "alice", reserved[name], used[name])]
            keys = "reservationId owner reservedSlots usedSlots"
            assert picked(site.get(f"machines/{name}")["reservations"], keys) == held
            assert picked(site.wire.messages(f"/machines/{name}")[-1]["reservations"], keys) == held
        owner = " * on (reservation_id) group_left (owner) drmon_reservation_info"
        for family, counts in (("reserved", reserved), ("used", used)):
            query = f"drmon_reservation_slots_{family}{owner}"
            found = site.promql(query, "reservation_id", "owner", "machine")
            assert found == {(reservation, "alice", name): n for name, n in counts.items()}
        return True

    wait_for(lambda: site.wire.messages(f"/reservations/{reservation}") and shown(), "occupancy")


def test_a_parallel_job_in_a_reservation(site):
    lab, home = site.lab, Home(site.lab)
    node1, node2 = lab.name("node1"), lab.name("node2")
    reservation = reserve(lab)
    expect_occupancy(site, reservation, [])

    # The work dwarfs the CPU time of starting it, which the tasks cannot measure.
    # Each task has its own amount of work and of memory, so that none can pass for another.
    sizes = {"master": 0, "a": 20, "b": 45, "c": 70}
    script = home.script(
        "parallel",
        f"""#!/bin/bash
        /usr/bin/qrsh -inherit -nostdin {node1} {home.work} a 500000 {sizes["a"]} &
        /usr/bin/qrsh -inherit -nostdin {node2} {home.work} b 800000 {sizes["b"]} &
        mkfifo next.go; read -r <next.go
        /usr/bin/qrsh -inherit -nostdin {node2} {home.work} c 200000 {sizes["c"]} &
        {home.work} master 1200000 0
        wait
        """,
    )
    wide = lab.qsub("-ar", reservation, "-pe", "mpi", 12, "-masterq", "all.q@node2", script)
    job = site.job(wide, jobState="RUNNING", reservationId=reservation, slots=12)
    assert slots(job["allocatedMachines"]) == [(node2, 8), (node1, 4)]
    assert job["submissionMachine"] == lab.name("master")
    expect_occupancy(site, reservation, [wide], node1=4, node2=8)

    # So that the tasks on node2 get their numbers in a known order.
    home.self_measured("b")
    home.release("next")
    spent = {name: home.self_measured(name) for name in sizes}
    slaves = {(node1, "1.node1"): "a", (node2, "1.node2"): "b", (node2, "2.node2"): "c"}

    def usage_agrees():
        job = site.job(wide, jobState="RUNNING")
        tasks = {(task["machineName"], task["taskId"]): task for task in job["tasks"]}
        assert set(tasks) == {(node2, "master"), *slaves}
        for key, name in slaves.items():
            assert (tasks[key]["role"], tasks[key]["source"]) == ("SLAVE", "proc")
            assert tasks[key]["cpuTime"] == pytest.approx(spent[name], rel=0.05, abs=0.05)
            assert sizes[name] * MIB < tasks[key]["memory"] < (2 * sizes[name] + 15) * MIB
        assert job["cpuTime"] == pytest.approx(sum(spent.values()), rel=0.05)
        assert not job["partial"] and not job["stale"]
        assert 0 < job["wallclockRemaining"] < 900
        for family, key in (("cpu_seconds_total", "cpuTime"), ("memory_bytes", "memory")):
            chosen = f'{family}{{job_id="{wide}"}}'
            by_task = site.promql(f"drmon_task_{chosen}", "machine", "task")
            assert by_task == {place: pytest.approx(task[key]) for place, task in tasks.items()}
            assert site.promql(f"drmon_job_{chosen}") == {(): pytest.approx(job[key])}
        return job

    running = wait_for(usage_agrees)
    validator("JobInfo").validate(running)
    assert site.promql("drmon_machine_slots_used", "machine") == {(node1,): 4, (node2,): 8}
    assert site.promql("drmon_jobs > 0", "state", "queue") == {("RUNNING", "all.q"): 1}
    promtool = [need("promtool", "prometheus or promtool"), "check", "metrics"]
    done = subprocess.run(promtool, input=site.fetch("/metrics")[1], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert f"{reservation} alice 8/8" in lab.run("master", *DRMON, "machines", "--url", site.url)

    for name in sizes:
        home.release(name)
    job = site.job(wide, jobState="DONE", exitStatus=0)
    times = [job[key] for key in ("submissionTime", "dispatchTime", "startTime", "finishTime")]
    assert times == sorted(times)
    accounted = pytest.approx(lab.qacct_cpu(wide, lines=4), rel=0.05)
    assert running["cpuTime"] <= site.job(wide)["cpuTime"] == accounted
    query = f'drmon_job_cpu_seconds_total{{job_id="{wide}"}}'
    wait_for(lambda: site.promql(query) == {(): accounted})
    expect_occupancy(site, reservation, [])

    four = lab.qsub("-ar", reservation, "-pe", "mpi", 4, "-q", "all.q@node2", "sleep", 600)
    expect_occupancy(site, reservation, [four], node2=4)
    lab.run("alice@master", "qdel", four)
    site.job(four, jobState="FAILED")

    # Enough other slots on the same hosts.
    lab.run("master", "qconf", "-mattr", "queue", "slots", "6", "short.q")
    outside = lab.qsub("-pe", "mpi", 12, "-q", "short.q", "sleep", 500)
    job = site.job(outside, jobState="RUNNING", reservationId=None, slots=12)
    assert dict(slots(job["allocatedMachines"])) == {node1: 6, node2: 6}
    wait_for(lambda: set(site.promql("drmon_machine_slots_used", "machine").values()) == {6})
    expect_occupancy(site, reservation, [])
    lab.run("alice@master", "qdel", outside)
    lab.run("alice@master", "qrdel", reservation)
    wait_for(lambda: site.wire.messages(f"/reservations/{reservation}")[-1] is None)


def test_a_subscriber_sees_each_state_and_every_end(site):
    lab, home = site.lab, Home(site.lab)
    # With the queues disabled, the job waits for as long as a poll needs.
    lab.run("master", "qmod", "-d", "*")
    plain = lab.qsub(home.work, "plain", 1, 0)
    wait_for(lambda: states(site, plain) == ["QUEUED"])
    lab.run("master", "qmod", "-e", "*")
    wait_for(lambda: states(site, plain) == ["QUEUED", "RUNNING"])
    home.release("plain")
    three = lab.qsub("-N", "three", "exit 3")
    instant = lab.qsub("true", where="bob@node1")
    wait_for(lambda: states(site, plain) == ["QUEUED", "RUNNING", "DONE"])

    wait_for(lambda: states(site, three)[-1:] == ["FAILED"])
    end = site.wire.messages(f"/jobs/alice/{three}/state")[-1]["job"]
    assert (end["exitStatus"], end["jobSubState"]) == (3, "NONZERO_EXIT")
    site.job(instant, jobState="DONE", jobOwner="bob", exitStatus=0)
    wait_for(lambda: site.promql("drmon_job_exit_status", "job_id").get((three,)) == 3)

    events = site.wire.messages("/state")
    assert [event["sequence"] for event in events] == list(range(1, len(events) + 1))


def test_every_message_fits_its_schema(site):
    reservation = reserve(site.lab)
    site.job(site.lab.qsub("-ar", reservation, "sleep", 2), jobState="DONE")
    rare = {"Retirement", "FindingsEvent"}
    assert validate_traffic(site.wire.raw()) - rare == set(TOPICS.values()) - rare
    for path, name in {"jobs": "JobInfo", "queues": "QueueInfo", "events": "JobEvent"}.items():
        items = site.get(path)["items"]
        assert items
        for item in items:
            validator(name).validate(item)
    site.lab.run("alice@master", "qrdel", reservation)
    for process in site.processes:
        assert "Traceback" not in process.output
        assert "invalid" not in process.output.replace('"invalid":[]', "")
