"""An array's failed tasks, by cause."""

from collections import Counter
from unittest import mock

import pytest

from drmon_daemon.findings import past as past_module
from drmon_daemon.findings.evidence import Evidence
from drmon_daemon.findings.failed_tasks import Cause, FailedTasks
from drmon_daemon.findings.judge import judge
from drmon_daemon.findings.past import Past
from drmon_daemon.storage.blocks import pack_block
from drmon_schemas.enums import JobState, Scope, SubState
from drmon_schemas.reports import JobGone, StepFacts, TasksCancelled
from drmon_schemas.resources import Limits
from drmon_schemas.wording import Wording
from tests.harness.arrays import remainder, task_end, task_runs, task_waits
from tests.harness.daemon.bench import host
from tests.harness.daemon.past import past, past_end
from tests.harness.daemon.stage import MIB, Stage
from tests.harness.reports import T0, line, task_ended

ONE_RANGE = Wording(array="-t {}", one_range=True)


def groups(judged, array="7"):
    return [
        (each.summary.partition(":")[0], each.array_task_ids) for each in judged.findings(array)
    ]


def run(judged, of, statuses):
    judged.send(*(task_end(number, status, of=of) for number, status in statuses.items()))


def test_groups_come_largest_first_with_their_advice_and_outlast_memory_and_a_restart(judged):
    of, limit = "1-9", {"enforced": Limits(wallclock_limit=600)}
    run(judged, of, {1: 0, 2: 3, 3: 0, 4: 3, 6: 3, 7: 139, 8: 139, 9: 0})
    judged.send(task_runs(5, of=of, **limit), task_end(5, None, of=of, cause="WALLCLOCK_LIMIT"))
    expected = [
        ("3 of its 9 tasks exited with status 3", "2-6:2"),
        (
            "2 of its 9 tasks exited with status 139, "
            "which usually means SIGSEGV (a segmentation fault)",
            "7-8",
        ),
        ("1 of its 9 tasks ran out of time", "5"),
    ]
    assert groups(judged) == expected
    judged.evict()
    pack_block(judged.store.connection, 0)
    judged.store.connection.commit()
    judged.restart()
    assert not judged.cluster.jobs and groups(judged) == expected
    first, _, last = judged.findings("7")
    assert first.advice.endswith("Resubmit them with `--tasks=2-6:2`.")
    assert first.summary.endswith(": 2-6:2.") and first.machines == ["node1"]
    assert "`#T 20`" in last.advice and last.job_ids == ["7", "7.5"]
    hidden = judged.findings("7", sees=lambda other: False)[-1]
    assert "#T" not in hidden.advice and hidden.job_ids == ["7"]


def step(number, step_id="0", **facts):
    return line(f"7.{number}", step_id, None, cpu=None, scope=Scope.STEP, step=StepFacts(**facts))


def test_done_tasks_whose_steps_failed_are_listed_as_their_records_come(judged):
    judged.send(*(task_runs(number, of="1-8") for number in range(1, 9)))
    crash = {"step_id": "0", "rank": 0, "terminating_signal": "SIGSEGV"}
    judged.send(task_ended("7.6", "0.0", **crash), sender=host("node1"))
    judged.send(step(1, exit_status=0), step(2, cause=SubState.MEMORY_LIMIT))
    # The script of task 4 has stopped a helper.
    judged.send(step(4, cause=SubState.CANCELLED, terminating_signal="SIGTERM"))
    run(judged, "1-8", dict.fromkeys(range(1, 8), 0) | {8: 3})
    assert [ids for _, ids in groups(judged)] == ["2", "6", "8"]
    judged.send(step(5, cause=SubState.MEMORY_LIMIT), step(3, exit_status=3))
    judged.send(step(6, exit_status=1), step(7, cause=SubState.WALLCLOCK_LIMIT))
    one = "The scheduler counts 1 of its 8 tasks as done, but it had a step"
    expected = [
        (
            "The scheduler counts 2 of its 8 tasks as done, "
            "but each had a process killed for lack of memory",
            "2,5",
        ),
        (f"{one} or rank that exited with status 3", "3"),
        (f"{one} or rank that was killed by SIGSEGV (a segmentation fault)", "6"),
        (f"{one} stopped at a time limit of its own", "7"),
        ("1 of its 8 tasks exited with status 3", "8"),
    ]
    assert groups(judged) == expected
    assert judged.cluster.jobs.with_id("7")[0].array.tasks.count([JobState.DONE]) == 7
    judged.evict()
    pack_block(judged.store.connection, 0)
    judged.store.connection.commit()
    judged.restart()
    assert not judged.cluster.jobs and groups(judged) == expected
    advice = judged.findings("7")[0].advice
    assert advice.startswith("Ask for more memory") and advice.endswith("`--tasks=2,5`.")


def test_a_done_task_leaves_the_list_when_it_is_run_again(judged):
    judged.send(task_runs(1, of="1-2"), task_runs(2, of="1-2"), step(1, exit_status=3))
    run(judged, "1-2", {1: 0, 2: 0})
    assert judged.only("TASKS_FAILED", "7").array_task_ids == "1"
    judged.wait(100)
    judged.send(task_runs(1, of="1-2", at=judged.now, restarted=True))
    assert judged.kinds("7") == []


def test_one_range_at_a_time_keeps_the_arrays_stride(judged):
    judged.speaks(ONE_RANGE)
    run(judged, "1-51:10", {1: 0, 11: 1, 21: 1, 31: 0, 41: 0, 51: 1})
    assert "each of `-t 11-21:10`, `-t 51-51:10`." in judged.only("TASKS_FAILED", "7").advice


def test_long_lists_and_many_causes_are_bounded_and_lose_no_task(judged):
    squares = {n * n: 1 for n in range(1, 120)}
    run(judged, "1-20000", squares | {n * n + 1: n for n in range(2, 12)})
    first, *_, rest = found = judged.findings("7")
    assert len(found) == 6 and first.array_task_ids == ",".join(map(str, squares))
    assert max(len(first.summary), len(first.advice)) < 200 and "arrayTaskIds" in first.advice
    assert rest.summary.startswith("6 of its 20,000 tasks failed in several other ways")


def test_the_list_says_when_it_may_not_be_whole(judged):
    judged.send(remainder("3", of="1-3"), task_runs(2), task_end(1, 1))
    assert judged.only("TASKS_FAILED", "7").summary.endswith("so the list may grow.")
    judged.send(JobGone(job_id="7.2"), JobGone(job_id="7"), task_end(3))
    for _ in range(3):
        judged.wait(70)
    assert judged.only("TASKS_FAILED", "7").summary.endswith("1 more ended with no record.")


def test_held_and_cancelled_tasks(judged):
    def held(number, why):
        fields = {"of": "1-6", "state": JobState.QUEUED_HELD, "job_sub_state": why}
        stopped = task_end(number, None, cause=SubState.RESCHEDULED, final=False)
        return task_runs(number), stopped, task_waits(number, **fields)

    judged.send(*held(1, SubState.ERROR), *held(2, SubState.MEMORY_LIMIT))
    judged.send(*held(3, SubState.USER_HOLD), TasksCancelled(array_job_id="7", task_ids="4-6"))
    assert groups(judged) == [
        ("1 of its 6 tasks met an error and is held", "1"),
        ("1 of its 6 tasks ran out of memory and is held", "2"),
        ("3 of its tasks were cancelled before starting.", "4-6"),
    ]
    assert not any("Resubmit" in each.advice for each in judged.findings("7"))


def test_an_imported_array_is_not_mixed_with_an_earlier_one_of_the_same_id(judged):
    def array(start, status):
        for number in (1, 2):
            own = {"array_job_id": "7", "array_task_id": number}
            end = past_end(f"7.{number}", start, status=status, submitted=start - 5, job=own)
            yield past(end)

    judged.add_past(*array(T0 - 10**5, 4))
    judged.add_past(*array(T0 - 10**7, 5))
    found = judged.only("TASKS_FAILED", "7")
    assert found.summary.startswith("2 of its 2 or more tasks exited with status 4: 1-2; the list")


def test_the_store_is_asked_again_only_once_more_tasks_have_failed(judged):
    with mock.patch.object(past_module, "failed_tasks", wraps=past_module.failed_tasks) as query:
        run(judged, "1-4", {1: 0})
        assert groups(judged) == [] and query.call_count == 0
        run(judged, "1-4", {2: 1})
        judged.findings("7")
        run(judged, "1-4", {3: 0})
        assert groups(judged)[0][1] == "2" and query.call_count == 1
        run(judged, "1-4", {4: 1})
        assert groups(judged)[0][1] == "2,4"


def test_cancelled_tasks_that_never_started_can_be_resubmitted(judged):
    judged.send(remainder("1-6", of="1-6"), TasksCancelled(array_job_id="7", task_ids="4-6"))
    assert judged.findings("7")[0].advice.endswith("To run them, resubmit with `--tasks=4-6`.")


@pytest.mark.parametrize("hangs", [True, False])
def test_the_advice_knows_of_a_tasks_hang_or_leak(hangs):
    stage = Stage()
    script = stage.job("7.3", array_job_id="7", array_task_id=3, array_task_ids="3")
    script.cpus, script.more["memory_limit"] = 1, 1000 * MIB
    stage.play(320, lambda: setattr(script, "memory", script.memory + 30 * MIB * (not hangs)))
    script.cpus = 0
    cause = SubState.WALLCLOCK_LIMIT if hangs else SubState.MEMORY_LIMIT
    stage.play(400 * hangs).end("7.3", cause)
    group = FailedTasks(Cause(cause), [3], "3", Counter(), stage.cluster.newest("7.3"), 0)
    array = stage.cluster.newest("7")
    found = judge(Evidence(stage.cluster, array, stage.bench.now, Past([group]), lambda job: True))
    assert ("It had hung" if hangs else "look for a leak") in found.findings[0].advice
