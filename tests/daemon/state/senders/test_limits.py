"""The caps on the jobs and tasks that one host can put into the state."""

import time

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.fold import Fold
from drmon_daemon.state.senders import limits
from drmon_daemon.state.usage import task_records
from drmon_schemas.delivery import (
    Batch,
    Sample,
)
from drmon_schemas.topics import Kind, Sender
from tests.harness.reports import running, task, waiting


def sample(*tasks, sequence=1):
    return Sample(stream="s", sequence=sequence, time=time.time(), interval=9, tasks=list(tasks))


def test_one_hosts_unnamed_jobs_push_out_no_others(monkeypatch):
    monkeypatch.setattr(limits, "MAX_JOBS_PER_HOST", 3)
    fold, now = Fold(Cluster("store")), time.time()
    head, loud = Sender(Kind.SCHEDULER, "head"), Sender(Kind.HOST, "loud")
    batch = Batch(stream="s", first=1, time=now, records=[None])
    fold.batch(head, batch, [waiting("other")], now)
    fold.sample(loud, sample(*map(task, "12345")), now)
    fold.sample(Sender(Kind.HOST, "quiet"), sample(task("9")), now)
    assert {job.job_id for job in fold.cluster.jobs.values()} == {
        "other",
        *"1239",
    } and fold.cluster.losses["limit"] == 2

    fold.batch(head, Batch(stream="s", first=2, time=now, records=[None]), [running("1")], now)
    fold.sample(loud, sample(*map(task, "12345"), sequence=2), now + 2)
    assert {job.job_id for job in fold.cluster.jobs.values()} == {"other", *"12349"}


def test_a_job_with_too_many_tasks_is_marked_partial(monkeypatch):
    monkeypatch.setattr(task_records, "MAX_TASK_RECORDS", 2)
    fold, host, seen = Fold(Cluster("store")), Sender(Kind.HOST, "node1"), []
    for count in (2, 3):
        tasks = [task("1", str(n), cpu=count) for n in range(count)]
        fold.sample(host, sample(*tasks, sequence=count), time.time())
        totals = fold.cluster.totals(fold.cluster.newest("1"))
        seen.append((totals.cpu_time, totals.partial))
    assert seen == [(4, False), (6, True)]
