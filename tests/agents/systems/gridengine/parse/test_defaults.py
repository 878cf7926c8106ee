import pytest

from drmon_agents.systems.gridengine.parse.defaults import (
    parse_duration_offset,
    parse_flush_time,
    parse_requests,
)


@pytest.mark.parametrize(
    ("params", "seconds"),
    [
        ("accounting=true reporting=false \\\n   flush_time=00:02:00 joblog=false", 120),
        ("flush_time=00:00:15,accounting_flush_time=00:00:00", 0),
        ("none", 15),
        ("accounting=false flush_time=00:00:15", None),
    ],
)
def test_the_flush_time(params, seconds):
    assert parse_flush_time(f"#global:\nreporting_params  {params}\nfinished_jobs 9\n") == seconds


def test_the_duration_offset():
    assert parse_duration_offset("params  MONITOR=1,DURATION_OFFSET=10\n") == 10
    assert parse_duration_offset("params  none\n") == 60


@pytest.mark.parametrize(
    ("text", "amounts"),
    [
        ("# -l h_rt=1\n-cwd -l h_rt=1:0:0,mf=1k # why\n", {"h_rt": 3600, "mem_free": 1000}),
        ("-soft -l h_rt=5 -hard -l 'h_cpu=7'\n-l h_cpu=8, arch=lx*", {"h_cpu": 8}),
        ("-l h_rt=5\n-clear\n-l", {}),
    ],
)
def test_sge_request(text, amounts):
    assert parse_requests(text, {"mf": "mem_free"}) == amounts
