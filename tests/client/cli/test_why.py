"""`drmon why`, the sessions' findings, and the top of `drmon job`, against a real daemon."""

import contextlib
import http.server
import json
import threading
import time
from urllib.parse import urlsplit

import pytest

from drmon import AsyncMonitoringSession, FindingKind, MonitoringSession, WaitTimeoutError
from drmon_schemas.reports import MachineChanged, TasksCancelled
from drmon_schemas.resources import MachineInfo
from tests.harness.arrays import remainder, task_end, task_runs
from tests.harness.client.commands import lines, output
from tests.harness.client.display import SLURM
from tests.harness.processes import DRMON, drmon
from tests.harness.reports import ended, running, task
from tests.harness.senders import Host, Scheduler
from tests.harness.site import Site
from tests.harness.waiting import wait_for

SETTINGS = """
[thresholds]
stall_time = 1
[advice]
NONZERO_EXIT = "Ask the help desk."
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with contextlib.closing(Site(tmp_path_factory.mktemp("why"))) as site:
        (settings := site.folder / "findings.toml").write_text(SETTINGS)
        site.start_broker()
        site.start_daemon("--findings-file", settings)
        site.scheduler = Scheduler(site)
        now = time.time()
        site.scheduler.send(
            ended("2001", 3, start=now - 9, finish=now),
            remainder("4-9", array="33", of="1-9"),
            task_end(1, 0, "34", "33", "1-9"),
            task_end(2, 5, "35", "33", "1-9"),
            task_runs(3, "36", "33", "1-9"),
            TasksCancelled(array_job_id="33", task_ids="9"),
            running("2002"),
        )
        site.scheduler.status(poll_ok=True, interval=3600, wording=SLURM)
        site.job("2002")
        wait_for(lambda: site.get("status")["wording"])
        yield site


def test_why_and_job_give_the_daemons_findings(cluster):
    found = cluster.get("jobs/2001/findings")
    (finding,) = found["findings"]
    assert json.loads(output(cluster, "why", 2001, "--json")) == found
    told = [
        f"NONZERO_EXIT: {finding['summary']}",
        f"Advice: {finding['advice']}",
        "Your site: Ask the help desk.",
    ]
    assert lines(cluster, "why", 2001)[:3] == told
    page = lines(cluster, "job", 2001)
    assert page[0] == "Job 2001 (work) of alice FAILED after 9s: exit 3."
    assert "in partition all.q" in page[1] and page[3:6] == told


async def test_the_sessions_take_a_task_by_either_name(cluster):
    found = MonitoringSession(cluster.url).get_findings("33_2")
    assert (found.job_id, found.findings[0].kind) == ("35", FindingKind.NONZERO_EXIT)
    session = AsyncMonitoringSession(cluster.url)
    assert await session.get_findings("33.2") == found
    assert (await session.wait_for_finding(2001, "nonzero exit", 0)).kind == "NONZERO_EXIT"
    assert await session.wait_for_finding(2001, ["STALLED", "SWAPPING"], 30) is None


def test_a_task_that_has_not_started_has_no_findings(cluster):
    assert output(cluster, "why", "33_4").startswith("Job 33_4 is waiting")
    assert output(cluster, "why", "33_9") == "Job 33_9 ended without running (cancelled).\n"


def test_a_wait_for_a_finding_is_of_the_job_that_was_named(cluster):
    session = MonitoringSession(cluster.url)
    assert session.wait_for_finding(33, "TASKS_FAILED", 0).array_task_ids == "2"
    with pytest.raises(WaitTimeoutError):
        session.wait_for_finding("33_4", "TASKS_FAILED", 0)
    assert session.wait_for_finding("33_9", "TASKS_FAILED", 30) is None
    with pytest.raises(ValueError, match="'STALED' is none of"):
        session.wait_for_finding(2002, "STALED")


def test_until_returns_when_the_kind_appears_or_the_job_ends(cluster):
    start, host = time.time() - 600, Host(cluster)
    stalls, swaps = (
        cluster.start("why", [*DRMON, "why", 2003, "--until", kinds, "--url", cluster.url])
        for kinds in ("memory-rising,stalled", "SWAPPING")
    )
    cluster.scheduler.send(running("2003", start, submission_time=start))
    cluster.job("2003")

    def has_returned():
        host.sample(task("2003", start=start, cpu=590, read_bytes=0, written_bytes=0), interval=5)
        return stalls.popen.poll() is not None

    wait_for(has_returned, "the stall")
    assert stalls.popen.returncode == 0 and "STALLED: " in stalls.output
    assert swaps.popen.poll() is None
    cluster.scheduler.send(ended("2003", start=start, finish=time.time(), submitted=start))
    assert swaps.popen.wait(40) == 3
    assert "Job 2003 ended without SWAPPING." in swaps.output


def test_a_running_array_points_to_its_tasks_that_have_findings(cluster):
    start, host = time.time() - 600, Host(cluster, "node2")
    facts = {"array_job_id": "50", "array_task_id": 2, "submission_time": start}
    cluster.scheduler.send(MachineChanged(MachineInfo(name="node2", slots=4)))
    cluster.scheduler.send(running("50", start, {"node2": 1}, **facts))

    def announced():
        quiet = task("50", on="node2", start=start, cpu=590, read_bytes=0, written_bytes=0)
        host.sample(quiet, interval=5)
        return cluster.get("jobs/50_2")["findingKinds"]

    wait_for(announced)
    for command in ("why", "job"):
        said = drmon(command, 50, "--url", cluster.url).stdout
        assert "STALLED in running task 50_2. `drmon why 50_2` has the details." in said
    # As an array's last task does, this one has the array's id.
    assert " 50_2" in drmon("machines", "--url", cluster.url).stdout


def test_an_array_is_one_row_whatever_picks_it(cluster):
    def ids(*args):
        return [line.split()[0] for line in lines(cluster, "jobs", "--all", *args)[1:]]

    (row,) = (line for line in lines(cluster, "jobs", "-s", "failed", "-a") if line[:2] == "33")
    assert row.startswith("33 work alice RUNNING ")
    assert row.endswith(" 9 tasks: 1 done, 1 failed, 1 running, 5 queued, 1 never started")
    assert ids("--tasks", "-s", "failed", "--partition", "all.q") == ["33_2", "2001"]
    assert ids("--array", 33) == ["33_3", "33", "33_2", "33_1"]


@pytest.fixture
def old_daemon(cluster):
    """Passes requests on to the daemon, but answers as 0.1.0 does to those that it lacks."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            status, body = cluster.fetch(self.path.replace("/findings", "/unknown"))
            if "fold=" in url.query:
                status, body = 400, '{"error": "Object contains unknown field `fold`"}'
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_an_older_daemon_is_named_and_still_shows_jobs(old_daemon):
    why = drmon("why", 2001, "--url", old_daemon)
    assert (why.returncode, why.stdout) == (1, "") and "too old to judge jobs" in why.stderr
    job = drmon("job", 2001, "--url", old_daemon)
    assert job.returncode == 0 and "FAILED after 9s" in job.stdout and "too old" in job.stderr
    assert "33_3" in drmon("jobs", "--url", old_daemon).stdout
