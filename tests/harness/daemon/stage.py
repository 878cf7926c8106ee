"""Plays running jobs on a bench, sample by sample, with tasks whose pace a test sets."""

import dataclasses
from collections import defaultdict

from drmon_daemon.findings.evidence import Evidence
from drmon_daemon.findings.judge import judge
from drmon_daemon.findings.past import Past
from drmon_schemas.activity import Threads
from drmon_schemas.enums import Scope
from drmon_schemas.reports import JobGone, TaskEnded
from drmon_schemas.resources import MachineInfo
from tests.harness.daemon.bench import Bench, host
from tests.harness.reports import ended, running, task

MIB = 2**20
INTERVAL = 10


@dataclasses.dataclass
class Actor:
    """One task. Rates are for each second, and `more` has other fields of its usage."""

    job_id: str
    task_id: str
    on: str
    start: float
    cpus: float = 0.0
    waiting: float = 0.0
    blocked: float = 0.0
    io: float = 0.0
    faults: float = 0.0
    throttling: float = 0.0
    threads: int = 1
    stopped: int = 0
    memory: int = 10 * MIB
    more: dict = dataclasses.field(default_factory=dict)
    totals: dict = dataclasses.field(default_factory=lambda: defaultdict(float))

    def advance(self):
        for name in ("cpus", "waiting", "blocked", "io", "faults", "throttling"):
            self.totals[name] += INTERVAL * getattr(self, name)
        self.totals["threads"] = max(self.totals["threads"], self._busy)

    @property
    def _busy(self):
        return self.threads if self.cpus else 0

    def usage(self, **fields):
        totals, demand = self.totals, self.cpus + self.waiting
        threads = Threads(
            busy=self._busy,
            most_busy=int(totals["threads"]),
            stopped=self.stopped,
            wait_time=totals["waiting"],
            blocked_time=totals["blocked"],
            major_faults=int(totals["faults"]),
        )
        usual = {
            "memory": self.memory,
            "read_bytes": int(totals["io"]),
            "written_bytes": 0,
            "throttled_time": totals["throttling"],
            "threads": threads,
            "cpu_affinity": "0-15",
            "run_queue_wait": self.waiting / demand if demand else None,
            "floors": (),
        }
        fields = usual | self.more | fields
        return task(self.job_id, self.task_id, self.on, self.start, totals["cpus"], **fields)


class Stage:
    def __init__(self):
        self.bench, self.actors, self.reports = Bench(), [], {}
        self.cluster = self.bench.cluster
        #: By host: other fields of its samples.
        self.hosts = {}
        #: By job id: the kinds that it has had after any sample.
        self.ever = defaultdict(set)

    def job(self, job_id="1", on=None, **fields):
        """Start a job, and return its script."""
        on = on or {"node1": 1}
        for name in on.keys() - self.hosts.keys():
            self.hosts[name] = {}
            self.bench.fold.machine(
                host(name), MachineInfo(name=name, sockets=1, cores_per_socket=16)
            )
        self.reports[job_id] = {"at": self.bench.now, "on": on, **fields}
        self.poll(job_id)
        return self.task("batch.0", job_id, next(iter(on)), step_id="batch")

    def poll(self, job_id="1", **changes):
        self.bench.send(running(job_id, **self.reports[job_id] | changes))

    def task(self, task_id, job_id="1", on="node1", **more):
        more.setdefault("job_owner", self.reports[job_id].get("job_owner", "alice"))
        self.actors.append(actor := Actor(job_id, task_id, on, self.bench.now, more=more))
        return actor

    def ranks(self, *hosts, step="0", cpus=1.0, **more):
        ranks = [
            self.task(f"{step}.{rank}", on=on, rank=rank, step_id=step, **more)
            for rank, on in enumerate(hosts)
        ]
        for rank in ranks:
            rank.cpus = cpus
        return ranks

    def play(self, seconds, each=lambda: None):
        for _ in range(seconds // INTERVAL):
            self.bench.wait(INTERVAL)
            each()
            for actor in self.actors:
                actor.advance()
            for name, fields in self.hosts.items():
                tasks = [actor.usage() for actor in self.actors if actor.on == name]
                idle = {i for i, report in self.reports.items() if name in report["on"]}
                idle -= {usage.job_id for usage in tasks}
                self.bench.sample(*tasks, on=name, idle=idle, **fields)
            for job_id in self.reports:
                self.ever[job_id].update(self.kinds(job_id))
        return self

    def finish(self, *actors, **fields):
        for actor in actors:
            self.actors.remove(actor)
            usage = actor.usage(finish_time=self.bench.now, **fields or {"exit_status": 0})
            self.bench.send(TaskEnded(usage), sender=host(actor.on))

    def end(self, job_id="1", cause=None, more_cpu=0.0):
        own = [actor for actor in self.actors if actor.job_id == job_id]
        self.finish(*own, **{"terminating_signal": "SIGTERM"} if cause else {})
        report, job = self.reports.pop(job_id), self.cluster.newest(job_id)
        record = ended(
            job_id,
            cause=cause,
            scope=Scope.ATTEMPT,
            start=report["at"],
            finish=self.bench.now,
            cpu=self.cluster.totals(job).cpu_time + more_cpu,
        )
        self.bench.send(record, JobGone(job_id=job_id))

    def judged(self, job_id="1", sees=lambda other: True):
        job = self.cluster.newest(job_id)
        return judge(Evidence(self.cluster, job, self.bench.now, Past(), sees))

    def kinds(self, job_id="1"):
        return [finding.kind for finding in self.judged(job_id).findings]

    def only(self, kind, job_id="1"):
        findings = self.judged(job_id).findings
        assert [finding.kind for finding in findings] == [kind], findings
        return findings[0]
