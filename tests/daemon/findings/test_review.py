"""The findings topic, with a real daemon and broker."""

import asyncio
import contextlib
import time
from types import SimpleNamespace

import pytest

from drmon_daemon.findings import review
from drmon_daemon.findings.past import Past
from drmon_daemon.findings.review import Reviewer
from drmon_schemas.activity import Pressure
from tests.harness.contract import validate_traffic
from tests.harness.daemon.stage import Stage
from tests.harness.daemon.topics import PREFIX, retained
from tests.harness.processes import drmon
from tests.harness.reports import ended, running, task
from tests.harness.senders import Host, Scheduler
from tests.harness.site import Site
from tests.harness.waiting import wait_for

TOPIC = "jobs/alice/1/findings"


@pytest.fixture
def site(tmp_path):
    with contextlib.closing(Site(tmp_path)) as site:
        yield site


def test_a_finding_appears_outlasts_a_crash_clears_and_goes_with_its_job(site, tmp_path):
    (tmp_path / "findings.toml").write_text('[advice]\nIO_WAIT = "Use /scratch."')
    flags = "--findings-file", tmp_path / "findings.toml"
    broker, daemon = site.start_broker(), site.start_daemon(*flags)
    scheduler, host, start = Scheduler(site), Host(site), time.time() - 1000
    subscriber = site.subscribe(PREFIX + TOPIC)

    def sample(cpu, blocked):
        host.sample(
            task(start=start, cpu=cpu, floors=(), pressure=Pressure(cpu=0, io=blocked, memory=0))
        )

    def last_event(cpu, blocked):
        sample(cpu, blocked)
        return (subscriber.messages() or [None])[-1]

    scheduler.send(running(at=start, submission_time=start))
    event = wait_for(lambda: last_event(100, 800))
    assert (event["appeared"], event["cleared"], event["jobOwner"]) == (["IO_WAIT"], [], "alice")
    assert event["findings"][0]["siteAdvice"] == "Use /scratch."
    (state,) = retained(site, "jobs/alice/1/state").values()
    assert (state["event"], state["job"]["findingKinds"]) == ("ATTRIBUTE_CHANGE", ["IO_WAIT"])
    assert "io wait" in drmon("jobs", "--url", site.url).stdout
    assert site.get("jobs/1/findings")["findings"][0]["kind"] == "IO_WAIT"

    daemon.kill()
    broker.kill()
    site.start_broker()
    site.start_daemon(*flags)
    subscriber = site.subscribe(PREFIX + TOPIC)
    assert wait_for(subscriber.messages)[0] == event
    scheduler.send()
    wait_for(lambda: last_event(900, 800)["cleared"] == ["IO_WAIT"])
    assert subscriber.messages()[-1]["findings"] == []

    scheduler.send(ended(start=start, finish=time.time(), submitted=start))
    wait_for(lambda: subscriber.messages()[-1] is None)
    assert retained(site, TOPIC) == {}
    assert validate_traffic(subscriber.raw()) == {"FindingsEvent"}


def reviews(stage):
    """Gives a function that plays some seconds, and returns the events of a review after them."""

    async def no_past(job, now):
        return Past()

    reviewer = Reviewer(SimpleNamespace(cluster=stage.cluster), SimpleNamespace(of=no_past))

    async def reviewed(seconds):
        stage.play(seconds)
        await reviewer.review(stage.cluster.newest("1"), stage.bench.now)
        events = [change.event for change in stage.cluster.take_changes().findings]
        return [(event.appeared, event.cleared) for event in events]

    return reviewed


async def test_the_death_of_a_jobs_ranks_clears_nothing_while_its_end_is_awaited():
    stage = Stage()
    reviewed = reviews(stage)
    stage.job(on={"node1": 2})
    ranks = stage.ranks("node1", "node1")
    ranks[1].cpus = 0
    assert await reviewed(600) == [(["RANK_STOPPED"], [])]
    stage.finish(*ranks, terminating_signal="SIGKILL")
    assert await reviewed(10) == await reviewed(10) == []
    assert "RANK_STOPPED" in (await reviewed(10) or await reviewed(10))[0][1]


async def test_a_job_whose_steps_keep_failing_gets_its_event():
    stage = Stage()
    reviewed, events = reviews(stage), []
    stage.job()
    for step in range(6):
        ranks = stage.ranks("node1", step=str(step))
        events += await reviewed(10)
        stage.finish(*ranks, exit_status=1)
    assert events == [(["STEP_FAILED"], [])]


async def test_while_the_intake_is_behind_only_jobs_at_risk_are_reviewed(monkeypatch):
    stage, reviewed = Stage(), []
    stage.job("1"), stage.job("2")
    stage.play(20).cluster.at_risk[stage.cluster.newest("2").number] = None
    reviewer = Reviewer(SimpleNamespace(cluster=stage.cluster), None)

    async def note(job, now):
        reviewed.append(job.job_id)

    def is_behind():
        reviewed.append("round")
        if reviewed.count("round") > 3:
            raise asyncio.CancelledError
        return reviewed.count("round") < 3

    monkeypatch.setattr(review, "ROUND", 0)
    monkeypatch.setattr(review, "SLICE", 60)
    monkeypatch.setattr(reviewer, "review", note)
    with pytest.raises(asyncio.CancelledError):
        await reviewer.run(lambda: True, is_behind)
    assert reviewed == ["2", "round", "round", "round", "1", "2", "round"]
