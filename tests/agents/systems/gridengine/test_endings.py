import contextlib
import dataclasses
import re

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drmon_agents.systems.gridengine.endings import Observation, to_record
from drmon_agents.systems.gridengine.parse.accounting import parse_line
from drmon_schemas.codec import check_report
from drmon_schemas.resources import SlotInfo
from tests.harness.gridengine.accounting import LINES, TEXTS, master
from tests.harness.gridengine.recordings import recorded


def outcome(line, **seen):
    end = to_record(line, Observation(**seen)).end
    return end.final, end.exit_status, end.terminating_signal, end.cause


FORCED = (
    "all.q:node1:alice:alice:force:8:sge:0:1798234095:1798234095:1798234113:0:0:0:0.000000:"
    "0.000000:0.000000:0:0:0:0:0:0:0:0.000000:0:0:0:0:0:0:NONE:defaultdepartment:NONE:1:0:"
    "0.000000:0.000000:0.000000:-q all.q@node1:0.000000:NONE:0.000000:0:0"
)


@pytest.mark.parametrize(
    ("job_id", "expected"),
    [
        ("2", (True, 0, None, None)),
        ("10", (True, 7, None, None)),
        ("13", (True, 137, None, None)),
        ("9", (True, None, "SIGKILL", "WALLCLOCK_LIMIT")),
        ("3.4", (True, None, "SIGKILL", "SIGNALLED")),
        ("5", (False, None, None, "START_FAILED")),
        ("14", (False, 100, None, None)),
        ("7", (False, None, None, "RESCHEDULED")),
    ],
)
def test_recorded_outcomes(job_id, expected):
    assert outcome(master(job_id)) == expected


@pytest.mark.parametrize(
    ("changes", "seen", "cause"),
    [
        ({"category": "-l h_rt=600"}, {}, "LIMIT"),
        ({"category": "-l h_rt=600"}, {"bounds": {"h_rt": 3}}, "WALLCLOCK_LIMIT"),
        ({"category": "-l h_cpu=1", "cpu": 1.1}, {}, "CPU_LIMIT"),
        ({"category": "-l h_cpu=1 -pe mpi 4", "cpu": 1.1, "slots": 4}, {}, "LIMIT"),
        ({"category": "-l h_vmem=1M"}, {}, "VIRTUAL_MEMORY_LIMIT"),
        ({"category": "-l h_rt=3,h_vmem=1M"}, {}, "LIMIT"),
        ({"category": "-soft -l h_rt=3"}, {}, "LIMIT"),
        ({}, {"cutoff": 1798218034}, "RESERVATION_ENDED"),
        ({}, {"cutoff": 1798219000}, "WALLCLOCK_LIMIT"),
        ({"failed": 100}, {"deleted": True}, "CANCELLED"),
        ({"failed": 100, "exit_status": 138, "category": "-l s_rt=3"}, {}, "WALLCLOCK_LIMIT"),
        ({"failed": 100, "exit_status": 139}, {}, "SIGNALLED"),
        ({"failed": 100, "exit_status": 0}, {}, "SYSTEM_FAILURE"),
        ({"failed": 19, "exit_status": 0}, {}, "SYSTEM_FAILURE"),
    ],
)
def test_a_limit_is_named_only_when_it_alone_explains_the_kill(changes, seen, cause):
    assert outcome(dataclasses.replace(master("9"), **changes), **seen)[3] == cause


def test_each_task_of_a_parallel_job_agrees_with_qacct():
    records = [to_record(line) for line in LINES if line.number == "1"]
    qacct = re.findall(r"^cpu +([\d.]+)", recorded("files/qacct-j.txt"), re.M)
    assert [f"{record.cpu_time:.3f}" for record in records] == qacct
    *slaves, last = records
    assert {(r.scope, r.role, r.end, r.job) for r in slaves} == {("TASK", "SLAVE", None, None)}
    assert len({record.task_id for record in slaves}) == 6
    assert (last.scope, last.role, last.task_id) == ("TASK_OR_ATTEMPT", "MASTER", "master")
    assert last.job.allocated_machines == [SlotInfo("node1", None)] and last.job.slots == 12


def test_a_line_describes_a_job_that_no_poll_saw():
    record = to_record(master("2"))
    job = record.job
    assert (record.scope, job.job_owner, job.queue_name) == ("TASK", "alice", "all.q")
    assert job.allocated_machines == [SlotInfo("node3", 1)]
    assert (job.current.wallclock_limit, job.current.virtual_memory_limit) == (600, 2**30)
    assert (job.current.soft, job.current.queue_name) == ({"arch": "lx-amd64"}, "all.q@node3")
    task = to_record(master("3.4")).job
    assert (task.array_job_id, task.array_task_id) == ("3", 4)
    assert to_record(master("15")).job.reservation_id == "1"
    assert parse_line(recorded("names/accounting").splitlines()[4]).name == "a<b>&\"c'd"
    assert parse_line(recorded("first-task/accounting").strip()).slots == 18


def test_the_zeros_of_a_rescheduled_attempt_are_unknowns():
    record = to_record(master("7"))
    assert (record.cpu_time, record.peak_memory, record.start_time) == (None, None, None)
    assert (record.finish_time, record.job.submission_time) == (None, None)


@given(
    st.sampled_from(TEXTS),
    st.integers(0, 44),
    st.sampled_from(["", "0", "-1", "nan", "1e99", "9" * 30, "x", "NONE", "-pe x 0-0:0", "-l ,="]),
)
def test_any_line_that_is_accepted_makes_a_valid_record(text, position, value):
    fields = text.split(":")
    fields[position] = value
    line = LINES[0]
    with contextlib.suppress(ValueError):
        line = parse_line(":".join(fields))
    record = to_record(line)
    assert check_report(msgspec.json.decode(msgspec.json.encode(record))) == record


def test_the_zeros_that_a_forced_deletion_leaves_are_no_success_and_no_usage():
    line = parse_line(FORCED)
    assert outcome(line) == (True, None, None, "CANCELLED")
    record = to_record(line)
    assert (record.cpu_time, record.peak_memory, record.finish_time) == (None, None, 1798234113)


@pytest.mark.parametrize(("place", "value"), [(16, "4592.000000"), (36, "0.009464")])
def test_a_job_too_short_for_most_figures_still_succeeds(place, value):
    fields = FORCED.split(":")
    fields[place] = value
    assert outcome(parse_line(":".join(fields))) == (True, 0, None, None)
