"""Fills a new store with finished jobs, by copying rows that a daemon has written."""

import contextlib
import sqlite3
import time
from pathlib import Path

from benchmarks.results import BenchmarkError
from drmon_daemon.storage.store import FILE_NAME, Store

#: The jobs end at even steps through this span, which stops an hour ago, so a 30-day report has
#: them all.
SPAN = 29 * 86_400
#: The jobs that ended last are copied, since hosts are likelier to have watched their whole runs.
ORIGINALS = 200

_ORIGINALS = """
CREATE TEMP TABLE originals AS
SELECT row_number() OVER () - 1 AS place, * FROM (
    SELECT * FROM seed.jobs WHERE listed AND state IN ('DONE', 'FAILED')
    ORDER BY ended_at DESC LIMIT ?
)
"""
_COPIES = """
WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < :jobs)
INSERT INTO {table} SELECT {columns}
FROM numbers CROSS JOIN originals AS job ON job.place = n % :originals {join}
"""
_SHIFT = "(:first + n * :step - job.ended_at)"
#: Times within a body stay the original's. Queries pick jobs by the columns alone.
_JOBS = {
    "number": "n",
    "job_id": "CAST(n AS TEXT)",
    "ended_at": f"job.ended_at + {_SHIFT}",
    "finish_time": f"job.finish_time + {_SHIFT}",
    "words": "replace(job.words, job.job_id, n)",
    "body": """CAST(replace(
        replace(CAST(job.body AS TEXT), '"number":' || job.number || ',', '"number":' || n || ','),
        '"' || job.job_id || '"', '"' || n || '"'
    ) AS BLOB)""",
}
_SPELLS = {"number": "n"} | {c: f"spell.{c} + {_SHIFT}" for c in ("start", "finish", "measured")}


def fill(state: Path, seed: Path, jobs: int) -> None:
    """The copies have the ids and numbers from 1 to `jobs`, so that live jobs come after them."""
    Store(state).close()
    first = time.time() - SPAN - 3600
    with contextlib.closing(sqlite3.connect(state / FILE_NAME)) as db:
        db.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -500000"
        )
        db.execute("ATTACH ? AS seed", [str(seed / FILE_NAME)])
        db.execute(_ORIGINALS, [ORIGINALS])
        db.execute("CREATE INDEX temp.places ON originals (place)")
        if not (originals := db.execute("SELECT count(*) FROM originals").fetchone()[0]):
            raise BenchmarkError("no job ended that could be copied")
        values = {"jobs": jobs, "originals": originals, "first": first, "step": SPAN / jobs}
        spells = "CROSS JOIN seed.spells AS spell ON spell.number = job.number"
        for table, alias, changes, join in (
            ("jobs", "job", _JOBS, ""),
            ("spells", "spell", _SPELLS, spells),
        ):
            names = [name for _, name, *_ in db.execute(f"PRAGMA main.table_info({table})")]
            columns = ", ".join(changes.get(name, f"{alias}.{name}") for name in names)
            db.execute(_COPIES.format(table=f"main.{table}", columns=columns, join=join), values)
        facts = {"jobCount": jobs, "began": first}
        db.executemany("REPLACE INTO main.facts VALUES (?, ?)", facts.items())
        db.commit()
        db.execute("PRAGMA main.journal_mode = WAL")
