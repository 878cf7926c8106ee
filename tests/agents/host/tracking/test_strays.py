"""Users' processes that belong to no job. The batch systems' lab tests have real jobs."""

import os
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from drmon_agents.host.kernel.procfs import PAGE, TICKS_PER_SECOND, PidState, ProcFs
from drmon_agents.host.node import Survey
from drmon_agents.host.processes.table import ProcessTable
from drmon_agents.host.tracking import strays
from drmon_agents.host.tracking.strays import MAX_USERS, StrayFinder
from drmon_schemas.activity import Strays
from tests.harness.host.slurm_tree import SCOPE, SlurmHost
from tests.harness.host.trees import write
from tests.harness.waiting import unavailable, wait_for

SECOND = TICKS_PER_SECOND


class Host(SlurmHost):
    def __init__(self, root):
        super().__init__(root)
        self.now, self.finder = 1000, None
        self.add(5, parent=1, start=5, uid=0, name="slurmd")
        self.add(6, parent=1, start=5, uid=0, name="sshd")

    def strays(self, samples=1, **survey):
        """After that many more samples, ten seconds apart."""
        for _ in range(samples):
            self.now += 10 * SECOND
            self.set_clock(self.now)
            self.sample()
            self.finder = self.finder or StrayFinder(self.table)
            meters = list(self.tasks.meters.values())
            self.finder.update(self.node.survey()._replace(**survey), meters)
        return self.finder.by_uid


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


@pytest.mark.parametrize("idle_samples", [1, 2])
def test_a_hog_shows_within_three_samples_and_goes_at_once(host, idle_samples):
    host.parallel_job()
    assert host.strays(idle_samples) == {}
    start = host.now + 1
    host.add(70, parent=6, start=start, name="bash", pages=3)
    for sample in (1, 2, 3):
        host.add(71, parent=70, start=start, name="hog", cpu=sample * 20 * SECOND, pages=2)
        found = host.strays()
    assert found == {
        1000: Strays(owner=None, processes=2, cpus=2, memory=5 * PAGE, commands=["hog", "bash"])
    }
    host.remove(71)
    host.add(70, parent=6, start=start, name="bash", reaped=65 * SECOND)
    assert host.strays()[1000].cpus == 0.5


def test_a_host_that_has_long_had_no_strays_is_searched_once_a_process_starts(host, monkeypatch):
    monkeypatch.setattr(ProcFs, "pid_state", lambda proc: state)
    state = PidState(69, 9)
    assert host.strays(6) == {}
    state = PidState(70, 10)
    host.add(70, parent=6, start=host.now)
    assert host.strays(3).keys() == {1000}


def test_what_is_a_jobs_or_the_systems_is_no_stray(host):
    host.parallel_job()
    write(host.root, {"etc/login.defs": "#UID_MIN 1\nUID_MIN\t\t 500"})
    for pid, uid in (70, 499), (71, 65534), (72, 61200), (73, 500):
        host.add(pid, parent=1, start=700, uid=uid)
    # A step that has no title yet, a prolog, and a process in the job's cgroup but in no task's.
    host.add(80, parent=1, start=700, uid=0, name="slurmstepd")
    host.add(81, parent=80, start=700)
    host.add(82, parent=5, start=700)
    host.add(83, parent=6, start=700)
    write(host.root, {"proc/83/cgroup": f"0::{SCOPE.removeprefix('sys/fs/cgroup')}/job_12/x"})
    host.add(os.getpid() + 100, parent=os.getpid(), start=700)
    host.add(os.getpid(), parent=1, start=700)
    # A daemon's name does not make a daemon.
    host.add(84, parent=1, start=700, uid=2000, name="slurmstepd")
    assert host.strays(3).keys() == {500, 2000}


def test_a_daemon_that_may_be_a_jobs_is_a_stray_only_after_the_job(host):
    host.stepd(20, "12.batch")
    host.add(21, parent=20, start=510)
    host.add(70, parent=1, start=700, cpu=900 * SECOND)
    assert host.strays(3) == {}
    host.remove(21)
    host.remove(20)
    assert (host.strays(3)[1000].processes, host.strays()[1000].cpus) == (1, 0)


def test_a_process_that_is_outside_its_job_for_a_moment_is_no_stray(host):
    host.strays(2)
    host.add(70, parent=6, start=host.now, cpu=5 * SECOND)
    assert host.strays() == {}
    host.remove(70)
    assert host.strays() == {}


def test_a_shell_is_not_charged_for_the_job_that_it_waited_for(host):
    host.add(70, parent=6, start=400, name="bash")
    host.stepd(20, "12.batch", parent=70)
    host.strays(2)
    host.remove(20)
    host.add(70, parent=6, start=400, name="bash", reaped=900 * SECOND)
    assert [host.strays()[1000].cpus for _ in range(2)] == [0, 0]


def test_it_is_unknown_while_the_agent_cannot_tell(host):
    host.add(70, parent=6, start=400)
    assert host.strays() is None
    assert host.strays()
    assert host.strays(complete=False) is None
    host.remove(5)
    assert host.strays(3) is None


def test_the_busiest_users_come_first_and_the_rest_are_left_out(host):
    for sample in (1, 2):
        for n in range(MAX_USERS + 5):
            host.add(100 + n, parent=6, start=400, uid=1000 + n, cpu=sample * n)
        found = host.strays()
    assert list(found) == list(reversed(range(1005, 1005 + MAX_USERS)))


def test_the_rate_of_real_short_processes_is_what_their_parent_counts(monkeypatch):
    if os.geteuid() != 0:
        unavailable("running as another user needs root")
    monkeypatch.setattr(strays, "MIN_STAY", 1)
    monkeypatch.setattr(strays, "MAX_USERS", 1000)
    table, uid = ProcessTable(ProcFs(Path("/"))), 3_000_000 + os.getpid()
    finder, survey, marks = StrayFinder(table), Survey([], [], True, daemons=(b"none",)), {}
    # The test stands in for the agent, whose children are no strays.
    monkeypatch.setattr(os, "getpid", lambda: 0)
    loop = "while :; do sh -c 'i=0; while [ $i -lt 8000 ]; do i=$((i+1)); done'; sleep 0.02; done"

    def found():
        table.refresh()
        used, before = sum(shell.cpu_times()[:4]), finder._searched
        finder.update(survey, [])
        if finder._searched != before:
            marks[time.monotonic()] = used
        return (finder.by_uid or {}).get(uid)

    with psutil.Popen(["sh", "-c", loop], user=uid, cwd="/", stdin=subprocess.DEVNULL) as shell:
        try:
            own = wait_for(found, "the strays")
        finally:
            shell.kill()
    (then, before), (now, after) = list(marks.items())[-2:]
    assert own.cpus == pytest.approx((after - before) / (now - then), rel=0.3, abs=0.05)
    assert own.commands[0] == "sh" and 0 < own.memory < 2**22
