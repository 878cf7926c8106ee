"""From one poll's job ads to the jobs that the daemon shows."""

import pytest

from drmon_schemas.directives import directives
from drmon_schemas.gpus import GpuClaim
from drmon_schemas.resources import Limits, SlotInfo
from tests.harness.htcondor.recordings import FIRST, ad, ads


@pytest.mark.parametrize(
    ("code", "reason", "expected"),
    [
        (1, "via condor_hold (by user lab)", "USER_HOLD"),
        (1, "via condor_hold (by user condor)", "ADMIN_HOLD"),
        (1, "in somebody's own words", "HOLD"),
        (26, "The system macro SYSTEM_PERIODIC_HOLD is true", "ADMIN_HOLD"),
        (21, "Error from slot1_1@pool: memory usage exceeded request_memory", "MEMORY_LIMIT"),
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


async def test_a_local_job_takes_no_slot(pool):
    await pool.poll([ad(FIRST, 7)])
    assert pool.job("7.0").allocated_machines == [SlotInfo("submit", 0)]


async def test_gpus_are_named_by_the_slot(pool):
    assert (await pool.poll([ad(FIRST, 1)])).jobs["1.0@pool"].allocated_gpus == [GpuClaim("pool")]
    pool.put("slots", ads("first-run.status.json"))
    claims = (await pool.poll()).jobs["1.0@pool"].allocated_gpus
    assert claims == [GpuClaim("pool", "GPU-0a1b2c3d")]
    # The slot's ad is still that of job 1.
    other = await pool.poll([ad(FIRST, 1, ClusterId=8, GPUsProvisioned=0)])
    assert other.jobs["8.0@pool"].allocated_gpus == []


async def test_a_parallel_job_is_advised_no_request_for_each_node(pool):
    records = (await pool.poll(ads("parallel.q.json"))).jobs
    (job,) = [job for job in records.values() if job.drms_specific["universe"] == "parallel"]
    (line,) = directives(job.directives, Limits(memory_limit=2**30))
    assert line.startswith("# ") and "1024MB" in line
