"""How runs and jobs ended, and what they used, as the daemon shows it."""

import pytest

from tests.harness.htcondor.recordings import ENDED, EVICTED, FIRST, SECOND, ad, ads, state

START = 1798239000


async def test_status_4_is_any_exit_of_a_job_that_no_poll_showed(pool):
    await pool.poll([])
    await pool.poll([], left=ads("history.json"))
    ends = [pool.job(f"{number}.0") for number in (1, 2, 3)]
    assert [(*state(job), job.exit_status, job.terminating_signal) for job in ends] == [
        ("DONE", None, 0, None),
        ("FAILED", "NONZERO_EXIT", 3, None),
        ("FAILED", "SIGNALLED", None, "SIGKILL"),
    ]


async def test_a_time_limit_holds_the_job(pool):
    await pool.poll(ads("timeout.q.json"))
    for number in ("2.0", "3.0"):
        job = pool.job(number)
        assert state(job) == ("REQUEUED_HELD", "WALLCLOCK_LIMIT")
        assert [attempt.cause for attempt in job.attempts] == ["WALLCLOCK_LIMIT"]
    # Job 1.0 is past its limit, which HTCondor does not enforce.
    assert (pool.job("1.0").job_state, pool.job("1.0").wallclock_remaining) == ("RUNNING", None)


@pytest.mark.parametrize("proc", [0, 1])
async def test_a_removed_parallel_job_is_cancelled_by_whichever_ad_reaches_the_history(pool, proc):
    both = [item for item in ads(FIRST) if item["ClusterId"] == 4]
    await pool.poll(both)
    removed = both[0]["JobCurrentStartDate"] + 9
    last = both[proc] | {"JobStatus": 3, "LastJobStatus": 2, "EnteredCurrentStatus": removed}
    assert last["ProcId"] == proc and (proc or "RemoteHost" in last)
    await pool.poll([], [last])
    job = pool.job("4.0")
    assert (*state(job), job.slots, job.finish_time) == ("FAILED", "CANCELLED", 3, removed)


async def test_a_job_runs_only_once_it_has_a_host(pool):
    await pool.poll([ad(EVICTED, 1, JobStatus=2, LastJobStatus=1)])
    assert (pool.job("1.0").job_state, pool.job("1.0").attempt) == ("REQUEUED", 1)


@pytest.mark.parametrize("seen", [(), (FIRST,), (SECOND,), (FIRST, SECOND), (FIRST, EVICTED)])
async def test_two_runs_add_up_once_whichever_polls_showed_them(pool, seen):
    await pool.poll([])
    for name in seen:
        await pool.poll([ad(name, 1)])
        pool.restart()
        await pool.poll()
    await pool.poll([], left=[ad(ENDED, 1)])
    job = pool.job("1.0")
    assert [(a.cause, a.cpu_time) for a in job.attempts] == [("RESCHEDULED", 2), ("CANCELLED", 2)]
    assert job.cpu_time == 4 and "cpuTime" in job.floors
    assert job.wallclock_time == pytest.approx(ad(ENDED, 1)["RemoteWallClockTime"], abs=1)


def completed_job(**changes):
    """A job that completed in its only run, of 400 s."""
    times = dict.fromkeys(("JobStartDate", "JobCurrentStartDate"), START)
    ran = {"JobLastStartDate": None, "JobRunCount": 1, "JobCurrentStartExecutingDate": START}
    ended = {"QDate": START, "CompletionDate": START + 400, "ExitCode": 0, "LastJobStatus": 2}
    return ad(ENDED, 2, **(times | ran | ended | changes))


@pytest.mark.parametrize(
    ("release", "image", "peak"),
    [
        ("25.14.0", 5000, 5000 * 1024),
        ("24.0.3", 5000, 5000 * 1024),
        ("24.2.2", 5000, None),
        ("23.9.6", 5000, None),
        ("25.14.0", 9000, None),
    ],
)
async def test_the_resident_size_is_used_only_where_it_is_a_lower_bound(pool, release, image, peak):
    slot = {
        "Name": "slot1@pool",
        "Machine": "pool",
        "CondorVersion": f"$CondorVersion: {release} $",
    }
    pool.put("slots", [slot])
    await pool.poll([])
    await pool.poll([], left=[completed_job(ResidentSetSize_RAW=5000, ImageSize_RAW=image)])
    job = pool.job("2.0")
    assert job.peak_memory == peak and (peak is None or "peakMemory" in job.floors)


@pytest.mark.parametrize(
    ("cpu", "image", "exact"), [(300, 5000, True), (300, 9000, False), (30, 5000, False)]
)
async def test_cpu_time_is_exact_only_from_a_cgroup_and_for_a_long_run(pool, cpu, image, exact):
    await pool.poll([])
    used = {"RemoteUserCpu": cpu, "CumulativeRemoteUserCpu": cpu, "ResidentSetSize_RAW": 5000}
    await pool.poll([], left=[completed_job(ImageSize_RAW=image, **used)])
    job = pool.job("2.0")
    assert (job.cpu_time, "cpuTime" not in job.floors) == (cpu, exact)


async def test_suspension_from_the_history_alone_keeps_the_slots(pool):
    await pool.poll([])
    await pool.poll([], left=[completed_job(TotalSuspensions=2, CumulativeSuspensionTime=150)])
    job = pool.job("2.0")
    assert (job.suspended_time, job.wallclock_time, job.slot_time) == (150, 400, 400 * job.slots)


@pytest.mark.parametrize(
    ("seen", "changes", "expected"),
    [
        (True, {"TotalSuspensions": 1}, 0),
        (True, {"TotalSuspensions": 2}, 3),
        (True, {"TotalSuspensions": 2, "LastJobStatus": 7}, None),
        (False, {"TotalSuspensions": 2}, None),
        (False, {"TotalSuspensions": 2, "JobStatus": 4, "CommittedSuspensionTime": 3}, 3),
    ],
)
async def test_a_second_run_has_only_its_own_suspension(pool, seen, changes, expected):
    await pool.poll([])
    if seen:
        await pool.poll([ad(EVICTED, 1, TotalSuspensions=1, CumulativeSuspensionTime=2)])
        pool.restart()
    last = ad(ENDED, 1, **({"CumulativeSuspensionTime": 5, "LastJobStatus": 2} | changes))
    assert (await pool.poll([], left=[last])).records[-1].suspended_time == expected


@pytest.mark.parametrize(
    ("changes", "finish"),
    [
        ({}, 1798218327 + 22),
        ({"RemoteWallClockTime": 0.0}, None),
        # The total covers an earlier run too.
        ({"JobStartDate": 1798218326}, None),
    ],
)
async def test_the_total_wallclock_time_dates_the_end_of_an_only_run(pool, changes, finish):
    """This ad has neither LastJobStatus nor LastRemoteWallClockTime."""
    await pool.poll([ad("changed.q.json", 5, **changes)])
    assert pool.job("5.0").attempts[-1].finish_time == finish


async def test_a_total_that_a_reconnection_inflated_is_not_used(pool):
    await pool.poll([])
    await pool.poll([], left=[ad(ENDED, 1, JobRunCount=3, CumulativeRemoteUserCpu=6.0)])
    assert (pool.job("1.0").cpu_time, pool.job("1.0").partial) == (2, True)


async def test_a_cpu_time_of_zero_is_unknown(pool):
    """Each of the two runs spun for over two seconds, and HTCondor has 0."""
    await pool.poll([])
    await pool.poll([], left=[ad(ENDED, 2)])
    job = pool.job("2.0")
    assert (job.attempt, job.exit_status, job.cpu_time, job.partial) == (2, 2, None, True)
