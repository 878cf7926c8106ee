"""The books of a cell and of a saved file. The lab's tests compare them with qacct's totals."""

import gzip
import math
import re
import time
from unittest.mock import Mock

import pytest

from drmon_agents.scheduler.books import BooksError, joined
from drmon_agents.systems.gridengine.books import files, jobs, scan
from drmon_agents.systems.gridengine.parse import accounting
from drmon_agents.systems.gridengine.system import GridEngine
from drmon_bus.config.settings import SchedulerSettings
from tests.harness.gridengine.dialects import UNIVA_MORE, T, colons, json_line
from tests.harness.gridengine.recordings import recorded

HOUR, DAY = 3600, 86400
HEADER = "# Version: 8.1.9\n# \n# DO NOT MODIFY THIS FILE MANUALLY!\n# \n"
RECORDED = recorded("files/accounting")


def line(number, end, *, ran=10, failed=0, task="NONE", host="n1", slots=1, owner="eve"):
    times = f"{T + end - ran - 1}:{T + end - ran}:{T + end}" if end else "0:0:0"
    pe = "mpi" if slots > 1 else "NONE"
    return (
        f"all.q:{host}:staff:{owner}:fit:{number}:sge:0:{times}:{failed}:0:{ran}:2.0:0.5:2048"
        f"{':0' * 14}:NONE:physics:{pe}:{slots}:0:2.5:0:0:-l h_rt=9999:0.0:{task}:7.000000:0:0\n"
    )


def hourly(first, last):
    """Job N ends N hours after T."""
    return "".join(line(number, number * HOUR) for number in range(first, last + 1))


class Read:
    """All of some slices together. Times count from T."""

    def __init__(self, parts, error=None):
        self.parts, self.error = parts, error
        self.jobs = [job for part in parts for job in part.jobs]
        self.numbers = sorted(int(job.job_id.partition(".")[0]) for job in self.jobs)
        self.remarks = "\n".join(remark for part in parts for remark in part.remarks)
        spans = joined(part.covered for part in parts if part.covered)
        self.covered = [(start - T, end - T) for start, end in spans]

    def records(self, job_id):
        (job,) = (job for job in self.jobs if job.job_id == job_id)
        return job.records


async def read(books, since=-T, until=math.inf):
    return Read([part async for part in books.slices(T + since, T + until)])


async def read_until_error(books, since=-T, until=math.inf):
    parts = []

    async def collect():
        async for part in books.slices(T + since, T + until):
            parts.append(part)

    with pytest.raises(BooksError) as error:
        await collect()
    return Read(parts, str(error.value))


@pytest.fixture
def saved(tmp_path):
    def run(content, *span, read=read):
        path = tmp_path / "saved"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(GridEngine().saved_books(path, None), *span)

    return run


class Cell:
    def __init__(self, root):
        self.common, self._qconf = root / "default/common", root / "bin/lx/qconf"
        self.common.mkdir(parents=True)
        self._qconf.parent.mkdir(parents=True)
        (self.common / "act_qmaster").write_text("master\n")
        self.qconf("echo reporting_params accounting=true flush_time=00:00:15")

    def qconf(self, script):
        self._qconf.write_text(f"#!/bin/sh\n{script}\n")
        self._qconf.chmod(0o755)

    def put(self, name, text):
        data = (text if "json" in name else HEADER + text).encode()
        (self.common / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)

    def books(self):
        return GridEngine().books(SchedulerSettings())

    async def read(self, since, until):
        return await read(self.books(), since, until)


@pytest.fixture
def cell(tmp_path, monkeypatch):
    monkeypatch.setenv("SGE_ROOT", str(tmp_path / "sge"))
    monkeypatch.delenv("SGE_CELL", raising=False)
    return Cell(tmp_path / "sge")


async def test_a_recorded_file(saved):
    found = await saved(RECORDED)
    *slaves, master = found.records("1")
    assert len(slaves) == 6 and not any(slave.end for slave in slaves)
    assert sum(record.cpu_time for record in (*slaves, master)) == pytest.approx(4.097287)
    assert (master.job.slots, master.finish_time - master.start_time) == (12, 52)
    assert [share.machine_name for share in master.job.allocated_machines] == ["node1", "node2"]
    (serial,) = found.records("2")
    assert (serial.job.current.accounting_id, serial.job.planned_duration) == ("acct1", 600)
    # It asked for mem_free, but no line says whether that was a consumable.
    assert serial.job.planned_memory is None
    assert [record.job.array_task_id for record in found.records("3.4")] == [4]
    assert found.records("15")[-1].job.reservation_id == "1"
    first, second = found.records("7")
    assert (first.end.cause, first.start_time, second.end.final) == ("RESCHEDULED", None, True)
    assert second.job.submission_time is None
    assert not found.records("14")[0].end.final
    assert 5 not in found.numbers and found.remarks.startswith("1 job(s) are left out")
    assert found.covered == [(1798218026 - T, 1798218169 - T)]
    assert [part.progress for part in found.parts][-1] == 1


@pytest.mark.parametrize(
    "text", [colons(), colons(1000, more=UNIVA_MORE), json_line(), json_line("usage")]
)
async def test_each_dialect_is_chosen_by_its_end(saved, text):
    (record,) = (await saved(text + "\n", 65, 66)).records("41.2")
    assert (record.finish_time, record.cpu_time, record.job.slots) == (T + 65, 42.5, 4)
    assert not (await saved(text + "\n", 66)).jobs


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\N{BYTE ORDER MARK}" + text,
        lambda text: "Jobs of March: all queues\n\n" + text,
        lambda text: "eve@master:~$ cat accounting\n" + text + "eve@master:~$ ",
        lambda text: text.replace("\n", "\n\n"),
        lambda text: text.rstrip(),
        lambda text: gzip.compress(text.encode()),
    ],
)
async def test_a_file_as_people_save_it(saved, change):
    clean, changed = await saved(RECORDED), await saved(change(RECORDED))
    assert changed.parts == clean.parts


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (recorded("files/qacct-j.txt"), "line 2 is qacct's output"),
        (recorded("files/reporting"), "line 5 is from the reporting file"),
        ('{"time":1,"type":"acct",' + json_line()[1:], "line 1 is from the reporting file"),
        (hourly(1, 3).replace(":", ","), "no accounting record.* line 1 is 'all.q,n1"),
        (RECORDED.encode("utf-16"), "UTF-16"),
        (gzip.compress(RECORDED.encode())[:-300], r"gzip data is truncated after line \d+"),
        ("\n", "is empty"),
    ],
    ids=range(7),
)
async def test_a_file_that_is_refused(saved, content, message):
    with pytest.raises(BooksError, match=message):
        await saved(content)


@pytest.mark.parametrize("cut", [5, 30, 120])
async def test_a_truncated_last_line_is_named(saved, cut):
    found = await saved(hourly(1, 3)[:-cut], read=read_until_error)
    assert found.numbers == [1, 2] and "line 3 is truncated" in found.error
    assert found.covered == [(HOUR, 2 * HOUR)]


async def test_a_damaged_line_costs_only_its_own_job_and_time(saved):
    text = hourly(1, 2) + line(3, 3 * HOUR)[:90] + hourly(4, 6)
    assert (await saved(text, 5 * HOUR)).numbers == [5, 6]
    found = await saved(text, read=read_until_error)
    assert found.numbers == [1, 2, 5, 6] and "line 3 is truncated" in found.error
    assert found.covered == [(HOUR, 2 * HOUR), (5 * HOUR, 6 * HOUR)]


@pytest.mark.parametrize("delimiter", ";,\t|")
async def test_another_delimiter_is_named(saved, delimiter):
    found = await saved(HEADER + hourly(1, 2).replace(":", delimiter), read=read_until_error)
    assert found.numbers == [] and "2 line(s) are left out, since no colons" in found.error


async def test_joined_files_claim_no_time_between_them(saved):
    found = await saved(HEADER + hourly(50, 51) + HEADER + hourly(1, 2))
    assert found.covered == [(HOUR, 2 * HOUR), (50 * HOUR, 51 * HOUR)]


async def test_a_job_is_whole_wherever_its_lines_lie(saved, monkeypatch):
    monkeypatch.setattr(scan, "JOBS_PER_SLICE", 50)
    slave = {"slots": 4, "host": "n2"}
    found = await saved(
        line(1, 100, task="1.n2", **slave)
        + line(2, 200, failed=25)
        + hourly(10, 600)
        + line(1, 601 * HOUR, ran=601 * HOUR, slots=4)
        + line(1, 601 * HOUR, task="2.n2", **slave)
        + line(3, 601 * HOUR, task="1.n2", **slave)
        + line(2, 602 * HOUR, ran=602 * HOUR - 300)
    )
    assert [record.task_id for record in found.records("1")] == ["1.n2", "2.n2", "master"]
    assert [record.end.final for record in found.records("2")] == [False, True]
    # Job 3 still runs.
    assert found.numbers == [1, 2, *range(10, 601)]
    assert max(len(part.jobs) for part in found.parts) == 50


async def test_a_reused_number_is_another_job(saved):
    found = await saved(line(1, 20, failed=30) + line(1, 30, owner="bob") + line(1, 90 * DAY))
    assert [len(job.records) for job in found.jobs] == [1, 1, 1]


async def test_very_many_tasks_are_added_up(saved):
    count = jobs.MAX_TASKS + 1
    slaves = "".join(line(1, 20, task=f"{n}.n1", slots=2) for n in range(count))
    (record,) = (await saved(slaves + line(1, 20, slots=2))).records("1")
    assert (record.scope, record.cpu_time, record.floors) == ("ATTEMPT", 2.5 * (count + 1), ())


async def test_a_range_brings_what_its_jobs_did_before_and_after_it(cell):
    cell.put("accounting.1.gz", line(900, 30, task="1.n2", slots=2) + hourly(1, 20))
    cell.put("accounting.0.gz", hourly(21, 40))
    middle = line(900, 50 * HOUR, ran=50 * HOUR - 10, slots=2) + line(901, 50 * HOUR, failed=25)
    late = line(901, 70 * HOUR, ran=19 * HOUR) + line(902, 51 * HOUR)
    cell.put("accounting", hourly(41, 50) + middle + hourly(51, 70) + late)
    found = await cell.read(49 * HOUR, 52 * HOUR)
    assert found.numbers == [49, 50, 51, 52, 900, 901, 902]
    assert [record.task_id for record in found.records("900")] == ["1.n2", "master"]
    assert [record.end.final for record in found.records("901")] == [False, True]
    assert found.covered == [(49 * HOUR, 52 * HOUR)]


async def test_a_short_range_reads_little_of_a_long_file(cell, monkeypatch):
    monkeypatch.setattr(files, "STEP_BACK", 0)
    cell.put("accounting", hourly(1, 8000))
    parse, glance = Mock(wraps=accounting.parse_line), Mock(wraps=accounting.glance)
    monkeypatch.setattr(accounting, "parse_line", parse)
    monkeypatch.setattr(accounting, "glance", glance)
    found = await cell.read(7900 * HOUR, 7902 * HOUR)
    assert found.numbers == [7900, 7901, 7902] and found.covered == [(7900 * HOUR, 7902 * HOUR)]
    assert parse.call_count == 3 and glance.call_count < 6000


@pytest.mark.parametrize(
    ("names", "covered"),
    [
        (("accounting.1.gz", "accounting.0"), [(11, 80)]),
        (("accounting.2.gz", "accounting.1.gz"), [(11, 80)]),
        (("accounting-20231115.gz", "accounting-20231116"), [(11, 80)]),
        (("accounting.2.gz", None), [(11, 30), (51, 80)]),
        (("accounting-20231115.gz", None), [(11, 30), (51, 80)]),
        ((None, None), [(51, 80)]),
    ],
)
async def test_only_what_the_files_reach_is_covered(cell, names, covered):
    for name, text in zip(names, (hourly(11, 30), hourly(31, 50)), strict=True):
        if name:
            cell.put(name, text)
    cell.put("accounting", hourly(51, 70))
    found = await cell.read(0, 80 * HOUR)
    assert found.covered == [(start * HOUR, end * HOUR) for start, end in covered]
    assert found.numbers == [n for n in range(71) if any(a <= n <= b for a, b in covered)]


@pytest.mark.parametrize(
    ("text", "since"),
    [
        (hourly(1, 5), -DAY),
        (line(2, 50) + line(1, 60, ran=30), -DAY),
        (hourly(2, 5), 2 * HOUR),
        # Jobs 2 and 3 ended while job 1 ran, and were rotated away.
        (line(1, 60) + line(4, 500), 60),
    ],
)
async def test_a_young_cell_is_covered_from_before_its_first_job(cell, text, since):
    cell.put("accounting", text)
    assert (await cell.read(-DAY, DAY)).covered == [(since, DAY)]


async def test_the_recent_end_allows_for_the_flush_delay(cell):
    cell.put("accounting", hourly(1, 5) + line(6, 6 * HOUR)[:80])
    cell.qconf("echo reporting_params flush_time=00:10:00")
    before = time.time() - T
    found = await cell.read(0, before)
    assert before - 610 < found.covered[0][1] < time.time() - T - 600
    assert found.numbers == [1, 2, 3, 4, 5] and not found.remarks
    for script in ("exit 1", "echo reporting_params accounting=false"):
        cell.qconf(script)
        assert (await cell.read(0, before)).covered == [(0, 5 * HOUR)]


async def test_copies_and_strangers_beside_the_file(cell):
    assert "no accounting file" in (await cell.read(0, DAY)).remarks
    cell.put("accounting", hourly(1, 5))
    cell.put("accounting.bak", hourly(1, 3))
    cell.put("accounting.jsonl", json_line(end_time=(T + 9 * HOUR) * 10**6) + "\n")
    (cell.common / "accounting.0.xz").write_bytes(b"\xfd7zXZ\0\0")
    found = await cell.read(0, DAY)
    assert found.numbers == [1, 2, 3, 4, 5, 41]
    assert re.fullmatch(r"left out: \S+accounting.0.xz is binary.*", found.remarks)


async def test_a_rotation_during_a_read_is_an_error(cell, monkeypatch):
    monkeypatch.setattr(scan, "LINES_PER_SLICE", 10)
    cell.put("accounting.0", hourly(1, 20))
    cell.put("accounting", hourly(21, 30))
    parts = []

    async def rotate_meanwhile():
        async for part in cell.books().slices(T, T + 2 * DAY):
            cell.put("accounting", hourly(31, 32))
            parts.append(part)

    with pytest.raises(BooksError, match="was rotated while"):
        await rotate_meanwhile()
    assert Read(parts).covered == [(0, 20 * HOUR)] and parts[-1].progress < 1
