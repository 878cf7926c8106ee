"""The books of a pool and of a saved file. The lab's test compares them with condor_history."""

import gzip
import json
import math
import re
import time

import psutil
import pytest

from drmon_agents.scheduler.books import BooksError, joined
from drmon_agents.systems.htcondor.books import saved as saved_module
from drmon_agents.systems.htcondor.books.schedds import OLD_RUN
from drmon_agents.systems.htcondor.system import HTCondor
from drmon_bus.config.settings import SchedulerSettings
from tests.harness.htcondor.recordings import text

T = 1_700_000_000
#: A schedd's own file: jobs 1 and 2 ran once, job 3 twice, and job 4 three times.
FILE = text("history")
ADS = [sorted(part.splitlines(), key=str.lower) for part in re.split(r"\*\*\* .*\n", FILE)[:-1]]
LONG = "".join("\n".join(lines) + "\n\n" for lines in ADS)
JSON = text("exit3.history.json")


def ended(cluster, end, **more):
    return {
        "ClusterId": cluster,
        "ProcId": 0,
        "Owner": "eve",
        "JobStatus": 4,
        "QDate": T + end - 9,
        "JobStartDate": T + end - 5,
        "JobCurrentStartDate": T + end - 5,
        "EnteredCurrentStatus": T + end,
        "ExitCode": 0,
    } | more


def newest_first(first, last):
    """Job N ends 10 N seconds after T."""
    return [ended(number, 10 * number) for number in range(last, first - 1, -1)]


class Read:
    """All of some slices together. Times count from T."""

    def __init__(self, parts):
        self.parts = parts
        self.jobs = {job.job_id: job.records for part in parts for job in part.jobs}
        self.numbers = sorted(int(job_id.partition(".")[0]) for job_id in self.jobs)
        self.remarks = "\n".join(remark for part in parts for remark in part.remarks)
        spans = joined(part.covered for part in parts if part.covered)
        self.covered = [(start - T, end - T) for start, end in spans]


async def read(books, since=-T, until=math.inf):
    return Read([part async for part in books.slices(T + since, T + until)])


async def live(since, until, **settings):
    return await read(HTCondor().books(SchedulerSettings(**settings)), since, until)


@pytest.fixture
def saved(tmp_path):
    def run(content, *span):
        path = tmp_path / "saved"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(HTCondor().saved_books(path, None), *span)

    return run


def runs(records):
    return [(r.job.slots, r.finish_time and r.finish_time - r.dispatch_time) for r in records]


async def test_a_schedds_own_file(saved):
    found = await saved(FILE)
    assert runs(found.jobs["1.0@pool"]) == [(1, 1)]
    assert runs(found.jobs["3.0@pool"]) == [(2, 3), (2, 3)]
    # The ad does not say how two earlier runs shared their time.
    assert runs(found.jobs["4.0@pool"]) == [(None, None), (None, None), (1, 2)]
    accounts = [found.jobs[f"{n}.0@pool"][-1].job.current.accounting_id for n in (1, 3, 4)]
    assert accounts == ["physics", "bio.gen", None]
    assert found.jobs["3.0@pool"][-1].job.planned_memory == 128 * 2**20


async def test_an_earlier_run_of_another_size_has_no_slots(saved):
    found = await saved(FILE.replace("CumulativeSlotTime = 12.0", "CumulativeSlotTime = 9.0"))
    assert runs(found.jobs["3.0@pool"]) == [(None, 3), (2, 3)]


async def test_a_job_that_was_removed_after_it_completed_is_done(pool):
    pool.put("pool.history", [ended(1, 90, JobStatus=3, LastJobStatus=4, CompletionDate=T + 87)])
    (record,) = (await live(0, 99)).jobs["1.0@pool"]
    assert (record.end.exit_status, record.end.cause, record.finish_time) == (0, None, T + 87)


async def test_no_argument_or_variable_is_sent(saved):
    secret = FILE.replace(
        "\nOwner = ", '\nEnvironment = "K=secret"\nArguments = "secret"\nOwner = '
    )
    assert "secret" not in repr((await saved(secret)).parts)


@pytest.mark.parametrize("original", [FILE, LONG, JSON], ids=["file", "long", "json"])
@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\N{BYTE ORDER MARK}" + text,
        lambda text: "Jobs of March\n\n" + text,
        lambda text: "$ condor_history\n" + text.rstrip() + "\n$ ",
        lambda text: text.rstrip(),
        lambda text: gzip.compress(text.encode()),
    ],
)
async def test_a_file_as_people_save_it(saved, monkeypatch, original, change):
    clean = await saved(original)
    monkeypatch.setattr(saved_module, "LINES_PER_SLICE", 50)
    changed = await saved(change(original))
    assert clean.jobs and (changed.jobs, changed.covered) == (clean.jobs, clean.covered)


async def test_all_forms_agree(saved):
    assert (await saved(LONG)).jobs == (await saved(FILE)).jobs
    ads = json.loads(JSON)
    for form in (json.dumps(ads), "".join(json.dumps(ad) + "\n" for ad in ads)):
        assert (await saved(form)).jobs == (await saved(JSON)).jobs


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FILE[:-400], r"truncated in the ad at line \d+"),
        (LONG[:-900], r"truncated in the ad at line \d+"),
        (JSON[:-900], "truncated or damaged in the ad at line 2"),
        (JSON.rstrip().removesuffix("]"), "truncated"),
        (gzip.compress(FILE.encode())[:-99], "is truncated or damaged"),
        (LONG.replace("\n\n", "\n"), "empty lines between its ads are missing"),
        (re.sub("GlobalJobId.*\n", "", LONG), "ad 1 lacks GlobalJobId"),
        (re.sub("JobCurrentStartDate.*\n", "", LONG), "ad 1 lacks JobCurrentStartDate"),
        (text("pslot.status.json"), "not a job's"),
        (" ID     OWNER   SUBMITTED\n 1.0    eve   3/2 14:00\n", "a table of jobs"),
        ("Unable to locate remote schedd (name=x, pool=).\n", "the command failed"),
        (FILE.encode("utf-16"), "UTF-16"),
        ("", "it is empty"),
    ],
    ids=range(13),
)
async def test_a_file_that_is_refused(saved, content, message):
    with pytest.raises(BooksError, match=message):
        await saved(content)


async def test_ads_that_are_left_out_are_counted(saved):
    found = await saved(FILE.replace("JobStatus = 4", "JobStatus = 2", 1))
    assert 1 not in found.numbers and "1 job(s) have not ended" in found.remarks
    with pytest.raises(BooksError, match=r"1 ad\(s\) are left out: ad 1 lacks QDate"):
        await saved(FILE.replace("\nQDate = ", "\nOther = ", 1))


@pytest.mark.parametrize(
    ("hosts", "slots"), [("slot1_1@a,slot1_2@a", 2), ("slot1_1@a,slot1@b", None)]
)
async def test_a_parallel_job_has_its_request_only_on_dynamic_slots(pool, hosts, slots):
    wide = {"JobUniverse": 11, "MinHosts": 2, "MaxHosts": 2, "RequestCpus": 1}
    pool.put("pool.history", [ended(1, 90, AllRemoteHosts=hosts, **wide)])
    (record,) = (await live(0, 99)).jobs["1.0@pool"]
    assert record.job.slots == slots


async def test_one_pass_stops_after_the_range_and_not_at_a_job_left_in_the_queue(pool):
    history = newest_first(1, 4 * OLD_RUN)
    history.insert(5, ended(9000, 1))
    pool.put("pool.history", history)
    pool.put("pool.queue", [ended(9001, 30_000), ended(9002, 30_000, RemoteHost="slot1@n1")])
    # The command never ends by itself.
    pool.run_before("pool.history", 'echo $$ >"$POOL/pid"; cat "$POOL/$file"; exec sleep 60')
    found = await live(15_000, 39_000)
    assert found.numbers == [*range(1500, 3901), 9001]
    assert found.covered == [(15_000, 39_000)] and len(pool.calls("condor_history")) == 1
    assert not psutil.pid_exists(int((pool.folder / "pid").read_text()))
    given = set()
    for part in found.parts:
        given |= {job.job_id for job in part.jobs}
        start = (part.covered[0] - T) / 10 if part.covered else 3901
        assert given >= {f"{n}.0@pool" for n in range(math.ceil(start), 3901)}


@pytest.mark.parametrize(
    ("first", "second", "since"),
    [
        (newest_first(1, 9), [], 0),
        (newest_first(3, 9), [], 50),
        (newest_first(1, 9), newest_first(5, 9), 70),
        # Jobs 2 to 4 ended while job 1 ran, and were rotated away.
        ([*newest_first(5, 9), ended(1, 45)], [], 60),
    ],
)
async def test_only_what_every_history_reaches_is_covered(pool, first, second, since):
    pool.advertise("pool", "second")
    pool.put("pool.history", first)
    pool.put("second.history", second)
    found = await live(0, math.inf)
    ((start, end),) = found.covered
    assert start == since and end <= time.time() - T
    assert len(found.jobs) == len(first) + len(second)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo Failed to receive remote ad. >&2; exit 1", "status 1: Failed to receive"),
        ("exec sleep 60", "silent for 1 s"),
        ("""echo '[{"Owner": '; exit""", "truncated"),
    ],
)
async def test_a_failing_schedd_costs_only_its_own_jobs_and_the_claim(pool, script, message):
    pool.advertise("first", "pool")
    pool.put("pool.history", newest_first(1, 3))
    pool.run_before("first.history", script)
    parts = []

    async def collect():
        async for part in HTCondor().books(SchedulerSettings(command_timeout=1)).slices(T, T + 99):
            parts.append(part)

    with pytest.raises(BooksError, match=f"schedd first: .*{message}"):
        await collect()
    assert (Read(parts).numbers, Read(parts).covered) == ([1, 2, 3], [])
    assert parts[-1].progress < 1
