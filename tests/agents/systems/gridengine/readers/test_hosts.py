"""The poll of hosts, on a cell whose commands print what a test tells them to."""

import re

import pytest

from drmon.display.resources import machine_advice, machine_table
from drmon_agents.scheduler.commands import Output
from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.gridengine.cell import Cell
from drmon_agents.systems.gridengine.client import Client
from drmon_agents.systems.gridengine.parse.qconf import HOSTS_PER_POLL
from drmon_agents.systems.gridengine.readers.hosts import GRACE, ConfigurationReader, HostsReader
from drmon_agents.systems.gridengine.slots import calculator
from tests.harness.gridengine.recordings import recorded

DENIED = Output("qconf", 1, "", 'denied: host "node9" is not an admin host\n')
NO_QUOTAS = Output("qconf", 1, "", "No resource quota set found\n")
HUNG = PollError("qconf gave no answer within 30 s")


class Canned(Client):
    """Answers by a command's first flag."""

    def __init__(self, **answers):
        self.answers = {"xml": qhost("node1"), "srqs": NO_QUOTAS, "sq": ""} | answers
        self.calls = []

    async def run(self, name, *args, **_):
        self.calls.append((name, *args))
        answer = self.answers[args[0][1:]]
        answer = answer(args) if callable(answer) else answer
        if isinstance(answer, Exception):
            raise answer
        return Output(name, 0, answer, "") if isinstance(answer, str) else answer


def qhost(*names, everywhere="", **resources):
    """Idle hosts with all.q (8 slots) and short.q (2). A resource is `dominance:value`."""
    body = "<hostvalue name='load_avg'>0.50</hostvalue>" + everywhere
    for name, text in resources.items():
        dominance, value = text.split(":")
        body += f"<resourcevalue name='{name}' dominance='{dominance}'>{value}</resourcevalue>"
    for queue, slots in (("all.q", 8), ("short.q", 2)):
        body += f"<queue name='{queue}'><queuevalue name='slots'>{slots}</queuevalue></queue>"
    hosts = "".join(f"<host name='{name}'>{body}</host>" for name in names)
    return f"<qhost><host name='global'>{everywhere}</host>{hosts}</qhost>"


def quota(*rules, name="q"):
    return f"{{\n name {name}\n enabled TRUE\n" + "".join(f" limit {r}\n" for r in rules) + "}\n"


@pytest.fixture
def poll(tmp_path):
    async def run(client, bootstrap="ignore_fqdn false"):
        cell = Cell(tmp_path, "default")
        cell.common.mkdir(exist_ok=True, parents=True)
        (cell.common / "bootstrap").write_text(bootstrap)
        return await HostsReader(client, cell).poll({})

    return run


def slots(resources):
    return [machine.slots for machine in resources.machines.values()]


async def test_recorded_configurations(poll):
    full = Canned(xml=recorded("slots/qhost.xml"), srqs=recorded("slots/qconf-srqs.txt"))
    host = (await poll(full)).machines["node1"]
    assert (host.slots, host.slots_limited_by) == (6, "host slots")
    assert host.drms_specific["quotas"] == {"lim/1": "2 per user"}
    assert host.drms_specific["quotasRead"] and "slotsNotice" not in host.drms_specific
    assert slots(await poll(Canned(srqs=recorded("slots/qconf-srqs-two-rules.txt")))) == [8]
    assert slots(await poll(Canned(sq=recorded("slots/qconf-sq.txt")))) == [8]


@pytest.mark.parametrize(
    ("bootstrap", "expected"),
    [
        ("ignore_fqdn true\ndefault_domain none", [3, 4, 5]),
        ("ignore_fqdn false\ndefault_domain none", [10, 10, 5]),
        ("ignore_fqdn false\ndefault_domain hpc.example", [3, 10, 5]),
    ],
)
async def test_host_names_are_compared_as_the_cell_compares_them(poll, bootstrap, expected):
    rules = quota(
        "hosts nod?1 to slots=3", "hosts node2.other to slots=4", "hosts NODE3* to slots=5"
    )
    client = Canned(xml=qhost(*(f"node{n}.hpc.example" for n in (1, 2, 3))), srqs=rules)
    assert slots(await poll(client, bootstrap)) == expected


async def test_a_hosts_own_subordinates_beat_its_groups_and_those_the_default(poll):
    client = Canned(
        xml=qhost("n1", "n2", "n3", "n4"),
        sq="qname short.q\nsubordinate_list all.q=1,[@big=slots=5(all.q:0:sr, \\\n"
        "      gone.q:1:lr)],[n2=NONE], \\\n   [@odd=all.q=2]\n",
        shgrpl="@big\n@odd\n@small\n",
        shgrp="group_name @big\nhostlist n1 \\\n  @small\ngroup_name @small\nhostlist n2\n"
        "group_name @odd\nhostlist n3\n",
    )
    assert slots(await poll(client)) == [5, 10, 9, 8]


async def test_lists_that_do_not_exist_hold_nobody_and_a_unix_group_holds_anybody(poll):
    client = Canned(
        xml=qhost("n1", "n2"),
        srqs=quota(
            "users {@gone} to slots=9",
            "hosts @gone to slots=9",
            "users {@staff} hosts n1 to slots=1",
            "hosts {*} to slots=3",
        ),
        sul="staff\nunused\n",
        su="name staff\ntype ACL\nentries ann,@physics\n",
    )
    assert slots(await poll(client)) == [10, 3]
    assert ("qconf", "-su", "staff") in client.calls


async def test_a_rule_that_no_job_reaches_neither_binds_nor_shows(poll):
    rules = quota("users {*} to slots=4", "users ann to slots=2", "hosts {*} to slots=1")
    host = (await poll(Canned(srqs=rules))).machines["node1"]
    assert (host.slots, host.drms_specific["quotas"]) == (10, {"q/1": "4 per user (shared)"})


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("$num_proc*1.75", 3),
        ("$num_proc+$licences*2-1", 7),
        ("$num_proc-3", 0),
        ("2.5", 2),
        ("$num_proc-$load_short", None),
        ("$tokens", None),
        ("$absent", None),
        ("$num_proc^2", None),
    ],
)
async def test_formulas_use_only_values_that_hold_still(poll, formula, expected):
    listing = qhost("n", num_proc="hl:2.0", licences="gf:3", load_short="hl:1.0", tokens="hc:4")
    client = Canned(xml=listing, srqs=quota(f"hosts {{*}} to slots={formula}"))
    host = (await poll(client)).machines["n"]
    assert host.slots == expected
    assert ("quota q/1" in host.drms_specific.get("slotsNotice", "")) == (expected is None)
    assert set(re.findall(r"\$(\w+)", formula)) <= set(client.calls[-1][-1].split(","))


async def test_a_host_that_is_closed_to_serial_jobs_only_is_available(poll):
    rules = quota("pes * hosts n1 to slots=8", "hosts {*} to slots=0")
    machines = (await poll(Canned(xml=qhost("n1", "n2"), srqs=rules))).machines
    assert [(m.slots, m.available) for m in machines.values()] == [(0, True), (0, False)]
    assert [m.drained for m in machines.values()] == [False, True]


@pytest.mark.parametrize(
    ("states", "available", "drained"),
    [
        (("d", ""), True, False),
        (("d", "D"), False, True),
        (("s", "dE"), False, True),
        (("d", "E"), False, False),
        (("du", "du"), False, False),
    ],
)
async def test_a_host_is_drained_if_only_an_admin_keeps_jobs_out(poll, states, available, drained):
    marked = (f"<queuevalue name='state_string'>{state}</queuevalue></queue>" for state in states)
    text = re.sub("</queue>", lambda _: next(marked), qhost("n1"))
    host = (await poll(Canned(xml=text))).machines["n1"]
    assert (host.available, host.drained) == (available, drained)
    assert (host.slots, host.configured_slots) == (2 if available else 0, 10)


async def test_many_rules_that_bind_together_are_counted(poll):
    rules = quota(*(f"users u{n} hosts {{*}} to slots=1" for n in range(6)), "to slots=0")
    host = (await poll(Canned(srqs=rules))).machines["node1"]
    assert (host.slots, host.slots_limited_by) == (6, "quota q/1, quota q/2, quota q/3, 4 more")


async def test_too_hard_a_problem_gives_no_figure(poll, monkeypatch):
    monkeypatch.setattr(calculator, "STEPS", 0)
    host = (await poll(Canned(srqs=quota("to slots=3")))).machines["node1"]
    assert host.slots is None and "overlap" in host.drms_specific["slotsNotice"]


@pytest.mark.parametrize(
    ("answers", "reason"),
    [
        ({"srqs": DENIED}, "does not run on an admin host"),
        ({"sq": HUNG}, "no answer within 30 s"),
        ({"srqs": quota("to slots=1")[:-2]}, "whole quota set"),
        ({"srqs": quota("classes x to slots=1")}, "the rule q/1"),
        ({"srqs": quota("hosts n*&!n1 to slots=1")}, "logical expression"),
        ({"sq": "qname short.q\nsubordinate_list cores=2(all.q)\n"}, "subordinate_list"),
    ],
)
async def test_a_configuration_that_cannot_be_read_is_named(poll, answers, reason):
    host = (await poll(Canned(xml=qhost("n", slots="hc:6.0"), **answers))).machines["n"]
    assert (host.slots, host.drms_specific["quotasRead"]) == (6, False)
    assert re.match(f"quotas were not read.*{reason}", host.drms_specific["slotsNotice"])


async def test_the_configuration_is_read_at_intervals_and_outlasts_a_short_failure():
    client, now = Canned(srqs=quota("to slots=1")), 0
    reader = ConfigurationReader(client, 10, lambda: now)

    async def at(time, answer):
        nonlocal now
        now, client.answers["srqs"] = time, answer
        configuration = await reader.current()
        return configuration.why_unread or configuration.rules[0].slots

    assert await at(0, quota("to slots=1")) == "1"
    assert await at(9, quota("to slots=2")) == "1"
    assert await at(10, HUNG) == "1"
    assert await at(11, quota("to slots=2")) == "2"
    assert await at(11 + 10 * GRACE - 1, HUNG) == "2"
    assert await at(11 + 10 * GRACE, HUNG) == str(HUNG)
    assert await at(100, quota("to slots=3")) == "3"
    assert "admin host" in await at(110, DENIED)


async def test_hosts_that_the_global_value_hides_are_asked_about_in_turn(tmp_path):
    def hosts_shown(args):
        return "".join(recorded("slots/qconf-se.txt").replace("node1", n) for n in args[1::2])

    names = [f"n{number}" for number in range(HOSTS_PER_POLL + 5)]
    # One host holds 9 of the cell's 9 slots.
    full = "<resourcevalue name='slots' dominance='gc'>0.0</resourcevalue>"
    used = "<queuevalue name='slots_used'>9</queuevalue></queue>"
    listing = qhost("busy", *names, everywhere=full).replace("</queue>", used, 1)
    client = Canned(xml=listing, se=hosts_shown)
    hosts = HostsReader(client, Cell(tmp_path, "default"), interval=3600)
    assert slots(await hosts.poll({})) == [9] + [6] * HOSTS_PER_POLL + [None] * 5
    assert slots(await hosts.poll({})) == [9] + [6] * len(names)
    await hosts.poll({})
    assert [call[1] for call in client.calls].count("-se") == 2


async def test_load_is_beside_the_machine_and_changes_nothing_in_it(poll):
    idle = await poll(Canned(xml=qhost("n", load_short="hl:0.25")))
    alarm = "<queuevalue name='state_string'>aA</queuevalue></queue>"
    busy = await poll(Canned(xml=qhost("n", load_short="hl:9.5").replace("</queue>", alarm)))
    assert (idle.loads, busy.loads) == ({"n": 0.25}, {"n": 9.5})
    assert idle.machines == busy.machines
    assert (await poll(Canned())).loads == {}


async def test_many_hosts_take_no_more_commands_and_share_the_work(poll, monkeypatch):
    solved = []
    fit = calculator.fit
    monkeypatch.setattr(calculator, "fit", lambda *args: solved.append(args) or fit(*args))
    names = [f"n{number}" for number in range(10_000)]
    client = Canned(
        xml=qhost(*names),
        srqs=quota("projects {*} hosts {@g1} to slots=1", "hosts {@g*} to slots=5"),
        shgrpl="".join(f"@g{n}\n" for n in range(50)),
        shgrp="".join(f"group_name @g{n}\nhostlist {' '.join(names[n::100])}\n" for n in range(50)),
        sprjl="red\nblue\n",
    )
    found = slots(await poll(client))
    assert [found.count(n) for n in (7, 5, 10)] == [100, 4900, 5000]
    assert (len(solved), len(client.calls)) == (3, 6)


async def test_what_drmon_machines_shows(poll):
    rules = quota("users {*} hosts {n1} to slots=2", "hosts {n2} to slots=$absent")
    machines = list((await poll(Canned(xml=qhost("n1", "n2"), srqs=rules))).machines.values())
    heading, one, two = (" ".join(line.split()) for line in machine_table(machines, None))
    assert "LIMITED BY QUOTAS" in heading
    assert one.startswith("n1 ok - -/10 queue slots 2 per user [q/1]")
    assert two.startswith("n2 ok - - - -")
    assert machine_advice(machines)[-1].startswith("n2: slots are unknown: quota q/2")

    machines = list((await poll(Canned(xml=qhost("n1", "n2"), srqs=DENIED))).machines.values())
    heading, one, _ = machine_table(machines, None)
    assert "QUOTAS" not in heading and "queue slots, quotas not read" in one
    assert machine_advice(machines)[0].startswith("2 machines: quotas were not read")
