"""A host's tasks, from a made-up /proc and recorded ads."""

import json
import os
import pwd
import time

import pytest

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.host.kernel.procfs import ProcFs
from drmon_agents.host.processes.table import ProcessTable
from drmon_agents.host.tracking.tracker import TaskTracker
from drmon_agents.systems.htcondor.node.startd import Startds
from drmon_agents.systems.htcondor.node.survey import HTCondorNode, find_node
from drmon_bus.config.settings import HostSettings
from tests.harness.host import trees
from tests.harness.host.trees import FakeProc, v2_cgroup
from tests.harness.htcondor.recordings import text
from tests.harness.waiting import unavailable, wait_for

JOB = text("serial.q-long.txt")
USER = 42420
ADDRESS = "<10.78.0.1:9618?addrs=10.78.0.1-9618&noUDP&sock=startd_17_3d33>"


class Host:
    def __init__(self, root):
        self.root = root
        self.node = HTCondorNode(root)
        self.process(26, "condor_startd", parent=1)
        (root / "proc/uptime").write_text("500.0 1.0")
        (root / "proc/stat").write_text("btime 1798000000\n")

    def process(self, pid, name, uid=0, exe=None, cwd="/", args="", parent=26):
        folder = self.root / "proc" / str(pid)
        folder.mkdir(parents=True)
        (folder / "stat").write_text(f"{pid} ({name}) S {parent}" + " 1" * 40)
        (folder / "environ").write_text(f"A=b\0CONDOR_INHERIT=26 {ADDRESS} 1 18*3*0\0")
        (folder / "status").write_text(f"Uid:\t{uid}\t42421\nGroups:\t\n")
        (folder / "cmdline").write_text(f"{name} {args}".replace(" ", "\0"))
        (folder / "exe").symlink_to(exe or f"/usr/sbin/{name}")
        (folder / "cwd").symlink_to(cwd)

    def starter(self, pid, job=JOB, nested="", **process):
        sandbox = self.root / "execute" / f"dir_{pid}" / nested
        sandbox.mkdir(parents=True)
        write(sandbox / ".job.ad", job)
        write(sandbox / ".machine.ad", 'RemoteScheddName = "pool"\n')
        self.process(pid, "condor_starter", cwd=sandbox, **process)
        return sandbox

    def tasks(self):
        return [(task.job_id, task.task_id, task.role) for task in self.node.survey().tasks]


def write(path, content):
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o644), "w") as file:
        file.write(content)


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def test_htcondor_is_found_only_where_it_is_configured(host, monkeypatch):
    (host.root / "etc/condor").mkdir(parents=True)
    (host.root / "etc/condor/condor_config").touch()
    monkeypatch.setenv("CONDOR_CONFIG", "/nonexistent")
    assert find_node(HostSettings(), host.root) is None
    monkeypatch.delenv("CONDOR_CONFIG")
    assert find_node(HostSettings(), host.root).runs_here()


@pytest.mark.parametrize("nested", ["", "scratch"])
def test_a_starter_keeps_one_task(host, nested):
    sandbox = host.starter(123, nested=nested)
    host.process(122, "condor_shadow")
    # A fork that transfers files, and a starter that has no directory yet.
    host.process(124, "condor_starter", cwd=sandbox)
    host.process(125, "condor_starter")
    survey = host.node.survey()
    (task,) = survey.tasks
    assert (task.job_id, task.task_id, task.role, task.owner) == ("4.0@pool", "0", "MASTER", "lab")
    assert (task.selector.keeper_pid, task.selector.gid) == (123, None)
    assert task.start_time == pytest.approx((sandbox / ".job.ad").stat().st_mtime, abs=0.002)
    assert (survey.jobs, survey.complete) == ([("4.0@pool",)], True)
    assert HTCondorNode(host.root).survey() == survey


def test_the_nodes_of_a_parallel_job_share_the_id_of_its_first_ad(host):
    parallel = JOB.strip().replace("JobUniverse = 5", "JobUniverse = 11")
    host.starter(158, f"{parallel}\nNode = 0\n")
    host.starter(159, f"{parallel}\nNode = 1\n".replace("ProcId = 0", "ProcId = 1"))
    assert host.tasks() == [("4.0@pool", "0", "MASTER"), ("4.0@pool", "1", "SLAVE")]


def test_what_the_owner_can_put_in_the_queue_changes_no_id(host):
    edited = JOB.replace('"pool#4.0#', '"other#9.0#').strip()
    host.starter(123, f'{edited}\nNode = 7\nNote = "a\fClusterId = 9\f"\n')
    assert host.tasks() == [("4.0@pool", "0", "MASTER")]


def as_own_file(path, other):
    if os.geteuid():
        unavailable("giving a file away needs root")
    write(path, other.read_text())
    os.chown(path, USER, USER)
    os.utime(path)


def moved_in(path, other):
    # Timestamps advance by the kernel's tick.
    wait_for(lambda: time.time() > other.stat().st_mtime + 0.05)
    other.rename(path)


@pytest.mark.parametrize(
    ("put", "complaint"),
    [
        (as_own_file, "can be written by another account"),
        (moved_in, "has been moved"),
        (lambda path, other: path.hardlink_to(other), "has been moved"),
        (lambda path, other: path.symlink_to(other), "is not a plain file"),
        (lambda path, other: os.mkfifo(path), "is not a plain file"),
        (lambda path, other: None, "has been removed"),
    ],
)
def test_a_replaced_ad_is_not_believed(host, caplog, put, complaint):
    sandbox = host.starter(123)
    before = host.tasks()
    write(other := host.root / "other.ad", JOB.replace("ClusterId = 4", "ClusterId = 9"))
    (sandbox / ".job.ad").unlink()
    put(sandbox / ".job.ad", other)
    assert host.tasks() == before
    survey = HTCondorNode(host.root).survey()
    assert (survey.tasks, survey.jobs, survey.complete) == ([], [], False)
    assert f"starter 123 is not measured: .job.ad {complaint}" in caplog.text


@pytest.fixture
def startd(host, tmp_path, monkeypatch):
    """Sets what a stand-in for condor_status says of the slots."""
    program = tmp_path / "condor_status"
    program.write_text('#!/bin/sh\necho "$1 $2" >>"$0.calls"\ncat "$0.answer"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    host.node = HTCondorNode(host.root, Startds())

    def says(**jobs):
        claim = {"JobUniverse": 5, "RemoteScheddName": "pool", "RemoteUser": "lab@pool"}
        slots = [{"Name": f"{name}@pool", "JobId": job, **claim} for name, job in jobs.items()]
        program.with_suffix(".answer").write_text(json.dumps([{"Name": "slot1@pool"}, *slots]))

    return says


def current_starter(host, pid, job=JOB, uid=USER, **how):
    """As 25.14 lays it out. The job's account owns scratch/ and both ads."""
    if os.geteuid():
        unavailable("giving a file away needs root")
    sandbox = host.starter(pid, job, **{"nested": "scratch", **how})
    for name in ("htcondor", "user"):
        (sandbox.parent / name).mkdir(exist_ok=True)
    for path in (sandbox, *sandbox.iterdir()):
        os.chown(path, uid, uid)
        os.utime(path)
    return sandbox


@pytest.mark.parametrize("nested", ["", "scratch"])
@pytest.mark.parametrize(
    "args",
    [
        "-f -local-name slot_type_1 -a slot1_1 submit",
        "-f -a2 D_FULLDEBUG,log -a 4.0 -slot-name slot1_1 submit",
    ],
)
@pytest.mark.parametrize(
    "change",
    [
        lambda ad: None,
        lambda ad: ad.write_text(JOB.replace("ClusterId = 4", "ClusterId = 9")),
        lambda ad: ad.unlink(),
        lambda ad: (ad.unlink(), ad.symlink_to("/etc/passwd")),
    ],
)
def test_the_startd_names_a_job_whose_ads_are_its_own(host, startd, nested, args, change):
    startd(slot1_10="9.0", slot1_1="4.0")
    change(current_starter(host, 123, nested=nested, args=args) / ".job.ad")
    survey = host.node.survey()
    (task,) = survey.tasks
    assert (task.job_id, task.owner, task.unverified) == ("4.0@pool", "lab", False)
    assert (task.start_time, survey.complete) == (1798000000.01, True)
    assert [folder.path for folder in survey.watched] == [str(host.root / "execute")]
    assert host.node.survey() == survey
    assert (host.root / "condor_status.calls").read_text() == f"-direct {ADDRESS}\n"


def test_a_job_of_version_25_is_measured_through_its_cgroup(host, startd):
    """The job is in a .scope under the .slice that has its limit. The starter is in neither."""
    startd(slot1_1="4.0")
    current_starter(host, 123, args="-a slot1_1")
    survey = host.node.survey()
    proc = FakeProc(host.root)
    proc.add(123, parent=26, start=1, uid=0, name="condor_starter")
    proc.add(130, parent=123, start=5, cpu=200)
    service, name = "system.slice/condor.service", "_var_lib_condor_execute_slot1_1@pool"
    limited = f"{service}/htcondor/{name}.slice"
    for pid, cgroup in ((123, f"{service}/daemons"), (130, f"{limited}/{name}.scope")):
        v2_cgroup(host.root / "sys/fs/cgroup" / cgroup, pids=[pid], cpu=2, anon=10 * 2**20)
        trees.write(host.root, {f"proc/{pid}/cgroup": f"0::/{cgroup}"})
    trees.write(host.root, {f"sys/fs/cgroup/{limited}/memory.max": 2**27})
    table, tasks = ProcessTable(ProcFs(host.root)), TaskTracker("pool", SavedState())
    table.refresh()
    tasks.update(survey, table, 99.0)
    (usage,) = tasks.usage()
    assert (usage.job_id, usage.source, usage.cpu_time) == ("4.0@pool", "cgroup", 2)
    assert (usage.memory, usage.memory_limit) == (10 * 2**20, 2**27)


def test_a_slots_next_job_is_not_taken_for_its_last(host, startd):
    startd(slot1_1="4.0")
    current_starter(host, 123, args="-a slot1_1")
    assert host.tasks() == [("4.0@pool", "0", "MASTER")]
    (host.root / "proc/123/stat").unlink()
    startd(slot1_1="5.0")
    current_starter(host, 124, args="-a slot1_1")
    # This one outlived an earlier startd, whose slot had the same name.
    current_starter(host, 125, args="-a slot1_1", parent=1)
    assert host.tasks() == [("5.0@pool", "0", "MASTER")]


def test_with_no_answer_an_ad_counts_only_for_the_account_that_wrote_it(host, startd, caplog):
    uid = pwd.getpwnam("nobody").pw_uid
    own = JOB.replace('Owner = "lab"', 'Owner = "nobody"')
    current_starter(host, 123, own, uid, args="-a slot1_1")
    current_starter(
        host, 124, JOB.replace("ClusterId = 4", "ClusterId = 9"), uid, args="-a slot1_2"
    )
    for _ in range(2):
        survey = host.node.survey()
        assert [(t.claimed_id, t.owner, t.unverified) for t in survey.tasks] == [
            ("4.0@pool", "nobody", True)
        ]
        assert (survey.jobs, survey.complete) == ([], False)
    assert "starter 124 is not measured" in caplog.text
    assert caplog.text.count("the startd does not tell") == 1
    assert (host.root / "condor_status.calls").read_text().count("\n") == 1


def test_a_sandbox_that_its_user_moved_into_a_folder_of_its_own_is_not_trusted(host):
    sandbox = current_starter(host, 123, nested="")
    os.chown(sandbox.parent, USER, USER)
    assert host.tasks() == []


def test_a_new_starter_is_given_time_to_write_its_ads(host, caplog):
    (host.root / "proc/uptime").write_text("1.0 1.0")
    machine_ad = host.starter(123) / ".machine.ad"
    machine_ad.unlink()
    survey = host.node.survey()
    assert (survey.tasks, survey.starting, caplog.text) == ([], True, "")
    write(machine_ad, 'RemoteScheddName = "pool"\n')
    assert len(host.tasks()) == 1 and not host.node.survey().starting


@pytest.mark.parametrize(
    "how",
    [
        {"uid": USER},
        {"exe": "/usr/bin/su"},
        {"args": "-f -job-cluster 4 -job-proc 0"},
        {"job": JOB.strip() + "\nWantDocker = true\n"},
    ],
)
def test_other_starters_keep_no_task(host, how):
    host.starter(123, **how)
    survey = host.node.survey()
    assert (survey.tasks, survey.jobs, survey.complete) == ([], [], True)
    # A container's processes descend from no daemon, and would pass for strays.
    assert bool(survey.daemons) == ("job" not in how)


def test_a_startd_that_dies_is_noticed(host):
    assert not host.node.survey().daemon_died
    (host.root / "proc/26/stat").unlink()
    assert host.node.survey().daemon_died and not host.node.runs_here()
