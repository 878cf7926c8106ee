"""A fold with a clock and agents that a test drives by hand."""

from collections import Counter

from drmon_daemon.state import accounts
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.fold import Fold
from drmon_daemon.state.views.job import job_info
from drmon_daemon.state.views.resources import machine_infos, reservation_info
from drmon_daemon.storage.persistence import commit_of
from drmon_schemas.delivery import Batch, Sample, Status
from drmon_schemas.reports import ListingEnded, ListingStarted
from drmon_schemas.topics import Kind, Sender, Topics
from tests.harness.reports import T0

SCHEDULER = Sender(Kind.SCHEDULER, "master")


def host(name):
    return Sender(Kind.HOST, name)


class Bench:
    def __init__(self, scheduler=True):
        self.cluster = Cluster("store")
        self.fold = Fold(self.cluster)
        self.now = T0 + 20
        self.announcements = []
        self._numbers = Counter()
        if scheduler:
            self.polled()
            self.send(ListingStarted(), ListingEnded())

    def polled(self, ok=True):
        status = Status(online=True, stream="s", poll_ok=ok, interval=10)
        return self.fold.status(SCHEDULER, status, self.now, retained=False)

    def send(self, *records, sender=SCHEDULER, skew=0):
        first = self._numbers[sender] + 1
        self._numbers[sender] += len(records)
        batch = Batch(stream="s", first=first, time=self.now + skew, records=list(records))
        return self.fold.batch(sender, batch, records, self.now)

    def sample(self, *tasks, on=None, idle=(), skew=0, sender=None, **more):
        self._numbers["samples"] += 1
        sample = Sample(
            stream="s",
            sequence=self._numbers["samples"],
            time=self.now + skew,
            interval=10,
            tasks=[task for task in tasks if not task.part_of],
            parts=[task for task in tasks if task.part_of],
            idle_job_ids=list(idle),
            **more,
        )
        self.fold.sample(sender or host(on or tasks[0].machine_name), sample, self.now)

    def wait(self, seconds, polling=True):
        self.now += seconds
        if polling:
            self.polled()
        self._collect()
        self.fold.tick(self.now)

    def commit(self, checkpoint=False):
        """The rows that the daemon would write now."""
        changes = self.cluster.take_changes()
        if checkpoint:
            changes.jobs |= self.cluster.jobs.unsaved()
        accounts.settle(self.cluster, changes, self.now)
        return commit_of(self.cluster, changes, Topics("default"), self.now)

    def _collect(self):
        self.announcements += self.cluster.take_changes().announcements

    def events(self, job_id="1"):
        """Each as "EVENT STATE"."""
        self._collect()
        mine = [a.event for a in self.announcements if a.event.job.job_id == job_id]
        return [f"{event.event} {event.job.job_state}" for event in mine]

    def job(self, job_id="1"):
        job = self.cluster.newest(job_id)
        return job and job_info(self.cluster, job, self.now)

    def machine(self, name):
        return machine_infos(self.cluster, [name])[0]

    def reservation(self, key):
        return reservation_info(self.cluster, self.cluster.reservations[key])
