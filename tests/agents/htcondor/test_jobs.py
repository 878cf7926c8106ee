"""From recorded queues and histories to the jobs that the daemon shows."""

import pytest

from drmon_schemas.directives import directives
from drmon_schemas.gpus import GpuClaim
from drmon_schemas.reports import TasksCancelled
from drmon_schemas.resources import Limits, SlotInfo
from tests.harness.htcondor.recordings import ad, ads

FIRST, EVICTED = "first-run.q.json", "evicted.q.json"
SECOND, ENDED = "second-run.q.json", "second-run.history.json"
START = 1798239000


def state(job):
    return job.job_state, job.job_sub_state


async def test_a_queue_through_its_changes(pool):
    pool.put("slots", ads("running.status.json"))
    await pool.poll([])
    await pool.poll(ads("running.q.json"))
    serial = pool.job("4.0")
    assert (serial.job_state, serial.job_name, serial.job_owner) == ("RUNNING", "serial", "lab")
    assert (serial.allocated_machines, serial.queue_name) == ([SlotInfo("pool", 2)], "pool")
    assert (serial.submission_time, serial.dispatch_time) == (1798218326, 1798218327)
    assert state(pool.job("6.0")) == ("QUEUED_HELD", "USER_HOLD")
    assert (pool.job("9.0").job_state, pool.job("9.0").slots) == ("QUEUED", 64)
    assert pool.job("10.0").allocated_machines == [SlotInfo("pool", 2)]
    assert pool.job("11.0").job_name == "größe a|b=c"
    machine = pool.bench.machine("pool")
    assert (machine.slots, machine.slots_used) == (8, 8)

    await pool.poll(ads("changed.q.json"), left=[ad("history.json", 8)])
    serial = pool.job("4.0")
    assert (serial.alterations[0].old, serial.current.wallclock_limit) == (600, 1200)
    assert [(a.field, a.new) for a in serial.alterations] == [
        ("wallclockLimit", 1200),
        ("hard.AllowedExecuteDuration", "1200"),
    ]
    assert pool.job("7.0").job_state == "SUSPENDED"
    assert state(pool.job("5.0")) == ("REQUEUED_HELD", "USER_HOLD")
    removed = pool.job("8.0")
    assert state(removed) == ("FAILED", "CANCELLED") and removed.finish_time == 1798218349
    assert removed.annotation == "via condor_rm (by user lab)"

    await pool.poll(ads("released.q.json"))
    assert (pool.job("7.0").job_state, pool.job("7.0").attempt) == ("RUNNING", 1)
    await pool.poll([], left=ads("history.json"))
    assert (state(pool.job("5.0")), pool.job("5.0").attempt) == (("FAILED", "CANCELLED"), 2)
    assert (state(pool.job("9.0")), pool.job("9.0").attempt) == (("FAILED", "CANCELLED"), None)


async def test_status_4_is_any_exit_of_a_job_that_no_poll_showed(pool):
    await pool.poll([])
    await pool.poll([], left=ads("history.json"))
    ends = [pool.job(f"{number}.0") for number in (1, 2, 3)]
    assert [(*state(job), job.exit_status, job.terminating_signal) for job in ends] == [
        ("DONE", None, 0, None),
        ("FAILED", "NONZERO_EXIT", 3, None),
        ("FAILED", "SIGNALLED", None, "SIGKILL"),
    ]


async def test_even_a_job_that_has_just_come_may_have_been_edited(pool):
    await pool.poll([])
    await pool.poll(ads("changed.q.json"))
    assert (pool.job("4.0").original, pool.job("4.0").submitted) == ("UNKNOWN", None)


async def test_a_time_limit_holds_the_job(pool):
    await pool.poll(ads("timeout.q.json"))
    for number in ("2.0", "3.0"):
        job = pool.job(number)
        assert state(job) == ("REQUEUED_HELD", "WALLCLOCK_LIMIT")
        assert [attempt.cause for attempt in job.attempts] == ["WALLCLOCK_LIMIT"]
    # This one is past its limit, which HTCondor does not enforce.
    assert (pool.job("1.0").job_state, pool.job("1.0").wallclock_remaining) == ("RUNNING", None)


@pytest.mark.parametrize(
    ("code", "reason", "expected"),
    [
        (1, "via condor_hold (by user lab)", "USER_HOLD"),
        (1, "via condor_hold (by user condor)", "ADMIN_HOLD"),
        (1, "in somebody's own words", "HOLD"),
        (26, "The system macro SYSTEM_PERIODIC_HOLD is true", "ADMIN_HOLD"),
        (34, "Job has gone over cgroup memory limit of 128 megabytes", "MEMORY_LIMIT"),
        (34, "Job has exceeded request_disk", "LIMIT"),
        (13, "Transfer input files failure", "ERROR"),
    ],
)
async def test_holds(pool, code, reason, expected):
    await pool.poll([ad(FIRST, 5, HoldReasonCode=code, HoldReason=reason)])
    assert (pool.job("5.0").job_sub_state, pool.job("5.0").annotation) == (expected, reason)


async def test_arguments_and_variables_stay_secret_even_in_a_reason(pool):
    snapshot = await pool.poll([ad(FIRST, 3)])
    assert "hunter2" not in repr(snapshot) and "x y" not in repr(snapshot)
    assert "Arguments" not in pool.calls("condor_q")[0]
    job = pool.job("3.0")
    assert job.annotation.endswith("execute '/etc/passwd': (errno=13: 'Permission denied')")
    assert (job.attempts[0].cause, job.attempts[0].start_time) == ("START_FAILED", None)

    pool.restart(show_arguments=("passwd",), show_environment=("B",))
    await pool.poll()
    assert pool.job("3.0").current.args == ["hunter2", "a b", "it's"]
    assert pool.job("3.0").current.job_environment == {"B": "x y"}


async def test_expressions_and_values_of_the_wrong_type_are_unknown(pool):
    odd = {"RequestMemory": "/Expr(MemoryUsage * 2)/", "RequestCpus": "two", "JobPrio": 2**70}
    await pool.poll([ad(FIRST, 5, JobBatchName=[1], AllowedJobDuration=-1, **odd)])
    job = pool.job("5.0")
    assert (job.slots, job.job_name, job.current.priority) == (None, "true", None)
    assert (job.current.memory_limit, job.current.wallclock_limit) == (None, None)
    assert job.current.hard["RequestMemory"] == "MemoryUsage * 2"


async def test_a_parallel_job_of_two_ads_is_one_job(pool):
    both = [item for item in ads(FIRST) if item["ClusterId"] == 4]
    both[0]["AllRemoteHosts"] = "slot1_1@b,slot1_1@a,slot1_2@b"
    both[0]["RemoteUserCpu"] = 9.0
    snapshot = await pool.poll(both, unwatched={"a", "b"})
    assert list(snapshot.jobs) == ["4.0@pool"] and not snapshot.usage
    job = pool.job("4.0")
    assert job.allocated_machines == [SlotInfo("b", 2), SlotInfo("a", 1)]
    assert (job.slots, job.current.memory_limit, job.array_job_id) == (3, 3 * 128 * 2**20, None)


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


async def test_a_local_job_takes_no_slot(pool):
    await pool.poll([ad(FIRST, 7)])
    assert pool.job("7.0").allocated_machines == [SlotInfo("submit", 0)]


async def test_a_job_runs_only_once_it_has_a_host(pool):
    await pool.poll([ad(EVICTED, 1, JobStatus=2, LastJobStatus=1)])
    assert (pool.job("1.0").job_state, pool.job("1.0").attempt) == ("REQUEUED", 1)


async def test_gpus_are_named_by_the_slot(pool):
    assert (await pool.poll([ad(FIRST, 1)])).jobs["1.0@pool"].allocated_gpus == [GpuClaim("pool")]
    pool.put("slots", ads("first-run.status.json"))
    claims = (await pool.poll()).jobs["1.0@pool"].allocated_gpus
    assert claims == [GpuClaim("pool", "GPU-0a1b2c3d")]
    # The slot's ad is still that of job 1.
    other = await pool.poll([ad(FIRST, 1, ClusterId=8, GPUsProvisioned=0)])
    assert other.jobs["8.0@pool"].allocated_gpus == []


async def test_a_factory_is_a_remainder_until_it_is_removed(pool):
    pool.put("pool.factories", ads("first-run.factory.json"))
    await pool.poll([ad(FIRST, 5)])
    assert (pool.job(5).array_remainder, pool.job(5).task_count) == (True, 3)
    assert (pool.job("5.0").array_job_id, pool.job("5.0").array_task_id) == ("5@pool", 0)
    pool.put("pool.factories", [ad("first-run.factory.json", 5, JobMaterializePaused=1)])
    await pool.poll()
    assert (pool.job(5).job_state, pool.job(5).held_task_count) == ("QUEUED_HELD", 3)
    pool.put("pool.factories", [])
    snapshot = await pool.poll([], left=[ad(ENDED, 5, ProcId=1), ad(ENDED, 5)])
    unmade = snapshot.records[-1].job
    assert (unmade.waiting_task_ids, unmade.array_task_ids) == ("2-3", "0-3")
    assert (*state(pool.job(5)), pool.job(5).task_count) == ("FAILED", "CANCELLED", 2)


@pytest.mark.parametrize(("procs", "expected"), [((1, 0), ["2-3"]), ((1,), []), ((3, 2, 1, 0), [])])
async def test_a_factory_that_came_and_was_removed_between_polls(pool, procs, expected):
    await pool.poll([])
    left = [ad(ENDED, 5, ProcId=proc, JobMaterializeDigestFile="digest") for proc in procs]
    records = (await pool.poll([], left=left)).records
    assert [r.task_ids for r in records if isinstance(r, TasksCancelled)] == expected
    assert {r.job.array_task_ids for r in records if not isinstance(r, TasksCancelled)} == {"0-3"}


async def test_a_factory_that_makes_all_its_jobs_between_polls_is_not_cancelled(pool):
    pool.put("pool.factories", ads("first-run.factory.json"))
    await pool.poll([])
    pool.put("pool.factories", [])
    await pool.poll([], left=[ad(ENDED, 2, ClusterId=5, ProcId=proc) for proc in (3, 2, 1)])
    assert pool.job(5).task_count == 0 and pool.job(5).job_state != "FAILED"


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


def once(**changes):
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
async def test_its_memory_is_used_only_where_that_was_held(pool, release, image, peak):
    slot = {
        "Name": "slot1@pool",
        "Machine": "pool",
        "CondorVersion": f"$CondorVersion: {release} $",
    }
    pool.put("slots", [slot])
    await pool.poll([])
    await pool.poll([], left=[once(ResidentSetSize_RAW=5000, ImageSize_RAW=image)])
    job = pool.job("2.0")
    assert job.peak_memory == peak and (peak is None or "peakMemory" in job.floors)


@pytest.mark.parametrize(
    ("cpu", "image", "exact"), [(300, 5000, True), (300, 9000, False), (30, 5000, False)]
)
async def test_its_cpu_time_is_exact_only_from_a_cgroup_and_for_a_long_run(pool, cpu, image, exact):
    await pool.poll([])
    used = {"RemoteUserCpu": cpu, "CumulativeRemoteUserCpu": cpu, "ResidentSetSize_RAW": 5000}
    await pool.poll([], left=[once(ImageSize_RAW=image, **used)])
    job = pool.job("2.0")
    assert (job.cpu_time, "cpuTime" not in job.floors) == (cpu, exact)


async def test_a_parallel_job_is_advised_no_request_for_each_node(pool):
    records = (await pool.poll(ads("parallel.q.json"))).jobs
    (job,) = [job for job in records.values() if job.drms_specific["universe"] == "parallel"]
    (line,) = directives(job.directives, Limits(memory_limit=2**30))
    assert line.startswith("# ") and "1024MB" in line


async def test_suspension_from_the_history_alone_keeps_the_slots(pool):
    await pool.poll([])
    await pool.poll([], left=[once(TotalSuspensions=2, CumulativeSuspensionTime=150)])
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


async def test_a_total_that_a_reconnection_inflated_is_not_used(pool):
    await pool.poll([])
    await pool.poll([], left=[ad(ENDED, 1, JobRunCount=3, CumulativeRemoteUserCpu=6.0)])
    assert (pool.job("1.0").cpu_time, pool.job("1.0").partial) == (2, True)


async def test_no_cpu_time_is_not_a_measurement(pool):
    """Each of the two runs spun for over two seconds, and HTCondor has 0."""
    await pool.poll([])
    await pool.poll([], left=[ad(ENDED, 2)])
    job = pool.job("2.0")
    assert (job.attempt, job.exit_status, job.cpu_time, job.partial) == (2, 2, None, True)


async def test_usage_in_the_queue_waits_for_the_run_that_it_is_of(pool):
    async def usage(item, unwatched=("pool",)):
        found = (await pool.poll([item], unwatched=unwatched)).usage
        return [(task.cpu_time, task.start_time) for task in found]

    assert await usage(ad(FIRST, 1)) == []
    updated = ad(FIRST, 1, NumJobStarts=1, RemoteUserCpu=2.0, CumulativeRemoteUserCpu=2.0)
    assert await usage(updated) == [(2, updated["JobCurrentStartDate"])]
    assert await usage(updated, unwatched=()) == []
    assert await usage(ad(SECOND, 1, RemoteUserCpu=2.0)) == []
    later = ad(SECOND, 1, RemoteUserCpu=5.0, CumulativeRemoteUserCpu=7.0)
    assert await usage(later) == [(5, later["JobCurrentStartDate"])]


async def test_a_job_that_stays_in_the_queue_ends_once(pool):
    await pool.poll([])
    assert len((await pool.poll([ad(FIRST, 6)])).records) == 1
    assert state(pool.job("6.0")) == ("FAILED", "NONZERO_EXIT")
    pool.restart()
    snapshot = await pool.poll()
    assert not snapshot.records and not snapshot.jobs
    assert not (await pool.poll([], left=[ad(FIRST, 6, JobStatus=3)])).records


async def test_a_job_that_ends_during_a_poll_is_not_listed_after_its_end(pool):
    await pool.poll([ad(SECOND, 1)])
    assert not (await pool.poll(left=[ad(ENDED, 1)])).jobs
    assert pool.job("1.0").job_state == "FAILED"
