"""Steps from sacct, and how far their usage is trusted."""

import pytest

from drmon_agents.systems.slurm.endings import steps
from tests.harness.slurm.stand_in import line, ran, step, usage


async def test_steps_come_once_and_before_their_attempt(accounted):
    first = step("1.0", "OUT_OF_MEMORY", cpu="00:03.000", ExitCode="0:125", MaxRSS=5000)
    accounted.sacct = [line(1, "RUNNING", End="Unknown"), first]
    accounted.restart()
    [record] = [r for r in await accounted.poll(ran(1), ran(2), ran(3)) if usage([r])]
    assert (record.scope, record.role, record.step.cause) == ("STEP", "SLAVE", "MEMORY_LIMIT")
    assert usage([record]) == [("0", 3, ("cpuTime",), 5000)]

    accounted.sacct = [line(1, "COMPLETED", cpu="00:03.000"), step("1.batch"), first]
    accounted.restart()
    assert usage(await accounted.poll(ran(2), ran(3))) == [
        ("batch", 0, (), None),
        ("batch.0", 3, ("cpuTime",), 5000),
    ]
    accounted.restart()
    assert usage(await accounted.poll(ran(2), ran(3))) == []


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (2, (), 4096)),
        ({"SLURM_VERSION": "24.11.5"}, (2, (), None)),
        ({"CgroupPlugin": "autodetect"}, (2, (), None)),
        ({"JobAcctGatherType": "jobacct_gather/linux"}, (2, ("cpuTime",), None)),
        ({"JobAcctGatherType": "(null)"}, (None, (), None)),
    ],
)
async def test_a_figure_is_only_as_good_as_the_plugin(accounted, settings, expected):
    accounted.config |= settings
    figures = {"cpu": "00:02.000", "MaxRSS": 4096}
    accounted.sacct = [line(1, "COMPLETED", **figures), step("1.batch", **figures)]
    found = usage(await accounted.poll(ran(2), ran(3)))
    assert found == [("batch", *expected), ("batch.0", *expected)]


async def test_a_job_with_very_many_steps(accounted):
    many = [step(f"1.{n}", "FAILED" if n % 2 else "COMPLETED") for n in range(3000)]
    killed = step("1.3000", "OUT_OF_MEMORY", MaxRSS=777)
    accounted.sacct = [line(1, "COMPLETED", cpu="50:00.000"), *many, killed, step("1.batch")]
    found = usage(await accounted.poll(ran(2), ran(3)))
    assert len(found) == steps.MOST_WITH_FAILURES + 3
    assert [each[0] for each in found[-3:]] == ["3000", "batch", "batch.0"]
    assert found[-1] == ("batch.0", 3000, ("cpuTime",), 777)
