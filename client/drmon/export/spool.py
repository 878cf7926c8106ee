"""Holds a run's jobs on disk, since the daemon sends them in no order and they may be millions."""

import sqlite3
from collections.abc import Iterable, Iterator
from datetime import date

import msgspec
from msgspec.structs import asdict, astuple

from drmon.export.rows import Key, day_of, names_of
from drmon_schemas.history import AttemptRecord, JobRecord

# The file is deleted after each run, so it needs no journal.
_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
PRAGMA cache_size = -65536;
CREATE TABLE jobs (uid TEXT UNIQUE, job_id TEXT, task TEXT, day INTEGER, wanted INTEGER, body BLOB);
CREATE INDEX by_id ON jobs (job_id);
CREATE INDEX by_task ON jobs (task);
CREATE INDEX by_day ON jobs (day, wanted);
-- The export's rows that a job in `jobs` takes the place of, if that job is wanted.
CREATE TABLE replaced (
    day INTEGER, uid TEXT, job_id TEXT, successor TEXT, PRIMARY KEY (day, uid, job_id, successor)
) WITHOUT ROWID;
"""
#: Values of `wanted`. A job that ended before the export's start can only replace a row.
_NO, _YES, _IF_REPLACING = 0, 1, 2
_REPLACED = f"replaced JOIN jobs ON jobs.uid = successor AND wanted = {_YES}"
_GIVEN = "(SELECT value FROM json_each(?))"


class _Attempt(AttemptRecord, array_like=True):
    """Without the fields' names, the spool is half the size."""


class _Job(JobRecord, array_like=True, kw_only=True):
    attempts: list[_Attempt]  # type: ignore[assignment]


_decode = msgspec.msgpack.Decoder(_Job).decode


def _encode(job: JobRecord) -> bytes:
    fields = asdict(job) | {"attempts": list(map(astuple, job.attempts))}
    return msgspec.msgpack.encode(list(fields.values()))


class Spool:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._db.executescript(_SCHEMA)
        #: No job here was submitted before this time. None while there is no job.
        self.earliest: float | None = None

    def add(self, jobs: list[JobRecord], since: float) -> None:
        """A job that comes twice keeps its later form."""
        rows = (
            (
                job.job_uid,
                *names_of(job.job_id, job.array_job_id, job.array_task_id),
                day_of(job.finish_time).toordinal(),
                _YES if job.finish_time >= since else _IF_REPLACING,
                _encode(job),
            )
            for job in jobs
        )
        self._db.executemany("INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?)", rows)
        times = [min(job.submission_time or 0.0, job.finish_time) for job in jobs]
        self.earliest = min(
            times if self.earliest is None else [*times, self.earliest], default=None
        )

    def named(self, names: set[str]) -> Iterator[JobRecord]:
        query = f"SELECT body FROM jobs WHERE job_id IN {_GIVEN} OR task IN {_GIVEN}"
        return (_decode(body) for (body,) in self._db.execute(query, [_json(names)] * 2))

    def leave_out(self, job: Key) -> None:
        self._db.execute(f"UPDATE jobs SET wanted = {_NO} WHERE uid = ?", [job.job_uid])

    def replace(self, day: date, old: Key, new: Key) -> None:
        row = day.toordinal(), old.job_uid, old.job_id, new.job_uid
        self._db.execute("INSERT OR IGNORE INTO replaced VALUES (?, ?, ?, ?)", row)
        self._db.execute(
            f"UPDATE jobs SET wanted = {_YES} WHERE uid = ? AND wanted = {_IF_REPLACING}",
            [new.job_uid],
        )

    def changed_days(self) -> list[date]:
        found = self._db.execute(
            f"SELECT DISTINCT day FROM jobs WHERE wanted = {_YES} "
            f"UNION SELECT DISTINCT replaced.day FROM {_REPLACED}"
        )
        return sorted(date.fromordinal(day) for (day,) in found)

    def replaced(self, day: date, uids: list[str]) -> set[tuple[str, str]]:
        """The uid and id of each of these jobs whose rows for the day must go."""
        found = self._db.execute(
            f"SELECT replaced.uid, replaced.job_id FROM {_REPLACED} "
            f"WHERE replaced.day = ? AND replaced.uid IN {_GIVEN}",
            [day.toordinal(), _json(uids)],
        )
        return set(found)

    def wanted(self, day: date, size: int) -> Iterator[list[JobRecord]]:
        found = self._db.execute(
            f"SELECT body FROM jobs WHERE day = ? AND wanted = {_YES}", [day.toordinal()]
        )
        while rows := found.fetchmany(size):
            yield [_decode(body) for (body,) in rows]


def _json(values: Iterable[str]) -> str:
    return msgspec.json.encode(values).decode()
