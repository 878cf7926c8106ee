"""The simulated cluster, with no broker."""

from collections import Counter

import pytest

from drmon.simulate.cluster import Cluster
from drmon.simulate.outbox import fast_encode
from drmon.simulate.settings import SimulateSettings
from drmon_agents.delivery.outbox import BATCH_BYTES
from drmon_daemon.state.views.job import job_info
from drmon_schemas import reports
from drmon_schemas.codec import check_report, decode
from drmon_schemas.delivery import Batch, Sample
from tests.harness.daemon.bench import Bench, host

NOW = 1_800_000_000.0


def churned(ends=300, **settings):
    cluster = Cluster(SimulateSettings(**settings), NOW)
    cluster.list_everything()
    for step in range(ends):
        cluster.end_a_job(NOW + step / 2)
    return cluster


def test_the_seed_decides_the_jobs():
    one, same, other = (list(churned(20, seed=seed).outbox.records) for seed in (1, 1, 2))
    assert one == same != other


@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"hosts": 1, "tasks": 1, "waiting": 0},
        {"hosts": 40, "tasks": 3, "waiting": 1},
        {"parallel": 1.0, "arrays": 0.0, "gpus": 0.0, "reserved": 0.0, "ranks": 5},
        {"parallel": 0.0, "arrays": 1.0, "gpus": 0.0, "reserved": 0.0, "waiting": 0},
        {"parallel": 0.0, "arrays": 0.0, "gpus": 1.0, "reserved": 0.0, "hosts": 2},
    ],
)
def test_the_cluster_keeps_its_size_and_sends_valid_messages(shape):
    settings, cluster = SimulateSettings(**shape), churned(**shape)
    totals = cluster.count()
    assert totals.done + totals.failed == 300
    assert settings.tasks <= totals.running_tasks < settings.tasks + 1.5 * settings.ranks
    assert totals.waiting_jobs >= settings.waiting

    sent, received, outbox = list(cluster.outbox.records), [], cluster.outbox
    while outbox.records:
        payload = outbox.batch(NOW, 0)
        batch = decode(payload, Batch)
        assert batch.first == len(received) + 1 and len(payload) < BATCH_BYTES + 1000
        received += map(check_report, batch.records)
        outbox.confirm(len(received))
    assert received == sent

    jobs = {}
    for record in received:
        if isinstance(record, reports.JobChanged):
            jobs[record.job.job_id] = record.job
        elif isinstance(record, reports.JobGone):
            del jobs[record.job_id]
    allocated = {
        (j.job_id, s.machine_name): s.slots for j in jobs.values() for s in j.allocated_machines
    }
    samples = {h: decode(fast_encode(h.sample(NOW + 200, 10)), Sample) for h in cluster.hosts}
    measured = Counter((t.job_id, t.machine_name) for s in samples.values() for t in s.tasks)
    assert measured == allocated
    assert all(len(sample.tasks) <= host.slots for host, sample in samples.items())


def test_the_usual_mix_has_every_kind_of_job_and_end():
    records = churned(1000).outbox.records
    jobs = [r.job for r in records if isinstance(r, reports.JobChanged)]
    ends = [r.end for r in records if isinstance(r, reports.Accounting)]
    for field in (
        "array_remainder",
        "array_task_id",
        "reservation_id",
        "allocated_gpus",
        "restarted",
    ):
        assert any(getattr(job, field) for job in jobs), field
    assert any(len(job.allocated_machines) > 1 for job in jobs)
    assert {job.job_state for job in jobs} == {"QUEUED", "QUEUED_HELD", "RUNNING"}
    assert {end.cause for end in ends} >= {None, "CANCELLED", "MEMORY_LIMIT", "RESCHEDULED"}
    assert {end.exit_status for end in ends} == {None, 0, 1}


def test_the_daemon_takes_its_figures_as_exact_and_its_arrays_as_whole():
    shape = {"hosts": 4, "tasks": 24, "waiting": 5, "arrays": 0.7, "parallel": 0.2, "ranks": 4}
    bench = Bench()
    cluster = Cluster(SimulateSettings(**shape), bench.now)
    cluster.list_everything()
    for _ in range(120):
        bench.send(*cluster.outbox.records)
        cluster.outbox.records.clear()
        for machine in cluster.hosts:
            bench.send(*machine.outbox.records, sender=host(machine.name))
            machine.outbox.records.clear()
            bench.sample(*machine.sample(bench.now, 10).tasks, on=machine.name)
        bench.wait(3)
        cluster.end_a_job(bench.now)
    jobs = [job_info(bench.cluster, job, bench.now) for job in bench.cluster.jobs.values()]
    done = [job for job in jobs if job.job_state == "DONE" and len(job.allocated_machines) == 1]
    assert len(done) > 50 and {job.floors for job in done} == {()}
    assert all(job.efficiency.cpu and job.efficiency.memory for job in done)
    arrays = [job.array for job in jobs if job.array]
    assert {array.floors for array in arrays} == {()} and any(array.ended for array in arrays)
