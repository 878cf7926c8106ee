"""Records that another store receipted never come again, so totals may lack tasks that ended."""

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.model import Job
from drmon_schemas.topics import Kind


def expect_gaps(cluster: Cluster) -> None:
    """Another store has taken records, so a gap in an outbox's numbers shows no rollback."""
    for sender, sender_state in cluster.senders.items():
        for cursor in sender_state.cursors.values():
            cursor.gap_expected = True
        cluster.changes.senders.add(sender)


def note_restore(cluster: Cluster, now: float) -> None:
    expect_gaps(cluster)
    for scheduler in cluster.schedulers.values():
        scheduler.missed_until, scheduler.listed = now, False
        cluster.changes.schedulers.add(scheduler.name)
    for job in cluster.jobs.values():
        if job.holds_slots and job.attempts and _is_a_schedulers(job):
            job.attempts[-1].records_lost = True
            cluster.unsettle(job)
            cluster.changes.jobs[job.number] = job


def note_attempt(cluster: Cluster, listed_by: str, job: Job) -> None:
    """Mark the job's latest attempt if it began while another store took the records."""
    scheduler = cluster.schedulers.get(listed_by)
    if scheduler and scheduler.missed_until and job.attempts and _is_a_schedulers(job):
        attempt = job.attempts[-1]
        if attempt.dispatch_time is not None and attempt.dispatch_time < scheduler.missed_until:
            attempt.records_lost = True


def _is_a_schedulers(job: Job) -> bool:
    """A local job is one task, whose next sample has all its usage."""
    return job.agent is not None and job.agent.kind is Kind.SCHEDULER
