import os

from drmon_agents.scheduler.commands import Output
from drmon_agents.systems.gridengine import plans
from drmon_agents.systems.gridengine.cell import Cell
from drmon_agents.systems.gridengine.client import Client
from drmon_agents.systems.gridengine.parse.defaults import Consumable
from drmon_agents.systems.gridengine.parse.qstat import QueueInstance
from drmon_agents.systems.gridengine.plans import Planner
from drmon_agents.systems.gridengine.readers import defaults
from drmon_agents.systems.gridengine.readers.defaults import DefaultsReader
from tests.harness.gridengine.polls import NO_LIMITS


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
    return {
        f"q@{h}": QueueInstance("q", h, "", 8, NO_LIMITS, (), {"mem_free": kinds[h]}) for h in kinds
    }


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
    plan = Planner({"mem_free": 50}, found, {}, ()).waiting(2)
    assert (plan.duration, plan.memory, plan.origins.planned_memory) == (None, 100, "DECLARED")
    assert Planner({}, found, {}, ()).waiting(2) == plans.NO_PLAN


def test_a_job_older_than_sge_request_has_no_origin(tmp_path):
    cell = Cell(tmp_path, "default")
    cell.common.mkdir(parents=True)
    (cell.common / "sge_request").write_text("-l h_rt=60")
    os.utime(cell.common / "sge_request", (1000, 1000.5))
    found = DefaultsReader(Qconf(admin=False), cell).before_first_poll()
    asked = [Planner({"h_rt": 60}, found, found.requests_at(t)) for t in (999, 1000)]
    assert [each.origin("h_rt") for each in asked] == [None, "EQUALS_DEFAULT"]
