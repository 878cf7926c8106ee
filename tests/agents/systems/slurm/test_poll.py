"""Whole polls: recorded listings, polls with no change, and commands that fail."""

import pytest

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.slurm.parse import squeue
from tests.harness.slurm.stand_in import T, ran, recorded_rows, row


async def test_recorded_states_and_their_ends(slurm):
    await slurm.poll(*recorded_rows("states/squeue-O.txt"))
    shown = {n: (job.job_state, job.job_sub_state) for n in range(30) if (job := slurm.job(n))}
    assert [shown[n] for n in (5, 6, 7, 8, 9, 10, 13, 14, 15, 16)] == [
        ("QUEUED_HELD", "USER_HOLD"),
        ("QUEUED_HELD", "ADMIN_HOLD"),
        ("QUEUED_HELD", "DEPENDENCY"),
        ("QUEUED", "START_TIME"),
        ("SUSPENDED", None),
        ("REQUEUED", "START_TIME"),
        ("FAILED", "NONZERO_EXIT"),
        ("DONE", None),
        ("FAILED", "SIGNALLED"),
        ("FAILED", "MEMORY_LIMIT"),
    ]
    assert (slurm.job(4).task_count, slurm.job(21).array_task_id) == (7, 3)
    assert (slurm.job(8).start_time, slurm.job(3).finish_time) == (None, None)
    assert slurm.snapshot.queues["batch"].slots_used == 7, "one of the eight is suspended"

    await slurm.poll(*recorded_rows("states/final.squeue-O.txt"))
    assert (slurm.job(3).job_sub_state, slurm.job(3).wallclock_time) == ("WALLCLOCK_LIMIT", 68)
    assert [slurm.job(n).attempts for n in (4, 5, 12)] == [[]] * 3
    assert (slurm.job(4).task_count, slurm.job(10).attempt) == (7, 2)
    assert [slurm.job(n).job_name for n in (23, 25)] == ["a|b", "line1\nline2"]


async def test_an_unchanged_poll_sends_nothing_though_forecasts_move(slurm):
    await slurm.poll(row(1, start=T + 9000), ran(2, time_used="0:05"))
    report = slurm.snapshot.jobs["1"]
    assert await slurm.poll(row(1, start=T + 9900), ran(2, time_used="0:15")) == []
    assert slurm.snapshot.jobs["1"] is report and slurm.saved_changes.keys() <= {"last-poll"}


@pytest.mark.parametrize("failing", ["squeue", "node", "partition", "reservation", "config"])
async def test_a_failed_command_fails_the_poll_and_loses_no_end(slurm, failing):
    await slurm.poll(ran(1))
    slurm.failing = {failing}
    with pytest.raises(PollError, match="Unable to contact"):
        await slurm.poll(ran(1, "COMPLETED"))
    slurm.failing = set()
    await slurm.poll(ran(1, "COMPLETED"))
    assert slurm.job(1).job_state == "DONE"


async def test_an_empty_column_or_a_cut_listing_fails_the_poll(slurm):
    with pytest.raises(PollError, match="without a job's id, state"):
        await slurm.poll(row(1, state=""))
    with pytest.raises(PollError, match="ends in the middle"):
        squeue.lines("1@token2@token", "@token")


@pytest.mark.parametrize(
    ("flag", "down"), [("POWERED_DOWN", True), ("POWERING_UP", True), ("POWER_DOWN", False)]
)
async def test_a_node_that_saves_power(slurm, flag, down):
    slurm.shown["node"] = f"NodeName=n CPUTot=4 State=IDLE+CLOUD+{flag}\n"
    await slurm.poll()
    assert slurm.snapshot.machines["n"].powered_down == down
