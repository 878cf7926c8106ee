"""What a store holds, in the tables of format 1 whatever its own format."""

import contextlib
import json
import sqlite3

import msgspec

from drmon_daemon.storage import bodies, events
from drmon_daemon.storage.blocks import Block, all_bounds
from drmon_daemon.storage.persistence import load_job
from tests.harness.release.comparing import spelt_out
from tests.harness.release.player import rows

#: Each table, and the columns that name a row.
TABLES = {
    "facts": ["key"],
    "jobs": ["number"],
    "spells": ["number", "attempt"],
    "gaps": ["start", "cause"],
    "things": ["kind", "key"],
    "past_reservations": ["number"],
    "cpu_totals": ["owner", "queue"],
    "events": ["sequence"],
    "topics": ["topic"],
}
#: The columns of `spells` that say what happened. The rest are judgements that follow from them.
_SPELLS = (
    *("number", "attempt", "owner", "queue", "project", "account", "name", "reservation", "start"),
    *("finish", "slots", "hosts", "gpus", "cpu_time", "normalized_cpu_time", "succeeded", "killed"),
    *("wallclock_asked", "cpu_asked", "memory_asked", "virtual_asked"),
)
#: A job's fields that are stored in no particular order.
_SETS = "idle_machines", "refused_machines", "reporters"


def contents(path, tables=TABLES):
    is_old = rows(path, "PRAGMA user_version") == [{"user_version": 1}]
    found = {}
    for table in tables:
        if is_old or table not in _READERS:
            columns = {"spells": ", ".join(_SPELLS), "jobs": "number, job_id, listed, body"}
            own = rows(path, f"SELECT {columns.get(table, '*')} FROM {table}")
        else:
            with contextlib.closing(sqlite3.connect(path)) as db:
                own = list(_READERS[table](db))
        found[table] = {
            "/".join(str(row[column]) for column in TABLES[table]): _with_json(row) for row in own
        }
    return found


def _with_json(row):
    if row.get("cpu_time"):
        # Later releases add up to the microsecond.
        row["cpu_time"] = round(row["cpu_time"], 6)
    if not row.get("body"):
        return row
    body = json.loads(row["body"])
    if "job_id" in row:
        body |= {name: sorted(body[name]) for name in _SETS if name in body}
    return row | {"body": body}


def _jobs(db):
    known = db.execute("SELECT number, job_id, listed FROM jobs").fetchall()
    stored = bodies.read(db, [number for number, _, _ in known])
    for number, job_id, listed in known:
        body = msgspec.json.encode(spelt_out(load_job(stored[number])))
        yield {"number": number, "job_id": job_id, "listed": listed, "body": body}


def _spells(db):
    for bounds in all_bounds(db):
        block = Block(db, bounds)
        for values in zip(*(block.numbers(name).tolist() for name in _SPELLS), strict=True):
            known = (None if value != value else value for value in values)
            row = dict(zip(_SPELLS, known, strict=True))
            if row["attempt"]:
                yield row | {name: int(row[name]) for name in TABLES["spells"]}


_READERS = {
    "jobs": _jobs,
    "spells": _spells,
    "events": lambda db: (row._asdict() for row in events.read(db, 0, 10**9)),
}
