"""Suggested lines, pasted into each job's own script: what the scheduler then grants."""

import contextlib
import re

import msgspec

from drmon_schemas.directives import DirectiveForm, directives
from drmon_schemas.resources import Limits
from tests.harness.labs.gridengine import gridengine_lab
from tests.harness.site import Site
from tests.harness.waiting import wait_for

MIB = 2**20
ADVICE = Limits(
    wallclock_limit=480, cpu_limit=240, memory_limit=400 * MIB, virtual_memory_limit=800 * MIB
)
BODY = """
{ echo "soft_cpu=$(ulimit -St) hard_cpu=$(ulimit -Ht) slots=$NSLOTS"
  echo "soft_virtual=$(ulimit -Sv) hard_virtual=$(ulimit -Hv)"
  echo "soft_rss=$(ulimit -Sm) end="; } > got.$JOB_ID
exec sleep 300
"""
PLAIN = {"h_rt": 480, "soft_cpu": 240, "soft_virtual": 800 * 1024, "soft_rss": 400 * 1024}
SCRIPTS = {
    "-l h_rt=3600": {"mem_free": 400},
    "-l s_rt=100,s_cpu=10,s_vmem=100M,s_rss=50M": {"s_rt": 480, "h_rt": None},
    "-pe smp 2 -l s_rt=100,h_rt=130,s_vmem=100M,h_vmem=110M,s_cpu=10,h_cpu=15": {
        "s_rt": 480,
        "h_rt": 510,
        "hard_virtual": 820 * 1024,
        "hard_cpu": 250,
    },
    "-pe smp 2 -l mf=10M,vf=10M": {"mem_free": 400, "virtual_free": 400},
    "-pe smp 1-2 -l mem_free=10M,h_vmem=100M": {"slots": 2, "mem_free": 400},
    "-q short.q -l h_rt=60": {},
}


def test_each_line_grants_what_was_meant(tmp_path):
    with gridengine_lab(nodes=2) as lab, contextlib.closing(Site(tmp_path, lab)) as site:
        complexes = lab.run("master", "qconf", "-sc")
        for name, counted in (("mem_free", "YES"), ("virtual_free", "JOB")):
            complexes = re.sub(rf"(?m)^({name}(?: +\S+){{4}} +)NO", rf"\g<1>{counted}", complexes)
        (lab.folder / "tmp/complex").write_text(complexes)
        lab.run("master", "qconf", "-Mc", lab.folder / "tmp/complex")
        for host in ("node1", "node2"):
            values = "mem_free=1500M,virtual_free=1500M"
            lab.run("master", "qconf", "-mattr", "exechost", "complex_values", values, host)
        lab.amend(["-ssconf"], "-Msconf", params="MONITOR=1", max_reservation=1)
        site.start_broker()
        wire = site.subscribe("drmon/v1/default/schedulers/#")
        site.start_daemon()
        site.start_service("agent", "agent", "scheduler", "--interval", "0.3")
        home = lab.folder / "home/alice"

        def submit(*lines):
            (home / "job.sh").write_text("\n".join(["#!/bin/bash", *lines, BODY]))
            flags = ("-terse", "-cwd", "-w", "e", "-j", "y", "-o", "/dev/null")
            return lab.run("alice@master", "qsub", *flags, "job.sh").split()[-1]

        def forms_of(number):
            site.job(number, jobState="RUNNING", original="KNOWN")
            jobs = (r.get("job", {}) for b in wire.messages("/records") for r in b["records"])
            report = [job for job in jobs if job.get("jobId") == number][-1]
            assert report["jobState"] == "RUNNING"
            own = report.get("directives", [])
            usual = wire.messages("/status")[-1]["directives"]
            forms = own + [f for f in usual if f["limit"] not in {each["limit"] for each in own}]
            return msgspec.convert(forms, list[DirectiveForm]), report["slots"]

        def granted(number):
            text = (home / f"got.{number}").read_text()
            schedule = (lab.folder / "root/default/common/schedule").read_text()
            assert "end=" in text and f"\n{number}:1:RUNNING" in schedule
            booked = re.findall(rf"(?m)^{number}:1:\w+:\d+:\d+:H:\S+:(\w+):(.*)", schedule)
            shown = lab.run("master", "qstat", "-j", number)
            text += " ".join(re.findall(r"\b[hs]_rt=\d+", shown))
            found = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", text)}
            return found | {name: float(amount) / MIB for name, amount in booked}

        first = {own: submit(f"#$ {own}") for own in SCRIPTS}
        forms = {own: wait_for(lambda n=number: forms_of(n)) for own, number in first.items()}
        lab.run("alice@master", "qdel", "-u", "alice")
        # Beside them, a job's slots could be split between two queues, and booked in two lines.
        wait_for(lambda: not lab.run("alice@master", "qstat"), "the first jobs to leave")
        second = {
            own: submit(f"#$ {own}", *directives(each, ADVICE, slots))
            for own, (each, slots) in forms.items()
        }
        for own, number in second.items():
            found, expected = wait_for(lambda n=number: granted(n), own), PLAIN | SCRIPTS[own]
            assert {name: found.get(name) for name in expected} == expected, own

        def most(own, resource):
            return next(form.most for form in forms[own][0] if f" {resource}=" in form.text)

        def fits(*flags):
            command = ("qsub", "-w", "v", "-b", "y", *flags, "true")
            return "found suitable" in lab.run("alice@master", *command, check=False)

        assert most("-l h_rt=3600", "h_rt") is None
        longest, largest = most("-q short.q -l h_rt=60", "h_rt"), most("-l h_rt=3600", "mem_free")
        assert [fits("-q", "short.q", "-l", f"h_rt={longest + n:.0f}") for n in (0, 1)] == [
            True,
            False,
        ]
        assert [fits("-l", f"mem_free={largest + n:.0f}") for n in (0, 1)] == [True, False]
