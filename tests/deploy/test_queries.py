"""Every dashboard's queries and every alert, on real Prometheus fed by a Grid Engine cell."""

import contextlib
import json
import re
import shlex
import time

import pytest

from drmon_schemas.gpus import GpuClaim, GpuInfo, GpuReading
from tests.harness.grafana import BOARDS, answer, ask, filled, options, panels, variables
from tests.harness.labs.gridengine import gridengine_lab
from tests.harness.labs.lost_mount import lost_mount
from tests.harness.labs.workload import Home
from tests.harness.nvml import Nvml
from tests.harness.reports import running
from tests.harness.senders import Host
from tests.harness.site import Site
from tests.harness.waiting import wait_for

each_board = pytest.mark.parametrize("board", BOARDS.values(), ids=list(BOARDS))

GPU_JOB = "local-1@gpu1"


def add_gpu_job(site):
    """This Grid Engine cannot name a job's GPUs, so a stand-in host has a job on an idle one."""
    host, claim = Host(site, "gpu1"), GpuClaim("gpu1", "0")
    host.machine(gpus=[GpuInfo(uuid="GPU-0", index=0, minor_number=0)])
    host.send(running(GPU_JOB, time.time(), {"gpu1": 1}, allocated_gpus=[claim]))
    host.sample(gpus=[GpuReading(uuid="GPU-0", shares=[])])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Alice has a serial and a parallel job in a reservation, a held job, and two that ended.

    She has a job with a GPU too, whose usage nobody measures.

    Prometheus scrapes the daemon as two clusters, so a query that mixed them would count double.
    """
    folder = tmp_path_factory.mktemp("site")
    with gridengine_lab(nodes=2) as lab, contextlib.closing(Site(folder, lab)) as site:
        site.start_shipped_prometheus("east", "west")
        nvml = Nvml(folder)
        nvml.set((0, 0, 60_000))
        site.start_broker()
        for node, env in (("node1", nvml.environment), ("node2", {})):
            site.start_service(node, "agent", "host", "--interval", "0.5", where=node, env=env)
        site.start_service("scheduler", "agent", "scheduler", "--interval", "0.5")
        site.start_daemon()
        asked = ["-N", "course", "-d", 900, "-pe", "rr", 6, "-q", "all.q"]
        reservation = lab.run("alice@master", "qrsub", *asked).split()[3]
        home = Home(lab)
        script = home.script(
            "parallel",
            """#!/bin/bash
            echo $$ >pid
            /usr/bin/qrsh -inherit -nostdin node2 'while sleep 0.05; do :; done' &
            while sleep 0.05; do :; done
            """,
        )
        wait_for(lambda: len(site.promql("drmon_machine_agent_up == 1", "cluster", "machine")) == 4)
        place = ["-ar", reservation, "-pe", "rr", 4, "-masterq", "all.q@node1"]
        wide = lab.qsub(*place, script)
        # Grid Engine holds only a serial job to a memory limit for the whole job.
        limits = ["-l", "h_rss=100M,h_vmem=4G,h_rt=600", "-q", "all.q@node1"]
        site.serial = lab.qsub("-ar", reservation, *limits, "sleep", 600)
        lab.qsub("-h", "true")
        site.job(wide, jobState="RUNNING")
        # Only one of the two clusters gets the 0 with which an owner's counts begin.
        wait_for(lambda: len(site.promql("drmon_owner_jobs_ended_total", "cluster")) == 2)
        add_gpu_job(site)
        # This job lasts until a poll has shown the limit that its wallclock efficiency needs.
        gated = home.script("gated", "#!/bin/bash\nuntil [ -e go ]; do sleep 0.1; done\n")
        done = lab.qsub("-q", "all.q", "-l", "h_rt=600", gated)
        failed = lab.qsub("-q", "all.q", "false")
        pid = wait_for(lambda: (home.path / "pid").read_text().strip())
        nvml.set((0, 85, 300_000, pid, 2**30))
        site.job(done, jobState="RUNNING")
        (home.path / "go").touch()
        site.job(done, jobState="DONE")
        site.job(failed, jobState="FAILED")
        site.choices = {"cluster": "east", "machine": "node1", "owner": "alice", "job_id": wide}
        site.reservation = reservation
        yield site


def fine(query):
    """A sum over time, in steps short enough that the cell's few seconds have some."""
    return query.replace("$__range:$__interval]", "5m:1s]").replace("$__interval_ms", "1000")


def answers(site, board, panel, **choices):
    queries = (filled(board, fine(t["expr"]), site.choices | choices) for t in panel["targets"])
    return [answer(site, query) for query in queries]


@each_board
def test_every_query_has_data_with_the_labels_that_its_panel_shows(site, board):
    def complete():
        for panel in panels(board):
            links = set(re.findall(r"__field\.labels\.(\w+)", json.dumps(panel)))
            found = answers(site, board, panel)
            if "memory_limit" in json.dumps(panel):
                found = answers(site, board, panel, job_id=site.serial)
            for target, series in zip(panel["targets"], found, strict=True):
                # Grid Engine does not say how the parallel job's memory is divided among hosts.
                if "machine_memory_allocated" in target["expr"]:
                    continue
                assert series, (panel["title"], target["expr"])
                shown = links | set(re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", "")))
                assert any(shown <= set(labels) for labels, _ in series), panel["title"]
            if panel["type"] == "stat":
                assert len(found[0]) == 1, panel["title"]
            if panel["type"] == "table":
                names = panel["transformations"][-1]["options"]["renameByName"]
                assert set(found[0][0][0]) == {n for n in names if not n.startswith("Value")}
        return True

    wait_for(complete)


@each_board
def test_no_query_has_data_for_another_cluster(site, board):
    for panel in panels(board):
        assert not any(answers(site, board, panel, cluster="north")), panel["title"]


def test_every_variable_offers_what_the_cell_has(site):
    offered = {
        name: options(site, filled(board, variable["query"], site.choices))
        for board in BOARDS.values()
        for name, variable in variables(board).items()
        if variable["type"] == "query"
    }
    assert offered == {
        "cluster": ["east", "west"],
        "queue": ["all.q", "short.q"],
        "machine": ["gpu1", "node1", "node2"],
        "owner": ["alice"],
        "reservation_id": [site.reservation],
    }


@pytest.mark.parametrize(
    ("name", "title", "query", "expected"),
    [
        ("cluster", "Running jobs", 0, [3]),
        ("cluster", "Waiting jobs", 0, [1]),
        ("cluster", "Hosts not reporting", 0, [0]),
        ("cluster", "Slots and CPUs", 1, [6]),
        ("host", "Slots, by job", 0, [1, 2]),
        ("job", "Hosts", 1, [2, 2]),
        ("host", "Jobs on it", 4, [100 * 2**20]),
        ("job", "GPU use", 0, [0.85]),
        ("job", "Totals", 0, [0]),
        ("user", "Slots and CPUs", 0, [6]),
        ("user", "In this time range, by queue", 2, [1]),
        ("user", "In this time range, by queue", 3, [1]),
        ("reservations", "Slots reserved now", 0, [6]),
        ("reservations", "Reserved slots that are idle", 0, [1]),
        ("efficiency", "Slots not measured", 0, [1]),
        ("efficiency", "Idle GPUs, by owner", 0, [1]),
        ("efficiency", "Memory", 0, [100 * 2**20]),
        ("health", "Scheduler data", 0, [0]),
        ("health", "Daemon", 0, [0]),
        ("health", "Records in outboxes", 0, [0, 0]),
    ],
)
def test_a_panel_shows_the_true_figure(site, name, title, query, expected):
    board = BOARDS[f"drmon-{name}"]
    (panel,) = (panel for panel in panels(board) if panel["title"] == title)

    def shown():
        assert sorted(value for _, value in answers(site, board, panel)[query]) == expected
        return True

    wait_for(shown)


def test_a_host_that_has_lost_a_mount_raises_its_alert_until_a_job_succeeds_there(site):
    def alerts():
        return set(site.promql('ALERTS{cluster="east",alertname="DrmonHostFailsJobs"}', "machine"))

    place = ["-q", "*@node2"]
    command = lost_mount(site.lab, "node2").split()
    users = ["alice", "bob"] * 2 + ["alice"]
    jobs = [site.lab.qsub(*place, *command, where=f"{user}@master") for user in users]
    wait_for(lambda: alerts() == {("node2",)}, timeout=90)
    board = BOARDS["drmon-cluster"]
    (panel,) = (panel for panel in panels(board) if panel["title"] == "Hosts that fail jobs")
    assert [value for _, value in answers(site, board, panel)[0]] == [1]
    first = site.get(f"jobs/{jobs[0]}/findings")["findings"][0]
    assert first["kind"] == "BAD_HOST"
    option = shlex.split(first["advice"].split("`")[1])
    site.job(site.lab.qsub(*option, *command), jobState="DONE")
    site.job(site.lab.qsub(*place, "true"), jobState="DONE")
    # The alert is also absent whenever a scrape fails, so the flag itself is checked first.
    wait_for(lambda: site.get("machines/node2")["suspicion"] is None)
    wait_for(lambda: not alerts())


def test_the_rules_run_and_notice_the_idle_job_and_then_only_the_silent_agents(site):
    def pending():
        found = site.promql('ALERTS{cluster="east"}', "alertname", "job_id", "machine")
        return {alert for alert in found if alert[1] not in (site.serial, GPU_JOB)}

    wide = site.choices["job_id"]
    wait_for(lambda: ("DrmonJobIdleCpus", wide, None) in pending())
    recorded = 'drmon:job_machine_slot_use:rate5m{cluster="east"}'
    wait_for(lambda: site.promql(recorded, "machine").keys() == {("node1",), ("node2",)})
    rules = [rule for group in ask(site, "rules")["groups"] for rule in group["rules"]]
    assert {rule["health"] for rule in rules} == {"ok"}

    # The scheduler's figures would stand in for the host's, and show the job still idle.
    for process in site.processes:
        if process.log_path.name.endswith(("-node2.log", "-scheduler.log")):
            process.kill()

    def only_silence():
        assert pending() == {
            ("DrmonHostSilent", None, "node2"),
            ("DrmonSchedulerStale", None, None),
        }
        return True

    wait_for(only_silence)
    board = BOARDS["drmon-job"]
    (cpus,) = (panel for panel in panels(board) if panel["title"] == "CPUs")
    wait_for(lambda: answers(site, board, cpus)[0] == [])
