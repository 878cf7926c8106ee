"""Records that another store receipted never come again, so totals may lack tasks that ended."""

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.model import Job
from drmon_schemas.topics import Kind


def expect_gaps(cluster: Cluster) -> None:
    """Another store has taken records, so a gap in an outbox's numbers shows no rollback."""
    for sender, mailbox in cluster.mailboxes.items():
        for stream in mailbox.streams.values():
            stream.gap_expected = True
        cluster.changes.mailboxes.add(sender)


def note_restore(cluster: Cluster, now: float) -> None:
    expect_gaps(cluster)
    for feed in cluster.feeds.values():
        feed.blind_until, feed.listed = now, False
        cluster.changes.feeds.add(feed.name)
    for job in cluster.jobs.values():
        if job.holds_slots and job.attempts and _is_a_schedulers(job):
            job.attempts[-1].forgotten = True
            cluster.unsettle(job)
            cluster.changes.jobs[job.number] = job


def note_attempt(cluster: Cluster, lister: str, job: Job) -> None:
    """Mark the job's latest attempt if it began while another store took the records."""
    feed = cluster.feeds.get(lister)
    if feed and feed.blind_until and job.attempts and _is_a_schedulers(job):
        attempt = job.attempts[-1]
        if attempt.dispatch_time is not None and attempt.dispatch_time < feed.blind_until:
            attempt.forgotten = True


def _is_a_schedulers(job: Job) -> bool:
    """A local job is one task, whose next sample has all its usage."""
    return job.authority is not None and job.authority.kind is Kind.SCHEDULER
