"""The short way for samples, and the tallies that it keeps, give what the long way gives."""

import random

import msgspec
import pytest
from msgspec.structs import replace

from drmon_daemon.http.summaries import sort_keys
from drmon_daemon.state import fold
from drmon_daemon.state.cluster import Changes
from drmon_daemon.state.figures.series import job_series
from drmon_daemon.state.views.job import job_info
from drmon_daemon.storage.persistence import commit_of, load_job
from drmon_schemas.enums import JobState, Scope
from drmon_schemas.reports import JobGone
from drmon_schemas.topics import Topics
from tests.harness.daemon.bench import Bench, host
from tests.harness.reports import ended, line, running, task, task_ended, waiting

PLACES = {"master": "node1", "0.0": "node1", "0.1": "node2", "1.0": "node2"}


def saved_runs(cluster, job, now):
    commit = commit_of(cluster, Changes(jobs={job.number: job}), Topics("default"), now)
    runs = load_job(commit.jobs[0].body).task_records
    return {key: replace(run, usage=replace(run.usage, attempt=1)) for key, run in runs.items()}


READERS = [
    *(job_info, job_info, saved_runs, sort_keys.cpu_time, sort_keys.memory),
    lambda cluster, job, now: job_series(cluster, job).memory,
    *[lambda cluster, job, now: None] * 4,
]


def play(seed, keep_tallies):
    """What a job shows after each of many steps. Figures are whole, so that sums are exact."""
    dice, bench = random.Random(seed), Bench()
    on, dispatched = {"node1": 2, "node2": 2}, bench.now
    bench.send(running(at=dispatched, on=on, planned_memory=999))
    used = dict.fromkeys(PLACES, 0)

    def usage(name):
        used[name] += dice.randint(0, 10)
        given = {"cpu": float(used[name]), "memory": dice.randint(0, 50), "processes": 1}
        given |= {"peak_memory": 50 + used[name], "read_bytes": used[name], "swap": 7}
        given |= {"virtual_memory": dice.randint(0, 99), "cpu_affinity": "0"}
        given |= {"job_peak_memory": 90 + used[name], "job_peak_ceiling": 2**21 * used[name] // 20}
        if dice.random() < 0.05:
            odd = dice.choice([*given, "written_bytes", "oom_kills", "throttled_time"])
            given[odd] = None if odd == "cpu_affinity" else dice.choice([None, 0, 1000])
        return task("1", name, PLACES[name], dispatched + 1, **given)

    for _ in range(60):
        bench.wait(dice.choice([5] * 30 + [40]))
        name, chance = dice.choice(list(PLACES)), dice.random()
        times = {"start": dispatched + 1, "finish": bench.now, "cpu": used[name] + 3.0}
        if chance < 0.92:
            tasks = [usage(other) for other in PLACES if PLACES[other] == PLACES[name]]
            bench.sample(*tasks, idle=["1"] * (chance < 0.01))
        elif chance < 0.93:
            bench.send(task_ended("1", name, PLACES[name], **times), sender=host(PLACES[name]))
        elif chance < 0.95:
            scope = dice.choice([{"task_id": name}, {"task_id": "0", "scope": Scope.STEP}])
            bench.send(line("1", on=PLACES[name], **scope, **times))
        elif chance < 0.97:
            bench.send(running(at=dispatched, on=on, state=JobState.SUSPENDED))
        elif chance < 0.99:
            bench.send(ended(final=False, **times), waiting())
            dispatched, used = bench.now, dict.fromkeys(PLACES, 0)
            bench.send(running(at=dispatched, on=on))
        else:
            bench.send(dice.choice([ended(**times), JobGone(job_id="1")]))
        if not keep_tallies:
            bench.cluster.steady.clear()
        # Each reader must bring the runs up to date by itself, after however many samples.
        shown = dice.choice(READERS)(bench.cluster, bench.cluster.newest("1"), bench.now)
        yield msgspec.to_builtins(shown), [h.cpu_seconds for h in bench.cluster.hosts.values()]
        if not keep_tallies:
            bench.cluster.steady.clear()


@pytest.fixture
def shortcuts(monkeypatch):
    taken, original = [], fold.note_routine

    def counting(cluster, host, tasks, now):
        rest = original(cluster, host, tasks, now)
        taken.append(not rest)
        return rest

    monkeypatch.setattr(fold, "note_routine", counting)
    return taken


def test_both_ways_agree(shortcuts):
    short = [list(play(seed, True)) for seed in range(40)]
    assert sum(shortcuts) > len(shortcuts) / 4
    shortcuts.clear()
    for seed, steps in enumerate(short):
        for number, pair in enumerate(zip(steps, play(seed, False), strict=True)):
            assert pair[0] == pair[1], (seed, number)
    assert not any(shortcuts)


def test_the_short_way_opens_though_nobody_reads_the_job(bench, shortcuts):
    bench.send(running(on={"node1": 1, "node2": 1}))
    for second in range(0, 50, 10):
        bench.wait(10)
        for name, on in (("master", "node1"), ("0.1", "node2")):
            bench.sample(task("1", name, on, cpu=float(second), memory=1, peak_memory=1))
    assert shortcuts[-4:] == [True] * 4
