"""A large store of format 1 migrates whole, however it is interrupted."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import sqlite3
import time

import pytest

from drmon_bus.config.settings import DaemonSettings
from drmon_bus.errors import FatalError
from drmon_daemon.state.imports.known import Needed
from drmon_daemon.storage import events, migrations
from drmon_daemon.storage.committer import open_committer
from drmon_daemon.storage.store import Store
from tests.harness.release.player import HERE
from tests.harness.release.stored import contents
from tests.harness.waiting import wait_for

COPIES = 30


def enlarge(path, copies):
    """Add copies of the released store's jobs and events, under other numbers and ids."""
    shutil.copy(HERE / "slurm/store.sqlite", path)
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        jobs = db.execute("SELECT * FROM jobs WHERE ended_at").fetchall()
        log = db.execute("SELECT * FROM events").fetchall()
        for copy in range(1, copies):
            for number, job_id, *row, array_id, ended, finish, words, body in jobs:
                job = json.loads(body)
                job["number"], job["job_id"] = number + 100 * copy, f"{copy}-{job_id}"
                array_id = job["report"]["arrayJobId"] = array_id and f"{copy}-{array_id}"
                own = job["number"], job["job_id"], *row, array_id, ended, finish, words
                db.execute(
                    f"INSERT INTO jobs VALUES ({'?,' * 10}?)", [*own, json.dumps(job).encode()]
                )
            shifted = [(sequence + copy * len(log), *rest) for sequence, *rest in log]
            db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?)", shifted)
        last = {
            "jobCount": 100 * copies,
            "sequence": copies * len(log),
            "published": copies * len(log),
        }
        db.executemany("REPLACE INTO facts VALUES (?, ?)", last.items())


def migrate(folder, allow=lambda seconds: None):
    with open_committer(DaemonSettings(state_dir=str(folder)), allow):
        pass
    found = contents(folder / "store.sqlite", ["jobs", "spells", "events"])
    for job in found["jobs"].values():
        # These depend on how long ago the recording was made.
        job["body"].pop("array")
    return found


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """The store, and what it holds after a migration that nothing disturbs."""
    folder = tmp_path_factory.mktemp("old")
    enlarge(folder / "old.sqlite", COPIES)
    shutil.copy(folder / "old.sqlite", folder / "store.sqlite")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(migrations, "STEP_BYTES", 100_000)
        patch.setattr(events, "LOOSE_TIME", 0)
        yield folder / "old.sqlite", migrate(folder)


def test_it_keeps_every_job_and_event_in_a_far_smaller_file(old):
    source, whole = old
    before = contents(source, ["jobs", "events"])
    assert before["events"] == whole["events"] and before["jobs"].keys() <= whole["jobs"].keys()
    assert source.with_name("store.sqlite").stat().st_size < source.stat().st_size / 5


def test_it_goes_on_from_every_step(old, tmp_path):
    class StopError(Exception):
        pass

    def allow(seconds):
        nonlocal calls
        # Each of the three parts asks once before it begins.
        if (calls := calls + 1) > 3:
            raise StopError

    source, whole = old
    shutil.copy(source, tmp_path / "store.sqlite")
    stops = 0
    while (stops := stops + 1) < 199:
        calls = 0
        with contextlib.suppress(StopError), contextlib.closing(Store(tmp_path)) as store:
            migrations.finish_migration(store, allow)
            break
    assert 20 < stops < 199 and migrate(tmp_path) == whole


def test_a_disk_that_fills_at_any_point_loses_nothing(old, tmp_path):
    """SQLite's own limit on pages stands in for the disk; tests/system fills a real one."""
    source, whole = old
    shutil.copy(source, tmp_path / "store.sqlite")
    failures = []
    with contextlib.closing(Store(tmp_path)) as store:
        store.connection.execute("VACUUM")
        for room in range(0, 400, 3):
            store.pragma(f"max_page_count = {store.pragma('page_count') + room}")
            try:
                migrations.finish_migration(store, lambda seconds: None)
                break
            except FatalError as error:
                failures.append(str(error))
    assert failures[1:] and all("disk is full" in failure for failure in failures)
    assert migrate(tmp_path) == whole


def test_a_damaged_job_stops_nothing_and_stays(old, tmp_path, caplog):
    source, whole = old
    shutil.copy(source, tmp_path / "store.sqlite")
    with contextlib.closing(sqlite3.connect(tmp_path / "store.sqlite")) as db, db:
        db.execute("UPDATE jobs SET body = x'7bff', ended_at = 5 WHERE number = 102")
    with open_committer(DaemonSettings(state_dir=str(tmp_path))) as committer:
        found = asyncio.run(committer.stored(Needed({"1-1": 0, "2-1": 0}, set())))
        assert [job.job_id for job in found] == ["2-1"]
    with contextlib.closing(Store(tmp_path)) as store, contextlib.closing(store.reader()) as reader:
        assert reader.job(102).text == b"{\xff" and reader.job(202)
    assert "job 1-1 is damaged" in caplog.text and "102" in whole["jobs"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_daemon_that_is_stopped_midway_finishes_at_its_next_start(site, number):
    def left():
        with contextlib.closing(sqlite3.connect(path)) as db:
            return db.execute("SELECT count(*) FROM old_jobs").fetchone()[0]

    (path := site.folder / "daemon/store.sqlite").parent.mkdir()
    enlarge(path, 200)
    before = contents(path, ["jobs"])["jobs"]
    daemon = site.start_service("daemon", "daemon", "--listen", f"127.0.0.1:{site.http_port}")
    wait_for(lambda: "jobs to go" in daemon.output)
    os.kill(daemon.popen.pid, number)
    assert daemon.popen.wait(30) == (0 if number == signal.SIGTERM else -number) and left()
    site.start_broker()
    daemon = site.start_daemon("--history-days", (time.time() - 1.7e9) / 86400)
    assert "the store has format 3" in daemon.output
    listed, cursor = [], ""
    while cursor is not None:
        page = site.get(f"jobs?tasks=false{cursor and f'&cursor={cursor}'}")
        listed, cursor = listed + [job["jobId"] for job in page["items"]], page["next"]
    newest = sorted(before.values(), key=lambda job: -job["number"])
    assert listed == [job["job_id"] for job in newest if job["listed"]]
