"""Array tasks that were cancelled while they waited, and an array's full list of tasks."""

import time

from drmon_schemas.reports import TasksCancelled
from tests.harness.slurm.stand_in import T, line, ran, row


def cancelled(records):
    return [each.task_ids for each in records if isinstance(each, TasksCancelled)]


def tasks(ids, state="PENDING", job_id=7):
    return row(job_id, state, array_job_id=7, array_tasks=ids)


async def test_tasks_that_leave_between_two_close_polls_were_cancelled(accounted):
    await accounted.poll(tasks("1-9%2"))
    assert accounted.snapshot.jobs["7"].waiting_task_ids == "1-9"
    done = ran(8, "COMPLETED", array_job_id=7, array_tasks=1)
    assert cancelled(await accounted.poll(tasks("2,6-8%2"), done, tasks(9, job_id=9))) == ["3-5"]
    assert accounted.snapshot.jobs["7"].waiting_task_ids == "2,6-9"
    assert cancelled(await accounted.poll(tasks("2,6-8", "CANCELLED"), done)) == ["2,6-9"]
    accounted.restart()
    assert cancelled(await accounted.poll(tasks("2,6-8", "CANCELLED"))) == []


async def test_after_a_gap_only_a_database_that_has_caught_up_can_tell(accounted):
    await accounted.poll(tasks("1-9"))
    accounted.backlog = 3
    accounted.restart()
    assert cancelled(await accounted.poll(tasks("6-9"))) == []
    accounted.backlog = 0
    accounted.sacct = [line(10 + n, "COMPLETED", spelled=f"7_{n}") for n in (1, 3)]
    accounted.restart()
    assert cancelled(await accounted.poll(tasks("6-9"))) == ["2,4-5"]


async def test_the_databases_list_of_waiting_tasks_may_be_stale(accounted):
    accounted.sacct = [
        *(line(10 + n, "COMPLETED", spelled=f"7_{n}") for n in range(1, 7)),
        line(7, "CANCELLED by 0", start="None", nodes="None assigned", spelled="7_[3-200%2]"),
    ]
    assert cancelled(await accounted.poll()) == ["7-200"]


async def test_tasks_cancelled_before_the_first_poll_are_in_the_submit_line(accounted):
    now = int(time.time())
    waiting = {"start": "Unknown", "End": "Unknown", "SubmitLine": "sbatch -a 1-6%1 job.sh"}
    accounted.sacct = [line(7, "PENDING", submit=now, spelled="7_[1-4%1]", **waiting)]
    accounted.requests["KILL_JOB"] += 1
    rest = tasks("1-4%1")._replace(submit=str(now))
    assert cancelled(await accounted.poll(rest)) == ["5-6"]
    await accounted.poll(rest)
    assert accounted.snapshot.jobs["7"].array_task_ids == "1-6"


async def test_an_array_is_whole_if_nothing_was_cancelled_before_its_first_poll(accounted):
    await accounted.poll(tasks("2-4"), ran(8, array_job_id=7, array_tasks=1))
    assert {job.array_task_ids for job in accounted.snapshot.jobs.values()} == {"1-4"}
    emptied, *_ = await accounted.poll(tasks("N/A", "CANCELLED"))
    assert (emptied.job.waiting_task_ids, emptied.job.task_count) == ("2-4", 3)


async def test_an_array_that_takes_an_ended_ones_id_has_its_own_tasks(accounted):
    await accounted.poll(tasks("1-3"))
    await accounted.poll(
        *(ran(6 + n, "COMPLETED", array_job_id=7, array_tasks=n) for n in (1, 2, 3))
    )
    await accounted.poll(tasks("1-2")._replace(submit=str(T + 900)))
    assert accounted.snapshot.jobs["7"].array_task_ids == "1-2"


async def test_a_requeue_that_overwrites_the_submission_time_makes_no_new_array(accounted):
    await accounted.poll(tasks("1-5"))
    later = {"array_job_id": 7, "submit": T + 900}
    rest = row(7, array_tasks="2-5", **later)
    await accounted.poll(rest, ran(8, array_tasks=1, restarts=1, **later))
    assert cancelled(await accounted.poll(rest._replace(array_tasks="2-4"))) == ["5"]
    assert accounted.snapshot.jobs["7"].array_task_ids == "1-5"
