"""Lists with arrays folded, and searches, on a real store."""

import contextlib
import random

import pytest

from drmon_daemon.storage.blocks import BLOCK
from drmon_daemon.storage.persistence import load_job
from drmon_daemon.storage.selection import JobFilter
from drmon_schemas.reports import JobGone
from tests.harness.arrays import remainder, task_end, task_runs
from tests.harness.reports import T0, ended, running


def listed(stored, wanted, page=1000, *, fold=True):
    found, before = [], None
    with contextlib.closing(stored.store.reader()) as reader:
        while rows := reader.jobs(wanted, before, page, fold=fold):
            found += (load_job(body) for _, body in rows)
            before = rows[-1][0]
    return found


@pytest.mark.parametrize("seed", range(3))
def test_an_array_comes_once_at_its_own_place_if_any_task_matches(stored, seed):
    dice, plain = random.Random(seed), [ended(str(100 + n), n % 2) for n in range(8)]
    records = [*plain, *(remainder("6-9", str(array)) for array in range(3))]
    for array in range(6):
        for number in range(1, 6):
            where = {"on": dice.choice(["node1", "node1", "node2"]), "array": str(array)}
            records.append(
                task_end(number, int(dice.random() < 0.2), f"{array}0{number}0", **where)
            )
    dice.shuffle(records)
    for record in records:
        stored.tell(record)
        stored.cluster.jobs.last_number += dice.choice([0, 0, BLOCK])
    stored.wait(20)

    failed, every = JobFilter(states=["FAILED"]), JobFilter()
    for wanted in (every, failed, failed._replace(machine="node2"), JobFilter(search="4_2")):
        numbers = {job.in_array or job.number for job in listed(stored, wanted, fold=False)}
        expected = sorted(numbers, reverse=True)
        for page in (1, 2, 1000):
            assert [job.number for job in listed(stored, wanted, page)] == expected
    assert len(listed(stored, every)) == len(plain) + 6


def test_arrays_that_share_an_id_stay_apart(stored):
    stored.tell(task_end(1, 1, "8", of="1"))
    stored.wait(20)
    stored.tell(task_end(1, 0, "9", of="1", submitted=T0 + 90, start=T0 + 91, finish=T0 + 92))
    stored.wait(20)
    later, earlier = listed(stored, JobFilter())
    assert later.array and earlier.array
    assert listed(stored, JobFilter(search="8")) == [earlier]
    assert listed(stored, JobFilter(search="9")) == [later]


def test_an_array_is_unfinished_until_its_last_task_ends(stored):
    stored.tell(task_runs(1, "8", of="1"))
    assert [job.job_id for job in listed(stored, JobFilter(ended_since=stored.now))] == ["7"]
    stored.tell(task_end(1, 0, "8", of="1"), JobGone(job_id="8"))
    stored.wait(20)
    assert listed(stored, JobFilter(ended_since=stored.now)) == []


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        (JobFilter(search=" ALICE  Train"), ["1"]),
        (JobFilter(search="9_17"), ["26"]),
        (JobFilter(search="9.17 alice"), ["26"]),
        (JobFilter(search="9_17 malik"), []),
        (JobFilter(search="9"), ["27", "26"]),
        (JobFilter(search="v1_2"), ["2"]),
        (JobFilter(owner_prefix="Ali"), ["27", "26", "1"]),
    ],
)
def test_searches(stored, wanted, expected):
    stored.tell(
        running("1", job_name="train-resnet"),
        running("2", job_name="train-v1_2", job_owner="malik"),
        task_runs(17, "26", "9"),
        task_runs(171, "27", "9"),
    )
    assert [job.job_id for job in listed(stored, wanted, fold=False)] == expected
