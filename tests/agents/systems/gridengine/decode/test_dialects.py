"""Saved output of the versions that no lab runs."""

import pytest

from drmon.decode import to_result
from drmon_agents.systems.gridengine.decode.dispatch import decode
from drmon_agents.systems.gridengine.parse.details import parse_details
from drmon_schemas.resources import SlotInfo
from tests.harness.gridengine.dialects import (
    ISO,
    UNIVA_MORE,
    T,
    colons,
    document,
    item,
    json_line,
    ocs_job,
    running,
    univa_job,
)

pytestmark = pytest.mark.usefixtures("set_zone")


def test_what_only_later_versions_record_reaches_the_job():
    killed = colons(10**3, more=UNIVA_MORE).replace(":0:3:", ":100:137:")
    (record,) = decode(killed).records
    assert (record.end.cause, record.job.submission_machine) == ("CANCELLED", "login1")
    unstarted = json_line(slots=0, failed=8, start_time=0, end_time=0, category="")
    (record,) = decode(unstarted).records
    assert (record.job.slots, record.job.current.hard, record.cpu_time) == (None, None, None)


@pytest.mark.parametrize(
    ("form", "size"),
    [
        ("Tue Nov 14 22:{} 2023", "6.676M"),
        ("11/14/2023 22:{}.000", "6.676M"),
        ("2023-11-14 22:{}.000000", "7000000"),
    ],
)
def test_qacct_of_each_version(form, size):
    fields = {"qname": "long.q", "hostname": "n1", "owner": "eve", "jobname": "fit"}
    fields |= {"jobnumber": 41, "taskid": "undefined", "pe_taskid": "NONE", "slots": 1}
    fields |= {"qsub_time": form.format("13:20"), "start_time": form.format("13:25")}
    fields |= {"end_time": form.format("14:25"), "failed": 0, "exit_status": 3}
    fields |= {"ru_wallclock": 60, "ru_maxrss": 2048, "cpu": "42.500", "maxvmem": size}
    text = "".join(f"{name:<13}{value}\n" for name, value in (fields | {"arid": 6}).items())
    (record,) = decode(f"{'=' * 62}\n{text}").records
    assert (record.job.submission_time, record.start_time, record.finish_time) == (T, T + 5, T + 65)
    assert (record.job_id, record.cpu_time, record.peak_memory) == ("41", 42.5, 2**21)
    assert (record.job.current.hard, record.job.reservation_id) == (None, "6")


@pytest.mark.parametrize(
    "text",
    [
        document(univa_job(41), univa_job(42)),
        document(ocs_job(41), ocs_job(42)),
        document(ocs_job(41), ocs_job(42)).replace("element>", ">"),
    ],
    ids=["univa", "ocs", "nameless tags"],
)
def test_details_in_each_layout(text):
    found = parse_details(text)
    assert list(found) == ["41", "42"]
    details, template = found["42"], found["42"].template
    assert (details.submission_time, template.start_time, template.priority) == (T, T + 1, 0)
    assert (template.hard, template.cpu_limit) == ({"h_rt": "600", "h_cpu": "50"}, 200)
    assert (details.context, details.samples[1][0].memory) == ({"k": "v"}, 4096)
    job = to_result(decode(text))["jobs"][1]
    assert (job.job_state, job.dispatch_time, job.queue_name) == ("RUNNING", T + 5, "a.q")
    assert job.allocated_machines == [SlotInfo("n2", 3), SlotInfo("n1", 1)]
    assert (job.cpu_time, job.partial, job.unseen_machines) == (7.5, True, ["n1"])


@pytest.mark.parametrize(
    ("changes", "state", "why"),
    [
        ({"JB_ja_tasks": running(item, ISO, 0x100)}, "SUSPENDED", "SUSPENDED_BY_USER"),
        ({"JB_ja_tasks": running(item, ISO, 0x4000)}, "SUSPENDED", None),
        (
            {"JB_ja_tasks": item(JAT_task_number=1, JAT_status=0, JAT_state=0x8840)},
            "QUEUED_HELD",
            "ERROR",
        ),
        ({"JB_ja_tasks": "", "JB_ja_n_h_ids": item(RN_min=1, RN_max=1, RN_step=1)}, "QUEUED", None),
    ],
)
def test_states_where_the_details_show_them(changes, state, why):
    (job,) = to_result(decode(document(ocs_job(41, **changes))))["jobs"]
    assert (job.job_state, job.job_sub_state) == (state, why)


def test_a_task_under_two_holds_is_counted_once():
    job = ocs_job(
        41,
        JB_ja_structure=item(RN_min=1, RN_max=99, RN_step=1),
        JB_ja_u_h_ids=item(RN_min=90, RN_max=99, RN_step=1),
        JB_ja_s_h_ids=item(RN_min=95, RN_max=99, RN_step=2),
    )
    remainder, task = to_result(decode(document(job)))["jobs"]
    assert (remainder.job_state, remainder.task_count, task.job_id) == ("QUEUED_HELD", 10, "41.1")
