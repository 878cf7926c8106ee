"""The file with a script's error output, by the rules of sbatch's manual."""

import pytest

from drmon_agents.systems.slurm.jobs.error_file import error_file
from tests.harness.slurm.stand_in import ran, row

TASK = {"array_job_id": 100, "array_tasks": 3}


@pytest.mark.parametrize(
    ("pattern", "fields", "path"),
    [
        ("/w/err-%j.txt", {}, "/w/err-105.txt"),
        ("/w/slurm-105.out", {}, "/w/slurm-105.out"),
        ("/w/slurm-105.out", TASK, "/w/slurm-100_3.out"),
        ("/w/slurm-%j.out", TASK, "/w/slurm-105.out"),
        ("logs/%u/%x-%A_%3a-5%%", TASK, "/w/logs/alice/work-100_003-5%"),
        ("/w/%A_%a", {}, "/w/105_*"),
        ("/w/%N-%j", {}, "/w/*-105"),
        ("/w/a\\%j", {}, None),
        ("/w/err", {"het_offset": 1}, None),
        ("/w/err-%j", {**TASK, "array_tasks": "4-9"}, None),
        ("N/A", {}, None),
        ("", {}, None),
    ],
)
def test_a_pattern_is_filled_in_as_far_as_it_is_sure(pattern, fields, path):
    assert error_file(ran(105, error=pattern, directory="/w", **fields)) == path


async def test_the_file_reaches_the_daemon_and_is_no_alteration(slurm):
    await slurm.poll(row(1, error="/w/err-%j.txt"))
    await slurm.poll(ran(1, "FAILED", error="/w/err-%j.txt", exit_code=256))
    assert (slurm.job(1).job_state, slurm.job(1).alterations) == ("FAILED", [])
    assert slurm.daemon.cluster.jobs.with_id("1")[0].report.error_file == "/w/err-1.txt"
