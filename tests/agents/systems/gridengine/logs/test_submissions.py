"""Reading the JSV's file, and what is made of a record."""

import json

import pytest
from msgspec.structs import replace

from drmon_agents.systems.gridengine.cell import Cell
from drmon_agents.systems.gridengine.logs import submissions
from drmon_agents.systems.gridengine.logs.submissions import SubmissionLog
from drmon_schemas.enums import JobState, Original
from drmon_schemas.jobs import JobTemplate
from drmon_schemas.reports import JobReport

T0 = 1_800_000_000
GIB = 2**30
#: What `qstat -j` shows of `qsub -b y sim`.
PLAIN = JobTemplate(
    job_name="sim",
    remote_command="sim",
    join_files=False,
    accounting_id="sge",
    priority=0,
    min_slots=1,
    max_slots=1,
    dependencies=[],
    email=["alice@login"],
    email_on_started=False,
    email_on_terminated=False,
    hard={},
    soft={},
    hard_values={},
    soft_values={},
)


def line(number=7, time=T0, replaced=None, **request):
    request = {"CMDNAME": "sim", "A": "sge", "M": "alice@login", "N": "sim"} | request
    record = {"job": number, "owner": "alice", "from": time, "to": time}
    record |= {"replaced": replaced or {}, "request": request}
    return json.dumps(record, separators=(",", ":")) + "\n"


def polled(number=7, original=Original.UNKNOWN, **template):
    return JobReport(
        job_id=str(number),
        job_name="sim",
        job_owner="alice",
        job_state=JobState.QUEUED,
        submission_time=T0,
        current=replace(PLAIN, **template),
        original=original,
    )


class Reader:
    def __init__(self, root):
        cell = Cell(root, "default")
        cell.common.mkdir(parents=True)
        self.root, self.file = root, cell.common / "drmon-originals"
        self.older = cell.common / "drmon-originals.1"
        self.log = SubmissionLog(cell)
        self.apply = self.log.apply

    async def read(self, *lines):
        with self.file.open("a") as file:
            file.writelines(lines)
        await self.log.refresh()

    def known(self, *numbers):
        return [n for n in numbers if self.apply(polled(n)).original is Original.KNOWN]


@pytest.fixture
def reader(tmp_path):
    return Reader(tmp_path)


async def test_without_the_jsv_nothing_changes(reader, caplog):
    await reader.log.refresh()
    assert (reader.apply(polled()), caplog.text) == (polled(), "")


async def test_an_unreadable_file_is_logged_once_and_read_later(reader, caplog):
    reader.file.mkdir()
    await reader.log.refresh()
    await reader.log.refresh()
    assert caplog.text.count("cannot read") == 1
    reader.file.rmdir()
    await reader.read(line())
    assert reader.known(7)


async def test_both_files_are_read_at_the_start_and_a_rotation_is_followed(reader):
    reader.older.write_text(line(1) + line(2, p="-1"))
    await reader.read(line(2, p="-2"))
    with reader.file.open("a") as file:
        file.write(line(3))
    reader.file.rename(reader.older)
    await reader.read(line(4))
    assert reader.known(1, 2, 3, 4, 5) == [1, 2, 3, 4]
    assert reader.apply(polled(2)).submitted.priority == -2


async def test_a_line_is_read_once_and_only_when_it_is_whole(reader):
    await reader.read(line(1), line(2), line(3)[:40])
    assert reader.known(1, 2, 3) == [1, 2]
    reader.file.write_text(line(9) + line(2) + line(3))
    await reader.read()
    assert reader.known(1, 3, 9) == [1, 3]


async def test_memory_is_bounded_and_jobs_that_are_polled_stay(reader, monkeypatch):
    monkeypatch.setattr(submissions, "MOST_BYTES", 3 * len(line()))
    await reader.read(line(1), line(2), line(3))
    assert reader.known(1)
    await reader.read(line(4), line(5))
    assert reader.known(1, 2, 3, 4, 5) == [1, 4, 5]


async def test_each_poll_follows_the_jobs_latest_line_and_template(reader):
    def poll(report):
        return reader.log.apply_to_poll([report])[0].submitted

    await reader.read(line(p="-1"))
    report = polled()
    assert poll(report).priority == poll(report).priority == -1
    await reader.read(line(p="-2"))
    assert poll(report).priority == -2
    assert poll(polled(priority=-2)) is None


VOID = line().partition('"request"')[0] + '"request":null}\n'


@pytest.mark.parametrize("later", [VOID, line()[:30] + "\n"], ids=["void", "torn"])
async def test_a_later_line_that_says_nothing_still_replaces_a_rejected_jobs(reader, later):
    await reader.read(line(), "\0junk\n")
    assert reader.known(7)
    await reader.read(later)
    assert not reader.known(7)


@pytest.mark.parametrize(
    ("facts", "same"),
    [
        ({"submission_time": T0 + 1}, True),
        ({"job_id": "7.3", "array_job_id": "7"}, True),
        ({"submission_time": T0 + 60, "restarted": True}, True),
        ({"submission_time": T0 + 60, "restarted": True, "job_name": "other"}, False),
        ({"submission_time": T0 + 60}, False),
        ({"submission_time": T0 - 60, "restarted": True}, False),
        ({"submission_time": None}, False),
        ({"job_owner": "bob"}, False),
        ({"current": None}, False),
    ],
)
async def test_a_record_is_only_for_the_job_that_it_was_made_of(reader, facts, same):
    await reader.read(line(p="-1"))
    report = replace(polled(), **facts)
    expected = replace(report, submitted=replace(PLAIN, priority=-1), original=Original.KNOWN)
    assert reader.apply(report) == (expected if same else report)


async def test_a_job_of_version_0_takes_only_what_qalter_changes_silently(reader):
    await reader.read(line(p="-1", js="4", replaced={"l_hard": None}, l_hard="mf=1G"))
    report = polled(original=Original.KNOWN, hard={"mem_free": "1G"}, args=["new"])
    job = reader.apply(report)
    was = replace(report.current, priority=-1, args=None, drms_specific={"jobShare": 4})
    assert (job.original, job.submitted) == (Original.KNOWN, was)


async def test_an_untouched_job_is_reported_as_it_is(reader):
    await reader.read(line())
    report = polled(original=Original.KNOWN, args=["shown"])
    assert reader.apply(report) == report


async def test_what_grid_engine_still_knows_beats_the_record(reader):
    await reader.read(line(replaced={"l_hard": None}, l_hard="mf=1G"))
    hard = {"mem_free": "1G"}
    report = polled(original=Original.PARTLY_KNOWN, hard=hard)
    job = reader.apply(replace(report, submitted=JobTemplate(hard=hard)))
    assert (job.submitted.hard, job.submitted.job_name) == (hard, "sim")


PARALLEL = {"pe_name": "mpi", "pe_min": "4", "pe_max": "4", "l_hard": "h_vmem=1G"}
FOUR = {"parallel_environment": "mpi", "min_slots": 4, "max_slots": 4}
RAISED = FOUR | {"hard": {"h_vmem": "2G"}, "hard_values": {"h_vmem": 2 * GIB}}
LONG = {"hard": {"hostname": "n1.example"}}


@pytest.mark.parametrize(
    ("request_", "now", "field", "value"),
    [
        (PARALLEL, RAISED | {"virtual_memory_limit": 8 * GIB}, "virtual_memory_limit", 4 * GIB),
        (PARALLEL, RAISED | {"virtual_memory_limit": 2 * GIB}, "virtual_memory_limit", GIB),
        (PARALLEL | {"pe_max": "9999999", "l_hard": ""}, FOUR, "max_slots", None),
        ({"o": "n1:/a/b"}, {"output_path": "/a,/b"}, "output_path", "/a,/b"),
        ({"cwd": "/\xc3\xa9\xff"}, {}, "working_directory", "/é\ufffd"),
        ({"l_hard": "cuda=11"}, {"hard": {"cuda": "12"}}, "hard_values", {}),
        ({"replaced": {"l_hard": None}, "l_hard": "hostname=n1"}, LONG, "hard", LONG["hard"]),
        ({"replaced": {"r": "y"}, "r": "n"}, {"rerunnable": True}, "rerunnable", None),
        ({"replaced": {"a": None}, "a": str(T0)}, {}, "start_time", T0),
    ],
)
async def test_what_a_record_settles(reader, request_, now, field, value):
    await reader.read(line(**request_))
    job = reader.apply(polled(**now))
    assert (job.original, getattr(job.submitted or job.current, field)) == (Original.KNOWN, value)


@pytest.mark.parametrize(
    ("request_", "now", "field"),
    [
        (PARALLEL, FOUR, "virtual_memory_limit"),
        (PARALLEL, FOUR | {"max_slots": 8}, "max_slots"),
        ({"o": "n1:/a/b"}, {"output_path": "/b"}, "output_path"),
        ({"cwd": None}, {"working_directory": "/a\nb"}, "working_directory"),
        ({"cwd": "/a\rb"}, {"working_directory": "/a\nb"}, "working_directory"),
        ({}, {"rerunnable": False}, "rerunnable"),
        ({"replaced": {"l_hard": None}, "l_hard": "h=n1"}, LONG, "hard"),
        ({"replaced": {"l_hard": None}, "l_hard": "hostname=alias"}, LONG, "hard"),
        ({"replaced": {"q_hard": None}, "q_hard": "q@n1"}, {"queue_name": "q@n2"}, "queue_name"),
        ({"replaced": {"P": "p"}}, {"project": "default"}, "project"),
        ({"replaced": {"p": None}, "p": "high"}, {}, "priority"),
    ],
)
async def test_what_a_record_leaves_unknown(reader, request_, now, field):
    await reader.read(line(**request_))
    job = reader.apply(polled(**now))
    assert (job.original, getattr(job.submitted, field)) == (Original.PARTLY_KNOWN, None)


@pytest.mark.parametrize(("version", "start"), [("SGE 8.1.9", T0), ("OCS 9.0.0", None)])
async def test_dates_count_only_where_the_qmasters_months_are_known(reader, version, start):
    qstat = reader.root / "bin/any/qstat"
    qstat.parent.mkdir(parents=True)
    qstat.write_text(f"#!/bin/sh\necho {version}\n")
    qstat.chmod(0o755)
    await reader.read(line(a=str(T0)))
    assert reader.apply(polled()).submitted.start_time == start
