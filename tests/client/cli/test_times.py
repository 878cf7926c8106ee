"""Parsing of --since and --until."""

from zoneinfo import ZoneInfo

import pytest

from drmon.cli.times import parse_time
from drmon_bus.errors import FatalError

#: 2023-11-15 00:00 an hour east of Greenwich, and 13:00 there.
MIDNIGHT = 1_700_002_800
NOW = MIDNIGHT + 13 * 3600


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("2023-11-15", MIDNIGHT),
        (" 2023-11-15  01:30\r", MIDNIGHT + 5400),
        ("2023-11-15T01:30:00Z", MIDNIGHT + 9000),
        ("2023-11", MIDNIGHT - 14 * 86400),
        ("Yesterday", MIDNIGHT - 86400),
        ("90m", NOW - 5400),
        ("1.5 hours ago", NOW - 5400),
        ("now-7days", NOW - 7 * 86400),
        (f"@{NOW}", NOW),
    ],
)
def test_a_time(set_zone, typed, meant):
    set_zone("CET-1")
    assert parse_time(typed, "--since", NOW) == meant


def test_a_given_zone_holds_for_all_but_a_time_with_its_own(set_zone):
    tokyo = ZoneInfo("Asia/Tokyo")
    for typed in ("2023-11-15", "today", "2023-11-14T15:00Z"):
        assert parse_time(typed, "--since", NOW, tokyo) == MIDNIGHT - 8 * 3600


@pytest.mark.parametrize(
    "typed",
    [
        "2023-13",
        "",
        "01/02/2024",
        "7",
        "20231115",
        "1M",
        "3 months",
        "2023-02-30",
        "2023-11-15+09:00",
    ],
)
def test_an_ambiguous_time_is_refused(typed):
    with pytest.raises(FatalError, match="--since: cannot read"):
        parse_time(typed, "--since", NOW)
