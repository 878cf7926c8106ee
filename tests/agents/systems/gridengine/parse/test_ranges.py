import random

import pytest

from drmon_agents.systems.gridengine.parse.ranges import count, parse_ranges, task_ids, without


def test_ranges_behave_as_sets():
    chance = random.Random(1)

    def some(unit):
        starts = (3 + unit * chance.randrange(30) for _ in range(chance.randrange(5)))
        return tuple(
            range(n, n + chance.randint(1, 30), unit * chance.randint(1, 3)) for n in starts
        )

    for _ in range(2000):
        unit = chance.randint(1, 3)
        tasks, others = some(unit), some(unit)
        text = task_ids(without(tasks, others))
        listed = [task for span in (parse_ranges(text) if text else ()) for task in span]
        assert listed == sorted(set().union(*tasks) - set().union(*others))
    assert task_ids(without(parse_ranges("1-2000000000"), parse_ranges("5"))) == "1-4,6-2000000000"


def test_ranges_are_counted_without_being_expanded():
    assert count(parse_ranges("2-8:2,22-100:2,101")) == 45
    assert count(parse_ranges("1-2000000000:1")) == 2_000_000_000


@pytest.mark.parametrize("text", ["5-1", "1-5:0", "9" * 30, ""])
def test_an_impossible_range_is_refused(text):
    with pytest.raises(ValueError, match="range"):
        parse_ranges(text)
