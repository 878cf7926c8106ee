"""Waits, run times and ends: each counts once, and the counts outlive jobs and restarts."""

import contextlib
import math
import signal

import pytest

from drmon_daemon.state.model import Durations, Outcomes
from drmon_daemon.storage.store import Store
from drmon_schemas.enums import JobState, SubState
from drmon_schemas.reports import JobGone
from tests.harness.daemon.bench import Bench, host
from tests.harness.daemon.scraping import scrape
from tests.harness.reports import T0, ended, running, task, task_ended, waiting
from tests.harness.senders import Host, Scheduler
from tests.harness.waiting import wait_for

#: Of a job as `running` and `ended` give it.
WAIT, RUN = Durations(1, 10, {10: 1}), Durations(1, 39, {60: 1})
DONE = 'drmon_owner_jobs_ended_total{owner="alice",queue="all.q",state="DONE"}'


class Saving(Bench):
    """Each record is followed by a commit, so that no count can hide behind a later record."""

    def send(self, *records, **options):
        for record in records:
            super().send(record, **options)
            self.save()

    def save(self):
        self.commit()

    def give_up(self, job_id="1"):
        self.send(JobGone(job_id=job_id))
        self.wait(self.cluster.end_grace + 1)
        self.save()
        assert self.job(job_id).job_state is JobState.UNDETERMINED

    def counted(self, **expected):
        assert list(self.cluster.outcomes.values()) == [Outcomes("alice", "all.q", **expected)]


@pytest.fixture
def bench():
    return Saving()


def test_the_wait_counts_at_dispatch_and_the_rest_at_the_end_whatever_is_repeated(bench):
    bench.send(waiting())
    assert bench.cluster.outcomes == {}
    bench.send(running(), running(state=JobState.SUSPENDED), running())
    bench.counted(waits=WAIT)
    bench.send(ended(), ended(), running(), JobGone(job_id="1"))
    bench.send(task_ended(cpu=90), sender=host("node1"))
    bench.counted(waits=WAIT, runs=RUN, done=1)


def test_a_requeued_job_waits_once_and_runs_for_the_sum_of_its_attempts(bench):
    bench.send(running(), ended(status=None, cause=SubState.RESCHEDULED, final=False))
    bench.send(waiting(restarted=True), running(at=T0 + 500, restarted=True))
    bench.counted(waits=WAIT)
    bench.send(ended(status=3, start=T0 + 500, finish=T0 + 600))
    bench.counted(waits=WAIT, runs=Durations(1, 139, {300: 1}), failed=1)


def test_an_undetermined_job_ends_only_when_it_is_settled(bench):
    bench.send(running())
    bench.give_up()
    bench.counted(waits=WAIT, undetermined=1)
    bench.send(running())
    bench.give_up()
    bench.send(ended())
    bench.counted(waits=WAIT, runs=RUN, undetermined=1, done=1)


def test_a_reused_id_counts_again(bench):
    bench.send(running(), ended())
    bench.wait(1000)
    bench.send(running(at=T0 + 1000, submission_time=T0 + 900))
    bench.counted(waits=Durations(2, 110, {10: 1, 120: 1}), runs=RUN, done=1)


def test_an_arrays_deleted_remainder_counts_for_each_task_and_an_emptied_one_for_none(bench):
    for array in "12":
        bench.send(
            waiting(
                array, array_job_id=array, array_remainder=True, task_count=4, queue_name="all.q"
            ),
            running(f"{array}.1", array_job_id=array, array_task_id=1),
        )
    bench.send(JobGone(job_id="1"), JobGone(job_id="2", cause=SubState.CANCELLED))
    bench.counted(waits=Durations(2, 20, {10: 2}), failed=4)


def test_a_job_that_no_poll_showed_waited_until_its_start(bench):
    bench.send(ended())
    bench.counted(waits=Durations(1, 11, {30: 1}), runs=RUN, done=1)


def test_a_time_past_the_last_bound_is_in_no_bucket(bench):
    bench.send(running(submission_time=T0 + 10 - 2e6))
    bench.counted(waits=Durations(1, 2e6))


@pytest.mark.parametrize(
    "fields",
    [{"submission_time": None}, {"submission_time": T0 + 15}, {"restarted": True}],
    ids=["no submission time", "an overwritten one", "an unseen first attempt"],
)
def test_an_unknown_wait_is_not_counted(bench, fields):
    bench.send(running(**fields))
    assert bench.job().job_state is JobState.RUNNING and bench.cluster.outcomes == {}


@pytest.mark.parametrize(
    "fields",
    [{"finish": None}, {"start": None, "cause": SubState.START_FAILED}],
    ids=["no finish time", "no start"],
)
def test_an_unknown_run_time_is_not_counted(bench, fields):
    bench.send(running(), ended(status=1, **fields))
    bench.counted(waits=WAIT, failed=1)


def test_a_job_with_no_scheduler_has_no_wait(bench):
    job_id = "local-a@node1"
    bench.send(running(job_id), ended(job_id), sender=host("node1"))
    bench.counted(runs=RUN, done=1)


def test_a_task_that_has_ended_or_is_silent_has_no_run_queue_wait(site):
    def waits():
        return sorted(value for series, value in scrape(site).items() if "run_queue_wait" in series)

    site.start_broker()
    site.start_daemon()
    Scheduler(site).send(running(on={"node1": 2}))
    node = Host(site)
    node.sample(task(cpu=1, run_queue_wait=0.25), task("1", "a", cpu=1, run_queue_wait=0.5))
    site.job("1", cpuTime=2)
    assert waits() == [0.25, 0.5]
    node.send(task_ended("1", "a", cpu=2, run_queue_wait=0.5))
    site.job("1", cpuTime=3)
    assert waits() == [0.25]
    node.status(online=False)
    site.job("1", stale=True)
    assert waits() == []


def test_counts_outlive_a_crash_and_the_jobs_history(site):
    def counts():
        words = ("jobs_ended", "undetermined", "_wait_seconds", "_run_seconds")
        return {k: v for k, v in scrape(site).items() if any(word in k for word in words)}

    site.start_broker()
    daemon, scheduler = site.start_daemon(), Scheduler(site)
    scheduler.send(running("1"), running("2"), ended("1"))
    site.job("1", jobState="DONE")
    before = counts()
    assert before[DONE] == 1
    assert before['drmon_queue_wait_seconds_bucket{le="10.0",queue="all.q"}'] == 2

    daemon.stop(signal.SIGKILL)
    daemon = site.start_daemon()
    scheduler.send(running("2"), ended("1", cpu=5))
    site.job("1", cpuTime=5)
    assert counts() == before

    daemon.stop()
    with contextlib.closing(Store(site.folder / "daemon")) as store:
        store.prune_history(before=math.inf, limit=10)
    site.start_daemon()
    assert site.fetch("/api/v1/jobs/1")[0] == 404
    assert counts() == before


def test_increase_sees_an_owners_first_job(site):
    site.start_broker()
    site.start_daemon()
    site.start_prometheus()
    wait_for(lambda: site.promql("drmon_build_info"))
    Scheduler(site).send(ended(cpu=7))
    for series, total in (
        (DONE, 1),
        ("drmon_owner_cpu_seconds_total", 7),
        ("drmon_queue_run_seconds_sum", 39),
    ):
        wait_for(lambda: site.promql(series) == {(): total})  # noqa: B023 (it is called at once)
        assert site.promql(f"min_over_time({series}[5m])") == {(): 0}
