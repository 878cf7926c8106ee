"""Runs jobs on a bench from start to end, with a host that samples them."""

from drmon_schemas.enums import Scope
from drmon_schemas.reports import JobGone
from tests.harness.daemon.bench import host
from tests.harness.reports import ended, running, task, task_ended

MIB = 2**20


class Runner:
    """One job on one host. `fields` are those of its report."""

    def __init__(self, bench, job_id="1", slots=1, on="node1", **fields):
        self.bench, self.job_id, self.on = bench, job_id, on
        self.start, self.cpu, self.memory = bench.now, 0.0, 100 * MIB
        #: The bounds that the host gives for the job's peak. A test may replace them.
        self.bounds = {"job_peak_memory": self.memory, "job_peak_ceiling": self.memory}
        self.fields = {"on": {on: slots}} | fields
        self.poll()

    def poll(self, **changes):
        self.bench.send(running(self.job_id, at=self.start, **self.fields | changes))
        return self

    def work(self, seconds, cpus=1.0, sampled=True, **sample):
        for _ in range(seconds // 10):
            self.bench.wait(10)
            self.cpu += 10 * cpus
            if sampled:
                figures = {"memory": self.memory, "virtual_memory": 3 * self.memory}
                figures |= self.bounds
                usage = task(self.job_id, on=self.on, start=self.start, cpu=self.cpu, **figures)
                self.bench.sample(usage, **sample)
        return self

    def end(self, sampled=True, **fields):
        times = {"on": self.on, "start": self.start, "finish": self.bench.now, "cpu": self.cpu}
        if sampled:
            last = task_ended(self.job_id, floors=(), **times, **self.bounds)
            self.bench.send(last, sender=host(self.on))
        said = {"job_owner": self.fields.get("job_owner", "alice")} | fields.pop("job", {})
        record = ended(self.job_id, scope=Scope.ATTEMPT, job=said, **times, **fields)
        self.bench.send(record, JobGone(job_id=self.job_id))
