import pytest

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.scheduler.protocol import Snapshot
from drmon_agents.scheduler.tracker import JobTracker
from drmon_schemas import reports as r
from drmon_schemas.enums import JobState, ReservationState, Role, Scope
from drmon_schemas.resources import MachineInfo, QueueInfo, ReservationInfo


def job(job_id, state=JobState.QUEUED, **more):
    return r.JobReport(job_id=job_id, job_state=state, **more)


def poll(tracker, *jobs, listing=False, during=(), time=0, **more):
    tracker.poll_begins()
    tracker.track_ends(during)
    snapshot = Snapshot(time=time, jobs={job.job_id: job for job in jobs}, **more)
    return tracker.records_for(snapshot, time, listing=listing)


def end(job_id, final=False):
    ending = r.AttemptEnd(final=final)
    return r.Accounting(job_id=job_id, scope=Scope.TASK, task_id="m", role=Role.MASTER, end=ending)


def test_a_listing_has_everything_and_an_unchanged_poll_nothing():
    tracker = JobTracker(SavedState())
    machine, queue = MachineInfo(name="a"), QueueInfo(name="q")
    cell = {"machines": {"a": machine}, "queues": {"q": queue}}
    body = [r.MachineChanged(machine), r.QueueChanged(queue), r.JobChanged(job("1"), 0)]
    whole = [r.ListingStarted(), *body, r.ListingEnded()]
    assert poll(tracker, job("1"), listing=True, **cell) == whole
    assert poll(tracker, job("1"), **cell) == []
    assert poll(tracker, job("1"), listing=True, **cell) == whole
    assert poll(tracker) == [r.JobGone(job_id="1", time=0), r.QueueGone("q"), r.MachineGone("a")]


def test_a_task_comes_before_its_remainders_change_or_removal():
    tracker = JobTracker(SavedState())
    two, one = (job("1", array_remainder=True, task_count=n) for n in (2, 1))
    poll(tracker, two)
    assert poll(tracker, one, job("1.1")) == [r.JobChanged(job("1.1"), 0), r.JobChanged(one, 0)]
    assert poll(tracker, job("1.1"), job("1.2")) == [
        r.JobChanged(job("1.2"), 0),
        r.JobGone(job_id="1", time=0),
    ]


def test_an_unsettled_job_keeps_its_report():
    tracker = JobTracker(SavedState())
    poll(tracker, job("1"))
    assert poll(tracker, unsettled=frozenset("12")) == []
    assert r.JobChanged(job("1"), 0) in poll(tracker, unsettled=frozenset("1"), listing=True)
    assert poll(tracker) == [r.JobGone(job_id="1", time=0)]


def test_only_a_poll_that_began_after_an_attempts_end_says_that_the_job_is_gone():
    tracker = JobTracker(SavedState())
    assert poll(tracker, during=[end("7"), end("8"), end("9"), end("9", final=True)]) == []
    tracker.poll_begins()  # This poll fails.
    assert poll(tracker, job("8")) == [r.JobChanged(job("8"), 0), r.JobGone(job_id="7", time=0)]
    assert poll(tracker, job("8")) == []


def test_a_job_is_cancelled_only_if_it_was_seen_being_deleted_while_it_waited():
    tracker = JobTracker(SavedState())
    deleting = {"job_sub_state": "DELETING"}
    poll(tracker, job("1"), job("2", **deleting), job("3", JobState.RUNNING, **deleting))
    assert [gone.cause for gone in poll(tracker)] == [None, "CANCELLED", None]


@pytest.mark.parametrize(
    ("state", "seen", "missed", "final"),
    [
        ("RUNNING", 500, 510, "DELETED"),
        ("RUNNING", 995, 1005, "EXPIRED"),
        ("DELETED", 995, 1005, "DELETED"),
        ("RUNNING", 500, 1500, "ENDED"),
    ],
)
def test_the_final_state_of_a_reservation_that_ends_at_1000(state, seen, missed, final):
    saved = SavedState()
    tracker = JobTracker(saved)
    reservation = ReservationInfo(
        reservation_id="1", reservation_state=ReservationState(state), reserved_end_time=1000
    )
    poll(tracker, time=seen, reservations={"1": reservation})
    gone = r.ReservationGone("1", ReservationState(final), last_seen=seen, first_missed=missed)
    restarted = JobTracker(SavedState(saved.take_changes()))
    assert poll(tracker, time=missed) == [gone]
    assert poll(restarted, time=missed, listing=True)[1:-1] == [gone]
    assert saved.take_changes() == {"last-poll": None}


def test_a_reservations_change_is_dated_across_a_restart():
    saved = SavedState()
    tracker = JobTracker(saved)
    small, large = (ReservationInfo(reservation_id="1", reserved_slots=n) for n in (1, 2))
    assert poll(tracker, time=5, reservations={"1": small}) == [
        r.ReservationChanged(small, None, 5)
    ]
    listing = poll(
        JobTracker(SavedState(saved.take_changes())),
        time=90,
        reservations={"1": large},
        listing=True,
    )
    assert listing[1:-1] == [r.ReservationChanged(large, last_seen=5, time=90)]


def test_a_gap_in_the_polls_is_told_once_and_suspended_jobs_are_repeated():
    saved = SavedState()
    tracker = JobTracker(saved)
    jobs = job("1", JobState.RUNNING), job("2", JobState.SUSPENDED)
    poll(tracker, *jobs, time=100)
    restarted = JobTracker(SavedState(saved.take_changes()))
    assert tracker.gap_records(125, patience=30) == []
    for each in (tracker, restarted):
        assert each.gap_records(140, patience=30) == [r.PollsMissed(100)]
        assert each.gap_records(150, patience=30) == []
    assert poll(tracker, *jobs, time=160) == [r.JobChanged(jobs[1], 160), r.PollsResumed()]
    assert poll(tracker, *jobs, time=170) == []
