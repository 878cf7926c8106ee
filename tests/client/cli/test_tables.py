"""The table commands against a real daemon, fed through a real broker."""

import contextlib
import fcntl
import json
import os
import pty
import shutil
import signal
import struct
import subprocess
import sys
import termios
import time

import click
import pytest
from rich.cells import cell_len

from drmon_schemas.enums import JobState, Original, ReservationState, Role, Scope
from drmon_schemas.jobs import JobTemplate
from drmon_schemas.reports import (
    Accounting,
    AttemptEnd,
    JobChanged,
    JobReport,
    MachineChanged,
    ReservationChanged,
)
from drmon_schemas.resources import MachineInfo, ReservationInfo, SlotInfo
from tests.harness.client.commands import lines, output
from tests.harness.processes import DRMON, clean_environment, drmon
from tests.harness.senders import Scheduler
from tests.harness.site import Site
from tests.harness.waiting import wait_for

HOSTS = [SlotInfo("node2", 8), SlotInfo("node1", 4)]
AWKWARD_NAME = "[red]x\x1b[2J\x9b\n名"
WAITING = 1200
COMMANDS = [["jobs"], ["job", "1"], ["why", "1"], ["machines"], ["reservations"], ["watch"]]


def report(job_id, owner="alice", state=JobState.QUEUED, **fields):
    return JobReport(job_id=job_id, job_owner=owner, job_state=state, **fields)


def queued(job_id, owner="alice", **fields):
    return JobChanged(report(job_id, owner, **fields))


def ended(job_id, status, **fields):
    finish = time.time()
    job = report(
        job_id,
        state=JobState.RUNNING,
        submission_time=finish - 20,
        dispatch_time=finish - 10,
        allocated_machines=HOSTS[:1],
        **fields,
    )
    return Accounting(
        job_id=job_id,
        scope=Scope.ATTEMPT,
        task_id="master",
        role=Role.MASTER,
        machine_name="node2",
        start_time=finish - 10,
        finish_time=finish,
        cpu_time=75,
        end=AttemptEnd(final=True, exit_status=status),
        job=job,
    )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    def parallel(limit):
        return JobChanged(
            report(
                "1",
                state=JobState.RUNNING,
                job_name="weather",
                queue_name="all.q",
                slots=12,
                allocated_machines=HOSTS,
                reservation_id="3",
                dispatch_time=now - 60,
                original=Original.KNOWN if limit == 3600 else Original.UNKNOWN,
                current=JobTemplate(wallclock_limit=limit),
            )
        )

    now = time.time()
    reservation = ReservationInfo(
        reservation_id="3",
        owner="alice",
        reservation_state=ReservationState.RUNNING,
        reserved_start_time=now - 100,
        reserved_end_time=now + 7200,
        reserved_slots=16,
        reserved_machines=[SlotInfo("node1", 8), SlotInfo("node2", 8)],
    )
    with contextlib.closing(Site(tmp_path_factory.mktemp("cluster"))) as site:
        site.start_broker()
        site.start_daemon()
        Scheduler(site).send(
            *(MachineChanged(MachineInfo(name=host.machine_name, slots=8)) for host in HOSTS),
            ReservationChanged(reservation),
            *(queued(str(1000 + n), "carol") for n in range(WAITING)),
            parallel(3600),
            parallel(7200),
            ended("2", 3),
            ended("3.1", 0, array_job_id="3", array_task_id=1),
            queued("4", "bob", array_job_id="4", array_remainder=True, task_count=95),
            queued("a/b?c", "bob", job_name=AWKWARD_NAME),
        )
        site.job("4")
        wait_for(lambda: len(site.get("jobs?owner=bob")["items"]) == 2)
        yield site


def ids(site, *args):
    return [line.split()[0] for line in lines(site, "jobs", "--tasks", *args)[1:]]


def test_jobs_lists_every_page_with_ended_jobs_last(cluster):
    listed = ids(cluster)
    assert sorted(listed) == sorted(
        ["1", "2", "3.1", "4", "a/b?c", *map(str, range(1000, 1000 + WAITING))]
    )
    assert listed[-2:] == ["3.1", "2"]


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["--owner", "alice", "--recent", "0"], {"1"}),
        (["--owner", "alice", "--recent", "0", "--all"], {"1", "2", "3.1"}),
        (["--state", "running, Failed"], {"1", "2"}),
        (["--queue", "all.q"], {"1"}),
    ],
)
def test_filters(cluster, args, expected):
    assert set(ids(cluster, *args)) == expected


def test_limit(cluster):
    assert len(ids(cluster, "--limit", 1001)) == 1001


def test_an_empty_list_says_so_beside_the_output(cluster):
    done = drmon("jobs", "-s", "suspended", env={"DRMON_URL": cluster.url.removeprefix("http://")})
    assert (done.returncode, done.stdout) == (0, "")
    assert done.stderr.startswith("No jobs match. --all")
    assert json.loads(output(cluster, "jobs", "--owner", "nobody", "--json")) == []


def test_json_is_the_daemons_records(cluster):
    assert json.loads(output(cluster, "job", "2", "--json")) == cluster.job("2")
    assert json.loads(output(cluster, "jobs", "-s", "failed", "--json")) == [cluster.job("2")]
    machines = json.loads(output(cluster, "machines", "--json"))
    assert {m["name"]: m["slotsUsed"] for m in machines} == {"node1": 4, "node2": 8}
    assert json.loads(output(cluster, "reservations", "--json"))[0]["usedSlots"] == 12


def test_a_users_text_stays_text(cluster):
    table = output(cluster, "jobs", "--owner", "bob")
    assert "[red]x\\x1b[2J\\x9b\\n名" in table and table.count("\n") == 3
    assert "95 queued" in table
    text = output(cluster, "job", "a/b?c", "--json")
    assert json.loads(text)["jobName"] == AWKWARD_NAME and not {"\x1b", "\x9b"} & set(text)


def test_a_job_shows_its_hosts_and_how_it_was_altered(cluster):
    shown = lines(cluster, "job", "1", "--long")
    assert "Hosts node2:8 (master), node1:4" in shown
    assert "Time limit 2h <- changed from 1h" in shown[shown.index("Requests") :]
    assert shown[shown.index("Alterations") + 2].endswith(" time limit 1h 2h")


def test_machines_and_reservations(cluster):
    node1 = next(line for line in lines(cluster, "machines") if line.startswith("node1"))
    assert "no agent" in node1 and " 4/8 " in node1 and node1.endswith(" 3 alice 4/8")
    assert "12/16 node1 4/8" in lines(cluster, "reservations")[1]


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["job", "77"], "knows no job '77'"),
        (["job", ""], "the job id is empty"),
        (["jobs", "--state", "qw"], "--state: 'qw' is none of UNDETERMINED, QUEUED"),
        (["watch", "--after", "99999999"], "event"),
    ],
)
def test_a_mistake_gets_one_line(cluster, args, complaint):
    done = drmon(*args, "--url", cluster.url)
    assert (done.returncode, done.stdout) == (1, "")
    assert complaint in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.parametrize("columns", [80, 140])
def test_a_table_fits_a_terminal(cluster, columns):
    screen, device = pty.openpty()
    fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
    env = clean_environment(TERM="xterm", NO_COLOR="", COLUMNS="")
    command = [*DRMON, "jobs", "-t", "--owner", "alice", "--url", cluster.url]
    subprocess.run(command, stdout=device, env=env, check=True, timeout=60)
    os.close(device)
    shown = b""
    with open(screen, "rb", 0) as file, contextlib.suppress(OSError):
        while part := file.read(4096):
            shown += part
    rows = click.unstyle(shown.decode()).splitlines()
    assert max(map(cell_len, rows)) <= columns
    assert b"\x1b[31mFAILED" in shown and rows[3].endswith("exit 3")
    assert columns < 140 or "node2:8, node1:4" in rows[1]


@pytest.mark.parametrize("args", [["jobs"], ["jobs", "--json"], ["watch", "--after", "0"]])
def test_a_closed_pipe_is_quiet(cluster, args):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing) as pipe:
        done = drmon(
            *args, "--url", cluster.url, capture_output=False, stdout=pipe, stderr=subprocess.PIPE
        )
    assert [line for line in done.stderr.splitlines() if not line.startswith("Watching")] == []


def test_a_table_loads_none_of_the_services_libraries(cluster):
    done = drmon("jobs", "-n", 1, "--url", cluster.url, env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "http.client" in loaded
    assert not loaded & {"asyncio", "aiohttp", "paho", "amqtt", "psutil", "rich.console"}


@pytest.mark.parametrize("args", COMMANDS)
def test_an_absent_daemon_gets_one_line(site, args):
    done = drmon(*args, "--url", site.url)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == (
        f"Error: no answer from a drmon daemon at {site.url}: Connection refused; "
        "start one with `drmon up`, or give its address with --url\n"
    )


def test_another_web_server_gets_one_line(site):
    (site.folder / "api/v1").mkdir(parents=True)
    (site.folder / "api/v1/machines").write_text('{"items": 5}')
    server = [sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", site.folder]
    site.start("http", [*server, site.http_port])
    wait_for(lambda: site.fetch("/"))
    for command in ("jobs", "machines"):
        done = drmon(command, "--url", site.url)
        assert done.returncode == 1 and done.stderr.count("\n") == 1
        assert f"{site.url} does not answer like a drmon daemon" in done.stderr


def test_the_brokers_port_gets_one_line(cluster):
    done = drmon("jobs", "--url", f"127.0.0.1:{cluster.mqtt_port}")
    assert done.returncode == 1 and done.stderr.count("\n") == 1
    assert "drmon daemon" in done.stderr


def test_watch_goes_on_across_a_restart_and_a_new_store(site):
    def events():
        return [json.loads(line) for line in as_json.output.split("\n")[:-1] if line[0] == "{"]

    def seen(job_id):
        wait_for(lambda: all(f"{job_id}-name" in w.output for w in (as_json, readable)), job_id)

    site.start_broker()
    daemon = site.start_daemon()
    scheduler = Scheduler(site)
    scheduler.send(queued("before"))
    old_store = site.job("before") and site.get("queues")["storeId"]
    watch = [*DRMON, "watch", "--url", site.url]
    as_json = site.start("watch", [*watch, "--json"])
    readable = site.start("watch", [*watch, "--owner", "alice"])
    wait_for(lambda: "Watching" in as_json.output and "Watching" in readable.output)
    scheduler.send(queued("bobs", "bob"), queued("a", job_name="a-name"))
    seen("a")

    daemon.kill()
    wait_for(lambda: "Lost the daemon" in as_json.output)
    as_json.signal(signal.SIGSTOP)
    daemon = site.start_daemon()
    scheduler.send(queued("b", job_name="b-name"))
    site.job("b")
    as_json.signal(signal.SIGCONT)
    seen("b")
    numbers = [event["sequence"] for event in events()]
    assert numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    assert "store changed" not in as_json.output

    daemon.stop()
    shutil.rmtree(site.folder / "daemon")
    site.start_daemon()
    Scheduler(site, "second").send(queued("c", job_name="c-name"))
    seen("c")
    assert f"store changed from {old_store} to {site.get('queues')['storeId']}" in as_json.output
    new = [event["job"]["jobId"] for event in events() if event["event"] == "NEW_STATE"]
    assert new == ["bobs", "a", "b", "c"]
    assert "  c  alice  c-name  QUEUED\n" in readable.output and "bobs" not in readable.output

    before = readable.output
    assert readable.stop(signal.SIGINT) == -signal.SIGINT
    assert readable.output == before
