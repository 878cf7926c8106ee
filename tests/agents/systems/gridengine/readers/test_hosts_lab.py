"""A host's slots against the number of jobs that a real cell runs on it.

Each round gives every host a configuration of its own, and fills them all at once.
"""

import asyncio
import shlex
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest

from drmon_agents.scheduler import commands
from drmon_agents.systems.gridengine.cell import Cell
from drmon_agents.systems.gridengine.client import Client
from drmon_agents.systems.gridengine.parse.qstat import parse_instances
from drmon_agents.systems.gridengine.readers.hosts import HostsReader
from tests.harness.labs.gridengine import gridengine_lab
from tests.harness.processes import DRMON, clean_environment
from tests.harness.site import Site
from tests.harness.waiting import wait_for

DOMAIN = "hpc.example"
NODES = [f"node{number}" for number in range(1, 10)]
QUEUES = ("all.q", "short.q", "third.q")


@dataclass
class Case:
    """In the texts, HOST stands for the host that the case gets."""

    slots: int
    limited_by: str
    host_slots: int | None = None
    #: Each is a quota set, with `;` between its rules. They are named for the host: node1a, ...
    sets: tuple[str, ...] = ()
    #: Each is a queue, an attribute and its value on this host.
    settings: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    #: The user, the number of jobs and qsub's options, of the submissions that fill the host best.
    fill: tuple[str, ...] = ("alice 12",)
    #: The slots once jobs have been offered to every queue as well, if that suspends some.
    flooded: tuple[int, str] | None = None
    quotas: dict[str, str] | None = None


def subordinate(queue, value):
    return f"{queue} subordinate_list {value}"


DISABLE = ("qmod -d short.q@HOST",)
RECORDED = [
    Case(10, "queue slots"),
    Case(6, "host slots", host_slots=6),
    Case(5, "quota HOSTa/1", host_slots=6, sets=("hosts {HOST} to slots=5",)),
    Case(
        6,
        "host slots",
        host_slots=6,
        sets=("users {*} hosts {HOST} to slots=2",),
        fill=("alice 4", "bob 4", "nobody 4"),
        quotas={"HOSTa/1": "2 per user"},
    ),
    Case(
        8,
        "quota HOSTa/1, quota HOSTa/2",
        sets=("queues all.q hosts {HOST} to slots=7; hosts {HOST} to slots=1",),
    ),
    Case(8, "queue slots (short.q disabled)", commands=DISABLE),
    Case(
        8,
        "subordination to short.q",
        settings=(subordinate("short.q", "all.q=1"),),
        fill=("alice 12 -q all.q",),
        flooded=(2, "queue slots (all.q suspended by subordination)"),
    ),
    Case(
        8,
        "subordination to all.q",
        settings=(subordinate("all.q", "short.q=4"),),
        flooded=(8, "queue slots (short.q suspended by subordination)"),
    ),
    Case(8, "subordination to short.q", settings=(subordinate("short.q", "slots=8(all.q:0:sr)"),)),
    Case(
        3,
        "quota HOSTa/1",
        host_slots=6,
        sets=("queues all.q hosts {HOST} to slots=3",),
        commands=DISABLE,
    ),
]
OTHERS = [
    # Each pair of three queues may hold 3: in fractions 4.5 jobs would fit.
    Case(
        4,
        "quota HOSTa/1, quota HOSTb/1, quota HOSTc/1",
        settings=("third.q slots 2",),
        sets=tuple(
            f"queues {pair} hosts HOST to slots=3"
            for pair in ("all.q,short.q", "short.q,third.q", "all.q,third.q")
        ),
        fill=("alice 2 -q all.q", "alice 1 -q short.q", "alice 1 -q third.q"),
    ),
    Case(
        3,
        "quota HOSTa/2 (shared)",
        commands=("group @inHOST HOST", "group @outHOST @inHOST"),
        sets=("hosts @outHOST,!@inHOST to slots=1; hosts @outHOST to slots=3",),
    ),
    Case(
        4,
        "quota HOSTa/cores",
        commands=("qconf -mattr exechost complex_values num_proc=3 HOST",),
        sets=("name cores hosts {x*|HOST*} to slots=$num_proc*1.9-1",),
    ),
    # Alice's jobs match the first rule, and so do not count against the second.
    Case(
        5,
        "quota HOSTa/1, quota HOSTa/2",
        sets=("users alice hosts HOST to slots=1; users * hosts HOST to slots=4",),
        fill=("alice 3", "bob 6"),
        quotas={"HOSTa/1": "1 for users alice"},
    ),
    Case(
        4,
        "quota HOSTa/1, quota HOSTa/2",
        sets=("users {@arusers} hosts HOST to slots=2; hosts HOST to slots=0",),
        fill=("nobody 2", "alice 3", "bob 3"),
        quotas={"HOSTa/1": "2 per user of @arusers"},
    ),
    Case(
        5,
        "quota HOSTa/1, quota HOSTa/3",
        sets=(
            "projects {*} hosts HOST to slots=2; pes * hosts HOST to slots=9;"
            " pes !* hosts HOST to slots=1",
        ),
        fill=("alice 3 -P red", "alice 3 -P blue", "alice 3"),
        quotas={"HOSTa/1": "2 per project", "HOSTa/2": "9 for PEs *", "HOSTa/3": "1 for PEs !*"},
    ),
    # A rule on another resource hides the rest of its set, and a disabled set counts for nothing.
    Case(
        9,
        "quota HOSTa/2",
        sets=(
            "queues !short.q hosts HOST to h_vmem=1G; hosts HOST to slots=1",
            "hosts HOST to slots=2",
        ),
        commands=("qconf -mattr resource_quota enabled false HOSTb",),
    ),
    # Not `{*}`: the scheduler may then pass over the whole host once its first queue is full.
    Case(2, "quota HOSTa/1", sets=("queues {all.q,short.q} hosts {HOST} to slots=1",)),
    # The superior's own jobs pass a slot-wise threshold.
    Case(
        6,
        "subordination to short.q",
        settings=("short.q slots 6", subordinate("short.q", "slots=4(all.q)")),
        fill=("alice 8 -q short.q",),
    ),
    Case(
        5,
        "subordination to third.q",
        settings=(
            "third.q slots 1",
            subordinate("third.q", "slots=5(short.q)"),
            subordinate("short.q", "slots=7(all.q)"),
        ),
    ),
    Case(
        4,
        "subordination to short.q",
        settings=(subordinate("short.q", "slots=4(all.q)"),),
        commands=DISABLE,
    ),
    # With no threshold the superior may fill all its slots but one.
    Case(
        9,
        "subordination to short.q",
        commands=(
            "group @subHOST HOST",
            "qconf -mattr queue subordinate_list all.q short.q@@subHOST",
        ),
        fill=("alice 9 -q all.q", "alice 1 -q short.q"),
        flooded=(2, "queue slots (all.q suspended by subordination)"),
    ),
    Case(2, "queue slots (all.q suspended)", commands=("qmod -sq all.q@HOST",)),
    Case(
        0,
        "quota HOSTa/1",
        sets=("users {*} hosts HOST to slots=0",),
        quotas={"HOSTa/1": "0 per user"},
    ),
    Case(5, "queue slots", settings=("all.q slots 3",), host_slots=7),
    Case(
        3,
        "quota HOSTb/1",
        sets=("hosts {HOST} to slots=4", "hosts {HOST} to slots=3", "hosts {!node*} to slots=1"),
        host_slots=5,
    ),
    Case(
        10,
        "queue slots",
        sets=("users !bob hosts HOST to slots=2",),
        fill=("alice 4", "bob 10"),
        quotas={"HOSTa/1": "2 for users !bob"},
    ),
]
CASES = RECORDED + OTHERS

PRELUDE = """set -e; cd "$SGE_ROOT/../tmp"
group() { printf 'group_name %s\\nhostlist %s\\n' "$1" "$2" >object; qconf -Ahgrp object; }
as() { setpriv --reuid "$1" --regid "$(id -g "$1")" --clear-groups env HOME=/ "${@:2}"; }
"""


class LabClient(Client):
    def __init__(self, lab, where):
        self.prefix = lab.prefix(where)

    async def run(self, name, *args, **_):
        program, *prefix = self.prefix
        command = (Path(program), *prefix, name, *args)
        return await commands.run(*command, env=clean_environment(), timeout=30)


class Bench:
    def __init__(self, lab):
        self.lab = lab
        self.cell = Cell(lab.folder / "root", "default")
        # One for the whole module: it has to follow every change.
        self.hosts = HostsReader(LabClient(lab, "bob@master"), self.cell, interval=0)

    def shell(self, *lines):
        return self.lab.run("master", "bash", "-c", PRELUDE + "\n".join(lines))

    def instances(self):
        return parse_instances(self.lab.run("master", "qstat", "-xml", "-f", "-u", "*"))

    def resources(self, hosts=None):
        return asyncio.run((hosts or self.hosts).poll(self.instances()))

    def slots(self, hosts=None):
        machines = self.resources(hosts).machines
        return {
            node: (machine.slots, machine.slots_limited_by)
            for node in NODES
            if (machine := machines[self.lab.name(node)])
        }

    def configure(self, cases):
        lines = []
        for node, case in cases.items():
            own = [c for c in case.commands if c.startswith("group")]
            if case.host_slots:
                own.append(f"qconf -mattr exechost complex_values slots={case.host_slots} HOST")
            for letter, rules in zip("abc", case.sets, strict=False):
                limits = "".join(f"limit {rule}\n" for rule in rules.split(";"))
                text = f"{{\nname HOST{letter}\nenabled true\n{limits}}}\n"
                own.append(f"printf %s {shlex.quote(text)} >object; qconf -Arqs object")
            for queue, key, value in map(str.split, case.settings):
                own.append(f"qconf -mattr queue {key} '{value}' {queue}@HOST")
            own += [c for c in case.commands if not c.startswith("group")]
            lines += [line.replace("HOST", node) for line in own]
        self.shell(*lines)

    def fill(self, submissions):
        """Submit, wait until the scheduler can place no more, and count the jobs that run."""
        job = "-terse -b y -shell n -wd /tmp -o /dev/null -j y"
        self.shell(
            *(
                f"as {user} qsub {job} -l h={node} -t 1-{count} {' '.join(flags)} /bin/sleep 300"
                for node, own in submissions.items()
                for user, count, *flags in map(str.split, own)
            )
        )

        def settled():
            waiting = self.shell("qstat -u '*' -s p | awk 'NR > 2 { print $1 }'").split()
            if waiting:
                verdicts = self.shell(f"qalter -w p {','.join(waiting)} 2>&1 || :")
                assert verdicts.count("no suitable queues") == len(waiting)
            states = [(i.host, row.state) for i in self.instances().values() for row in i.rows]
            assert not any("t" in state for _, state in states)
            return [Counter(host for host, state in states if state == "r")]

        (running,) = wait_for(settled, "the scheduler to place all that it can")
        return {node: running[self.lab.name(node)] for node in submissions}

    def reset(self):
        self.shell(
            "set +e; qdel -u '*'; qconf -drqs $(qconf -srqsl | paste -sd,)",
            *(f"qconf -Mq {queue}" for queue in QUEUES),
            "qmod -e '*'; qmod -usq '*'",
            f"qconf -rattr exechost complex_values NONE global {' '.join(NODES)}; :",
        )
        wait_for(lambda: not self.lab.run("master", "qstat", "-u", "*"), "the jobs to end")


@pytest.fixture(scope="module")
def cell():
    with gridengine_lab(DOMAIN, len(NODES)) as lab:
        bench = Bench(lab)
        bench.shell(
            "qconf -sq short.q | sed 's/short.q/third.q/; s/^slots.*/slots 0/' >third.q",
            "qconf -Aq third.q; qconf -sq all.q >all.q; qconf -sq short.q >short.q",
            "for p in red blue; do",
            "printf 'name %s\\noticket 0\\nfshare 0\\nacl NONE\\nxacl NONE\\n' $p >object",
            "qconf -Aprj object; done",
            "qconf -dh node9",
        )
        yield bench


@pytest.fixture
def bench(cell):
    yield cell
    cell.reset()


@pytest.mark.parametrize("first", range(0, len(CASES), len(NODES)))
def test_slots_are_the_jobs_that_run(bench, first):
    cases = dict(zip(NODES, CASES[first:], strict=False))
    idle = {n: (case.slots, case.limited_by.replace("HOST", n)) for n, case in cases.items()}
    bench.configure(cases)
    assert bench.slots() == idle
    machines = bench.resources().machines
    for node, case in cases.items():
        quotas = case.quotas and {k.replace("HOST", node): v for k, v in case.quotas.items()}
        assert machines[bench.lab.name(node)].drms_specific.get("quotas") == quotas

    running = bench.fill({node: case.fill for node, case in cases.items()})
    assert running == {node: slots for node, (slots, _) in idle.items()}

    running = bench.fill(dict.fromkeys(cases, ("bob 3",)))
    full = {node: case.flooded or idle[node] for node, case in cases.items()}
    assert running == {node: slots for node, (slots, _) in full.items()}
    assert bench.slots() == full


def test_the_global_host_and_an_agent_with_no_admin_rights(bench, tmp_path):
    lab = bench.lab
    quota = Case(0, "", sets=("hosts {HOST} to slots=1",))
    bench.configure({"node1": Case(0, "", host_slots=3), "node3": quota})
    site = Site(tmp_path, lab)
    try:
        site.start_broker()
        site.start_daemon()
        site.start_service("agent", "agent", "scheduler", "--interval", "0.5", where="node9")
        assert bench.fill({"node1": ("alice 4",)}) == {"node1": 3}
        wait_for(lambda: [q["slotsUsed"] for q in site.get("queues")["items"]] == [3, 0, 0])
        wait_for(lambda: all(m["load"] is not None for m in site.get("machines")["items"]))
        machines = site.get("machines")["items"]
        shown = lab.run(
            "master", "bash", "-c", '"$@" 2>&1', "-", *DRMON, "machines", "--url", site.url
        )
    finally:
        site.close()
    assert [machine["slots"] for machine in machines] == [3] + [10] * 8
    assert "3/3  host slots, quotas not read" in shown
    assert "9 machines: quotas were not read" in shown and "admin host" in shown

    # Once the cell is full, qhost shows the global host's 0 free slots for every host.
    bench.shell("qconf -mattr exechost complex_values slots=7 global")
    assert bench.fill({"node2": ("alice 9",)}) == {"node2": 4}
    slots = bench.slots()
    assert [slots[node] for node in NODES[:3]] == [
        (3, "host slots"),
        (7, "global slots"),
        (1, "quota node3a/1"),
    ]
    outsider = HostsReader(LabClient(lab, "bob@node9"), bench.cell)
    assert bench.slots(outsider)["node1"] == (None, None)
    bench.shell("qdel -u alice")
    wait_for(lambda: not lab.run("master", "qstat", "-u", "*"), "the jobs to end")
    assert bench.fill({"node2": ("bob 9",)}) == {"node2": 7}
