"""Arrays through a real daemon: the API, the topics, the commands and the store."""

import contextlib
import json
import re
import shutil
import sqlite3
import time
from collections import Counter

import pytest

from drmon_bus.config.settings import DaemonSettings
from drmon_daemon.http.routes.jobs import find_job
from drmon_daemon.http.visibility import VisibilityFilter
from drmon_daemon.state.fold import Fold
from drmon_daemon.state.job_index import EVICT_AFTER
from drmon_daemon.state.views.array import array_info
from drmon_daemon.storage.committer import open_committer
from drmon_schemas.reports import JobGone, TasksCancelled
from tests.harness.arrays import remainder, task_end, task_runs
from tests.harness.daemon.bench import Bench
from tests.harness.processes import drmon
from tests.harness.release.player import HERE, SYSTEMS, rows
from tests.harness.reports import T0, waiting
from tests.harness.senders import Scheduler
from tests.harness.waiting import wait_for

ENDED = r'^drmon_owner_jobs_ended_total{.*"FAILED".*} (.*)'


def test_an_array_across_a_crash(site):
    site.start_broker()
    daemon, scheduler = site.start_daemon(), Scheduler(site)
    subscriber = site.subscribe("drmon/v1/default/jobs/alice/+/state")
    scheduler.send(
        remainder("1-300", of="1-300"),
        *(task_end(n, 3 * (n in (7, 50, 51, 52)), str(7 + n)) for n in range(1, 298)),
        TasksCancelled(array_job_id="7", task_ids="298-299"),
        task_runs(300, "7"),
    )
    site.job("7_300", jobState="RUNNING")
    daemon.kill()
    site.start_daemon()
    scheduler.send(task_end(300, 0, "7"))
    last = site.job("7_300", jobState="DONE", jobId="7", array=None)
    whole = site.job("7", jobState="FAILED", annotation="294 done, 4 failed, 2 never started")
    assert site.get(f"jobs/7?uid={last['jobUid']}")["arrayTaskId"] == 300
    wait_for(lambda: subscriber.messages("/7/state")[-1]["job"]["array"] == whole["array"])
    assert "DONE" not in {event["job"]["jobState"] for event in subscriber.messages("/7/state")}
    assert subscriber.messages("/7_300/state")[-1]["job"]["jobState"] == "DONE"
    tasks = {event["job"]["arrayTaskId"] for event in subscriber.messages()}
    assert tasks == {None, *range(1, 298), 300}
    assert sum(map(float, re.findall(ENDED, site.fetch("/metrics")[1], re.MULTILINE))) == 6

    page = " ".join(drmon("job", 7, "--url", site.url).stdout.split())
    assert "FAILED: 294 done, 4 failed, 2 never started, of 300 tasks" in page
    assert "Failed 7,50-52 Never started 298-299" in page
    waited = drmon("wait", 7, "--url", site.url)
    assert waited.returncode == 3 and "Job 7_7 is FAILED" in waited.stderr
    assert "never started" in drmon("job", "7_299", "--url", site.url).stderr


class Stored(Bench):
    """A bench whose state is a ledger's, so that jobs leave memory and come back."""

    def __init__(self, committer):
        super().__init__(scheduler=False)
        self.committer, self.cluster, self.fold = (
            committer,
            committer.cluster,
            Fold(committer.cluster),
        )

    async def tell(self, *records):
        await self.committer.recall(records)
        self.send(*records)
        await self.committer.commit()

    async def idle(self, seconds):
        self.now += seconds
        self.polled()
        self.fold.tick(self.now)
        await self.committer.commit()

    async def find(self, job_id, owner=None):
        return await find_job(self.committer, VisibilityFilter(self.cluster, owner), job_id, None)


@pytest.fixture
def stored(tmp_path):
    with open_committer(DaemonSettings(state_dir=str(tmp_path))) as committer:
        yield Stored(committer)


async def test_a_late_record_finds_an_array_that_has_left_memory(stored):
    await stored.tell(remainder("1-3", of="1-3"), task_runs(1, "8"), task_end(3, 0, "7"))
    await stored.tell(JobGone(job_id="8"))
    for _ in range(4):
        await stored.idle(EVICT_AFTER)
    assert not stored.cluster.jobs
    assert array_info(await stored.find("7")).undetermined_task_ids == "1-2"
    await stored.tell(JobGone(job_id="8", cause="CANCELLED"))
    await stored.tell(task_end(2, 0, "9"), task_end(3, 0, "7"))
    array = array_info(await stored.find("7"))
    assert (array.counts, array.failed_task_ids) == ({"DONE": 2, "FAILED": 1}, "1")
    assert stored.cluster.jobs.last_number == 4


async def pruned(stored, before):
    def prune(store):
        count = "SELECT count(*) FROM jobs"
        (had,) = store.connection.execute(count).fetchone()
        store.prune_history(before, 10)
        return had - store.connection.execute(count).fetchone()[0]

    return await stored.committer.write(prune)


async def test_an_array_is_pruned_with_its_last_task(stored):
    await stored.tell(task_end(1, 1, of="1-2"), task_runs(2))
    await stored.idle(EVICT_AFTER)
    assert await pruned(stored, stored.now) == 1
    await stored.tell(task_end(2))
    assert array_info(await stored.find("7")).counts == {"DONE": 1, "FAILED": 1}
    assert await pruned(stored, time.time()) == 2


async def test_an_owner_still_finds_an_array_whose_id_has_passed_to_another(stored):
    await stored.tell(task_end(1, 1, "8", of="1-2"), task_end(2, 0, "7"))
    await stored.tell(waiting("7", job_owner="bob", submission_time=T0 + 100))
    assert array_info(await stored.find("7", "alice")).failed_task_ids == "1"
    assert (await stored.find("7", "bob")).array is None
    for name in ("7", "7_1"):
        with pytest.raises(Exception, match="no job has the id"):
            await stored.find(name, "carol")


async def test_one_task_is_found_without_reading_the_others(stored):
    await stored.tell(*map(task_end, range(1, 500)))

    def steps(reader):
        counted = Counter()
        reader.connection.set_progress_handler(lambda: counted.update("."), 1)
        return reader.array_task("7", 1) and counted["."]

    assert 0 < await stored.committer.history.read(steps) < 500


@pytest.mark.parametrize("system", SYSTEMS)
async def test_the_arrays_of_a_released_store_get_their_records(system, tmp_path):
    source = HERE / system / "store.sqlite"
    query = "SELECT array_job_id, state, body FROM jobs WHERE listed"
    expected = {}
    for row in rows(source, f"{query} AND array_job_id IS NOT NULL"):
        count = json.loads(row["body"])["report"].get("taskCount", 1)
        expected.setdefault(row["array_job_id"], Counter())[row["state"]] += count
    shutil.copy(source, tmp_path)
    for _ in range(2):
        with open_committer(DaemonSettings(state_dir=str(tmp_path))) as committer:
            for array_id, states in expected.items():
                array = array_info(await Stored(committer).find(array_id))
                found = Counter(array.counts) + Counter(FAILED=array.never_started_count)
                assert found == states and array.floors == ("size",)
    with contextlib.closing(sqlite3.connect(tmp_path / "store.sqlite")) as db:
        records = "SELECT count(*) FROM jobs WHERE array_job_id = job_id AND array_task"
        assert db.execute(f"{records} IS NULL").fetchone() == (len(expected),)
