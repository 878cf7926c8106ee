"""Jobs from the scheduler's books, over what drmon has watched."""

import itertools

import pytest
from msgspec.structs import replace

from drmon_daemon.metrics.scrape import Health, Scrape, ScrapeCache
from drmon_daemon.state.figures.series import job_series
from drmon_daemon.state.imports.batch import InvalidJobError
from drmon_daemon.state.job_index import EVICT_AFTER
from drmon_daemon.state.views.array import array_info
from drmon_schemas.enums import JobState, Scope
from drmon_schemas.jobs import JobTemplate
from drmon_schemas.reports import JobGone, TasksCancelled
from tests.harness.daemon.bench import host
from tests.harness.daemon.past import past, past_end
from tests.harness.daemon.runner import MIB, Runner
from tests.harness.reports import T0, ended, line, report, running, task, task_ended, waiting

OLD = T0 - 86400
ACCOUNT = {"current": JobTemplate(accounting_id="x")}


def old_end(job_id="1", start=OLD + 10, **fields):
    return past_end(job_id, start, **{"submitted": OLD} | fields)


def counters(stored):
    return stored.cluster.sequence, dict(stored.cluster.cpu_totals), str(stored.cluster.outcomes)


def test_a_past_job_is_added_once_and_in_silence(stored):
    before, job = counters(stored), past(old_end(on={"a": 2, "b": 2}, cpu=300.0, account="x"))
    assert stored.add_past(job, job) == ["ADDED", "KNOWN"]
    assert stored.add_past(job) == ["KNOWN"]
    [found] = stored.listed()
    assert (found.job_state, found.slot_time, found.cpu_time) == ("DONE", 400, 300)
    assert (found.finish_time, found.partial, found.stale) == (OLD + 110, False, False)
    assert counters(stored) == before and not stored.cluster.jobs


def test_a_watched_job_keeps_its_figures(stored):
    start = stored.now
    Runner(stored).work(100).end()
    before = stored.listed(), counters(stored)
    again = past(past_end(start=start, cpu=90.0, peak_memory=MIB))
    for _ in range(2):
        assert stored.add_past(again) == ["KNOWN"]
        assert (stored.listed(), counters(stored)) == before
        stored.wait(EVICT_AFTER)
        stored.wait(1)
    assert not stored.cluster.jobs


@pytest.mark.parametrize("in_memory", [True, False])
def test_an_end_that_was_missed_is_settled(stored, in_memory):
    start = stored.now
    Runner(stored).work(100)
    stored.send(JobGone(job_id="1"))
    stored.wait(70)
    for _ in range(0 if in_memory else 2):
        stored.wait(EVICT_AFTER)
    [lost], events = stored.listed(), stored.cluster.sequence
    assert stored.add_past(past(past_end(start=start, finish=start + 105, cpu=105.0))) == [
        "COMPLETED"
    ]
    [job] = stored.listed()
    assert (lost.job_state, job.job_state, job.job_uid) == ("UNDETERMINED", "DONE", lost.job_uid)
    assert (job.cpu_time, job.slot_time, job.peak_memory) == (105, 105, 100 * MIB)
    # Only a job in memory has a retained topic, which would otherwise stay UNDETERMINED.
    assert stored.cluster.sequence == events + in_memory


def test_an_agents_report_after_an_import_is_still_announced_and_counted(stored):
    end = past_end(start=T0, finish=T0 + 15, cpu=7.0)
    stored.add_past(past(end))
    for _ in range(2):
        stored.tell(end)
    assert stored.published() == [("NEW_STATE", "1", "DONE")] and len(stored.listed()) == 1
    assert stored.cluster.cpu_totals == {("alice", "all.q"): 7}


def test_a_running_job_is_left_for_its_agent_to_end(stored):
    stored.send(running(at=T0 + 10))
    assert stored.add_past(past(past_end(finish=T0 + 15))) == ["KNOWN"]
    assert stored.job().job_state == "RUNNING"


def test_a_running_job_gets_its_earlier_attempts_and_keeps_its_series(stored):
    stored.cluster.began = T0
    Runner(stored, submission_time=T0 - 50).work(100)
    stored.wait(1)
    cpu = dict(stored.cluster.cpu_totals)
    first = past_end(start=T0 - 200, submitted=T0 - 300, final=False, cause="PREEMPTED", cpu=80.0)
    assert stored.add_past(past(first), past(first)) == ["COMPLETED", "KNOWN"]
    job = stored.job()
    assert (job.job_state, [a.cpu_time for a in job.attempts]) == ("RUNNING", [80, 100])
    assert job_series(stored.cluster.newest("1"), "x").cpus[:2] == [1, 1]
    assert stored.cluster.cpu_totals == cpu


def test_a_requeue_is_counted_though_a_backfill_brings_its_record_first(stored):
    stored.cluster.began = T0 - 400
    Runner(stored, submission_time=T0 - 50).work(100)
    first = past_end(start=T0 - 200, submitted=T0 - 300, final=False, cause="PREEMPTED", cpu=80.0)
    assert stored.add_past(past(first)) == ["COMPLETED"]
    stored.tell(first)
    assert stored.cluster.cpu_totals == {("alice", "all.q"): 180}


@pytest.mark.parametrize("dated", [True, False], ids=["Slurm", "Grid Engine"])
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_attempts_come_in_any_order_and_any_batch(stored, order, dated):
    ends = [
        old_end(
            start=OLD + 200 * n + 10,
            # A requeue overwrites the submission time.
            submitted=OLD + max(0, 200 * n - 85),
            final=n == 2,
            cause=None if n == 2 else "RESCHEDULED",
            **({} if dated else {"dispatch_time": None}),
        )
        for n in range(3)
    ]
    for n in (*order, *order):
        stored.add_past(past(ends[n]))
    [job] = stored.listed()
    assert [attempt.start_time - OLD for attempt in job.attempts] == [10, 210, 410]
    assert (job.job_state, job.slot_time, job.submission_time) == ("DONE", 300, OLD)


def test_an_agent_words_an_imported_requeue_differently(stored):
    stored.send(waiting())
    requeue = ended(final=False, cause="RESCHEDULED", start=T0 + 5, finish=T0 + 15)
    stored.add_past(past(requeue))
    stored.send(replace(requeue, suspended_time=3.0))
    assert len(stored.job().attempts) == 1


def test_a_run_with_no_times_makes_the_report_a_floor(stored):
    undated = ended(
        final=False, cause="RESCHEDULED", start=None, finish=None, cpu=None, submitted=None
    )
    stored.add_past(past(undated, old_end(dispatch_time=None)))
    total = stored.report(since=-90000, by="machine").total
    assert (total.jobs, total.slot_time, total.unknown_slot_jobs) == (1, 100, 1)
    assert "slotTime" in total.floors


def test_an_id_that_is_used_again_is_another_job_and_lists_go_by_time(stored):
    stored.send(waiting("1"), waiting("2"))
    older = old_end(start=OLD - 900, submitted=OLD - 1000, status=3)
    other_owner = old_end(submitted=OLD + 1, job={"job_owner": "bob"})
    again = old_end(start=OLD + 120, submitted=OLD + 110)
    assert stored.add_past(*map(past, (old_end(), older, other_owner, again))) == ["ADDED"] * 4
    listed = [(job.job_id, job.submission_time - OLD) for job in stored.listed()]
    assert listed == [("2", 86400), ("1", 86400), ("1", 110), ("1", 1), ("1", 0), ("1", -1000)]


def test_hosts_samples_of_a_job_that_no_poll_saw_are_kept(stored):
    stored.sample(task(start=T0 + 10, cpu=5.0, memory=MIB))
    assert stored.add_past(past(past_end(finish=T0 + 19, cpu=9.0))) == ["COMPLETED"]
    [job] = stored.listed()
    assert (job.job_state, job.cpu_time, job.peak_memory) == ("DONE", 9, MIB)


def test_fuller_books_add_what_a_first_file_lacked(stored):
    stored.add_past(past(old_end(cpu=None)))
    fuller = past(old_end(account="x", qos="long", job={"billing": 3.0, "planned_memory": MIB}))
    assert stored.add_past(fuller, fuller) == ["COMPLETED", "KNOWN"]
    [row] = stored.report(since=-90000, by="account,qos").items
    assert (row.keys, row.cpu_time, row.billing_time) == (["x", "long"], 1, 300)


def test_slave_tasks_may_come_in_pieces(stored):
    end = old_end(scope=Scope.TASK_OR_ATTEMPT, on={"node1": 3})
    slaves = [line(task_id=f"{n}.node1", start=OLD + 11, finish=OLD + 99, cpu=10.0) for n in (1, 2)]
    for slave in (*slaves, *slaves):
        stored.add_past(past(slave, end))
    assert [job.cpu_time for job in stored.listed()] == [21]


def test_an_array_is_put_together_from_several_batches(stored):
    def task_end(number, job_id, **fields):
        return past(
            old_end(job_id, job={"array_job_id": "7", "array_task_id": number}, qos="low", **fields)
        )

    cancelled = TasksCancelled(
        array_job_id="7", task_ids="4-5", submission_time=OLD, finish_time=OLD + 50
    )
    before = counters(stored)
    for _ in range(2):
        stored.add_past(past(cancelled), task_end(3, "7"))
        stored.add_past(task_end(1, "8", status=1), task_end(2, "9"))
    # A saved file may not give a task's own id.
    assert stored.add_past(task_end(2, "7_2")) == ["KNOWN"]
    [record] = [job for job in stored.with_id("7") if job.array]
    array = array_info(record)
    assert (array.ended, array.counts) == (True, {"DONE": 2, "FAILED": 1})
    assert (array.failed_task_ids, array.never_started_task_ids) == ("1", "4-5")
    total = stored.report(since=-90000, qos="low").total
    assert total.ends == {"DONE": 2, "CANCELLED": 2, "NONZERO_EXIT": 1} and total.jobs == 3
    assert counters(stored) == before and len(stored.listed()) == 3


def test_a_job_that_never_ran_has_an_end_and_no_use(stored):
    said = report(submission_time=OLD)
    gone = past(JobGone(job_id="1", cause="CANCELLED", finish_time=OLD + 5, job=said))
    assert stored.add_past(gone, gone) == ["ADDED", "KNOWN"]
    [row] = stored.report(since=-90000).items
    assert (row.jobs, row.slot_time, row.ends, row.started_jobs) == (0, 0, {"CANCELLED": 1}, 0)


def test_an_attempt_that_was_not_the_last_leaves_its_job_undetermined(stored):
    stored.add_past(past(old_end(final=False, cause="RESCHEDULED")))
    [job] = stored.listed()
    assert (job.job_state, job.slot_time) == (JobState.UNDETERMINED, 100)


@pytest.mark.parametrize(
    "job",
    [
        past(past_end("local-1@node1")),
        past(past_end("1"), past_end("2")),
        past(replace(past_end(), job=None)),
        past(line()),
        past(past_end(job={"array_remainder": True})),
    ],
)
def test_an_invalid_job_changes_nothing(stored, job):
    with pytest.raises(InvalidJobError):
        stored.add_past(job)
    assert stored.listed() == []


def in_array(number):
    return {"array_job_id": "7", "array_task_id": number}


def remainder(numbers, count, **fields):
    rest = {"array_job_id": "7", "array_remainder": True, "task_count": count}
    return waiting("7", waiting_task_ids=numbers, **rest | fields)


def slot_time(stored):
    return stored.report(since=-1e7).total.slot_time


def shown(stored):
    return sorted((j.job_id, j.job_state, j.slot_time, len(j.attempts)) for j in stored.listed())


def test_the_books_may_call_one_job_what_drmon_saw_as_two(stored):
    first = past_end(start=T0 + 10, finish=T0 + 15, status=1)
    second = past_end(start=T0 + 100, submitted=T0 + 30)
    stored.tell(first)
    stored.wait(200)
    stored.tell(second)
    stored.evict()
    assert stored.add_past(past(replace(first, end=replace(first.end, final=False)), second)) == [
        "KNOWN"
    ]
    assert slot_time(stored) == 105


def test_attempts_that_came_apart_are_not_doubled_when_they_come_whole(stored):
    ends = [
        old_end(start=at + 10, finish=at + 7200, submitted=at, final=n == 2)
        for n, at in enumerate(OLD + 7200 * n for n in range(3))
    ]
    for records in ends[2:], ends[:1], ends, ends:
        stored.add_past(past(*records))
    assert slot_time(stored) == 3 * 7190


def test_a_job_that_only_hosts_saw_gets_its_later_attempts_too(stored):
    stored.sample(task(start=T0 + 10, cpu=5.0, memory=MIB))
    stored.wait(500)
    stored.add_past(past(past_end(finish=T0 + 30, final=False, cause="PREEMPTED")))
    stored.add_past(past(past_end(start=T0 + 100, submitted=T0 + 30)))
    assert shown(stored) == [("1", "DONE", 120, 2)] and not stored.cluster.jobs.slots_on("node1")


def test_a_running_tasks_earlier_life_is_another_job(stored):
    stored.tell(remainder("3-4", 2, submission_time=OLD))
    stored.tell(running("9", **in_array(2)))
    assert stored.add_past(past(old_end("9", status=1, job=in_array(2)))) == ["ADDED"]


def test_an_agents_backlog_finds_each_imported_job_of_an_id(stored):
    ends = old_end(status=1), old_end(start=OLD + 1010, submitted=OLD + 1000)
    stored.add_past(*map(past, ends))
    stored.tell(*ends)
    assert shown(stored) == [("1", "DONE", 100, 1), ("1", "FAILED", 100, 1)]


def test_an_agent_gives_an_imported_task_its_own_id(stored):
    stored.add_past(past(old_end("7_2", job=in_array(2))))
    stored.tell(old_end("9", job=in_array(2)))
    assert shown(stored) == [("9", "DONE", 100, 1)] and stored.with_id("9")


def test_late_polls_of_a_job_that_waited_for_its_hosts_add_no_attempt(stored):
    stored.wait(400)
    stored.add_past(past(past_end(start=T0 + 100)))
    stored.tell(running(at=T0 + 10), running(at=T0 + 10, start_time=T0 + 100))
    stored.tell(past_end(start=T0 + 100, dispatch_time=T0 + 10), JobGone(job_id="1"))
    assert shown(stored) == [("1", "DONE", 100, 1)]


def test_a_cancellation_after_its_import_is_announced(stored):
    gone = JobGone(job_id="1", cause="CANCELLED", finish_time=T0 + 5, job=report())
    stored.add_past(past(gone))
    stored.tell(gone, gone)
    assert stored.published() == [("NEW_STATE", "1", "FAILED")]


def test_an_end_that_was_announced_is_not_announced_again(stored):
    start = stored.now
    Runner(stored).work(100).end()
    stored.evict()
    assert stored.add_past(past(past_end(start=start, job={"billing": 1.0}))) == ["COMPLETED"]
    stored.tell(task_ended(task_id="2.node1", start=start + 1), sender=host("node1"))
    assert stored.published().count(("NEW_STATE", "1", "DONE")) == 1


@pytest.mark.parametrize("final", [True, False])
def test_imported_cpu_time_is_in_no_scrape_once_its_id_is_polled(stored, final):
    stored.add_past(past(old_end(cpu=5000.0, final=final, cause="RESCHEDULED")))
    stored.tell(running(at=T0, submission_time=T0 if final else OLD + 111))
    scrape = Scrape(stored.cluster, Health(0, True, 0, {}, {}), stored.now, ScrapeCache())
    list(scrape.read())
    assert not any(scrape.cpu_totals.values()) and len(stored.listed()) == 1 + final


@pytest.mark.parametrize("in_memory", [True, False])
def test_a_remainder_that_vanished_gets_its_tasks(stored, in_memory):
    stored.tell(remainder("1-2", 2))
    stored.wait(300)
    stored.tell(JobGone(job_id="7"))
    stored.wait(70)
    if not in_memory:
        stored.evict()
    stored.add_past(*(past(past_end(i, job=in_array(n))) for i, n in (("8", 1), ("7", 2))))
    assert shown(stored) == [("7", "DONE", 100, 1), ("8", "DONE", 100, 1)]


def test_a_waiting_array_gets_the_tasks_that_were_cancelled_before(stored):
    stored.tell(remainder("1", 1, submission_time=OLD))
    times = {"submission_time": OLD, "finish_time": OLD + 5}
    stored.add_past(past(TasksCancelled(array_job_id="7", task_ids="1-5", **times)))
    stored.tell(past_end("7", finish=T0 + 15, submitted=OLD, job=in_array(1)))
    stored.evict()
    assert stored.report(since=-90000).total.ends == {"DONE": 1, "CANCELLED": 4}


def test_an_array_keeps_one_record(stored):
    stored.add_past(past(old_end("9", OLD + 20000, submitted=OLD + 19000, job=in_array(2))))
    stored.add_past(past(old_end("8", job=in_array(1))))
    # A file without the array's columns.
    assert stored.add_past(past(old_end("8", account="x"))) == ["COMPLETED"]
    assert len(stored.with_id("7")) == 1


@pytest.mark.parametrize(
    "poorer",
    [
        {"job": {"job_owner": "1001"}},
        {"status": None, "cause": "FAILED"},
        # Worked out from its end and a run time that leaves a suspension out.
        {"start": OLD + 50, "finish": OLD + 110, "submitted": None},
    ],
)
@pytest.mark.parametrize("first", [True, False])
def test_a_file_with_poorer_columns_doubles_and_spoils_nothing(stored, poorer, first):
    for fields in ({}, poorer)[:: -1 if first else 1]:
        stored.add_past(past(old_end(**{"status": 3} | fields)))
    [job] = stored.listed()
    assert (job.job_owner, job.job_sub_state, len(job.attempts)) == ("alice", "NONZERO_EXIT", 1)


def test_a_uid_joins_no_other_job_of_the_same_id_and_time(stored):
    stored.send(running("1", job_owner="bob"))
    stored.add_past(past(past_end(start=T0 - 50, submitted=T0 - 70, job={"job_owner": "1004"})))
    assert sorted(job.job_owner for job in stored.listed()) == ["1004", "bob"]


def test_the_same_job_in_another_time_zone_is_refused(stored):
    stored.add_past(past(old_end()))
    with pytest.raises(InvalidJobError, match=r"5\.5 h earlier; one of the two has the wrong time"):
        stored.add_past(past(old_end(start=OLD + 19810, submitted=OLD + 19800)))


@pytest.mark.parametrize("final", [True, False], ids=["jobs", "attempts"])
def test_a_job_on_a_timetable_is_whole_and_stays_small(stored, final):
    starts = [T0 - 900 * n for n in range(350, 0, -1)]
    ends = [
        past_end(start=at, submitted=at - 800, final=final, cause="RESCHEDULED") for at in starts
    ]
    for size in (130, 40):
        for first in reversed(range(0, len(ends), size)):
            own = ends[first : first + size]
            stored.add_past(*map(past, own) if final else [past(*own)])
        assert slot_time(stored) == 100 * len(ends)
    assert max(len(job.attempts) for job in stored.listed()) <= 200


@pytest.mark.parametrize(
    "order", ["poll agent", "poll import agent", "import poll agent", "poll evict import"]
)
def test_an_array_that_is_listed_as_a_plain_cancelled_job_counts_its_tasks(stored, order):
    listed = JobGone(job_id="7", cause="CANCELLED", finish_time=T0 + 5, job=report("7", **ACCOUNT))
    times = {"submission_time": T0, "finish_time": T0 + 5}
    tasks = TasksCancelled(array_job_id="7", task_ids="1-5", job_owner="alice", **times)
    rest = replace(
        listed, job=replace(listed.job, array_job_id="7", array_remainder=True, task_count=0)
    )
    steps = {
        "poll": lambda: stored.tell(listed),
        "agent": lambda: stored.tell(tasks),
        "import": lambda: stored.add_past(past(rest, tasks)),
        "evict": stored.evict,
    }
    for step in order.split():
        steps[step]()
    [row] = stored.report(since=-100, by="account").items
    assert (row.key, row.ends) == ("x", {"CANCELLED": 5})
    assert {state for _, _, state in stored.published()} == {"FAILED"}
    assert sum(totals.failed for totals in stored.cluster.accounts.values()) <= 5
