"""The released store opens whole. Expected values are read from its file, by SQLite alone."""

import contextlib
import json
import re
import shutil
import sqlite3

import pytest

from drmon_bus.config.settings import DaemonSettings
from drmon_daemon.storage.committer import open_committer
from drmon_daemon.storage.migrations import finish_migration
from drmon_daemon.storage.persistence import load_cluster
from drmon_daemon.storage.store import Store
from drmon_schemas.codec import decode
from drmon_schemas.jobs import JobEvent
from drmon_schemas.resources import ReservationInfo
from tests.harness.processes import drmon
from tests.harness.release.comparing import losses, spelt_out
from tests.harness.release.player import HERE, SYSTEMS, rows
from tests.harness.release.stored import TABLES, contents

#: An array that has ended in both recordings. One of its tasks failed.
ENDED_ARRAY = "7"


@pytest.fixture(params=SYSTEMS)
def released(request):
    return HERE / request.param / "store.sqlite"


def changed(before, after, tables=TABLES):
    """The paths of the values that differ, but for those that give an array its own record."""
    old, new = contents(before, tables), contents(after, tables)
    # The record of an array's waiting tasks stayed QUEUED.
    for key, row in old["jobs"].items():
        emptied = row["job_id"] == ENDED_ARRAY and not row["listed"]
        if emptied and new["jobs"][key]["body"]["state"] != "QUEUED":
            row["body"]["state"] = "FAILED"
    lost = losses(old, new)
    # A new record takes a job number.
    return [path for path, a, b in lost if not (path == ".facts.jobCount.value" and b > a)]


def opened(source, folder):
    """A copy of a store that the daemon has opened and closed."""
    folder.mkdir(exist_ok=True)
    shutil.copy(source, folder / "store.sqlite")
    with open_committer(DaemonSettings(state_dir=str(folder))):
        return folder / "store.sqlite"


def test_the_recording_has_every_kind_of_job_and_row(released):
    tables = rows(released, "SELECT name FROM sqlite_master WHERE type = 'table'")
    assert {table["name"] for table in tables} == {*TABLES, "spans"}
    assert rows(released, "PRAGMA user_version") == [{"user_version": 1}]
    stored = contents(released)
    assert {table for table in TABLES if not stored[table]} <= {"gaps"}
    jobs = [row["body"] for row in stored["jobs"].values()]
    assert {"DONE", "FAILED", "RUNNING", "QUEUED_HELD"} <= {job["state"] for job in jobs}
    attempts = [job["attempts"] for job in jobs if job.get("attempts")]
    assert max(map(len, attempts)) == 2
    assert max(len(each[0]["machines"]) for each in attempts) == 2
    assert any(job["report"].get("arrayJobId") for job in jobs)
    kinds = {row["kind"] for row in stored["things"].values()}
    assert kinds == {"host", "feed", "queue", "reservation", "mailbox", "outcomes"}


def test_every_value_of_every_row_is_kept(released, tmp_path):
    assert changed(released, opened(released, tmp_path)) == []


def test_the_store_gets_the_tables_and_indexes_of_a_new_one(released, tmp_path):
    def layout(path):
        return rows(path, "PRAGMA user_version"), rows(
            path,
            "SELECT m.type, m.name, c.name AS part FROM sqlite_master m"
            " LEFT JOIN pragma_table_info(m.name) c ORDER BY 2, c.cid",
        )

    Store(tmp_path / "new").close()
    assert layout(opened(released, tmp_path / "old")) == layout(tmp_path / "new/store.sqlite")


def test_every_stored_value_is_loaded(released, tmp_path):
    stored = contents(released)
    stopped = max(event["time"] for event in stored["events"].values())
    shutil.copy(released, tmp_path)
    with contextlib.closing(Store(tmp_path)) as store, contextlib.closing(store.reader()) as reader:
        finish_migration(store, lambda seconds: None)
        cluster = load_cluster(reader, 60, stopped)
    loaded = {f"job/{job.number}": job for job in cluster.jobs.values()}
    for kind, things in {
        "host": cluster.hosts,
        "feed": cluster.schedulers,
        "queue": cluster.queues,
        "reservation": cluster.reservations,
        "mailbox": cluster.senders,
    }.items():
        loaded |= {f"{kind}/{key}": thing for key, thing in things.items()}
    for key, thing in cluster.outcomes.items():
        loaded[f"outcomes/{json.dumps(key, separators=(',', ':'))}"] = thing

    expected = {key: row["body"] for key, row in stored["things"].items()}
    expected |= {f"job/{key}": row["body"] for key, row in stored["jobs"].items()}
    # Whatever is loaded is stale, and holds no present figure, until its agent is heard again.
    reset = r"\.job/\d+\.(held\.|runs\..*confirmed$)|\.host/\w+\.(silent|load|cpu_seconds)$"
    reset += r"|\.feed/\w+\.stale$"
    # An array's own record follows its tasks.
    for key, row in stored["jobs"].items():
        reset += rf"|\.job/{key}\.state$" * (row["job_id"] == ENDED_ARRAY and not row["listed"])
    lost = losses(expected, spelt_out(loaded))
    assert [each for each in lost if not re.match(reset, each[0])] == []
    totals = {(row["owner"], row["queue"]): row["seconds"] for row in stored["cpu_totals"].values()}
    assert cluster.cpu_totals == totals and min(totals.values()) > 0


@pytest.mark.parametrize(
    ("table", "kind"), [("events", JobEvent), ("past_reservations", ReservationInfo)]
)
def test_stored_messages_decode_whole(released, table, kind):
    for row in rows(released, f"SELECT body FROM {table}"):
        assert list(losses(json.loads(row["body"]), spelt_out(decode(row["body"], kind)))) == []


@pytest.mark.parametrize("daemon_has_run", [False, True])
def test_a_backup_of_the_store_is_whole(released, tmp_path, daemon_has_run):
    """An admin may make the backup with the new release, before or after the daemon's restart."""
    (opened if daemon_has_run else shutil.copy)(released, tmp_path)
    done = drmon("backup", "--state-dir", tmp_path, tmp_path / "copy")
    assert done.returncode == 0, done.stderr
    assert changed(released, tmp_path / "copy") == []
    version = "PRAGMA user_version"
    with contextlib.closing(sqlite3.connect(tmp_path / "store.sqlite")) as db:
        # Until the new daemon has run, the old one must be able to go on.
        assert daemon_has_run or db.execute(version).fetchone() == (1,)


def test_a_backup_that_the_release_made_is_restored(released, tmp_path):
    backup = released.with_name("backup.sqlite")
    # A restored store starts a new log of events under a new id, and asks for a new listing.
    kept = [table for table in TABLES if table not in ("facts", "events", "topics")]
    restored = opened(backup, tmp_path)
    assert changed(backup, restored, kept) == [".things.feed/master.body.listed"]
    before, after = (contents(path)["facts"]["storeId"]["value"] for path in (backup, restored))
    assert before != after and before[:12] == after[:12]
