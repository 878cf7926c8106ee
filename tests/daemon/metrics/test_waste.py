"""What the waste metrics hold against an owner."""

from drmon_daemon.metrics.job_metrics import JobMetrics
from drmon_daemon.metrics.waste import Waste
from drmon_schemas.enums import JobState
from drmon_schemas.gpus import GpuClaim
from tests.harness.daemon.runner import Runner
from tests.harness.reports import running, task


def waste(bench):
    found = Waste()
    job = bench.cluster.newest("1")
    found.add(JobMetrics(bench.cluster, job, bench.cluster.totals(job), bench.now))
    return found


def slots(bench):
    return waste(bench).idle_slots, waste(bench).unmeasured_slots


def test_the_rest_of_a_whole_core_is_not_idle(bench):
    Runner(bench, slots=4, spare_slots=2).work(100, cpus=1.5)
    assert slots(bench) == (0.5, 0)


def test_a_floor_shows_no_idleness(bench):
    job = Runner(bench, slots=4).work(100)
    bench.sample(task(start=job.start, cpu=job.cpu, floors=("cpuTime",)))
    assert slots(bench) == (None, 4)


def test_a_suspension_is_not_idleness_while_it_lasts_or_after(bench):
    job = Runner(bench).work(100)
    bench.send(running(at=job.start, state=JobState.SUSPENDED))
    job.work(100, cpus=0)
    assert slots(bench) == (None, None)
    bench.send(running(at=job.start))
    for _ in range(10):
        job.work(10)
        assert not waste(bench).idle_slots
    assert slots(bench) == (0, 0)


def test_a_part_of_a_gpu_counts_as_that_part(bench):
    Runner(bench, allocated_gpus=[GpuClaim("node1", "0", 0.25), GpuClaim("node1", "1")])
    assert waste(bench).gpus == 1.25
