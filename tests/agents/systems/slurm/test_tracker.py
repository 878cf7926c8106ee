"""A job's attempts, suspensions, end and original request, from one listing to the next."""

import time

import pytest

from tests.harness.slurm.stand_in import T, causes, ran, row


async def test_completing_says_nothing_even_across_a_restart(slurm):
    await slurm.poll(ran(1))
    # As in a requeue: the count has risen, and StartTime is the present.
    completing = ran(1, "COMPLETING", restarts=1, start=T + 50, end="N/A", preempted=T + 50)
    assert await slurm.poll(completing) == []
    slurm.restart()
    await slurm.poll(completing)
    assert (slurm.job(1).stale, slurm.job(1).attempt) == (False, 1)
    await slurm.poll(row(1, restarts=1, submit=T + 52))
    job = slurm.job(1)
    assert (job.job_state, causes(job), job.submission_time) == ("REQUEUED", ["PREEMPTED"], T)


@pytest.mark.parametrize(
    ("later", "expected", "wallclock"),
    [
        (ran(1, "COMPLETED", restarts=1, submit=T + 50, start=T + 600), ["RESCHEDULED", None], 50),
        (
            ran(1, "COMPLETED", restarts=2, submit=T + 50, start=T + 600),
            ["RESCHEDULED", None, None],
            None,
        ),
        (row(1, "CANCELLED", restarts=1, submit=T + 50, start=T + 70), ["RESCHEDULED"], 40),
        (ran(1, "CANCELLED", restarts=1, end=T + 30), ["CANCELLED"], 20),
    ],
    ids=["once", "twice", "cancelled while it waited", "cancelled during the requeue"],
)
@pytest.mark.parametrize("restart", [False, True])
async def test_a_requeue_that_no_poll_saw(slurm, later, expected, wallclock, restart):
    await slurm.poll(ran(1))
    if restart:
        slurm.restart()
    await slurm.poll(later)
    assert (causes(slurm.job(1)), slurm.job(1).wallclock_time) == (expected, wallclock)


async def test_an_agent_that_has_lost_its_saved_state_repeats_ends_harmlessly(slurm):
    await slurm.poll(ran(1, node_list="node[1-2]"), row(2))
    ends = ran(1, "FAILED", exit_code=256), row(2, "CANCELLED")
    await slurm.poll(*ends)
    before = [slurm.daemon.events(n) for n in "12"]
    slurm.disk.stored.clear()
    slurm.restart()
    assert await slurm.poll(*ends)
    assert [slurm.daemon.events(n) for n in "12"] == before
    assert (slurm.job(1).attempt, len(slurm.daemon.cluster.jobs)) == (1, 2)


async def test_a_job_that_is_requeued_after_its_end_is_a_new_job(slurm):
    await slurm.poll(ran(1, "COMPLETED"))
    first = slurm.job(1)
    await slurm.poll(row(1, restarts=1, submit=T + 700))
    assert (slurm.job(1).job_state, slurm.job(1).attempts) == ("QUEUED", [])
    assert slurm.job(1).job_uid != first.job_uid


async def test_a_start_time_that_is_reset_by_a_power_up_is_no_new_attempt(slurm):
    await slurm.poll(ran(1, "CONFIGURING"))
    await slurm.poll(ran(1, "COMPLETED", start=T + 200))
    job = slurm.job(1)
    assert (job.attempt, job.dispatch_time, job.start_time) == (1, T + 10, T + 200)


async def test_suspension_does_not_count_against_the_limit(slurm):
    await slurm.poll(ran(1, "SUSPENDED", time_used="1:40"))
    assert slurm.job(1).wallclock_remaining == pytest.approx(500, abs=5)
    await slurm.poll(ran(1, time_used="1:40"))
    assert slurm.job(1).wallclock_remaining == pytest.approx(500, abs=5)


async def test_a_job_that_a_signal_stopped_keeps_its_slots(slurm):
    now = int(time.time())
    times = {"start": now - 100, "time_limit": "UNLIMITED", "end": "NONE"}
    await slurm.poll(
        ran(1, "STOPPED", time_used="1:45", **times), ran(2, "SUSPENDED", time_used="0:20", **times)
    )
    stopped, suspended = slurm.snapshot.jobs.values()
    assert (stopped.suspension_frees_slots, suspended.suspension_frees_slots) == (False, True)
    assert slurm.snapshot.queues["batch"].slots_used == 1
    records = await slurm.poll(ran(2, "COMPLETED", time_used="0:30", **times | {"end": now}))
    assert (records[0].suspended_time, records[0].job.suspension_frees_slots) == (70, True)


async def test_a_timeout_before_the_limit_is_another_limit(slurm):
    await slurm.poll(ran(1, "TIMEOUT", end=T + 99, reservation="r"), ran(2, "TIMEOUT", end=T + 99))
    assert [slurm.job(n).job_sub_state for n in (1, 2)] == ["RESERVATION_ENDED", "LIMIT"]


async def test_only_a_job_that_is_seen_soon_has_a_known_original(slurm):
    await slurm.poll(row(1), row(2, submit=int(time.time())))
    assert [slurm.job(n).original for n in (1, 2)] == ["UNKNOWN", "KNOWN"]


async def test_a_request_is_known_only_if_no_job_was_altered_before_its_first_poll(slurm):
    now = int(time.time())
    first, second, third = (row(n, submit=now, command="/a.sh") for n in (1, 2, 3))
    await slurm.poll()
    await slurm.poll(first)
    slurm.requests["UPDATE_JOB"] += 1
    slurm.config["NEXT_JOB_ID"] = 3
    await slurm.poll(first, second)
    slurm.config["NEXT_JOB_ID"] = 4
    await slurm.poll(first, second, third)
    jobs = [slurm.job(n) for n in (1, 2, 3)]
    assert [job.original for job in jobs] == ["KNOWN", "PARTLY_KNOWN", "KNOWN"]
    assert [job.submitted.wallclock_limit for job in jobs] == [600, None, 600]
    assert jobs[1].submitted.remote_command == "/a.sh"
