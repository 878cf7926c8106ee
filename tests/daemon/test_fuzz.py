"""Any damaged message that the codec accepts can be folded, and shown in the API and metrics."""

import contextlib
import math
import random

import pytest

from drmon_daemon.metrics.exposition import Exposition
from drmon_daemon.metrics.scrape import Health
from drmon_daemon.report.records import records
from drmon_daemon.state.imports.batch import InvalidJobError
from drmon_daemon.storage.selection import JobFilter
from drmon_schemas.codec import InvalidMessageError, check_report, decode, decode_sample, encode
from drmon_schemas.consumption import UsageReport
from drmon_schemas.delivery import Sample
from drmon_schemas.history import JobRecord
from drmon_schemas.jobs import JobInfo
from drmon_schemas.reports import JobGone, TasksCancelled
from tests.harness.daemon.bench import Bench, host
from tests.harness.daemon.past import past, past_end
from tests.harness.mutation import ROUNDS, mutants
from tests.harness.reports import T0, ended, line, report, running, task, waiting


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


def odd_record(dice, job_id):
    """Any of the records of an import, with times and facts that need not fit together."""

    def time():
        return dice.choice([None, 0.0, 2e11, *(T0 + n * 50 for n in range(-8, 4))])

    array = {"array_job_id": dice.choice("17"), "array_task_id": dice.choice([None, 0, 1, 2**40])}
    job = dice.choice([{}, {}, array]) | {"job_owner": dice.choice(["alice", "alice", None])}
    kind = dice.random()
    if kind < 0.1:
        numbers = dice.choice(["", "1-3", "5-2"])
        return TasksCancelled(array_job_id=job_id, task_ids=numbers, finish_time=time())
    if kind < 0.25:
        rest = {"array_job_id": job_id, "array_remainder": True, "task_count": dice.choice([0, 3])}
        said = report(job_id, submission_time=time(), **dice.choice([job, rest]))
        return JobGone(
            job_id=job_id, cause=dice.choice([None, "CANCELLED"]), finish_time=time(), job=said
        )
    if kind < 0.35:
        return line(job_id, "1.node2", "node2", time(), time())
    on = dice.choice([{}, {"node1": 1}, {"node1": None, "node2": 0}, {"node1": 2**31, "n": 1}])
    end = past_end(job_id, T0, on=on, job=job | {"slots": dice.choice([None, 0, 1, 2**31])})
    end.start_time, end.finish_time, end.job.submission_time = time(), time(), time()
    end.dispatch_time, end.cpu_time = (
        dice.choice([None, end.start_time]),
        dice.choice([None, 0, 1e15]),
    )
    end.end.final, end.end.cause = dice.random() < 0.6, dice.choice([None, None, "START_FAILED"])
    return end


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(ROUNDS // 25))
def test_any_past_job_is_refused_or_can_be_stored_and_shown(stored, seed):
    dice = random.Random(seed)
    for _ in range(60):
        job_id = dice.choice("1277")
        if dice.random() < 0.2:
            stored.tell(dice.choice([running, waiting, ended])(job_id))
        with contextlib.suppress(InvalidJobError):
            stored.add_past(past(*(odd_record(dice, job_id) for _ in range(dice.randint(1, 3)))))
        stored.wait(dice.choice([1, 700]))
    assert decode(encode(stored.listed()), list[JobInfo])
    for by in ("machine", "day,owner"):
        assert decode(encode(stored.report(-86400, by=by)), UsageReport).items
    with contextlib.closing(stored.store.reader()) as reader:
        found, _ = records(reader, JobFilter(), (0, math.inf), 0, 0, str)
    assert decode(encode(found), list[JobRecord])
