"""Slurm's ways of writing values, host lists and command lines."""

import time

import pytest

from drmon_agents.systems.slurm.parse import hostlists, submit_line, values
from drmon_agents.systems.slurm.parse.configuration import parse_configuration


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
    ("typed", "array"),
    [
        ("sbatch --parsable -H -o out -a 1-9%2 job.sh", "1-9%2"),
        ("sbatch -a1-9 --array=2-3 job.sh -a 7", "2-3"),
        ("sbatch --hold job.sh -a 7", None),
        ("sbatch --wrap ls -a 7", None),
        ("sbatch -J two words -a 7 job.sh", None),
    ],
)
def test_options_are_read_only_up_to_the_script(typed, array):
    assert submit_line.options(typed).get("--array") == array


def test_a_uid_that_is_no_number_is_unknown():
    given = "PrivateData = none\nSlurmUser = slurm({})"
    found = [parse_configuration(given.format(uid)).slurm_uid for uid in (64030, "9" * 5000)]
    assert found == [64030, None]
