"""Defaults and plans in the cases that the lab's cell does not have."""

import dataclasses
import math
import os

import pytest

from drmon_agents.scheduler.commands import Output
from drmon_agents.systems.gridengine import plans
from drmon_agents.systems.gridengine.cell import Cell
from drmon_agents.systems.gridengine.client import Client
from drmon_agents.systems.gridengine.jobs.attempts import plan_of_line
from drmon_agents.systems.gridengine.parse.accounting import parse_line
from drmon_agents.systems.gridengine.parse.defaults import (
    Consumable,
    Defaults,
    SiteRequests,
    parse_requests,
)
from drmon_agents.systems.gridengine.parse.limits import NAMES
from drmon_agents.systems.gridengine.parse.qstat import QueueInstance
from drmon_agents.systems.gridengine.plans import HardRequests, QueueShare
from drmon_agents.systems.gridengine.readers import defaults
from drmon_agents.systems.gridengine.readers.defaults import DefaultsReader
from tests.harness.gridengine.recordings import recorded

FREE = dict.fromkeys(NAMES, math.inf)
SHARES = [QueueShare("q@a", 2, FREE), QueueShare("q@b", 3, FREE)]
BOTH = {"q@a": {"mem_free": True}, "q@b": {"mem_free": True}}


class Qconf(Client):
    def __init__(self, admin):
        self.admin, self.calls = admin, []

    async def run(self, name, *args, **_):
        self.calls.append(args[0])
        if not self.admin:
            return Output(name, 1, "", 'denied: host "a" is not an admin host')
        answers = {
            "-ssconf": "default_duration INFINITY\n",
            "-sconf": "reporting_params flush_time=00:00:20\n",
            "-sc": "mem_free mf MEMORY <= YES YES 1k 0\nscratch s MEMORY <= YES YES 1G 0\n",
            "-sq": "qname q\ncomplex_values NONE\n",
            "-se": "hostname global\ncomplex_values NONE\nhostname b\ncomplex_values NONE\n"
            "hostname a\ncomplex_values slots=2, \\\n   mem_free=4G\n",
        }
        return Output(name, 0, answers[args[0]], "")


def instances(kind_on_a):
    kinds = {"a": kind_on_a, "b": "hl"}
    return {f"q@{h}": QueueInstance("q", h, "", 8, FREE, (), {"mem_free": kinds[h]}) for h in kinds}


@pytest.mark.parametrize(
    ("text", "amounts"),
    [
        ("# -l h_rt=1\n-cwd -l h_rt=1:0:0,mf=1k # why\n", {"h_rt": 3600, "mem_free": 1000}),
        ("-soft -l h_rt=5 -hard -l 'h_cpu=7'\n-l h_cpu=8, arch=lx*", {"h_cpu": 8}),
        ("-l h_rt=5\n-clear\n-l", {}),
    ],
)
def test_sge_request(text, amounts):
    assert parse_requests(text, {"mf": "mem_free"}) == amounts


async def test_an_admin_host_reads_seldom_and_sees_what_a_load_hides(tmp_path):
    client, now = Qconf(admin=True), 0.0
    reader = DefaultsReader(client, Cell(tmp_path, "default"), lambda: now)
    found = await reader.poll(instances("hl"))
    assert found.consumables == {"mem_free": Consumable("YES", 1000)}
    assert found.capacities == {"q@a": {"mem_free": True}, "q@b": {"mem_free": False}}
    assert await reader.poll(instances("hc")) == found
    assert client.calls == ["-ssconf", "-sc", "-sq", "-sconf", "-se"]
    assert reader.flush_time == 20
    now, client.admin = defaults.INTERVAL, False
    assert await reader.poll(instances("hl")) == found
    assert client.calls[5:] == ["-ssconf"]


async def test_a_submit_host_knows_requests_but_no_defaults(tmp_path):
    reader = DefaultsReader(Qconf(admin=False), Cell(tmp_path, "default"))
    await reader.poll(instances("hc"))
    found = await reader.poll(instances("hl"))
    plan = plans.waiting_plan(HardRequests({"mem_free": 50}, {}, ()), 2, found, reserved=False)
    assert (plan.duration, plan.memory, plan.origins.planned_memory) == (None, 100, "DECLARED")
    assert plans.waiting_plan(HardRequests({}, {}, ()), 2, found, reserved=False) == plans.NO_PLAN


def test_a_job_older_than_sge_request_has_no_origin(tmp_path):
    cell = Cell(tmp_path, "default")
    cell.common.mkdir(parents=True)
    (cell.common / "sge_request").write_text("-l h_rt=60")
    os.utime(cell.common / "sge_request", (1000, 1000.5))
    found = DefaultsReader(Qconf(admin=False), cell).before_first_poll()
    asked = [HardRequests({"h_rt": 60}, found.requests_at(t)) for t in (999, 1000)]
    assert [each.origin("h_rt") for each in asked] == [None, "EQUALS_DEFAULT"]


@pytest.mark.parametrize(
    ("counted", "capacities", "memory"),
    [
        ("YES", BOTH, 50),
        ("JOB", BOTH, 10),
        ("HOST", BOTH, 20),
        ("YES", BOTH | {"q@b": {"mem_free": False}}, None),
        ("YES", {}, None),
    ],
)
def test_a_parallel_jobs_memory(counted, capacities, memory):
    found = Defaults(consumables={"mem_free": Consumable(counted, 10)}, capacities=capacities)
    assert (
        plans.placed_plan(HardRequests({}, {}), SHARES, {}, found, reserved=False).memory == memory
    )


def test_a_request_decides_over_a_queues_soft_limit_and_a_reservation_over_defaults():
    shares, found = [QueueShare("q@a", 1, FREE | {"s_rt": 500})], Defaults(duration=900)
    bounds = FREE | {"h_rt": 550, "s_rt": 500}
    plan = plans.placed_plan(HardRequests({"h_rt": 550}, {}), shares, bounds, found, reserved=False)
    assert (plan.duration, plan.origins.planned_duration) == (550, "DECLARED")
    assert plan.origins.wallclock_limit == "INHERITED"
    assert (
        plans.placed_plan(HardRequests({}, {}), shares, bounds, found, reserved=True).duration
        is None
    )


def test_an_accounting_line_gets_defaults_only_if_they_are_of_its_day():
    lines = filter(None, map(parse_line, recorded("files/accounting").splitlines()))
    line = next(each for each in lines if each.start_time and each.slots == 1)
    line = dataclasses.replace(line, category="", reservation_id=None)
    found = Defaults(duration=900, requests=SiteRequests(), since=line.start_time)
    newer = dataclasses.replace(found, since=line.start_time + 1)
    assert plan_of_line(line, FREE, found).duration == 900
    assert plan_of_line(line, FREE | {"h_rss": 2**30}, found).enforced.memory_limit == 2**30
    assert plan_of_line(line, FREE, newer) == plans.NO_PLAN
    plan = plan_of_line(dataclasses.replace(line, category="-l h_rt=60"), FREE, newer)
    assert (plan.duration, plan.origins.wallclock_limit) == (60, "DECLARED")
