"""Clients that stall, hoard or leave. The daemon runs with smaller caps than its own."""

import contextlib
import socket
import sys

import pytest

from tests.harness.callers import Caller
from tests.harness.reports import waiting
from tests.harness.senders import Scheduler
from tests.harness.users import socket_of
from tests.harness.waiting import wait_for

# A report that would run for hours shows whether it is stopped.
ENDLESS_REPORT = """
import itertools
from drmon_daemon.http import routing
from drmon_daemon.http.routes import report as route
real = route.compile_report
def compile_report(reader, spec):
    if spec.limit == 7:
        print("endless report", flush=True)
        for _ in reader.blocks(itertools.repeat(None)):
            pass
    return real(reader, spec)
route.compile_report = compile_report
read = routing.read_query
routing.read_query = lambda *args: print("a report waits for its turn", flush=True) or read(*args)
"""


def start(site, changes):
    script = "from drmon_bus.net import listener\nfrom drmon_daemon.http import limits, server"
    command = [sys.executable, "-c", f"{script}\n{changes}\nfrom drmon.cli import main\nmain()"]
    command.append("daemon")
    flags = ["--broker", site.broker_url, "--state-dir", site.folder / "daemon"]
    site.start_broker()
    daemon = site.start("daemon", [*command, *flags, "--listen", f":{site.http_port}"])
    wait_for(lambda: site.fetch("/readyz")[0] == 200)
    return daemon


def fill(site):
    """With jobs whose list is larger than the kernel's buffers."""
    scheduler = Scheduler(site)
    for first in range(0, 1000, 250):
        scheduler.send(
            *(waiting(str(n), annotation="x" * 10_000) for n in range(first, first + 250))
        )
    site.job("999")


def stalled(site, path, client=None):
    """A client that has had the first line of its answer, and reads no more."""
    client = client or socket.socket()
    client.settimeout(40)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.connect(("127.0.0.1", site.http_port))
    client.send(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    assert client.recv(12) == b"HTTP/1.1 200"
    return client


def test_unread_answers_hold_up_only_their_callers_large_ones(site):
    daemon = start(site, "limits.MAX_UNSENT = 2**20")
    fill(site)
    user = Caller(site, "nobody")
    with stalled(site, "/api/v1/jobs", socket_of("nobody")):
        for path in ("/api/v1/jobs", "/metrics"):
            with user.open(path) as refusal:
                assert (refusal.status, refusal.headers["Retry-After"]) == (503, "5")
        assert user.get("jobs/1")["jobId"] == "1"
        assert len(Caller(site, "daemon").job_ids()) == len(site.get("jobs")["items"]) == 1000
    wait_for(lambda: len(user.job_ids()) == 1000)
    assert "Traceback" not in daemon.output


@pytest.mark.parametrize("path", ["jobs", "events/stream?after=0"])
def test_a_client_that_stops_reading_is_dropped(site, path):
    daemon = start(site, "limits.MAX_UNSENT = 1; listener.WRITE_TIMEOUT = 2")
    fill(site)
    with stalled(site, f"/api/v1/{path}") as client:
        ends = f"0100007F:{site.http_port:04X} 0100007F:{client.getsockname()[1]:04X}"

        def dropped():
            with open("/proc/net/tcp") as table:
                return ends not in table.read()

        wait_for(dropped)
        wait_for(lambda: site.fetch("/api/v1/jobs")[0] == 200)
    assert "Traceback" not in daemon.output


def test_a_user_has_only_so_many_requests_under_way(site):
    start(site, "limits.MAX_REQUESTS = 2")
    user = Caller(site, "nobody")
    with user.open("/api/v1/events/stream"), user.open("/api/v1/events/stream"):
        status, body = user.fetch("/api/v1/status")
        assert status == 503 and "2 requests under way" in body
        assert Caller(site, "daemon").get("status")
    wait_for(lambda: user.get("status"))


@pytest.mark.parametrize("sent", ["", "GET / HT", "GET /healthz HTTP/1.1\r\nHost: a\r\n\r\nGET /"])
def test_a_connection_that_brings_no_request_is_closed(site, sent):
    start(site, "server.IDLE_TIMEOUT = 1")
    with (
        stalled(site, "/api/v1/events/stream") as stream,
        contextlib.closing(socket.create_connection(("127.0.0.1", site.http_port), 40)) as idle,
    ):
        idle.send(sent.encode())
        assert idle.makefile("rb").read().count(b"HTTP/1.1 200") == sent.count("healthz")
        Scheduler(site).send(waiting("1"))
        assert any(b'"jobId":"1"' in line for line in stream.makefile("rb"))


def test_a_report_stops_when_its_caller_leaves(site):
    daemon = start(site, ENDLESS_REPORT)
    with socket.create_connection(("127.0.0.1", site.http_port)) as client:
        client.send(b"GET /api/v1/report?limit=7 HTTP/1.1\r\nHost: localhost\r\n\r\n")
        wait_for(lambda: "endless report" in daemon.output)
    assert site.get("report")["items"] == []
    assert "Traceback" not in daemon.output and "ERROR" not in daemon.output


def test_one_users_many_reports_keep_another_waiting_for_only_one(site):
    daemon = start(site, ENDLESS_REPORT)

    def ask(user, limit):
        client = stack.enter_context(socket_of(user))
        client.settimeout(40)
        client.connect(("127.0.0.1", site.http_port))
        client.send(
            f"GET /api/v1/report?limit={limit} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
        )
        return client

    with contextlib.ExitStack() as stack:
        first = ask("nobody", 7)
        wait_for(lambda: "endless report" in daemon.output)
        ask("nobody", 7)
        wait_for(lambda: daemon.output.count("waits for its turn") == 2)
        other = ask("daemon", 1)
        wait_for(lambda: daemon.output.count("waits for its turn") == 3)
        first.close()
        assert other.recv(12) == b"HTTP/1.1 200"
