"""Jobs that ran before drmon was started, against condor_history."""

import contextlib
import json
from collections import Counter

from tests.harness.labs.htcondor import htcondor_lab
from tests.harness.labs.workload import Home
from tests.harness.processes import DRMON
from tests.harness.site import Site
from tests.harness.waiting import wait_for

SPIN = """#!/bin/bash
while read -ra f </proc/$$/stat && ((f[13] < 105)); do
    for ((i = 0; i < 9999; i++)); do :; done
done
sleep 2
"""


def run_jobs(lab, home):
    """Runs five jobs, of which one starts twice, and removes a sixth while it waits."""
    before, sleep = len(ads(lab)), ("/bin/sleep", "arguments = 2")
    lab.submit(home.path / "spin", "accounting_group = physics")
    twice = "request_cpus = 2", "on_exit_remove = NumJobStarts > 1"
    lab.submit(*sleep, "accounting_group = physics", *twice)
    lab.submit(*sleep, "accounting_group = biology", queue="queue 2")
    lab.submit(*sleep, "accounting_group = biology.cells", schedd="second@pool")
    lab.act("condor_rm", lab.submit(*sleep, "accounting_group = physics", "hold = true"))
    wait_for(lambda: len(ads(lab)) == before + 6, "the jobs to end", 120)


def ads(lab):
    files = (lab.folder / spool / "history" for spool in ("spool", "spool2"))
    texts = (lab.user("condor_history", "-file", f, "-json") for f in files if f.exists())
    return [ad for text in texts for ad in json.loads(text or "[]")]


def check_report(site, jobs):
    slot_time, cpu_time = Counter(), Counter()
    for ad in ads(site.lab):
        # drmon counts from the program's start, which can be a second after the shadow's.
        setup = ad.get("JobCurrentStartExecutingDate", 0) - ad.get("JobCurrentStartDate", 0)
        slot_time[ad["AcctGroup"]] += ad["CumulativeSlotTime"] - setup * ad["RequestCpus"]
        cpu_time[ad["AcctGroup"]] += ad["CumulativeRemoteUserCpu"] + ad["CumulativeRemoteSysCpu"]
    rows = site.get("report?by=account")["items"]
    assert {row["key"]: row["slotTime"] for row in rows} == slot_time
    assert {row["key"]: row["cpuTime"] or 0 for row in rows} == cpu_time
    assert cpu_time["physics"] and len(history(site)) == jobs
    return True


def history(site):
    return sorted(site.get_all("history"), key=lambda job: job["jobUid"])


def test_earlier_jobs_are_filled_in_and_imports_double_nothing(tmp_path):
    with htcondor_lab() as lab, contextlib.closing(Site(tmp_path, lab)) as site:
        home = Home(lab, "lab")
        home.script("spin", SPIN)
        run_jobs(lab, home)

        site.start_broker()
        wire = site.subscribe("drmon/v1/default/jobs/#")
        site.start_daemon()
        site.start_service("scheduler", "agent", "scheduler", "--interval", "0.5")
        wait_for(lambda: check_report(site, 6), "the backfill")
        assert not wire.raw()
        site.job("2.0@pool", jobState="DONE", attempt=2)
        site.job("4.0@pool", jobSubState="CANCELLED", attempt=None)
        # The pool is new, so its histories are whole.
        until = site.job("1.0@pool")["finishTime"] - 60
        wait_for(lambda: not site.get(f"report?since={until - 86400}&until={until}")["gaps"])

        watched = lab.submit("/bin/sleep", "arguments = 2", "accounting_group = biology")
        site.job(watched, jobState="DONE")
        wait_for(lambda: check_report(site, 7), "the watched job")
        before, saved = history(site), tmp_path / "saved"
        saved.write_text(lab.user("condor_history", "-long"))
        for source in ([], [saved], [lab.folder / "spool/history"]):
            flags = "--broker", site.broker_url, "--state-dir", tmp_path / "import"
            assert "0 added" in lab.run("pool", *DRMON, "import", "htcondor", *source, *flags)
            assert history(site) == before

        lab.run("pool", "condor_drain", "slot1@pool")
        wait_for(lambda: site.get("machines/pool")["drained"])
        assert site.get("machines/pool")["slots"] == 8
