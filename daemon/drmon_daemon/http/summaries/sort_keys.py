"""Single fields of a job's summary, to sort by. A whole summary takes several times as long."""

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.model import Job
from drmon_daemon.state.views import job as view


def cpu_time(cluster: Cluster, job: Job, now: float) -> float | None:
    return cluster.totals(job).cpu_time if job.has_started else None


def memory(cluster: Cluster, job: Job, now: float) -> int | None:
    if not job.holds_slots:
        return None
    usage = cluster.totals(job)
    return view.gauges(job, usage, view.idle_machines(cluster, job, usage))["memory"]


def wallclock_time(cluster: Cluster, job: Job, now: float) -> float | None:
    if not job.attempts:
        return None
    return view.wallclock_time(job, view.attempt_infos(job, cluster.totals(job)), now)
