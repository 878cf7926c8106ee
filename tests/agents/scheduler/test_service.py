import pytest

from drmon_agents.scheduler.service import LONGEST_RETRY, rest_after
from tests.harness.processes import drmon


@pytest.mark.parametrize(
    ("flags", "cause"),
    [([], "found no batch system"), (["--scheduler", "lsf"], "unknown batch system 'lsf'")],
)
def test_a_missing_batch_system_is_reported_in_one_line(tmp_path, flags, cause):
    done = drmon("agent", "scheduler", "--state-dir", tmp_path, *flags)
    assert done.returncode == 1
    assert cause in done.stderr and done.stderr.count("\n") == 1


def test_slow_polls_come_less_often():
    assert rest_after(1, 10, ok=True) == 9
    assert rest_after(20, 10, ok=True) == 60
    assert rest_after(30, 10, ok=False) == LONGEST_RETRY
