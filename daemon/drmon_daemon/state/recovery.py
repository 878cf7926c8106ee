"""Adjusts a state that was loaded after a restart, or restored from a backup.

Agents delete a record once it is receipted. So after a restore, the records that the lost store
receipted never come again, and totals may lack tasks that ended meanwhile.
"""

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.senders.gaps import SAVE_EVERY
from drmon_schemas.consumption import Gap

#: The length of the warm-up: longer than a scheduler's usage lags behind a host's.
WARM_UP = 120.0
_RESTORED = "the store was restored from a backup, which lacks the jobs of this time"


def note_restart(cluster: Cluster, now: float) -> None:
    """Mark a state that has just been loaded as stale, until each agent is heard again."""
    cluster.clock, cluster.warm_at = now, now + WARM_UP
    for host in cluster.hosts.values():
        host.silent, host.load, host.cpu_seconds = True, None, 0.0
    for scheduler in cluster.schedulers.values():
        scheduler.stale = True
    for job in cluster.jobs.values():
        job.memory_by_host.clear()
        for record in (*job.task_records.values(), *job.unplaced.values()):
            # Samples are saved late, so only a timely end is sure to be the last figure shown.
            record.confirmed = record.usage.finish_time is not None and not record.usage.stale


def expect_gaps(cluster: Cluster) -> None:
    """Note that another store took records, so that gaps in their numbers prove no rollback."""
    for sender, sender_state in cluster.senders.items():
        for cursor in sender_state.cursors.values():
            cursor.gap_expected = True
        cluster.changes.senders.add(sender)


def note_restore(cluster: Cluster, now: float) -> None:
    expect_gaps(cluster)
    for scheduler in cluster.schedulers.values():
        scheduler.missed_until, scheduler.listed = now, False
        cluster.changes.schedulers.add(scheduler.name)
        if scheduler.covered is not None:
            # A job's end can reach the scheduler's books some time after a poll.
            start, cause = max(0.0, min(scheduler.covered, now) - SAVE_EVERY), _RESTORED
            cluster.changes.gaps.append(Gap(start=start, end=now, cause=cause))
    for job in cluster.jobs.values():
        # A local job is a single task, whose next sample has all of its usage.
        if job.holds_slots and job.attempts and job.is_scheduled:
            job.attempts[-1].records_lost = True
            cluster.changes.jobs[job.number] = job
