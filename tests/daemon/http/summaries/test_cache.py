"""The cache of summaries, on a clock that moves only as the work runs."""

import asyncio

import pytest

from drmon_daemon.http.summaries import cache
from drmon_daemon.http.summaries.cache import IN_USE, MAX_ANSWERS, SHARE, SLICE, SummaryCache


@pytest.fixture(autouse=True)
def _rests_take_no_real_time(monkeypatch):
    monkeypatch.setattr(cache, "REST", 0)


class Bench:
    def __init__(self):
        self.now, self.runs = 0.0, 0
        self.pool = SummaryCache(asyncio.Lock(), lambda: self.now)

    def get(self, key, cost=1.0):
        def work():
            self.runs += 1
            number = self.runs
            for _ in range(round(cost * 1000)):
                self.now += 0.001
                yield
            return number

        return self.pool.get(key, work)


async def test_callers_share_an_answer_until_its_cost_is_paid_off():
    bench = Bench()
    assert await asyncio.gather(*(bench.get("a") for _ in range(50))) == [1] * 50
    bench.now += 0.9 / SHARE
    assert await bench.get("a") == 1
    bench.now += 0.2 / SHARE
    assert await bench.get("a") == 2


async def test_many_different_questions_keep_to_the_pools_share():
    bench = Bench()
    while bench.now < 2000:
        await asyncio.gather(*(bench.get(key, 0.1) for key in range(30)))
        bench.now += 2
    assert 0.8 * SHARE < (bench.runs - 30) * 0.1 / bench.now <= SHARE


async def test_other_tasks_run_between_any_two_slices():
    bench, gaps = Bench(), []
    working = asyncio.gather(*(bench.get(key, 0.1) for key in range(5)))
    while not working.done():
        before = bench.now
        await asyncio.sleep(0)
        gaps.append(bench.now - before)
    assert sum(gaps) == pytest.approx(0.5) and max(gaps) < 1.2 * SLICE


async def test_a_caller_that_leaves_spoils_nothing_for_the_rest():
    bench = Bench()
    leaver, stayer = (asyncio.create_task(bench.get("a")) for _ in range(2))
    await asyncio.sleep(0)
    leaver.cancel()
    assert await stayer == 1


async def test_answers_are_forgotten_when_unused_or_too_many():
    bench = Bench()
    await bench.get("a", 10)
    bench.now += IN_USE
    await bench.get("b", 0)
    assert await bench.get("a", 10) == 3
    for key in range(MAX_ANSWERS):
        await bench.get(key, 0)
    assert await bench.get("a", 0) == 4 + MAX_ANSWERS
