import math

import pytest

from drmon_agents.systems.gridengine.parse.quantities import amount


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("600", 600),
        ("0:10:0", 600),
        ("1::", 3600),
        ("100:00:00", 360_000),
        ("1:01:00:00", 90_000),
        ("2g", 2e9),
        ("1.5K", 1536),
        ("INFINITY", math.inf),
        ("lx-amd64", None),
        ("nan", None),
        ("", None),
    ],
)
def test_amounts(text, value):
    assert amount(text) == value
