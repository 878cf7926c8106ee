import gzip

import pytest

from drmon_agents.scheduler.books import BooksError
from drmon_agents.scheduler.sanitising import sanitised
from drmon_agents.systems.swf import Trace
from drmon_schemas.reports import JobGone
from tests.harness.past import write_trace

T = 1_000_000_000
HEADER = f"; Computer: made up, 8 nodes\n; UnixStartTime: {T}\n;\n"
COLUMNS = (
    "job submit wait run cpus cpu mem asked time askmem status user group app q part pre think"
)
JOBS = """\
1  10  5 100  4 80.5 1000  3 600 2048 1 7 2 9 1 3 -1 -1
2  20  0  30  1   -1   -1 -1  -1   -1 0 8 2 -1 -1 -1 1 0
"""


def line(job, submit, wait, run, status, processors=2):
    return f"{job} {submit} {wait} {run} {processors} -1 -1 2 60 -1 {status} 1 1 -1 -1 -1 -1 -1\n"


@pytest.fixture
def read(tmp_path):
    async def slices(content, since=0, until=2e11):
        path = tmp_path / "trace"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return [part async for part in Trace(path).slices(since, until)]

    return slices


async def test_a_job_keeps_its_request_and_its_use(read):
    (part,) = await read(HEADER + JOBS)
    (first,), (second,) = (job.records for job in part.jobs)
    job, asked = first.job, first.job.current
    assert (job.job_id, job.job_owner, job.job_name, job.queue_name) == ("1", "7", "9", "1")
    assert (asked.accounting_id, asked.drms_specific) == ("2", {"partition": "3"})
    assert (job.submission_time, first.dispatch_time, first.finish_time) == (
        T + 10,
        T + 15,
        T + 115,
    )
    assert (job.slots, asked.min_slots, asked.wallclock_limit) == (4, 3, 600)
    assert (asked.memory_limit, job.planned_memory) == (6 * 2**20, 8 * 2**20)
    assert (first.cpu_time, first.peak_memory, first.end.exit_status) == (322, 4_096_000, 0)
    unknown = second.cpu_time, second.peak_memory, second.end.exit_status, second.job.queue_name
    assert {*unknown, second.job.current.min_slots, second.job.planned_duration} == {None}
    assert (second.end.cause, second.job.current.dependencies) == ("FAILED", ["1"])
    assert (part.covered, part.remarks) == ((T + 10, T + 115), ())
    assert sanitised(first) == first


async def test_a_job_that_never_ran_is_no_attempt(read):
    (part,) = await read(HEADER + line(1, 0, 9, -1, 5, -1) + line(2, 0, 9, 0, 5, -1))
    for (record,) in (job.records for job in part.jobs):
        assert isinstance(record, JobGone)
        assert (record.cause, record.finish_time, record.job.slots) == ("CANCELLED", T + 9, 2)
    assert (len(part.jobs), part.remarks) == (2, ())


async def test_unknown_times_are_remarked_on(read):
    (part,) = await read(
        HEADER + line(1, 5, -1, 9, 1) + line(2, 5, 0, -1, 0) + line(3, -1, 0, 9, 1)
    )
    assert [job.job_id for job in part.jobs] == ["1", "2"]
    assert (part.jobs[0].records[0].dispatch_time, part.covered) == (None, None)
    for words, remark in zip(("no wait", "no run", "no submit"), part.remarks, strict=True):
        assert words in remark and remark.endswith(": 1")


FIRST, OTHER = line(1, 10, 5, 20, 2), line(2, 11, 0, 1, 1)


@pytest.mark.parametrize(
    "lines",
    [
        pytest.param(FIRST + line(1, -1, 7, 30, 3) + OTHER, id="parts"),
        pytest.param(line(1, 10, 5, 50, 1) + FIRST + line(1, -1, 7, 30, 3) + OTHER, id="sum first"),
        pytest.param(FIRST + line(1, -1, 7, 30, 3) + line(1, 10, 5, 50, 1) + OTHER, id="sum last"),
        pytest.param(line(1, 10, 5, 50, 1) + FIRST + line(1, -1, 7, 30, 2) + OTHER, id="no last"),
        pytest.param(FIRST + OTHER + line(1, 35, 7, 30, 3), id="submitted again"),
        pytest.param(FIRST + line(1, 10, 32, 30, 3) + OTHER, id="waits from the submission"),
        pytest.param(FIRST + line(1, -1, 7, 30, 1) + OTHER, id="plain last part"),
    ],
)
async def test_partial_executions_are_attempts_of_one_job(read, lines):
    (part,) = await read(HEADER + lines)
    other, job = sorted(part.jobs, key=lambda job: len(job.records))
    runs = [(r.start_time - T, r.finish_time - T, r.end.final) for r in job.records]
    assert (other.job_id, runs) == ("2", [(15, 35, False), (42, 72, True)])
    assert {record.job.submission_time for record in job.records} == {T + 10}
    assert job.records[-1].end.exit_status == 0


def as_sheet(delimiter, quote=""):
    rows = [delimiter.join(quote + w + quote for w in row.split()) for row in JOBS.splitlines()]
    comments = [f'"{row}"{delimiter * 17}' for row in HEADER.splitlines()]
    return "\r\n".join([*comments, delimiter * 17, *rows, delimiter * 17])


SAVED = {
    "gzip": gzip.compress((HEADER + JOBS).encode()),
    "Windows": "\ufeff" + (HEADER + JOBS).replace("\n", "\r\n"),
    "old Mac": (HEADER + JOBS).replace("\n", "\r"),
    "title": f"2001 workload\n\n{HEADER}{COLUMNS}\n{JOBS}\n\n",
    "Latin-1": f"; Jürgen\n{HEADER}{JOBS}".encode("latin-1"),
    "tabs": as_sheet("\t"),
    "commas": as_sheet(","),
    "quoted": as_sheet(",", '"'),
    "semicolons": as_sheet(";").replace("80.5", "80,5"),
    "floats": HEADER + JOBS.replace(" 7 ", " 7.0 ").replace("1  10", "1.0 10.00"),
}


@pytest.mark.parametrize("form", SAVED)
async def test_a_trace_as_people_save_it_reads_the_same(read, form):
    assert await read(SAVED[form]) == await read(HEADER + JOBS)


REFUSED = {
    "line 1: the header has no UnixStartTime": JOBS,
    "line 5: expected 18 numbers, not 16": HEADER + JOBS[:-5],
    "line 4: 'ten' cannot be the submit time": HEADER + JOBS.replace(" 10 ", " ten "),
    "line 4: 'nan' cannot be the run time": HEADER + JOBS.replace(" 100 ", " nan "),
    "line 4: the status is 9": HEADER + line(1, 0, 0, 1, 9),
    "line 6: another trace begins": f"{HEADER}{JOBS}; UnixStartTime: 5\n{JOBS}",
    "no line of 18 numbers": HEADER,
    "save it as UTF-8": (HEADER + JOBS).encode("utf-16"),
    "ended before the end-of-stream": SAVED["gzip"][:-9],
}


@pytest.mark.parametrize("cause", REFUSED)
async def test_a_refusal_names_its_cause(read, cause):
    with pytest.raises(BooksError, match=cause):
        await read(REFUSED[cause])


async def test_a_range_takes_the_jobs_that_ended_in_it(read):
    (part,) = await read(HEADER + JOBS, T + 40, T + 100)
    assert ([job.job_id for job in part.jobs], part.covered) == (["2"], (T + 40, T + 100))


async def test_only_the_last_slice_claims_any_time(tmp_path):
    write_trace(tmp_path / "trace", 5500, T)
    parts = [part async for part in Trace(tmp_path / "trace").slices(0, 2e11)]
    assert [(len(p.jobs), bool(p.covered)) for p in parts] == [(1000, 0)] * 5 + [(500, 1)]
    assert 0.1 < parts[0].progress < parts[2].progress < parts[-1].progress == 1
