import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from drmon_agents.systems.gridengine.parse.details import parse_details, parse_samples
from drmon_agents.systems.gridengine.parse.markup import try_parse
from drmon_agents.systems.gridengine.parse.qstat import parse_jobs
from tests.harness.gridengine.dialects import ISO, document, item, ocs_job, running
from tests.harness.gridengine.recordings import recorded


def test_with_request_sets_the_tag_does_not_show_that_a_request_is_the_original():
    details = parse_details(document(ocs_job(41, JB_version=1)))["41"]
    assert (details.original, details.submitted) == ("UNKNOWN", None)
    assert details.template.drms_specific["masterHard"] == {"s_rt": "9"}


def test_an_unknown_job_in_a_nameless_tag():
    assert parse_details("<unknown_jobs><><ST_name>41</ST_name></></unknown_jobs>") == {}


def test_systemds_figure_for_a_job_is_not_its_memory_since_it_counts_page_cache():
    task = running(item, ISO).replace(item(UA_name="vmem", UA_value=8192), "")
    (sample,) = parse_samples(try_parse(task))
    assert (sample.cpu, sample.memory) == (7.5, None)


def test_the_template_of_a_serial_job():
    details = parse_details(recorded("mixed/qstat-j-all.xml"))["2"]
    template = details.template
    assert (details.submit_host, details.original) == ("node2", "PARTLY_KNOWN")
    assert details.submitted == replace(template, accounting_id=None)
    assert details.context == {"phase": "one", "orig_s_rt": "300"}
    assert template.hard["h_fsize"] == "2g" and template.soft == {"arch": "lx-amd64"}
    assert template.hard_values == {
        "h_rt": 600,
        "h_vmem": 2**30,
        "mem_free": 100_000,
        "h_fsize": 2e9,
        "s_stack": 8 * 2**20,
    }
    assert (template.wallclock_limit, template.virtual_memory_limit) == (600, 2**30)
    assert (template.cpu_limit, template.soft_values) == (None, {})
    assert (template.accounting_id, template.priority) == ("acct1", 0)
    assert (template.queue_name, template.output_path) == ("all.q@node3", "/dev/null")


def test_the_listing_and_the_details_agree_on_requests():
    details = parse_details(recorded("mixed/qstat-j-all.xml"))
    rows = parse_jobs(recorded("mixed/qstat-r-ext.xml"))
    assert {row.number for row in rows} == details.keys()
    for row in rows:
        template = details[row.number].template
        assert (row.request.hard, row.request.soft) == (template.hard, template.soft)
        assert list(row.request.predecessors) == template.dependencies


def test_release_and_dispatch_are_no_alteration_but_qalter_is():
    before, after, running = (
        parse_details(recorded(f"qalter/qstat-j-{when}.xml"))
        for when in ("before", "after", "running")
    )
    assert [job.template.wallclock_limit for job in after.values()] == [300, 300, 600]
    assert {job.original for job in before.values()} == {"KNOWN"}
    assert [job.template for job in after.values()] == [job.template for job in running.values()]
    assert before["17"].template == running["17"].template
    assert [job.original for job in running.values()] == ["PARTLY_KNOWN", "UNKNOWN", "UNKNOWN"]
    submitted = running["17"].submitted
    assert (submitted.hard, submitted.job_name, submitted.soft) == ({"s_rt": "300"}, None, None)


@pytest.mark.parametrize(
    "name", ["errors/qstat-j-all-restarted.xml", "names/poisoned.qstat-j-all.xml"]
)
def test_malformed_details_lose_no_job(name):
    text = recorded(name)
    details = parse_details(text)
    assert list(details) == re.findall(r"<JB_job_number>(\d+)", text) != []
    assert sum(len(job.tasks) for job in details.values()) == text.count("<JAT_task_number>")


def test_a_damaged_job_hides_no_other():
    text = recorded("qalter/qstat-j-before.xml").replace("</JB_owner>", "", 1)
    assert list(parse_details(text)) == ["18", "19"]


@given(st.text(st.characters(exclude_characters="<", codec="utf-8")))
def test_no_text_in_the_context_harms_the_rest(poison):
    text = recorded("mixed/qstat-j-all.xml")
    poisoned = text.replace("<VA_value>one<", f"<VA_value>{poison.replace('>', '&gt;')}<")
    assert parse_details(poisoned)["2"].template.hard["h_rt"] == "600"
