"""The XML parsers on times, odd characters, empty answers and output that is cut short."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.gridengine.decode.listing import parse_hosts
from drmon_agents.systems.gridengine.parse.details import parse_details
from drmon_agents.systems.gridengine.parse.markup import timestamp
from drmon_agents.systems.gridengine.parse.qrstat import parse_reservations
from drmon_agents.systems.gridengine.parse.qstat import parse_instances, parse_jobs
from tests.harness.gridengine.dialects import ISO, T
from tests.harness.gridengine.recordings import recorded

OUTPUTS = [
    (parse_jobs, "mixed/qstat.xml"),
    (parse_instances, "mixed/qstat-f.xml"),
    (parse_hosts, "mixed/qhost-q-j-F.xml"),
    (parse_reservations, "ar/qrstat-ar-list.xml"),
    (parse_details, "qalter/qstat-j-before.xml"),
]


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


@given(st.text("<>/&; a\x1b"))
def test_unescaped_markup_costs_no_other_field(poison):
    listing = recorded("mixed/qstat-r-ext.xml")
    rows = parse_jobs(listing.replace(">serial<", f">x{poison}<"))
    assert [(row.job_id, row.request.hard) for row in rows] == [
        (row.job_id, row.request.hard) for row in parse_jobs(listing)
    ]
    text = recorded("mixed/qstat-j-serial.xml").replace(">one<", f">x{poison}<")
    assert parse_details(text)["2"].context["orig_s_rt"] == "300"


@pytest.mark.parametrize(("parse", "name"), OUTPUTS)
@given(share=st.floats(0, 0.7))
def test_output_that_was_cut_short_is_an_error_and_never_fewer_items(parse, name, share):
    text = recorded(name)
    with pytest.raises(PollError):
        parse(text[: int(len(text) * share)])


@pytest.mark.parametrize("parse", [parse for parse, _ in OUTPUTS])
def test_a_dead_qmaster_or_a_foreign_qstat_is_an_error(parse):
    with pytest.raises(PollError, match="unable to send message to qmaster"):
        parse(recorded("errors/down.qstat-j.out"))
    with pytest.raises(PollError, match="<Data>"):
        parse("<Data><Job><Job_Id>1.pbs</Job_Id></Job></Data>")


def test_empty_answers():
    assert parse_jobs(recorded("errors/qstat-empty.xml")) == []
    assert parse_jobs(recorded("mixed/qstat-sz.xml")) == []
    assert parse_details(recorded("errors/qstat-j-vanished.xml")) == {}
    assert list(parse_details(recorded("errors/qstat-j-some-vanished.xml"))) == ["500"]
    assert parse_reservations(recorded("errors/qrstat-empty.xml")) == {}
    assert parse_reservations(recorded("errors/qrstat-ar-unknown.xml")) == {}


def test_names_come_back_as_they_were_given():
    name = "a<b>&\"c'd"
    assert parse_jobs(recorded("names/markup.qstat.xml"))[0].request.name == name
    assert parse_details(recorded("names/markup.qstat-j.xml"))["1"].template.job_name == name
    assert parse_reservations(recorded("names/qrstat.xml"))["1"].reservation_name == "r<&>\"'"
    assert "\ufffd" in str(parse_details(recorded("names/env-latin1.qstat-j.xml"))["9"].context)
    assert "日本" in str(parse_details(recorded("names/env-utf8.qstat-j.xml"))["10"].context)
