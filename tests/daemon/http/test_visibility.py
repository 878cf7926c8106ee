"""What users of the daemon's machine see, with no token set. Debian's own accounts play them."""

import contextlib
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from drmon_daemon.http.auth import MAX_TOKENS, ApiError, TokenStore, Viewer
from drmon_daemon.http.visibility import Visibility
from drmon_schemas.enums import Private
from drmon_schemas.jobs import JobTemplate
from drmon_schemas.reports import MachineChanged, QueueChanged, ReservationChanged
from drmon_schemas.resources import MachineInfo, QueueInfo, ReservationInfo
from tests.harness.callers import Caller
from tests.harness.daemon.bench import Bench
from tests.harness.processes import DRMON, clean_environment, drmon
from tests.harness.reports import running, task, waiting
from tests.harness.senders import Host, Scheduler
from tests.harness.site import Site
from tests.harness.users import as_user, need_root
from tests.harness.waiting import wait_for

USER, OTHER, LEADER, ADMIN = "nobody", "daemon", "bin", "games"
LOCAL, METRICS_TOKEN = "local-1@node1", "0123456789abcdef"
EVERY_JOB = ["1", "2", "3", "4", LOCAL]
WITH_JOBS = ["jobs", "jobtable", "events", "events?after=0&limit=1000", f"jobs/{LOCAL}"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    need_root()
    with contextlib.closing(Site(tmp_path_factory.mktemp("visibility"))) as site:
        (site.folder / "token").write_text(METRICS_TOKEN)
        site.start_broker()
        daemon = site.start_daemon(
            *("--admins", ADMIN, "--leaders", f"physics={LEADER},apollo={LEADER}"),
            *("--metrics-token-file", site.folder / "token"),
        )
        site.scheduler = Scheduler(site)
        site.scheduler.send(
            MachineChanged(MachineInfo(name="node1", slots=8, queues=["all.q"])),
            QueueChanged(QueueInfo(name="all.q")),
            running("1", job_owner=USER),
            running(
                "2", job_owner=OTHER, job_name="hush", current=JobTemplate(accounting_id="bio")
            ),
            running("3", job_owner=OTHER, current=JobTemplate(accounting_id="physics")),
            running("4", job_owner=OTHER, current=JobTemplate(project="apollo")),
        )
        asked = JobTemplate(remote_command="login", args=["--password=hunter2"])
        Host(site).send(running(LOCAL, job_owner=OTHER, current=asked))
        site.job("4")
        site.job(LOCAL)
        yield site
        assert "Traceback" not in daemon.output


def hide(site, private):
    """Returns once the daemon has taken the poll."""
    polled = site.get("status")["schedulers"][0]["lastSuccess"]
    site.scheduler.private = private
    site.scheduler.send()
    wait_for(lambda: site.get("status")["schedulers"][0]["lastSuccess"] != polled)


def anonymous(site):
    return Caller(site, "root", X_Forwarded_For="192.0.2.1")


def test_where_the_scheduler_hides_nothing_only_local_arguments_are_kept(cluster):
    hide(cluster, [])
    for caller in (Caller(cluster, USER), anonymous(cluster)):
        assert caller.job_ids() == EVERY_JOB
        assert caller.fetch("/metrics")[0] == 200
        for path in WITH_JOBS:
            shown = json.dumps(caller.get(path))
            assert '"login"' in shown and "hunter2" not in shown, path
        with caller.open("/api/v1/events/stream?after=0") as stream:
            assert b"hunter2" not in next(line for line in stream if b'"login"' in line)
    for user in (OTHER, ADMIN, "root"):
        assert all("hunter2" in json.dumps(Caller(cluster, user).get(path)) for path in WITH_JOBS)


@pytest.mark.parametrize(
    "private", [[Private.JOBS], [Private.USAGE], [Private.RESERVATIONS], None], ids=str
)
def test_what_the_scheduler_hides_or_may_hide_makes_it_owner_only(cluster, private):
    hide(cluster, private)
    user = Caller(cluster, USER)
    assert user.job_ids() == user.job_ids("events") == ["1"]
    assert user.get("status")["viewer"] == USER
    assert user.get("machines/node1")["jobIds"] == ["1"]
    report = user.get("report?since=0")
    assert [group["key"] for group in report["items"]] == [report["viewer"]] == [USER]
    assert (user.fetch("/api/v1/jobs/2")[0], user.fetch("/metrics")[0]) == (404, 403)
    assert {anonymous(cluster).fetch(path)[0] for path in ("/metrics", "/api/v1/jobs")} == {401}
    for admin in (Caller(cluster, ADMIN), Caller(cluster, "root")):
        assert admin.job_ids() == EVERY_JOB and admin.fetch("/metrics")[0] == 200
    for name in (USER, ADMIN, "root"):
        assert Caller(cluster, name).get("status")["caller"] == name


def test_no_route_names_another_user_or_their_job(cluster):
    """The routes come from the OpenAPI document, so a new one is covered by itself."""
    hide(cluster, [Private.JOBS])
    paths = [
        path
        for path in Caller(cluster, ADMIN).get("openapi.json")["paths"]
        if path != "/events/stream"
    ]
    urls = {"/api/v1" + p.replace("{name}", n) for p in paths for n in ("1", "2", "node1", "all.q")}

    def leaking(user):
        answers = {url: Caller(cluster, user).fetch(url)[1] for url in urls}
        return [url for url, body in answers.items() if "hush" in body or f'"{OTHER}"' in body]

    assert leaking(USER) == []
    assert len(leaking(ADMIN)) > 3


@pytest.mark.parametrize(
    "headers",
    [{"Host": "rebound.example:9931"}, {"Via": "1.1 proxy"}, {"X_Remote_User": "root"}],
    ids=str,
)
def test_roots_browser_or_proxy_does_not_lend_its_rights(cluster, headers):
    hide(cluster, [Private.JOBS])
    assert Caller(cluster, "root", **headers).fetch("/api/v1/jobs")[0] == 401
    for host in ("localhost:1", "[::1]:9931", "127.0.0.1"):
        assert Caller(cluster, "root", Host=host).job_ids() == EVERY_JOB


def test_the_metrics_token_opens_nothing_else(cluster):
    hide(cluster, [Private.JOBS])
    prometheus = Caller(cluster, USER, Authorization=f"Bearer {METRICS_TOKEN}")
    assert 'name="hush"' in prometheus.fetch("/metrics")[1]
    assert prometheus.fetch("/api/v1/jobs")[0] == prometheus.fetch("/login/link", "POST")[0] == 403


def test_a_leader_sees_the_jobs_of_their_accounts_and_projects(cluster):
    hide(cluster, [Private.JOBS])
    leader = Caller(cluster, LEADER)
    # First, so that the answers which pages share have been made.
    for user in ("root", OTHER):
        assert "2" in Caller(cluster, user).job_ids(f"jobtable?owner={OTHER}")
    for path in ("jobs", "events", "jobtable", f"jobs?owner={OTHER}", f"jobtable?owner={OTHER}"):
        assert leader.job_ids(path) == ["3", "4"], path
    assert leader.job_ids("jobs?limit=1") == ["4"] and leader.job_ids(f"jobs?owner={USER}") == []
    assert leader.get("jobtotals")["jobs"] == {"RUNNING": 2}
    assert leader.get("report?since=0")["total"]["jobs"] == 2
    assert leader.get("machines/node1")["jobIds"] == ["3", "4"]
    assert leader.get("status")["viewerAccounts"] == ["apollo", "physics"]
    assert [leader.fetch(f"/api/v1/jobs/{n}")[0] for n in "123"] == [404, 404, 200]
    assert leader.fetch("/metrics")[0] == 403


def test_a_leader_gets_a_whole_array_or_none_of_it(site):
    site.start_broker()
    site.start_daemon("--leaders", f"physics={LEADER}")
    scheduler, leader = Scheduler(site), Caller(site, LEADER)
    scheduler.private = [Private.JOBS]
    # As on Slurm, the last task has the array's id. The second array's first is another account's.
    for array, accounts in (("10", ["physics"] * 2), ("20", ["bio", "physics"])):
        for number, account in enumerate(accounts, 1):
            part = {"array_job_id": array, "array_task_id": number}
            job_id = array if number == 2 else str(int(array) + 1)
            scheduler.send(running(job_id, current=JobTemplate(accounting_id=account), **part))
    site.job("20_2")
    assert leader.get("jobs/10")["array"] == site.get("jobs/10")["array"] is not None
    assert [leader.fetch(f"/api/v1/jobs/{name}")[0] for name in ("20", "20_2")] == [404, 200]
    wait_for(lambda: leader.get("jobcount?fold=true")["total"] == 2)
    for path in ("jobs", "jobtable"):
        rows = leader.get(f"{path}?fold=true")["items"]
        assert [(job["jobId"], job["arrayTaskId"]) for job in rows] == [("20", 2), ("10", None)]
    assert leader.get("jobcount")["total"] == 3


def test_a_reservation_for_ones_group_is_visible(cluster):
    hide(cluster, [Private.RESERVATIONS])
    for group in ("nogroup", "root"):
        info = ReservationInfo(reservation_id=f"for-{group}", groups_acl=[group])
        cluster.scheduler.send(ReservationChanged(info))
    wait_for(lambda: len(cluster.get("reservations")["items"]) == 2)
    (seen,) = Caller(cluster, USER).get("reservations")["items"]
    assert seen["reservationId"] == "for-nogroup"


def test_the_cli_says_what_it_may_not_show(cluster):
    def said(user, *args):
        command = [*as_user(user), *DRMON, *args, "--url", cluster.url]
        return subprocess.run(
            command, env=clean_environment(), capture_output=True, text=True
        ).stderr

    hide(cluster, [Private.JOBS])
    assert "only your own jobs and reservations." in said(USER, "jobs")
    assert "knows no job '2'. You see only your own" in said(USER, "job", "2")
    assert "and the jobs of apollo, physics." in said(LEADER, "reservations")
    assert "only your own" not in said("root", "jobs") + said(USER, "jobs", "--json")


def test_private_nodes_and_partitions_stay_so(cluster):
    hide(cluster, [Private.MACHINES, Private.QUEUES])
    user = Caller(cluster, USER)
    paths = ["/metrics", "/api/v1/machines", "/api/v1/machines/node1", "/api/v1/hostmap"]
    assert {user.fetch(path)[0] for path in paths} == {403}
    assert user.get("queues")["items"] == user.get("jobs/1/neighbours")["hosts"] == []
    assert user.job_ids() == EVERY_JOB
    hide(cluster, [Private.QUEUES])
    assert user.get("machines/node1")["queues"] == [] != cluster.get("machines/node1")["queues"]
    assert cluster.get("queues")["items"] and cluster.get("jobs/1/neighbours")["hosts"]


def test_a_link_logs_in_once_as_the_user_who_asked(cluster):
    hide(cluster, [Private.JOBS])

    def bearing(ticket):
        secret = json.loads(ticket[1])["secret"]
        return Caller(cluster, "root", Authorization=f"Bearer {secret}", Via="1.1 elsewhere")

    link = bearing(Caller(cluster, USER).fetch("/login/link", "POST"))
    assert link.fetch("/api/v1/jobs")[0] == 401
    browser = bearing(link.fetch("/login/session", "POST"))
    assert browser.job_ids() == ["1"]
    assert link.fetch("/login/session", "POST")[0] == 401
    assert browser.fetch("/login/session", "POST")[0] == 401
    assert browser.fetch("/login/link", "POST")[0] == 403
    assert browser.fetch("/login/session", "DELETE")[0] == 204
    assert browser.fetch("/api/v1/jobs")[0] == 401
    hide(cluster, [])
    assert anonymous(cluster).fetch("/login/link", "POST")[0] == 401


def test_login_tokens_expire_and_nobody_can_push_out_anothers(monkeypatch):
    given = TokenStore(300)
    hers, first = given.issue("alice").encode(), given.issue("bob").encode()
    last = [given.issue("bob").encode() for _ in range(MAX_TOKENS)][-1]
    assert list(map(given.viewer, (hers, first, last))) == ["alice", None, "bob"]
    later = time.monotonic() + 300
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert given.viewer(hers) is None


def test_a_stream_narrows_when_the_scheduler_begins_to_hide(site):
    site.start_broker()
    site.start_daemon()
    site.scheduler = Scheduler(site)
    site.scheduler.send(waiting("1", job_owner=OTHER))
    with Caller(site, USER).open("/api/v1/events/stream?after=0") as stream:
        ids = (json.loads(line[5:])["job"]["jobId"] for line in stream if line[:5] == b"data:")
        assert next(ids) == "1"
        hide(site, [Private.JOBS])
        site.scheduler.send(waiting("2", job_owner=OTHER), waiting("3", job_owner=USER))
        assert next(ids) == "3"


@pytest.mark.parametrize(("private", "seen"), [([], ["1", "2"]), ([Private.JOBS], ["2"])])
def test_a_restart_shows_nothing_early_and_skips_nothing(site, private, seen):
    site.start_broker()
    daemon, scheduler, user = site.start_daemon(), Scheduler(site), Caller(site, USER)
    scheduler.send(waiting("1", job_owner=OTHER), waiting("2", job_owner=USER))
    wait_for(lambda: user.job_ids() == ["1", "2"])
    daemon.stop()
    site.start_daemon()
    assert user.job_ids() == ["2"] and user.get("status")["viewerPending"]
    assert {user.fetch("/metrics")[0], anonymous(site).fetch("/api/v1/jobs")[0]} == {503}
    page = user.get("events?after=0")
    assert (page["items"], page["sequence"]) == ([], 0)
    with ThreadPoolExecutor() as pool:
        events = pool.submit(user.job_ids, "events?after=0&wait=30")
        scheduler.private = private
        scheduler.send()
        assert events.result() == seen


def test_a_hosts_word_of_a_batch_job_closes_a_daemon_that_has_no_scheduler_agent():
    bench = Bench(scheduler=False)
    visibility = Visibility(bench.cluster, {})
    assert visibility.visible(Viewer(USER)).owner is None
    bench.sample(task())
    assert not bench.cluster.schedulers and visibility.visible(Viewer(USER)).owner == USER
    with pytest.raises(ApiError, match="only their own"):
        visibility.visible(Viewer())


def test_callers_with_no_name_can_be_refused(site):
    site.start_broker()
    site.start_daemon("--allow-anonymous", "false")
    assert anonymous(site).fetch("/api/v1/jobs")[0] == 401
    assert Caller(site, USER).job_ids() == []


def test_a_leader_needs_an_account():
    done = drmon("daemon", "--leaders", "alice")
    assert done.returncode == 1 and "--leaders: expected ACCOUNT=USER" in done.stderr
