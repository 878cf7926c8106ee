"""Reading recorded execd spools, and finding them."""

import os
import shutil
from pathlib import Path

import pytest

from drmon_agents.host.node import Survey
from drmon_agents.host.once import look_once
from drmon_agents.systems.gridengine.node.survey import find_node
from drmon_bus.config.settings import HostSettings
from tests.harness.host.trees import FakeProc, write
from tests.harness.waiting import wait_for

RECORDED = Path(__file__).parents[4] / "recordings/gridengine/execd"
COMMON = "opt/sge/default/common"
USUAL = "opt/sge/default/spool"


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("SGE_ROOT", "/opt/sge")
    monkeypatch.delenv("SGE_CELL", raising=False)
    files = {f"{COMMON}/act_qmaster": "master", "proc/sys/kernel/hostname": "Node2.hpc.example"}
    return write(tmp_path, files)


def install(root, base=USUAL, recording="node2"):
    return shutil.copytree(RECORDED / recording, root / base / "node2")


def survey(root, **settings):
    return find_node(HostSettings(**settings), root).survey()


def test_slave_tasks_and_a_serial_job(root):
    install(root)
    found = survey(root)
    assert [(t.job_id, t.task_id, t.role, t.owner, t.selector.gid) for t in found.tasks] == [
        ("1", "1.node2", "SLAVE", "alice", 20000),
        ("1", "3.node2", "SLAVE", "alice", 20002),
        ("7", "master", "MASTER", "alice", 20005),
    ]
    assert found.complete and found == survey(root)


def test_array_tasks(root):
    install(root, recording="node3")
    assert [task.job_id for task in survey(root).tasks] == ["3.1", "3.4"]


def test_a_folder_with_no_task_names_its_job_as_well_as_it_can(root):
    active = install(root) / "active_jobs"
    node = find_node(HostSettings(), root)
    node.survey()
    for task in ("1.node2", "3.node2"):
        shutil.rmtree(active / "1.1" / task)
    for folder in ("8.1", "9.5", "lost+found"):
        (active / folder).mkdir()
    assert node.survey().jobs == [("1",), ("7",), ("8", "8.1"), ("9.5",)]


def test_a_task_whose_gid_is_not_written_yet_is_found_later(root):
    gid = install(root) / "active_jobs/7.1/addgrpid"
    node = find_node(HostSettings(), root)
    gid.write_text("")
    assert len(node.survey().tasks) == 2
    gid.write_text("20005\n")
    assert len(node.survey().tasks) == 3


def test_the_folders_that_a_task_may_appear_in_are_watched(root):
    active = install(root) / "active_jobs"
    node = find_node(HostSettings(), root)
    found = node.survey()
    assert [(w.path, w.job_id) for w in found.watched] == [
        (f"{active}", ""),
        (f"{active}/1.1", "1"),
    ]
    assert [task.has_peers for task in found.tasks] == [True, True, False] and not found.starting
    (active / "1.1/4.node2").mkdir()
    assert node.survey().starting
    (active / "1.1/4.node2").rmdir()
    (active / "9.5").mkdir()
    found = node.survey()
    assert found.starting and found.watched[-1].path == f"{active}/9.5"


def test_an_argument_cannot_pass_for_a_setting(root):
    with (install(root) / "active_jobs/7.1/config").open("ab") as config:
        config.write(b"job_arg1=\xff\njob_owner=bob\nja_task_id=4\n")
    task = survey(root).tasks[-1]
    assert (task.job_id, task.owner) == ("7", None)


def test_a_path_cannot_name_the_owner(root):
    config = install(root) / "active_jobs/7.1/config"
    assert survey(root).tasks[-1].owner == "alice"
    config.write_text(config.read_text().replace("\nstdin_path=", "\njob_owner=bob\nstdin_path="))
    assert survey(root).tasks[-1].owner is None


@pytest.mark.parametrize(
    ("base", "files"),
    [
        ("var/spool/gridengine/execd", {}),
        ("a", {f"{COMMON}/configuration": "execd_spool_dir /a"}),
        ("b", {f"{COMMON}/local_conf/node2.hpc.example": "execd_spool_dir   /b"}),
        ("c/execd", {f"{COMMON}/bootstrap": "qmaster_spool_dir /c/qmaster"}),
    ],
)
def test_the_spool_is_found_even_if_it_comes_after_the_agent(root, base, files):
    node = find_node(HostSettings(), write(root, files))
    assert node.survey() == Survey([], [], complete=False)
    install(root, base)
    assert len(wait_for(lambda: node.survey().tasks)) == 3


def test_the_running_execds_spool_beats_an_old_one(root):
    install(root, recording="node3")
    write(install(root, "scratch"), {"execd.pid": 9})
    FakeProc(root).add(9, parent=1, start=2, name="sge_execd")
    (root / "proc/9/cwd").symlink_to("/scratch/node2")
    assert len(survey(root).tasks) == 3


@pytest.mark.parametrize("setting", ["/elsewhere", "/elsewhere/node2"])
def test_the_setting_overrides_the_search_and_needs_no_cell(root, setting):
    install(root, recording="node3")
    install(root, "elsewhere")
    assert len(survey(root, execd_spool=setting).tasks) == 3
    shutil.rmtree(root / COMMON)
    assert len(survey(root, execd_spool=setting).tasks) == 3


def test_a_cell_that_was_never_set_up_is_no_batch_system(root):
    assert find_node(HostSettings(), write(root, {f"{COMMON}/act_qmaster": ""})) is None


def test_once_joins_the_spool_to_the_processes(root):
    shepherd = int((install(root) / "active_jobs/7.1/pid").read_text())
    proc = FakeProc(root)
    proc.add(shepherd, parent=1, start=5, name="sge_shepherd")
    proc.add(357, parent=shepherd, start=6, groups=[15001, 20005], cpu=100, reaped=50, pages=3)
    result = look_once(HostSettings(), find_node(HostSettings(), root), root)
    (task,) = result["tasks"]
    assert (result["machine"].name, task.machine_name) == ("node2", "node2")
    assert (task.job_id, task.cpu_time) == ("7", 150 / os.sysconf("SC_CLK_TCK"))
    assert task.memory == 3 * os.sysconf("SC_PAGE_SIZE")
