"""Checking only the new pids must give the same figures as listing everything."""

import copy
import random
import subprocess
import threading
from pathlib import Path

import pytest

from drmon_agents.host.kernel import cgroupfs
from drmon_agents.host.kernel.procfs import PidState, ProcFs, VmStat
from drmon_agents.host.processes.table import MAX_NEW_PIDS, PidChanges
from tests.harness.host.slurm_tree import (
    RANK,
    SCOPE,
    QuietHost,
)
from tests.harness.host.trees import FakeProc, write
from tests.harness.waiting import wait_for

INSIDE = f"{SCOPE.removeprefix('sys/fs/cgroup')}/job_12/{RANK}"


class BusyHost(QuietHost):
    """Processes come and go, in rank 5 and beside it, and the rank's memory never moves."""

    def __init__(self, root):
        super().__init__(root)
        self.parallel_job()
        self.members, self.others = {35: 35}, []
        self.cpu, self.kills, self.host_kills = 30, 0, 0
        self.show()

    def hand_out(self, *, stays):
        last, links = self.pid_state
        self.pid_state = PidState(last + 1, links + stays)
        return last + 1

    def start(self, cgroup, parent):
        self.add(pid := self.hand_out(stays=True), parent=parent, start=pid + 600)
        write(self.root, {f"proc/{pid}/cgroup": f"0::{cgroup}"})
        return pid

    def reap(self, pid):
        self.remove(pid)
        self.pid_state = self.pid_state._replace(links=self.pid_state.links - 1)

    def show(self):
        for pid, read in self.members.items():
            write(self.root, {f"proc/{pid}/io": f"rchar: {read}\nwchar: 0\nsyscr: 1"})
        write(self.root, {"proc/vmstat": f"pgfault 1\noom_kill {self.host_kills}"})
        self.rank(self.members, cpu=self.cpu, kills=self.kills)

    def act(self, dice):
        action = dice.choice(["fork", "exit", "kill", "read", "start", "stop", "pass", "rest"])
        self.cpu += action in ("fork", "exit", "kill", "read")
        if action == "fork":
            self.members[self.start(INSIDE, 35)] = 0
        elif action in ("exit", "kill") and len(self.members) > 1:
            self.reap(pid := dice.choice(list(self.members)[1:]))
            self.members[35] += self.members.pop(pid)
            self.kills += action == "kill"
            self.host_kills += action == "kill"
        elif action == "read":
            self.members[dice.choice(list(self.members))] += dice.randrange(1000)
        elif action == "start":
            self.others.append(self.start("/user.slice", 1))
        elif action == "stop" and self.others:
            self.reap(self.others.pop(dice.randrange(len(self.others))))
        elif action == "pass":
            self.hand_out(stays=False)
        self.show()


@pytest.fixture
def host(tmp_path, monkeypatch):
    made = BusyHost(tmp_path)
    monkeypatch.setattr(ProcFs, "pid_state", lambda proc: made.pid_state)
    return made


@pytest.mark.parametrize("seed", range(8))
def test_the_figures_are_those_of_an_agent_that_skips_nothing(host, monkeypatch, seed):
    dice, thorough = random.Random(seed), copy.copy(host)
    for _ in range(60):
        for _ in range(dice.choice([0, 1, 1, 2, 4])):
            host.act(dice)
        quick = host.sample()
        with monkeypatch.context() as patch:
            patch.setattr(ProcFs, "pid_state", lambda proc: None)
            patch.setattr(ProcFs, "vmstat", lambda proc: VmStat(0, None))
            assert quick == thorough.sample()
        rank = quick["12/0.5"]
        assert (rank.processes, rank.oom_kills) == (len(host.members), host.kills)
        assert rank.read_bytes == sum(host.members.values())
        if dice.random() < 0.3:
            assert host.table.processes.keys() == thorough.table.processes.keys()


def test_a_process_elsewhere_has_no_cgroup_listed(host, monkeypatch):
    host.settle()
    listed, real = [], cgroupfs.read_pids
    monkeypatch.setattr(cgroupfs, "read_pids", lambda f: listed.append(f.path) or real(f))
    host.start("/user.slice", 1)
    host.sample()
    assert not [path for path in listed if path.endswith(RANK)]
    host.start(INSIDE, 35)
    host.sample()
    assert [path for path in listed if path.endswith(RANK)]


def test_an_oom_kill_that_the_host_counted_a_moment_earlier(host):
    host.settle()
    host.host_kills = 1
    host.show()
    assert host.sample()["12/0.5"].oom_kills == 0
    host.kills = 1
    host.show()
    assert host.sample()["12/0.5"].oom_kills == 1


def test_a_step_that_ends_while_a_process_passes(host):
    host.settle()
    host.end_step()
    host.pid_state = PidState(host.pid_state.last_pid + 1, host.pid_state.links - 3)
    assert set(host.sample()) == {"12/batch.0"}
    assert set(host.ended) == {"0.4", "0.5"}


@pytest.mark.parametrize("last_pid", [99, 101 + MAX_NEW_PIDS])
def test_pids_that_wrapped_or_are_many_take_a_listing(tmp_path, last_pid):
    proc, then, now = ProcFs(FakeProc(tmp_path).root), PidState(100, 5), PidState(last_pid, 5)
    changes = PidChanges(then, now, proc)
    assert changes.started is None and not changes.same_processes


def test_a_real_process_and_a_real_thread_are_found():
    proc, done = ProcFs(Path("/")), threading.Event()
    if not proc.pid_state():
        pytest.skip("this kernel does not tell its last pid")

    def found(pid):
        return PidChanges(PidState(pid - 1, 0), PidState(pid, 0), proc).started

    (thread := threading.Thread(target=done.wait)).start()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        alive = [found(pid) for pid in (child.pid, thread.native_id)]
        done.set()
    assert alive == [{child.pid}, {thread.native_id}]
    wait_for(lambda: not found(child.pid) and not found(thread.native_id))
