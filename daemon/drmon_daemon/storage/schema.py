"""The store's tables, and the SQL that brings each earlier format to the next.

New writes go to the `loose_` tables and to `events`. Housekeeping packs them a little later: see
bodies.py, blocks.py and events.py.
"""

APPLICATION_ID = 0x64726D73
FORMAT = 3
FILE_NAME = "store.sqlite"

_SINCE_3 = """
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY,
    job_id TEXT NOT NULL,
    first_seen INTEGER NOT NULL,
    listed INTEGER NOT NULL,  -- 0 while unnamed, and for an array's emptied remainder
    array_job_id TEXT,
    array_task INTEGER,
    kept_from INTEGER,  -- retention counts from here; null until the job's record closes
    imported INTEGER NOT NULL,
    bundle INTEGER,  -- null while the body is loose
    place INTEGER
);
CREATE INDEX jobs_by_id ON jobs (job_id);
CREATE INDEX jobs_by_age ON jobs (kept_from);
CREATE INDEX jobs_by_task ON jobs (array_job_id, array_task) WHERE array_task IS NOT NULL;
CREATE TABLE loose_bodies (number INTEGER PRIMARY KEY, settles REAL, cells BLOB, body BLOB);
CREATE INDEX loose_bodies_settling ON loose_bodies (settles) WHERE settles IS NOT NULL;
CREATE TABLE bundles (id INTEGER PRIMARY KEY, steps BLOB, cells BLOB, bodies BLOB NOT NULL);
CREATE TABLE bundle_uses (id INTEGER PRIMARY KEY, jobs INTEGER NOT NULL);
CREATE TRIGGER jobs_leave_bundles AFTER UPDATE OF bundle ON jobs WHEN old.bundle IS NOT NULL BEGIN
    UPDATE bundle_uses SET jobs = jobs - 1 WHERE id = old.bundle;
END;
CREATE TRIGGER jobs_take_bodies AFTER DELETE ON jobs BEGIN
    UPDATE bundle_uses SET jobs = jobs - 1 WHERE id = old.bundle;
    DELETE FROM loose_bodies WHERE number = old.number;
END;
CREATE TRIGGER unused_bundles_go AFTER UPDATE ON bundle_uses WHEN new.jobs = 0 BEGIN
    DELETE FROM bundles WHERE id = new.id;
    DELETE FROM bundle_uses WHERE id = new.id;
END;
CREATE TABLE loose_rows (number INTEGER PRIMARY KEY, revision INTEGER NOT NULL, rows BLOB NOT NULL);
CREATE TABLE blocks (
    block INTEGER PRIMARY KEY, revision INTEGER, oldest INTEGER, newest INTEGER,
    earliest REAL, latest REAL, last_end REAL, gpus INTEGER
);
CREATE TABLE columns (block INTEGER, name TEXT, words BLOB, data BLOB, PRIMARY KEY (block, name));
-- The attempts that were killed at a limit, which suggestions look up in all of history.
CREATE TABLE kills (
    number INTEGER, attempt INTEGER, owner TEXT, name TEXT, slots INTEGER,
    account TEXT, project TEXT,
    wallclock_asked REAL, cpu_asked REAL, memory_asked REAL, virtual_asked REAL,
    wallclock_need REAL, cpu_need REAL, memory_need REAL, virtual_need REAL,
    PRIMARY KEY (number, attempt)
) WITHOUT ROWID;
CREATE INDEX kills_by_job ON kills (owner, name, slots);
CREATE TABLE event_bundles (last INTEGER PRIMARY KEY, time REAL NOT NULL, events BLOB NOT NULL);
-- Every job that ended in such a time was imported then, or known already.
CREATE TABLE imports (start REAL, stop REAL, sender TEXT, time REAL, horizon REAL);
CREATE TABLE capacity (
    stop REAL PRIMARY KEY, start REAL, slots REAL, down REAL, drained REAL, reserved REAL
) WITHOUT ROWID;
CREATE INDEX gaps_by_stop ON gaps (stop)
"""
# A body is the JSON of a type in state/model.py; an event's is the message as published.
SCHEMA = f"""
CREATE TABLE facts (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE gaps (start REAL, stop REAL, cause TEXT);
CREATE TABLE things (kind TEXT, key TEXT, body BLOB NOT NULL, PRIMARY KEY (kind, key));
CREATE TABLE past_reservations (number INTEGER PRIMARY KEY, ended_at REAL, body BLOB NOT NULL);
CREATE INDEX past_reservations_by_end ON past_reservations (ended_at);
CREATE TABLE cpu_totals (owner TEXT, queue TEXT, seconds REAL, PRIMARY KEY (owner, queue));
CREATE TABLE events (
    sequence INTEGER PRIMARY KEY,
    time REAL NOT NULL,
    topic TEXT NOT NULL,
    retain INTEGER NOT NULL,
    body BLOB NOT NULL
);
-- What the broker should retain for jobs, and any topic that has yet to be cleared there.
CREATE TABLE topics (topic TEXT PRIMARY KEY, sequence INTEGER NOT NULL, expires REAL, body BLOB);
CREATE INDEX topics_by_expiry ON topics (expires) WHERE expires IS NOT NULL;
{_SINCE_3}
"""
#: By the format that each one upgrades from. Each leaves its long work to migrations.py.
MIGRATIONS = {
    1: "INSERT INTO facts VALUES ('arraysLackRecords', '')",
    2: f"""
DROP TRIGGER jobs_widen_spans;
DROP TABLE spans;
DROP TABLE spells;
DROP INDEX jobs_by_id;
DROP INDEX jobs_in_order;
DROP INDEX jobs_by_end;
DROP INDEX jobs_by_owner;
DROP INDEX IF EXISTS jobs_by_task;
ALTER TABLE jobs RENAME TO old_jobs;
CREATE TABLE old_members (number INTEGER PRIMARY KEY, in_array INTEGER NOT NULL);
{_SINCE_3}
""",
}
