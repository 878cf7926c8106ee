"""One fault at a time on a compute node, under a real job."""

import contextlib
import os
import shutil
import time

import pytest

from drmon_agents.delivery.outbox import Outbox
from drmon_bus.config.settings import AgentSettings
from drmon_bus.mqtt.connection import CUT_TIMEOUT
from tests.harness.daemon.scraping import scrape
from tests.harness.labs.gridengine import gridengine_lab
from tests.harness.labs.workload import Home
from tests.harness.site import Site
from tests.harness.system.clocks import Clock
from tests.harness.system.faults import cut, mend
from tests.harness.waiting import wait_for

MIB, HOUR = 2**20, 3600
#: The number of ends in a day that, by docs/admin/sizing.md, an outbox of the default size holds.
BUSY_DAY = {"hosts/node1": 128 * 24 * 60, "schedulers/master": 25_000}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with (
        gridengine_lab(nodes=1) as lab,
        contextlib.closing(Site(tmp_path_factory.mktemp("site"), lab)) as site,
    ):
        site.start_broker()
        site.wire, site.home = site.subscribe("drmon/#"), Home(lab)
        site.start_service("scheduler", "agent", "scheduler", "--interval", "0.5")
        site.daemon = site.start_daemon()
        yield site


@pytest.fixture
def start_agent(site):
    started = []

    def start(**options):
        before = len(samples(site))
        # Grid Engine's gethostname hangs under libfaketime.
        flags = ["--interval", "0.3", "--name", "node1"]
        started.append(
            site.start_service("node1", "agent", "host", *flags, where="node1", **options)
        )
        wait_for(lambda: "connected" in started[-1].output and samples(site)[before + 1 :])
        return started[-1]

    yield start
    for agent in started:
        agent.kill()


def samples(site):
    return site.wire.messages("/hosts/node1/usage")


def measured(site, job_id, cpu):
    """The job, once the host agent has seen that much of it."""

    def seen():
        job = site.get(f"jobs/{job_id}")
        (task,) = job["tasks"] or [None]
        return task and task["source"] == "proc" and task["cpuTime"] > cpu - 0.05 and job

    return wait_for(seen, "the host agent's figures")


def run_idle(site, name):
    job_id = site.lab.qsub("-q", "all.q", site.home.work, name, 100000, 0)
    return measured(site, job_id, site.home.self_measured(name))


def finish(site, job_id, name):
    """Let the job end, and check it against the accounting and the true clock."""
    released = time.time()
    site.home.release(name)
    cpu = site.lab.qacct_cpu(job_id, 1)
    wait_for(lambda: records_of(site, "hosts/node1", job_id), "the host's record")
    job = site.job(job_id, jobState="DONE", attempt=1, partial=False, stale=False)
    (task,) = job["tasks"]
    assert job["cpuTime"] == pytest.approx(cpu, abs=0.05)
    assert not [n for name, n in scrape(site).items() if "records_lost" in name and n]
    return task, released


def records_of(site, sender, job_id):
    batches = site.wire.messages(f"/default/{sender}/records")
    numbered = {
        (batch["stream"], number): record
        for batch in batches
        for number, record in enumerate(batch["records"], batch["first"])
    }
    return [
        record
        for record in numbered.values()
        if (record.get("job") or record.get("task") or record).get("jobId") == job_id
    ]


def test_a_killed_agent_keeps_the_totals_and_peaks_of_running_jobs(site, start_agent):
    agent, home = start_agent(), site.home
    text = f"#!/bin/bash\n{home.work} big 200000 60\n{home.work} small 0 0\n"
    job_id = site.lab.qsub("-q", "all.q", home.script("shrinking", text))
    cpu = home.self_measured("big")
    wait_for(lambda: measured(site, job_id, cpu)["memory"] > 60 * MIB)
    home.release("big")
    wait_for(lambda: measured(site, job_id, cpu)["memory"] < 20 * MIB)
    before = measured(site, job_id, cpu)

    agent.kill()
    site.job(job_id, jobState="RUNNING", stale=True)
    start_agent()
    # The daemon keeps the largest figure that it has had, so the agent's sample is checked too.
    (own,) = samples(site)[-1]["tasks"]
    assert own["cpuTime"] == pytest.approx(before["cpuTime"], abs=0.05)
    assert own["peakMemory"] >= before["peakMemory"] / 1.1 > own["memory"]
    assert site.job(job_id, stale=False)["peakMemory"] == before["peakMemory"]
    finish(site, job_id, "small")


def test_a_node_whose_state_is_wiped_is_heard_and_doubles_nothing(site, start_agent):
    agent = start_agent()
    finish(site, run_idle(site, "first")["jobId"], "first")
    job_id, stream = run_idle(site, "wiped")["jobId"], samples(site)[-1]["stream"]
    agent.kill()
    shutil.rmtree(site.folder / "node1")
    start_agent()
    assert samples(site)[-1]["stream"] != stream
    site.job(job_id, jobState="RUNNING", stale=False)
    finish(site, job_id, "wiped")
    # The agent's record numbers start again, and must not be taken for repeats.
    stream = samples(site)[-1]["stream"]
    wait_for(lambda: site.wire.messages("/receipts/hosts/node1")[-1]["stream"] == stream)
    assert site.wire.messages("/receipts/hosts/node1")[-1]["through"] == 1


@pytest.mark.parametrize(
    ("offset", "step", "spool"),
    [(HOUR, HOUR, HOUR), (HOUR, HOUR, 0), (-HOUR, -HOUR, 0), (0, HOUR, 0), (0, -HOUR, 0)],
    ids=["ahead", "ahead of a file server", "behind a file server", "forward", "back"],
)
def test_a_nodes_clock_is_off_or_steps(site, start_agent, tmp_path, offset, step, spool):
    clock, name, submitted = Clock(tmp_path / "clock", offset), tmp_path.name, time.time()
    job_id = site.lab.qsub("-q", "all.q", site.home.work, name, 100000, 0)
    cpu = site.home.self_measured(name)
    dated = site.lab.folder / f"spool/execd/node1/active_jobs/{job_id}.1/addgrpid"
    os.utime(dated, (dated.stat().st_mtime + spool,) * 2)
    start_agent(env=clock.environment)
    measured(site, job_id, cpu)
    clock.set(step)
    wait_for(lambda: abs(samples(site)[-1]["time"] - time.time() - step) < 60, "the wrong time")
    site.job(job_id, jobState="RUNNING", stale=False)
    task, released = finish(site, job_id, name)
    assert submitted - 2 < task["startTime"] < released + 2
    assert released - 2 < task["finishTime"] < time.time() + 2


def test_a_cut_is_noticed_and_what_happened_meanwhile_arrives(site, start_agent):
    agent = start_agent()
    job_id = run_idle(site, "cut")["jobId"]
    cut(site.lab, "node1")
    try:
        # No record waits for an answer, so only the samples can show the cut.
        wait_for(lambda: "waiting for the broker" in agent.output, timeout=CUT_TIMEOUT + 8)
        # The job is stale only until the scheduler's figures stand in.
        wait_for(lambda: not site.get("machines/node1")["hasAgent"])
        site.job(job_id, jobState="RUNNING")
    finally:
        mend(site.lab, "node1")
    wait_for(lambda: site.job(job_id, stale=False)["tasks"][0]["source"] == "proc", timeout=15)
    finish(site, job_id, "cut")


def test_the_daemons_clock_steps(site, start_agent, tmp_path):
    clock = Clock(tmp_path / "clock")
    site.daemon.stop()
    listen = ["--listen", f"127.0.0.1:{site.http_port}"]
    site.daemon = site.start_service("daemon", "daemon", *listen, env=clock.environment)
    start_agent()
    try:
        for step in (HOUR, -HOUR):
            job_id = run_idle(site, f"daemon{step}")["jobId"]
            clock.set(step)
            wait_for(lambda j=job_id, s=step: abs(site.job(j)["updateTime"] - time.time() - s) < 60)
            site.job(job_id, jobState="RUNNING", stale=False)
            finish(site, job_id, f"daemon{step}")
    finally:
        clock.set(0)


def test_an_outbox_holds_a_busy_day(site, start_agent, tmp_path):
    """One real job's records, from its wait to its end, stand for each job of the day."""
    start_agent()
    flags = ["-h", "-q", "all.q", "-l", "h_rt=3600,h_vmem=2G", "-N", "simulation_of_the_day"]
    job_id = site.lab.qsub(*flags, site.home.work, "day", 0, 0)
    site.job(job_id, jobState="QUEUED_HELD")
    site.lab.run("alice@master", "qrls", job_id)
    site.job(job_id, jobState="RUNNING", jobSubState=None)
    measured(site, job_id, 0)
    finish(site, job_id, "day")
    for sender, day in BUSY_DAY.items():
        # A tenth of the day, in a tenth of the room.
        ends, room = day // 10, AgentSettings().outbox_size * MIB // 10
        records, path = records_of(site, sender, job_id), tmp_path / sender.replace("/", "-")
        with contextlib.closing(Outbox(path, room)) as outbox:
            for _ in range(ends // 1000):
                outbox.add(records * 1000)
            outbox.add(records * (ends % 1000))
            assert (outbox.backlog, outbox.batch(0).dropped) == (len(records) * ends, 0)
        size = path.stat().st_size / ends
        print(f"{sender}: {len(records)} records, {size:.0f} B; {size * day / MIB:.0f} MiB a day")
