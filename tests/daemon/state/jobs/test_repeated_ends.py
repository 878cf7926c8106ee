"""One end can reach the daemon several times, with different details."""

from itertools import permutations

import pytest

from tests.harness.daemon.bench import Bench
from tests.harness.reports import T0, ended, running

NAMED = {"dispatch_time": T0 + 10}


@pytest.mark.parametrize("naming", [{}, NAMED])
def test_a_second_final_record_raises_totals_and_changes_no_outcome(naming):
    bench = Bench()
    bench.send(running(), ended(cpu=None, **naming), ended(status=1, cpu=7.0, **naming))
    bench.send(ended(cpu=5.0, finish=T0 + 51, **naming))
    job = bench.job()
    assert (job.job_state, job.attempt, job.cpu_time, job.finish_time) == ("DONE", 1, 7, T0 + 50)
    assert bench.events() == ["NEW_STATE RUNNING", "NEW_STATE DONE", "ATTRIBUTE_CHANGE DONE"]


def test_a_later_record_makes_up_no_exit_status():
    bench = Bench()
    bench.send(running(), ended(status=None, cause="CANCELLED", **NAMED), ended(status=0, **NAMED))
    assert (bench.job().job_sub_state, bench.job().exit_status) == ("CANCELLED", None)


def test_records_that_name_their_attempts_may_come_in_any_order():
    requeue = {"status": None, "final": False, **NAMED}
    last = {"dispatch_time": T0 + 15, "start": T0 + 15, "job": {"earlier_attempts": 1}}
    records = [
        ended(cause="RESCHEDULED", finish=T0 + 14, **requeue),
        ended(cause="PREEMPTED", finish=T0 + 13, **requeue),
        ended(**last),
        ended(cpu=9.0, **last),
    ]
    for order in permutations(records):
        bench = Bench()
        bench.send(*order)
        attempts = [(each.cause, each.finish_time) for each in bench.job().attempts]
        assert attempts == [("PREEMPTED", T0 + 13), (None, T0 + 50)]
        assert (bench.job().job_state, bench.job().cpu_time) == ("DONE", 10)
