"""A job may run any number of commands. tests/agents/host/meters/test_looks.py has real ones."""

from collections import Counter

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, Stat
from drmon_agents.host.processes.commands import MAX_NAMES, Commands


def ran(commands, pid, name, ticks):
    commands.update({pid % 5: Stat(name, b"R", 1, 1, 0, 0, 0, ticks, 0, 1, pid, 0, 0, 0)})


def test_a_busy_command_gets_in_among_thousands_of_names_in_bounded_space():
    commands = Commands()
    for number in range(MAX_NAMES):
        ran(commands, number, b"early%d" % number, 100)
    for number in range(100, 5000, 2):
        ran(commands, number, b"main", 10)
        ran(commands, number + 1, b"once%d" % number, 11)
    assert commands.busiest[0].name == "main"
    assert commands.busiest[0].cpu_time > 0.9 * 2450 * 10 / TICKS_PER_SECOND
    assert len(msgspec.json.encode(commands)) < 1000


@given(st.lists(st.tuples(st.integers(0, 2 * MAX_NAMES), st.integers(0, 50)), min_size=40))
def test_no_command_gets_more_than_it_used(runs):
    commands, used = Commands(), Counter()
    for pid, (name, ticks) in enumerate(runs):
        ran(commands, pid, b"%d" % name, ticks)
        used[str(name)] += ticks
    assert all(0 < c.cpu_time <= used[c.name] / TICKS_PER_SECOND for c in commands.busiest)
