"""A small cluster on which a test ends jobs by hand, to see which hosts are flagged."""

import itertools

from msgspec.structs import replace

from drmon_schemas.reports import MachineChanged
from drmon_schemas.resources import MachineInfo
from tests.harness.daemon.bench import Bench
from tests.harness.reports import ended, running, shares

NODES = ("node1", "node2", "node3", "node4")
TWO_USERS = ("alice", "bob", "alice", "bob", "alice")


class Failing(Bench):
    def __init__(self):
        super().__init__()
        self._ids = map(str, itertools.count(101))
        self.send(*(MachineChanged(MachineInfo(name=name, available=True)) for name in NODES))

    def _facts(self, owner, task):
        array = {"array_job_id": "7", "array_task_id": task, "array_task_ids": "1-100"}
        return {"job_owner": owner} | ({} if task is None else array)

    def record(self, owner, on, status=1, ran=2, ago=0, task=None, job_id=None, **fields):
        """The end of an attempt on a host, or on several with spaces between."""
        hosts, finish = on.split(), self.now - ago
        job = self._facts(owner, task) | {"allocated_machines": shares(**dict.fromkeys(hosts, 1))}
        job["job_name"] = fields.pop("name", "work")
        job["dispatch_time"] = start = finish - ran
        signal = fields.pop("signal", None)
        times = {"dispatch_time": start, "start": start, "finish": finish}
        record = ended(job_id or next(self._ids), status, job=job, on=hosts[0], **times | fields)
        return replace(record, end=replace(record.end, terminating_signal=signal))

    def end(self, *args, **fields):
        """End a job, three seconds after the last. Return its id."""
        self.wait(3)
        self.send(record := self.record(*args, **fields))
        return record.job_id

    def start(self, owner, on, task=None):
        self.send(running(job_id := next(self._ids), self.now, {on: 1}, **self._facts(owner, task)))
        return job_id

    def break_host(self, on="node2", **fields):
        return [self.end(owner, on, **fields) for owner in TWO_USERS]

    def idle(self, seconds):
        for _ in range(0, seconds, 10):
            self.wait(10)

    def drain(self, name, drained=True):
        self.send(MachineChanged(MachineInfo(name=name, available=not drained, drained=drained)))

    @property
    def flagged(self):
        return [name for name in NODES if self.machine(name).suspicion]
