"""The page in headless Chromium, on a real daemon and broker."""

import contextlib
import re
import secrets
import subprocess
import time

import pytest

from drmon_schemas.enums import Private
from drmon_schemas.reports import MachineChanged
from drmon_schemas.resources import Limits, MachineInfo
from tests.harness.processes import DRMON, clean_environment
from tests.harness.reports import ended, running, task, waiting
from tests.harness.senders import Host, Scheduler
from tests.harness.users import as_user
from tests.harness.waiting import wait_for
from tests.harness.web.page import SET_HIDDEN, card, cells, stat
from tests.harness.web.proxy import login_proxy
from tests.harness.web.scene import CROWD, GIB, MARKUP, ODD_ID

#: Whether the map's pixel at a point has the colour of a CSS variable.
PAINTED = """(canvas, [x, y, name]) => {
  const pixel = [...canvas.getContext("2d").getImageData(x, y, 1, 1).data.slice(0, 3)];
  const hex = pixel.map((part) => part.toString(16).padStart(2, "0")).join("");
  return `#${hex}` === getComputedStyle(canvas).getPropertyValue(name).trim();
}"""
TILE = 184


def painted(page, index, name):
    """Whether a tile has the colour `name`, on a map so small that its tiles have names."""
    return page.locator("canvas").evaluate(PAINTED, [index * TILE + 4, 25, name])


def test_the_map_shows_use_and_silence_and_leads_to_a_host(scene, page, expect):
    page.goto(scene.url)
    expect(stat(page, "Hosts")).to_contain_text("1 silent1 unavailable")
    expect(stat(page, "Slots in use")).to_contain_text("50%12 of 24without 1 host")
    expect(stat(page, "Waiting")).to_have_text(f"Waiting{CROWD + 8}3 held")
    assert painted(page, 0, "--use-2") and painted(page, 1, "--use-4")
    assert painted(page, 2, "--bad-soft") and not painted(page, 3, "--use-0")
    page.get_by_role("link", name="Load", exact=True).click()
    wait_for(lambda: painted(page, 1, "--over"))
    assert page.url.endswith("#/?colour=load")
    expect(card(page, "Needs a look").locator("tbody a")).to_have_text(["node3", "node2", "node10"])

    page.locator("canvas").hover(position={"x": 2 * TILE + 9, "y": 25})
    expect(page.locator(".tip")).to_contain_text(re.compile("node3.*load \N{EN DASH} .*silent"))
    page.locator("canvas").click(position={"x": TILE + 9, "y": 25})
    expect(page.locator("main h1")).to_have_text("node2")
    expect(card(page, "Jobs").locator(".row-link")).to_have_text(["8", "7"])
    assert cells(card(page, "Reservations").locator("tbody tr"))[::3] == ["course", "3 of 4"]
    assert all(url.startswith(f"{scene.url}/") for url in page.requested)


def test_the_job_list_is_searched_sorted_filtered_paged_and_linkable(scene, page, expect):
    page.goto(f"{scene.url}/#/jobs")
    jobs = page.locator(".row-link")
    expect(page.locator(".pager")).to_contain_text(f"50 of {CROWD + 7}")
    page.get_by_role("link", name="Next").click()
    expect(jobs).to_have_count(CROWD + 7 - 50)
    page.get_by_role("link", name="Running").click()
    expect(jobs).to_have_text(["9", "8", "7"])
    page.get_by_role("link", name="CPU time").click()
    expect(jobs).to_have_text(["7", "9", "8"])
    half_seen = cells(page.locator("tbody tr").nth(1))
    assert (half_seen[3], half_seen[8]) == ("Runningstale", "≥ 2m")
    page.get_by_role("searchbox").fill("ALI")
    expect(jobs).to_have_text(["7", "9"])
    page.reload()
    expect(jobs).to_have_text(["7", "9"])
    expect(page.get_by_role("searchbox")).to_have_value("ALI")
    page.get_by_role("searchbox").fill("nothing")
    page.get_by_role("link", name="Clear the filters").click()
    expect(jobs).to_have_count(50)
    assert cells(page.locator("tbody tr").first)[7:10] == ["\N{EN DASH}"] * 3

    page.get_by_role("link", name="History").click()
    page.get_by_role("link", name="Older").click()
    expect(jobs).to_have_count(CROWD + 7 - 50)
    page.get_by_label("Finished to").fill("2023-11-14")
    expect(jobs).to_have_text(["5"])
    # The id has since passed to another job.
    jobs.click()
    expect(page.locator(".title")).to_contain_text(re.compile("first.*Failed.*exit status 3"))


def test_a_new_page_starts_at_its_top_and_back_finds_the_place(scene, page, expect):
    page.set_viewport_size({"width": 1280, "height": 400})
    page.goto(f"{scene.url}/#/jobs?history=true")
    expect(page.locator(".pager")).to_contain_text(f"{CROWD + 7} jobs")
    link = page.locator(".row-link").nth(40)
    link.focus()
    name, top = link.inner_text(), page.evaluate("scrollY")
    assert top > 400
    page.keyboard.press("Enter")
    expect(card(page, "Timeline")).to_be_visible()
    page.go_back()
    expect(page.locator(":focus")).to_have_text(name)
    assert page.evaluate("scrollY") == top
    page.get_by_role("link", name="Older").click()
    expect(page.locator(".row-link")).to_have_count(CROWD + 7 - 50)
    expect(page.locator(".row-link").first).to_be_in_viewport()
    expect(page.locator(".pager")).to_contain_text(f"{CROWD + 7} jobs")
    capped = {"total": 10_000, "floors": ["total"]}
    page.route("**/jobcount*", lambda route: route.fulfill(json=capped))
    page.get_by_role("link", name="Newest").click()
    expect(page.locator(".pager")).to_contain_text("over 10,000 jobs")


def test_a_jobs_page_points_to_its_neighbours_and_what_changed(scene, page, expect):
    page.goto(f"{scene.url}/#/jobs/7")
    tasks = card(page, "Tasks")
    expect(tasks.locator("tbody tr")).to_have_count(6)
    row = cells(tasks.locator("tr.odd"))
    assert row == ["0.4", "node2", "waits for a CPU", "6m 40s", "1 GiB", "60%", "1"]
    neighbours = card(page, "Hosts and neighbours").locator("tbody tr")
    assert cells(neighbours.first) == ["node2", "12 of 8", "5 of 8", "8 Neighbour bob, 2 slots"]
    assert cells(card(page, "Requests").locator("tr.odd")) == ["Time limit", "1h → 2hchanged"]
    expect(card(page, "Timeline").locator("li")).to_contain_text(
        ["Submitted", "Dispatched to node1, node2 after 10m", "Time limit 1h → 2h", "time limit"]
    )
    expect(stat(page, "Memory")).to_have_text("Memory6 GiBlimit 8 GiB")

    page.goto(f"{scene.url}/#/jobs/9")
    expect(page.locator(".caveat")).to_contain_text(["last known", "they lack node10"])
    expect(card(page, "CPUs kept busy")).to_contain_text("Nothing to draw")
    page.goto(f"{scene.url}/#/jobs/77")
    expect(page.locator("main")).to_have_text("The daemon says: no job has the id '77'.")


def test_which_tasks_stand_apart(scene, page):
    def odd(*tasks, **slots):
        usual = {"attempt": 1, "role": "SLAVE", "startTime": 0, "finishTime": None, "processes": 1}
        job = {
            "attempt": 1,
            "allocatedMachines": [{"machineName": m, "slots": n} for m, n in slots.items()],
            "tasks": [
                usual | {"taskId": key, "machineName": host, "cpuRate": rate} | dict(*more)
                for key, host, rate, *more in tasks
            ],
        }
        script = """async (job) => (await import("./static/job/stragglers.js"))
            .compare(job).filter((row) => row.odd).map((row) => row.task.taskId)"""
        return page.evaluate(script, job)

    page.goto(scene.url)
    peers = [("1.a", "a", 4), ("1.b", "b", 3.9)]
    assert odd(*peers, ("1.c", "c", 1), a=4, b=4, c=4) == ["1.c"]
    assert odd(*peers, ("1.c", "c", 9), a=4, b=4, c=4) == ["1.c"]
    assert odd(*peers, ("1.c", "c", 1), a=4, b=4, c=1) == []
    assert odd(peers[0], ("1.c", "c", 0), a=4, c=4) == ["1.c"]
    for excuse in ({"stale": True}, {"role": "MASTER"}, {"partOf": "1.c"}, {"cpuRate": None}):
        assert odd(*peers, ("1.c", "c", 0, excuse), a=4, b=4, c=4) == []
    idle = [("1.a", "a", 0), ("1.b", "b", 0)]
    assert odd(*idle, ("1.c", "c", 0.9), a=1, b=1, c=1) == ["1.c"]
    assert odd(*idle, ("1.c", "c", 0.04), a=1, b=1, c=1) == []
    steps = [(f"{step}.{rank}", "a", 0.9 - 0.7 * step) for step in (0, 1) for rank in range(3)]
    assert odd(*steps, a=6) == []
    ranks = [
        (f"1.{on}/mpi.{n}", on, n, {"rank": n, "stepId": "mpirun"}) for n, on in enumerate("ab")
    ]
    assert odd(*ranks, a=1, b=1) == ["1.a/mpi.0"]
    pinned = [(f"0.{rank}", "a", 0.6, {"cpuAffinity": "2-3"}) for rank in range(3)]
    assert odd(*pinned[:2], a=3) == [] and len(odd(*pinned, a=3)) == 3


def test_the_timeline_shows_who_holds_what_and_its_use(scene, page, expect):
    page.goto(f"{scene.url}/#/reservations")
    expect(page.locator(".bookings .name")).to_have_text(["node1", "node2", "node3"])
    bars = page.locator(".booking")
    course = "course alice · 3 of 4 in use"
    ownerless = "later for bob, account physics · 8 slots"
    expect(bars).to_have_text([course, "idle bob · 0 of 2 in use", course, ownerless])
    expect(page.locator("tr[data-key=later]")).to_contain_text("for bob, account physics")
    expect(page.locator(".booking.unused")).to_contain_text("idle")
    first, overlapping, _, later = (bar.bounding_box() for bar in bars.all())
    assert overlapping["y"] >= first["y"] + first["height"]
    assert later["x"] == pytest.approx(first["x"] + first["width"], abs=1)
    bars.first.click()
    expect(card(page, "Reservation course")).to_contain_text("Slots in use6 of 8Jobs7")
    page.goto(f"{scene.url}/#/reservations?from=1000")
    expect(page.locator("main")).to_contain_text("Nothing here is reserved from 1970-01-01 00:16")


def test_a_host_shows_whom_a_reservation_with_no_owner_admits(scene, page, expect):
    page.goto(f"{scene.url}/#/hosts/node3")
    expect(card(page, "Reservations").locator("tbody td")).to_have_text(
        ["later", "for bob, account physics", "Waiting", "0 of 8"]
    )
    holder = "async (info) => (await import('./static/reservations/holder.js')).holderOf(info)"
    assert page.evaluate(holder, {"groupsACL": ["-guests"]}) == "for anyone, not group guests"


def test_users_text_stays_text(scene, page, expect):
    page.goto(f"{scene.url}/#/jobs?search=img")
    expect(page.locator("tbody")).to_contain_text(MARKUP)
    page.get_by_role("link", name=ODD_ID).click()
    expect(page.locator("main h1")).to_have_text(f"{ODD_ID} {MARKUP}")
    for place, title in {
        "jobs/7": "mpi",
        "hosts/node10": "node10",
        "reservations?id=idle": "Res",
    }.items():
        page.goto(f"{scene.url}/#/{place}")
        expect(page.locator("main h1")).to_contain_text(title)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("main img").count() == 0


def test_the_keyboard_reaches_hosts_jobs_and_themes(scene, page, expect):
    page.emulate_media(color_scheme="dark")
    page.goto(scene.url)
    root, keys = page.locator("html"), page.keyboard
    page.get_by_role("link", name="Allocated memory").press("Tab")
    expect(root).to_have_attribute("data-theme", "dark")
    keys.press("t")
    expect(root).to_have_attribute("data-theme", "light")
    assert painted(page, 0, "--use-2")
    for key in ("End", "ArrowLeft", "Enter"):
        keys.press(key)
    expect(page.locator(".title")).to_have_text("node3no agent is reportingstale")
    keys.type("gj")
    expect(page.locator(".row-link")).to_have_count(50)
    keys.type("/half")
    expect(page.locator(".row-link")).to_have_count(1)
    for key in ("Escape", "j", "Enter"):
        keys.press(key)
    expect(page.locator("main h1")).to_have_text("9 half-seen")
    keys.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Go to Reservations")
    page.reload()
    expect(root).to_have_attribute("data-theme", "light")


def test_a_hidden_page_asks_for_nothing(scene, page, expect):
    page.clock.install()
    page.goto(scene.url)
    expect(page.locator("#pulse")).to_have_text("Live")
    page.evaluate(SET_HIDDEN, True)
    page.evaluate(
        "() => { const real = fetch; window.asked = 0; fetch = (...a) => (asked++, real(...a)) }"
    )
    page.clock.fast_forward(600_000)
    expect(page.locator("#pulse")).to_have_text("Paused")
    assert page.evaluate("asked") == 0
    page.evaluate(SET_HIDDEN, False)
    assert page.evaluate("asked") > 0
    expect(page.locator("#pulse")).to_have_text("Live")


def test_from_empty_to_live_stale_disconnected_and_back(site, page, expect):
    broker, daemon, scheduler = site.start_broker(), site.start_daemon(), Scheduler(site)
    pulse, notices, jobs = (page.locator(name) for name in ("#pulse", "#notices", ".row-link"))

    def soon(check):
        """Wait for `check`, moving the page's clock past its pauses."""
        wait_for(lambda: check() or page.clock.fast_forward(1000))

    page.clock.install()
    page.goto(site.url)
    expect(card(page, "Hosts")).to_contain_text("No host has reported yet")
    expect(stat(page, "Waiting").locator(".value")).to_have_text("\N{EN DASH}")
    page.get_by_role("link", name="Jobs").click()
    expect(page.locator("main")).to_contain_text("no present jobs")
    scheduler.send(waiting("1"))
    soon(jobs.count)
    jobs.focus()
    scheduler.send(waiting("2"), ended("1"))
    soon(lambda: jobs.count() == 2 and page.locator("tbody").get_by_text("Done").count())
    expect(page.locator(":focus")).to_have_text("1")

    scheduler.status(poll_ok=False, poll_error="qmaster is down", interval=3600)
    soon(lambda: "qmaster is down" in notices.inner_text())
    broker.stop()
    soon(lambda: "not hearing the broker" in notices.inner_text())
    daemon.stop()
    soon(lambda: pulse.inner_text() == "Disconnected")
    expect(notices).to_contain_text("The figures are from")
    expect(jobs.first).to_be_visible()
    page.get_by_role("link", name="Failed").click()
    expect(page.locator("main")).to_contain_text("Nothing can be shown")
    expect(jobs.first).to_be_hidden()
    site.start_daemon(ready=False)
    soon(page.get_by_text("No job matches").is_visible)
    expect(notices).not_to_contain_text("Disconnected")


def test_charts_and_a_map_of_many_hosts(site, page, expect):
    site.start_broker()
    site.start_daemon()
    began, host = time.time(), Host(site)
    limits = Limits(memory_limit=4 * GIB)
    Scheduler(site).send(
        *(MachineChanged(MachineInfo(name=f"{kind}{n}")) for kind in "ab" for n in range(400)),
        running("1", began, {"node1": 2}, submission_time=began, enforced=limits),
    )
    site.job("1")

    def sampled():
        host.sample(task(start=began, cpu=time.time() - began, memory=3 * GIB), interval=0.5)
        return any(site.get("jobs/1/series")["cpus"])

    wait_for(sampled)
    page.goto(f"{site.url}/#/jobs/1")
    expect(card(page, "CPUs kept busy").locator(".limit")).to_have_text("2 slots")
    chart = card(page, "Memory held").get_by_role("img").first
    expect(chart).to_have_attribute("aria-label", re.compile("at most 3 GiB"))
    plot, area, limit = (
        chart.locator(name).bounding_box() for name in (".plot", ".area", ".limit")
    )
    assert area["height"] / (plot["y"] + plot["height"] - limit["y"]) == pytest.approx(0.75, 0.02)

    page.get_by_role("link", name="Cluster").click()
    page.get_by_role("link", name="Allocated memory").press("Tab")
    for _ in range(10):
        page.keyboard.press("ArrowRight")
    expect(page.locator(".tip strong")).to_have_text("a10")
    box = page.locator(".ring").bounding_box()
    page.mouse.click(box["x"] + 1.4 * box["width"], box["y"] + box["height"] / 2)
    expect(page.locator("main h1")).to_have_text("a11")


def test_with_a_token_and_behind_a_login_proxy(site, page, expect):
    tokens = {name: secrets.token_hex(16) for name in ("http", "proxy")}
    flags = []
    for name, token in tokens.items():
        (site.folder / name).write_text(token)
        flags += [f"--{name}-token-file", site.folder / name]
    site.start_broker()
    site.start_daemon(*flags)
    Scheduler(site).send(
        MachineChanged(MachineInfo(name="node1")), running("1"), running("2", job_owner="bob")
    )
    jobs, box = page.locator(".row-link"), page.get_by_label("Token")

    page.goto(f"{site.url}/#/jobs")
    box.fill("not the right one")
    box.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("refused")
    box.fill(tokens["http"])
    box.press("Enter")
    expect(jobs).to_have_text(["2", "1"])
    page.reload()
    expect(jobs).to_have_count(2)
    page.get_by_role("button", name="Log out").click()
    expect(box).to_be_visible()
    assert "bob" not in page.content() and page.evaluate("sessionStorage.length") == 0
    assert not [url for url in page.requested if tokens["http"] in url]

    with login_proxy(site, tokens["proxy"], "alice") as url:
        page.requested.clear()
        page.goto(f"{url}#/jobs")
        expect(jobs).to_have_text(["1"])
        expect(page.locator("#viewer")).to_have_text("Only alice's jobs")
        jobs.click()
        expect(card(page, "Hosts and neighbours")).to_contain_text("1 slot in all")
        assert "bob" not in page.content()
        assert all(target.startswith(url) for target in page.requested)


def test_the_link_of_drmon_web_logs_a_browser_in_once(site, browser, expect):
    site.start_broker()
    site.start_daemon()
    scheduler = Scheduler(site)
    scheduler.private = [Private.JOBS]
    scheduler.send(running("1", job_owner="nobody"), running("2", job_owner="bob"))
    site.job("2")
    command = [*as_user("nobody"), *DRMON, "web", "--url", site.url]
    link = subprocess.check_output(command, env=clean_environment(), text=True).strip()

    @contextlib.contextmanager
    def elsewhere():
        """A browser that seems to be behind a proxy, or the kernel would identify its user."""
        with contextlib.closing(
            browser.new_context(extra_http_headers={"Via": "1.1 a"})
        ) as context:
            yield context

    with elsewhere() as context:
        tab = context.new_page()
        tab.goto(site.url)
        expect(tab.locator("#login")).to_contain_text("Run drmon web")
        tab.goto(link)
        expect(tab.locator("#viewer")).to_have_text("Only nobody's jobs")
        assert "login" not in tab.url
        second = context.new_page()
        second.goto(f"{site.url}/#/jobs")
        expect(second.locator(".row-link")).to_have_text(["1"])
        second.get_by_role("button", name="Log out").click()
        second.close()
        expect(tab.locator("#login")).to_be_visible()
    with elsewhere() as context:
        tab = context.new_page()
        tab.goto(link)
        expect(tab.get_by_role("alert")).to_contain_text("has been used")


def test_the_cluster_view_does_without_what_the_scheduler_keeps_for_admins(site, browser, expect):
    site.start_broker()
    site.start_daemon()
    scheduler = Scheduler(site)
    scheduler.private = [Private.MACHINES, Private.QUEUES]
    scheduler.send(MachineChanged(MachineInfo(name="node1")), running("1"))
    site.job("1")
    with contextlib.closing(browser.new_context(extra_http_headers={"Via": "1.1 a"})) as context:
        tab = context.new_page()
        tab.goto(site.url)
        expect(card(tab, "Users")).to_contain_text("alice")
        expect(card(tab, "Queues")).to_contain_text("only to admins")
        expect(tab.get_by_role("link", name="API")).to_be_visible()
        expect(tab.get_by_role("link", name="Metrics")).to_be_hidden()
        assert "node1" not in tab.content()
