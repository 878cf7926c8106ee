"""Deleted tasks of arrays, where there is no reporting file."""

import json

import pytest

from drmon_agents.scheduler.protocol import Progress
from drmon_agents.systems.gridengine.logs.cancellations import Cancellations
from tests.harness.reports import report
from tests.harness.saved_state import Disk


class Agent:
    """Array 7 has tasks 1-10. Only the saved state outlives a restart."""

    def __init__(self, flush_time=15):
        self.disk, self.flush_time = Disk(), flush_time
        self.restart()

    def restart(self):
        self.cancellations = Cancellations(self.disk.restart())

    def poll(self, time, waiting=None, running=(), during=()):
        self.cancellations.poll_begins()
        if during:
            self.read(time, *during)
        facts = {"array_job_id": "7", "array_task_ids": "1-10", "job_owner": "eve"}
        jobs = [report(f"7.{n}", array_task_id=n, dispatch_time=1, **facts) for n in running]
        if waiting:
            jobs.append(report("7", waiting_task_ids=waiting, **facts))
        self.cancellations.after_poll(jobs, (), time, self.flush_time)
        self.disk.commit()

    def read(self, time, *tasks, there=True, lost=False):
        for task in tasks:
            self.cancellations.ran("7", "eve", task)
        progress = Progress(time, len(tasks), there and not tasks, lost)
        records = self.cancellations.after_accounting("accounting", progress)
        self.disk.commit()
        return [record.task_ids for record in records]


def test_a_task_whose_line_is_late_is_not_cancelled():
    agent = Agent()
    agent.poll(0, "1-10")
    agent.poll(10, "6-10", running=[3])
    assert agent.read(24) == agent.read(25, 1, 2) == []
    agent.poll(25, "7-10")
    assert agent.read(30) == ["4-5"]
    assert agent.read(39, 6) == agent.read(100) == []
    agent.poll(100)
    assert (agent.read(119), agent.read(120), agent.read(200)) == ([], ["7-10"], [])
    agent.poll(200)
    assert list(agent.disk.stored) == ["gridengine-arrays-followed"]


def test_a_line_that_overtakes_a_poll_or_comes_just_before_a_crash_is_remembered():
    agent = Agent()
    agent.poll(0)
    agent.poll(10, "1-10", during=[1])
    agent.read(11, 2)
    agent.restart()
    agent.read(500, 3)
    agent.poll(500)
    assert agent.read(520) == ["4-10"]


@pytest.mark.parametrize(("polled_before", "expected"), [(True, ["2-4"]), (False, [])])
def test_tasks_that_left_before_the_array_was_first_seen(polled_before, expected):
    agent = Agent()
    if polled_before:
        agent.poll(0)
    agent.read(5, 1)
    agent.poll(10, "5-10")
    assert agent.read(100) == expected


def test_nothing_is_cancelled_without_every_line():
    agent = Agent()
    agent.poll(0, "1-10")
    agent.poll(10, "3-10")
    assert agent.read(100, there=False) == agent.read(101, lost=True) == []
    agent.restart()
    agent.poll(110, "5-10")
    agent.poll(120, "5-9")
    assert agent.read(200) == ["10"]


def test_with_an_unknown_flush_time_only_a_later_line_shows_that_none_is_held_back():
    agent = Agent(flush_time=None)
    agent.poll(0, "1-10")
    agent.poll(10, "3-10")
    assert agent.read(300) == agent.read(301, 1) == []
    assert agent.read(310) == ["2"]


def test_the_saved_form_of_an_array_does_not_change():
    agent = Agent()
    agent.poll(0, "3-10", running=[2])
    saved = b'{"owner":"eve","submission_time":%s,"open":"3-10","explained":"","requeued":[]}'
    submitted = json.dumps(report("7").submission_time).encode()
    assert agent.disk.stored["gridengine-array:7"] == saved % submitted
