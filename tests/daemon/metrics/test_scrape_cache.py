"""A scrape that uses the last one's cache shows what a first scrape would."""

import asyncio

from drmon_daemon.metrics.exposition import Exposition
from drmon_daemon.metrics.scrape import Health
from tests.harness.daemon.random_cluster import RandomCluster

#: An account that opens between two scrapes shows 0 at first, so these depend on the last scrape.
SINCE_LAST_SCRAPE = tuple(
    f"drmon_{name}".encode()
    for name in (
        "account_cpu_seconds",
        "account_slot_seconds",
        "account_gpu_seconds",
        "account_billing_seconds",
        "account_jobs_",
        "owner_cpu_seconds",
        "owner_jobs_",
        "owner_wait",
        "owner_run",
        "queue_wait",
        "queue_run",
    )
)


async def page(exposition, now):
    text = b"".join(await exposition.render(Health(0, True, 0, {}, {}), now))
    lines = [line for line in text.split(b"\n") if line.startswith(b"drmon_")]
    return [line for line in lines if not line.startswith(SINCE_LAST_SCRAPE)]


async def test_a_later_scrape_equals_a_first_one(monkeypatch):
    monkeypatch.setattr(asyncio, "sleep", lambda _, sleep=asyncio.sleep: sleep(0))
    for seed in range(12):
        world = RandomCluster(seed)
        bench = world.bench
        reused = Exposition(bench.cluster, 10_000)
        for _ in range(40):
            world.step()
            first = await page(Exposition(bench.cluster, 10_000), bench.now)
            assert await page(reused, bench.now) == first, seed
