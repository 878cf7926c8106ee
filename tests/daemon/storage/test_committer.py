"""Jobs that have left memory. These need a clock, so they run in this process."""

import asyncio
import time

import pytest

from drmon_bus.config.settings import DaemonSettings
from drmon_bus.mqtt.connection import Message
from drmon_bus.service.lifecycle import Lifecycle
from drmon_daemon.state.fold import Fold
from drmon_daemon.state.job_index import EVICT_AFTER
from drmon_daemon.state.views.job import job_info
from drmon_daemon.storage.committer import open_committer
from drmon_schemas.codec import encode
from drmon_schemas.delivery import Batch
from drmon_schemas.enums import Event, JobState
from tests.harness.daemon.publishing import intake_of
from tests.harness.reports import ended, running, task_ended, waiting


async def deliver(committer, sender, first, *records):
    """Run the intake until it has receipted this batch."""
    life = Lifecycle()
    intake = intake_of(committer, lambda *_: life.stop())
    batch = Batch(stream="s", first=first, time=time.time(), records=list(records))
    intake.receive(Message(f"drmon/v1/default/{sender}/records", encode(batch)))
    await asyncio.wait_for(intake.run(life), 30)


@pytest.fixture
async def committer(tmp_path):
    """Job 1 used 10 s of CPU time, ended, and is only in the store."""
    with open_committer(DaemonSettings(state_dir=str(tmp_path))) as committer:
        await deliver(committer, "schedulers/head", 1, running("1"), ended("1", cpu=10))
        Fold(committer.cluster).tick(time.time() + EVICT_AFTER + 1)
        assert not committer.cluster.jobs
        yield committer


async def test_a_late_record_recalls_its_job(committer):
    changes = []
    committer.watchers.append(changes.append)
    await deliver(committer, "hosts/node1", 1, task_ended("1", "1.node1", cpu=5))
    (job,) = committer.cluster.jobs.values()
    info = job_info(committer.cluster, job, time.time())
    assert (job.number, info.job_state, info.cpu_time) == (1, JobState.DONE, 15)
    assert [a.event.event for c in changes for a in c.announcements] == [Event.ATTRIBUTE_CHANGE]
    assert await committer.history.read(lambda r: r.cpu_totals()) == {("alice", "all.q"): 15}


async def test_a_record_that_is_sent_anew_adds_nothing(committer):
    await deliver(committer, "schedulers/head", 3, ended("1", cpu=10))
    assert (list(committer.cluster.jobs), committer.committed) == ([1], 2)
    assert committer.cluster.cpu_totals == {("alice", "all.q"): 10}


async def test_an_id_recalls_no_job_but_its_own(committer):
    await deliver(committer, "schedulers/head", 3, waiting("1\0a"))
    assert [job.job_id for job in committer.cluster.jobs.values()] == ["1\0a"]
