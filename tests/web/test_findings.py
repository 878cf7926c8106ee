"""A job's findings and tasks, flagged hosts, and the scheduler's words, in headless Chromium."""

import contextlib
import re
import time

import pytest

from drmon_agents.systems.slurm.wording import WORDING
from drmon_schemas.activity import CommandUsage, Pressure, Strays
from drmon_schemas.directives import DirectiveForm
from drmon_schemas.enums import Origin, ReservationState, Scope
from drmon_schemas.jobs import JobTemplate, Origins
from drmon_schemas.reports import JobGone, MachineChanged, QueueChanged, ReservationChanged
from drmon_schemas.resources import Limits, MachineInfo, QueueInfo, ReservationInfo
from tests.harness.arrays import task_end
from tests.harness.reports import ended, running, shares, task, task_ended
from tests.harness.senders import Host, Scheduler
from tests.harness.site import Site
from tests.harness.waiting import wait_for
from tests.harness.web.page import card, cells, records, stat
from tests.harness.web.scene import MARKUP

MIB, GIB = 2**20, 2**30
FORM = DirectiveForm(limit="memory_limit", text="#SBATCH --mem={}M", unit=MIB, any_script=True)
#: The page's text, with that of its tips and labels.
ALL_TEXT = """() => [document.querySelector("main").innerText, ...[...document.querySelectorAll("main *")]
    .flatMap((node) => ["title", "aria-label", "placeholder", "data-tip"].map((name) => node.getAttribute(name)))
    ].join(" ")"""  # noqa: E501


def kill_a_rank(site, scheduler, now):
    """Job 1 had two ranks and 200 MiB on each of two nodes. Rank 2 outgrew that."""
    start, finish = now - 900, now - 800
    asked = {"hard": {"ntasks": "4"}, "min_slots": 4, "max_slots": 4, "queue_name": "all.q"}
    scheduler.send(
        running(
            "1",
            start,
            {"node1": 2, "node2": 2},
            submission_time=start,
            current=JobTemplate(memory_limit=400 * MIB, **asked),
            enforced=Limits(memory_limit=400 * MIB),
            origins=Origins(memory_limit=Origin.DECLARED),
        )
    )
    site.job("1")
    for rank in range(4):
        on, peak = ("node1", 40 * MIB) if rank < 2 else ("node2", 200 * MIB)
        figures = {"job_peak_memory": peak, "job_peak_ceiling": peak, "memory_limit": 200 * MIB}
        figures |= {"peak_memory": 20 * MIB, "oom_kills": 0, "floors": ("cpuTime",)}
        if rank == 2:
            figures |= {"peak_memory": 180 * MIB, "oom_kills": 1, "terminating_signal": "SIGKILL"}
            figures["pressure"] = Pressure(cpu=0.1, io=0, memory=12)
        named = {"rank": rank, "step_id": "0", "commands": (CommandUsage(MARKUP, 0.25),)}
        last = task_ended("1", f"0.{rank}", on, start, 0.25, finish=finish, **figures, **named)
        site.hosts[on].send(last)
    times = {"submitted": start, "start": start, "finish": finish, "scope": Scope.ATTEMPT}
    scheduler.send(ended("1", 1, "MEMORY_LIMIT", cpu=None, **times), JobGone(job_id="1"))


def break_node3(scheduler, now):
    times = {"submitted": now - 9, "start": now - 8, "finish": now - 7, "on": "node3"}
    for number, owner in enumerate(["bob"] * 3 + ["carol"] * 2, 50):
        scheduler.send(ended(str(number), 1, job={"job_owner": owner}, **times))


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with contextlib.closing(Site(tmp_path_factory.mktemp("findings"))) as site:
        settings = site.folder / "findings.toml"
        settings.write_text(f"[advice]\nOUT_OF_MEMORY = 'Try bigmem. {MARKUP}'")
        site.start_broker()
        site.start_daemon("--findings-file", settings)
        scheduler, now = Scheduler(site), time.time()
        site.hosts = {name: Host(site, name) for name in ("node1", "node2", "node3")}
        scheduler.status(poll_ok=True, interval=3600, wording=WORDING, directives=[FORM])
        sizes = {"slots": 8, "phys_memory": 16 * GIB, "memory_allocated": 8 * GIB}
        course = ReservationInfo(
            reservation_id="course",
            reservation_state=ReservationState.RUNNING,
            reserved_start_time=now - 60,
            reserved_slots=2,
            reserved_machines=shares(node3=2),
        )
        scheduler.send(
            *(MachineChanged(MachineInfo(name=name, **sizes)) for name in site.hosts),
            QueueChanged(QueueInfo(name="all.q", slots=24)),
            ReservationChanged(course),
            *(task_end(n, 3 * (n in (2, 17)), str(20 + n), "9", of="1-17") for n in range(1, 18)),
            running("2", now - 400, {"node1": 1, "node2": 1}, submission_time=now - 400),
            running("3", now - 400, {"node1": 1}, job_name="train-resnet", job_owner="alicia"),
        )
        kill_a_rank(site, scheduler, now)
        break_node3(scheduler, time.time())
        stray = Strays(owner="dave", processes=2, cpus=1.5, memory=GIB, commands=[MARKUP])
        site.hosts["node3"].sample(memory_used=4 * GIB, strays=[stray])
        site.began = now - 400
        wait_for(lambda: site.get("machines/node3")["suspicion"])
        site.job("9", jobState="FAILED")
        site.job("1", jobState="FAILED", oomKills=1)
        yield site


def test_a_memory_kill_leads_the_page_with_its_rank_and_its_nodes_limit(slurm, page, expect):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(f"{slurm.url}/#/jobs/1")
    finding, said = page.locator(".finding").first, slurm.get("jobs/1/findings")["findings"][0]
    expect(finding.locator(".summary")).to_have_text(said["summary"])
    expect(finding).to_contain_text(re.compile("Out of memoryRank 2 .* node2"))
    expect(finding.locator(".site")).to_contain_text(MARKUP)
    expect(finding.get_by_role("link")).to_have_text("node2")
    expect(page.locator(".title + .findings")).to_be_visible()
    expect(page.locator("main .notice, main img")).to_have_count(0)
    finding.get_by_role("button").click()
    expect(finding).to_contain_text("Copied")
    assert re.fullmatch(r"#SBATCH --mem=\d+M", page.evaluate("navigator.clipboard.readText()"))

    expect(stat(page, "Peak memory")).to_contain_text("200 MiB of 200 MiB on node2")
    nodes = records(card(page, "Memory on each node"))
    assert [(row["Node"], row["Peak"].lstrip("≥ "), row["Limit"]) for row in nodes] == [
        ("node2rank 2 killed", "200 MiB", "200 MiB"),
        ("node1", "40 MiB", "200 MiB"),
    ]
    first = records(card(page, "Tasks"))[0]
    assert [first[name] for name in ("Rank", "Notes", "Command", "CPU time", "Stalled on")] == [
        *("2", "Out of memorySIGKILL", MARKUP, "≥ 250ms", "memory 12s")
    ]
    expect(card(page, "Tasks").locator("tr.odd")).to_have_count(1)
    assert records(card(page, "Busiest commands")) == [{"Command": MARKUP, "CPU time seen": "1s"}]
    assert [tuple(row.values()) for row in records(card(page, "Requests"))] == [
        *(("Partition", "all.q"), ("CPUs", "4"), ("Memory limit", "400 MiB"), ("ntasks", "4"))
    ]
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_one_of_two_ranks_is_marked_as_soon_as_it_stops(slurm, page, expect):
    stopped = time.time()

    def marked():
        now = time.time()
        for rank, until in enumerate((now, stopped)):
            on, used = f"node{rank + 1}", until - slurm.began
            figures = {"rank": rank, "step_id": "0", "processes": 1, "read_bytes": 0}
            own = task(
                "2", f"0.{rank}", on, slurm.began, used, written_bytes=int(used * MIB), **figures
            )
            slurm.hosts[on].sample(own, interval=2)
        page.clock.fast_forward(3000)
        shown = records(card(page, "Tasks")) if card(page, "Tasks").count() else []
        return "while its peers work" in str(shown) and shown

    page.clock.install()
    page.goto(f"{slurm.url}/#/jobs/2")
    idle, busy = wait_for(marked)
    assert (idle["Rank"], idle["CPUs now"], idle["Writes"]) == ("1", "0", "0 B/s")
    assert (busy["Rank"], busy["Notes"]) == ("0", "") and float(busy["CPUs now"]) > 0
    assert busy["Writes"].endswith("iB/s")


def test_the_list_folds_an_array_names_its_tasks_and_gives_causes(slurm, page, expect):
    jobs = page.locator(".row-link")
    for scope in ("", "history=true&"):
        page.goto(f"{slurm.url}/#/jobs?{scope}state=FAILED&owner=alice")
        expect(jobs).to_have_text(["1", "9"])
        expect(page.locator("tbody tr")).to_contain_text(
            ["Failedout of memory, exit 1", "17 tasks: 15 done, 2 failed"]
        )
        page.get_by_role("link", name="The tasks of 9").click()
        expect(jobs).to_have_text(["1", "9", "9_17", "9_2"])
        assert cells(page.locator("tr.member").first)[3] == "Failedexit 3"
        page.get_by_role("link", name="The tasks of 9").click()
        expect(jobs).to_have_count(2)
    expect(page.locator(".pager")).to_have_text("2 jobs, counting an array as one")
    page.get_by_role("link", name="9", exact=True).click()
    expect(page.locator(".finding .option code").last).to_have_text("--array=2,17")
    page.locator(".finding").get_by_role("link", name="9_17").click()
    expect(page.locator("main h1")).to_have_text("9_17 work")


def test_the_list_names_a_running_jobs_finding(slurm, page, expect):
    def announced():
        stalled = Pressure(cpu=0, io=350, memory=0)
        own = task("3", start=slurm.began, cpu=20, floors=(), pressure=stalled, job_owner="alicia")
        slurm.hosts["node1"].sample(own)
        return slurm.get("jobs/3")["findingKinds"]

    wait_for(announced)
    page.goto(f"{slurm.url}/#/jobs?owner=alicia")
    expect(page.locator("tbody tr")).to_contain_text(["RunningWaiting on I/O"])


def test_searches_and_the_owner_box_forgive(slurm, page, expect):
    for scope in ("", "history=true&"):
        for query, expected in {
            "search=ALICIA+train": ["3"],
            "search=9_17": ["9_17"],
            "owner=Alicia": ["3"],
            "owner=ali&state=RUNNING": ["3", "2"],
            "owner=alice&state=RUNNING": ["2"],
        }.items():
            page.goto(f"{slurm.url}/#/jobs?{scope}{query}")
            expect(page.locator(".row-link")).to_have_text(expected)


def test_a_flagged_node_shows_its_evidence_its_memory_and_its_strays(slurm, page, expect):
    evidence = slurm.get("machines/node3")["suspicion"]["summary"]
    page.goto(slurm.url)
    expect(page.locator(".finding")).to_have_text(f"Suspect node node3{evidence}")
    expect(card(page, "Needs a look").locator("tbody tr").first).to_contain_text(
        "node3suspect2 processes of no job"
    )
    expect(stat(page, "Memory in use")).to_contain_text("4 GiB of 16 GiB8 GiB allocated")
    page.locator(".finding").get_by_role("link").click()
    expect(page.locator(".finding .summary")).to_have_text(evidence)
    assert sorted(page.locator(".finding a").all_inner_texts()) == ["50", "51", "52", "53", "54"]
    expect(stat(page, "Memory in use")).to_contain_text("4 GiBof 16 GiB")
    expect(stat(page, "Memory allocated")).to_contain_text("8 GiBof 16 GiB")
    strays = card(page, "Processes that belong to no job").locator("tbody tr")
    assert cells(strays) == ["dave", "2", "1.5", "1 GiB", MARKUP]


def test_every_view_has_the_schedulers_words(slurm, page, expect):
    views = ["", "hosts/node3", "jobs", "jobs/1", "jobs/2", "jobs/9", "reservations?id=course"]
    for view in [*views, "report?by=machine,queue"]:
        title = page.title()
        page.goto(f"{slurm.url}/#/{view}")
        expect(page).not_to_have_title(title)
        expect(page.locator("main")).to_have_attribute("data-state", "shown")
        text = page.evaluate(ALL_TEXT)
        assert not re.findall(r"(?i).{0,30}\b(?:slot|host|queue|machine)s?\b.{0,30}", text), view
    headings = records(card(page, "Use"))[0].keys()
    assert headings >= {"Node", "Partition", "Allocated CPU-hours", "CPU-hours"}


def test_the_report_of_short_jobs_has_figures(slurm, page, expect):
    page.goto(f"{slurm.url}/#/report?machine=node2&until={slurm.began - 1}")
    # Two of job 1's ranks ran there, and used half a second between them.
    expect(stat(page, "CPU-hours").locator(".value")).to_have_text(re.compile(r"≥ (≈ )?0\.0001"))
