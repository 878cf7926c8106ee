"""`ProcessCounters` against a model of how the kernel hands counters from child to parent."""

from dataclasses import dataclass

from hypothesis import given, settings
from hypothesis import strategies as st

from drmon_agents.host.processes.counters import ProcessCounters, Reading


@dataclass
class Process:
    start: int
    parent: int
    own: int = 0
    reaped: int = 0


class Kernel:
    """One unit of work is a tick, a fault and a byte. Pid 0 is outside the task."""

    def __init__(self, subreaper):
        self.processes, self.subreaper = {1: Process(0, 0)}, subreaper
        self.clock = self.work = 0

    def step(self, verb, choice, amount):
        self.clock += 1
        pid = sorted(self.processes)[choice % len(self.processes)]
        if verb == "work":
            self.processes[pid].own += amount
            self.work += amount
        elif verb == "fork":
            lowest_free = min(set(range(2, 100)) - self.processes.keys())
            self.processes[lowest_free] = Process(self.clock, pid)
        elif pid != 1:
            gone = self.processes.pop(pid)
            if verb == "reap" and gone.parent:
                self.processes[gone.parent].reaped += gone.own + gone.reaped
            for child in self.processes.values():
                if child.parent == pid:
                    child.parent = int(self.subreaper)

    def readings(self):
        return {
            pid: Reading(p.start, p.parent, both, p.reaped, both, p.reaped, (both, both), True)
            for pid, p in self.processes.items()
            for both in [p.own + p.reaped]
        }


def histories(*verbs):
    step = st.tuples(st.sampled_from(verbs), st.integers(0, 9), st.integers(1, 50), st.booleans())
    return st.lists(step, min_size=15, max_size=50)


def play(history, subreaper, *, always_sample=False):
    kernel, counters = Kernel(subreaper), ProcessCounters()
    for verb, choice, amount, sample in [*history, ("work", 0, 1, True)]:
        kernel.step(verb, choice, amount)
        if sample or always_sample:
            before = counters.totals
            counters.update(kernel.readings())
            assert before.cpu <= counters.totals.cpu <= kernel.work
            assert before.read <= counters.totals.read <= kernel.work
    return counters.totals, kernel.work


@settings(max_examples=150)
@given(histories("work", "fork", "reap", "lose"), st.booleans())
def test_totals_never_fall_and_never_pass_the_truth(history, subreaper):
    totals, work = play(history, subreaper)
    assert 0 < totals.cpu <= work


@settings(max_examples=50)
@given(histories("work", "fork", "reap", "lose"), st.booleans())
def test_whatever_was_seen_is_counted_exactly_once(history, subreaper):
    totals, work = play(history, subreaper, always_sample=True)
    assert totals.cpu == totals.read == totals.written == work


@settings(max_examples=50)
@given(histories("work", "fork", "reap"))
def test_with_a_subreaper_nothing_is_missed_between_samples(history):
    totals, work = play(history, subreaper=True)
    assert totals.cpu == totals.read == work


def test_io_of_a_child_is_not_counted_while_its_parent_is_unreadable():
    counters = ProcessCounters()
    child = Reading(2, 1, 5, 0, 5, 0, (100, 0), True)
    counters.update({1: Reading(1, 0, 0, 0, 0, 0, (10, 0), True), 2: child})
    counters.update({1: Reading(1, 0, 5, 5, 5, 5)})
    counters.update({1: Reading(1, 0, 5, 5, 5, 5, (110, 0), True)})
    assert counters.totals.read == 110
