"""The charts of `drmon job`."""

from textwrap import dedent

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from drmon.display.chart import charts
from drmon_schemas.jobs import JobSeries
from drmon_schemas.resources import Limits
from tests.harness.client.display import BARE, GIB, HOSTS, NOON, SLURM, text

JOB = replace(BARE, slots=4, start_time=NOON, enforced=Limits(memory_limit=4 * GIB))


def drawn(cpus, memory=None, job=JOB, width=27, blocks=True):
    memory = memory or [None] * len(cpus)
    series = JobSeries(job_uid="u9", start=NOON, step=10, cpus=cpus, memory=memory)
    return text(charts(job, series, SLURM, width, blocks=blocks))


def test_bars_stand_under_the_allocation_and_a_gap_is_not_zero():
    assert drawn([4, 2.5, 0, None, 1, 1], width=39) == dedent("""\
        CPUs busy, of 4
        4 │╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌
          │██████
          │██████▄▄▄▄▄▄
          │████████████
        0 │████████████______      ████████████
           0s                             1m00s
        A blank stretch was not measured.
    """)


def test_use_beyond_the_allocation_passes_its_line_in_ascii_too():
    assert drawn([2, 4, 10], blocks=False) == dedent("""\
        CPUs busy, of 4
          |                ########
          |                ########
        4 |----------------########
          |        ################
        0 |########################
           0s                   30s
    """)


def test_merged_steps_keep_a_peak_and_a_gap():
    memory = [GIB] * 96
    memory[10], memory[50] = 4 * GIB, None
    rows = drawn([None] * 96, memory).splitlines()
    assert rows[0] == "Memory, of 4.0GiB"
    assert rows[2].count("█") == 1 and rows[5].partition("│")[2].count(" ") == 1


def test_memory_on_several_hosts_is_not_drawn_against_the_sum_of_their_limits():
    shown = drawn([None] * 3, [GIB] * 3, replace(JOB, allocated_machines=HOSTS))
    assert shown.startswith("Memory, all nodes together") and "4.0GiB" not in shown


def test_too_few_steps_or_too_little_room_give_no_chart():
    assert drawn([1, 1, None]) == drawn([1] * 9, width=20) == "\n"


@settings(max_examples=40)
@given(
    st.lists(st.none() | st.floats(0, 1e4), max_size=96),
    st.none() | st.integers(24, 200),
    st.none() | st.integers(0, 5000),
)
def test_any_series_fits_any_terminal(values, width, slots):
    memory = [value and int(value * GIB) for value in values]
    shown = drawn(values, memory, replace(JOB, slots=slots), width, blocks=False)
    assert shown.isascii() and max(map(len, shown.splitlines())) <= (width or 80)
