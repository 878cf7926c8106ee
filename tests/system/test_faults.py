"""Real jobs run while every service is killed and the network is cut; then all must add up.

`make faults` plays the long run. A seed fixes the faults, though not what each of them interrupts.
"""

import contextlib
import functools
import json
import math
import os
import re
import sqlite3
import time
from collections import Counter, defaultdict
from typing import NamedTuple

import pytest

from drmon_daemon.state.job_index import EVICT_AFTER
from drmon_daemon.state.recovery import WARM_UP
from tests.harness.daemon.scraping import scrape
from tests.harness.labs.gridengine import gridengine_lab
from tests.harness.labs.workload import Home
from tests.harness.site import Site
from tests.harness.system.faults import FaultInjector
from tests.harness.system.totals_monitor import TotalsMonitor
from tests.harness.waiting import wait_for


class Size(NamedTuple):
    #: Array tasks for each of the two users. Mosquitto replays about 1,000 topics to a subscriber.
    tasks: int
    longest_task: int
    #: How long the steady jobs run.
    duration: int
    longest_fault: int
    #: Faults go on until the last job has left, or for this long: restarts starve a busy machine.
    most_seconds: int


SIZE = {"short": Size(250, 3, 30, 4, 60), "long": Size(900, 12, 150, 15, 900)}[
    os.environ.get("FAULTS_RUN", "short")
]
SEED = int(os.environ.get("FAULTS_SEED", "1"))
NODES, USERS = ["node1", "node2"], ["alice", "bob"]
TOPICS = "drmon/v1/default"
#: The file to which each run of a task appends its id.
STARTS = "starts"

# Exit status 99 asks Grid Engine for a requeue.
TASK = """#!/bin/bash
echo "$JOB_ID.$SGE_TASK_ID" >>"$2"
for ((i = 0; i < SGE_TASK_ID % 10 * 1000; i++)); do :; done
sleep $((SGE_TASK_ID % ($1 + 1)))
((SGE_TASK_ID % 41 == 0 && RESTARTED == 0)) && exit 99
((SGE_TASK_ID % 37 == 0)) && kill -KILL $$
exit $((SGE_TASK_ID % 7 == 0 ? 3 : 0))
"""
# A job whose CPU time rises through all the faults.
STEADY = """#!/bin/bash
while ((SECONDS < $1)); do for ((i = 0; i < 4000; i++)); do :; done; sleep 0.5; done
"""
PARALLEL = """#!/bin/bash
for host in node1 node2; do /usr/bin/qrsh -inherit -nostdin $host "$@" & done
wait
"""


class Outcome(NamedTuple):
    site: Site
    #: qacct's entries by job id.
    accounts: dict
    jobs: list
    events: list
    heard: list
    monitor: TotalsMonitor


def submit(lab):
    """Return the ids of all the jobs."""
    home = Home(lab)
    task, steady = home.script("task", TASK), home.script("steady", STEADY)
    parallel = home.script("parallel", PARALLEL)
    lab.run("master", "qconf", "-mattr", "queue", "slots", "40", "all.q")
    ids = [lab.qsub("-q", f"all.q@{node}", steady, SIZE.duration) for node in NODES]
    ids += [lab.qsub("-q", "all.q", "-pe", "rr", 4, parallel, steady, SIZE.duration // 2)]
    wait_for(lambda: lab.run("master", "qstat", "-u", "*", "-s", "r").count("all.q@") == len(ids))
    (starts := home.path / STARTS).touch()
    starts.chmod(0o666)
    for user in USERS:
        flags = ["-q", "all.q", "-shell", "no", "-r", "y", "-t", f"1-{SIZE.tasks}"]
        array = lab.qsub(*flags, task, SIZE.longest_task, starts, where=f"{user}@master")
        ids += [f"{array}.{n}" for n in range(1, SIZE.tasks + 1)]
    return ids


def drained(lab):
    """qstat is asked only when the spools are empty, since asking costs as much as a job."""
    running = any(lab.folder.glob("spool/execd/*/active_jobs/*"))
    return not running and not lab.run("master", "qstat", "-u", "*")


def drain(lab):
    """Wait for the last job. Return the tasks that had to be deleted by force.

    Across a cut, the qmaster can go on showing a requeued task that no execd has.
    """
    stranded, active = set(), time.monotonic()

    def empty():
        nonlocal active
        if any(lab.folder.glob("spool/execd/*/active_jobs/*")):
            active = time.monotonic()
        elif time.monotonic() - active > 20:
            listing = lab.run("master", "qstat", "-u", "*", "-s", "r")
            for number, task in re.findall(r"^ *(\d+) .* R[rt] .* (\d+) *$", listing, re.M):
                stranded.add(f"{number}.{task}")
                lab.run("master", "qdel", "-f", f"{number}.{task}")
        return drained(lab)

    wait_for(empty, "the last job", 300)
    return stranded


def lost_an_attempt(entries):
    """Across a cut, Grid Engine itself can lose an attempt, and account no usage for it."""
    return any(entry["failed"] not in ("0", "25", "100") for entry in entries)


def qacct(lab):
    accounts = defaultdict(list)
    for block in re.split(r"^=+\n", lab.run("master", "qacct", "-j", "*"), flags=re.M)[1:]:
        entry = dict(re.findall(r"^(\w+) +(.*?) *(?: : .*)?$", block, re.M))
        entry["failed"], entry["exit_status"] = (
            entry[k].split()[0] for k in ("failed", "exit_status")
        )
        # A requeue overwrites qsub_time for the whole array.
        del entry["qsub_time"]
        suffix = "" if entry["taskid"] == "undefined" else f".{entry['taskid']}"
        # An execd that gets no answer reports an end again, and the qmaster may account it again.
        if entry not in (entries := accounts[entry["jobnumber"] + suffix]):
            entries.append(entry)
    return accounts


def with_arrays(job_ids):
    """An array ends too, under its own id."""
    return {*job_ids, *(job_id.partition(".")[0] for job_id in job_ids)}


def backlog(site, agent):
    (path,) = (site.folder / agent).glob("*-outbox.sqlite")
    with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as outbox:
        return outbox.execute("SELECT count(*) FROM records").fetchone()[0]


@pytest.fixture(scope="module")
def after(tmp_path_factory):
    with (
        gridengine_lab(nodes=len(NODES)) as lab,
        contextlib.closing(Site(tmp_path_factory.mktemp("faults"), lab)) as site,
    ):
        injector = FaultInjector(site, NODES)
        wire = site.subscribe(f"{TOPICS}/jobs/+/+/state")

        def all_heard():
            machines = site.get("machines")["items"]
            sound = [m for m in machines if m["hasAgent"] and m["knownToScheduler"]]
            return [m["name"] for m in sound if not m["stale"]] == NODES

        def settled():
            assert all(process.popen.poll() is None for process in injector.services.values())
            assert not site.get("jobs?endedWithin=0&tasks=false&limit=3")["items"]
            assert not any(backlog(site, agent) for agent in injector.agents)
            return all_heard() and scrape(site)["drmon_events_unpublished"] == 0

        wait_for(all_heard)
        with TotalsMonitor(site) as monitor:
            ids = submit(lab)
            began = time.monotonic()
            with injector.injecting(SEED, SIZE.longest_fault):
                end = began + SIZE.most_seconds
                wait_for(lambda: time.monotonic() > end or drained(lab), timeout=math.inf)
            faults_ended = time.monotonic()
            stranded = drain(lab)
            assert injector.fault_counts.keys() == set(injector.targets)
            wait_for(settled, timeout=60)
        accounts = qacct(lab)
        assert accounts.keys() == set(ids)
        for job_id in stranded:
            accounts[job_id][-1]["failed"] = "stranded"
        # An execd can also start a task whose dispatch the qmaster has taken back.
        for job_id, runs in Counter((Home(lab).path / STARTS).read_text().split()).items():
            if runs > len(accounts[job_id]):
                accounts[job_id][0]["failed"] = "unaccounted"
        jobs, events = site.get_all("jobs"), site.get_all("events")
        heard = [event for event in wire.messages("/state") if event]
        summary = {
            "seed": SEED,
            "faults": injector.fault_counts,
            "jobs": len(ids),
            "events": len(events),
            "heard live": len({event["sequence"] for event in heard}),
            "rises seen": monitor.rises,
            "attempts lost by Grid Engine": sum(map(lost_an_attempt, accounts.values())),
            "seconds of faults": round(faults_ended - began),
            "seconds to settle": round(time.monotonic() - faults_ended),
        }
        print(json.dumps(summary))
        yield Outcome(site, accounts, jobs, events, heard, monitor)


def test_no_job_is_lost_or_doubled(after):
    assert len(after.accounts) >= 500
    assert Counter(job["jobId"] for job in after.jobs) == Counter(after.accounts.keys())


def test_each_job_ended_as_the_accounting_says(after):
    wrong = []
    for job in after.jobs:
        entries = after.accounts[job["jobId"]]
        # A parallel job's master is accounted last, and its slaves are no attempts.
        last, attempts = entries[-1], 1 if entries[-1]["granted_pe"] != "NONE" else len(entries)
        status = int(last["exit_status"])
        expected = {
            "jobState": "DONE" if (last["failed"], status) == ("0", 0) else "FAILED",
            "exitStatus": status if status < 128 else None,
            "terminatingSignal": "SIGKILL" if status == 137 else None,
            "jobOwner": last["owner"],
            "attempt": attempts,
            "stale": False,
            "partial": False,
        }
        if lost_an_attempt(entries):
            expected = {key: expected[key] for key in ("jobState", "jobOwner", "stale")}
        if {key: job[key] for key in expected} != expected:
            wrong.append((job, entries))
    assert not wrong, str(wrong[0])
    assert {job["jobSubState"] for job in after.jobs} >= {None, "NONZERO_EXIT", "SIGNALLED"}
    assert sum(map(lost_an_attempt, after.accounts.values())) < len(after.jobs) / 20
    assert {job["attempt"] for job in after.jobs} >= {1, 2}


def test_each_array_is_whole_and_no_task_that_ran_is_called_cancelled(after):
    for number in with_arrays(after.accounts) - after.accounts.keys():
        array = after.site.job(number)["array"]
        states = Counter(job["jobState"] for job in after.jobs if job["arrayJobId"] == number)
        assert (array["ended"], array["size"], array["neverStartedCount"]) == (True, SIZE.tasks, 0)
        assert array["counts"] == states


def test_each_total_is_the_accounted_one(after):
    by_owner, wrong = Counter(), []
    for job in after.jobs:
        entries = after.accounts[job["jobId"]]
        accounted = sum(float(entry["cpu"].rstrip("s")) for entry in entries)
        by_owner[job["jobOwner"]] += job["cpuTime"] or 0
        if lost_an_attempt(entries):
            continue
        # qacct rounds to a millisecond, and a host agent counts in ticks of ten.
        low, high = accounted - 0.001 * len(entries), accounted * 1.05 + 0.03 * len(entries)
        if not low <= job["cpuTime"] <= high or len(job["tasks"]) != len(entries):
            wrong.append((job, entries))
    assert not wrong, str(wrong[0])

    def shown(series):
        return [value for name, value in scrape(after.site).items() if name == series]

    for owner, total in by_owner.items():
        series = f'drmon_owner_cpu_seconds_total{{owner="{owner}",queue="all.q"}}'
        # After a crash the series is withheld for a while, if a task ended with no record.
        found = wait_for(functools.partial(shown, series), series, WARM_UP + 40)
        assert found == [pytest.approx(total)]


def test_no_total_fell(after):
    falls, rises = after.monitor.falls, after.monitor.rises
    assert not falls, "\n".join(map(str, falls))
    assert rises > 10
    totals = defaultdict(list)
    for event in after.events:
        if event["job"]["cpuTime"] is not None:
            totals[event["job"]["jobUid"]].append(event["job"]["cpuTime"])
    assert [series for series in totals.values() if series != sorted(series)] == []


def test_events_have_no_gap_and_tell_each_end_once(after):
    events = after.events
    assert [event["sequence"] for event in events] == list(range(1, len(events) + 1))
    states, ends = {}, Counter()
    for event in events:
        job = event["job"]
        assert event["previousState"] == states.get(job["jobUid"]), event
        states[job["jobUid"]] = job["jobState"]
        if event["event"] == "NEW_STATE" and job["jobState"] in ("DONE", "FAILED", "UNDETERMINED"):
            ends[job["jobId"]] += 1
    assert ends == Counter(with_arrays(after.accounts))


def test_what_a_subscriber_heard_is_what_can_be_read_back(after):
    assert after.heard
    assert [event for event in after.heard if event != after.events[event["sequence"] - 1]] == []


def test_the_retained_topics_equal_the_store(after):
    site = after.site

    def retained(pattern):
        subscriber = site.subscribe(f"{TOPICS}/{pattern}")
        subscriber.process.kill()
        return {topic: json.loads(text) for topic, text in subscriber.raw() if text}

    def equal():
        latest = {
            f"{TOPICS}/jobs/{e['job']['jobOwner']}/{e['job']['jobId']}/state": e
            for e in site.get_all("events")
        }
        found = {t: e for user in USERS for t, e in retained(f"jobs/{user}/+/state").items()}
        assert [topic for topic, event in found.items() if event != latest.get(topic)] == []
        kept = {job["jobId"] for job in site.get_all(f"jobs?endedWithin={EVICT_AFTER - 30}")}
        assert (
            kept
            <= {event["job"]["jobId"] for event in found.values()}
            <= with_arrays(after.accounts)
        )
        passing = dict.fromkeys(("load", "memoryUsed", "strays", "updateTime", "drmsSpecific"))
        machines = {m["name"]: m | passing for m in retained("machines/#").values()}
        assert machines == {m["name"]: m | passing for m in site.get("machines")["items"]}
        return [status["online"] for status in retained("+/+/status").values()] == [True] * 3

    wait_for(equal, timeout=15)
    (status,) = retained("daemon/status").values()
    assert (status["online"], status["storeId"]) == (True, after.events[0]["storeId"])


def test_no_service_lost_a_record_or_crashed(after):
    logs = "".join(process.output for process in after.site.processes)
    trouble = re.compile("Traceback|were lost|invalid|two agents|ERROR|Error: ")
    assert [line for line in logs.splitlines() if trouble.search(line)] == []
