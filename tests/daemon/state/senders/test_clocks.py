"""Tells messages that were delayed on the way from clocks that are really wrong."""

import pytest

from drmon_daemon.state.figures.series import job_series
from drmon_daemon.state.senders.clocks import CONFIRMING_TIME
from drmon_schemas.delivery import Status
from tests.harness.daemon.bench import host
from tests.harness.reports import running, task, task_ended

NODE = host("node1")


def lasted(bench):
    (only,) = bench.job().tasks
    return only.start_time, only.finish_time - only.start_time


def offset(bench):
    return bench.cluster.hosts["node1"].clock_offset


@pytest.mark.parametrize("skew", [0, -40, 3600, -3600])
@pytest.mark.parametrize("wait", [8, 120, 800])
def test_an_end_that_waited_keeps_its_time(bench, skew, wait):
    start = bench.now
    bench.send(running(at=start))
    bench.sample(task(start=start + skew), skew=skew)
    bench.wait(16 + wait)
    record = task_ended(start=start + skew, finish=start + 16 + skew, cpu=16)
    bench.send(record, sender=NODE, skew=skew - wait)
    assert lasted(bench) == (start, 16)


@pytest.mark.parametrize("heard_before", [True, False])
def test_a_whole_task_passes_while_the_daemon_is_frozen(bench, heard_before):
    start, frozen = bench.now, 7200
    if heard_before:
        bench.sample(on="node1")
    bench.wait(frozen)
    bench.fold.clocks.daemon_stalled(frozen, bench.now)
    bench.send(running(at=start))
    bench.sample(task(start=start, cpu=10), skew=10 - frozen)
    bench.send(task_ended(start=start, finish=start + 16, cpu=16), sender=NODE, skew=16 - frozen)
    assert lasted(bench) == (start, 16)


def test_samples_that_waited_keep_their_place_in_the_series(bench):
    start = bench.now
    bench.send(running(at=start))
    bench.sample(task(start=start, memory=1, peak_memory=1))
    bench.wait(120)
    for age in range(110, -1, -10):
        bench.sample(task(start=start, cpu=120 - age, memory=1, peak_memory=1), skew=-age)
    cpus = job_series(bench.cluster.newest("1"), "uid").cpus
    assert cpus[:6] == [1] * 6 and offset(bench) == 0


def test_a_delay_that_keeps_growing_is_never_taken_for_the_clock(bench):
    for delay in range(100):
        bench.sample(on="node1", skew=-delay)
        bench.wait(11)
    assert offset(bench) == 0


def test_a_clock_that_is_set_back_is_corrected_at_once(bench):
    bench.sample(on="node1")
    bench.wait(10)
    bench.sample(on="node1", skew=-30)
    assert offset(bench) == 30


def test_a_host_may_come_back_with_another_clock(bench):
    bench.sample(on="node1")
    bench.fold.status(NODE, Status(online=False), bench.now, retained=False)
    bench.wait(300)
    bench.sample(on="node1", skew=-60)
    assert offset(bench) == 60


def test_a_clock_that_fell_behind_is_corrected_once_it_has_stayed_so(bench):
    """A virtual machine's clock falls behind like this when the machine is paused."""
    bench.sample(on="node1")
    bench.wait(60)
    for _ in range(int(CONFIRMING_TIME) // 10 + 1):
        assert offset(bench) == 0
        bench.wait(10)
        bench.sample(on="node1", skew=-60)
    assert offset(bench) == 60
