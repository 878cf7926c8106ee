"""Ranges of task numbers, against plain dictionaries and sets."""

import random
from collections import Counter

import pytest

from drmon_daemon.state.task_map import TaskMap
from drmon_schemas.task_ids import task_ids_text, task_ranges


def numbers_in(text):
    return [number for part in task_ranges(text) for number in part]


@pytest.mark.parametrize("stride", [1, 2, 6])
def test_a_map_agrees_with_a_dictionary(stride):
    rng = random.Random(stride)
    for _ in range(150):
        tasks, plain = TaskMap(), {}
        for _ in range(12):
            first = 3 + rng.randrange(12) * stride + (rng.random() < 0.05)
            step = stride * rng.choice([1, 1, 2, 3])
            part = range(first, first + rng.choice([0, 0, 1, 7]) * step + 1, step)
            mark, replacing = rng.choice("abc"), rng.choice([None, [None], [None, "a"]])
            assert tasks.set([part], mark, replacing)
            plain |= {n: mark for n in part if replacing is None or plain.get(n) in replacing}
        assert list(map(tasks.mark_of, range(220))) == list(map(plain.get, range(220)))
        assert +Counter(tasks.counts) == Counter(plain.values())
        wanted = sorted(number for number, mark in plain.items() if mark != "c")
        assert numbers_in(task_ids_text(tasks.ranges(["a", "b"]))) == wanted


def test_an_array_with_a_stride_stays_a_few_ranges():
    tasks = TaskMap()
    tasks.set(task_ranges("1-2000000001:1000"), "waits")
    for number in range(1, 5_000_000, 1000):
        tasks.set([range(number, number + 1)], "done")
    assert len(tasks.edges) == 3 and tasks.counts == {"done": 5000, "waits": 1_995_001}
    assert not tasks.set([range(2, 3)], "done") and tasks.mark_of(2) is None


@pytest.mark.parametrize(
    "text", ["", "7", "3,7", "1-2", "3,7-9,20-40:2", "7,50,120,300", "1,5-9:2"]
)
def test_single_numbers_are_written_as_ranges(text):
    assert task_ids_text(range(n, n + 1) for n in numbers_in(text)) == text


@pytest.mark.parametrize("text", ["9-1", "1-9:0", "1-99999999999999999999999", "9" * 5000])
def test_what_is_no_range_is_refused(text):
    with pytest.raises(ValueError):  # noqa: PT011
        task_ranges(text)
