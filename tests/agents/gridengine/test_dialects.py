"""Versions that no lab runs. The inputs are made up, in the layouts that those versions print."""

import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drmon.decode import to_result
from drmon_agents.systems.gridengine.decode.dispatch import decode
from drmon_agents.systems.gridengine.parse import reporting
from drmon_agents.systems.gridengine.parse.accounting import parse_category, parse_line
from drmon_agents.systems.gridengine.parse.details import parse_details, parse_samples
from drmon_agents.systems.gridengine.parse.markup import timestamp, try_parse
from drmon_agents.systems.gridengine.parse.qrstat import parse_reservations
from drmon_agents.systems.gridengine.parse.qstat import ListingParser, parse_instances, parse_jobs
from drmon_schemas.resources import SlotInfo
from tests.harness.gridengine.recordings import recorded

T = 1_700_000_000
ISO = "2023-11-14T22:13:20"
UNIVA_MORE = ":NONE:eve@login1:9000000:8000000:login1:/home/eve:qsub -t 1-4\ufffd1 a.sh:61.2:88:0,4"


@pytest.fixture(autouse=True, scope="module")
def in_utc():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


def tags(**fields):
    return "".join(f"<{tag}>{text}</{tag}>" for tag, text in fields.items())


def colons(ticks=1, category="-l h_rt=600", more=""):
    times = ":".join(str(stamp * ticks) for stamp in (T, T + 5, T + 65))
    usage = "60:40.0:2.5:2048" + ":0" * 14
    return (
        f"long.q:n1:staff:eve:fit:41:sge:0:{times}:0:3:{usage}:NONE:physics:smp:4:2:42.5:1.0:0.1:"
        f"{category}:0.000:NONE:7000000:6:0{more}"
    )


def json_line(group="eusage", **changes):
    record = {
        "job_number": 41,
        "task_number": 2,
        "submission_time": T * 10**6,
        "start_time": (T + 5) * 10**6,
        "end_time": (T + 65) * 10**6,
        "owner": "eve",
        "account": "sge",
        "qname": "long.q",
        "hostname": "n1",
        "granted_pe": "smp",
        "slots": 4,
        "arid": 6,
        "job_name": "fit",
        "category": "-l h_rt=600",
        "failed": 0,
        "exit_status": 3,
        "usage": {
            "rusage": {"ru_wallclock": 60, "ru_maxrss": 2048, "ru_utime": 40, "ru_stime": 2.5},
            group: {"wallclock": 61.2, "cpu": 42.5, "maxvmem": 7e6, "maxrss": 0.0},
            "site": {"cpu": 999},
        },
    }
    return json.dumps({key: value for key, value in (record | changes).items() if value != ""})


@pytest.mark.parametrize("text", [str(T), f"{T}000", f"{T}000000", ISO, f"{ISO}.000000"])
def test_a_time_is_the_same_in_every_unit(text):
    assert timestamp(text) == T


@pytest.mark.parametrize(
    "text", ["0", "", "1970-01-01T09:00:00", "9999-01-01T00:00:00", "1e30", "nan", "-1", "soon"]
)
def test_an_unset_or_absurd_time_is_unknown(text):
    assert timestamp(text) is None


def test_a_time_after_2038_is_printed_as_negative():
    assert timestamp("-224058496") == timestamp("2099-01-01T00:00:00")


@pytest.mark.parametrize(
    "text",
    [
        colons(10**3),
        colons(10**3, more=":NONE"),
        colons(10**6),
        json_line(),
        json_line("usage"),
        json_line(pe_taskid="NONE"),
    ],
)
def test_every_form_of_a_record_gives_the_same_line(text):
    line = parse_line(text)
    assert line == parse_line(colons())
    assert (line.submission_time, line.start_time, line.finish_time) == (T, T + 5, T + 65)
    assert (line.job_id, line.slots, line.exit_status, line.reservation_id) == ("41.2", 4, 3, "6")
    assert (line.wallclock, line.cpu, line.max_rss, line.pe_task) == (60, 42.5, 2**21, None)


@pytest.mark.parametrize("category", ["NONE", "-l h_rt=0:10:0 -binding linear:2"])
def test_univas_further_fields(category):
    line = parse_line(colons(10**3, category, UNIVA_MORE))
    assert (line.category, line.max_vmem, line.reservation_id) == (category, 7e6, "6")
    assert (line.deleted_by, line.submit_host, line.max_rss) == ("eve@login1", "login1", 2**21)


@pytest.mark.parametrize("key", ["pe_taskid", "pe_task_id"])
def test_a_slave_tasks_json_record(key):
    assert parse_line(json_line(**{key: "1.n2"})).pe_task == "1.n2"


def test_any_number_of_further_fields():
    line = parse_line(colons(10**3, more=UNIVA_MORE))
    for more in (":NONE", ":0", ":0.000000", ":", ":h_rt=1:0:0"):
        assert parse_line(colons(10**3, more=UNIVA_MORE + more * 15 + ":x" + more * 15)) == line


def test_the_agent_reads_a_listing_whatever_its_header_names():
    assert [
        row.number for row in ListingParser().parse(recorded("saved/qstat-wrapped-header.xml"))
    ] == ["7"]


RECORDS = [recorded(f"saved/{name}-fields.acct").strip() for name in ("uge-74", "sge60-43")]


@given(st.sampled_from([colons(10**3, more=UNIVA_MORE), json_line(), *RECORDS]), st.data())
def test_a_torn_line_joined_to_the_next_is_refused(text, data):
    cut = data.draw(st.integers(30, len(text) - 1))
    with pytest.raises(ValueError, match=r"fields|JSON|truncated|int|float"):
        parse_line(text[:cut] + text)


@pytest.mark.parametrize(
    "changes",
    [{"usage": {}}, {"usage": 1}, {"failed": ""}, {"slots": -1}, {"start_time": T}, {"arid": []}],
)
def test_a_json_record_with_a_missing_or_absurd_figure_is_refused(changes):
    with pytest.raises(ValueError, match=r"lack|range|int|object"):
        parse_line(json_line(**changes))


def test_requests_for_the_master_or_the_slaves_are_not_the_jobs():
    category = parse_category(
        "-U staff -scope global -hard -q a.q -scope master -hard -q b.q "
        "-scope global -hard -l h_rt=60,gpu=1 -scope slave -hard -l h_vmem=1G "
        "-scope global -soft -q c.q -scope global -soft -l arch=lx-amd64 -pe mpi 2-8"
    )
    assert (category.hard, category.soft) == ({"h_rt": "60", "gpu": "1"}, {"arch": "lx-amd64"})
    assert (category.queues, category.parallel) == (("a.q",), ("mpi", "2-8"))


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


def test_every_form_of_the_reporting_file_gives_the_same_logs():
    plain = (
        "{0}:job_log:{0}:deleted:41:2:NONE:r:eve:n0:0:1024:{1}:fit:eve:staff::d:sge:{2}gone: yes"
    )
    record = {"time": 1, "type": "job_log", "event_time": (T + 9) * 10**6, "event": "deleted"}
    record |= {"job_number": 41, "task_number": 2, "state": 128, "user": "eve", "host": "n0"}
    record |= {"submission_time": T * 10**6, "job_name": "fit", "owner": "eve"}
    log = reporting.parse_line(plain.format(T + 9, T, ""))
    assert (log.time, log.job_id, log.state, log.message) == (T + 9, "41.2", "r", "gone: yes")
    assert reporting.parse_line(plain.format(f"{T + 9}000", f"{T}000", "NONE:")) == log
    assert reporting.parse_line(json.dumps(record | {"message": "gone: yes"})) == log
    change = {"type": "ar_log", "ar_number": 6, "ar_state": "x", "ar_state_change_time": T * 10**6}
    assert reporting.parse_line(json.dumps(change)) == reporting.ReservationLog("6", "x", T)
    assert reporting.parse_line('{"time":1,"type":"queue","state":"d"}') is None
    with pytest.raises(ValueError, match="event_time"):
        reporting.parse_line('{"time":1,"type":"job_log"}')


def test_a_listing_of_open_cluster_scheduler():
    job = tags(JB_job_number=41, JB_owner="eve", state="qw", slots=2)
    job += tags(JAT_submission_time=f"{ISO}.250000")
    job += '<master_hard_request name="h_rt">60</master_hard_request>'
    queue = tags(name="a.q@n1", slots_total=8)
    queue += '<resource name="h_rt" type="qf">1:01:00:00</resource>'
    text = f"<job_info><Queue-List>{queue}</Queue-List><job_list>{job}</job_list></job_info>"
    (row,) = parse_jobs(text)
    assert (row.submission_time, row.request.hard, row.request.scoped) == (T + 0.25, {}, ("h_rt",))
    assert parse_instances(text)["a.q@n1"].limits == {"h_rt": 90_000}


def test_reserved_slots_as_tags():
    share = "<exec_queue><queue_instance>a.q@n1</queue_instance><slots>3</slots></exec_queue>"
    summary = tags(id=6, state="r", start_time=f"{ISO}.000000", exec_queue_list=share * 2)
    found = parse_reservations(tags(qrstat=tags(ar_summary=summary)))["6"]
    assert (found.reserved_machines, found.reserved_start_time) == ([SlotInfo("n1", 6)], T)


def item(**fields):
    return tags(element=tags(**fields))


def request(wrap, name, value):
    return wrap(CE_name=name, CE_valtype=3, CE_stringval=value)


def running(wrap, start, state=128):
    shares = wrap(JG_qname="a.q@n2", JG_qhostname="n2", JG_slots=3)
    shares += wrap(JG_qname="a.q@n1", JG_qhostname="n1", JG_slots=1)
    usage = wrap(UA_name="cpu", UA_value=7.5) + wrap(UA_name="rss", UA_value=4096)
    usage += wrap(UA_name="vmem", UA_value=8192)
    return wrap(
        JAT_task_number=1,
        JAT_status=128,
        JAT_state=state,
        JAT_start_time=start,
        JAT_granted_destin_identifier_list=shares,
        JAT_scaled_usage_list=usage,
    )


def univa_job(number):
    return tags(
        JB_job_number=number,
        JB_version=0,
        JB_submission_time=f"{T}000",
        JB_execution_time=f"{T + 1}000",
        JB_priority=0,
        JB_is_array="false",
        JB_hard_resource_list=request(tags, "h_rt", 600) + request(tags, "h_cpu", 50),
        JB_pe_range=tags(RN_min=4, RN_max=4, RN_step=1),
        JB_ja_tasks=running(tags, f"{T + 5}000"),
        JB_context=item(VA_variable="k", VA_value="v"),
    )


def ocs_job(number, **changes):
    whole = request(tags, "h_rt", 600), request(tags, "h_cpu", 50)
    sets = item(
        JRS_scope=0, JRS_hard_resource_list="".join(tags(qstat_l_requests=r) for r in whole)
    )
    sets += item(JRS_scope=1, JRS_hard_resource_list=request(item, "s_rt", 9))
    fields = {
        "JB_job_number": number,
        "JB_version": 0,
        "JB_submission_time": f"{ISO}.000000",
        "JB_execution_time": "2023-11-14T22:13:21.000000",
        "JB_priority": 1024,
        "JB_request_set_list": sets,
        "JB_pe_range": item(RN_min=4, RN_max=4, RN_step=1),
        "JB_ja_tasks": running(item, "2023-11-14T22:13:25.000000"),
        "JB_context": item(VA_variable="k", VA_value="v"),
    }
    return item(**fields | changes)


def document(*jobs):
    return tags(detailed_job_info=tags(djob_info="".join(jobs)))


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


def test_with_request_sets_the_tag_does_not_show_that_a_request_is_the_original():
    details = parse_details(document(ocs_job(41, JB_version=1)))["41"]
    assert (details.original, details.submitted) == ("UNKNOWN", None)
    assert details.template.drms_specific["masterHard"] == {"s_rt": "9"}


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


def test_an_unknown_job_in_a_nameless_tag():
    assert parse_details("<unknown_jobs><><ST_name>41</ST_name></></unknown_jobs>") == {}


@given(st.text("<>/&; a\x1b"))
def test_unescaped_markup_costs_no_other_field(poison):
    listing = recorded("mixed/qstat-r-ext.xml")
    rows = parse_jobs(listing.replace(">serial<", f">x{poison}<"))
    assert [(row.job_id, row.request.hard) for row in rows] == [
        (row.job_id, row.request.hard) for row in parse_jobs(listing)
    ]
    text = recorded("mixed/qstat-j-serial.xml").replace(">one<", f">x{poison}<")
    assert parse_details(text)["2"].context["orig_s_rt"] == "300"


def test_systemds_figure_for_a_job_is_not_its_memory_since_it_counts_page_cache():
    task = running(item, ISO).replace(item(UA_name="vmem", UA_value=8192), "")
    (sample,) = parse_samples(try_parse(task))
    assert (sample.cpu, sample.memory) == (7.5, None)
