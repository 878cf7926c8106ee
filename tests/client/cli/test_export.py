"""`drmon export` on the real daemon, read back with DuckDB."""

import re
import shutil
import subprocess
import sys
import time

import duckdb
import pytest

from drmon_schemas.enums import Private, SubState
from drmon_schemas.jobs import JobTemplate
from drmon_schemas.reports import JobGone
from tests.harness.client.commands import output
from tests.harness.client.past import DAY, import_rows, query, sacct_row, tables_on_disk
from tests.harness.manual import read_page
from tests.harness.processes import DRMON, clean_environment, drmon
from tests.harness.reports import ended, running, waiting
from tests.harness.senders import Scheduler
from tests.harness.users import as_user

#: A midnight, ten days ago.
START = (int(time.time()) // DAY - 10) * DAY
ROWS = [
    sacct_row(n, START + n * 7000, 600 * n, Account=f"a{n % 3}", User=f"u{n % 4}")
    for n in range(1, 41)
]
SUMS = "slotTime", "cpuTime", "gpuTime", "memoryTime", "billingTime"
SQL_SUMS = ", ".join(f"sum({name.replace('Time', '_time')})" for name in SUMS)


def watched(job_id, start, finish, **end):
    facts = {"submission_time": START, "current": JobTemplate(accounting_id="a1")}
    return (
        running(job_id, start, {"node1": 4, "node2": 1}, **facts),
        ended(job_id, start=start, finish=finish, submitted=START, cpu=70, **end),
    )


def report(site, since=START - DAY, until=START + 9 * DAY):
    return site.get(f"report?by=account&since={since}&until={until}")


def assert_totals_are_the_reports(site, out):
    whole = report(site)
    for table, where in ("attempts", "true"), ("jobs", "attempts > 0"):
        figures = f"count(DISTINCT (job_uid, job_id)), {SQL_SUMS} FROM {table} WHERE {where}"
        (total,) = query(out, f"SELECT {figures}")
        assert total == pytest.approx([whole["total"][key] for key in ("jobs", *SUMS)])
        found = {row[0]: row[1:] for row in query(out, f"SELECT account, {figures} GROUP BY 1")}
        for row in whole["items"]:
            if row["jobs"]:
                assert found.pop(row["key"]) == pytest.approx([row[k] for k in ("jobs", *SUMS)])
        assert not found


def test_the_files_give_the_reports_totals_and_follow_late_records(site):
    site.start_broker()
    site.start_daemon("--end-grace", "0")
    out, scheduler = site.folder / "out", Scheduler(site)
    import_rows(site, ROWS)
    unended, late = watched("102", START + 100, START + 900)
    scheduler.send(
        *watched("101", START + 100, START + 5000, final=False, cause=SubState.RESCHEDULED),
        *watched("101", START + DAY, START + 2 * DAY + 50),
        waiting("103", submission_time=START),
        JobGone(job_id="103", cause=SubState.CANCELLED, finish_time=START + 9),
        unended,
        JobGone(job_id="102"),
    )
    site.job("102", jobState="UNDETERMINED")
    assert output(site, "export", out) == f"wrote 43 jobs on 5 days to {out}\n"
    before = tables_on_disk(out)
    assert output(site, "export", out) == f"no new jobs for {out}\n"
    assert tables_on_disk(out) == before

    scheduler.send(late)
    site.job("102", jobState="DONE")
    assert output(site, "export", out) == f"wrote 1 job on 2 days to {out}\n"
    assert len(tables_on_disk(out).items() & before.items()) == 6
    assert_totals_are_the_reports(site, out)
    # Jobs 1 to 40 had 2 slots for 600 s times their number.
    by_hand = 2 * 600 * 820 + 5 * (4900 + DAY + 50 + 800)
    assert query(out, "SELECT sum(slot_time), count(*) FROM jobs") == [(by_hand, 43)]

    since, until = START + 2000, START + DAY + 60_000
    inside = f"least(epoch(finish_time), {until}) - greatest(epoch(start_time), {since})"
    cut = query(out, f"SELECT account, sum(slots * greatest(0, {inside})) FROM attempts GROUP BY 1")
    assert dict(cut) == {row["key"]: row["slotTime"] for row in report(site, since, until)["items"]}

    (sql,) = re.findall(r"```sql\n(.*?)```", read_page("admin/export"), re.DOTALL)
    with duckdb.connect() as db:
        rows = db.sql(
            sql.replace("/srv/history", str(out)).replace("2026-03", "2000-01")
        ).fetchall()
    expected = [("default", row["key"], row["slotTime"] / 3600) for row in report(site)["items"]]
    assert rows == [row for row in expected if row[1]]


def test_a_restored_store_and_a_new_one_that_an_import_filled_double_nothing(site):
    site.start_broker()
    daemon, out, state = site.start_daemon(), site.folder / "out", site.folder / "daemon"
    import_rows(site, ROWS[:20])
    assert drmon("backup", site.folder / "backup", "--state-dir", state).returncode == 0
    import_rows(site, ROWS[20:30])
    output(site, "export", out)

    for backup, rows in (site.folder / "backup", ROWS[30:] + ROWS[20:30]), (None, ROWS[::-1]):
        daemon.stop()
        shutil.rmtree(state)
        state.mkdir()
        if backup:
            shutil.copy(backup, state / "store.sqlite")
        daemon = site.start_daemon()
        import_rows(site, rows)
        output(site, "export", out)
        assert query(out, "SELECT job_id::int FROM jobs ORDER BY 1") == [(n,) for n in range(1, 41)]
        assert_totals_are_the_reports(site, out)
        assert query(out, "SELECT count(DISTINCT job_uid) FROM jobs") == [(40,)]


def test_a_user_gets_only_their_own_jobs_and_is_told_so(site):
    site.start_broker()
    site.start_daemon()
    scheduler = Scheduler(site)
    scheduler.private = [Private.JOBS]
    scheduler.send(ended("1", job={"job_owner": "nobody"}), ended("2"))
    site.job("2")
    (out := site.folder / "out").mkdir()
    shutil.chown(out, "nobody")
    command = [*as_user("nobody"), *DRMON, "export", out, "--url", site.url]
    done = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
    assert (done.returncode, done.stderr[:27]) == (0, "You see only your own jobs ")
    assert query(out, "SELECT job_id FROM jobs") == [("1",)]
    output(site, "export", out)
    assert query(out, "SELECT job_id FROM jobs ORDER BY 1") == [("1",), ("2",)]


@pytest.mark.parametrize(
    ("prefix", "advice"),
    [("/opt/x", "-m pip install pyarrow"), ("/usr/lib/drmon", "DEB_EXPORT=yes")],
)
def test_without_pyarrow_it_says_how_to_get_it(tmp_path, prefix, advice):
    script = (
        "import sys; sys.modules['pyarrow'] = None; from drmon.cli import main; "
        f"sys.prefix = {prefix!r}; main()"
    )
    command = [sys.executable, "-c", script, "export", tmp_path / "out"]
    done = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and advice in done.stderr
    assert not (tmp_path / "out").exists()
