"""The memory that jobs are matched with, and where their limits came from."""

import time

import pytest

from drmon_schemas.jobs import Origins
from tests.harness.htcondor.recordings import ad, ads

MIB = 2**20
STOCK = "/Expr(ifthenelse(MemoryUsage =!= undefined,MemoryUsage,(ImageSize + 1023) / 1024))/"


def set_default(pool, value):
    (pool.folder / "pool.default").write_text(f"{value}\n")


@pytest.mark.parametrize(
    ("default", "asked", "slot", "planned", "limit_origin", "origin"),
    [
        (128, 128, 128, 128, "EQUALS_DEFAULT", "EQUALS_DEFAULT"),
        (128, 100, 128, 128, "DECLARED", "DECLARED"),
        (128, 100, 4096, 4096, "DECLARED", "INHERITED"),
        (128, 300, None, 300, "DECLARED", "DECLARED"),
        (128, "/Expr(2 * MemoryUsage)/", None, None, "DECLARED", None),
        ("MemoryUsage*2", "/Expr(2 * MemoryUsage)/", 256, 256, None, None),
        ("", STOCK, 256, 256, "INHERITED", "INHERITED"),
        ("Not defined", 128, 128, 128, None, None),
    ],
)
async def test_a_running_job(pool, default, asked, slot, planned, limit_origin, origin):
    set_default(pool, default)
    await pool.poll([ad("running.q.json", 4, RequestMemory=asked, MemoryProvisioned=slot)])
    job = pool.job("4.0")
    assert (job.planned_duration, job.planned_memory) == (None, planned and planned * MIB)
    assert job.origins == Origins(
        wallclock_limit="DECLARED", memory_limit=limit_origin, planned_memory=origin
    )


async def test_a_job_is_compared_with_the_default_at_its_submission(pool):
    set_default(pool, 128)
    pool.put("slots", ads("running.status.json"))
    old = ad("running.q.json", 4, QDate=int(time.time()) - 100)
    for _ in range(2):
        snapshot = await pool.poll([old])
    assert snapshot.machines["pool"].queues == ["pool"]
    assert len(pool.calls("condor_config_val")) == 1

    set_default(pool, 2048)
    pool.restart()
    await pool.poll([old, ad("running.q.json", 6, QDate=int(time.time()) + 100)])
    assert pool.job("4.0").origins.planned_memory == "EQUALS_DEFAULT"
    assert pool.job("6.0").origins.planned_memory == "DECLARED"


async def test_a_job_that_only_the_history_shows(pool):
    set_default(pool, 128)
    await pool.poll([])
    [ended] = ads("exit3.history.json")
    await pool.poll([], left=[ended])
    job = pool.job(f"{ended['ClusterId']}.0")
    assert (job.planned_memory, job.origins.planned_memory) == (128 * MIB, "EQUALS_DEFAULT")
