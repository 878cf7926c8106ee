"""What the fold shows after the daemon has crashed, or a clock has stepped."""

import pytest

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.scheduler.protocol import Snapshot
from drmon_agents.scheduler.tracker import JobTracker
from drmon_daemon.state.recovery import note_restart
from tests.harness.daemon.bench import SCHEDULER, Bench, host
from tests.harness.reports import T0, ended, running, task, task_ended, waiting

HOUR = 3600


@pytest.fixture
def restarted():
    """A host's figure of 30 was saved, and higher ones may have been shown since."""
    bench = Bench()
    bench.send(running())
    bench.sample(task(cpu=30))
    note_restart(bench.cluster, bench.now)
    bench.polled()
    bench.sample(task(cpu=31), sender=SCHEDULER)
    return bench


def unconfirmed(bench):
    return bench.cluster.totals(bench.cluster.newest("1")).unconfirmed


def test_a_schedulers_figure_does_not_confirm_a_hosts_until_it_has_caught_up(restarted):
    assert unconfirmed(restarted) and restarted.job().stale
    restarted.wait(121)
    assert not unconfirmed(restarted)


def test_the_hosts_own_sample_confirms_it_at_once(restarted):
    restarted.sample(task(cpu=40))
    assert not unconfirmed(restarted) and not restarted.job().stale


def test_a_figure_that_stands_in_for_a_hosts_is_saved_at_once(restarted):
    restarted.cluster.take_changes()
    restarted.sample(task(cpu=45), sender=SCHEDULER)
    assert restarted.cluster.take_changes().jobs


@pytest.mark.parametrize("step", [HOUR, -HOUR])
@pytest.mark.parametrize("ended_first", [False, True])
def test_a_task_ends_at_the_true_time_on_either_side_of_a_step(step, ended_first):
    bench = Bench()
    bench.send(running())
    bench.sample(task(cpu=1))
    bench.wait(2 * HOUR)
    finish = bench.now - 10 + (0 if ended_first else step)
    bench.send(task_ended(cpu=2, finish=finish), sender=host("node1"), skew=step)
    (only,) = bench.job().tasks
    if ended_first and step > 0:
        # Both readings are possible for so long a task, and the present clock's is taken.
        assert only.start_time < only.finish_time < bench.now
    else:
        assert (only.start_time, only.finish_time) == (T0 + 10.5, bench.now - 10)


def test_silence_is_noticed_after_the_daemons_clock_steps_back():
    bench = Bench()
    bench.send(running())
    bench.sample(task(cpu=1))
    bench.wait(-HOUR)
    assert bench.job().stale


def test_a_late_poll_of_a_task_whose_sibling_was_requeued_makes_no_second_job():
    bench, part = Bench(), {"array_job_id": "1", "array_task_id": 2}
    bench.wait(60)
    bench.send(ended("1.2", job=part))
    bench.send(running("1.2", submission_time=T0 + 30, **part))
    assert (
        bench.events("1.2")[0] == "NEW_STATE DONE" and len(bench.cluster.jobs.with_id("1.2")) == 1
    )


def test_a_dispatch_that_showed_as_waiting_again_is_still_one_attempt():
    bench = Bench()
    bench.send(running(), waiting(), ended(job={"dispatch_time": T0 + 10}))
    assert (bench.job().job_state, bench.job().attempt) == ("DONE", 1)


@pytest.mark.parametrize("overtaken", [True, False])
@pytest.mark.parametrize("runs_again", [True, False])
def test_an_undated_end_and_a_poll_of_that_attempt_are_one_attempt(overtaken, runs_again):
    bench, changes = Bench(), JobTracker(SavedState())

    def journal(*records):
        changes.track_ends(records)
        bench.send(*records)

    def poll(*shown, during=()):
        changes.poll_begins()
        journal(*during)
        snapshot = Snapshot(time=bench.now, jobs={each.job.job_id: each.job for each in shown})
        bench.send(*changes.records_for(snapshot, bench.now, listing=False))

    journal(ended(status=99, cause="RESCHEDULED", final=False, finish=T0 + 12))
    poll(waiting(restarted=True))
    blank = dict.fromkeys(("status", "on", "start", "finish", "cpu"))
    lost = [ended(cause="SYSTEM_FAILURE", final=False, **blank)]
    poll(running(at=T0 + 15, restarted=True), during=lost if overtaken else ())
    journal(*(() if overtaken else lost))
    poll(*[running(at=T0 + 18, restarted=True)] * runs_again)
    bench.wait(61)
    job = bench.job()
    causes = ["RESCHEDULED", "SYSTEM_FAILURE", *[None] * runs_again]
    assert [attempt.cause for attempt in job.attempts] == causes
    assert job.job_state == ("RUNNING" if runs_again else "FAILED")


@pytest.mark.parametrize("doubt", [{"stale": True}, {"floors": ("cpuTime",)}], ids=str)
def test_a_task_that_ended_unheard_is_unconfirmed_until_its_record(restarted, doubt):
    restarted.send(task_ended(cpu=25, **doubt), sender=host("node1"))
    assert unconfirmed(restarted) and restarted.job().stale
    restarted.send(ended(cpu=40))
    assert not unconfirmed(restarted)
