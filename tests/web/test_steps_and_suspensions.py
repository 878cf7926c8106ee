"""Steps, stretches, floors and disabled hosts: on the page, and in the metrics."""

import contextlib
import re
import time

import pytest

from drmon_schemas.enums import JobState, Scope
from drmon_schemas.reports import JobGone, MachineChanged, QueueChanged, StepFacts
from drmon_schemas.resources import Limits, MachineInfo, QueueInfo
from tests.harness.daemon.scraping import scrape
from tests.harness.reports import ended, line, running, task
from tests.harness.senders import Host, Scheduler
from tests.harness.site import Site
from tests.harness.web.page import stat
from tests.harness.web.scene import MARKUP

MIB = 2**20


def populate(site):
    """Job 1 lost a step and succeeded, 2 is suspended on node1, and 3 runs on disabled node2."""
    now = time.time()
    start, facts = now - 100, {"submission_time": now - 200}
    limits = {"enforced": Limits(memory_limit=200 * MIB, wallclock_limit=600), **facts}

    def step(number, **end):
        times = {"start": start + number, "finish": start + number + 1}
        said = StepFacts(name=MARKUP if number else "hold", task_count=1, **end)
        return line("1", str(number), scope=Scope.STEP, step=said, peak_memory=90 * MIB, **times)

    paused = {"suspension_frees_slots": True, "suspended_time": 34, **limits}
    whole = {"start": start, "finish": now - 10, "scope": Scope.ATTEMPT, "cpu": 70}
    Scheduler(site).send(
        MachineChanged(MachineInfo(name="node1", slots=4, available=True)),
        MachineChanged(MachineInfo(name="node2", slots=0, available=False)),
        QueueChanged(QueueInfo(name="all.q", slots=4, slots_used=5)),
        running("1", start, {"node1": 2}, spare_slots=1, **limits),
        step(0, cause="MEMORY_LIMIT", terminating_signal="SIGKILL"),
        *(step(number, exit_status=0) for number in range(1, 60)),
        ended("1", submitted=now - 200, **whole),
        JobGone(job_id="1"),
        running("2", start, {"node1": 4}, **limits),
        running("2", start, {"node1": 4}, JobState.SUSPENDED, **paused),
        running("3", start, {"node2": 5}, job_owner="bob", **facts),
    )
    Host(site).sample(task("2", start=start, cpu=3, memory=MIB, processes=1))
    site.job("3", jobState="RUNNING")
    site.job("2", cpuTime=3)


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    with contextlib.closing(Site(tmp_path_factory.mktemp("marks"))) as site:
        site.start_broker()
        site.start_daemon()
        populate(site)
        yield site


def test_a_job_whose_step_was_killed_for_memory(cell, page, expect):
    page.goto(f"{cell.url}/#/jobs/1")
    finding = page.locator(".finding").first
    expect(finding).to_contain_text(re.compile("Out of memory.*hold.*200 ?MiB.*the script went on"))
    expect(stat(page, "CPU time").locator(".value")).to_have_text("1m 10s")
    expect(stat(page, "Peak memory").locator(".value")).to_contain_text("≥ ")
    expect(stat(page, "Peak memory").locator(".meter.unknown")).to_have_count(1)
    expect(stat(page, "Slots")).to_contain_text("asked for 1, and the scheduler gives whole cores")
    steps = page.get_by_role("region", name="Steps").locator("tbody tr")
    expect(steps).to_have_count(50)
    expect(steps.first).to_contain_text("out of memory, SIGKILL")
    expect(steps.last).to_contain_text(f"59{MARKUP}Done")
    page.goto(f"{cell.url}/#/jobs")
    expect(page.locator("tr", has_text="out of memory")).to_contain_text("Done")


def test_a_suspended_job(cell, page, expect):
    page.goto(f"{cell.url}/#/jobs/2")
    stretches = page.get_by_role("region", name="Allocation over time").locator("tbody tr")
    expect(stretches).to_contain_text(["running4node1 (4)", "suspendedslots freed4node1 (4)"])
    expect(stat(page, "Run time")).to_contain_text("suspended for")


def test_a_disabled_host_makes_no_share_above_the_whole(cell, page, expect):
    page.goto(cell.url)
    expect(stat(page, "Slots in use").locator(".value")).to_have_text("56%5 of 9")
    expect(page.get_by_role("region", name="Queues")).to_contain_text("5 (4 on offer)")
    page.goto(f"{cell.url}/#/hosts/node2")
    expect(stat(page, "Slots in use").locator(".value")).to_have_text("50 on offer")


def test_the_metrics_tell_floors_and_hold_no_suspension_against_an_owner(cell):
    found, alice = scrape(cell), '{owner="alice",queue="all.q"}'
    marks = (f'drmon_job_floor{{figure="{key}",job_id="1"}}' for key in ("peakMemory", "cpuTime"))
    assert list(map(found.get, marks)) == [1, None]
    assert found['drmon_job_failed_steps{job_id="1"}'] == 1
    assert 'drmon_job_memory_efficiency_ratio{job_id="1"}' not in found
    assert found['drmon_job_machine_slots{job_id="2",machine="node1"}'] == 0
    assert found['drmon_machine_slots_used{machine="node1"}'] == 0
    assert found[f"drmon_owner_slots_used{alice}"] == 0
    wastes = ("idle_slots", "unmeasured_slots", "unused_memory_bytes")
    assert not found.keys() & {f"drmon_owner_{name}{alice}" for name in wastes}
