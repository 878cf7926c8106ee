import asyncio

import pytest

from drmon_agents.delivery import history
from drmon_agents.delivery.history import HistoryError, HistorySender, StoreChangedError
from drmon_agents.scheduler.sanitising import sanitised
from drmon_bus.config.settings import SchedulerSettings
from tests.harness.mqtt import until
from tests.harness.past import ScriptedDaemon, past_job

SPAN = 1.0, 2.0


def new_sender(site, patience=30):
    return HistorySender(SchedulerSettings(broker=(site.broker_url,)), "head", sanitised, patience)


@pytest.fixture
async def daemon(site, monkeypatch):
    monkeypatch.setattr(history, "FIRST_RESEND", 0.3)
    site.start_broker()
    async with ScriptedDaemon(site).running() as running:
        yield running


@pytest.fixture
async def sender(site, daemon):
    async with new_sender(site).open() as opened:
        await opened.wanted()
        yield opened


async def test_batches_keep_within_both_limits(daemon, sender):
    jobs = [past_job(n) for n in range(1200)] + [past_job(n, ranks=40) for n in range(1200, 1500)]
    await sender.send(jobs)
    await sender.flush()
    assert {job.job_id: job for job in daemon.jobs} == {job.job_id: job for job in jobs}
    assert max(len(batch.jobs) for batch in daemon.batches) == 500
    assert 800_000 < max(daemon.sizes) < 901_000
    assert sender.tally.added == 1500


async def test_a_huge_job_comes_in_pieces_that_each_have_its_end(daemon, sender):
    job = past_job(1, ranks=12_000)
    await sender.send([job])
    await sender.flush()
    assert max(daemon.sizes) < 901_000
    assert {piece.records[-1] == job.records[-1] for piece in daemon.jobs} == {True}
    assert len({part.task_id for piece in daemon.jobs for part in piece.records}) == 12_001
    assert sender.tally.added == 1


async def test_an_impossible_value_costs_only_its_field(daemon, sender):
    await sender.send([past_job(1, planned_memory=-5, job_name="kept")])
    await sender.flush()
    job = daemon.jobs[0].records[0].job
    assert (job.planned_memory, job.job_name) == (None, "kept")


async def test_four_batches_are_in_flight_and_are_resent_until_confirmed(daemon, sender):
    confirm, daemon.answer = daemon.answer, lambda batch: None
    daemon.batches.clear()
    sending = asyncio.create_task(sender.send(past_job(n) for n in range(3000)))
    await until(lambda: len(daemon.batches) >= 8)
    assert len({batch.request for batch in daemon.batches}) == 4
    daemon.answer = confirm
    await sending
    await sender.flush()
    assert sender.tally.added == 3000


async def test_a_time_is_claimed_only_after_its_jobs_are_confirmed(daemon, sender):
    def lose_the_first(batch):
        earlier = [each for each in daemon.batches if each.request == batch.request]
        return None if batch.jobs and len(earlier) == 1 else {}

    daemon.answer = lose_the_first
    await sender.send([past_job(1)])
    assert await sender.cover(SPAN)
    kinds = [batch.covered or "job" for batch in daemon.batches if batch.covered or batch.jobs]
    assert kinds[:2] == ["job", "job"] and kinds[-1] == SPAN


@pytest.mark.parametrize("name", ["dropped by the daemon", "not Unicode: \udcff"])
async def test_no_time_is_claimed_after_an_invalid_job(daemon, sender, name):
    daemon.answer = lambda batch: {"invalid": ["job 1: no"] * len(batch.jobs)}
    await sender.send([past_job(1, job_name=name)])
    assert not await sender.cover(SPAN)
    assert (daemon.claims, sender.tally.invalid) == ([], 1)


async def test_a_claim_that_got_no_receipt_is_not_repeated_to_another_store(daemon, sender):
    def die_at_the_claim(batch):
        if not batch.covered:
            return {}
        daemon.store_id = "restored"
        return None

    daemon.answer = die_at_the_claim
    with pytest.raises(StoreChangedError):
        await sender.cover(SPAN)
    assert daemon.claims == [SPAN]


async def test_two_senders_of_one_name_take_only_their_own_receipts(site, daemon, sender):
    async with new_sender(site).open() as other:
        await asyncio.gather(other.send([past_job(1)]), sender.send([past_job(2), past_job(3)]))
        await asyncio.gather(other.flush(), sender.flush())
    assert (other.tally.added, sender.tally.added) == (1, 2)


async def test_silence_names_its_cause(site):
    async def cause():
        with pytest.raises(HistoryError) as error:
            async with new_sender(site, patience=1).open() as sender:
                await sender.wanted()
        return str(error.value)

    assert "the broker cannot be reached" in await cause()
    site.start_broker()
    assert "no daemon of the cluster 'default'" in await cause()
    site.publish("drmon/v1/default/daemon/status", b'{"online": true}', "--retain")
    assert "scheduler agent's login" in await cause()
