"""TLS, tokens and owner-only mode, on a real daemon, with the real CLI and Prometheus."""

import contextlib
import http.client
import http.server
import json
import re
import secrets
import sqlite3
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from pathlib import Path

import psutil
import pytest

from drmon_bus.config.addresses import Address
from drmon_bus.config.settings import DaemonSettings
from drmon_bus.errors import FatalError
from drmon_daemon.http.auth import Auth
from drmon_schemas.reports import MachineChanged, QueueChanged, ReservationChanged, ReservationGone
from drmon_schemas.resources import MachineInfo, QueueInfo, ReservationInfo
from tests.harness.processes import DRMON, drmon
from tests.harness.reports import T0, ended, running, shares, waiting
from tests.harness.secured import Authority
from tests.harness.senders import Scheduler
from tests.harness.shipped import adapted
from tests.harness.site import Site
from tests.harness.waiting import need, wait_for

LISTS = ["jobs", "machines", "queues", "reservations?ended=true", "events"]
VIEWS = ["status", "hostmap", "jobtotals", "jobtable", "jobs/1/series", "jobs/1/neighbours"]
OTHERS = ["jobcount", "report", "events/stream", "openapi.json"]


def token_file(path):
    path.touch(0o600)
    path.write_text(secrets.token_hex(32) + "\n")
    return str(path)


class Guarded(Site):
    """Its daemon has TLS and both tokens. `fetch` uses the one that sees everything."""

    def __init__(self, folder):
        super().__init__(folder)
        self.ca = Authority(folder)
        self.identity = self.ca.issue("daemon")
        self.token, self.proxy_token = (
            Path(token_file(folder / name)).read_text().strip() for name in ("token", "proxy-token")
        )
        self.url = f"https://127.0.0.1:{self.http_port}"
        self.scheduler = Scheduler(self)

    def start_daemon(self):
        self.daemon = super().start_daemon(
            *("--http-cert-file", self.identity[0], "--http-key-file", self.identity[1]),
            *("--http-token-file", self.folder / "token", "--admins", "carol"),
            *("--proxy-token-file", self.folder / "proxy-token"),
        )

    def ask(self, path, *authorizations, users=()):
        context = ssl.create_default_context(cafile=self.ca.pem)
        server = http.client.HTTPSConnection("127.0.0.1", self.http_port, context=context)
        with contextlib.closing(server):
            server.putrequest("GET", path)
            for value in authorizations:
                server.putheader("Authorization", value)
            for user in users:
                server.putheader("X-Remote-User", user)
            server.endheaders()
            response = server.getresponse()
            assert response.headers["Cache-Control"] == "no-store"
            return response.status, response.read().decode()

    def fetch(self, path, port=None):
        return super().fetch(path, port) if port else self.ask(path, f"Bearer {self.token}")

    def proxied(self, path, *users):
        return self.ask(path, f"Bearer {self.proxy_token}", users=users)

    def seen_by(self, user, path):
        status, body = self.proxied(f"/api/v1/{path}", user)
        assert status == 200, body
        return json.loads(body)


@contextlib.contextmanager
def started(folder):
    with contextlib.closing(Guarded(folder)) as site:
        site.start_broker()
        site.start_daemon()
        yield site
        assert "Traceback" not in site.daemon.output


def reservation(key, **fields):
    info = ReservationInfo(reservation_id=key, reserved_machines=shares(node1=2), **fields)
    return ReservationChanged(info)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """Every text that alice must not see has `bob` in it."""
    with started(tmp_path_factory.mktemp("guarded")) as site:
        bobs = {"job_owner": "bob", "job_name": 'bob and "alice"'}
        notes = {"drms_specific": {"users": "bob"}}
        private = {"owner": "bob", "comment": "bob's", **notes}
        site.scheduler.send(
            MachineChanged(MachineInfo(name="node1", reason="bob broke it", slots=8, **notes)),
            QueueChanged(QueueInfo(name="all.q", **notes)),
            reservation("bobs", reservation_name="bobs", **private),
            reservation("course", users_acl=["alice", "bob"], outside_job_ids=["bob1"], **private),
            reservation("repair", maintenance=True, **private),
            reservation("mine", owner="alice", comment="hers"),
            reservation("bobs-old", **private),
            ReservationGone("bobs-old"),
            running("1", reservation_id="course"),
            running("bob1", **bobs),
            running("bob2", reservation_id="course", array_job_id="9", array_task_id=1, **bobs),
            running("bob3", reservation_id="mine", **bobs),
            waiting("bob4", job_owner=None),
            waiting("bob5", job_owner="alice\0bob"),
            ended("2"),
            waiting("2", submission_time=T0 + 1000, **bobs),
            waiting("3"),
        )
        site.job("3")
        yield site


@contextlib.contextmanager
def login_proxy(site, user):
    """Does what a site's proxy does once `user` has logged in. Gives its URL and the targets."""
    targets = []

    class Forward(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            targets.append(self.path)
            try:
                status, body = site.proxied(self.path, user)
            except (OSError, http.client.HTTPException):
                status, body = 502, ""
            with contextlib.suppress(OSError):
                self.send_response(status)
                self.end_headers()
                self.wfile.write(body.encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", targets
        finally:
            server.shutdown()


def test_only_the_probes_and_the_pages_files_need_no_token(guarded):
    good = f"Bearer {guarded.token}"
    wrong = [(), ("Bearer",), (good[:-1],), (good + "0",), (f"Basic {guarded.token}",)]
    wrong += [("Bearer \xff",), (good, good)]
    for path in [
        "/static/../metrics",
        "/metrics",
        "/nothing",
        "/healthz/../metrics",
        "/api/v1/jobs/1",
    ]:
        assert {guarded.ask(path, *given, users=["carol"])[0] for given in wrong} == {401}
    assert {guarded.ask(f"/api/v1/{name}")[0] for name in LISTS + VIEWS + OTHERS} == {401}
    assert guarded.ask("/")[0] == guarded.ask("/static/app.js")[0] == 200
    assert guarded.ask("/healthz") == guarded.ask("/readyz") == (200, "ok\n")
    assert guarded.ask("/metrics", f"bearer {guarded.token}")[0] == 200


@pytest.mark.parametrize("users", [[], [""], ["carol", "alice"], ["carol, alice"], ["\xff"]])
def test_the_proxy_must_name_one_user(guarded, users):
    assert {guarded.proxied(path, *users)[0] for path in ("/metrics", "/api/v1/jobs")} == {403}


def test_a_user_sees_nothing_of_another_and_an_admin_sees_all(guarded):
    for path in [*LISTS, "machines/node1"]:
        assert "bob" not in json.dumps(guarded.seen_by("alice", path)), path
        assert "bob" in json.dumps(guarded.seen_by("carol", path)), path
    assert [guarded.proxied("/metrics", user)[0] for user in ("alice", "carol")] == [403, 200]
    assert guarded.proxied("/api/v1/jobs?owner=bob", "alice")[0] == 403
    assert "bob" not in guarded.ask("/api/v1/jobs", f"Bearer {guarded.token}", users=["alice"])[1]


def test_an_answer_that_pages_share_is_never_anothers(guarded):
    guarded.scheduler.status(poll_ok=False, poll_error="cannot parse bob's job", interval=3600)
    wait_for(lambda: "bob" in json.dumps(guarded.seen_by("carol", "status")))
    tables = ["jobtable", "jobtable?search=bob", "jobtable?machine=node1"]
    for path in ["status", "jobtotals", "jobs/1/neighbours", "jobs?search=bob", *tables]:
        assert "bob" in json.dumps(guarded.seen_by("carol", path)), path
        assert "bob" not in json.dumps(guarded.seen_by("alice", path)), path
    assert "bob" not in json.dumps(guarded.seen_by("alice", "hostmap"))
    for path in ("jobtable?search=bob", "jobcount?search=bob", "jobcount?ownerPrefix=b&fold=true"):
        assert (
            guarded.seen_by("alice", path)["total"] == 0 < guarded.seen_by("carol", path)["total"]
        )
    assert guarded.seen_by("alice", "jobtotals")["jobs"] == {"RUNNING": 1, "QUEUED": 1}
    (shared,) = guarded.seen_by("alice", "jobs/1/neighbours")["hosts"]
    assert (shared["otherSlots"], shared["jobs"], shared["moreJobs"]) == (3, [], 0)
    uid = guarded.seen_by("bob", "jobs/bob1")["jobUid"]
    for path in ("bob1/series", "bob1/neighbours", f"bob1?uid={uid}", f"1?uid={uid}"):
        assert guarded.proxied(f"/api/v1/jobs/{path}", "alice")[0] == 404
    assert guarded.proxied("/api/v1/jobtable?owner=bob", "alice")[0] == 403


def test_the_report_and_the_stream_hold_only_ones_own(guarded):
    def streamed(user):
        """The events up to the last job of the fixture, which is alice's."""
        context = ssl.create_default_context(cafile=guarded.ca.pem)
        server = http.client.HTTPSConnection(
            "127.0.0.1", guarded.http_port, context=context, timeout=40
        )
        with contextlib.closing(server):
            headers = {"Authorization": f"Bearer {guarded.proxy_token}", "X-Remote-User": user}
            server.request("GET", "/api/v1/events/stream?after=0", headers=headers)
            return b"".join(
                takewhile(lambda line: b'"jobId":"3"' not in line, server.getresponse())
            )

    assert b"bob" in streamed("carol")
    assert b"bob" not in (own := streamed("alice")) and b'"jobId":"1"' in own
    for path in ("report?since=0&by=owner", "report?since=0&by=name"):
        assert "bob" in json.dumps(guarded.seen_by("carol", path)), path
        assert "bob" not in json.dumps(guarded.seen_by("alice", path)), path
    for path in ("report", "events/stream"):
        assert guarded.proxied(f"/api/v1/{path}?owner=bob", "alice")[0] == 403


def test_figures_stay_whole(guarded):
    machine = guarded.seen_by("alice", "machines/node1")
    assert (machine["slotsUsed"], machine["jobIds"]) == (4, ["1"])
    held = {share["reservationId"]: share["reservedSlots"] for share in machine["reservations"]}
    assert held == {"(other)": 2, "course": 2, "repair": 2, "mine": 2}
    found = {
        info["reservationId"]: (info["usedSlots"], info["jobIds"], info["comment"])
        for info in guarded.seen_by("alice", "reservations")["items"]
    }
    assert found == {"course": (2, ["1"], None), "mine": (1, [], "hers"), "repair": (0, [], None)}


def test_anothers_job_is_like_none(guarded):
    absent = guarded.proxied("/api/v1/jobs/ID", "alice")
    for name in ("bob1", "9_1", "bob4", "bob5"):
        assert guarded.seen_by("carol", f"jobs/{name}")
        answer = guarded.proxied(f"/api/v1/jobs/{name}", "alice")
        assert answer == (404, absent[1].replace("ID", name))
    states = [guarded.seen_by(user, "jobs/2")["jobState"] for user in ("alice", "bob")]
    assert states == ["DONE", "QUEUED"]


def test_pages_hold_each_of_ones_own_once(guarded):
    def paged(name):
        page = guarded.seen_by("alice", f"{name}?limit=1")
        yield from page["items"]
        while page["next"]:
            page = guarded.seen_by("alice", f"{name}?limit=1&cursor={page['next']}")
            yield from page["items"]

    assert [job["jobId"] for job in paged("jobs")] == ["3", "2", "1"]
    own = [event for event in guarded.get("events")["items"] if event["job"]["jobOwner"] == "alice"]
    assert len(own) >= 3 and list(paged("events")) == own


def test_a_long_poll_waits_for_ones_own_event(guarded):
    head = guarded.get("queues")["sequence"]
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(guarded.seen_by, "dave", f"events?after={head}&wait=30")
        # More than one stride of the search.
        guarded.scheduler.send(*(waiting(f"e{n}", job_owner="erin") for n in range(1100)))
        guarded.job("e1099")
        assert not poll.done()
        guarded.scheduler.send(waiting("d", job_owner="dave"))
        page = poll.result(20)
    assert [event["sequence"] for event in page["items"]] == [page["sequence"]] == [head + 1101]
    assert guarded.seen_by("dave", "events?after=0")["items"] == page["items"]
    nothing = guarded.seen_by("frank", "events?after=0&wait=0.1")
    assert (nothing["items"], nothing["next"], nothing["sequence"]) == ([], None, head + 1101)


def test_watch_sees_no_gap_when_others_events_are_pruned(tmp_path):
    with started(tmp_path) as site, login_proxy(site, "alice") as (url, targets):
        site.scheduler.send(waiting("1"), *(waiting(n, job_owner="bob") for n in "234"))
        site.job("4")
        watch = site.start("watch", [*DRMON, "watch", "--json", "--after", 0, "--url", url])
        wait_for(lambda: any("wait=" in target for target in targets))
        site.daemon.stop()
        with contextlib.closing(sqlite3.connect(tmp_path / "daemon/store.sqlite")) as store, store:
            store.execute("DELETE FROM events WHERE sequence < 4")
        site.start_daemon()
        site.scheduler.send(waiting("5", job_owner="bob"), waiting("6"))
        wait_for(lambda: '"jobId":"6"' in watch.output)
        events = [json.loads(line) for line in watch.output.splitlines() if line[0] == "{"]
        assert [event["job"]["jobId"] for event in events] == ["1", "6"]
        assert "no longer has" not in watch.output


def test_the_tables_work_through_the_proxy(guarded):
    with login_proxy(guarded, "alice") as (url, _):
        for command, shown in [("jobs", "alice"), ("machines", "node1"), ("reservations", "mine")]:
            done = drmon(command, "--url", url)
            assert done.returncode == 0 and shown in done.stdout and "bob" not in done.stdout
        done = drmon("jobs", "--owner", "bob", "--url", url)
        assert done.returncode == 1 and "denies access: you may see only your own" in done.stderr


def test_the_cli_says_what_is_missing(guarded):
    ca, url = ["--http-ca-file", guarded.ca.pem], ["--url", guarded.url]
    token = ["--http-token-file", guarded.folder / "token"]
    wrong = ["--http-token-file", token_file(guarded.folder / "wrong")]
    assert "bob" in drmon("job", "bob1", *url, *ca, *token).stdout
    for flags, cause in [
        ([*url, *ca], "needs a token; name its file with --http-token-file"),
        ([*url, *ca, *wrong], "does not accept the token in"),
        ([*url, *token], "cannot trust the certificate"),
        (["--url", guarded.url.replace("https", "http")], "write https://"),
    ]:
        done = drmon("watch", *flags)
        assert done.returncode == 1 and cause in done.stderr and done.stderr.count("\n") == 1
        assert guarded.token not in done.stderr


def test_drmon_up_takes_a_token_and_prints_commands_that_work(site):
    flags = ["--listen", ":0", "--mqtt-listen", ":0", "--state-dir", site.folder / "up"]
    token = token_file(site.folder / "token")
    up = site.start("up", [*DRMON, "up", *flags, "--http-token-file", token])
    printed = wait_for(lambda: re.search(r"drmon (jobs .*)\n", up.output))[1].split()
    assert drmon(*printed).returncode == 0
    assert "needs a token" in drmon(*printed[:-2]).stderr


def test_prometheus_scrapes_with_the_shipped_tls_file(guarded):
    changes = {
        "head.example.org:9931": f"127.0.0.1:{guarded.http_port}",
        "/etc/prometheus/drmon": str(guarded.folder),
        ": 15s": ": 1s",
    }
    config = adapted("prometheus/prometheus-tls.yml", guarded.folder, changes)
    command = [need("prometheus", "prometheus"), f"--config.file={config}"]
    command += [f"--storage.tsdb.path={guarded.folder / 'tsdb'}"]
    guarded.start(
        "prometheus", [*command, f"--web.listen-address=127.0.0.1:{guarded.prometheus_port}"]
    )
    wait_for(lambda: guarded.promql("drmon_owner_slots_used", "owner").get(("bob",)) == 3)


def test_no_secret_is_in_the_log_or_the_process_list(guarded):
    # aiohttp quotes a header that it cannot parse.
    context = ssl.create_default_context(cafile=guarded.ca.pem)
    server = http.client.HTTPSConnection("127.0.0.1", guarded.http_port, context=context)
    with contextlib.closing(server):
        server.send(f"GET / HTTP/1.1\r\nAuthorization Bearer {guarded.token}\r\n\r\n".encode())
        assert b" 400 " in server.sock.recv(100)
    process = psutil.Process(guarded.daemon.popen.pid)
    shown = f"{guarded.daemon.output} {process.cmdline()} {process.environ()}"
    key = guarded.identity[1].read_text().splitlines()[1]
    assert "serving https://" in shown
    assert not [secret for secret in (guarded.token, guarded.proxy_token, key) if secret in shown]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"http_token_file": "short"}, "at least 16"),
        ({"http_token_file": "absent"}, "cannot read"),
        ({"http_token_file": "token", "proxy_token_file": "token"}, "different tokens"),
        ({"http_token_file": "token", "metrics_token_file": "token"}, "different tokens"),
        ({"http_key_file": "token"}, "needs --http-cert-file"),
        ({"http_cert_file": "token"}, "PEM form"),
    ],
)
def test_settings_that_would_guard_nothing_are_refused(tmp_path, monkeypatch, settings, cause):
    monkeypatch.chdir(tmp_path)
    token_file(tmp_path / "token")
    (tmp_path / "short").write_text("hunter2")
    with pytest.raises(FatalError, match=cause) as refusal:
        Auth(DaemonSettings(**settings))
    assert "hunter2" not in str(refusal.value)


def test_warnings(tmp_path, caplog):
    def said(host, **settings):
        caplog.clear()
        Auth(DaemonSettings(**settings)).warn_if_exposed(Address(host, 9931))
        return caplog.text

    token = token_file(tmp_path / "token")
    pem, key = map(str, Authority(tmp_path).issue("daemon"))
    assert said("127.0.0.1") == said("::1", http_token_file=token) == ""
    assert said("0.0.0.0", http_token_file=token, http_cert_file=pem, http_key_file=key) == ""
    assert "sees what the scheduler shows" in said("0.0.0.0")
    assert "unencrypted" in said("::", allow_anonymous=False)
    assert "unencrypted" in said("::", proxy_token_file=token)
    (tmp_path / "token").chmod(0o644)
    assert "readable by every user" in said("127.0.0.1", http_token_file=token)
