"""Groupings, filters, periods and lists over a random history, against plain sums of its jobs."""

import contextlib
import math
import random
import statistics
from collections import Counter, defaultdict
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from drmon_daemon.report import pieces
from drmon_daemon.report.periods import TooLargeError, periods
from drmon_daemon.report.records import records
from drmon_daemon.storage import blocks, bodies
from drmon_daemon.storage.selection import JobFilter
from drmon_daemon.storage.store import Store
from tests.harness.daemon.past import past, past_end
from tests.harness.daemon.reporting import StoredBench
from tests.harness.daemon.runner import Runner
from tests.harness.reports import T0

DAY, BERLIN = 86400, ZoneInfo("Europe/Berlin")
#: The clocks went back in Berlin on 2023-10-29, which lies in this range.
SINCE, UNTIL = T0 - 25 * DAY, T0 - 5 * DAY
HOSTS = [f"n{n}.example" for n in range(6)]


def random_job(dice, number):
    submitted = round(T0 - dice.uniform(3, 30) * DAY)
    start = submitted + dice.choice([0, dice.randrange(9000)])
    on = {host: dice.randint(1, 8) for host in dice.sample(HOSTS, dice.choice([1, 1, 1, 3]))}
    length = dice.choice([0, dice.randrange(600), dice.randrange(2 * DAY)])
    return {
        "id": str(number),
        "owner": dice.choice(["alice", "bob", 'Ö"\0\\']),
        "account": dice.choice([None, "x", "xy"]),
        "qos": dice.choice(["normal", "long"]),
        "name": dice.choice(["Straße", f"run-{number}"]),
        "submitted": submitted,
        "start": start,
        "finish": start + length,
        "on": on,
        "cpu": dice.random() * length,
        "billing": dice.randint(1, 40),
        "memory": dice.randint(1, 9) * 2**30,
        "status": dice.choice([0, 0, 0, 1]),
    }


def as_past(job):
    said = {"job_owner": job["owner"], "job_name": job["name"], "billing": job["billing"]}
    same = ("start", "finish", "on", "account", "qos", "submitted", "cpu", "status")
    fields = {key: job[key] for key in same}
    return past(past_end(job["id"], job=said | {"planned_memory": job["memory"]}, **fields))


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Some blocks are packed, some are loose, and some are packed with loose rows over them."""
    dice = random.Random(1)
    jobs = [random_job(dice, number) for number in range(600)]
    with (
        pytest.MonkeyPatch.context() as patch,
        contextlib.closing(Store(tmp_path_factory.mktemp("store"))) as store,
    ):
        patch.setattr(pieces, "MOST_PIECES", 100)
        patch.setattr(bodies, "BUNDLE_BYTES", 20_000)
        bench = StoredBench(store, scheduler=True)
        for start in range(0, len(jobs), 100):
            bench.cluster.jobs.last_number += blocks.BLOCK * (start % 200 == 0)
            bench.add_past(*(as_past(job | {"cpu": None}) for job in jobs[start : start + 100]))
        for block in (1, 2):
            with store.transaction() as db:
                blocks.pack_block(db, block)
        bench.add_past(*map(as_past, jobs[:300]))
        with store.transaction() as db:
            blocks.pack_block(db, 1)
        bench.add_past(*map(as_past, jobs[300:]))
        yield bench, jobs


def period_of(kind, time):
    form = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}[kind]
    return datetime.fromtimestamp(time, BERLIN).strftime(form)


def expected(jobs, by, machine=None):
    """Walks through each job, an hour of the clock at a time."""
    sums, members = defaultdict(Counter), defaultdict(set)
    waits, ends = defaultdict(dict), defaultdict(dict)
    for job in jobs:
        slots, length = sum(job["on"].values()), job["finish"] - job["start"]
        for host, own in job["on"].items():

            def key(time, facts=job | {"machine": host}):
                return tuple(facts[kind] if kind in facts else period_of(kind, time) for kind in by)

            if machine not in (None, host):
                continue
            time, stop = max(SINCE, job["start"]), min(UNTIL, job["finish"])
            if SINCE <= job["start"] < UNTIL:
                waits[key(time)][job["id"]] = job["start"] - job["submitted"]
                members[key(time)].add(job["id"])
            if SINCE <= job["finish"] < UNTIL:
                ends[key(stop)][job["id"]] = "NONZERO_EXIT" if job["status"] else "DONE"
            while time < stop:
                seconds = min(stop, time // 3600 * 3600 + 3600) - time
                members[key(time)].add(job["id"])
                sums[key(time)].update(
                    slot_time=own * seconds,
                    cpu_time=job["cpu"] * seconds / length * own / slots,
                    billing_time=job["billing"] * seconds * own / slots,
                    memory_time=job["memory"] * seconds * own / slots,
                )
                time += seconds
    return sums, members, waits, ends


def check(row, key, sums, members, waits, ends):
    for name, total in sums[key].items():
        assert getattr(row, name) == pytest.approx(total, rel=1e-9, abs=0.01), (key, name)
    own = list(waits[key].values())
    assert (row.jobs, row.started_jobs) == (len(members[key]), len(own))
    assert row.ends == Counter(ends[key].values())
    if len(own) > 1:
        deciles = statistics.quantiles(own, n=10, method="inclusive")
        assert (row.median_wait, row.p90_wait) == pytest.approx((deciles[4], deciles[8]))


@pytest.mark.parametrize(
    "by",
    [
        *("owner", "account", "qos", "name", "machine", "day", "week", "month"),
        *("account,owner", "machine,qos", "day,machine", "owner,week"),
    ],
)
@pytest.mark.parametrize("only", [{}, {"account": "x"}, {"machine": "n1.example", "qos": "long"}])
def test_every_row_equals_the_sum_of_its_jobs(history, by, only):
    bench, jobs = history
    labels = {key: value for key, value in only.items() if key != "machine"}
    chosen = [job for job in jobs if labels.items() <= job.items()]
    report = bench.report(SINCE - bench.began, UNTIL - bench.began, by, 4000, zone=BERLIN, **only)
    groups = expected(chosen, by.split(","), only.get("machine"))
    found = {tuple(row.keys): row for row in report.items}
    assert {key for key, row in found.items() if row.jobs or row.ends} == {*groups[1], *groups[3]}
    for key, row in found.items():
        check(row, key, *groups)
    check(report.total, (), *expected(chosen, [], only.get("machine")))


@pytest.mark.parametrize(
    ("sort", "figure"),
    [
        ("billing", lambda row: row.billing_time or 0),
        ("allocated-memory", lambda row: row.memory_time or 0),
        ("wait", lambda row: row.median_wait or 0),
        ("failures", lambda row: row.ends.get("NONZERO_EXIT", 0)),
    ],
)
def test_the_highest_rows_are_shown(history, sort, figure):
    bench, _ = history
    every, top = (bench.report(-30 * DAY, by="name", limit=n, sort=sort) for n in (4000, 5))
    assert list(map(figure, top.items)) == sorted(map(figure, every.items))[:-6:-1]
    assert top.omitted == len(every.items) - 5


@pytest.mark.parametrize(
    ("wanted", "holds"),
    [
        (JobFilter(), lambda job: True),
        (
            JobFilter({"owner": 'Ö"\0\\', "account": "x"}),
            lambda j: j["owner"] > "z" and j["account"] == "x",
        ),
        (JobFilter({"account": "y"}), lambda job: False),
        (
            JobFilter({"qos": "long"}, states=["FAILED"]),
            lambda j: j["qos"] == "long" and j["status"],
        ),
        (JobFilter(machine="N2"), lambda job: "n2.example" in job["on"]),
        (JobFilter(machine="n2.other"), lambda job: False),
        (JobFilter(search="STRASS"), lambda job: job["name"] == "Straße"),
        (JobFilter(search='ö"'), lambda job: job["owner"] > "z"),
        (JobFilter(search="59"), lambda job: "59" in job["id"]),
        (JobFilter(leader=("bob", ["x"])), lambda j: j["owner"] == "bob" or j["account"] == "x"),
        (JobFilter(finished=(SINCE, UNTIL)), lambda job: SINCE <= job["finish"] < UNTIL),
        (JobFilter(ran=(UNTIL, UNTIL + 9)), lambda job: job["start"] < UNTIL < job["finish"]),
        (JobFilter(ended_since=UNTIL), lambda job: job["finish"] >= UNTIL),
    ],
)
def test_pages_hold_each_matching_job_once_and_newest_first(history, wanted, holds):
    bench, jobs = history
    newest = sorted(jobs, key=lambda job: (job["submitted"], int(job["id"])), reverse=True)
    assert [job.job_id for job in bench.listed(wanted, 37)] == [j["id"] for j in newest if holds(j)]


def test_flat_records_come_once_and_again_only_when_they_change(history):
    def pages(changed_after):
        found, cursor = [], 0
        while cursor is not None:
            items, cursor = records(reader, JobFilter(), (0, math.inf), changed_after, cursor, str)
            found += items
        return found

    bench, jobs = history
    with contextlib.closing(bench.store.reader()) as reader:
        found = {r.job_id: (r.wait_time, r.attempts[0].slot_time, r.account) for r in pages(0)}
        assert found == {
            j["id"]: (
                j["start"] - j["submitted"],
                sum(j["on"].values()) * (j["finish"] - j["start"]),
                j["account"],
            )
            for j in jobs
        }
        latest = reader.facts()["revision"]
        assert pages(latest) == []
        assert sorted(int(record.job_id) for record in pages(latest - 1)) == [*range(300, 600)]


def test_days_follow_the_zones_clocks():
    start = datetime(2023, 10, 28, 12, tzinfo=BERLIN).timestamp()
    keys, edges = periods("day", start, start + 2 * DAY, BERLIN)
    assert keys == ["2023-10-28", "2023-10-29", "2023-10-30"]
    assert [(edge - start) / 3600 for edge in edges] == [0, 12, 37, 48]
    keys, _ = periods("hour", start + 14 * 3600, start + 16 * 3600, BERLIN)
    assert keys == ["2023-10-29T02:00+02:00", "2023-10-29T02:00+01:00"]
    # There the clocks go back by half an hour.
    keys, edges = periods("hour", 1712410200, 1712421000, ZoneInfo("Australia/Lord_Howe"))
    assert len(set(keys)) == len(keys) == 3 and edges[2] - edges[1] == 5400
    with pytest.raises(TooLargeError, match="over 4000 hours"):
        periods("hour", 0, T0, BERLIN)


def test_cpu_time_is_split_among_periods_by_its_series(stored):
    stored.wait(3600 - stored.now % 3600 + 3400)
    Runner(stored).work(200, cpus=1).work(200, cpus=0.5).end()
    rows = stored.report(by="hour").items[-2:]
    assert [(row.slot_time, row.cpu_time, row.estimated_cpu_time) for row in rows] == [
        (200, 200, 0),
        (200, 100, 0),
    ]


def test_slots_on_unknown_hosts_are_on_no_hosts_row(stored):
    stored.add_past(past(past_end(start=T0 - 200, on={"a": None, "b": None}, job={"slots": 6})))
    report = stored.report(-300, by="machine")
    shown = [(row.key, row.jobs, row.slot_time, row.unknown_slot_jobs) for row in report.items]
    assert shown == [(None, 1, 600, 0), ("a", 1, None, 1), ("b", 1, None, 1)]
    assert (report.total.jobs, report.total.slot_time, report.total.unknown_slot_jobs) == (
        1,
        600,
        0,
    )
