"""Ended jobs as `/api/v1/history` gives them, and an export's files as DuckDB reads them."""

import time

import duckdb

from drmon_schemas.enums import JobState
from drmon_schemas.history import AttemptRecord, JobRecord
from tests.harness.processes import drmon
from tests.harness.reports import T0

DAY = 86400


def attempt(start=T0 + 10, finish=T0 + 110, slots=2, **fields):
    usual = dict.fromkeys(AttemptRecord.__struct_fields__) | {"floors": (), "machines": ["node1"]}
    usual |= {"attempt": 1, "queue_name": "all.q", "slot_time": slots * (finish - start)}
    return AttemptRecord(
        **usual | {"start_time": start, "finish_time": finish, "slots": slots} | fields
    )


def record(job_id="1", start=T0 + 10, finish=None, uid=None, **fields):
    finish = start + 100 if finish is None else finish
    usual = dict.fromkeys(JobRecord.__struct_fields__) | {
        "job_uid": uid or f"a-{job_id}",
        "job_id": job_id,
        "job_owner": "alice",
        "job_state": JobState.DONE,
        "exit_status": 0,
        "submission_time": start - 10,
        "finish_time": finish,
        "attempts": [attempt(start, finish)],
    }
    return JobRecord(**usual | fields)


def query(folder, sql):
    with duckdb.connect() as db:
        for table in "jobs", "attempts":
            db.execute(f"CREATE VIEW {table} AS FROM '{folder}/{table}/*/*.parquet'")
        return db.sql(sql).fetchall()


def tables_on_disk(folder):
    """The inode and the bytes of each file that a reader would open."""
    files = folder.glob("**/*.parquet")
    return {str(f.relative_to(folder)): (f.stat().st_ino, f.read_bytes()) for f in files}


#: The columns of `sacct_text`, and each one's usual value.
SACCT = {
    "JobID": None,
    "User": "alice",
    "Account": "chem",
    "QOS": "normal",
    "Partition": "main",
    "State": "COMPLETED",
    "ExitCode": "0:0",
    "Submit": None,
    "Start": None,
    "End": None,
    "Suspended": "00:00:00",
    "AllocCPUS": 2,
    "AllocTRES": "billing=3,cpu=2,gres/gpu=1,mem=4G,node=1",
    "NodeList": "node1",
    "TotalCPU": "00:10:00",
}


def sacct_row(job_id, start, seconds=3600, **columns):
    times = {"Submit": start - 60, "Start": start, "End": start + seconds}
    return SACCT | {"JobID": job_id} | times | columns


def sacct_text(rows):
    """As `sacct --parsable2` prints them in UTC."""

    def cell(name, value):
        is_time = name in ("Submit", "Start", "End")
        return time.strftime("%FT%T", time.gmtime(value)) if is_time else str(value)

    lines = [SACCT, *([cell(*pair) for pair in row.items()] for row in rows)]
    return "".join("|".join(line) + "\n" for line in lines)


def import_rows(site, rows):
    file = site.folder / "imported.txt"
    file.write_text(sacct_text(rows))
    flags = "--broker", site.broker_url, "--state-dir", site.folder / "import"
    done = drmon("import", "slurm", file, *flags, env={"TZ": "UTC"})
    assert done.returncode == 0, done.stderr
