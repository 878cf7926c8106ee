import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drmon_agents.systems.gridengine.parse.accounting import parse_category, parse_line
from tests.harness.gridengine.accounting import TEXTS, master
from tests.harness.gridengine.dialects import UNIVA_MORE, T, colons, json_line
from tests.harness.gridengine.recordings import recorded

RECORDS = [recorded(f"saved/{name}-fields.acct").strip() for name in ("uge-74", "sge60-43")]


def test_colons_in_the_category_move_no_field():
    text = next(text for text in TEXTS if "h_rt=3" in text).replace("h_rt=3", "h_rt=0:0:3")
    assert parse_line(text) == dataclasses.replace(master("9"), category="-q short.q -l h_rt=0:0:3")


@given(st.sampled_from(TEXTS), st.sampled_from(TEXTS), st.integers(30, 200))
def test_a_torn_line_joined_to_the_next_is_refused(first, second, cut):
    with pytest.raises(ValueError, match=r"fields|int|float|range"):
        parse_line(first[:cut] + second)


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


@given(st.sampled_from([colons(10**3, more=UNIVA_MORE), json_line(), *RECORDS]), st.data())
def test_a_torn_line_of_any_version_is_refused(text, data):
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
