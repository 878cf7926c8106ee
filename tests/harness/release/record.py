"""Runs jobs on a lab, and keeps what the services store and send. See tests/release/README.md."""

import contextlib
import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

from drmon_daemon.ingest.intake import subscriptions
from drmon_schemas.topics import Topics
from tests.harness.drivers import GridEngine, Slurm
from tests.harness.labs.gridengine import gridengine_lab
from tests.harness.labs.slurm import slurm_lab
from tests.harness.labs.workload import Home
from tests.harness.processes import DRMON, drmon
from tests.harness.site import Site
from tests.harness.waiting import wait_for

#: Long enough for a job to be given an efficiency and advice.
RUN_TIME = 70


def submit_jobs(batch, home):
    """Returns the jobs' ids by name."""
    lab, work, slurm = batch.lab, home.work, isinstance(batch, Slurm)

    def script(name, text):
        return home.script(name, f"#!/bin/bash\ncd {home.path}\n{text}\n")

    def array(name, tasks, at_once, text):
        path = script(name, f"task=${{SLURM_ARRAY_TASK_ID:-$SGE_TASK_ID}}\n{text}")
        if slurm:
            return lab.sbatch("-t", 10, "-a", f"{tasks}%{at_once}", path)
        return lab.qsub("-q", "all.q", "-t", tasks, "-tc", at_once, path)

    def parallel(name):
        slaves = f"{batch.start_on('node2')} bash -c 'cd {home.path}; {work} {name}2 40000 20' &"
        text = f"{slaves}\n{work} {name} 20000 5\nwait"
        # Slurm spreads a job only if it must.
        return batch.submit(script(name, text), slots=9 if slurm else 6, reservation=reservation)

    reservation = batch.reserve_four_and_eight()
    ids = {"parallel": parallel("parallel"), "held": batch.submit(script("held", ""), held=True)}
    for name in ("done", "requeued", "late"):
        ids[name] = batch.submit(script(name, f"{work} {name} 100000 15"), reservation=reservation)
    ids["failed"] = batch.submit(script("failed", "sleep 4; exit 3"))
    ids["array"] = array("array", "1-6", 6, "sleep 11; ((task != 2))")
    if slurm:
        ids["killed"] = lab.sbatch("--mem=30", script("killed", f"sleep 4; exec {work} k 0 60"))
    else:
        ids["killed"] = lab.qsub("-q", "all.q", "-l", "h_rt=5", script("killed", "sleep 60"))
    ids["cancelled"] = batch.submit(script("cancelled", ""), held=True)
    ids["sweep"] = array("sweep", "1-5", 1, f"{work} sweep$task 1000 1")
    return ids, lambda: parallel("wide")


def end_a_reservation(batch, site):
    def listed(count):
        wait_for(lambda: len(site.get("reservations")["items"]) == count, "reservations")

    if isinstance(batch, Slurm):
        new = ("Users=lab", "StartTime=now+3600", "Duration=5", "Nodes=node1", "Flags=overlap")
        batch.lab.run("master", "scontrol", "create", "reservation", "ReservationName=later", *new)
        listed(2)
        batch.lab.run("master", "scontrol", "delete", "ReservationName=later")
    else:
        granted = batch.lab.run("alice@master", "qrsub", "-d", "300", "-q", "short.q")
        listed(2)
        batch.lab.run("alice@master", "qrdel", granted.split()[3])
    listed(1)


def record(batch, site, out):
    site.start_broker()
    filters = [part for topic in subscriptions(Topics("default")) for part in ("-t", topic)]
    wire = site.start("wire", [*site._mqtt("mosquitto_sub"), "-F", "%U %t %p", *filters])
    daemon = site.start_daemon()
    agents = [
        site.start_service(node, "agent", "host", "--interval", "4", where=node)
        for node in ("node1", "node2")
    ]
    agents.append(site.start_service("scheduler", "agent", "scheduler", "--interval", "2"))
    wait_for(lambda: [m["hasAgent"] for m in site.get("machines")["items"]].count(True) == 2)
    wait_for(lambda: site.get("queues")["items"])

    home = Home(batch.lab, batch.user)
    ids, submit_wide = submit_jobs(batch, home)
    local = [*DRMON, "run", "--state-dir", site.folder / "node1", "--", "sleep"]
    for seconds in (5, 600):
        site.start("run", [*local, seconds], "node1", cwd="/")
    site.job(ids["done"], jobState="RUNNING")
    enough = time.monotonic() + RUN_TIME
    site.job(ids["held"], jobState="QUEUED_HELD")
    batch.set_minutes(ids["held"], 7)
    batch.cancel(ids["cancelled"])
    home.self_measured("requeued")
    wait_for(lambda: site.job(ids["requeued"])["cpuTime"])
    batch.requeue_held(ids["requeued"])
    site.job(ids["requeued"], jobState="REQUEUED_HELD")
    batch.release(ids["requeued"])
    site.job(ids["requeued"], jobState="RUNNING", attempt=2)
    site.job(ids["late"], 90, jobState="RUNNING")
    batch.suspend(ids["late"])
    site.job(ids["late"], jobState="SUSPENDED")
    end_a_reservation(batch, site)
    batch.resume(ids["late"])
    time.sleep(max(0, enough - time.monotonic()))
    for name in ("done", "parallel2", "parallel", "sweep1"):
        home.release(name)
    for name in ("done", "parallel"):
        site.job(ids[name], jobState="DONE")
    ids["wide"] = submit_wide()
    home.self_measured("wide2")
    time.sleep(10)

    backup = drmon("backup", "--state-dir", site.folder / "daemon", out / "backup.sqlite")
    assert backup.returncode == 0, backup.stderr
    assert daemon.stop() == 0
    (out / "messages.txt").write_text(wire.output)
    shutil.copy(site.folder / "daemon/store.sqlite", out)

    # With the daemon stopped, these jobs' records stay in the outboxes.
    for name in ("late", "wide2", "sweep2"):
        home.release(name)
    batch.cancel(ids["held"])
    time.sleep(14)
    for agent in agents:
        assert agent.stop() == 0
    for name in ("node1", "node2", "scheduler"):
        (outbox,) = (site.folder / name).glob("*-outbox.sqlite")
        shutil.copy(outbox, out / f"{name}-outbox.sqlite")
    print(json.dumps(ids))


def main(system, out):
    out.mkdir(parents=True)
    # Grid Engine's third node has no agent.
    kind = Slurm if system == "slurm" else GridEngine
    lab = slurm_lab(database=True) if system == "slurm" else gridengine_lab(nodes=3)
    with (
        lab as lab,
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Site(Path(folder), lab)) as site,
    ):
        record(kind(lab), site, out)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]).absolute())
