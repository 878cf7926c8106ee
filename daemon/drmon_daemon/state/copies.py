"""Leaves out the records that another agent has told already, though their numbers are new."""

from collections.abc import Sequence

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.model import Stream, short_name
from drmon_schemas import reports
from drmon_schemas.delivery import Batch
from drmon_schemas.reports import Report
from drmon_schemas.topics import Kind, Sender


def news(
    cluster: Cluster,
    sender: Sender,
    stream: Stream,
    batch: Batch,
    records: Sequence[Report | None],
    now: float,
) -> Sequence[Report | None]:
    """`records` are those that the cursor has just passed."""
    if sender.kind is Kind.HOST:
        numbered = enumerate(records, stream.through - len(records) + 1)
        return [r for n, r in numbered if not _is_inherited(cluster, sender, batch.stream, n, r)]
    count = min(stream.backlog_left, len(records))
    stream.backlog_left -= count
    until = stream.told_until + batch.time - now
    return [*(r for r in records[:count] if not _is_outdated(cluster, r, until)), *records[count:]]


def _is_inherited(
    cluster: Cluster, sender: Sender, stream_id: str, number: int, record: Report | None
) -> bool:
    """It is another host's, and came with a copy of that host's outbox, as in a node image."""
    if not isinstance(record, reports.TaskEnded) or record.task.machine_name == sender.name:
        return False
    mailbox = cluster.mailboxes.get(Sender(Kind.HOST, record.task.machine_name))
    if mailbox is None or (original := mailbox.streams.get(stream_id)) is None:
        return False
    renamed = short_name(record.task.machine_name) == short_name(sender.name)
    return number <= original.through or not renamed


def _is_outdated(cluster: Cluster, record: Report | None, until: float) -> bool:
    """For a record that a scheduler agent made while it waited to take over.

    Its ends all count, since an end that is told twice is merged. But its old polls would take jobs
    back through states that they have left, and its old listings would end the newer jobs.
    """
    match record:
        case reports.ListingStarted() | reports.ListingEnded():
            return True
        case reports.JobChanged(job=job, time=time):
            return time is not None and time <= until and cluster.newest(job.job_id) is not None
        case reports.ReservationChanged(time=time) | reports.PollsMissed(since=time):
            return time is not None and time <= until
    return False
