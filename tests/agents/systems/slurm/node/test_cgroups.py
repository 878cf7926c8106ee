"""Listings of Slurm's cgroups while jobs come and go."""

import os

import pytest

from drmon_agents.systems.slurm.node import cgroups
from drmon_agents.systems.slurm.node.cgroups import CgroupTree
from tests.harness.host.trees import write


@pytest.mark.parametrize("listed", [True, False], ids=["after", "before"])
def test_a_job_is_found_that_took_the_place_of_one_that_left_as_it_was_listed(
    tmp_path, monkeypatch, listed
):
    """A cgroup's times do not change with its children, so only its count of links can tell."""
    scope = tmp_path / "sys/fs/cgroup/system.slice/slurmstepd.scope"
    (scope / "job_1").mkdir(parents=True)
    write(tmp_path, {"sys/fs/cgroup/cgroup.controllers": "cpu memory"})
    os.utime(scope, (0, 0))
    subfolders = cgroups.subfolders

    def while_the_job_leaves(path):
        names = subfolders(path)
        if names == ["job_1"]:
            (scope / "job_1").rmdir()
            (scope / "job_2").mkdir()
            os.utime(scope, (0, 0))
            return names if listed else []
        return names

    monkeypatch.setattr(cgroups, "subfolders", while_the_job_leaves)
    tree = CgroupTree(tmp_path)
    tree.jobs(None)
    assert [job.name for job in tree.jobs(None)] == ["job_2"]


def test_a_tasks_folder_is_found_that_took_the_place_of_the_special_one(tmp_path):
    user = tmp_path / "sys/fs/cgroup/system.slice/slurmstepd.scope/job_1/step_batch/user"
    (user / "task_special").mkdir(parents=True)
    write(tmp_path, {"sys/fs/cgroup/cgroup.controllers": "cpu memory"})
    tree = CgroupTree(tmp_path)
    for name in ("task_special", "task_0"):
        (user / "task_special").rename(user / name)
        os.utime(user, (0, 0))
        (job,) = tree.jobs(None)
        assert list(job.steps["batch"].tasks.values()) == [[name]]


def test_a_step_that_takes_anothers_place_is_a_change(tmp_path):
    job = tmp_path / "sys/fs/cgroup/system.slice/slurmstepd.scope/job_1"
    (job / "step_0/user/task_0").mkdir(parents=True)
    if job.stat().st_nlink != 3:
        pytest.skip("this file system does not count a folder's links")
    tree, mounts = CgroupTree(tmp_path), {str(tmp_path / "sys/fs/cgroup")}
    tree.jobs(None)
    assert tree.is_unchanged(mounts)
    (job / "step_0").rename(job / "step_1")
    assert not tree.is_unchanged(mounts)
    assert [list(job.steps) for job in tree.jobs(None)] == [["1"]]
