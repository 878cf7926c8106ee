import pytest

from drmon_schemas.enums import JobState, SubState
from drmon_schemas.reports import JobGone, ListingEnded, ListingStarted
from drmon_schemas.resources import Limits
from tests.harness.arrays import task_end
from tests.harness.daemon.bench import host
from tests.harness.reports import T0, ended, report, running, shares, task, waiting

GONE = JobGone(job_id="1")


def rescheduled(**fields):
    return ended(
        status=None, cause=SubState.RESCHEDULED, final=False, start=None, finish=None, cpu=None,
        submitted=None, **fields,
    )  # fmt: skip


def test_a_plain_job_gives_three_events(bench):
    bench.send(waiting(), running())
    bench.sample(task(cpu=3))
    bench.now = T0 + 55
    bench.send(GONE, ended(cpu=4))
    assert bench.events() == ["NEW_STATE QUEUED", "NEW_STATE RUNNING", "NEW_STATE DONE"]
    assert [a.event.previous_state for a in bench.announcements] == [None, "QUEUED", "RUNNING"]
    assert [a.event.sequence for a in bench.announcements] == [1, 2, 3]
    job = bench.job()
    times = job.submission_time, job.dispatch_time, job.start_time, job.finish_time
    assert times == (T0, T0 + 10, T0 + 11, T0 + 50)
    assert (job.wallclock_time, job.cpu_time, job.exit_status, job.attempt) == (39, 4, 0, 1)
    assert (job.memory, job.stale, job.partial) == (None, False, False)


@pytest.mark.parametrize(
    ("status", "cause", "state", "sub_state"),
    [
        (0, None, "DONE", None),
        (3, None, "FAILED", "NONZERO_EXIT"),
        (0, SubState.CANCELLED, "FAILED", "CANCELLED"),
        (None, None, "UNDETERMINED", "NO_END_RECORD"),
    ],
)
def test_only_a_clean_exit_is_done(bench, status, cause, state, sub_state):
    bench.send(running(), ended(status=status, cause=cause))
    job = bench.job()
    assert (job.job_state, job.job_sub_state, job.exit_status) == (state, sub_state, status)


def test_a_job_between_two_polls_is_reported(bench):
    bench.send(ended(on="node2"))
    job = bench.job()
    assert bench.events() == ["NEW_STATE DONE"]
    assert (job.job_owner, job.queue_name, job.dispatch_time) == ("alice", "all.q", None)
    assert job.allocated_machines == shares(node2=None)


@pytest.mark.parametrize("stale_poll", [waiting(), running()])
def test_a_poll_older_than_the_end_changes_no_state(bench, stale_poll):
    bench.now = T0 + 55
    bench.send(ended())
    uid = bench.job().job_uid
    bench.send(stale_poll, GONE)
    job = bench.job()
    assert (job.job_uid, job.job_state, job.attempt, job.queue_name) == (uid, "DONE", 1, "all.q")
    assert [event for event in bench.events() if "NEW_STATE" in event] == ["NEW_STATE DONE"]


def test_a_vanished_job_is_undetermined_until_a_late_record(bench):
    bench.send(running(), GONE)
    bench.wait(59)
    assert (bench.job().job_state, bench.job().stale) == ("RUNNING", True)
    bench.wait(2)
    assert (bench.job().job_state, bench.job().wallclock_time) == ("UNDETERMINED", None)
    bench.send(ended(status=3))
    assert bench.events()[1:] == ["NEW_STATE UNDETERMINED", "NEW_STATE FAILED"]


def test_silence_ends_no_job(bench):
    bench.send(running(), running("2"), JobGone(job_id="2"))
    bench.sample(task(cpu=1))
    bench.wait(3600, polling=False)
    for job_id in "12":
        assert (bench.job(job_id).job_state, bench.job(job_id).stale) == ("RUNNING", True)
        assert bench.events(job_id) == ["NEW_STATE RUNNING"]


def test_a_failed_poll_marks_jobs_stale_without_an_event(bench):
    bench.send(waiting())
    bench.polled(ok=False)
    assert bench.job().stale
    bench.polled()
    assert not bench.job().stale
    assert bench.events() == ["NEW_STATE QUEUED"]


def test_a_cancelled_waiting_job_fails_at_once(bench):
    bench.send(waiting(), JobGone(job_id="1", cause=SubState.CANCELLED, finish_time=T0 + 5))
    job = bench.job()
    assert (job.job_state, job.job_sub_state, job.finish_time) == ("FAILED", "CANCELLED", T0 + 5)
    assert (job.exit_status, job.cpu_time, job.attempt) == (None, None, None)


def test_a_requeue_is_a_new_attempt_that_keeps_the_first_times(bench):
    again = {"submission_time": T0 + 30, "restarted": True}
    bench.send(running(), rescheduled(), waiting(**again))
    assert bench.job().allocated_machines == []
    bench.send(running(at=T0 + 40, on={"node2": 1}, **again))
    assert bench.events() == [
        "NEW_STATE RUNNING",
        "NEW_STATE REQUEUED",
        "NEW_STATE RUNNING",
        "MIGRATED RUNNING",
    ]
    job = bench.job()
    assert (job.attempt, job.submission_time, job.dispatch_time) == (2, T0, T0 + 10)
    assert [attempt.cause for attempt in job.attempts] == ["RESCHEDULED", None]


def test_a_late_record_of_an_unseen_attempt_does_not_end_the_running_one(bench):
    bench.send(running(at=T0 + 15, restarted=True), rescheduled())
    job = bench.job()
    assert (job.job_state, job.attempt) == ("RUNNING", 2)
    assert [attempt.cause for attempt in job.attempts] == ["RESCHEDULED", None]
    assert job.partial


def test_redelivery_is_no_new_attempt(bench):
    bench.send(running(job_sub_state=SubState.STARTING), running(at=T0 + 15))
    assert bench.job().attempt == 1


@pytest.mark.parametrize(("ran", "hosts"), [(False, "11"), (True, "121")])
def test_a_dispatch_that_was_taken_back_is_an_attempt_only_if_it_ran(bench, ran, hosts):
    requeue = ended(status=99, cause=SubState.RESCHEDULED, final=False, finish=T0 + 20)
    again = {"restarted": True, "job_sub_state": SubState.STARTING}
    bench.now = T0 + 40
    bench.send(running(), requeue, running(at=T0 + 30, on={"node2": 1}, **again))
    if ran:
        bench.sample(task(on="node2", start=T0 + 31, cpu=0.5), sender=host("node2"))
    # node1 reports its end again, and the qmaster applies that to the dispatch to node2.
    bench.send(requeue, running(at=T0 + 32, **again))
    bench.now = T0 + 60
    bench.send(ended(start=T0 + 33), GONE)
    job = bench.job()
    assert "".join(a.allocated_machines[0].machine_name[-1] for a in job.attempts) == hosts
    assert (job.job_state, job.attempt, job.cpu_time) == ("DONE", len(hosts), 2.5 if ran else 2)
    assert ran or not (job.partial or job.floors.count("cpuTime"))


def test_a_record_with_no_host_is_not_given_to_a_dispatch_that_was_taken_back(bench):
    again = {"restarted": True, "job_sub_state": SubState.STARTING}
    lost = ended(
        status=None, cause=SubState.SYSTEM_FAILURE, final=False, on=None, start=None, finish=None,
        cpu=None, submitted=None,
    )  # fmt: skip
    bench.now = T0 + 40
    bench.send(running(), ended(status=99, cause=SubState.RESCHEDULED, final=False, finish=T0 + 20))
    bench.send(running(at=T0 + 30, on={"node2": 1}, **again), running(at=T0 + 39, **again))
    bench.send(lost, GONE)
    bench.wait(61)
    assert (bench.job().job_state, bench.job().job_sub_state) == ("FAILED", "SYSTEM_FAILURE")


def test_a_job_that_failed_to_start_and_was_deleted_is_failed(bench):
    failure = ended(
        status=None, cause=SubState.START_FAILED, final=False, start=None, finish=None, cpu=None
    )
    bench.send(waiting(), waiting(state=JobState.QUEUED_HELD), failure)
    assert (bench.job().job_state, bench.job().partial) == ("QUEUED_HELD", False)
    bench.send(GONE)
    bench.wait(61)
    assert (bench.job().job_state, bench.job().job_sub_state) == ("FAILED", "START_FAILED")


def test_an_id_that_returns_is_a_new_job(bench):
    bench.now = T0 + 55
    bench.send(running(), ended(cpu=5))
    old = bench.job()
    bench.now = T0 + 200
    bench.sample(task(start=T0 + 195, cpu=1))
    assert bench.job().job_uid == old.job_uid and bench.job().cpu_time == 5
    bench.send(running(at=T0 + 194, submission_time=T0 + 190))
    new = bench.job()
    assert (new.job_state, new.cpu_time) == ("RUNNING", 1) and new.job_uid != old.job_uid

    bench.sample(task(cpu=6))
    assert bench.events()[-1] == "ATTRIBUTE_CHANGE DONE"
    assert not bench.announcements[-1].retain
    assert bench.job().cpu_time == 1


def test_a_listing_removes_only_when_it_is_complete(bench):
    bench.send(waiting("1"), waiting("2"), ListingStarted(), waiting("1"))
    bench.wait(100)
    assert bench.job("2").job_state == "QUEUED"
    bench.send(ListingEnded())
    bench.wait(100)
    assert [bench.job(job_id).job_state for job_id in "12"] == ["QUEUED", "UNDETERMINED"]


def test_a_listing_with_an_invalid_record_proves_nothing_gone(bench):
    bench.send(waiting(), ListingStarted(), None, ListingEnded())
    bench.wait(100)
    assert bench.job().job_state == "QUEUED"
    assert not bench.polled().want_listing


def test_remaining_time_follows_the_limit_at_dispatch(bench):
    bench.send(running(enforced=Limits(wallclock_limit=100), enforced_fixed=True))
    bench.sample(task(start=T0 + 12))
    bench.send(running(enforced=Limits(wallclock_limit=600), enforced_fixed=True))
    assert bench.job().wallclock_remaining == 92
    bench.send(running(enforced=Limits(wallclock_limit=600), suspended_time=3))
    assert bench.job().wallclock_remaining == 595
    bench.wait(1000)
    assert bench.job().wallclock_remaining == 0


def remainder(count, **fields):
    return waiting("7", array_job_id="7", array_remainder=True, task_count=count, **fields)


def test_emptying_an_array_is_no_job_end(bench):
    one = {"array_job_id": "7", "array_task_id": 1}
    bench.send(remainder(2), running("7.1", **one), remainder(1), JobGone(job_id="7"))
    bench.wait(100)
    assert bench.events("7") == ["NEW_STATE QUEUED", "ATTRIBUTE_CHANGE QUEUED", "NEW_STATE RUNNING"]
    assert bench.job("7").task_count == 0
    assert bench.job("7.1").job_state == "RUNNING"


def test_an_array_whose_tasks_all_ran_between_polls_is_emptied(bench):
    bench.send(remainder(1), JobGone(job_id="7"), task_end(1))
    bench.wait(100)
    assert (bench.job("7").job_state, bench.job("7").task_count) == ("DONE", 0)
    assert (bench.job("7.1").job_state, bench.job("7.1").original) == ("DONE", "KNOWN")


def test_an_array_that_vanishes_whole_is_undetermined(bench):
    bench.send(remainder(5), JobGone(job_id="7"))
    bench.wait(100)
    assert (bench.job("7").job_state, bench.job("7").task_count) == ("UNDETERMINED", 5)


def test_a_host_rules_only_its_own_local_jobs(bench):
    own, other = "local-a@node1", "local-b@node2"
    bench.send(running(own), running(other), running("5"), ended("5"), sender=host("node1"))
    bench.send(running(other), ListingStarted(), ListingEnded())
    bench.send(JobGone(job_id=own, job=report("5")), sender=host("node1"))
    bench.wait(100)
    assert (bench.job(own).job_state, bench.job(other), bench.job("5")) == ("RUNNING", None, None)
    assert bench.cluster.losses["invalid"] == 5
