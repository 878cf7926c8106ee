import pytest

from drmon_daemon.state.model import Job, Series
from drmon_daemon.storage.checkpoints import (
    INTERVAL,
    JOB_WEIGHT,
    LONGEST_ROUND,
    RATE,
    YOUNG,
    Checkpoints,
    oldest,
)


@pytest.mark.parametrize(("jobs", "seconds"), [(3, INTERVAL), (4000, 120), (50_000, LONGEST_ROUND)])
def test_jobs_that_keep_changing_are_saved_in_turn_and_in_small_steps(jobs, seconds):
    unsaved = {number: Job(number, str(number), 0.0) for number in range(jobs)}
    checkpoints, saved, steps = Checkpoints(unsaved, 0.0), {}, []
    for tick in range(2 * int(INTERVAL + 3 * seconds)):
        step = oldest(unsaved, checkpoints.share(tick / 2, 0.5))
        steps.append(len(step))
        for job in step:
            unsaved[job.number] = unsaved.pop(job.number)
            saved.setdefault(job.number, []).append(tick / 2)
    assert len(saved) == jobs
    assert max(times[1] - times[0] for times in saved.values()) == pytest.approx(seconds, rel=0.03)
    assert max(steps) <= 1 + max(RATE / JOB_WEIGHT, jobs / LONGEST_ROUND) / 2


@pytest.mark.parametrize(("jobs", "age", "rounds"), [(3, 10, 29), (3, YOUNG, 0), (4000, 10, 0)])
def test_young_jobs_are_saved_sooner_where_that_costs_little(jobs, age, rounds):
    series = Series(1, 0.0, 20.0, bytearray())
    checkpoints = Checkpoints({n: Job(n, str(n), age, series=series) for n in range(jobs)}, 0.0)
    assert sum(checkpoints.share(tick / 2, 0.5) > 0 for tick in range(int(2 * INTERVAL))) == rounds
