"""Open Cluster Scheduler 9.1 under systemd. No lab runs it: the trees follow its sources."""

import os
import time

import pytest

from drmon_agents.host.once import look_once
from drmon_agents.systems.gridengine.node.survey import find_node
from drmon_bus.config.settings import HostSettings
from tests.harness.host.trees import FakeProc, v2_cgroup, write

ACTIVE = "opt/ocs/default/spool/n-1/active_jobs"
JOBS = "sys/fs/cgroup/ocs6444.slice/ocs6444-jobs.slice"
MIB = 2**20


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("SGE_ROOT", "/opt/ocs")
    monkeypatch.delenv("SGE_CELL", raising=False)
    files = {"opt/ocs/default/common/act_qmaster": "master", "proc/sys/kernel/hostname": "n-1"}
    proc = FakeProc(write(tmp_path, files))
    proc.add(50, parent=1, start=5, name="sge_shepherd", uid=0, groups=[0])
    proc.add(51, parent=50, start=6, groups=[1000], cpu=100)
    # A root login that began after the job.
    proc.add(60, parent=1, start=7, uid=0, groups=[0], cpu=99_900, pages=9999)
    (tmp_path / JOBS).mkdir(parents=True)
    return tmp_path


def start(root, folder, scope, *, within="", index=0, gid=0, age=0, more=""):
    config = (
        f"add_grp_id={gid}\nstdout_path=/dev/null{more}\njob_owner=eve\n"
        f"pe={'mpi' if within else 'none'}\nenable_systemd=1\n"
        f"systemd_slice=ocs6444-jobs{within}.slice\nsystemd_scope=ocs6444.{scope}.scope\n"
        f"host=n-1\nja_task_id={index}"
    )
    place = write(root / ACTIVE / folder, {"config": config, "addgrpid": gid, "pid": 50})
    os.utime(place / "addgrpid", (time.time() - age,) * 2)


def make_scope(root, scope, within="", cpu=7.5):
    parent = root / JOBS / f"ocs6444-jobs{within}.slice" if within else root / JOBS
    v2_cgroup(parent / f"ocs6444.{scope}.scope", pids=[51], cpu=cpu, anon=30 * MIB, cache=500 * MIB)


def figures(root):
    tasks = look_once(HostSettings(), find_node(HostSettings(), root), root)["tasks"]
    return [(task.job_id, task.task_id, task.cpu_time, task.memory) for task in tasks]


@pytest.mark.parametrize("gid", [0, 20001])
@pytest.mark.parametrize(
    ("folder", "index", "within", "scope", "ids"),
    [
        ("12.1", 0, "", "12", ("12", "master")),
        ("12.3", 3, "", "12.3", ("12.3", "master")),
        ("12.1", 0, "-12", "12.master", ("12", "master")),
        ("12.1/2.n-1", 0, "-12", "12-2.n-1", ("12", "2.n-1")),
        ("12.3", 3, "-12.3", "12.3.master", ("12.3", "master")),
        ("12.3/2.n-1", 3, "-12.3", "12.3.2.n-1", ("12.3", "2.n-1")),
    ],
)
def test_each_kind_of_task_is_measured_by_its_scope(root, gid, folder, index, within, scope, ids):
    start(root, folder, scope, within=within, index=index, gid=gid)
    make_scope(root, scope, within)
    assert figures(root) == [(*ids, 7.5, 30 * MIB)]


def test_a_scope_in_cgroup_v1(root):
    start(root, "12.1", "12")
    scope = "ocs6444.slice/ocs6444-jobs.slice/ocs6444.12.scope"
    top = root / "sys/fs/cgroup"
    write(top / "cpu,cpuacct" / scope, {"cgroup.procs": 51, "cpuacct.usage": 7_500_000_000})
    stat = f"cache 9\ntotal_cache 9\ntotal_rss {30 * MIB}\ntotal_shmem 0"
    write(top / "memory" / scope, {"cgroup.procs": 51, "memory.stat": stat})
    assert figures(root) == [("12", "master", 7.5, 30 * MIB)]


def test_a_task_waits_for_its_scope_and_is_not_idle_meanwhile(root):
    start(root, "12.1", "12")
    node = find_node(HostSettings(), root)
    survey = node.survey()
    assert (survey.tasks, survey.jobs, survey.starting) == ([], [], True)
    make_scope(root, "12")
    survey = node.survey()
    assert (len(survey.tasks), survey.jobs, survey.starting) == (1, [("12",)], False)


def test_with_no_scope_a_task_has_no_figures_and_never_roots(root):
    start(root, "12.1", "12", age=60)
    assert figures(root) == [("12", "master", None, None)]


def test_a_path_cannot_name_another_jobs_scope(root):
    start(root, "3.1", "3", more="\nsystemd_scope=ocs6444.12.3.scope\nsystemd_slice=../x.slice")
    make_scope(root, "12.3", cpu=999)
    make_scope(root, "3")
    assert figures(root) == [("3", "master", 7.5, 30 * MIB)]
