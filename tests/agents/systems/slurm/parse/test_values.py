"""Slurm's ways of writing values, states and host lists."""

import time

import pytest

from drmon_agents.systems.slurm.parse import hostlists, states, values
from drmon_agents.systems.slurm.parse.gres import parse_gpus


@pytest.mark.parametrize(
    "text", ["N/A", "NONE", "Unknown", "None", "UNLIMITED", "Partition_Limit", "", "4294967294"]
)
def test_a_sentinel_is_no_value(text):
    assert (values.time_limit(text), values.instant(text), values.number(text)) == (None,) * 3


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0:16", 16),
        ("01:00:00", 3600),
        ("1-02:03:00", 93780),
        ("10", 600),
        ("365-00:00:00", 31536000),
    ],
)
def test_time_limits(text, seconds):
    assert values.time_limit(text) == seconds


def test_a_local_time_that_comes_twice_is_unknown(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        found = [values.instant(f"2026-10-25T0{hour}:30:00") for hour in (1, 2, 3)]
    time.tzset()
    assert found == [1792884600, None, 1792895400]


@pytest.mark.parametrize(
    ("text", "count"), [("1-99:2", 50), ("5,7,20-21%2", 4), ("0", 1), ("1,3,5,...", None)]
)
def test_array_ranges(text, count):
    assert values.range_count(text) == count


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("z9,n[008-010],a1", ["z9", "n008", "n009", "n010", "a1"]),
        ("r[1-2]n[01,3]", ["r1n3", "r1n01", "r2n3", "r2n01"]),
        ("None assigned", []),
        ("n[1-999999999]", []),
        ("@group", []),
        ("n[3-", []),
    ],
)
def test_host_lists(text, hosts):
    assert hostlists.expand(text) == hosts


@pytest.mark.parametrize("text", ["gres/gpu=2", "gres/gpu:a100=2", "gres/gpu=2,gres/gpu:a100=2"])
def test_a_gpu_is_counted_once(text):
    assert values.gpu_count(values.tres(f"cpu=1,gres/gpumem=9,{text}")) == 2


@pytest.mark.parametrize(
    ("gres", "devices"),
    [
        ("gpu:a100:3(IDX:0-1,3),gpu:v100:1(IDX:4)", ["0", "1", "3", "4"]),
        ("nic:1(IDX:0),gpu(IDX:2)", ["2"]),
        ("gpu:(null):1(IDX:1)", ["1"]),
        ("gpu:2(IDX:N/A)", [None, None]),
        ("gpu(CNT:1)", [None]),
        ("shard:2(2/8,0/8),gpumem:4(CNT:4)", ["0"]),
    ],
)
def test_gpus_of_a_host(gres, devices):
    assert [gpu.device for gpu in parse_gpus(gres)] == devices


@pytest.mark.parametrize(
    ("state", "code", "expected"),
    [
        ("COMPLETED", "0", (None, 0, None)),
        ("COMPLETED", "", (None, None, None)),
        ("FAILED", "768", (None, 3, None)),
        ("FAILED", "3:0", (None, 3, None)),
        ("FAILED", "0:9", (None, None, "SIGKILL")),
        ("FAILED", "0:0", ("SYSTEM_FAILURE", None, None)),
        ("FAILED", "0:53", ("START_FAILED", None, None)),
        ("CANCELLED by 1234", "0:0", ("CANCELLED", None, None)),
        ("TIMEOUT", "15", ("WALLCLOCK_LIMIT", None, "SIGTERM")),
        ("OUT_OF_MEMORY", "253", ("MEMORY_LIMIT", None, None)),
        ("NODE_FAIL", "1", ("NODE_FAILURE", None, None)),
    ],
)
def test_ends(state, code, expected):
    end = states.attempt_end(state, code)
    assert (end.cause, end.exit_status, end.terminating_signal) == expected


@pytest.mark.parametrize(
    ("state", "reason", "expected"),
    [
        ("PENDING", "Resources", ("QUEUED", None)),
        ("PENDING", "launch failed requeued held", ("QUEUED_HELD", "ERROR")),
        ("REQUEUE_HOLD", "job requeued in held state", ("QUEUED_HELD", "HOLD")),
        ("SPECIAL_EXIT", "None", ("QUEUED_HELD", "HOLD")),
        ("CONFIGURING", "None", ("RUNNING", "STARTING")),
        ("STOPPED", "None", ("SUSPENDED", "SUSPENDED_BY_USER")),
        ("A_STATE_OF_A_LATER_VERSION", "None", None),
    ],
)
def test_live_states(state, reason, expected):
    assert states.live_state(state, reason) == expected
