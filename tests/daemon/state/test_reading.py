"""Reading a job changes nothing, and the indexes and the cache never change an answer."""

from collections import Counter

import pytest

from drmon_daemon.state.job_index import slots_by_machine
from drmon_daemon.state.views.job import job_info, job_summary
from drmon_daemon.storage.persistence import body_of, load_job
from drmon_schemas.enums import JobState
from tests.harness.daemon.bench import SCHEDULER
from tests.harness.daemon.random_cluster import HOSTS, RandomCluster
from tests.harness.reports import T0, running, task

SEEDS = range(25)


def steps(seed):
    world = RandomCluster(seed)
    for _ in range(40):
        world.step()
        yield world.bench


def named_jobs(bench):
    return [job for job in bench.cluster.jobs.values() if job.state]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_state_that_is_read_stays_equal_to_one_that_is_not(seed):
    for read, unread in zip(steps(seed), steps(seed), strict=True):
        for job in named_jobs(read):
            job_info(read.cluster, job, read.now)
        assert list(read.cluster.jobs.values()) == list(unread.cluster.jobs.values())


@pytest.mark.parametrize("seed", SEEDS)
def test_a_job_in_memory_shows_what_its_stored_copy_does(seed):
    for bench in steps(seed):
        for job in named_jobs(bench):
            # A copy is never cached.
            copy = load_job(body_of(job))
            assert job_info(bench.cluster, job, bench.now) == job_info(
                bench.cluster, copy, bench.now
            )


@pytest.mark.parametrize("seed", SEEDS)
def test_no_cpu_total_falls(seed):
    shown = Counter()
    for bench in steps(seed):
        for job in named_jobs(bench):
            cpu_time = bench.cluster.totals(job).cpu_time or 0
            assert cpu_time >= shown[job.number]
            shown[job.number] = cpu_time


@pytest.mark.parametrize("seed", SEEDS)
def test_the_indexes_follow_the_jobs(seed):
    for bench in steps(seed):
        jobs, counts = bench.cluster.jobs, Counter()
        for job in named_jobs(bench):
            if job.ended_at is None:
                shown = job_summary(bench.cluster, job, bench.now)
                account = shown.job_owner or "", shown.queue_name or ""
                counts[*account, shown.job_state] += shown.task_count - shown.held_task_count
                counts[*account, JobState.QUEUED_HELD] += shown.held_task_count
        assert jobs.counts() == +counts
        assert jobs.started() == [job for job in jobs.values() if job.has_started]
        held = {job.number: slots_by_machine(job) for job in jobs.values()}
        for name in HOSTS:
            assert jobs.slots_on(name) == {n: on[name] for n, on in held.items() if name in on}


def test_a_total_holds_when_a_new_record_shows_two_others_to_be_one_task(bench):
    bench.send(running())
    bench.sample(task(start=T0 + 1, cpu=1), task(start=T0 + 15, cpu=50))
    bench.sample(task(start=T0 + 8, cpu=40), sender=SCHEDULER)
    assert bench.job().cpu_time == 90
    # The scheduler's figure of 40 now pairs with the host's 50, and no longer with its 1.
    bench.sample(task(start=T0 + 1, cpu=1), sender=SCHEDULER)
    assert sum(each.cpu_time for each in bench.job().tasks) == 51
    assert bench.job().cpu_time == 90
