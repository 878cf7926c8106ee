"""Any damaged message that the codec accepts can be folded, and shown in the API and metrics."""

import contextlib

import pytest

from drmon_daemon.metrics.exposition import Exposition
from drmon_daemon.metrics.scrape import Health
from drmon_schemas.codec import InvalidMessageError, check_report, decode, decode_sample, encode
from drmon_schemas.delivery import Sample
from drmon_schemas.jobs import JobInfo
from tests.harness.daemon.bench import Bench, host
from tests.harness.mutation import mutants
from tests.harness.reports import T0, ended, running, task, waiting


@pytest.mark.parametrize("seed", range(3))
async def test_whatever_the_codec_lets_in_can_be_folded_and_shown(seed):
    bench = Bench()
    sample = Sample(stream="s", sequence=1, time=T0, interval=10, tasks=[task(memory=5)])
    messages = (waiting(), running(on={"node1": 4, "node2": 8}), sample, ended())
    streams = [mutants(encode(message).decode(), 150, seed) for message in messages]
    for texts in zip(*streams, strict=True):
        for message, text in zip(messages, texts, strict=True):
            with contextlib.suppress(InvalidMessageError):
                if message is sample:
                    bench.fold.sample(host("node1"), decode_sample(text.encode()), bench.now)
                else:
                    bench.send(check_report(decode(text.encode(), object)))
        bench.wait(1)
    jobs = [
        job
        for job_id in {each.job_id for each in bench.cluster.jobs.values()}
        if (job := bench.job(job_id))
    ]
    assert len(jobs) > 1
    for job in jobs:
        assert decode(encode(job), JobInfo) == job
    parts = await Exposition(bench.cluster, 1000).render(Health(0, True, 0, {}, {}), bench.now)
    assert b"drmon_jobs{" in b"".join(parts)
