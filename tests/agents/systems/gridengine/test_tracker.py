import dataclasses

import msgspec
import pytest

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.gridengine import tracker as module
from drmon_agents.systems.gridengine.parse.accounting import parse_line
from drmon_agents.systems.gridengine.parse.defaults import Defaults
from drmon_agents.systems.gridengine.parse.details import parse_details
from drmon_agents.systems.gridengine.parse.qstat import parse_instances, parse_jobs
from drmon_agents.systems.gridengine.tracker import Poll
from drmon_schemas.codec import check_report
from drmon_schemas.reports import JobChanged
from drmon_schemas.resources import SlotInfo
from tests.harness.gridengine.polls import DETAILS, INSTANCES, NOW, ROWS, new_tracker, update
from tests.harness.gridengine.recordings import recorded

EMPTY_QUEUES = {name: dataclasses.replace(i, rows=()) for name, i in INSTANCES.items()}


def altered(name, state="r"):
    """Jobs 17-19, at the moment of that recording of their details."""
    details = parse_details(recorded(f"qalter/qstat-j-{name}.xml"))
    rows = [
        dataclasses.replace(
            row,
            state=state,
            instance="all.q@node3",
            dispatch_time=NOW,
            request=dataclasses.replace(row.request, hard=details[row.number].template.hard),
        )
        for row in parse_jobs(recorded("qalter/qstat-r.xml"))
    ]
    return {"rows": rows, "details": details}


def wallclocks(tracker, moment):
    jobs, _ = update(tracker, **moment)
    return [jobs[number].enforced.wallclock_limit for number in ("17", "18", "19")]


def test_an_unchanged_row_still_follows_the_clock_its_hold_its_details_and_the_defaults():
    row = next(r for r in ROWS if r.state == "qw" and not r.tasks)
    tracker, defaults, own = new_tracker(), Defaults(), DETAILS[row.number]

    def report(time, **more):
        poll = Poll(time=time, rows=[row], instances={}, defaults=defaults, **more)
        return tracker.update(poll)[0][row.number]

    assert report(10).current is None
    later = dataclasses.replace(own, template=msgspec.structs.replace(own.template, start_time=20))
    waiting = report(11, details={row.number: later})
    assert waiting.job_sub_state == "START_TIME" and report(19) is waiting
    assert report(20).job_sub_state is None
    row = dataclasses.replace(row, state="hqw")
    assert report(21, holds={(row.number, ()): "USER_HOLD"}).job_sub_state == "USER_HOLD"
    assert report(22, holds={(row.number, ()): "ADMIN_HOLD"}).job_sub_state == "ADMIN_HOLD"
    assert report(23).planned_duration is None
    defaults = Defaults(duration=900)
    assert report(24).planned_duration == 900


def test_every_state_of_the_recorded_cell():
    jobs, unsettled = update(new_tracker())
    assert not unsettled
    assert {key: (job.job_state, job.job_sub_state) for key, job in jobs.items()} == {
        **dict.fromkeys(["1", "2", "3.1", "3.4", "7", "8"], ("RUNNING", None)),
        "3": ("QUEUED", None),
        "4": ("QUEUED_HELD", "HOLD"),
        "5": ("QUEUED_HELD", "ERROR"),
        "6": ("SUSPENDED", "SUSPENDED_BY_USER"),
        "11": ("QUEUED_HELD", "HOLD"),
        "12": ("QUEUED", None),
        "14": ("QUEUED_HELD", "ERROR"),
    }
    assert jobs["1"].allocated_machines == [SlotInfo("node1", 4), SlotInfo("node2", 8)]
    assert jobs["5"].annotation == "can't chdir to /nonexistent: No such file or directory"
    assert (jobs["2"].submission_machine, jobs["2"].submission_time) == ("node2", 1798218024)
    assert (jobs["3"].array_remainder, jobs["3"].task_count) == (True, 5)
    assert [key for key, job in jobs.items() if job.restarted] == ["7"]
    for job in jobs.values():
        assert check_report(msgspec.to_builtins(JobChanged(job))).job == job


def test_slots_are_summed_over_a_hosts_queues_and_the_master_comes_first():
    instances = parse_instances(recorded("first-task/qstat-f.xml"))
    row = dataclasses.replace(instances["all.q@node1"].rows[0], instance="short.q@node2", slots=18)
    job = update(new_tracker(), [row], instances, {})[0]["16"]
    assert job.allocated_machines == [SlotInfo("node2", 9), SlotInfo("node1", 9)]
    assert (job.queue_name, job.current, job.enforced) == ("short.q", None, None)


def test_a_parallel_job_that_moved_between_the_listings_is_unsettled():
    jobs, unsettled = update(new_tracker(), instances=EMPTY_QUEUES)
    assert unsettled == {"1"} and "1" not in jobs
    assert jobs["2"].allocated_machines == [SlotInfo("node3", 1)]


def test_a_listing_without_times_fails_the_poll():
    with pytest.raises(PollError, match="sge_qstat"):
        update(new_tracker(), parse_jobs(recorded("mixed/qstat-r-ext.xml")))


def test_an_array_is_one_remainder_and_its_started_tasks():
    jobs, _ = update(
        new_tracker(),
        parse_jobs(recorded("mixed/qstat-ranges.xml")),
        details={},
    )
    assert {key: (job.job_state, job.task_count) for key, job in jobs.items()} == {
        "13": ("QUEUED_HELD", 44),
        "14": ("QUEUED", 999),
        "14.1": ("RUNNING", 1),
    }
    assert jobs["14"].held_task_count == 101


def test_a_task_that_waits_again_stays_its_own_job():
    tracker = new_tracker()
    running, _, waiting, _ = rows = parse_jobs(recorded("mixed/qstat-ranges.xml"))
    update(tracker, rows, details={})
    merged = dataclasses.replace(waiting, tasks=(*running.tasks, range(2, 1_000_001)))
    jobs, _ = update(tracker, [merged], details={})
    assert {key: job.task_count for key, job in jobs.items()} == {"14.1": 1, "14": 999_999}


def test_rescheduling_keeps_the_first_submission_time_and_a_late_line_finds_its_attempt():
    tracker = new_tracker()
    again = next(row for row in ROWS if row.number == "7")
    first = dataclasses.replace(again, state="r", instance="short.q@node1", dispatch_time=NOW - 30)
    submitted = dataclasses.replace(DETAILS["7"], submission_time=NOW - 32)
    update(tracker, [first], EMPTY_QUEUES, {"7": submitted})
    waiting = update(tracker, parse_jobs(recorded("mixed/qstat-just-rescheduled.xml")))[0]["7"]
    assert (waiting.job_state, waiting.restarted) == ("QUEUED", True)
    assert waiting.submission_time == update(tracker)[0]["7"].submission_time == NOW - 32
    update(tracker, [], details={})
    lines = [parse_line(t) for t in recorded("files/accounting").splitlines() if ":resched:" in t]
    jobs = [tracker.account(line).job for line in lines]
    assert [job.dispatch_time for job in jobs] == [NOW - 30, again.dispatch_time]
    assert {job.submission_time for job in jobs} == {NOW - 32}


def test_a_job_that_was_seen_being_deleted_is_cancelled_even_if_its_line_is_late():
    tracker = new_tracker()
    update(tracker, [dataclasses.replace(row, state="ds") for row in ROWS if row.number == "6"])
    update(tracker, [], details={}, time=NOW + 15)
    text = next(t for t in recorded("files/accounting").splitlines() if ":susp:" in t)
    assert tracker.account(parse_line(text)).end.cause == "CANCELLED"


def test_the_enforced_limit_is_the_one_at_dispatch():
    tracker = new_tracker()
    update(tracker, **altered("after", "hqw"))
    assert wallclocks(tracker, altered("running")) == [300, 300, 600]
    assert wallclocks(tracker, altered("altered-running")) == [300, 300, 600]


def test_the_enforced_limit_is_unknown_if_a_qalter_may_have_come_after_the_dispatch():
    assert wallclocks(new_tracker(), altered("running")) == [
        300,
        None,
        None,
    ]
    tracker = new_tracker()
    update(tracker, **altered("after", "hqw"))
    assert wallclocks(tracker, altered("altered-running")) == [None, 300, 600]


def test_a_queue_limit_that_the_job_has_long_outlived_was_not_its_own():
    short = {
        n: dataclasses.replace(i, limits=i.limits | {"h_rt": 60}) for n, i in INSTANCES.items()
    }
    assert update(new_tracker(), instances=short)[0]["8"].enforced.wallclock_limit == 60
    later = update(new_tracker(), instances=short, time=NOW + 3600)
    assert later[0]["8"].enforced.wallclock_limit is None


def test_details_are_bounded_running_first_and_every_job_gets_its_turn(monkeypatch):
    monkeypatch.setattr(module, "DETAILS_PER_POLL", 6)
    monkeypatch.setattr(module, "REVISITS_PER_POLL", 2)
    tracker, asked = new_tracker(), []
    for turn in range(8):
        asked.append(tracker.details_wanted(ROWS))
        update(tracker, details={n: DETAILS[n] for n in asked[-1]}, time=NOW + turn)
    assert asked[0] == ["1", "2", "3", "6", "7", "8"]
    assert asked[1][:5] == ["4", "5", "11", "12", "14"]
    assert {len(numbers) for numbers in asked[2:]} == {2}
    assert {number for numbers in asked[2:] for number in numbers} == DETAILS.keys()
    released = [dataclasses.replace(r, state="qw") if r.number == "4" else r for r in ROWS]
    assert tracker.details_wanted(released)[0] == "4"
