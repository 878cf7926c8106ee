"""Real services whose disk fills up, whose outbox overflows, or whose reads hang."""

import contextlib
import errno
import os
import shutil
import socket
import sqlite3
import subprocess
import time
from pathlib import Path

import pytest

from tests.harness.daemon.scraping import scrape
from tests.harness.gridengine.idle_cell import cell_with_no_qmaster
from tests.harness.processes import DRMON
from tests.harness.reports import ended
from tests.harness.senders import Scheduler
from tests.harness.system.clocks import Clock
from tests.harness.waiting import need, unavailable, wait_for

WATCHDOG = 2


class Cell:
    """Jobs end when a test says so, and each has used one second."""

    def __init__(self, folder):
        self.environment = cell_with_no_qmaster(folder)
        self.accounting = Path(self.environment["SGE_ROOT"], "default/common/accounting")
        self.ended = 0

    def end(self, count):
        now = int(time.time())
        with self.accounting.open("a") as file:
            for number in range(self.ended + 1, self.ended + count + 1):
                file.write(
                    f"all.q:node1:staff:alice:work:{number}:sge:0:{now - 9}:{now - 5}:{now}:0:0:5:"
                    f"1.0:0.0:4704.0{':0' * 14}:NONE:defaultdepartment:NONE:1:0:1.0:0.0:0.0:"
                    "-q all.q:0.0:NONE:0.0:0:0\n"
                )
        self.ended += count


class Disk:
    """A small tmpfs, which only the commands that begin with `prefix` can see."""

    def __init__(self, site):
        self._site, self.path = site, site.folder / "disk"
        self.path.mkdir()
        unshare = [need("unshare", "util-linux"), "--mount"]
        if subprocess.run([*unshare, "true"], capture_output=True).returncode:
            unavailable("a small disk needs a mount namespace, and so root")
        script = 'mount -n -t tmpfs -o size=32m none "$0" && echo mounted && exec sleep infinity'
        holder = site.start("disk", [*unshare, "sh", "-c", script, self.path])
        wait_for(lambda: "mounted" in holder.output)
        self.prefix = ["nsenter", "--mount", "--target", holder.popen.pid]
        self.inside = Path(f"/proc/{holder.popen.pid}/root{self.path}")
        self._ballast = self.inside / "ballast"

    def start(self, *args, **options):
        flags = ["--broker", self._site.broker_url, "--state-dir", self.path]
        return self._site.start(args[0], [*self.prefix, *DRMON, *args, *flags], **options)

    def fill(self):
        with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
            self._ballast.write_bytes(bytes(33 * 2**20))

    def free(self):
        self._ballast.unlink()


@pytest.fixture
def cell(site):
    return Cell(site.folder)


def watching(agent):
    """Wait for a poll, which comes only after the agent has its cursor in the accounting file."""
    wait_for(lambda: "the poll failed" in agent.output)
    return agent


def fails_loudly(service):
    assert service.popen.wait(30) == 1
    last = service.output.splitlines()[-1]
    assert last.startswith("Error: cannot ") and ".sqlite" in last, service.output
    assert "Traceback" not in service.output


def all_done_once(site, count):
    wait_for(lambda: len(site.get_all("jobs?state=DONE")) == count, "the jobs")
    assert scrape(site)['drmon_owner_cpu_seconds_total{owner="alice",queue="all.q"}'] == count
    assert [event["sequence"] for event in site.get_all("events")] == [*range(1, count + 1)]


@pytest.mark.parametrize("victim", ["scheduler", "daemon"])
def test_a_full_disk_ends_the_service_and_loses_no_job(site, cell, victim):
    disk = Disk(site)
    commands = {
        "daemon": ["daemon", "--listen", f"127.0.0.1:{site.http_port}"],
        "scheduler": ["agent", "scheduler"],
    }

    def start(name):
        if name == victim:
            return disk.start(*commands[name], env=cell.environment)
        return site.start_service(name, *commands[name], env=cell.environment)

    site.start_broker()
    services = {name: start(name) for name in commands}
    watching(services["scheduler"])
    cell.end(10)
    all_done_once(site, 10)
    disk.fill()
    cell.end(300)
    fails_loudly(services[victim])
    disk.free()
    start(victim)
    all_done_once(site, 310)


@pytest.mark.parametrize("shrinkable", [True, False], ids=["new store", "released store"])
def test_a_shorter_retention_frees_a_disk_that_the_store_has_filled(site, shrinkable):
    def start(*flags, **options):
        return disk.start("daemon", "--listen", f"127.0.0.1:{site.http_port}", *flags, **options)

    def is_up(daemon):
        wait_for(lambda: daemon.popen.poll() is not None or site.fetch("/readyz")[0] == 200)
        return daemon.popen.poll() is None

    def send_jobs():
        ids = range(scheduler.sent, scheduler.sent + 12)
        scheduler.send(*(ended(str(n), job={"job_name": "x" * 20_000}) for n in ids))
        wait_for(lambda: daemon.popen.poll() or site.fetch(f"/api/v1/jobs/{ids[-1]}")[0] == 200)

    disk, scheduler = Disk(site), Scheduler(site)
    if not shrinkable:
        old = shutil.copy(Path(__file__).parents[1] / "release/slurm/store.sqlite", site.folder)
        # Otherwise the released store's scheduler agent would hold the cluster for a minute.
        with contextlib.closing(sqlite3.connect(old)) as db, db:
            db.execute("DELETE FROM things")
        shutil.copy(old, disk.inside)
    site.start_broker()
    # Restarts, as by systemd, must not use up the room that pruning needs.
    for _ in range(4):
        daemon = start()
        while is_up(daemon):
            send_jobs()
        fails_loudly(daemon)
    for _ in range(2):
        disk.fill()
        fails_loudly(daemon := start())
        assert "the disk is full; free some space, or shorten history_days" in daemon.output
    before = (disk.inside / "store.sqlite").stat().st_size
    daemon = start("--history-days", "1", env=Clock(site.folder / "clock", 2 * 86400).environment)
    assert is_up(daemon), daemon.output
    for _ in range(3):
        send_jobs()
    assert daemon.popen.poll() is None
    assert ((disk.inside / "store.sqlite").stat().st_size < before) == shrinkable


def test_a_full_disk_ends_the_host_agent_and_spares_the_job(site):
    def run(*command):
        wrapper = [*disk.prefix, *DRMON, "run", "--state-dir", disk.path, "--name", command[0]]
        return site.start("run", [*wrapper, "--", *command]).popen.wait(30)

    def ends():
        return {job["jobName"]: job["jobState"] for job in site.get("jobs")["items"]}

    disk = Disk(site)
    site.start_broker()
    agent = disk.start("agent", "host", "--interval", "0.2")
    site.start_daemon()
    wait_for(lambda: site.get("machines")["items"])
    assert run("true") == 0
    wait_for(lambda: ends() == {"true": "DONE"})
    disk.fill()
    assert run("sh", "-c", "exit 7") == 7
    fails_loudly(agent)
    fails_loudly(disk.start("agent", "host"))
    disk.free()
    agent = disk.start("agent", "host", "--interval", "0.2")
    wait_for(lambda: "connected" in agent.output)
    assert run("false") == 1
    wait_for(lambda: ends().items() >= {"true": "DONE", "false": "FAILED"}.items())
    assert ends().get("sh") in (None, "FAILED")


def test_past_its_cap_an_outbox_loses_the_oldest_and_the_daemon_counts_them(site, cell):
    flags = ["--outbox-size", "1", "--interval", "1"]
    agent = site.start_service("scheduler", "agent", "scheduler", *flags, env=cell.environment)
    watching(agent)
    cell.end(2000)
    wait_for(lambda: "the outbox is full" in agent.output)
    site.start_broker()
    daemon = site.start_daemon()
    site.job(2000, jobState="DONE")
    lost = int(scrape(site)['drmon_records_lost_total{reason="gap"}'])
    kept = sorted(int(job["jobId"]) for job in site.get_all("jobs"))
    assert lost > 0 and kept == [*range(lost + 1, 2001)]
    assert "records from schedulers/" in daemon.output and "were lost" in daemon.output


class Systemd:
    def __init__(self, listener, name):
        self._listener = listener
        self.environment = {"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": f"{WATCHDOG}000000"}

    def fed_within(self, seconds):
        self._listener.settimeout(seconds)
        try:
            while self._listener.recv(100) != b"WATCHDOG=1":
                pass
        except TimeoutError:
            return False
        return True


@pytest.fixture
def systemd(request):
    name = f"drmon-test-{os.getpid()}-{request.node.name}"[:100]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(f"\0{name}")
        yield Systemd(listener, name)


def starves(systemd, agent, loop):
    wait_for(lambda: f"ERROR {loop} has made no progress" in agent.output)
    wait_for(lambda: not systemd.fed_within(WATCHDOG), "the watchdog to starve")


def test_a_hung_log_file_starves_the_watchdog_and_does_not_block_the_exit(site, cell, systemd):
    env = cell.environment | systemd.environment
    agent = site.start_service("scheduler", "agent", "scheduler", "--interval", "0.5", env=env)
    watching(agent)
    assert all(systemd.fed_within(20) for _ in range(3))
    os.mkfifo(cell.accounting)
    # The agent's poll loop goes on.
    starves(systemd, agent, "the reading of the logs")
    assert agent.stop() == 1
    assert "exiting without waiting for work that hangs" in agent.output


def test_a_hung_spool_starves_the_watchdog_until_the_read_returns(site, systemd):
    jobs = site.folder / "spool" / socket.gethostname().partition(".")[0] / "active_jobs"
    jobs.mkdir(parents=True)
    flags = ["--interval", "0.2", "--execd-spool", site.folder / "spool"]
    agent = site.start_service("host", "agent", "host", *flags, env=systemd.environment)
    wait_for(lambda: "reading Grid Engine's tasks" in agent.output)
    assert all(systemd.fed_within(20) for _ in range(3))
    (jobs / "1.1").mkdir()
    os.mkfifo(pipe := jobs / "1.1/addgrpid")
    starves(systemd, agent, "the main loop")
    with pipe.open("w"):
        pipe.unlink()
    assert systemd.fed_within(20)
    assert agent.stop() == 0
