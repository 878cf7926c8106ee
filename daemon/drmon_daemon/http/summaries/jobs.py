"""Summarises the jobs in memory: the filtered and sorted table, and the totals by owner.

Only a leader's summaries are filtered by visibility. Other users' are picked out by owner.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta

from drmon_daemon.http.filters import FilterQuery
from drmon_daemon.http.routing import Number, Search
from drmon_daemon.http.summaries.cache import Work
from drmon_daemon.http.visibility import VisibilityFilter
from drmon_daemon.state.bounds import total_slots
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.job_index import EVICT_AFTER, closed_at, slots_by_machine
from drmon_daemon.state.model import Job
from drmon_daemon.state.views import job as view
from drmon_daemon.state.views.array import array_state
from drmon_daemon.storage.selection import SearchWord, search_words
from drmon_schemas.api import JobTable, JobTotals, OwnerTotals
from drmon_schemas.enums import JobState

#: One sort serves this many rows, so that the next page seldom needs another sort.
BLOCK = 1000
_DIGITS = re.compile(r"[0-9]+")
MAX_TABLE_ROWS = 200
MAX_OWNERS = 20


def _memory(cluster: Cluster, job: Job, now: float) -> int | None:
    if not job.holds_slots:
        return None
    usage = cluster.totals(job)
    return view.gauges(job, usage, view.idle_machines(cluster, job, usage))["memory"]


def _wallclock_time(cluster: Cluster, job: Job, now: float) -> float | None:
    if not job.attempts:
        return None
    return view.wallclock_time(job, view.attempt_infos(job, cluster.totals(job)), now)


def _slots(cluster: Cluster, job: Job, now: float) -> int | None:
    attempt = job.current_attempt
    if attempt and attempt.slots is not None:
        return attempt.slots
    return job.report.slots if job.report else None


def _shown_id(job: Job) -> str:
    """A task sorts by its array and its number, whatever id it runs under."""
    report = job.report
    if report and report.array_job_id and report.array_task_id is not None:
        return f"{report.array_job_id}_{report.array_task_id}"
    return job.job_id


def _natural(text: str | None) -> str | None:
    """Sorts 9 before 10."""
    if text is None:
        return None
    return _DIGITS.sub(lambda digits: f"0{chr(len(digits[0]))}{digits[0]}", text.casefold())


#: Each key is one field of a job's summary, since a whole summary takes several times as long.
#: Each has one plain type, since tuples take several times as long to sort.
SORT_KEYS: dict[str | None, Callable[[Cluster, Job, float], Any]] = {
    None: lambda cluster, job, now: -job.number,
    "jobId": lambda cluster, job, now: _natural(_shown_id(job)),
    "jobName": lambda cluster, job, now: _natural(job.report.job_name if job.report else None),
    "jobOwner": lambda cluster, job, now: _natural(job.owner),
    "jobState": lambda cluster, job, now: str(job.state),
    "queueName": lambda cluster, job, now: _natural(job.queue_name),
    "slots": _slots,
    "submissionTime": lambda cluster, job, now: job.submission_time,
    "wallclockTime": _wallclock_time,
    "cpuTime": lambda cluster, job, now: cluster.totals(job).cpu_time if job.has_started else None,
    "memory": _memory,
}


class TableQuery(FilterQuery):
    state: list[JobState] = []
    search: Search | None = None
    sort: Literal[*filter(None, SORT_KEYS)] | None = None  # type: ignore[valid-type]
    descending: bool = False
    fold: bool = False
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
    visible: VisibilityFilter,
    index: OwnerIndex | None,
    now: float,
) -> Work[Block]:
    """The rows from `query.offset` on. Jobs whose value is unknown come last either way."""
    known: list[Job] = []
    unknown: list[Job] = []
    keys, leader = [], visible.leader
    matches, key_of = _matcher(query, now), _sort_key(query)
    arrays: set[int] = set()
    for job in _candidates(cluster, query, index):
        shown = matches(job) and (not leader or visible.sees(job))
        if shown and query.fold and (job := _folded(cluster, job, visible)).array:
            shown = job.number not in arrays
            arrays.add(job.number)
        if shown:
            if (key := key_of(cluster, job, now)) is None:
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
    matches, key_of = _matcher(query, now), _sort_key(query)
    rows = []
    for job in block.jobs[start : start + query.limit]:
        if (query.fold and job.array) or matches(job):
            rows.append((key_of(cluster, job, now), view.job_summary(cluster, job, now)))
        yield
    known = [row for row in rows if row[0] is not None]
    known.sort(key=lambda row: row[0], reverse=query.descending)
    items = [job for _, job in known] + [job for key, job in rows if key is None]
    return JobTable(time=block.time, total=block.total, items=items)


def _folded(cluster: Cluster, job: Job, visible: VisibilityFilter) -> Job:
    """The record of a task's array, if the caller may see that; else the job itself."""
    record = cluster.jobs.get(job.in_array or 0)
    shown = record and record.owner == job.owner and (not visible.leader or visible.sees(record))
    return record if record and shown else job


def _sort_key(query: TableQuery) -> Callable[[Cluster, Job, float], Any]:
    if query.fold and query.sort == "jobState":
        return lambda cluster, job, now: str(array_state(job) if job.array else job.state)
    return SORT_KEYS[query.sort]


def _has_words(job: Job, words: list[SearchWord]) -> bool:
    assert job.report
    array_id, number = job.report.array_job_id, job.report.array_task_id
    text = f"{job.words}\n{array_id.casefold()}" if array_id else job.words
    return all(word.text in text or word.task == (array_id, number) for word in words)


def _candidates(cluster: Cluster, query: TableQuery, index: OwnerIndex | None) -> list[Job]:
    if query.machine is not None:
        jobs = cluster.jobs.on_machine(query.machine)
        return sorted(jobs, key=lambda job: -job.number)
    return index.jobs.get(query.owner, []) if index else list(cluster.jobs.values())[::-1]


def _matcher(query: TableQuery, now: float) -> Callable[[Job], bool]:
    states, words = frozenset(query.state), search_words(query.search)
    prefix = (query.owner_prefix or "").casefold()
    labels = query.account, query.project, query.qos
    by_labels = labels != (None, None, None)

    def is_recent(job: Job) -> bool:
        # A late record brings a job back into memory, however long ago it ended.
        if job.emptied:
            return query.fold and (closed_at(job) or now) > now - EVICT_AFTER
        return (job.ended_at or now) > now - EVICT_AFTER

    def matches(job: Job) -> bool:
        report = job.report
        return (
            report is not None
            and job.state is not None
            and (job.ended_at is None or is_recent(job))
            and (not states or job.state in states)
            and query.owner in (None, report.job_owner)
            and query.array_job_id in (None, report.array_job_id)
            and query.reservation_id in (None, report.reservation_id)
            and (query.queue is None or query.queue == job.queue_name)
            and query.name in (None, report.job_name)
            and (
                not by_labels
                or all(a in (None, b) for a, b in zip(labels, job.labels, strict=True))
            )
            and (not prefix or (report.job_owner or "").casefold().startswith(prefix))
            and (not words or _has_words(job, words))
        )

    return matches


class JobCounts(NamedTuple):
    everybody: JobTotals
    by_owner: dict[str | None, OwnerTotals]

    def totals(self, owner: str | None) -> JobTotals:
        if owner is None:
            return self.everybody
        own = self.by_owner.get(owner)
        return _totals([own] if own else [], self.everybody.time)


def count_jobs(cluster: Cluster, visible: VisibilityFilter, now: float) -> Work[JobCounts]:
    counts: defaultdict[str | None, Counter[JobState]] = defaultdict(Counter)
    slots: defaultdict[str | None, list[int | None]] = defaultdict(list)
    leader = visible.leader
    for job in list(cluster.jobs.values()):
        report = job.report
        if report and job.state and job.ended_at is None and (not leader or visible.sees(job)):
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
