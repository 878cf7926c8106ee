"""The sessions' `events`, against a real daemon."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor

from drmon import AsyncMonitoringSession
from tests.harness.reports import ended, running, waiting


def test_a_snapshot_then_each_change_across_a_restart_and_a_new_store(site, scheduler, session):
    def take(count):
        updates = itertools.islice(events, count)
        return [(u.snapshot, u.job.job_id, u.job.job_state) for u in updates]

    scheduler.send(ended("0"), waiting("1"), waiting("2", job_owner="bob"), waiting("3"))
    site.job("3")
    events = session.events(owner="alice")
    assert take(2) == [(True, "1", "QUEUED"), (True, "3", "QUEUED")]
    scheduler.send(running("2", job_owner="bob"), running("1"))
    site.job("1", jobState="RUNNING")
    site.daemon.kill()
    with ThreadPoolExecutor() as pool:
        taking = pool.submit(take, 2)
        site.daemon = site.start_daemon()
        scheduler.send(ended("1"))
        assert taking.result(40) == [(False, "1", "RUNNING"), (False, "1", "DONE")]

    site.daemon.stop()
    (site.folder / "daemon").rename(site.folder / "old")
    site.start_daemon()
    scheduler.send(ended("3", 3))
    site.job("3")
    assert take(1) == [(True, "3", "FAILED")]


async def test_no_change_is_lost_or_repeated_around_a_snapshot_of_several_pages(site, scheduler):
    ids = [str(number) for number in range(2100)]
    scheduler.send(*map(waiting, ids))
    site.job(ids[-1])
    starting = asyncio.create_task(asyncio.to_thread(scheduler.send, *map(running, ids)))
    seen, left = {job_id: [] for job_id in ids}, len(ids)
    async with asyncio.timeout(60):
        async for update in AsyncMonitoringSession(site.url).events():
            if update.job.job_id == "last":
                break
            seen[update.job.job_id].append(update.job.job_state)
            left -= update.job.job_state == "RUNNING"
            if not left:
                await starting
                scheduler.send(waiting("last"))
    assert set(map(tuple, seen.values())) <= {("QUEUED", "RUNNING"), ("RUNNING",)}
