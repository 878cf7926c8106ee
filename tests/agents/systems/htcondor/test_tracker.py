"""Jobs and factories across polls and restarts. Each end is reported once."""

import pytest

from drmon_schemas.reports import TasksCancelled
from drmon_schemas.resources import SlotInfo
from tests.harness.htcondor.recordings import ENDED, FIRST, SECOND, ad, ads, state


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
    assert pool.bench.cluster.newest(removed.job_id).end.cancelled_by == "lab"

    await pool.poll(ads("released.q.json"))
    assert (pool.job("7.0").job_state, pool.job("7.0").attempt) == ("RUNNING", 1)
    await pool.poll([], left=ads("history.json"))
    assert (state(pool.job("5.0")), pool.job("5.0").attempt) == (("FAILED", "CANCELLED"), 2)
    assert (state(pool.job("9.0")), pool.job("9.0").attempt) == (("FAILED", "CANCELLED"), None)


async def test_the_original_request_is_unknown_even_for_a_new_job(pool):
    await pool.poll([])
    await pool.poll(ads("changed.q.json"))
    assert (pool.job("4.0").original, pool.job("4.0").submitted) == ("UNKNOWN", None)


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


async def test_usage_in_the_queue_is_sent_only_once_it_is_of_the_current_run(pool):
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
