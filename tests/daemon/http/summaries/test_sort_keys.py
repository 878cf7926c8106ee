"""The job table's sort keys, which are worked out apart, must equal the figures that it shows."""

import random

import pytest

from drmon_daemon.http.summaries.jobs import SORT_KEYS
from drmon_schemas.delivery import Batch, Sample
from tests.harness.daemon.bench import SCHEDULER, Bench
from tests.harness.daemon.random_job import World


def test_each_key_is_the_shown_figure_at_every_step_of_random_jobs():
    measured = 0
    for seed in range(150):
        bench = Bench()
        for time, sender, number, body in World(random.Random(seed)).rebatched(random.Random(seed)):
            bench.wait(time - bench.now)
            if isinstance(body, list):
                first = number + 2 * (sender == SCHEDULER)
                batch = Batch(stream="s", first=first, time=time, records=body)
                bench.fold.batch(sender, batch, body, time)
            else:
                sample = Sample(stream="s", sequence=number, time=time, interval=10, tasks=[body])
                bench.fold.sample(sender, sample, time)
            if job := bench.cluster.newest("1"):
                names = ("cpu_time", "memory", "wallclock_time")
                fields = ("cpuTime", "memory", "wallclockTime")
                keys = [SORT_KEYS[key](bench.cluster, job, bench.now) for key in fields]
                shown = bench.job()
                assert keys == pytest.approx([getattr(shown, name) for name in names]), seed
                measured += shown.attempt == 1 and shown.memory is not None
    assert measured > 50
