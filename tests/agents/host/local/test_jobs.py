"""Local jobs: real wrappers, a real host agent, and what it sends through Mosquitto."""

import contextlib
import getpass
import json
import os
import signal
import socket
import subprocess
import time

import psutil
import pytest

from drmon_agents.host.local.protocol import MAX_MESSAGE, socket_address
from drmon_agents.host.local.server import MAX_CALLS_PER_USER
from tests.harness.host.actors import Actor
from tests.harness.host.watching import HostWatch
from tests.harness.processes import DRMON, clean_environment, drmon
from tests.harness.waiting import need, unavailable

MB = 2**20
# Longer than a socket's address may be.
STATE = "state-" + "x" * 120


class Host(HostWatch):
    def __init__(self, site):
        site.start_broker()
        super().__init__(site)
        self.site, self.state = site, site.folder / STATE
        self.wrapper = [*DRMON, "run", "--state-dir", self.state, "--"]

    def start(self):
        flags = ["--interval", 0.2, "--name", "here"]
        self.agent = self.site.start_service(STATE, "agent", "host", *flags)
        self.next_sample()

    def run(self, *command):
        return drmon("run", "--state-dir", self.state, *command)

    @contextlib.contextmanager
    def call(self):
        with socket.socket(socket.AF_UNIX) as connection, socket_address(self.state) as address:
            connection.settimeout(30)
            connection.connect(address)
            yield connection

    def send(self, payload):
        with self.call() as connection:
            try:
                connection.sendall(payload)
                return connection.recv(10)
            except ConnectionError:
                return b""


@pytest.fixture
def host(site):
    place = Host(site)
    place.start()
    return place


def announcement(**changes):
    message = {
        "nonce": "n",
        "name": "raw",
        "command": "raw",
        "startTime": time.time(),
        "startTicks": int(time.clock_gettime(time.CLOCK_BOOTTIME) * os.sysconf("SC_CLK_TCK")),
        "before": {"cpuTime": 0},
    }
    return json.dumps(message | changes).encode() + b"\n"


def test_short_commands_and_how_they_end(host):
    assert host.run("--name", "quick", "--", "true").stderr == ""
    host.run("--", "sh", "-c", "exit 3", os.fsdecode(b"\xff"))
    host.run("--", "sh", "-c", "kill -TERM $$")
    host.run("--", "/nonexistent", "x" * MAX_MESSAGE)
    done, failed, killed, missing = host.wait_records("Accounting", 4)
    assert [r["type"] for r in host.records()] == ["JobChanged", "TaskEnded", "Accounting"] * 4

    job = done["job"]
    assert job["jobId"].startswith("local-") and job["jobId"].endswith("@here")
    assert (job["jobName"], job["jobOwner"]) == ("quick", getpass.getuser())
    assert (job["queueName"], job["original"]) == ("local", "KNOWN")
    assert job["allocatedMachines"] == [{"machineName": "here", "slots": 1}]
    assert done["end"] == {"final": True, "exitStatus": 0}
    # Python takes ten times this CPU, memory and I/O to start.
    assert done["cpuTime"] < 0.03 and done["readBytes"] < 50_000
    assert done.get("peakMemory", 0) < 5 * MB

    assert failed["end"] == {"final": True, "exitStatus": 3}
    assert failed["job"]["current"]["args"] == ["-c", "exit 3", "\ufffd"]
    assert killed["end"] == {"final": True, "terminatingSignal": "SIGTERM", "cause": "SIGNALLED"}
    assert (missing["end"]["exitStatus"], missing["end"]["cause"]) == (127, "START_FAILED")

    (machine, *_) = host.subscriber.messages("/machine")
    assert machine["updateTime"] and list(host.samples()[-1]["loads"]) == ["here"]


def test_usage_suspension_and_a_restart_of_the_agent(host):
    with Actor(host.wrapper) as actor:
        daemon = actor.do(f"worker(0.3, {MB}, daemon=True)")
        host.task(lambda task: task["processes"] == 2 and task["cpuTime"] >= 0.3)
        os.kill(daemon, signal.SIGKILL)
        actor.do(f"len(b'x' * {80 * MB})")
        before = host.task(
            lambda t: t["processes"] == 1 and t["memory"] < 20 * MB and t["peakMemory"] > 80 * MB
        )

        os.kill(actor.pid, signal.SIGSTOP)
        host.wait_records("JobChanged", 2)
        os.kill(actor.pid, signal.SIGCONT)
        states = [record["job"]["jobState"] for record in host.wait_records("JobChanged", 3)]
        assert states == ["RUNNING", "SUSPENDED", "RUNNING"]

        host.agent.kill()
        host.start()
        after = host.task()
        assert (after["jobId"], after["startTime"]) == (before["jobId"], before["startTime"])
        actor.do("worker(0.2, daemon=True)")
        spent = actor.cpu_time() + 0.5
    (end,) = host.wait_records("Accounting")
    assert end["cpuTime"] == pytest.approx(spent, abs=0.1)
    assert end["writtenBytes"] == pytest.approx(MB, rel=0.01)
    assert end["peakMemory"] >= before["peakMemory"]
    assert host.next_sample()["tasks"] == []


def test_a_job_that_starts_before_the_agent_and_ends_while_it_is_down(site):
    host = Host(site)
    with Actor(host.wrapper) as actor:
        actor.do("worker(0.2, daemon=True)")
        host.start()
        host.task(lambda task: task["processes"] == 2 and task["cpuTime"] >= 0.2)
        host.agent.kill()
        actor.tell("os._exit(5)")
    host.start()
    (end,) = host.wait_records("Accounting")
    assert end["end"]["exitStatus"] == 5 and end["cpuTime"] >= 0.2
    assert [record["type"] for record in host.records()] == [
        "JobChanged",
        "TaskEnded",
        "Accounting",
    ]


def test_a_killed_wrapper_leaves_a_job_that_lasts_as_long_as_its_processes(host):
    with Actor(host.wrapper) as actor:
        host.task(lambda task: task["processes"] == 1)
        actor.popen.kill()
        actor.do("burn(0.2)")
        host.task(lambda task: task["cpuTime"] == pytest.approx(actor.cpu_time(), abs=0.05))
    host.wait_records("JobGone")
    assert [record["type"] for record in host.records()] == ["JobChanged", "TaskEnded", "JobGone"]


def test_a_hung_agent_holds_up_no_command_and_catches_up(host):
    host.agent.signal(signal.SIGSTOP)
    done = host.run("--", "sh", "-c", "echo out; exit 4")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (4, "out\n", 1)
    host.agent.signal(signal.SIGCONT)
    assert host.wait_records("Accounting")[0]["end"]["exitStatus"] == 4
    host.next_sample()
    assert [record["type"] for record in host.records()].count("JobChanged") == 1


def test_what_a_shell_did_before_it_became_the_wrapper_is_not_the_jobs(host):
    busy = '(i=0; while [ $i -lt 200000 ]; do i=$((i+1)); done); exec "$@"'
    command = ["sh", "-c", busy, "-", *host.wrapper, "true"]
    subprocess.run(command, env=clean_environment(), check=True)
    assert host.wait_records("Accounting")[0]["cpuTime"] < 0.05


def test_the_kernel_names_the_owner(host):
    if os.geteuid() != 0:
        unavailable("acting as another user needs root")
    caps = ["--inh-caps", "+dac_read_search", "--ambient-caps", "+dac_read_search"]
    nobody = [need("setpriv", "util-linux"), "--reuid", "nobody", "--clear-groups", *caps]
    command = [*nobody, *host.wrapper, "true"]
    subprocess.run(command, env=clean_environment(USER="root", LOGNAME="root"), check=True)
    assert host.wait_records("Accounting")[0]["job"]["jobOwner"] == "nobody"


def test_a_message_cannot_name_an_owner_or_a_process(host):
    with Actor() as other:
        other.do("burn(0.1)")
        host.next_sample()
        assert host.send(announcement(pid=other.pid, jobOwner="alice", uid=1)) == b"ok\n"
        task = host.task()
    assert (task["jobOwner"], task["processes"]) == (getpass.getuser(), 0)
    assert host.send(announcement(nonce="a second job of the same process")) == b""


def test_broken_clients_do_not_stop_the_agent(host):
    for payload in (b"\xff\n", b"[]\n", announcement(startTime=-1), b"x" * (MAX_MESSAGE + 1)):
        assert host.send(payload) == b""
    with contextlib.ExitStack() as stack:
        silent = [stack.enter_context(host.call()) for _ in range(MAX_CALLS_PER_USER + 10)]
        host.next_sample()
        assert {connection.recv(1) for connection in silent} == {b""}
    host.run("--", "true")
    assert len(host.wait_records("Accounting")) == 1
    assert host.agent.output.count("dropped a call") == 1
    assert psutil.Process(host.agent.popen.pid).num_fds() < 30

    assert host.agent.stop() == 0
    assert not (host.state / "host.sock").exists()


def test_the_daemon_makes_jobs_of_them(host):
    host.site.start_daemon()
    with Actor(host.wrapper) as actor:
        actor.do("burn(0.3)")
        job_id = host.task(lambda task: task["cpuTime"] >= 0.3)["jobId"]
        host.site.job(job_id, jobState="RUNNING", processes=1, slots=1, attempt=1)
        spent = actor.cpu_time()
        actor.tell("os._exit(3)")
    job = host.site.job(job_id, jobState="FAILED", exitStatus=3, attempt=1, partial=False)
    assert job["cpuTime"] == pytest.approx(spent, abs=0.05)
    assert [task["taskId"] for task in job["tasks"]] == ["master"]
