import asyncio
import contextlib
import logging
import time

import pytest

from drmon_agents.scheduler import backfill
from drmon_agents.scheduler.backfill import Backfill
from drmon_agents.scheduler.books import BooksError, Slice, without
from drmon_bus.config.settings import SchedulerSettings
from tests.harness.mqtt import until
from tests.harness.past import ScriptedDaemon, past_job

OLD, NEW = (1000.0, 2000.0), (5000.0, 6000.0)


class Books:
    """Two slices for each time, each with one job and half of the time."""

    def __init__(self):
        self.asked, self.began, self.ended = [], [], []
        self.error, self.delay, self.reach = None, 0, 0
        self.damaged = False

    async def slices(self, since, until):
        self.asked.append((since, until))
        if self.error:
            raise self.error
        for start in ((since + until) / 2, since):
            self.began.append(time.monotonic())
            await asyncio.sleep(self.delay)
            self.ended.append(time.monotonic())
            yield Slice([past_job(len(self.began))], (max(start, self.reach), until), 0.5)
        if self.damaged:
            yield Slice([], None, 1)
            raise BooksError("line 7 is cut short")


class Scene:
    def __init__(self, site, daemon):
        self.daemon, self.books, self.may_run = daemon, Books(), True
        settings = SchedulerSettings(broker=(site.broker_url,))
        self.backfill = Backfill(settings, "head", lambda _: self.books, lambda: self.may_run)
        daemon.answer = self._answer

    def _answer(self, batch):
        self.daemon.wanted = without(self.daemon.wanted, filter(None, [batch.covered]))
        return {"added": len(batch.jobs)}

    @contextlib.asynccontextmanager
    async def running(self, *wanted):
        self.daemon.wanted = list(wanted)
        task = asyncio.create_task(self.backfill.run())
        yield
        assert not task.done()
        task.cancel()
        await asyncio.wait([task])

    async def more_questions(self):
        seen = len(self.daemon.batches)
        await until(lambda: len(self.daemon.batches) > seen + 12)


@pytest.fixture
async def scene(site, monkeypatch, caplog):
    caplog.set_level(logging.INFO, backfill.__name__)
    for name in ("ASK_INTERVAL", "TURN_INTERVAL", "FIRST_RETRY"):
        monkeypatch.setattr(backfill, name, 0.02)
    site.start_broker()
    async with ScriptedDaemon(site).running() as daemon:
        yield Scene(site, daemon)


async def test_gaps_are_filled_newest_first_with_rests(scene, caplog):
    scene.books.delay = 0.05
    async with scene.running(NEW, OLD):
        await until(lambda: caplog.text.count("filled in") == 2)
    assert (scene.books.asked, scene.daemon.wanted) == ([NEW, OLD], [])
    assert caplog.text.count("filling in") == caplog.text.count("2 added") == 2
    rests = zip(scene.books.ended, scene.books.began[1:], strict=False)
    assert min(began - ended for ended, began in rests) >= 0.14


async def test_the_next_slice_waits_for_live_work(scene):
    answer = scene.daemon.answer

    def get_busy(batch):
        scene.may_run = scene.may_run and not batch.jobs
        return answer(batch)

    scene.daemon.answer = get_busy
    async with scene.running(OLD):
        await until(lambda: scene.daemon.claims)
        await asyncio.sleep(0.3)
        assert len(scene.books.began) == 1
        scene.may_run = True
        await until(lambda: not scene.daemon.wanted)


async def test_the_last_moments_are_read_at_once_but_claimed_only_later(scene, monkeypatch):
    monkeypatch.setattr(backfill, "LAG", 2)
    now = time.time()
    async with scene.running((now - 100, now)):
        await until(lambda: not scene.daemon.wanted)
    assert time.time() > now + 2
    assert scene.books.asked[0] == (now - 100, now)
    assert len(scene.books.asked) == 2 and scene.books.asked[1][0] >= now - 2


async def test_a_time_beyond_the_books_is_read_once_for_each_store(scene, caplog):
    scene.books.reach = 1800
    async with scene.running(OLD):
        await until(lambda: "may lack jobs" in caplog.text)
        await scene.more_questions()
        assert (scene.books.asked, scene.daemon.wanted) == ([OLD], [(1000, 1800)])
        assert len(caplog.records) == 3
        scene.daemon.store_id = "second"
        await until(lambda: scene.books.asked == [OLD, (1000, 1800)])


async def test_an_invalid_job_keeps_only_its_own_gap(scene, caplog):
    answer = scene.daemon.answer
    scene.daemon.answer = lambda batch: (
        {"invalid": ["job 1: no"]} if batch.jobs and len(scene.books.began) == 1 else answer(batch)
    )
    async with scene.running(NEW, OLD):
        await until(lambda: scene.daemon.wanted == [NEW])
        await scene.more_questions()
    assert scene.books.asked == [NEW, OLD]
    assert caplog.text.count("job 1: no") == 1


@pytest.mark.parametrize("error", [BooksError("sacct failed"), KeyError("a bug")])
async def test_failing_books_are_logged_once_and_tried_ever_more_rarely(scene, caplog, error):
    scene.books.error, began = error, time.monotonic()
    async with scene.running(OLD):
        await until(lambda: len(scene.books.asked) >= 6)
        assert time.monotonic() - began > 0.02 * (1 + 2 + 4 + 8 + 16)
        assert [record.levelname for record in caplog.records] == ["INFO", "WARNING"]
        scene.books.error = None
        await until(lambda: not scene.daemon.wanted)


async def test_books_with_a_damaged_line_are_not_read_again(scene, caplog):
    scene.books.damaged, scene.books.reach = True, 1800
    async with scene.running(OLD):
        await until(lambda: "line 7" in caplog.text)
        await scene.more_questions()
    assert scene.books.asked == [OLD]


async def test_a_slice_that_the_daemon_never_confirms_is_not_tried_at_each_wake(
    scene, caplog, monkeypatch
):
    monkeypatch.setattr(backfill, "PATIENCE", 1)
    monkeypatch.setattr(backfill, "FIRST_RETRY", 60)
    scene.daemon.answer = lambda batch: None if batch.jobs else {}
    async with scene.running(OLD):
        await until(lambda: "cannot fill in" in caplog.text)
        scene.backfill.wake()
        await asyncio.sleep(0.5)
    assert scene.books.asked == [OLD]


async def test_a_daemon_that_never_answers_is_logged_once(scene, caplog, monkeypatch):
    monkeypatch.setattr(backfill, "PATIENCE", 0.1)
    scene.daemon.answer = lambda batch: None
    async with scene.running(OLD):
        await scene.more_questions()
    assert (len(caplog.records), scene.books.asked) == (1, [])
