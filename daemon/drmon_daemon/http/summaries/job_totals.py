"""Counts the unfinished jobs by owner and state."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from drmon_daemon.http.summaries.cache import Work
from drmon_daemon.state.bounds import total_slots
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.job_index import slots_by_machine
from drmon_daemon.state.model import Job
from drmon_schemas.api import JobTotals, OwnerTotals
from drmon_schemas.enums import JobState

MAX_OWNERS = 20


class JobCounts(NamedTuple):
    everybody: JobTotals
    by_owner: dict[str | None, OwnerTotals]

    def totals(self, owner: str | None) -> JobTotals:
        if owner is None:
            return self.everybody
        own = self.by_owner.get(owner)
        return _totals([own] if own else [], self.everybody.time)


def count_jobs(cluster: Cluster, only: Callable[[Job], bool] | None, now: float) -> Work[JobCounts]:
    counts: defaultdict[str | None, Counter[JobState]] = defaultdict(Counter)
    slots: defaultdict[str | None, list[int | None]] = defaultdict(list)
    for job in list(cluster.jobs.values()):
        report = job.report
        if report and job.state and job.ended_at is None and (not only or only(job)):
            own = counts[report.job_owner]
            held = report.held_task_count if job.state is JobState.QUEUED else 0
            own[job.state] += max(0, report.task_count - held)
            if held:
                own[JobState.QUEUED_HELD] += held
            if job.holds_slots:
                slots[report.job_owner] += slots_by_machine(job).values()
        yield
    owners = {
        owner: OwnerTotals(owner=owner, jobs=dict(jobs), slots_used=total_slots(slots[owner]))
        for owner, jobs in counts.items()
    }
    return JobCounts(_totals(list(owners.values()), now), owners)


def _totals(owners: list[OwnerTotals], now: float) -> JobTotals:
    jobs: Counter[JobState] = Counter()
    for owner in owners:
        jobs.update(owner.jobs)
    owners.sort(key=lambda o: (-(o.slots_used or 0), -sum(o.jobs.values()), o.owner or ""))
    return JobTotals(time=now, jobs=dict(jobs), owner_count=len(owners), owners=owners[:MAX_OWNERS])
