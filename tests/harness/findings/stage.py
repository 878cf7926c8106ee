"""A lab that drmon watches with time sped up, and the jobs that tests run on it."""

import contextlib
import itertools
import json
import os
import subprocess
import threading
from concurrent.futures import CancelledError
from pathlib import Path

import msgspec
import psutil

from drmon_schemas.thresholds import Thresholds
from tests.harness.findings.schedulers import Request
from tests.harness.labs.workload import Home
from tests.harness.nvml import Nvml
from tests.harness.waiting import need, wait_for

#: The agents' interval and each threshold in seconds are this many times less than their defaults.
SPEED = 10
_TIMES = ("least_run", "least_idle_cpu_time", "least_idle_gpu_time", "least_unused_time")
_TIMES += ("memory_horizon", "rank_stop_time", "stall_time")
PATIENCE = 240
FREE_GPU = (0, 0, 60_000)


def _favour(pid):
    """Gives a process's session the weight of ten jobs. On a real cluster it has CPUs to spare."""
    with contextlib.suppress(OSError):
        if os.getsid(pid) != os.getsid(0):
            Path(f"/proc/{pid}/autogroup").write_text("-10")


class Stage:
    def __init__(self, batch, site):
        self.batch, self.site, self.lab = batch, site, batch.lab
        self.jobs, self._numbers = [], itertools.count()
        self._closed = threading.Event()
        self.home = Home(self.lab).path
        self.home.chmod(0o777)
        source = Path(__file__).with_name("actor.c")
        for name, compiler in {
            "actor": [need("gcc", "gcc")],
            "mpi-actor": [need("mpicc", "libopenmpi-dev"), "-DMPI"],
        }.items():
            subprocess.run([*compiler, "-o", self.home / name, source, "-lm"], check=True)
            (self.home / name).chmod(0o755)
        self._start()

    def _start(self):
        site, defaults = self.site, msgspec.structs.asdict(Thresholds())
        findings_file = site.folder / "findings.toml"
        lines = (f"{name} = {defaults[name] / SPEED}" for name in _TIMES)
        findings_file.write_text("\n".join(["[thresholds]", *lines]))
        self.gpus = Nvml(site.folder)
        self.gpus.set(FREE_GPU, FREE_GPU)
        site.start_broker()
        self.agents = {
            host: site.start_service(
                host,
                *("agent", "host", "--interval", 10 / SPEED),
                where=host,
                env=self.gpus.environment if host == "node1" else {},
                start_new_session=True,
            )
            for host in ("node1", "node2")
        }
        services = [
            *self.agents.values(),
            site.start_service("scheduler", "agent", "scheduler", start_new_session=True),
            site.start_daemon("--findings-file", findings_file, start_new_session=True),
        ]
        hosts = ("master", *self.agents)
        daemons = [process.pid for host in hosts for process in self.processes_on(host)]
        for pid in (*daemons, *(service.popen.pid for service in services)):
            _favour(pid)
        self.topic = site.subscribe("drmon/v1/default/jobs/+/+/findings")

        def watched():
            machines = [site.get(f"machines/{host}") for host in self.agents]
            return all(each["hasAgent"] and each["knownToScheduler"] for each in machines)

        wait_for(watched, timeout=PATIENCE)

    def processes_on(self, host):
        init = int((self.lab.folder / f"run/{host}.pid").read_text().split()[0])
        return psutil.Process(init).children(recursive=True)

    def close(self):
        """Ends all waits, so that an interrupted run does not sit them out."""
        self._closed.set()

    def wait_for(self, condition, what):
        """For one of many conditions that are waited for at once, so it is tried less often."""

        def tried():
            if self._closed.wait(0.9):
                raise CancelledError
            return condition()

        return wait_for(tried, what, PATIENCE)

    def submit(self, name, body, **request):
        job = Job(self, name, self.home / f"{name}-{next(self._numbers)}", body, Request(**request))
        self.jobs.append(job)
        return job


class Job:
    def __init__(self, stage, name, script, body, asked):
        self.stage, self.name, self.script, self.asked = stage, name, script, asked
        self.fifo = Path(f"{script}.fifo")
        os.mkfifo(self.fifo)
        self.fifo.chmod(0o666)
        header = f"#!/bin/bash\nexport PATH ACTOR_FILES={script} FIFO={self.fifo}"
        script.write_text(f"{header}\n{body}\n")
        script.chmod(0o755)
        self.id = stage.batch.submit(script, name, asked)

    def __repr__(self):
        return f"job {self.id}, {self.asked}:\n{self.script.read_text()}"

    def log(self, phase=None):
        """What the job's programs say that they have begun."""
        lines = map(json.loads, Path(f"{self.script}.log").read_text().split("\n")[:-1])
        return [line for line in lines if phase in (None, line["phase"])]

    def output(self):
        return Path(f"{self.script}.out").read_text()

    def reached(self, phase):
        """Wait until a program begins that phase, and return its line of the log."""
        return self.stage.wait_for(lambda: self.log(phase), f"job {self.id} to reach `{phase}`")[0]

    def process(self, line):
        """The process that wrote a line of the log, by this machine's numbers."""
        for process in self.stage.processes_on(line["host"]):
            try:
                status = Path(f"/proc/{process.pid}/status").read_text()
            except OSError:
                continue
            if f"\t{line['pid']}\nNSpgid" in status:
                return process
        raise AssertionError(f"no process wrote {line}")

    def release(self):
        Path(f"{self.script}.release").touch()

    def unblock(self):
        wait_for(lambda: not os.close(os.open(self.fifo, os.O_WRONLY | os.O_NONBLOCK)), "a reader")

    def cancel(self, user=None):
        self.stage.batch.cancel(self.id, user or self.asked.user)

    def info(self):
        return self.stage.site.get(f"jobs/{self.id}")

    def has_ended(self):
        info = self.info()
        return (
            info["array"]["ended"] if self.asked.tasks else info["jobState"] in ("DONE", "FAILED")
        )

    def wait(self):
        self.stage.wait_for(self.has_ended, f"job {self.id} to end")

    def findings(self):
        return self.stage.site.get(f"jobs/{self.id}/findings")["findings"]

    def first(self, kind, *words):
        """Wait for a finding of this kind whose summary has these words. It must be the first."""

        def found():
            findings = self.findings()
            summaries = [each["summary"] for each in findings if each["kind"] == kind]
            assert any(all(word in each for word in words) for each in summaries), findings
            return findings

        findings = self.stage.wait_for(found, f"{kind} with {words} on job {self.id}")
        print(f"{self.name} ({self.id}):", *map(_described, findings), sep="\n")
        assert findings[0]["kind"] == kind, findings
        assert findings[0]["jobIds"][0] == self.id and findings[0]["advice"]
        return findings[0]

    def events(self):
        """The job's messages on the findings topic."""
        events = filter(None, self.stage.topic.messages())
        return [event for event in events if event["jobId"] == self.id]


def _described(finding):
    return f"  {finding['kind']}: {finding['summary']}\n    {finding['advice']}"
