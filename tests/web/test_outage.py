"""A job's charts after an outage of the daemon, in headless Chromium."""

import contextlib
import re
import sqlite3
import time

import pytest

from drmon_daemon.state.figures.series import job_series
from drmon_daemon.storage.persistence import load_job
from drmon_daemon.storage.reader import Reader
from drmon_daemon.storage.schema import FILE_NAME
from drmon_schemas.reports import JobGone
from tests.harness.reports import ended, running, task, task_ended
from tests.harness.senders import Host, Scheduler
from tests.harness.waiting import wait_for
from tests.harness.web.page import card

GIB, INTERVAL = 2**30, 0.5


def stored_series(site):
    """What a daemon that started now would have."""
    path = site.folder / "daemon" / FILE_NAME
    with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as store:
        (body,) = Reader(store).jobs_with_id("1")
    return job_series(load_job(body), "uid")


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_young_job_that_fails_unseen_keeps_its_chart(site, page, expect, how):
    site.start_broker()
    daemon, scheduler, host = site.start_daemon(), Scheduler(site), Host(site)
    began = time.time()
    scheduler.send(running("1", began, submission_time=began))
    site.job("1")

    def saved_a_step():
        now = time.time()
        host.sample(task(start=began, cpu=now - began, memory=GIB), interval=INTERVAL)
        return any(stored_series(site).cpus)

    # The first regular checkpoint is only after a minute.
    wait_for(saved_a_step, timeout=40)
    getattr(daemon, how)()
    site.start_daemon()
    finish = time.time()
    host.send(task_ended(start=began, finish=finish, cpu=finish - began))
    times = {"submitted": began, "start": began, "finish": finish, "cpu": finish - began}
    scheduler.send(ended("1", 1, **times), JobGone(job_id="1"))
    site.job("1", jobState="FAILED")
    page.goto(f"{site.url}/#/jobs/1")
    expect(card(page, "CPUs kept busy").locator(".chart")).to_be_visible()
    expect(card(page, "Memory held").locator(".chart")).to_have_attribute(
        "aria-label", re.compile("at most 1 GiB")
    )
