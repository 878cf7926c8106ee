"""Flags and the store."""

import contextlib

import pytest

from drmon_daemon.state.fold import Fold
from drmon_daemon.storage.persistence import load_cluster
from drmon_schemas.reports import MachineChanged
from drmon_schemas.resources import MachineInfo
from tests.harness.daemon.failing import TWO_USERS, Failing
from tests.harness.daemon.past import past, past_end


class Restarting(Failing):
    def __init__(self, store):
        self.store = store
        super().__init__()

    def _collect(self):
        self.store.commit(self.commit())

    def restart(self):
        self._collect()
        with contextlib.closing(self.store.reader()) as reader:
            self.cluster = load_cluster(reader, 60, self.now)
        self.fold = Fold(self.cluster)


@pytest.fixture
def site(stored):
    return Restarting(stored.store)


def test_a_streak_a_flag_and_its_clearing_each_survive_a_restart(site):
    for owner in TWO_USERS:
        site.restart()
        site.end(owner, "node2")
    before = site.machine("node2").suspicion
    site.restart()
    assert before.failures == 5 and site.machine("node2").suspicion == before
    site.idle(40)
    site.end("bob", "node2", status=0)
    site.restart()
    (flag,) = site.cluster.failures.flags.values()
    assert flag.cleared and site.flagged == []


def test_so_do_an_arrays_successes(site):
    for number in (1, 2):
        site.end("alice", "node1", 0, task=number)
    site.restart()
    for number in (3, 4, 5, 6):
        site.end("alice", "node2", task=number)
    assert site.flagged == ["node2"]


@pytest.fixture
def ends(stored):
    """The records of ten quick failures on one host. The first five are enough to flag it."""
    stored.send(MachineChanged(MachineInfo(name="node1")))
    stored.wait(100)
    times = {"start": stored.now - 9, "finish": stored.now - 8, "on": {"node1": 1}}
    return [
        past_end(str(number), status=1, job={"job_owner": owner}, **times)
        for number, owner in enumerate(TWO_USERS * 2)
    ]


def test_imported_failures_flag_nothing(stored, ends):
    assert stored.add_past(*map(past, ends[:5])) == ["ADDED"] * 5
    stored.wait(30)
    assert stored.machine("node1").suspicion is None
    # Such records do flag the host when an agent sends them as they happen.
    stored.tell(*ends[5:])
    assert stored.machine("node1").suspicion.owners == 2


def test_live_ends_count_though_a_backfill_brought_them_first(stored, ends):
    stored.add_past(*map(past, ends[:5]))
    stored.tell(*ends[:5])
    stored.tell(*ends[:5])
    assert stored.machine("node1").suspicion.failures == 5
