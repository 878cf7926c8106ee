"""Compressing and pruning change no answer, and give the space back."""

import contextlib
import random
import time
from collections import Counter

from drmon_daemon.storage import blocks, bodies, events
from drmon_daemon.storage.persistence import load_job
from tests.harness.daemon.past import past, past_end
from tests.harness.daemon.reporting import DEFAULTS
from tests.harness.daemon.runner import Runner
from tests.harness.reports import T0


def count(stored, table):
    return stored.store.connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def compact(stored):
    while stored.store.compact(time.time() + bodies.SETTLING_TIME):
        pass


def test_answers_are_the_same_once_everything_is_packed(stored, monkeypatch):
    def answers():
        with contextlib.closing(stored.store.reader()) as reader:
            jobs = sorted(map(load_job, reader.recent_jobs(0)), key=lambda job: job.number)
            log = [reader.events(after, 7) for after in range(stored.cluster.sequence + 1)]
        return jobs, log, stored.listed(), stored.report(35, 905, by="name,machine")

    dice = random.Random(1)
    for number in range(25):
        job = Runner(stored, str(number), job_name=dice.choice("ab"), **DEFAULTS)
        job.work(10 * dice.randint(0, 9), dice.random()).work(10, dice.random())
        if number % 8:
            job.end()
    stored.wait(1)
    before = answers()
    for module in bodies, events:
        monkeypatch.setattr(module, "BUNDLE_BYTES", 15_000)
    monkeypatch.setattr(blocks, "MOST_LOOSE", 0)
    compact(stored)
    assert count(stored, "bundles") > 1 < count(stored, "event_bundles")
    assert count(stored, "loose_rows") == 0 and answers() == before
    assert before[3].suggestions


def test_events_are_pruned_from_the_oldest_on_but_only_once_published(stored, monkeypatch):
    monkeypatch.setattr(events, "BUNDLE_BYTES", 10_000)
    for number in range(20):
        Runner(stored, str(number)).work(10).end()
    stored.wait(1)
    compact(stored)
    last = stored.cluster.sequence
    for before, published in (T0 + 100, last), (T0 + 999, 30), (T0 + 999, last):
        while stored.store.prune_events(before, published, 5):
            pass
        left = events.read(stored.store.connection, 0, 999)
        assert [row.sequence for row in left] == list(range(last - len(left) + 1, last + 1))
        assert sum(row.time < before and row.sequence <= published for row in left) < 4
        assert len(left) >= last - published
    assert not left


def test_pruning_costs_what_it_removes_and_gives_the_space_back(stored):
    def steps_to_prune(before):
        steps = Counter()
        store.connection.set_progress_handler(lambda: steps.update("."), 10)
        store.prune_history(before, 200)
        store.connection.set_progress_handler(None, 0)
        return steps["."]

    store, dice = stored.store, random.Random(1)
    for first in range(0, 5000, 500):
        ends = (
            past_end(str(n), n * 100.0, submitted=None, job={"job_name": dice.randbytes(600).hex()})
            for n in range(first, first + 500)
        )
        stored.add_past(*map(past, ends))
    compact(stored)
    store.truncate_log()
    size = store.path.stat().st_size
    assert steps_to_prune(0) < 30 and steps_to_prune(1050) < 300
    assert len(stored.listed()) == 4990
    while store.prune_history(T0, 200) | store.compact(0) | store.release_pages():
        pass
    assert store.path.stat().st_size < size / 3
    tables = ("jobs", "bundles", "bundle_uses", "loose_rows", "columns", "blocks")
    assert [count(stored, table) for table in tables] == [0] * len(tables)
