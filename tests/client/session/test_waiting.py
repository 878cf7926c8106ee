"""The sessions' `wait` and `drmon wait`, against a real daemon."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import drmon as package
from drmon import MonitoringSession
from drmon.session import waiting as wait_module
from drmon_schemas.enums import JobState
from drmon_schemas.reports import (
    JobGone,
    TasksCancelled,
)
from tests.harness.arrays import remainder, task_end, task_runs, task_waits
from tests.harness.processes import drmon
from tests.harness.reports import T0, ended, running, waiting
from tests.harness.senders import Scheduler
from tests.harness.waiting import wait_for


def test_what_wait_returns(site, scheduler, session):
    with ThreadPoolExecutor() as pool:
        early = pool.submit(session.wait, "1", 40)
        error = waiting("2", JobState.QUEUED_HELD, job_sub_state="ERROR")
        scheduler.send(error, waiting("3"), JobGone(job_id="3"), running("1"))
        assert session.wait("2", 40).job_sub_state == "ERROR"
        assert session.wait("3", 40).job_state == "UNDETERMINED"
        with pytest.raises(TimeoutError, match="job 2 has not ended"):
            session.wait("2", 0.2, error_holds=False)
        with pytest.raises(TimeoutError, match="job 9 has not been reported"):
            session.wait("9", 0)
        with pytest.raises(package.UnknownJobError):
            session.wait("9", appear_within=0.2)
        assert not early.done()
        scheduler.send(ended("1", 3))
        assert early.result().exit_status == 3


def test_an_array_is_not_over_while_a_tasks_end_may_still_come(site):
    site.start_broker()
    site.start_daemon()
    scheduler, session = Scheduler(site), MonitoringSession(site.url)
    scheduler.send(remainder("1-3", of="1-3"), task_end(1), task_end(3, 5), JobGone(job_id="7"))
    site.job("7", taskCount=0)
    with pytest.raises(TimeoutError):
        session.wait("7", 0)
    scheduler.send(task_end(2, 4))
    job = session.wait("7", 40)
    assert (job.job_id, job.exit_status, job.array.failed_task_ids) == ("7.2", 4, "2-3")
    assert session.get_job("7").array == job.array


def test_a_task_that_has_not_started_is_waited_for(site, scheduler, session):
    scheduler.send(remainder("1-3"))
    site.job("7")
    for task in ("7.2", "7_2"):
        with pytest.raises(TimeoutError):
            session.wait(task, 0, appear_within=0)
    scheduler.send(task_end(2, 4), TasksCancelled(array_job_id="7", task_ids="3"))
    assert session.wait("7_2\n", 40).exit_status == 4
    assert session.wait("7_3", 40).job_sub_state == "CANCELLED"


def test_an_array_is_finished_when_its_remaining_tasks_are_held_for_an_error(
    site, scheduler, session
):
    error = {"state": JobState.QUEUED_HELD, "job_sub_state": "ERROR"}
    scheduler.send(task_waits(1, of="1-2", **error), task_runs(2))
    site.job("7.2")
    with pytest.raises(TimeoutError):
        session.wait("7", 0)
    scheduler.send(task_end(2))
    job = session.wait("7", 40)
    assert (job.job_state, job.job_sub_state) == ("QUEUED_HELD", "ERROR")


def test_an_old_array_does_not_answer_for_a_new_job_of_its_id(site, scheduler, session):
    later = T0 + 86400
    scheduler.send(
        *(task_end(index, 4, array=array) for array in "567" for index in (1, 2)),
        waiting("5", submission_time=later),
        remainder("1", submission_time=later),
        task_end(1, array="6", submitted=later, start=later + 1, finish=later + 2),
    )
    site.job("6.1", jobState="DONE")
    assert session.wait("6", 40).job_state == "DONE"
    for job_id in ("5", "7", "7.1"):
        with pytest.raises(TimeoutError):
            session.wait(job_id, 0)
    scheduler.send(JobGone(job_id="7"))
    assert session.wait("7", 40).job_state == "UNDETERMINED"


def test_an_ended_job_does_not_answer_for_one_that_the_next_poll_will_show(
    site, scheduler, session
):
    def poll(**fields):
        before = site.get("status")["schedulers"][0]["lastSuccess"]
        scheduler.status(poll_ok=True, interval=60, **fields)
        wait_for(lambda: site.get("status")["schedulers"][0]["lastSuccess"] > before)

    now = time.time()
    scheduler.send(ended("1", 3), ended("2", 4), ended("4000", 5, finish=now), ended("4001"))
    site.job("4001")
    poll()
    assert session.wait("4000", 0).exit_status == 5
    assert session.wait("1", 0, appear_within=0).exit_status == 3
    reused, kept, old = (wait_module.Wait(session.api, i, 0, 120, True) for i in ("1", "2", "4001"))
    for fields in ({"poll_duration": 100}, {"backlog": 1}):
        assert all(isinstance(wait.poll_once(), float) for wait in (reused, kept, old))
        poll(**fields)
    assert isinstance(reused.poll_once(), float)
    scheduler.batch(scheduler.sent + 1, waiting("1", submission_time=now))
    site.job("1", jobState="QUEUED")
    assert kept.poll_once().exit_status == 4
    with pytest.raises(TimeoutError, match="has not ended"):
        reused.poll_once()

    scheduler.status(poll_ok=False, interval=0.1)
    wait_for(lambda: site.get("status")["schedulers"][0]["stale"])
    with pytest.raises(package.FatalError, match="may have passed to a new job"):
        session.wait("2", appear_within=0.3)


def test_a_timeout_also_bounds_the_wait_for_a_daemon_that_hangs(monkeypatch):
    monkeypatch.setattr(wait_module, "MIN_REQUEST_TIMEOUT", 0.05)
    monkeypatch.setattr("drmon.api.connection.TIMEOUT", 3600)
    monkeypatch.setattr(wait_module, "TIMEOUT", 3600)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(package.UnavailableError):
        MonitoringSession(f"127.0.0.1:{silent.getsockname()[1]}").wait("1", 0)


def test_the_commands_exit_status(site, scheduler):
    killed = ended("3", None)
    killed.end.terminating_signal = "SIGTERM"
    cancelled = JobGone(job_id="4", cause="CANCELLED", finish_time=time.time())
    scheduler.send(ended("1"), ended("2", 3), killed, waiting("4"), cancelled, running("5"))
    site.job("5")
    for job_id, status in {"1": 0, "2": 3, "3": 143, "4": 125, "5": 124, "6": 125}.items():
        done = drmon("wait", job_id, "--timeout", 0.3, "--appear-within", 0, "--url", site.url)
        assert (done.returncode, done.stderr.count("\n")) == (status, int(status > 0)), done.stderr
