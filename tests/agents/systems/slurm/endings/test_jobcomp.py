"""Ends that no poll saw, from the jobcomp file."""

import pytest

from drmon_schemas.reports import TasksCancelled
from tests.harness.slurm.stand_in import StandIn, T, completion, outcome, ran, row


@pytest.fixture
async def slurm(tmp_path):
    """Job 5 runs, and the next id is 10. `missed` has records written while the agent is down."""
    standin, path = StandIn(), tmp_path / "jobcomp"
    path.write_text(completion(1))
    standin.config |= {"JobCompType": "jobcomp/filetxt", "JobCompLoc": path, "NEXT_JOB_ID": 10}
    await standin.poll(ran(5))

    def write(*records):
        with path.open("a") as file:
            file.writelines(records)

    def missed(*records):
        write(*records)
        standin.config["NEXT_JOB_ID"] = 20
        standin.restart()

    standin.write, standin.missed = write, missed
    return standin


def imitating(victim):
    """A name that closes its own record as a success, holds the victim's, and opens a third."""
    own, _, _ = (text := completion(0)).partition(" JobState=")
    return f"x{text[len(own) :]}{victim}JobId=999 UserId=alice(7) GroupId=users(9) Name=y"


async def test_missed_ends_are_filled_in(slurm):
    slurm.missed(
        completion(5, "NODE_FAIL"),
        completion(12, "RESIZING"),
        completion(12, "FAILED", start=T + 30, code="2:0"),
        completion(5, submit=T + 31, start=T + 200),
    )
    await slurm.poll()
    assert outcome(slurm.job(5)) == ("DONE", ["NODE_FAILURE", None])
    job = slurm.job(12)
    assert (job.exit_status, job.attempt, job.wallclock_time) == (2, 1, 40)
    assert slurm.job(1) is None


async def test_a_record_that_is_ahead_of_the_listing_waits_for_it(slurm):
    slurm.write(completion(5, "PREEMPTED"), completion(10))
    slurm.config["NEXT_JOB_ID"] = 11
    await slurm.poll(ran(5))
    assert (outcome(slurm.job(5)), slurm.job(10)) == (("RUNNING", [None]), None)
    slurm.restart()
    await slurm.poll(row(5, restarts=1, submit=T + 33))
    assert outcome(slurm.job(5)) == ("REQUEUED", ["PREEMPTED"])
    assert (slurm.job(5).wallclock_time, slurm.job(10).job_state) == (20, "DONE")


async def test_a_name_cannot_end_a_listed_job_or_invent_one(slurm):
    for victim in (completion(5), completion(3), completion(500)):
        slurm.missed(completion(11, "FAILED", imitating(victim), code="1:0"))
        for _ in range(3):
            await slurm.poll(ran(5))
        assert outcome(slurm.job(5)) == ("RUNNING", [None])
    assert [job.job_id for job in slurm.daemon.cluster.jobs.values()] == ["5"]


@pytest.mark.parametrize("order", [1, -1])
async def test_a_name_cannot_change_how_a_forgotten_job_ended(slurm, order):
    forger = completion(11, "FAILED", imitating(completion(5)), code="1:0")
    slurm.missed(*[forger, completion(5, "FAILED", code="1:0")][::order], completion(12))
    await slurm.poll()
    slurm.daemon.wait(100)
    assert [outcome(slurm.job(n)) for n in (5, 11, 12)] == [
        ("UNDETERMINED", [None]),
        None,
        ("DONE", [None]),
    ]


async def test_a_file_out_of_reach_is_logged_once(slurm, caplog, tmp_path):
    slurm.config["JobCompLoc"] = tmp_path / "on-the-controller"
    for _ in range(2):
        await slurm.poll(ran(5))
    assert caplog.text.count("cannot read") == 1


def of_bob(record):
    return record.replace("alice(7)", "bob(8)")


@pytest.mark.parametrize("owner", [str, of_bob])
async def test_a_name_cannot_add_an_attempt(slurm, owner):
    """Job 11's name closes its record as a requeue, holds the others', and opens its own again."""
    earlier = completion(12, "PENDING", submit=T - 90, start=T - 80)
    slurm.missed(
        completion(5, "PREEMPTED"),
        owner(completion(11, "PENDING", submit=T - 90, start=T - 80)),
        completion(5, submit=T + 31, start=T + 40),
        earlier,
        owner(completion(11)),
        completion(12),
    )
    await slurm.poll()
    slurm.daemon.wait(100)
    assert [outcome(slurm.job(n)) for n in (5, 12)] == [("UNDETERMINED", [None]), None]


async def test_sizes_that_are_read_in_different_polls(slurm):
    slurm.write(completion(5, "RESIZING").replace("ProcCnt=1", "ProcCnt=8"))
    await slurm.poll(ran(5))
    slurm.missed(completion(5, start=T + 30, end=T + 35))
    [end] = [each for each in await slurm.poll() if getattr(each, "end", None)]
    assert [(s.start - T, s.finish - T, s.slots) for s in end.stretches] == [
        (10, 30, 8),
        (30, 35, 1),
    ]


@pytest.mark.parametrize("damaged", [False, True])
async def test_a_task_with_no_record_was_cancelled_unless_one_is_unreadable(slurm, damaged):
    await slurm.poll(row(7, array_job_id=7, array_tasks="1-9"))
    task = completion(11).replace(" Derived", " ArrayJobId=7 ArrayTaskId=2 Derived")
    slurm.missed(task[9:] if damaged else task)
    records = await slurm.poll(row(7, array_job_id=7, array_tasks="5-9"))
    found = [each.task_ids for each in records if isinstance(each, TasksCancelled)]
    assert found == ([] if damaged else ["1,3-4"])


async def test_a_record_with_further_fields(slurm):
    slurm.missed(completion(5).replace(" \n", " SLUID=s8FAJ2K0QW3M00 \n"))
    await slurm.poll()
    assert outcome(slurm.job(5)) == ("DONE", [None])
