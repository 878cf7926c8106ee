"""What drmon says that jobs are planned with, against the scheduler's own `schedule` file."""

import contextlib
import re

from tests.harness.labs.gridengine import gridengine_lab
from tests.harness.site import Site
from tests.harness.waiting import wait_for

MIB = 2**20
#: The scheduler adds this to every duration.
OFFSET = 60


def set_consumable(lab, counted, default):
    pattern = r"(?m)^(h_vmem +h_vmem +MEMORY +<= +YES +)\S+ +\S+"
    path = lab.folder / "tmp/complex"
    path.write_text(re.sub(pattern, rf"\1{counted} {default}", lab.run("master", "qconf", "-sc")))
    lab.run("master", "qconf", "-Mc", path)


def scheduled(lab, number):
    """The duration and the h_vmem in the scheduler's last pass that had the job running."""
    passes = (lab.folder / "root/default/common/schedule").read_text().split("::::::::")[:-1]
    rows = [re.findall(rf"(?m)^{number}:1:RUNNING:\d+:(\d+):\w:\S+:(\w+):(.*)", p) for p in passes]
    last = [own for own in rows if own][-1:]
    assert last
    memory = sum(float(amount) for _, name, amount in last[0] if name == "h_vmem")
    return int(last[0][0][0]) - OFFSET, memory or None


def test_plans_and_origins_under_defaults_that_change(tmp_path):
    with gridengine_lab(nodes=2) as lab, contextlib.closing(Site(tmp_path, lab)) as site:
        tuning = {"params": "MONITOR=1", "max_reservation": 1, "default_duration": "5:0:0"}
        lab.amend(["-ssconf"], "-Msconf", **tuning)
        set_consumable(lab, "YES", "1G")
        lab.run("master", "qconf", "-mattr", "exechost", "complex_values", "h_vmem=8G", "node1")
        # qstat shows this in place of the host's consumable.
        lab.run("master", "qconf", "-mattr", "queue", "h_vmem", "2G", "short.q")
        requests = lab.folder / "root/default/common/sge_request"
        requests.write_text("# The site's.\n-l h_cpu=1:0:0\n")
        site.start_broker()
        wire = site.subscribe("drmon/v1/default/schedulers/#")
        site.start_daemon()
        agent = site.start_service("agent", "agent", "scheduler", "--interval", "0.3")

        def submit(queue, *flags):
            return lab.qsub("-q", queue, *flags, "sleep", "300")

        own = ("-pe", "smp", "2", "-l", "h_rt=900,s_rt=800,h_vmem=100M,h_cpu=60")
        expected = {
            submit("all.q@node1"): (18000, 1024 * MIB, None, "INHERITED", "EQUALS_DEFAULT"),
            submit("short.q@node1"): (600, 1024 * MIB, "INHERITED", "INHERITED", "EQUALS_DEFAULT"),
            submit("all.q@node1", *own): (800, 200 * MIB, "DECLARED", "DECLARED", "DECLARED"),
            submit("all.q@node2"): (18000, None, None, None, "EQUALS_DEFAULT"),
        }
        held = submit("short.q", "-h", "-pe", "smp", "2")

        def check():
            for number, (duration, memory, *origins) in expected.items():
                job = site.job(number, plannedDuration=duration, jobState="RUNNING")
                assert job["plannedMemory"] == job["enforced"]["virtualMemoryLimit"] == memory
                fields = ("wallclockLimit", "plannedMemory", "cpuLimit")
                assert [job["origins"][field] for field in fields] == origins

        check()
        site.job(held, plannedDuration=18000, plannedMemory=2048 * MIB)
        for number, figures in expected.items():
            assert wait_for(lambda n=number: scheduled(lab, n), "a pass") == figures[:2]

        assert agent.stop() == 0
        lab.amend(["-ssconf"], "-Msconf", default_duration="1:0:0")
        lab.run("master", "qconf", "-mattr", "queue", "h_rt", "700", "short.q")
        set_consumable(lab, "JOB", "500M")
        requests.write_text("-l h_cpu=60\n")
        site.start_service("agent", "agent", "scheduler", "--interval", "0.3")
        site.job(held, plannedDuration=3600, plannedMemory=500 * MIB)
        check()

        set_consumable(lab, "JOB", "300M")
        site.job(submit("all.q@node1"), jobState="RUNNING", plannedMemory=300 * MIB)
        check()
        brief = lab.qsub("-q", "short.q@node1", "true")
        job = site.job(brief, jobState="DONE", plannedDuration=700, plannedMemory=300 * MIB)
        assert job["origins"]["plannedDuration"] == "INHERITED"
        forms = wire.messages("/status")[-1]["directives"]
        assert [form.get("slotText") for form in forms if "h_vmem" in form["text"]] == [None]
        machines = site.get("machines")["items"]
        assert [machine["queues"] for machine in machines] == [["all.q", "short.q"]] * 2
