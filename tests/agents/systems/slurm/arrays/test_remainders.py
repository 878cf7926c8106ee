"""Which tasks an array's remainder stands for, however squeue groups them."""

import pytest

from tests.harness.reports import task
from tests.harness.slurm.stand_in import T, causes, ran, row


async def test_a_requeued_task_that_squeue_merges_into_its_array_stays_a_job(slurm):
    await slurm.poll(
        row(1, array_job_id=1, array_tasks="2-9%1"), ran(2, array_job_id=1, array_tasks=1)
    )
    await slurm.poll(row(1, array_job_id=1, array_tasks="1-9%1"))
    assert (slurm.job(1).task_count, slurm.job(2).job_state) == (8, "REQUEUED")
    again = ran(2, array_job_id=1, array_tasks=1, restarts=1, submit=T + 50, start=T + 200)
    await slurm.poll(row(1, array_job_id=1, array_tasks="2-9%1"), again)
    assert (causes(slurm.job(2)), slurm.job(2).alterations) == (["RESCHEDULED", None], [])


async def test_a_task_that_is_held_alone_stays_in_its_array(slurm):
    held = row(2, array_job_id=1, array_tasks=4, reason="JobHeldUser")
    await slurm.poll(row(1, array_job_id=1, array_tasks="1-3"), held)
    job = slurm.job(1)
    assert (job.job_state, job.task_count, job.held_task_count) == ("QUEUED", 4, 1)
    assert slurm.job(2) is None
    await slurm.poll(ran(1, array_job_id=1, array_tasks=3), held)
    assert slurm.job(2).job_state == "QUEUED_HELD"


@pytest.mark.parametrize(
    ("most", "one", "expected"),
    [
        ("BeginTime", "JobHeldAdmin", ("QUEUED", "START_TIME", 1)),
        ("JobHeldUser", "Resources", ("QUEUED", None, 3)),
        ("JobHeldUser", "Dependency", ("QUEUED_HELD", "USER_HOLD", 4)),
        ("ReqNodeNotAvail, UnavailableNodes:a,b", "JobHeldUser", ("QUEUED", None, 1)),
    ],
)
async def test_reasons_that_squeue_runs_together_are_told_apart(slurm, most, one, expected):
    slurm.tasks = [row(1, array_job_id=1, array_tasks=n, reason=most) for n in (1, 2, 3)]
    slurm.tasks.append(row(2, array_job_id=1, array_tasks=4, reason=one))
    await slurm.poll(row(1, array_job_id=1, array_tasks="1-4", reason=f"{most},{one}"))
    job = slurm.job(1)
    assert (job.job_state, job.job_sub_state, job.held_task_count) == expected
    assert (job.task_count, slurm.job(2)) == (4, None)


async def test_a_requeued_task_keeps_its_own_reason_inside_its_array(slurm):
    running = ran(3, array_job_id=1, array_tasks=2)
    await slurm.poll(
        row(1, array_job_id=1, array_tasks="3-9", reason="Resources,Priority"),
        ran(2, array_job_id=1, array_tasks=1),
        running,
    )
    assert not any("--array" in call for call in slurm.calls)
    slurm.tasks = [row(1, array_job_id=1, array_tasks=n, reason="Resources") for n in range(3, 10)]
    slurm.tasks += [row(2, array_job_id=1, array_tasks=1, reason="JobHeldUser"), running]
    array = row(1, array_job_id=1, array_tasks="1,3-9", reason="Resources,JobHeldUser")
    await slurm.poll(array, running)
    assert (slurm.job(1).task_count, slurm.job(1).held_task_count) == (7, 0)
    assert [slurm.job(n).job_state for n in (1, 2, 3)] == ["QUEUED", "REQUEUED_HELD", "RUNNING"]


@pytest.mark.parametrize("state", ["RUNNING", "COMPLETED"])
async def test_the_last_task_takes_the_id_and_the_usage_from_the_remainder(slurm, state):
    await slurm.poll(row(1, array_job_id=1, array_tasks="3"))
    slurm.daemon.sample(task("1", "batch.0", start=T + 11, cpu=4))
    await slurm.poll(ran(1, state, array_job_id=1, array_tasks=3))
    job = slurm.job(1)
    assert (job.array_remainder, job.array_task_id, job.cpu_time) == (False, 3, 4)
    assert slurm.daemon.events() == [
        "NEW_STATE QUEUED",
        "ATTRIBUTE_CHANGE QUEUED",
        f"NEW_STATE {'DONE' if state == 'COMPLETED' else state}",
    ]
    emptied = slurm.daemon.announcements[-2].event.job
    assert (emptied.task_count, emptied.cpu_time) == (0, None)
