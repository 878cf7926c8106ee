import pytest

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.gridengine.parse.qstat import ListingParser, parse_instances, parse_jobs
from tests.harness.gridengine.dialects import ISO, T, tags
from tests.harness.gridengine.recordings import FOLDER, recorded

MIXED = recorded("mixed/qstat.xml")
FIRST_ROW = MIXED[MIXED.index("<job_list ") : MIXED.index("</job_list>")] + "</job_list>"


def outcome(parse, text):
    try:
        return parse(text)
    except PollError as error:
        return str(error)


def test_the_agent_reads_a_listing_whatever_its_header_names():
    assert [
        row.number for row in ListingParser().parse(recorded("saved/qstat-wrapped-header.xml"))
    ] == ["7"]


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


def test_every_recording_reads_as_it_does_alone():
    listings = ListingParser()
    texts = [recorded(path) for path in sorted(FOLDER.glob("*/qstat*.xml"))]
    assert len(texts) > 10
    for text in texts:
        assert outcome(listings.parse, text) == outcome(parse_jobs, text)


@pytest.mark.parametrize(
    "text",
    [
        MIXED[:-20],
        MIXED[: MIXED.rindex("</job_list>")],
        MIXED.replace(FIRST_ROW, ""),
        MIXED.replace("<state>r<", "<state>s<"),
        MIXED.replace("<slots>1<", "<slots>x<"),
        MIXED.replace("<job_list ", "<job_list><a/></job_list><job_list ", 1),
        MIXED.replace("<JB_name>", f"<JB_name><b>{FIRST_ROW}", 1),
    ],
    ids=["no end", "cut row", "gone", "changed", "unreadable", "bare row", "row in a name"],
)
def test_known_rows_hide_no_change_and_no_damage(text):
    listings = ListingParser()
    listings.parse(MIXED)
    assert outcome(listings.parse, text) == outcome(parse_jobs, text)
    assert text != MIXED


def test_a_new_priority_is_no_new_row():
    listings = ListingParser()
    before = listings.parse(MIXED)
    after = listings.parse(MIXED.replace("<JAT_prio>", "<JAT_prio>1"))
    assert [*map(id, before)] == [*map(id, after)]
