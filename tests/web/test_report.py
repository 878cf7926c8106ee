"""The report, and a job's use against its plan, in headless Chromium."""

import contextlib
import re
import time

import pytest

from drmon_schemas.enums import ReservationState
from drmon_schemas.reports import MachineChanged, ReservationChanged
from drmon_schemas.resources import MachineInfo, ReservationInfo
from tests.harness.client import history
from tests.harness.client.history import DIRECTIVE, HOUR, NIGHTLY
from tests.harness.reports import running, shares, task
from tests.harness.senders import Host, Scheduler
from tests.harness.site import Site
from tests.harness.waiting import wait_for
from tests.harness.web.page import SET_HIDDEN, card, cells, stat

DASH = "\N{EN DASH}"


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    with contextlib.closing(Site(tmp_path_factory.mktemp("past"))) as site:
        site.start_broker()
        site.start_daemon()
        site.bobs_start = history.populate(site)
        yield site


def rows(page, title):
    return [cells(row) for row in card(page, title).locator("tbody tr").all()]


def test_the_report_is_reached_ranked_and_copied_from_by_keyboard(past, page, expect):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(f"{past.url}/#/jobs")
    expect(page.locator("main h1")).to_have_text("Jobs")
    page.keyboard.type("gp")
    expect(card(page, "Use").locator(".row-link")).to_have_text(["bob", "alice", "carol"])
    assert rows(page, "Use")[0] == ["bob", "1", "20.0", "19.0", "238", "0", DASH]
    assert rows(page, "Waste")[0] == ["alice", "3.00", DASH, DASH, "426", "6"]
    expect(card(page, "Gaps in coverage")).to_contain_text("records had not begun")
    page.get_by_role("link", name="Unused wallclock").press("Enter")
    expect(card(page, "Use").locator(".row-link")).to_have_text(["alice", "bob", "carol"])
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(card(page, "Use").locator("tbody td:first-child")).to_have_text([NIGHTLY])
    assert page.url.endswith("#/report?sort=time&owner=alice&by=name")
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(card(page, "Its latest jobs").locator(".row-link")).to_have_count(6)
    expect(card(page, "Suggested limits")).to_contain_text("6 runs, margin 50%")
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.locator(".directives")).to_contain_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == f"{DIRECTIVE}\n"


def test_the_owner_box_forgives_and_a_grouping_drops_its_own_filter(past, page, expect):
    owners = card(page, "Use").locator(".row-link")
    page.goto(f"{past.url}/#/report?owner=ALI")
    expect(owners).to_have_text(["alice"])
    owners.click()
    page.get_by_role("group", name="Group by").get_by_role("link", name="Owner").click()
    expect(owners).to_have_text(["bob", "alice", "carol"])
    expect(page.get_by_role("searchbox")).to_have_value("")


def test_a_date_that_is_none_gets_a_plain_message(past, page, expect):
    for view in ("report?", "jobs?history=true&"):
        for setting in ("from=20255-01-01", "to=2025-02-30"):
            page.goto(f"{past.url}/#/{view}{setting}")
            expect(page.locator(".problem")).to_contain_text(f"{setting[-10:]}” is not a date")
        page.goto(f"{past.url}/#/{view}from=0001-01-01&to=9999-12-31")
        expect(page.locator(".row-link").first).to_be_visible()
    page.goto(f"{past.url}/#/report?since=yesterday")
    expect(page.locator(".problem")).to_contain_text("is not a time")


def test_a_linked_range_is_clipped_and_made_again_only_when_asked(past, page, expect):
    def reports():
        return sum("api/v1/report" in url for url in page.requested)

    start = past.bobs_start + HOUR
    page.goto(f"{past.url}/#/report?since={start}&until={start + HOUR}")
    expect(stat(page, "CPU-hours")).to_have_text("CPU-hours≈ 3.80")
    expect(card(page, "Use")).to_contain_text("split evenly")
    with page.expect_response("**/status"):
        page.evaluate(SET_HIDDEN, False)
    with page.expect_response("**/report?*"):
        page.get_by_role("button", name="Refresh").click()
    page.get_by_role("searchbox").fill("nobody")
    expect(card(page, "Use")).to_contain_text("whose names begin with “nobody” that ran")
    expect(page.locator(".stat")).to_have_count(0)
    # The table and the charts, twice, and no charts where there are no jobs.
    assert reports() == 5
    page.get_by_label("From", exact=True).fill("2200-01-01")
    expect(page.locator(".problem")).to_contain_text("must start before")


def test_unknown_slots_are_a_dash_and_make_a_total_a_floor(site, page, expect):
    site.start_broker()
    site.start_daemon()
    start = time.time() - 200 * HOUR
    Host(site).sample(task("1", start=start, cpu=HOUR))
    site.job("1", cpuTime=HOUR)
    page.goto(f"{site.url}/#/report")
    expect(stat(page, "Slot-hours").first).to_have_text(f"Slot-hours{DASH}")
    assert rows(page, "Use") == [["alice", "1", DASH, "≥ 1.00", DASH, DASH]]
    assert rows(page, "Waste") == [["alice", *[DASH] * 5]]
    expect(card(page, "Slots in use")).to_contain_text("No job is known to have held slots")
    Scheduler(site).send(running("2", start, job_owner="bob", submission_time=start))
    site.job("2")
    page.get_by_role("button", name="Refresh").click()
    expect(stat(page, "Slot-hours").first).to_contain_text("Slot-hours≥ 200")


def test_utilisation_is_set_against_the_capacity_that_was_known(site, page, expect):
    site.start_broker()
    site.start_daemon()
    began = time.time() - 2 * HOUR
    held = ReservationInfo(
        reservation_id="course",
        reservation_state=ReservationState.RUNNING,
        reserved_machines=shares(node1=30),
    )
    Scheduler(site).send(
        running("1", began, {"node1": 60}, submission_time=began),
        MachineChanged(MachineInfo(name="node1", slots=140, available=True)),
        MachineChanged(MachineInfo(name="node2", slots=40, available=False)),
        MachineChanged(MachineInfo(name="node3", slots=20, available=False, drained=True)),
        ReservationChanged(held),
    )
    wait_for(lambda: site.get("report")["total"]["utilisation"], "a known capacity")
    page.goto(f"{site.url}/#/report?span=24h")
    utilisation = card(page, "Utilisation")
    expect(utilisation.locator("dt")).to_have_text(["Used", "Free", "Reserved", "Drained", "Down"])
    expect(utilisation.locator("strong")).to_have_text(["30%", "25%", "15%", "10%", "20%"])
    expect(utilisation).to_contain_text(re.compile("200 slots on average.*only.*<1% of the range"))
    tips = card(page, "Slots in use").locator("[data-tip*='Capacity: 200, known for']")
    expect(tips.last).to_have_attribute("data-tip", re.compile("in use: ≥ 60\nReserved: ≥"))

    # A range in which the capacity was known throughout.
    def known():
        since = time.time() - 3
        use = site.get(f"report?since={since}&until={since + 1}")["total"]["utilisation"]
        return use and use["knownTime"] > 0.999 and since

    since = wait_for(known, "a second of known capacity")
    page.goto(f"{site.url}/#/report?since={since}&until={since + 1}")
    expect(utilisation.locator(".notice")).to_have_count(0)
    chart = card(page, "Slots in use")
    used, *above = (
        chart.locator(f".band.{kind}").first.evaluate("(path) => path.getBBox().height")
        for kind in ("used", "set-aside", "drained", "down")
    )
    assert [30 * height / used for height in above] == pytest.approx([15, 10, 20], abs=0.2)
    card(page, "Use").get_by_title("List the jobs that ran").click()
    expect(page.locator(".row-link")).to_have_text(["1"])
    page.go_back()
    page.get_by_role("searchbox").fill("alice")
    expect(page.locator("main")).to_contain_text("Jobs of alice")
    expect(utilisation).to_have_count(0)
    expect(chart).not_to_contain_text("Capacity")


def test_a_job_shows_its_plan_its_pauses_and_its_gpus(past, page, expect):
    page.goto(f"{past.url}/#/jobs/9")
    expect(card(page, "Timeline")).to_contain_text(
        re.compile("held: User hold.*released.*suspended by user.*resumed")
    )
    assert rows(page, "Plan and limits")[:2] == [
        ["Planned duration", "3d", "inherited"],
        ["Planned memory", "4 GiB", "declared"],
    ]
    assert [row[1] for row in rows(page, "Efficiency")[1:]] == ["25%", DASH]
    assert [row[1:] for row in rows(page, "GPUs")] == [
        ["0", "NVIDIA H100", "85%", "30 GiB", "412", ""],
        ["1", "NVIDIA H100", "0%", "0 B", "70", "idle"],
        ["2", "NVIDIA H100", DASH, "30 GiB", DASH, "not allocated to itshared"],
    ]
    page.get_by_role("link", name="course").click()
    expect(card(page, "Reservation course")).to_contain_text(
        re.compile(r"Slot-hours used\S+ of \S+, counted since")
    )
