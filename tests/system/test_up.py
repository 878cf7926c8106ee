"""`drmon up`, as a person at a terminal uses it."""

import contextlib
import json
import os
import re
import shlex
import signal
import socket
import sqlite3
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.harness.gridengine.idle_cell import cell_with_no_qmaster
from tests.harness.processes import DRMON, clean_environment, drmon
from tests.harness.site import Subscriber
from tests.harness.waiting import need, wait_for

SCRIPT = Path(sys.executable).with_name("drmon")
LAST_LINE = "Ctrl-C stops it.\n"
DEMO = {f"demo-{name}" for name in ("cpu", "memory", "io", "fails", "short", "crashes", "hangs")}


def own_ports(site):
    return ["--listen", f":{site.http_port}", "--mqtt-listen", f":{site.mqtt_port}"]


def start_up(site, *args, program=DRMON, env=None):
    """In a process group of its own, as a shell starts it, and with every warning shown."""
    up = site.start(
        "up",
        [*program, "up", "--state-dir", site.folder / "my state", "--interval", "0.3", *args],
        env={"PYTHONWARNINGS": "default", **(env or {})},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_for(lambda: LAST_LINE in up.output or up.popen.poll() is not None, "the banner")
    assert LAST_LINE in up.output
    return up


def press_ctrl_c(up):
    os.killpg(up.popen.pid, signal.SIGINT)
    assert up.popen.wait(40) == 0


def suggestions(up):
    return [
        shlex.split(line) for line in up.output.split("try:\n\n")[1].split("\n\n")[0].split("\n")
    ]


def as_printed(command):
    done = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def jobs_by_name(site):
    return {job["jobName"]: job for job in site.get("jobs")["items"]}


def alive(processes):
    """An orphan stays a zombie where nothing reaps it, as in many containers."""
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def test_every_suggested_command_works_and_ctrl_c_is_clean_with_clients_attached(site):
    need("mosquitto_sub", "mosquitto-clients")
    up = start_up(
        site, "--listen", ":0", "--mqtt-listen", ":0", "--cluster", "a b", program=[SCRIPT]
    )
    site.http_port = int(re.search(r":(\d+)/metrics", up.output)[1])
    assert f"  Web page  http://127.0.0.1:{site.http_port}/\n" in up.output
    jobs, machines, watch, run, subscribe = suggestions(up)
    subscriber = Subscriber(site.start("mosquitto_sub", subscribe))
    watcher = site.start("watch", watch)
    wait_for(lambda: "Watching" in watcher.output)
    assert as_printed(run) == ""

    wait_for(lambda: "RUNNING -> DONE" in watcher.output)
    wait_for(lambda: [m for m in subscriber.messages() if m["job"]["jobState"] == "DONE"])
    assert all(re.fullmatch(r"drmon/v1/a%20b/jobs/.*/state", t) for t, _ in subscriber.raw())
    assert re.search(r"sleep .* DONE ", as_printed(jobs))
    assert site.get("machines")["items"][0]["name"] in as_printed(machines)
    assert "drmon_machine_slots{" in site.fetch("/metrics")[1]

    press_ctrl_c(up)
    assert up.output.startswith("drmon ") and up.output.endswith(LAST_LINE)


def test_retained_topics_and_receipts_pass_through_the_embedded_broker(site):
    up = start_up(site, *own_ports(site))
    receipts = site.subscribe("drmon/v1/default/receipts/#")
    assert drmon("run", "--state-dir", site.folder / "my state", "--", "false").returncode == 1
    job = site.job(wait_for(lambda: jobs_by_name(site).get("false"))["jobId"], jobState="FAILED")
    wait_for(lambda: [receipt for receipt in receipts.messages() if receipt["through"]])

    def kept():
        events = site.subscribe("drmon/v1/default/jobs/#").messages()
        return [(e["job"]["jobId"], e["job"]["exitStatus"]) for e in events][-1:]

    wait_for(lambda: kept() == [(job["jobId"], 1)])
    press_ctrl_c(up)
    with contextlib.closing(sqlite3.connect(site.folder / "my state/host-outbox.sqlite")) as outbox:
        assert outbox.execute("SELECT count(*) FROM records").fetchone() == (0,)


def test_the_demo_uses_real_resources_and_ends_its_jobs(site):
    def in_full_swing():
        jobs = jobs_by_name(site)
        assert set(jobs) == DEMO
        assert (jobs["demo-cpu"]["cpuTime"] or 0) > 0.5 and jobs["demo-cpu"]["processes"] >= 2
        assert (jobs["demo-memory"]["memory"] or 0) > jobs["demo-io"]["memory"] + 10 * 2**20
        assert (jobs["demo-io"]["writtenBytes"] or 0) > 0
        assert (jobs["demo-fails"]["jobState"], jobs["demo-fails"]["exitStatus"]) == ("FAILED", 3)
        return True

    up = start_up(site, "--demo", *own_ports(site))
    wait_for(in_full_swing)
    crashed = site.job(jobs_by_name(site)["demo-crashes"]["jobId"], terminatingSignal="SIGSEGV")
    assert site.get(f"jobs/{crashed['jobId']}/findings")["findings"][0]["kind"] == "SIGNALLED"
    assert "`drmon why JOB`" in up.output and "demo-crashes" in up.output
    processes = psutil.Process(up.popen.pid).children(recursive=True)
    press_ctrl_c(up)
    wait_for(lambda: not alive(processes))
    assert up.output.startswith("drmon ") and up.output.endswith(LAST_LINE)

    # The daemon alone, so that only what was stored before the exit can show.
    site.start("daemon", [*DRMON, "daemon", "--state-dir", site.folder / "my state",
        "--broker", site.broker_url, "--listen", f":{site.http_port}"])  # fmt: skip
    jobs = wait_for(lambda: jobs_by_name(site))
    assert {job["jobState"] for job in jobs.values()} <= {"DONE", "FAILED"}
    assert jobs["demo-cpu"]["terminatingSignal"] == "SIGTERM"


def test_no_demo_job_outlives_a_killed_up(site):
    up = start_up(site, "--demo", *own_ports(site))
    wait_for(lambda: set(jobs_by_name(site)) == DEMO)
    processes = psutil.Process(up.popen.pid).children(recursive=True)
    assert alive(processes)
    up.kill()
    wait_for(lambda: not alive(processes))


def test_a_cell_with_no_qmaster_costs_one_line(site):
    up = start_up(site, *own_ports(site), env=cell_with_no_qmaster(site.folder))
    statuses = site.subscribe("drmon/v1/default/schedulers/+/status")
    wait_for(lambda: len({s["pollDuration"] for s in statuses.messages() if s["pollError"]}) >= 3)
    assert drmon("run", "--state-dir", site.folder / "my state", "--", "true").returncode == 0
    wait_for(lambda: jobs_by_name(site).get("true", {}).get("jobState") == "DONE")
    (job,) = json.loads(drmon("jobs", "--json", "--url", site.url).stdout)
    assert not job["stale"]
    press_ctrl_c(up)
    assert "gridengine and local jobs" in up.output
    (warning,) = [line for line in up.output.splitlines() if re.search("WARNING|ERROR", line)]
    assert "qmaster" in warning


def test_up_moves_off_the_usual_broker_port_if_that_is_taken(site):
    with contextlib.ExitStack() as stack:
        # If the bind fails, another program has the port, which serves the test as well.
        with contextlib.suppress(OSError):
            stack.enter_context(socket.create_server(("127.0.0.1", 1883)))
        up = start_up(site, "--listen", f":{site.http_port}")
        asked = drmon("up", "--listen", ":0", "--mqtt-listen", ":1883", "--state-dir", site.folder)
    assert asked.returncode == 1 and "cannot listen on 127.0.0.1:1883" in asked.stderr
    site.mqtt_port = int(re.search(r"Port 1883 is taken, so the broker is on (\d+)", up.output)[1])
    assert str(site.mqtt_port) in suggestions(up)[-1]
    status = site.subscribe("drmon/v1/default/daemon/status")
    wait_for(lambda: [message for message in status.messages() if message["online"]])
    assert up.stop() == 0


@pytest.mark.parametrize("flag", ["--listen", "--mqtt-listen"])
def test_a_busy_port_gets_one_line(site, flag):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        busy = f"127.0.0.1:{holder.getsockname()[1]}"
        done = drmon("up", *own_ports(site), flag, busy, "--state-dir", site.folder)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == (
        f"Error: cannot listen on {busy}: Address already in use; "
        f"choose another address with {flag}\n"
    )


def test_a_part_that_cannot_start_stops_the_rest_with_one_line(site):
    agent = site.start_service("state", "agent", "host")
    wait_for(lambda: "waiting for the broker" in agent.output)
    args = ["--listen", ":0", "--mqtt-listen", ":0", "--state-dir", site.folder / "state"]
    done = drmon("up", "--demo", *args)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("Error: another drmon is using") and done.stderr.count("\n") == 1
