"""An array's own record, as agents' records change it."""

import random

import pytest

from drmon_daemon.state.job_index import EVICT_AFTER, job_for_id
from drmon_daemon.state.views.job import job_info
from drmon_schemas.enums import JobState
from drmon_schemas.reports import JobGone, TasksCancelled
from drmon_schemas.task_ids import task_ranges
from tests.harness.arrays import remainder, task_end, task_runs, task_waits
from tests.harness.daemon.bench import host
from tests.harness.reports import T0, ended, task

LATER = T0 + 500


def whole(bench, array_id="7"):
    return job_info(bench.cluster, job_for_id(bench.cluster.jobs.with_id(array_id)), bench.now)


def told(bench, topic_id="7"):
    """The events that the topic has retained."""
    bench.events()
    return [a.event for a in bench.announcements if a.topic_id == topic_id and a.retain]


def failures_counted(bench):
    bench.commit()
    return sum(outcomes.failed for outcomes in bench.cluster.outcomes.values())


def cancelled(task_ids):
    return TasksCancelled(
        array_job_id="7", task_ids=task_ids, job_owner="alice", submission_time=T0
    )


def test_the_id_stands_for_the_array_and_not_for_the_task_that_took_it(bench):
    bench.send(remainder("1-300", of="1-300"))
    for number in range(1, 301):
        job_id = "7" if number == 300 else str(7 + number)
        status = int(number in (7, 50, 51, 52))
        bench.send(task_runs(number, job_id), task_end(number, status, job_id))
    job = whole(bench)
    assert (job.job_state, job.job_sub_state, job.exit_status) == ("FAILED", "TASKS_FAILED", None)
    assert (job.array.size, job.array.floors, job.array.ended) == (300, (), True)
    assert job.array.counts == {"DONE": 296, "FAILED": 4}
    assert (job.array.failed_task_ids, job.annotation) == ("7,50-52", "296 done, 4 failed")
    assert "DONE" not in [event.job.job_state for event in told(bench)]
    assert told(bench)[-1].job.array == job.array
    assert [event.job.job_state for event in told(bench, "7_300")] == ["RUNNING", "DONE"]


def test_the_topic_soon_has_the_task_that_took_the_id(bench):
    bench.send(task_runs(1, "8"), remainder("2"), task_runs(2, "7"))
    bench.wait(0.5)
    assert told(bench)[-1].job.annotation == "2 running"


@pytest.mark.parametrize("named", [True, False])
def test_an_array_whose_last_task_is_heard_of_first(bench, named):
    if not named:
        bench.sample(task("7", cpu=3))
    bench.send(task_runs(2, "7", of="1-2"), task_runs(1, "8"), task_end(2, 0, "7"))
    bench.wait(1)
    assert (whole(bench).job_state, bench.job("7").job_state) == ("RUNNING", "DONE")
    bench.send(task_end(1, 0, "8"))
    assert [event.job.job_state for event in told(bench)] == ["RUNNING", "DONE"]
    assert len(bench.cluster.jobs) == 3


def test_cancelled_tasks_fail_an_array_whose_others_succeed(bench):
    bench.send(remainder("1-6", of="1-6"), task_runs(1), cancelled("4-5"), remainder("2-3,6"))
    assert whole(bench).array.counts == {"QUEUED": 3, "RUNNING": 1}
    bench.send(*map(task_end, (1, 2, 3, 6)), JobGone(job_id="7"))
    job = whole(bench)
    assert (job.job_state, job.job_sub_state) == ("FAILED", "CANCELLED")
    assert (job.array.never_started_count, job.array.never_started_task_ids) == (2, "4-5")
    assert failures_counted(bench) == 2


@pytest.mark.parametrize("seed", range(12))
def test_never_started_tasks_count_once_however_they_are_told(bench, seed):
    bench.send(*map(task_runs, range(1, 7)), remainder("7-200", of="1-200"))
    words = [
        cancelled("7-200"),
        cancelled("100-120"),
        JobGone(job_id="7", cause="CANCELLED", job=remainder("7-200", numbered=seed % 2).job),
        JobGone(job_id="7.9", cause="CANCELLED", job=task_waits(9).job),
    ]
    random.Random(seed).shuffle(words)
    for record in words:
        bench.send(record)
        failures_counted(bench)
    assert not whole(bench).array.ended
    bench.send(*map(task_end, range(1, 7)))
    array = whole(bench).array
    assert (array.ended, array.counts, array.never_started_count) == (True, {"DONE": 6}, 194)
    assert (array.never_started_task_ids, failures_counted(bench)) == ("7-200", 194)


def test_an_agent_that_tells_only_counts(bench):
    def rest(task_ids):
        return remainder(task_ids, numbered=False)

    bench.send(task_end(1), task_runs(2), rest("3-6"))
    array = whole(bench).array
    assert (array.size, array.floors, array.counts["QUEUED"]) == (6, ("size",), 4)
    bench.send(rest("3-6"), task_end(2), task_runs(3), rest("6"), task_end(3))
    bench.send(task_end(6), JobGone(job_id="7"))
    assert not whole(bench).array.ended
    bench.wait(61)
    array = whole(bench).array
    assert (array.state, array.counts) == ("UNDETERMINED", {"DONE": 4, "UNDETERMINED": 2})
    assert array.undetermined_task_ids is None


def test_an_end_that_overtakes_a_poll_leaves_no_task_over(bench):
    bench.send(task_end(1), remainder("1-2", numbered=False), task_end(2), JobGone(job_id="7"))
    bench.wait(61)
    assert (whole(bench).job_state, whole(bench).array.size) == ("DONE", 2)


def test_a_cancelled_remainder_without_numbers(bench):
    rest = remainder("3-9", numbered=False)
    bench.send(task_runs(1), rest, JobGone(job_id="7", cause="CANCELLED", job=rest.job))
    bench.send(task_end(1), task_end(2))
    array = whole(bench).array
    assert (array.size, array.never_started_count, array.never_started_task_ids) == (9, 7, None)
    assert failures_counted(bench) == 7


def test_late_word_settles_an_array(bench):
    bench.send(remainder("1-4", of="1-4"), task_runs(1), task_end(2))
    bench.send(JobGone(job_id="7"), JobGone(job_id="7.1"))
    bench.wait(61)
    assert not whole(bench).array.ended
    bench.wait(61)
    assert (whole(bench).job_state, whole(bench).array.undetermined_task_ids) == (
        "UNDETERMINED",
        "1,3-4",
    )
    bench.send(task_end(1), task_end(3), cancelled("4"))
    bench.wait(11)
    assert told(bench)[-1].job.annotation == "3 done, 1 never started"


def test_silence_ends_no_array(bench):
    bench.send(remainder("1-2", of="1-2"), task_end(1), JobGone(job_id="7"))
    bench.wait(3 * EVICT_AFTER, polling=False)
    assert (whole(bench).job_state, whole(bench).stale) == ("RUNNING", True)
    assert whole(bench).annotation == "1 done, 1 not reported"
    bench.wait(1)
    assert not whole(bench).array.ended
    bench.send(task_end(2))
    assert whole(bench).job_state == "DONE"


def test_an_array_stays_in_memory_until_its_last_task_has_ended(bench):
    bench.send(remainder("1-2", of="1-2"), task_end(1, 3), task_runs(2), JobGone(job_id="7"))
    for _ in range(3):
        bench.wait(EVICT_AFTER)
    assert [job.job_id for job in bench.cluster.jobs.values()] == ["7", "7.2"]
    bench.send(task_end(2))
    assert whole(bench).array.failed_task_ids == "1"
    bench.wait(EVICT_AFTER)
    assert not bench.cluster.jobs and not bench.cluster.jobs.open_arrays()


def test_a_requeued_task_counts_once(bench):
    bench.send(task_runs(1, of="1"), task_end(1, 1, final=False), task_waits(1))
    assert whole(bench).array.counts == {"REQUEUED": 1}
    bench.send(task_runs(1, at=T0 + 60), task_end(1, 1, start=T0 + 60, finish=T0 + 70))
    assert whole(bench).job_state == "FAILED"
    # Slurm can requeue a task that has ended.
    bench.wait(500)
    again = {"drms_specific": {"restarts": 2}}
    bench.send(task_runs(1, at=LATER + 1, submission_time=LATER, **again))
    assert (whole(bench).job_state, whole(bench).array.ended) == ("RUNNING", False)
    bench.send(task_end(1, submitted=LATER, start=LATER + 1, finish=LATER + 9, job=again))
    bench.send(task_end(1, 1, start=T0 + 60, finish=T0 + 70))
    assert whole(bench).array.counts == {"DONE": 1}


@pytest.mark.parametrize("task_first", [True, False])
def test_a_reused_id_is_another_array(bench, task_first):
    bench.send(remainder("1-3", of="1-3"), task_end(1, 1), task_end(2, 1), JobGone(job_id="7"))
    bench.wait(500)
    old = whole(bench)
    new = [task_runs(1, at=LATER + 1, submission_time=LATER), remainder("2", submission_time=LATER)]
    bench.send(*(new if task_first else new[::-1]))
    bench.send(task_end(3, job={"dispatch_time": T0 + 10}))
    assert whole(bench).job_uid != old.job_uid
    assert whole(bench).array.counts == {"QUEUED": 1, "RUNNING": 1}


def test_a_plain_job_takes_over_an_old_arrays_id(bench):
    bench.send(task_end(1, 1, of="1"))
    bench.wait(500)
    bench.send(ended("7", submitted=LATER, start=LATER, finish=LATER + 1))
    assert (whole(bench).array, told(bench)[-1].job.job_state) == (None, "DONE")


def test_a_host_cannot_add_to_an_array(bench):
    bench.send(task_runs(1, of="1"))
    bench.send(task_end(1, 1, "local-a@node1"), sender=host("node1"))
    assert whole(bench).array.counts == {"RUNNING": 1}


def test_an_array_that_is_first_heard_of_by_its_cancelled_tasks(bench):
    bench.send(TasksCancelled(array_job_id="7", task_ids="2-9"))
    bench.wait(1)
    bench.send(task_end(1, of="1-9"))
    job = told(bench)[-1].job
    assert (job.job_owner, job.job_name, job.job_state) == ("alice", "work", "FAILED")


def test_tasks_that_are_held_for_an_error(bench):
    error = {"state": JobState.QUEUED_HELD, "job_sub_state": "ERROR"}
    bench.send(task_waits(1, **error), remainder("2-4", **error))
    assert (whole(bench).array.state, whole(bench).array.error_count) == ("QUEUED_HELD", 4)


def test_many_tasks_publish_their_array_by_the_clock(bench):
    bench.send(task_runs(0, of="0-99999"))
    for second in range(30):
        bench.send(*(task_end(second * 40 + number) for number in range(1, 41)))
        bench.wait(1)
    assert len(told(bench)) == 3
    assert len(job_for_id(bench.cluster.jobs.with_id("7")).array.tasks.edges) == 4


def test_an_event_leaves_out_a_list_that_is_too_long(bench):
    rng = random.Random(1)
    task_ids = ",".join(map(str, sorted(rng.sample(range(10**6), 12_000))))
    bench.send(cancelled(task_ids))
    bench.wait(1)
    assert told(bench)[-1].job.array.never_started_task_ids is None
    assert sum(map(len, task_ranges(whole(bench).array.never_started_task_ids))) == 12_000


@pytest.mark.parametrize("task_ids", ["9-1", "1-9:0", "1-" + "9" * 30, "1,2,4-4000000000:2"])
def test_numbers_that_cannot_be_kept_leave_the_size_a_floor(bench, task_ids):
    bench.send(task_runs(1, of=task_ids), cancelled(task_ids))
    assert (whole(bench).array.size, whole(bench).array.floors) == (1, ("size",))


@pytest.mark.parametrize("polled_to_its_end", [False, True])
def test_a_size_that_only_accounting_tells_counts(bench, polled_to_its_end):
    bench.send(task_runs(1), cancelled("2-3"), *[task_end(1)] * polled_to_its_end)
    assert whole(bench).array.floors == ("size",)
    bench.send(task_end(1, of="1-3"))
    array = whole(bench).array
    assert (array.size, array.floors, array.ended) == (3, (), True)


@pytest.mark.parametrize("numbered", [True, False])
@pytest.mark.parametrize("seed", range(40))
def test_any_course_of_an_array_comes_out_true(bench, seed, numbered):
    """Polls miss short tasks, accounting lags, and on odd seeds the last task takes the id."""
    rng = random.Random(seed)
    size = rng.randint(1, 25)
    of = f"1-{size}" if numbered else None
    waiting, running, lagging, truth = list(range(1, size + 1)), [], [], {}
    names, listed = {}, set()
    while waiting or running or lagging or listed:
        for _ in range(rng.randrange(4)):
            if waiting and numbered and names and rng.random() < 0.2:
                number = waiting.pop(rng.randrange(len(waiting)))
                truth[number] = "NEVER"
                lagging.append(cancelled(str(number)))
            elif waiting:
                running.append(number := waiting.pop(0))
                names[number] = "7" if seed % 2 and not waiting else str(7 + number)
        for number in [number for number in running if rng.random() < 0.5]:
            running.remove(number)
            truth[number] = rng.choice(["DONE", "DONE", "FAILED"])
            lagging.append(task_end(number, int(truth[number] != "DONE"), names[number], of=of))
        poll = [task_runs(number, names[number], of=of) for number in running]
        if waiting:
            poll.append(remainder(",".join(map(str, waiting)), of=of, numbered=numbered))
        present = {record.job.job_id for record in poll}
        bench.send(*poll, *(JobGone(job_id=job_id) for job_id in sorted(listed - present)))
        listed = present
        bench.send(*(lagging.pop(0) for _ in range(rng.randint(0, len(lagging)))))
        bench.wait(2)
        if job_for_id(bench.cluster.jobs.with_id("7")):
            array = whole(bench).array
            others = array.never_started_count + array.unreported_count
            assert sum(array.counts.values()) + others == array.size <= size
            assert "UNDETERMINED" not in array.counts
            assert not (array.ended and (waiting or running or lagging))
    bench.wait(61)
    array = told(bench)[-1].job.array
    assert (array.ended, array.size) == (True, size)
    for fate, text in ("FAILED", array.failed_task_ids), ("NEVER", array.never_started_task_ids):
        assert {n for part in task_ranges(text) for n in part} == {
            number for number in truth if truth[number] == fate
        }
    assert (array.state == "DONE") == (set(truth.values()) == {"DONE"})


def test_a_task_that_ran_and_was_cancelled_after_a_requeue_did_start(bench):
    bench.send(task_runs(1, of="1"), task_end(1, 1))
    bench.wait(500)
    bench.send(task_waits(1, submission_time=LATER, drms_specific={"restarts": 1}))
    bench.send(JobGone(job_id="7.1", cause="CANCELLED"))
    array = whole(bench).array
    assert (array.failed_task_ids, array.never_started_count) == ("1", 0)
