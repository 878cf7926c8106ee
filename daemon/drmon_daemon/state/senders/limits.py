"""Limits how far senders can grow the state. Updates to known items are never refused."""

import math

from drmon_daemon.state.cluster import Cluster
from drmon_schemas import reports
from drmon_schemas.reports import Report
from drmon_schemas.topics import Kind, Sender

MAX_SCHEDULERS = 1000
#: The limit on each of machines, queues and reservations.
MAX_LISTED = 100_000
#: The limit on jobs in memory that one host created and that no scheduler has named.
MAX_JOBS_PER_HOST = 20_000
#: Counting is slow, so a count is reused for this many seconds.
RECOUNT_AFTER = 1.0


class IngestLimits:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._room = dict.fromkeys(Kind, 0)
        self._counted = -math.inf
        #: By machine: when its jobs were last counted, and the ids of the jobs that it created.
        self._jobs_from: dict[str, tuple[float, set[str]]] = {}

    def admits(self, sender: Sender, now: float) -> bool:
        cluster = self._cluster
        known = cluster.hosts if sender.kind is Kind.HOST else cluster.schedulers
        if sender.name in known or sender in cluster.senders:
            return True
        if abs(now - self._counted) >= RECOUNT_AFTER:
            self._counted = now
            self._count_senders()
        self._room[sender.kind] -= 1
        return self._room[sender.kind] >= 0

    def _count_senders(self) -> None:
        cluster = self._cluster
        names = {Kind.HOST: set(cluster.hosts), Kind.SCHEDULER: set(cluster.schedulers)}
        for kind, name in cluster.senders:
            names[kind].add(name)
        self._jobs_from = {n: jobs for n, jobs in self._jobs_from.items() if n in cluster.hosts}
        listed = sum(host.listed is not None for host in cluster.hosts.values())
        self._room[Kind.HOST] = cluster.max_unknown_hosts - (len(names[Kind.HOST]) - listed)
        self._room[Kind.SCHEDULER] = MAX_SCHEDULERS - len(names[Kind.SCHEDULER])

    def allows_job(self, sender: Sender, job_id: str, now: float) -> bool:
        cluster = self._cluster
        if cluster.jobs.with_id(job_id) or sender.kind is Kind.SCHEDULER:
            return True
        host = cluster.host(sender.name)
        counted, ids = self._jobs_from.get(host.name, (now, set()))
        # Most jobs are named within moments, and then no longer count against their host.
        if abs(now - counted) >= RECOUNT_AFTER:
            counted, ids = now, {other for other in ids if self._is_unscheduled(other)}
        self._jobs_from[host.name] = counted, ids
        if len(ids) >= MAX_JOBS_PER_HOST:
            return False
        ids.add(job_id)
        return True

    def _is_unscheduled(self, job_id: str) -> bool:
        return not all(job.is_scheduled for job in self._cluster.jobs.with_id(job_id))

    def allows(self, sender: Sender, record: Report, now: float) -> bool:
        cluster = self._cluster
        match record:
            case reports.TasksMissed() | reports.JobGone() | reports.Accounting():
                return self.allows_job(sender, record.job_id, now)
            case reports.TaskEnded(task=task) | reports.PartEnded(task=task):
                return self.allows_job(sender, task.job_id, now)
            case reports.JobChanged(job=job):
                return self.allows_job(sender, job.job_id, now)
            case reports.MachineChanged(machine=machine):
                room = MAX_LISTED + cluster.max_unknown_hosts
                return machine.name in cluster.hosts or len(cluster.hosts) < room
            case reports.QueueChanged(queue=queue):
                return queue.name in cluster.queues or len(cluster.queues) < MAX_LISTED
            case reports.ReservationChanged(reservation=reservation):
                known = cluster.reservations
                return reservation.reservation_id in known or len(known) < MAX_LISTED
        return True
