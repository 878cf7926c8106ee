"""The long part of a migration, in short commits. After a kill, it goes on from the last."""

import logging
import sqlite3
import time
from collections.abc import Callable

import msgspec

from drmon_bus.errors import FatalError
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.storage import blocks, events
from drmon_daemon.storage.array_records import add_array_record, arrays_to_do
from drmon_daemon.storage.bodies import Body, JobRow
from drmon_daemon.storage.persistence import add_job, load_job
from drmon_daemon.storage.schema import FORMAT
from drmon_daemon.storage.store import Commit, Store

log = logging.getLogger(__name__)

#: A step ends after this many bytes of old jobs, so that it fits on a nearly full disk.
STEP_BYTES = 2 * 2**20
LOG_INTERVAL = 5.0
#: Seconds that may be needed: for one step, and to copy a gigabyte.
STEP_TIME, COPY_TIME = 300.0, 120.0

#: Called before each step with the most seconds that it may take. It may raise, to stop.
Allow = Callable[[float], None]


class _Progress:
    def __init__(self, what: str, total: int, allow: Allow) -> None:
        self._what, self._total, self._allow = what, total, allow
        self._done, self._logged = 0, time.monotonic()
        if total:
            log.info("migrating the store to format %d: %s %s to go", FORMAT, f"{total:,}", what)
        allow(STEP_TIME)

    def advance(self, count: int) -> None:
        self._done += count
        if time.monotonic() - self._logged >= LOG_INTERVAL:
            self._logged = time.monotonic()
            log.info("migrated %s of %s %s", f"{self._done:,}", f"{self._total:,}", self._what)
        self._allow(STEP_TIME)


def finish_migration(store: Store, allow: Allow) -> None:
    db = store.connection
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'old_jobs'").fetchone():
        return
    _add_array_records(store, allow)
    _move_jobs(store, allow)
    progress = _Progress("events", _loose_events(db), allow)
    while True:
        with store.transaction():
            before = _loose_events(db)
            if not events.bundle_oldest(db, time.time()):
                break
        progress.advance(before - _loose_events(db))
    with store.transaction():
        db.execute("DELETE FROM facts WHERE key = 'migratedTo'")
        db.execute("DROP TABLE old_jobs")
        db.execute("DROP TABLE old_members")
    log.info("the store has format %d", FORMAT)


def _loose_events(db: sqlite3.Connection) -> int:
    query = "SELECT (SELECT max(sequence) FROM events) - (SELECT min(sequence) FROM events) + 1"
    return int(db.execute(query).fetchone()[0] or 0)


def _add_array_records(store: Store, allow: Allow) -> None:
    array_ids = arrays_to_do(store.connection)
    progress = _Progress("arrays", len(array_ids), allow)
    for array_id in array_ids:
        with store.transaction() as db:
            add_array_record(db, array_id)
        progress.advance(1)
    with store.transaction() as db:
        db.execute("DELETE FROM facts WHERE key = 'arraysLackRecords'")


def _move_jobs(store: Store, allow: Allow) -> None:
    db, cluster, now = store.connection, Cluster(""), time.time()
    progress = _Progress("jobs", db.execute("SELECT count(*) FROM old_jobs").fetchone()[0], allow)
    seen = dict(db.execute("SELECT key, value FROM facts")).get("migratedTo", 0)
    query = (
        "SELECT number, job_id, listed, array_job_id, ended_at, in_array, body"
        " FROM old_jobs LEFT JOIN old_members USING (number) ORDER BY number"
    )
    while True:
        commit, size, last = Commit(), 0, None
        for last, job_id, listed, array_id, ended_at, in_array, text in (rows := db.execute(query)):
            try:
                job = load_job(Body(text, b""))
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                log.warning("job %s is damaged (%s), so it is in no list or report", job_id, error)
                kept = None if ended_at is None else int(ended_at)
                row = JobRow(
                    last, job_id, seen, listed, array_id, None, kept, False, Body(text, b"")
                )
                commit.jobs.append(row)
            else:
                # The order of the old jobs stays that of their numbers.
                seen = max(seen, int(min(job.submission_time or job.update_time, job.update_time)))
                job.first_seen, job.in_array = seen, in_array or job.in_array
                add_job(
                    commit, cluster, job, min(now, job.update_time), settled=ended_at is not None
                )
            if (size := size + len(text)) >= STEP_BYTES:
                break
        rows.close()
        if last is None:
            return
        commit.facts["migratedTo"] = seen
        with store.transaction():
            store.write(commit)
            moved = db.execute("DELETE FROM old_jobs WHERE number <= ?", [last]).rowcount
            blocks.pack_fullest(db, blocks.BLOCK - 1)
        progress.advance(moved)


def make_shrinkable(store: Store, room: int, allow: Allow) -> None:
    """A store that 0.1.0 made can give pages back only once it has been copied whole."""
    if store.pragma("auto_vacuum"):
        return
    used = (store.pragma("page_count") - store.pragma("freelist_count")) * store.pragma("page_size")
    # SQLite builds the copy in a temporary file, and writes it back through the log.
    needed = 2 * used + 32 * 2**20
    try:
        if room < needed:
            raise FatalError(f"that needs {needed / 1e6:,.0f} MB of free disk")
        allow(STEP_TIME + COPY_TIME * used / 1e9)
        store.pragma("auto_vacuum = INCREMENTAL")
        store.connection.execute("VACUUM")
    except (FatalError, sqlite3.OperationalError) as error:
        log.warning("%s cannot shrink until a later start has compacted it: %s", store.path, error)
    store.truncate_log()
