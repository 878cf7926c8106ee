"""A host's memory and strays."""

import pytest

from drmon_daemon.http.auth import Viewer
from drmon_daemon.http.visibility import VisibilityFilter
from drmon_schemas.activity import Strays
from drmon_schemas.reports import MachineChanged
from drmon_schemas.resources import MachineInfo
from tests.harness.daemon.bench import host
from tests.harness.reports import running

GIB = 2**30
BOB = Strays(owner="bob", processes=2, cpus=1.0, memory=100, commands=["miner"])


@pytest.fixture(autouse=True)
def _hosts(bench):
    bench.send(*(MachineChanged(MachineInfo(name=name)) for name in ("node1", "node2")))
    bench.fold.machine(host("node1"), MachineInfo(name="node1", phys_memory=100 * GIB))


def test_they_are_null_while_the_host_is_silent(bench):
    bench.sample(on="node1", memory_used=GIB, strays=[BOB])
    assert (bench.machine("node1").memory_used, bench.machine("node1").strays) == (GIB, [BOB])
    bench.wait(60)
    assert (bench.machine("node1").memory_used, bench.machine("node1").strays) == (None, None)


def test_allocated_memory_is_the_jobs_sum_while_that_is_known(bench):
    def allocated():
        return [bench.machine(name).memory_allocated for name in ("node1", "node2")]

    bench.send(running("1", planned_memory=GIB), running("2", planned_memory=2 * GIB))
    assert allocated() == [3 * GIB, 0]
    bench.send(running("3", on={"node1": 1, "node2": 3}, planned_memory=8 * GIB))
    assert allocated() == [None, None]
    bench.send(MachineChanged(MachineInfo(name="node2", memory_allocated=6 * GIB)))
    assert allocated() == [None, 6 * GIB]
    bench.polled(ok=False)
    assert allocated() == [None, None]


def publications(bench, samples):
    count = 0
    for sample in [samples[0]] * 7 + samples:
        bench.wait(10)
        bench.cluster.outdated_machines.clear()
        bench.sample(on="node1", loads={"node1": 0.0}, **sample)
        count += "node1" in bench.cluster.outdated_machines
    return count - 2  # The first sample, and the first load.


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        ([{"memory_used": (50 + i % 7) * GIB, "strays": [BOB]} for i in range(60)], 0),
        ([{"memory_used": (50 if i < 9 else 70) * GIB} for i in range(60)], 1),
        ([{"memory_used": (90 if i == 9 else 50) * GIB} for i in range(60)], 1),
        ([{"strays": [BOB] if i > 9 else []} for i in range(60)], 1),
        ([{"strays": [BOB] if i % 2 else []} for i in range(60)], 9),
    ],
)
def test_only_large_changes_are_published_and_once_a_minute(bench, samples, expected):
    assert publications(bench, samples) == expected


def test_an_owner_only_caller_sees_others_strays_as_one_nameless_total(bench):
    own, eve = Strays(owner="alice", processes=1), Strays(owner="eve", processes=3, memory=5)
    bench.sample(on="node1", strays=[BOB, own, eve])
    visible = VisibilityFilter(bench.cluster, "alice", Viewer())
    assert visible.machine(bench.machine("node1")).strays == [
        own,
        Strays(owner=None, processes=5, cpus=None, memory=105),
    ]
