"""Stopping an import and going on, against a daemon that a test can silence."""

import os
import pwd
import time

import pytest

from drmon.importing import transfer
from drmon.importing.checkpoint import Checkpoint, Done
from drmon.importing.progress import Meter
from drmon.importing.transfer import Source, Transfer
from drmon_agents.delivery.history import HistoryError, HistorySender
from drmon_agents.scheduler.books import LAG, BooksError, Slice
from drmon_agents.scheduler.sanitising import sanitised
from drmon_bus.config.settings import SchedulerSettings
from tests.harness.past import ScriptedDaemon, past_job
from tests.harness.users import need_root


class Books:
    """The job N ended at 100 N + 50. Each is a slice, newest first."""

    def __init__(self):
        self.asked, self.fail_at, self.owner = [], None, "alice"

    async def slices(self, since, until):
        self.asked.append((since, until))
        for number in reversed(range(10)):
            if number == self.fail_at:
                raise BooksError("sacct failed")
            if since <= (finish := number * 100 + 50) <= until:
                job = past_job(number, finish, job_owner=self.owner)
                yield Slice([job], (number * 100, until), 0.5)


class Scene:
    def __init__(self, site, daemon):
        self.site, self.daemon, self.books = site, daemon, Books()
        self.checkpoint = Checkpoint(site.folder / "state", "options")

    async def run(self, *, saved, until=1000, partial=False):
        self.daemon.batches.clear()
        settings = SchedulerSettings(broker=(self.site.broker_url,))
        source = Source(books=self.books, span=(0, until), saved=saved, partial=partial)
        sender = HistorySender(settings, "head", sanitised, 30)
        await (run := Transfer(source, sender, self.checkpoint, Meter())).run()
        return run.summary()

    async def stop_after_three(self, *, saved):
        """The daemon confirms the jobs 9, 8 and 7, and then no more."""
        usual = self.daemon.answer
        self.daemon.answer = lambda batch: {} if len(self.daemon.jobs) <= 3 else None
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(transfer, "PATIENCE", 0.7)
            with pytest.raises(HistoryError):
                await self.run(saved=saved)
        assert self.daemon.claims == []
        self.daemon.answer = usual

    def sent(self):
        return "".join(job.job_id for job in self.daemon.jobs)


@pytest.fixture
async def scene(site):
    site.start_broker()
    async with ScriptedDaemon(site).running() as daemon:
        yield Scene(site, daemon)


@pytest.mark.parametrize("saved", [True, False])
async def test_a_stopped_import_goes_on_with_what_was_not_confirmed(scene, saved):
    await scene.stop_after_three(saved=saved)
    await scene.run(saved=saved)
    assert (scene.sent(), scene.daemon.claims) == ("6543210", [(0, 1000)])
    assert scene.books.asked[-1] == (0, 1000 if saved else 700)
    assert os.listdir(scene.checkpoint.path.parent) == []


@pytest.mark.parametrize("change", ["store", "file", "damage"])
async def test_progress_counts_only_for_the_same_store_and_jobs(scene, change):
    await scene.stop_after_three(saved=True)
    if change == "store":
        scene.daemon.store_id = "restored"
    elif change == "file":
        scene.books.owner = "bob"
    else:
        scene.checkpoint.path.write_bytes(scene.checkpoint.path.read_bytes()[:30])
    await scene.run(saved=True)
    assert scene.sent() == "9876543210"


async def test_books_that_fail_midway_keep_their_jobs_and_claim_nothing(scene):
    scene.books.fail_at = 2
    with pytest.raises(BooksError):
        await scene.run(saved=False)
    assert (scene.sent(), scene.daemon.claims) == ("9876543", [])
    assert scene.checkpoint.load("first").covered == [(300, 1000)]


async def test_an_invalid_job_is_met_again_by_the_next_run(scene):
    scene.daemon.answer = lambda batch: {"invalid": ["no"] * (scene.sent()[-1:] == "3")}
    for _ in range(2):
        assert (await scene.run(saved=True))[-1] == "No time is counted as complete."
        assert "3" in scene.sent() and scene.daemon.claims == []


async def test_the_schedulers_last_moments_are_not_claimed(scene):
    await scene.run(saved=False, until=time.time())
    assert scene.daemon.claims[0][1] < time.time() - LAG


async def test_a_state_directory_that_cannot_be_used_costs_only_the_progress(scene, capsys):
    scene.checkpoint.path.parent.touch()
    await scene.run(saved=True)
    assert scene.daemon.claims == [(0, 1000)]
    assert capsys.readouterr().err.count("Cannot keep the progress") == 1


def test_root_leaves_nothing_that_the_agent_cannot_use(tmp_path):
    need_root()
    agent = pwd.getpwnam("nobody")
    os.chown(tmp_path, agent.pw_uid, agent.pw_gid)
    checkpoint, umask = Checkpoint(tmp_path / "drmon/scheduler", "options"), os.umask(0o077)
    try:
        checkpoint.save(Done("first"))
    finally:
        os.umask(umask)
    assert [path.owner() for path in tmp_path.rglob("*")] == ["nobody"] * 3
    assert (tmp_path / "drmon").stat().st_mode & 0o777 == 0o755
