"""Damaged settings and messages give a result or the one expected error."""

import contextlib
from pathlib import Path

import pytest

from drmon_bus.config.loading import load
from drmon_bus.config.settings import SECTIONS
from drmon_bus.errors import FatalError
from drmon_daemon.metrics.exposition import Exposition
from drmon_daemon.metrics.scrape import Health
from drmon_schemas.codec import InvalidMessageError, check_report, decode, decode_sample, encode
from drmon_schemas.delivery import Sample
from drmon_schemas.jobs import JobInfo
from tests.harness.daemon.bench import Bench, host
from tests.harness.mutation import mutants
from tests.harness.reports import T0, ended, running, task, waiting


def test_settings(tmp_path):
    example = (Path(__file__).parents[2] / "systemd/drmon.toml").read_text()
    settings = "".join(line for line in example.splitlines(True) if not line.startswith("#"))
    outcomes = set()
    for mutant in mutants(settings, 300, seed=1):
        (tmp_path / "drmon.toml").write_text(mutant)
        for kind in SECTIONS.values():
            try:
                outcomes.add(type(load(kind, {}, str(tmp_path / "drmon.toml"))))
            except FatalError as error:
                outcomes.add("refused by name" if "drmon.toml" in str(error) else error)
    assert outcomes == {"refused by name", *SECTIONS.values()}


def test_the_quick_reader_of_samples_agrees_with_the_usual_one():
    def outcome(read, *args):
        with contextlib.suppress(InvalidMessageError):
            return read(*args)

    tasks, valid = [task(memory=5, cpu=2)], 0
    sample = Sample(stream="s", sequence=1, time=T0, interval=10, tasks=tasks, loads={"a": 1.5})
    for text in mutants(encode(sample).decode(), 2000, seed=1):
        quick = outcome(decode_sample, text.encode())
        # The quick one does not look at the numbers in a field that it does not know.
        finite = text.replace(":1e999", ":1") if quick else text
        assert quick == outcome(decode, finite.encode(), Sample), text
        valid += quick is not None
    assert 100 < valid < 1900


def test_nesting_is_limited_in_a_field_that_no_reader_knows():
    def nested(depth):
        form = b'{"stream": "s", "sequence": 1, "time": 1, "interval": 1, "later": %b}'
        return form % (b"[" * depth + b"]" * depth)

    assert decode_sample(nested(500)) == decode(nested(500), Sample)
    with pytest.raises(InvalidMessageError):
        decode(nested(1100), Sample)
    with pytest.raises(InvalidMessageError):
        decode_sample(nested(1_000_000))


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
    jobs = [job for job_id in bench.cluster.by_id if (job := bench.job(job_id))]
    assert len(jobs) > 1
    for job in jobs:
        assert decode(encode(job), JobInfo) == job
    parts = await Exposition(bench.cluster, 1000).render(Health(0, True, 0, {}, {}), bench.now)
    assert b"drmon_jobs{" in b"".join(parts)
