"""What is remembered from poll to poll never changes an answer."""

import dataclasses

import msgspec
import pytest

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.gridengine.parse.defaults import Defaults
from drmon_agents.systems.gridengine.parse.details import parse_details
from drmon_agents.systems.gridengine.parse.qstat import ListingParser, parse_jobs
from drmon_agents.systems.gridengine.tracker import AttemptTracker, Poll
from tests.harness.gridengine.recordings import FOLDER, recorded

MIXED = recorded("mixed/qstat.xml")
FIRST_ROW = MIXED[MIXED.index("<job_list ") : MIXED.index("</job_list>")] + "</job_list>"


def outcome(parse, text):
    try:
        return parse(text)
    except PollError as error:
        return str(error)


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


def test_an_unchanged_row_still_follows_the_clock_its_hold_and_its_details():
    details = parse_details(recorded("mixed/qstat-j-all.xml"))
    row = next(r for r in parse_jobs(MIXED) if r.state == "qw" and not r.tasks)
    tracker, defaults, own = (
        AttemptTracker(SavedState(), Defaults()),
        Defaults(),
        details[row.number],
    )

    def report(time, **more):
        poll = Poll(time=time, rows=[row], instances={}, defaults=defaults, **more)
        return tracker.update(poll)[0][row.number]

    assert report(10).current is None
    later = dataclasses.replace(own, template=msgspec.structs.replace(own.template, start_time=20))
    waiting = report(11, details={row.number: later})
    assert waiting.job_sub_state == "START_TIME" and report(19) is waiting
    assert report(20).job_sub_state is None
    row = dataclasses.replace(row, state="hqw")
    assert report(21, holds={(row.number, ()): "USER_HOLD"}).job_sub_state == "USER_HOLD"
    assert report(22, holds={(row.number, ()): "ADMIN_HOLD"}).job_sub_state == "ADMIN_HOLD"
    assert report(23).planned_duration is None
    defaults = Defaults(duration=900)
    assert report(24).planned_duration == 900
