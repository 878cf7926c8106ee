"""Picks and sorts the jobs in memory."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta

from drmon_daemon.http.routing import BareQuery, Number, Search
from drmon_daemon.http.summaries.cache import Work
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.job_index import EVICT_AFTER
from drmon_daemon.state.model import Job
from drmon_daemon.state.views import job as view
from drmon_schemas.api import JobTable
from drmon_schemas.enums import JobState

#: One sort serves this many rows, so that the next page seldom needs another sort.
BLOCK = 1000
_DIGITS = re.compile(r"[0-9]+")
MAX_TABLE_ROWS = 200
SortField = Literal[
    "jobId",
    "jobName",
    "jobOwner",
    "jobState",
    "queueName",
    "slots",
    "submissionTime",
    "wallclockTime",
    "cpuTime",
    "memory",
]


class TableQuery(BareQuery):
    state: list[JobState] = []
    owner: str | None = None
    queue: str | None = None
    array_job_id: str | None = None
    machine: str | None = None
    reservation_id: str | None = None
    search: Search | None = None
    sort: SortField | None = None
    descending: bool = False
    offset: Number = 0
    limit: Annotated[int, Meta(ge=1, le=MAX_TABLE_ROWS)] = 50


class Block(NamedTuple):
    time: float
    total: int
    jobs: list[Job]


class OwnerIndex(NamedTuple):
    """Most users watch their own jobs, and one pass over the cluster serves every user."""

    time: float
    jobs: dict[str | None, list[Job]]


def owner_index(cluster: Cluster, now: float) -> Work[OwnerIndex]:
    jobs: dict[str | None, list[Job]] = {}
    for job in list(cluster.jobs.values())[::-1]:
        jobs.setdefault(job.owner, []).append(job)
        yield
    return OwnerIndex(now, jobs)


def sorted_block(
    cluster: Cluster,
    query: TableQuery,
    only: Callable[[Job], bool] | None,
    index: OwnerIndex | None,
    now: float,
) -> Work[Block]:
    """The rows from `query.offset` on. Jobs whose value is unknown come last either way."""
    known: list[Job] = []
    unknown: list[Job] = []
    keys = []
    matches, key_of = _matcher(query, now), _key(cluster, query.sort, now)
    for job in _candidates(cluster, query, index):
        if matches(job) and (not only or only(job)):
            if (key := key_of(job)) is None:
                unknown.append(job)
            else:
                known.append(job)
                keys.append(key)
        yield
    order = sorted(range(len(keys)), key=keys.__getitem__, reverse=query.descending)
    start, stop = query.offset, query.offset + BLOCK + MAX_TABLE_ROWS
    jobs = [known[place] for place in order[start:stop]]
    jobs += unknown[max(0, start - len(known)) : max(0, stop - len(known))]
    return Block(index.time if index else now, len(known) + len(unknown), jobs)


def table(cluster: Cluster, query: TableQuery, block: Block, now: float) -> Work[JobTable]:
    """The block may be old, so its jobs are checked and sorted again as they are now."""
    start = query.offset % BLOCK
    matches, key_of = _matcher(query, now), _key(cluster, query.sort, now)
    rows = []
    for job in block.jobs[start : start + query.limit]:
        if matches(job):
            rows.append((key_of(job), view.job_summary(cluster, job, now)))
        yield
    known = [row for row in rows if row[0] is not None]
    known.sort(key=lambda row: row[0], reverse=query.descending)
    items = [job for _, job in known] + [job for key, job in rows if key is None]
    return JobTable(time=block.time, total=block.total, items=items)


def _candidates(cluster: Cluster, query: TableQuery, index: OwnerIndex | None) -> list[Job]:
    if query.machine is not None:
        jobs = cluster.jobs.on_machine(query.machine)
        return sorted(jobs, key=lambda job: -job.number)
    return index.jobs.get(query.owner, []) if index else list(cluster.jobs.values())[::-1]


def _matcher(query: TableQuery, now: float) -> Callable[[Job], bool]:
    states, search = frozenset(query.state), (query.search or "").casefold()

    def matches(job: Job) -> bool:
        report = job.report
        return (
            report is not None
            and job.state is not None
            # A late record brings a job back into memory, however long ago it ended.
            and (job.ended_at is None or (not job.emptied and job.ended_at > now - EVICT_AFTER))
            and (not states or job.state in states)
            and query.owner in (None, report.job_owner)
            and query.array_job_id in (None, report.array_job_id)
            and query.reservation_id in (None, report.reservation_id)
            and (query.queue is None or query.queue == job.queue_name)
            and (not search or search in job.words)
        )

    return matches


def _key(cluster: Cluster, field: SortField | None, now: float) -> Callable[[Job], Any]:
    """Each key has one plain type, since tuples take several times as long to sort."""
    keys: dict[SortField | None, Callable[[Job], Any]] = {
        None: lambda job: -job.number,
        "jobId": lambda job: _natural(job.job_id),
        "jobName": lambda job: _natural(job.report.job_name if job.report else None),
        "jobOwner": lambda job: _natural(job.owner),
        "jobState": lambda job: str(job.state),
        "queueName": lambda job: _natural(job.queue_name),
        "slots": _slots,
        "submissionTime": lambda job: job.submission_time,
        "wallclockTime": lambda job: wallclock_time(cluster, job, now),
        "cpuTime": lambda job: cpu_time(cluster, job, now),
        "memory": lambda job: memory(cluster, job, now),
    }
    return keys[field]


# Single fields of a job's summary, to sort by. A whole summary takes several times as long.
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


def _slots(job: Job) -> int | None:
    attempt = job.current_attempt
    if attempt and attempt.slots is not None:
        return attempt.slots
    return job.report.slots if job.report else None


def _natural(text: str | None) -> str | None:
    """Sorts 9 before 10."""
    if text is None:
        return None
    return _DIGITS.sub(lambda digits: f"0{chr(len(digits[0]))}{digits[0]}", text.casefold())
