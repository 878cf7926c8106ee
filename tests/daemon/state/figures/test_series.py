import msgspec
import pytest

from drmon_daemon.state.figures.series import MAX_STEPS, job_series
from drmon_daemon.state.model import Job
from tests.harness.daemon.bench import host
from tests.harness.reports import ended, running, task, task_ended, waiting

MIB = 2**20


def series(bench):
    return job_series(bench.cluster.newest("1"), "uid")


class Rank:
    def __init__(self, bench, name="node1", task_id="master"):
        self.bench, self.name, self.task_id = bench, name, task_id
        self.start, self.cpu, self.memory = bench.now, 0.0, 100 * MIB

    def sample(self):
        figures = {"start": self.start, "cpu": self.cpu, "memory": self.memory}
        self.bench.sample(task("1", self.task_id, self.name, **figures))


def work(bench, samples, busy, heard=None):
    for _ in range(samples):
        bench.wait(10)
        for rank, cpus in busy.items():
            rank.cpu += 10 * cpus
            if heard is None or rank in heard:
                rank.sample()


@pytest.fixture
def pair(bench):
    bench.send(running(at=bench.now, on={"node1": 2, "node2": 4}))
    return Rank(bench), Rank(bench, "node2", "1.node2")


def test_it_adds_up_the_hosts_and_follows_a_change(bench, pair):
    first, second = pair
    work(bench, 4, {first: 1, second: 3})
    second.memory = 500 * MIB
    work(bench, 4, {first: 1, second: 0.5})
    shown = series(bench)
    assert (shown.start, shown.step) == (first.start, 20)
    assert shown.cpus == [4, 4, 1.5, 1.5, None]
    assert shown.memory == [200 * MIB] * 2 + [600 * MIB] * 3


def test_a_long_job_stays_small_and_keeps_its_total_and_its_spike(bench):
    bench.send(running(at=bench.now))
    rank = Rank(bench)
    work(bench, 700, {rank: 2})
    rank.memory = 4096 * MIB
    work(bench, 1, {rank: 2})
    rank.memory = 100 * MIB
    work(bench, 2371, {rank: 0.25})
    shown = series(bench)
    assert MAX_STEPS / 2 <= len(shown.cpus) <= MAX_STEPS
    assert sum(shown.cpus[:-1]) * shown.step == pytest.approx(rank.cpu, rel=1e-3)
    assert shown.memory.index(4096 * MIB) == 7010 // shown.step
    assert shown.memory.count(100 * MIB) == len(shown.memory) - 1
    saved = msgspec.json.decode(msgspec.json.encode(bench.cluster.newest("1")), type=Job)
    assert job_series(saved, "uid") == shown


def test_a_host_that_is_away_leaves_a_gap_and_no_dip(bench, pair):
    first, second = pair
    work(bench, 4, {first: 1, second: 3})
    work(bench, 9, {first: 1, second: 3}, heard=[first])
    assert series(bench).cpus == [4, 4, None, None, None, None, None]
    work(bench, 7, {first: 1, second: 3})
    shown = series(bench)
    assert shown.cpus == [4, 4, *[None] * 5, 4, 4, 4, None]
    assert set(shown.memory) == {None, 200 * MIB}


def test_a_step_that_was_mostly_heard_outlasts_the_gap_that_follows(bench):
    bench.send(running(at=bench.now))
    rank = Rank(bench)
    bench.wait(2)
    work(bench, 1, {rank: 1.2})
    bench.wait(55)
    bench.send(task_ended(start=rank.start, finish=bench.now, cpu=67.0), sender=host("node1"))
    shown = series(bench)
    assert (shown.cpus, shown.memory) == ([1, None, None, None], [100 * MIB, None, None, None])


def test_a_task_that_was_not_measured_costs_only_its_own_time(bench):
    bench.send(running(at=bench.now))
    rank = Rank(bench)
    work(bench, 3, {rank: 1})
    unread = task_ended("1", "1.node1", start=bench.now - 8, finish=bench.now - 3, cpu=None)
    bench.send(unread, sender=host("node1"))
    work(bench, 3, {rank: 1})
    assert series(bench).cpus == [1, None, 1, None]


def test_there_is_none_while_an_allocated_host_is_unmeasured(bench, pair):
    first, _ = pair
    work(bench, 4, {first: 1})
    assert series(bench).cpus == []
    bench.sample(on="node2", idle=["1"])
    assert series(bench).cpus == [1, 1, None]


def test_a_task_that_lives_between_two_samples_counts(bench):
    bench.send(running(at=bench.now))
    rank = Rank(bench)
    work(bench, 3, {rank: 1})
    brief = task_ended("1", "1.node1", start=bench.now - 8, finish=bench.now - 3, cpu=5.0)
    bench.send(brief, sender=host("node1"))
    work(bench, 1, {rank: 1})
    assert series(bench).cpus == [1, 1.25, None]


def test_a_job_that_is_older_than_the_monitor_starts_at_its_first_sample(bench):
    bench.send(running(at=bench.now))
    rank = Rank(bench)
    work(bench, 1000, {rank: 8}, heard=[])
    work(bench, 3, {rank: 1})
    shown = series(bench)
    assert (shown.start, shown.cpus) == (bench.now - 20, [1, None])


def test_a_requeue_starts_it_again(bench):
    bench.send(running(at=bench.now))
    old = Rank(bench)
    work(bench, 4, {old: 2})
    bench.send(ended(final=False, start=old.start, finish=bench.now), waiting())
    bench.wait(60)
    bench.send(running(at=bench.now, on={"node2": 1}))
    assert series(bench).cpus == []
    new = Rank(bench, "node2")
    work(bench, 2, {old: 2, new: 1})
    shown = series(bench)
    assert (shown.start, shown.cpus) == (new.start, [1, None])
