"""An imported month in the report, its charts and the job list, in headless Chromium."""

import contextlib
import csv
import io
import re
import statistics
import subprocess
import urllib.parse
from collections import Counter
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from drmon.display.export import text_cell
from tests.harness.processes import DRMON, clean_environment
from tests.harness.site import Site
from tests.harness.web import books
from tests.harness.web.books import FORMULA, GIB, HOUR, MISSING_DAY, QUIET_DAY, ROWS, ZONE, march
from tests.harness.web.browser import watched_page
from tests.harness.web.page import card, downloaded, records, stat
from tests.harness.web.scene import CROWD

DASH = "\N{EN DASH}"
MARCH = "from=2016-03-01&to=2016-03-31"


@pytest.fixture(scope="module")
def month(tmp_path_factory):
    with contextlib.closing(Site(tmp_path_factory.mktemp("month"))) as site:
        site.start_broker()
        site.start_daemon("--time-zone", ZONE)
        books.import_rows(site)
        yield site


@pytest.fixture
def page(browser):
    """The reader is nine hours from the site."""
    with watched_page(browser, timezone_id="America/Los_Angeles") as opened:
        yield opened


def slot_hours(rows):
    return sum(row.slots * row.length for row in rows) / HOUR


def number(text):
    return float(text.replace(",", ""))


def on_day(day):
    return [row for row in ROWS if march(day) <= row.start < march(day, 23)]


def reports_asked(page):
    urls = map(urllib.parse.urlsplit, page.requested)
    return [dict(urllib.parse.parse_qsl(u.query)) for u in urls if u.path.endswith("v1/report")]


def tips(page, title):
    steps = card(page, title).locator(".steps span")
    lines = steps.evaluate_all("(steps) => steps.map((step) => step.dataset.tip.split('\\n'))")
    return {heading: rest for heading, *rest in lines}


def parsed(text):
    return list(csv.DictReader(io.StringIO(text)))


def printed_csv(site, *args):
    command = [*DRMON, *args, "--csv", "--url", site.url]
    return parsed(subprocess.check_output(command, env=clean_environment()).decode())


def test_two_groupings_and_filters_add_up_and_lead_to_their_jobs(month, page, expect):
    page.goto(f"{month.url}/#/report?{MARCH}")
    expect(page.locator("main")).to_contain_text(
        f"Jobs from 2016-03-01 00:00:00 to 2016-04-01 00:00:00, {ZONE} time."
    )
    page.get_by_role("group", name="Group by").get_by_role("link", name="Account").click()
    expect(card(page, "Use").locator("th").first).to_have_text("Account")
    page.get_by_label("Then by").select_option("owner")
    expect(card(page, "Use").locator("th").nth(1)).to_have_text("Owner")
    # A new grouping costs one report. The charts and the suggestions are kept.
    assert [(asked["by"], asked.get("suggestions")) for asked in reports_asked(page)] == [
        ("owner", None),
        ("day", "false"),
        ("account", "false"),
        ("account,owner", "false"),
    ]
    page.get_by_label("QOS", exact=True).fill("normal")
    expect(page.locator("main")).to_contain_text("Jobs with QOS normal")
    page.reload()
    expect(page.get_by_label("Then by")).to_have_value("owner")
    expect(stat(page, "Jobs")).to_be_visible()

    normal = [row for row in ROWS if row.qos == "normal"]
    groups = {("Total", ""): normal}
    for row in normal:
        groups.setdefault((row.account or "(none)", row.owner), []).append(row)
    use, ends = (
        {(line["Account"], line["Owner"]): line for line in records(card(page, title))}
        for title in ("Use", "Waits and ends")
    )
    assert use.keys() == ends.keys() == groups.keys()
    for key, rows in groups.items():
        figures = ("Jobs", "Slot-hours", "Memory, GiB-hours", "Billing-hours")
        held = slot_hours(rows)
        assert [number(use[key][name]) for name in figures] == [len(rows), held, 2 * held, 3 * held]
        assert use[key]["CPU-hours"] == DASH
        causes = Counter(row.cause for row in rows)
        assert [int(ends[key][name]) for name in ("Done", "Time limit", "Cancelled")] == [
            causes[cause] for cause in (None, "WALLCLOCK_LIMIT", "CANCELLED")
        ]

    line = card(page, "Use").locator("tr", has_text=FORMULA).filter(has_text="bob")
    line.get_by_title("List the jobs that ran").click()
    expect(page.locator("main h1")).to_have_text("Jobs")
    wanted = sorted(row.job_id for row in groups[FORMULA, "bob"])
    expect(page.locator(".row-link")).to_have_count(len(wanted))
    assert sorted(page.locator(".row-link").all_inner_texts()) == wanted
    expect(page.get_by_label("Account", exact=True)).to_have_value(FORMULA)


def test_days_are_the_sites_and_a_gap_is_not_a_zero(month, page, expect):
    page.goto(f"{month.url}/#/report?{MARCH}&by=day")
    expect(card(page, "Use").locator("tbody tr")).to_have_count(32)
    assert len(reports_asked(page)) == 1
    days = {line["Day"]: line for line in records(card(page, "Use"))}
    names = [f"2016-03-{day:02}{'gap' * (day == MISSING_DAY)}" for day in range(1, 32)]
    assert list(days) == [*names, "Total"]
    use, waits = tips(page, "Slots in use"), tips(page, "Waiting")
    for day, hours in {1: 24, 27: 23, 31: 24}.items():
        key, rows = f"2016-03-{day:02}", on_day(day)
        assert number(days[key]["Slot-hours"]) == slot_hours(rows)
        (average,) = use[key]
        assert number(average.split()[-1]) == pytest.approx(slot_hours(rows) / hours, abs=0.005)
        spelt = {0: "0s", 60: "1m", 300: "5m", 1800: "30m", 7200: "2h", 36000: "10h"}
        assert waits[key][0] == f"Median: {spelt[statistics.median(row.wait for row in rows)]}"
    quiet, missing = f"2016-03-{QUIET_DAY}", f"2016-03-{MISSING_DAY}"
    assert (use[quiet], waits[quiet]) == (["Slots in use: 0"], ["No job started"])
    assert (use[missing][0], waits[missing][0]) == ("Slots in use: not known", "Waits: not known")
    chart = card(page, "Slots in use")
    hatched = chart.locator(".plot .missed").bounding_box()
    step = chart.locator(f"[data-tip^='{missing}']").bounding_box()
    assert hatched == pytest.approx(step, abs=1)
    # The line runs along the bottom on the quiet day, and breaks at the missing one.
    assert chart.locator(".in-use").get_attribute("d").count("M") == 2
    expect(chart.locator(".times span")).to_have_text(["2016-03-01", "2016-03-16", "2016-03-31"])
    assert records(card(page, "Gaps in coverage"))[0]["From"] == f"{missing} 00:00"

    card(page, "Use").get_by_role("link", name="2016-03-27").click()
    expect(card(page, "Slots in use").locator(".steps span")).to_have_count(23)
    expect(page.locator("main")).to_contain_text("from 2016-03-27 00:00:00 to 2016-03-28 00:00:00")


def test_a_period_that_the_range_cuts_is_narrow_and_no_dip(month, page, expect):
    since = march(1, 9)
    page.goto(f"{month.url}/#/report?since={since}&until={march(19)}&machine=n2")
    expect(card(page, "Slots in use")).to_contain_text("each day")
    held = sum(r.machines.get("n2", 0) * max(0, r.finish - max(since, r.start)) for r in on_day(1))
    assert held > 0
    (average,) = tips(page, "Slots in use")["2016-03-01"]
    assert number(average.split()[-1]) == pytest.approx(held / (15 * HOUR), abs=0.005)
    steps = card(page, "Slots in use").locator(".steps span")
    cut, whole = (steps.nth(index).bounding_box()["width"] for index in (0, 1))
    assert cut / whole == pytest.approx(15 / 24, abs=0.01)


def test_a_half_typed_year_asks_for_no_report(month, page, expect):
    page.goto(f"{month.url}/#/report?to=2016-03-31")
    expect(stat(page, "Jobs")).to_be_visible()
    page.clock.install()
    page.requested.clear()
    page.get_by_label("From", exact=True).focus()
    for key in "03152016":
        page.keyboard.press(key)
        page.clock.fast_forward(2000)
    expect(page.locator("main")).to_contain_text("Jobs from 2016-03-15 00:00:00")
    assert {float(asked["since"]) for asked in reports_asked(page)} == {march(15)}


def test_midnight_in_zones_with_odd_clocks(month, page, expect):
    page.goto(f"{month.url}/#/report?{MARCH}&timeZone=Mars/Olympus")
    expect(page.locator("main .notice")).to_contain_text("Mars/Olympus, so the report is in Americ")
    days = [
        ("America/Sao_Paulo", "2016-10-16"),
        ("America/Sao_Paulo", "2016-02-21"),
        ("Asia/Kathmandu", "2016-03-01"),
        ("Pacific/Kiritimati", "2016-01-01"),
        ("Pacific/Pago_Pago", "2016-02-29"),
    ]
    script = """async (days) => {
      const { Zone } = await import("./static/zone.js");
      return days.map(([name, day]) => new Zone(name).midnight(day));
    }"""
    assert page.evaluate(script, days) == [
        datetime.fromisoformat(day).replace(tzinfo=ZoneInfo(name)).timestamp() for name, day in days
    ]


def test_the_reports_file_agrees_with_the_command(month, page, expect):
    page.goto(f"{month.url}/#/report?{MARCH}&by=account,week")
    expect(stat(page, "Jobs")).to_be_visible()
    name, text = downloaded(page)
    assert name == "drmon-report-account-week-2016-03-01-2016-03-31.csv"
    lines = parsed(text)
    assert {line["account"] for line in lines} == {"physics", "", "'=HYPERLINK(\"x\");'+1"}
    assert {line["week"] for line in lines} == {f"2016-W{week:02}" for week in range(9, 14)}
    assert sum(int(line["memoryTime"]) for line in lines) == 2 * GIB * HOUR * slot_hours(ROWS)
    span = ["--since", "2016-03-01T00:00+01:00", "--until", "2016-04-01T00:00+02:00"]
    printed = printed_csv(month, "report", "--by", "account,week", *span)
    assert lines == [{column: line[column] for column in lines[0]} for line in printed]


def test_a_file_says_what_it_lacks_and_a_refusal_saves_none(month, page, expect):
    def with_limits(limits):
        def rewrite(route):
            limit = re.search(r"limit=(\d+)", route.request.url)
            route.continue_(url=route.request.url.replace(limit[0], f"limit={limits[limit[1]]}"))

        page.unroute_all()
        page.route(re.compile("by=machine"), rewrite)

    # The table's limit and the file's are lowered, so that three hosts overflow both.
    with_limits({"100": 1, "4000": 0})
    page.goto(f"{month.url}/#/report?{MARCH}&by=machine")
    expect(card(page, "Use")).to_contain_text("2 more groups")
    page.get_by_role("button", name="Download CSV").click()
    expect(page.locator(".download")).to_contain_text("Nothing was saved: bad query")
    with_limits({"4000": 2})
    assert len(parsed(downloaded(page)[1])) == 2
    expect(page.locator(".download")).to_contain_text("lacks 1 more row")


def test_text_in_a_file_is_escaped_as_the_command_escapes_it(month, page):
    texts = [
        *("", "plain", "größe", "_x", "/a/b", "0", "007", "12", "123456789012", "12.10", "1e5"),
        *("=1+1", "+1", "-1", "@a", " =1", "\t=1", "\r=1", "a\nb", "a;=1", 'a; "-1', "a;b", "'a"),
        *('"', "TRUE", "nan", "MARCH1", "sep-2", "mayo", "٣", "²", "\uff1d1", "a\u202eb"),
        *("a\x1b[0m", "a\u2028b", "a\xa0b", "a\U000e0001", "\N{GRINNING FACE}"),
    ]
    page.goto(month.url)
    script = """async (texts) => (await import("./static/csv.js"))
        .toCsv([["text", (text) => text]], texts)"""
    lines = parsed(page.evaluate(script, texts))
    assert [line["text"] for line in lines] == list(map(text_cell, texts))


def test_the_history_is_filtered_and_saved_whole(month, page, expect):
    page.goto(f"{month.url}/#/jobs?history=true")
    jobs = page.locator(".row-link")
    expect(jobs).to_have_count(50)
    # Pages of 60 stand in for those of 1,000.
    page.route(
        re.compile("limit=1000"),
        lambda route: route.continue_(url=route.request.url.replace("limit=1000", "limit=60")),
    )
    lines = parsed(downloaded(page)[1])
    assert sorted(
        (line["jobId"], line["project"], line["qos"], int(line["billing"])) for line in lines
    ) == sorted((row.job_id, row.project, row.qos, 3 * row.slots) for row in ROWS)
    printed = {line["jobUid"]: line for line in printed_csv(month, "jobs", "--all")}
    assert lines == [{key: printed[line["jobUid"]][key] for key in line} for line in lines]

    filters = {"Project": "ice", "QOS": "high", "Host": "n2", "Job name": "relax"}
    for label, value in filters.items():
        page.get_by_label(label, exact=True).fill(value)
    wanted = {
        row.job_id: row
        for row in ROWS
        if (row.project, row.qos, row.name) == ("ice", "high", "relax") and "n2" in row.machines
    }
    expect(page).to_have_url(re.compile("name=relax"))
    expect(page.locator("main")).to_have_attribute("data-state", "shown")
    expect(jobs).to_have_count(len(wanted))
    assert {
        line["Job"]: (line["Account"], line["QOS"]) for line in records(page.locator("table"))
    } == {job_id: (row.account or DASH, "high") for job_id, row in wanted.items()}
    assert {line["jobId"] for line in parsed(downloaded(page)[1])} == set(wanted)
    page.set_viewport_size({"width": 390, "height": 800})
    expect(page.get_by_role("columnheader", name="QOS")).to_be_hidden()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_the_present_list_is_saved_with_the_jobs_that_it_shows(scene, page, expect):
    page.goto(f"{scene.url}/#/jobs")
    expect(page.locator(".pager")).to_contain_text(f"of {CROWD + 7}")
    listed = {text_cell(job["jobUid"]) for job in scene.get("jobtable?limit=200")["items"]}
    assert {line["jobUid"] for line in parsed(downloaded(page)[1])} == listed
    page.get_by_label("Reservation", exact=True).fill("course")
    expect(page.locator(".row-link")).to_have_text(["7"])
    page.get_by_role("link", name="History").click()
    expect(page.get_by_role("columnheader", name="Finished")).to_be_visible()
    expect(page.locator(".row-link")).to_have_text(["7"])


def test_an_imported_job_shows_what_the_books_hold(month, page, expect):
    row = next(r for r in ROWS if r.account == "physics" and r.wait == 1800 and not r.cause)
    page.goto(f"{month.url}/#/jobs/{row.job_id}")
    expect(card(page, "Details")).to_contain_text(
        f"AccountphysicsProject{row.project}QOS{row.qos}Billing units{3 * row.slots}"
    )
    expect(card(page, "Timeline").locator("li")).to_contain_text(["Submitted", "after 30m", "Done"])
    expect(page.locator("main .notice, main .empty")).to_have_count(0)
    host = next(iter(row.machines))
    card(page, "Details").get_by_role("link", name=host).click()
    page.get_by_role("link", name="List its past jobs").click()
    expect(page.get_by_label("Host", exact=True)).to_have_value(host)
    expect(page.locator(".row-link")).to_have_count(50)
