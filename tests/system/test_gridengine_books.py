"""Jobs that ran before drmon was started, against qacct."""

import contextlib
import gzip
import re
from collections import Counter

import pytest

from tests.harness.labs.gridengine import gridengine_lab
from tests.harness.labs.workload import Home
from tests.harness.processes import DRMON
from tests.harness.site import Site
from tests.harness.waiting import wait_for

WORK = "for ((i = 0; i < 40000; i++)); do :; done; sleep 1"
SCRIPTS = {
    "serial": WORK,
    "again": f"{WORK}; ((RESTARTED)) || exit 99",
    "parallel": 'for h in node1 node2; do /usr/bin/qrsh -inherit $h "$(dirname $0)/serial" & done\n'
    "wait",
}


def run_jobs(lab, home):
    """Runs six jobs, and waits for their seven attempts and two slave tasks in the file."""
    before = len(records(lab))
    lab.qsub("-A", "physics", "-P", "red", home.path / "serial")
    lab.qsub("-A", "physics", "-P", "blue", "-r", "y", home.path / "again")
    lab.qsub("-A", "biology", "-P", "red", "-t", "1-5:2", home.path / "serial", where="bob@master")
    lab.qsub("-A", "biology", "-pe", "rr", "4", home.path / "parallel")
    wait_for(lambda: len(records(lab)) == before + 9, "the jobs' lines", 90)


def records(lab):
    blocks = re.split(r"(?m)^(?=qname )", lab.run("master", "qacct", "-j", check=False))[1:]
    return [dict(re.findall(r"^(\w+) +(\S+)", block, re.M)) for block in blocks]


def by_qacct(lab, field):
    """Slot time and CPU time. A parallel job's master ends last, and so has its last record."""
    slot_time, cpu_time, masters = Counter(), Counter(), {}
    for place, record in enumerate(records(lab)):
        key = None if record[field] == "NONE" else record[field]
        cpu_time[key] += float(record["cpu"].removesuffix("s"))
        masters[place if record["granted_pe"] == "NONE" else record["jobnumber"]] = key, record
    for key, record in masters.values():
        slot_time[key] += int(record["slots"]) * float(record["ru_wallclock"].removesuffix("s"))
    return slot_time, cpu_time


def check_report(site, jobs, cpu_error):
    for field in ("account", "project"):
        report = site.get(f"report?by={field}")
        slot_time, cpu_time = by_qacct(site.lab, field)
        assert report["total"]["jobs"] == jobs
        assert {row["key"]: row["slotTime"] for row in report["items"]} == slot_time
        found = {row["key"]: row["cpuTime"] for row in report["items"]}
        assert found == pytest.approx(cpu_time, abs=cpu_error)
    return True


def history(site):
    return sorted(site.get_all("history"), key=lambda job: job["jobUid"])


def test_earlier_jobs_are_filled_in_and_imports_double_nothing(tmp_path):
    with gridengine_lab(nodes=2) as lab, contextlib.closing(Site(tmp_path, lab)) as site:
        home = Home(lab)
        for name, text in SCRIPTS.items():
            home.script(name, f"#!/bin/bash\n{text}\n")
        for name in ("red", "blue"):
            path = lab.folder / "run/project"
            path.write_text(f"name {name}\noticket 0\nfshare 0\nacl NONE\nxacl NONE\n")
            lab.run("master", "qconf", "-Aprj", path)
        run_jobs(lab, home)

        site.start_broker()
        wire = site.subscribe("drmon/v1/default/jobs/#")
        site.start_daemon()
        for node in ("node1", "node2"):
            site.start_service(node, "agent", "host", "--interval", "0.5", where=node)
        site.start_service("scheduler", "agent", "scheduler", "--interval", "0.5")
        # qacct rounds each record to a millisecond.
        wait_for(lambda: check_report(site, 6, 0.005), "the backfill")
        assert not wire.raw()
        site.job(2, jobState="DONE", attempt=2)
        assert site.job(3)["array"]["ended"]
        assert [m["machineName"] for m in site.job(4, slots=4)["allocatedMachines"]] in (
            ["node1", "node2"],
            ["node2", "node1"],
        )
        # The cell is new, so its books are whole.
        until = site.job(1)["finishTime"] - 60
        wait_for(lambda: not site.get(f"report?since={until - 86400}&until={until}")["gaps"])

        run_jobs(lab, home)
        # A host agent can measure a little that the kernel gave to no parent.
        wait_for(lambda: check_report(site, 12, 0.2), "the watched jobs")
        wait_for(lambda: len(history(site)) == 12 and site.job(7)["array"]["ended"])
        before, events = history(site), len(wire.raw())
        saved = tmp_path / "accounting.gz"
        saved.write_bytes(
            gzip.compress((lab.folder / "root/default/common/accounting").read_bytes())
        )
        for source in ([], [saved]):
            flags = "--broker", site.broker_url, "--state-dir", tmp_path / "import"
            shown = lab.run("master", *DRMON, "import", "gridengine", *source, *flags)
            assert "0 added" in shown
            assert history(site) == before
        assert len(wire.raw()) == events

        lab.run("master", "qmod", "-d", "*@node1")
        wait_for(lambda: site.get("machines/node1")["drained"])
        keys = "slots", "configuredSlots", "available", "drained"
        shown = [[machine[key] for key in keys] for machine in site.get("machines")["items"]]
        assert shown == [[0, 10, False, True], [10, None, True, False]]

        # A qmaster that hears of an execd's orderly end marks its queues at once.
        lab.run("master", "qconf", "-ke", "node1")
        wait_for(lambda: not site.get("machines/node1")["drained"])
        assert [site.get("machines/node1")[key] for key in keys] == [0, 10, False, False]
