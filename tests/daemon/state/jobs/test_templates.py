from drmon_schemas.enums import JobState, Original
from drmon_schemas.jobs import JobTemplate
from tests.harness.reports import ended, running, waiting


def asking(text, seconds, **fields):
    return JobTemplate(
        wallclock_limit=seconds,
        hard={"h_rt": text},
        hard_values={"h_rt": seconds},
        soft={},
        **fields,
    )


def changes(job):
    return [(change.field, change.old, change.new) for change in job.alterations]


def test_an_alteration_keeps_the_original_after_the_end(bench):
    bench.send(waiting(current=asking("600", 600), context={"a": "b"}))
    altered = {"current": asking("900", 900), "original": Original.UNKNOWN, "context": {"a": "b"}}
    bench.send(waiting(**altered), running(**altered), ended(job={"current": JobTemplate()}))
    job = bench.job()
    assert (job.submitted.hard, job.current.hard) == ({"h_rt": "600"}, {"h_rt": "900"})
    assert changes(job) == [("wallclockLimit", 600, 900), ("hard.h_rt", "600", "900")]
    assert (job.original, job.context) == ("KNOWN", {"a": "b"})
    assert bench.events()[1] == "ATTRIBUTE_CHANGE QUEUED"


def test_a_hold_or_a_new_spelling_is_no_alteration(bench):
    bench.send(waiting(current=asking("600", 600)))
    bench.send(waiting(state=JobState.QUEUED_HELD, current=asking("0:10:0", 600)))
    assert bench.job().alterations == []
    assert bench.events() == ["NEW_STATE QUEUED", "NEW_STATE QUEUED_HELD"]


def test_a_job_first_seen_altered_has_no_original(bench):
    bench.send(waiting(current=asking("900", 900), original=Original.UNKNOWN))
    assert (bench.job().submitted, bench.job().original) == (None, "UNKNOWN")


def test_a_recorded_original_gives_the_alteration(bench):
    bench.send(waiting(current=asking("900", 900), submitted=asking("600", 600)))
    assert changes(bench.job())[1] == ("hard.h_rt", "600", "900")


def test_unknown_parts_of_an_original_are_no_alteration(bench):
    current, known = asking("600", 600, project="p"), asking("600", 600)
    bench.send(waiting(current=current, submitted=known, original=Original.PARTLY_KNOWN))
    assert (bench.job().alterations, bench.job().submitted.project) == ([], None)


def test_a_report_without_details_forgets_nothing(bench):
    bench.send(waiting(current=asking("600", 600), reservation_id="3", submission_machine="login"))
    bench.send(running(current=None, original=Original.UNKNOWN, submission_time=None))
    job = bench.job()
    assert (job.current.wallclock_limit, job.reservation_id, job.alterations) == (600, "3", [])
    assert job.submission_machine == "login" and job.submission_time


def test_an_array_task_inherits_its_arrays_history(bench):
    array = {"array_job_id": "7", "array_remainder": True, "task_count": 3}
    later = {"current": asking("900", 900), "original": Original.UNKNOWN}
    bench.send(waiting("7", current=asking("600", 600), **array), waiting("7", **later, **array))
    bench.send(running("7.1", array_job_id="7", array_task_id=1, **later))
    job = bench.job("7.1")
    assert (job.submitted.wallclock_limit, len(job.alterations), job.task_count) == (600, 2, 1)
    assert bench.events("7.1") == ["NEW_STATE RUNNING"]


def test_the_order_of_queues_is_no_alteration(bench):
    for queues in ("a.q,b.q", "b.q,a.q", "b.q"):
        bench.send(waiting(current=JobTemplate(queue_name=queues)))
    assert changes(bench.job()) == [("queueName", "b.q,a.q", "b.q")]


def test_a_request_that_only_one_batch_system_has_can_be_altered(bench):
    bench.send(waiting(current=JobTemplate(drms_specific={"jobShare": 3})))
    bench.send(waiting(current=JobTemplate(drms_specific={"masterQueues": "a.q"})))
    assert changes(bench.job()) == [
        ("drmsSpecific.jobShare", 3, None),
        ("drmsSpecific.masterQueues", None, "a.q"),
    ]


SUBMITTED = asking("600", 600, remote_command="sim", priority=-5, drms_specific={"notify": True})
RAISED = [("wallclockLimit", 600, 900), ("hard.h_rt", "600", "900")]


def accounted(current):
    return {"current": current, "submitted": SUBMITTED, "original": Original.KNOWN}


def test_what_an_end_record_does_not_show_is_no_alteration(bench):
    bench.send(ended(job=accounted(asking("900", 900))))
    assert (bench.job().submitted, changes(bench.job())) == (SUBMITTED, RAISED)


def test_an_end_record_shows_a_request_that_was_removed(bench):
    bench.send(ended(job=accounted(JobTemplate(hard={}, soft={}))))
    assert changes(bench.job()) == [("hard.h_rt", "600", None)]


def test_the_first_poll_adds_what_an_earlier_end_record_did_not_show(bench):
    bench.send(ended(status=99, final=False, job=accounted(asking("900", 900))))
    whole = asking("900", 900, remote_command="sim", priority=-9, drms_specific={"notify": True})
    for _ in range(2):
        bench.send(waiting(current=whole, submitted=SUBMITTED))
    assert changes(bench.job()) == [*RAISED, ("priority", -5, -9)]
