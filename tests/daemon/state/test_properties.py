"""Random jobs, watched imperfectly and delivered badly, must still add up to the truth."""

import random

import msgspec
import pytest

from drmon_daemon.state.views.job import job_info
from drmon_daemon.storage.persistence import body_of, load_job
from drmon_schemas.delivery import Batch, Sample
from tests.harness.daemon.bench import SCHEDULER, Bench
from tests.harness.daemon.random_job import World
from tests.harness.reports import T0


def replay(world, messages):
    bench, shown = Bench(), 0
    for time, sender, number, body in messages:
        bench.wait(time - bench.now)
        if hasattr(body, "source"):
            sample = Sample(stream="s", sequence=number, time=time, interval=10, tasks=[body])
            bench.fold.sample(sender, sample, time)
        else:
            first = number + 2 * (sender == SCHEDULER)
            batch = Batch(stream="s", first=first, time=time, records=body)
            bench.fold.batch(sender, batch, body, time)
        total = (bench.job() and bench.job().cpu_time) or 0
        assert shown <= total <= world.cpu_time + 1e-6, "a total fell, or doubled"
        shown = total
    return bench


@pytest.mark.parametrize("seeds", [range(n, n + 250) for n in range(0, 1000, 250)], ids=str)
def test_any_delivery_reaches_the_true_end_state(seeds):
    for seed in seeds:
        print("seed", seed)
        world = World(random.Random(seed))
        bench = replay(world, world.rebatched(random.Random(-seed)))
        job = bench.job()
        assert len(bench.cluster.jobs) == 1
        assert job.job_state == ("FAILED" if world.status else "DONE")
        assert (job.cpu_time, job.attempt) == (pytest.approx(world.cpu_time), world.attempts)
        assert (job.submission_time, job.exit_status) == (T0, world.status)
        ends = [
            event for event in bench.events() if event in ("NEW_STATE DONE", "NEW_STATE FAILED")
        ]
        assert len(ends) == 1
        stored = load_job(body_of(bench.cluster.newest("1")))
        assert job_info(bench.cluster, stored, bench.now) == job


def end_state(bench):
    """The job without the fields that depend on which samples came when, such as its peak."""
    job = bench.job()
    tasks = [(t.attempt, t.machine_name, t.task_id, round(t.cpu_time, 6)) for t in job.tasks]
    attempts = [msgspec.structs.replace(a, cpu_time=round(a.cpu_time, 6)) for a in job.attempts]
    whole = msgspec.structs.asdict(job) | {"tasks": tasks, "attempts": attempts}
    timing = dict.fromkeys(("peak_memory", "update_time", "state_changes", "suspended_time"))
    floors = [key for key in job.floors if key != "peakMemory"]
    return whole | {"cpu_time": round(job.cpu_time, 6), "floors": floors} | timing


@pytest.mark.parametrize("seeds", [range(n, n + 250) for n in range(0, 500, 250)], ids=str)
def test_repeats_delays_and_reordering_give_the_end_state_of_a_faultless_delivery(seeds):
    for seed in seeds:
        world = World(random.Random(seed))
        expected = end_state(replay(world, world.faultless()))
        for way in range(2):
            messages = world.rebatched(random.Random(f"{seed} {way}"))
            assert end_state(replay(world, messages)) == expected, (seed, way)
