"""Adds jobs from the scheduler's books, and completes the known jobs that lack some of them.

A job that is new, or only in the store, changes in silence: it has no event and moves no counter.
A job in memory has a retained topic and perhaps a waiting subscriber, so it is announced as usual.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from enum import Enum, auto

from msgspec.structs import replace

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.jobs import arrays, lifecycle, placement
from drmon_daemon.state.jobs.attempts import note_end, note_ratings
from drmon_daemon.state.jobs.events import changing, update_array
from drmon_daemon.state.model import TIME_TOLERANCE, Attempt, Counted, Job, JobEnd
from drmon_daemon.state.usage import task_records
from drmon_daemon.state.views.array import array_state
from drmon_schemas.enums import TERMINATED, JobState
from drmon_schemas.history import PastJob, Span
from drmon_schemas.jobs import LOCAL_PREFIX, StateChange
from drmon_schemas.reports import Accounting, JobGone, JobReport, TasksCancelled
from drmon_schemas.topics import Sender

#: A requeue can give a job a new submission time, up to this long after its attempt's end.
LONGEST_REQUEUE = 3600.0
#: Importing an old job again renews its retention, unless it was imported within these seconds.
RENEW_AFTER = 3600.0

_Record = Accounting | JobGone
#: An array's id and a task's number.
_Task = tuple[str, int]


class Outcome(Enum):
    ADDED = auto()
    COMPLETED = auto()
    KNOWN = auto()


class InvalidJobError(ValueError):
    pass


def keys_in(jobs: Iterable[PastJob]) -> tuple[set[str], set[_Task]]:
    """The ids and the arrays' tasks whose stored jobs `Import` needs for these."""
    ids, tasks = set(), set()
    for past in jobs:
        ids.add(past.job_id)
        if (report := _report_in(past.records)) and report.array_job_id:
            ids.add(report.array_job_id)
            tasks.add(_task_of(report))
    return ids, {task for task in tasks if task}


def _report_in(records: Iterable[_Record | TasksCancelled]) -> JobReport | None:
    return next(filter(None, [getattr(record, "job", None) for record in records]), None)


def _task_of(report: JobReport | None) -> _Task | None:
    if report and report.array_job_id and report.array_task_id is not None:
        return report.array_job_id, report.array_task_id
    return None


class Import:
    """One batch. Its changes must be committed before the fold or another batch goes on."""

    def __init__(
        self, cluster: Cluster, sender: Sender, stored: Iterable[Job], now: float, horizon: float
    ) -> None:
        """Retention has reached `horizon`, so a job that ended earlier is kept from now on."""
        self._cluster, self._sender, self._now, self._horizon = cluster, sender, now, horizon
        #: Holds the records of the arrays that are not in memory.
        self._scratch = Cluster(cluster.store_id)
        self._stored: dict[str, list[Job]] = defaultdict(list)
        #: A saved file may not give the id that a task ran under.
        self._tasks: dict[_Task | None, list[Job]] = defaultdict(list)
        for job in stored:
            if task := _task_of(job.report):
                self._tasks[task].append(cluster.jobs.get(job.number) or job)
            if job.number not in cluster.jobs:
                self._stored[job.job_id].append(job)
                if job.array:
                    self._scratch.jobs.add(job, now)

    def add(self, past: PastJob) -> Outcome:
        """Raises InvalidJobError before any change."""
        if past.job_id.startswith(LOCAL_PREFIX):
            raise InvalidJobError(f"{past.job_id} is not the id of a batch job")
        own: list[_Record] = []
        cancelled: list[TasksCancelled | JobGone] = []
        for record in past.records:
            _check(past.job_id, record)
            if isinstance(record, Accounting):
                own.append(record)
            elif isinstance(record, TasksCancelled) or (record.job and record.job.array_remainder):
                cancelled.append(record)
            elif record.job:
                own.append(record)
        outcomes = [self._add_job(past.job_id, own)] if own else []
        outcomes += map(self._cancel_tasks, cancelled)
        return min(outcomes, key=lambda outcome: outcome.value, default=Outcome.KNOWN)

    def _with_id(self, job_id: str) -> list[Job]:
        return [*self._cluster.jobs.with_id(job_id), *self._stored.get(job_id, ())]

    def _add_job(self, job_id: str, records: list[_Record]) -> Outcome:
        cluster, task = self._cluster, _task_of(_report_in(records))
        same_id = [*self._with_id(job_id), *self._tasks.get(task, ())]
        job = _same_job([j for j in same_id if not j.array], records) if same_id else None
        if job is None:
            if not any(record.job for record in records):
                raise InvalidJobError(f"job {job_id} is not known, and has no record of its end")
            began = min(_span_of(records, self._now)[0], self._now)
            job = Job(cluster.jobs.next_number(), job_id, began, first_seen=int(began))
            cluster.jobs.has_batch_jobs = True
            self._stored[job_id].append(job)
            if task:
                self._tasks[task].append(job)
            self._change_quietly(job, records)
            return Outcome.ADDED
        new = [r for r in records if _adds_to(job, r) and not self._is_on_its_way(job, r)]
        if not new:
            if job.kept_from and job.imported and job.kept_from < self._now - RENEW_AFTER:
                job.kept_from = self._now
                cluster.changes.jobs[job.number] = job
                if job.report and job.report.array_job_id:
                    self._join_array(job, job.report)
            return Outcome.KNOWN
        if job.number in cluster.jobs and not job.imported:
            self._change_in_memory(job, new)
        elif job.number in cluster.jobs:
            with cluster.jobs.updating(job, self._now):
                self._change_quietly(job, new)
        else:
            self._change_quietly(job, new)
        return Outcome.COMPLETED

    def _is_on_its_way(self, job: Job, record: _Record) -> bool:
        """Whether a running agent is about to report this end, with more that it has observed."""
        if job.ended_at is not None or job.gone_at is not None or job.agent is None:
            return False
        scheduler = self._cluster.schedulers.get(job.agent.name)
        if scheduler is None or scheduler.stale or not scheduler.listed:
            return False
        return _is_final(record)

    def _change_in_memory(self, job: Job, records: list[_Record]) -> None:
        cluster, was_over = self._cluster, job.end
        before = cluster.totals(job).cpu_time or 0.0
        with changing(cluster, job, self._now):
            self._merge(job, records, self._now)
        if job.end == was_over:
            # Earlier attempts are history, which the counters leave out.
            job.charged += (cluster.totals(job).cpu_time or 0.0) - before
            job.counted |= Counted.WAIT.value if job.attempts else 0

    def _change_quietly(self, job: Job, records: list[_Record]) -> None:
        cluster, now, state, unnamed = self._cluster, self._now, job.state, job.agent is None
        last = min(now, max([record.finish_time or 0 for record in records]) or job.update_time)
        self._merge(job, records, last)
        if job.end is None or (job.end.state not in TERMINATED and not job.end.finish_time):
            job.gone_at = job.gone_at or min(now, last + LONGEST_REQUEUE)
            lifecycle.end_vanished(job, last)
        assert job.end and job.report
        if unnamed and job.state:
            placement.note_naming(cluster, job, now)
        if job.unplaced:
            placement.review(cluster, job)
        note_ratings(cluster, job)
        job.state, job.update_time = job.end.state, max(job.update_time, last)
        if job.state_changes and state is not job.state:
            job.state_changes += (StateChange(now, job.state, job.end.sub_state),)
        self._save(job, job.ended_at or last)
        if job.report.array_job_id:
            self._join_array(job, job.report)

    def _save(self, job: Job, closed: float) -> None:
        job.imported = True
        job.kept_from = self._now if closed < self._horizon else None
        self._cluster.changes.jobs[job.number] = job

    def _merge(self, job: Job, records: list[_Record], now: float) -> None:
        index = job.series.attempt - 1 if job.series else len(job.attempts)
        charted = job.attempts[index : index + 1]
        for record in records:
            if job.agent and job.report and record.job:
                job.report = _with_labels(job.report, record.job)
            lifecycle.fill_from_record(
                self._cluster, job, job.agent or self._sender, record.job, now
            )
            if isinstance(record, JobGone):
                job.end = JobEnd(JobState.FAILED, record.cause, record.annotation)
                if not record.cause:
                    lifecycle.end_vanished(job, now)
                job.end.finish_time, job.ended_at = record.finish_time, now
                job.gone_at = job.gone_at or now
            elif record.end is None:
                task_records.write_recorded(self._cluster, job, record, 0.0, now)
            else:
                known = _same_attempt(job, record)
                attempt = note_end(job, record, 0.0, now, known)
                if attempt and known is None and len(job.attempts) > 1:
                    _put_in_order(job.attempts, attempt)
                lifecycle.end_with(job, attempt, now)
        if job.series and charted:
            numbers = (n for n, attempt in enumerate(job.attempts, 1) if attempt is charted[0])
            job.series.attempt = next(numbers, job.series.attempt)

    def _join_array(self, task: Job, report: JobReport) -> None:
        record = self._array_of(report, _span(task), task.in_array)
        task.in_array = record.number
        # A task that was requeued after its end has a second job, which decides its mark.
        same = (job for job in self._with_id(task.job_id) if job.in_array == task.in_array)
        if any(job.order > task.order for job in same):
            return
        if record.number in self._cluster.jobs:
            update_array(self._cluster, arrays.note_task(self._cluster, task, self._now), self._now)
        else:
            arrays.note_task(self._scratch, task, self._now)
            self._close_array(record)

    def _cancel_tasks(self, given: TasksCancelled | JobGone) -> Outcome:
        if isinstance(given, TasksCancelled):
            report, numbers = arrays.report_of(given), given.task_ids
        else:
            assert given.job
            report, numbers = given.job, given.job.waiting_task_ids or ""
        finish = given.finish_time or report.submission_time or self._now
        last_number = self._cluster.jobs.last_number
        record = self._array_of(report, (report.submission_time or finish, finish), None)
        assert record.array
        in_memory, before = record.number in self._cluster.jobs, arrays.dropped(record)
        if in_memory and record.gone_at is None:
            return Outcome.KNOWN
        if not numbers and isinstance(given, JobGone):
            record.array.unnumbered_dropped = max(
                record.array.unnumbered_dropped, report.task_count
            )
        arrays.mark_cancelled(record.array, numbers, given.finish_time)
        record.array.counted += (more := arrays.dropped(record) - before)
        if not more and record.number <= last_number:
            return Outcome.KNOWN
        if in_memory:
            arrays.touch(self._cluster, record, self._now)
        else:
            self._close_array(record)
        return Outcome.COMPLETED if record.number <= last_number else Outcome.ADDED

    def _array_of(self, report: JobReport, span: Span, number: int | None) -> Job:
        assert report.array_job_id
        for job in self._with_id(report.array_job_id):
            same = job.array and _may_own(job, report.job_owner) and _overlap(_span(job), span) >= 0
            if same if number is None else job.number == number:
                home = self._cluster if job.number in self._cluster.jobs else self._scratch
                with home.jobs.updating(job, self._now):
                    arrays.fill_in(job, report)
                return job
        self._scratch.jobs.last_number = self._cluster.jobs.next_number() - 1
        self._cluster.jobs.has_batch_jobs = True
        record = arrays.new_record(self._scratch, self._sender, report, min(span[0], self._now))
        record.first_seen = int(record.update_time)
        self._stored[record.job_id].append(record)
        return record

    def _close_array(self, record: Job) -> None:
        array = record.array
        assert array
        closed = max(array.ended_at or 0, min(self._now, array.finish_time or record.update_time))
        array.ended_at = array.changed_at = closed
        array.announced_revision = array.revision
        if record.emptied:
            record.state = array_state(record)
        self._save(record, closed)


def _check(job_id: str, record: _Record | TasksCancelled) -> None:
    if isinstance(record, TasksCancelled):
        same = record.array_job_id == job_id
    else:
        same = record.job_id == job_id and (record.job is None or record.job.job_id == job_id)
        ends = record.end if isinstance(record, Accounting) else record.cause
        if ends and record.job is None:
            raise InvalidJobError(f"an end of job {job_id} does not describe the job")
        if record.job and record.job.array_remainder:
            same &= isinstance(record, JobGone) and record.job.array_job_id == job_id
        elif record.job and (record.job.array_job_id or "").startswith(LOCAL_PREFIX):
            same = False
        elif record.job and record.job.array_job_id == job_id:
            same &= record.job.array_task_id is not None
    if not same:
        raise InvalidJobError(f"a record of job {job_id} is about another job")


def _is_final(record: _Record) -> bool:
    return isinstance(record, JobGone) or bool(record.end and record.end.final)


def _span_of(records: list[_Record], now: float) -> Span:
    """From the first submission to the last end, or to the latest time of a requeue."""
    times: list[float | None] = []
    for record in records:
        times += record.finish_time, record.job.submission_time if record.job else None
        times.append(record.start_time if isinstance(record, Accounting) else None)
    known = [time for time in times if time is not None] or [now]
    return min(known), max(known) + (0 if _is_final(records[-1]) else LONGEST_REQUEUE)


def _span(job: Job) -> Span:
    times = [job.submission_time, *(a.started or a.dispatched for a in job.attempts)]
    times += (record.began for record in job.task_records.values())
    start = min([time for time in times if time is not None], default=job.update_time)
    if array := job.array:
        if array.ended_at is None:
            return start, math.inf
        end = max(array.finish_time or array.ended_at, array.latest_submission)
        return min(start, array.start_time or start), end + LONGEST_REQUEUE
    if job.end and job.end.finish_time and job.gone_at is None:
        return start, job.end.finish_time
    if job.report is None:
        return start, max([start, *(record.seen for record in job.task_records.values())])
    return start, job.gone_at or job.ended_at or math.inf


def _overlap(one: Span, other: Span) -> float:
    """Negative if the two lie apart."""
    return min(one[1], other[1]) - max(one[0], other[0])


def _may_own(job: Job, owner: str | None) -> bool:
    return owner is None or job.owner in (None, owner)


def _same_job(candidates: list[Job], records: list[_Record]) -> Job | None:
    """Ids are used again, and a job that is requeued after its end counts as a new job."""
    reports = [record.job for record in records if record.job]
    candidates = [job for job in candidates if all(_may_own(job, r.job_owner) for r in reports)]
    ends = [record for record in records if isinstance(record, Accounting) and record.end]
    for job in candidates:
        if any(_same_attempt(job, record) for record in ends):
            return job
    submitted = {report.submission_time for report in reports} - {None}
    for job in candidates:
        if submitted & {job.submission_time, job.latest_submission}:
            return job
    span = _span_of(records, 0.0)
    for job in candidates:
        own = _span(job)
        # A job has only one final end.
        over = job.end is not None and job.end.state in TERMINATED and _is_final(records[-1])
        if over and job.end and job.end.finish_time and job.attempts and job.attempts[-1].end:
            last = job.attempts[-1].end.end
            if last and last.final and abs(job.end.finish_time - span[1]) > TIME_TOLERANCE:
                continue
        if _overlap(own, span) >= 0:
            return job
    return None


def _same_attempt(job: Job, record: Accounting) -> Attempt | None:
    """The known attempt that began when the record's did."""
    began = {record.dispatch_time, record.start_time} - {None}
    for attempt in reversed(job.attempts):
        if end := attempt.end:
            if began & {end.start_time, end.dispatch_time, attempt.dispatch_time}:
                return attempt
            # Neither ever started.
            undated = not began and end.start_time is None and end.finish_time == record.finish_time
            if undated and end.end == record.end and end.machine_name == record.machine_name:
                return attempt
        elif record.dispatch_time and began & {attempt.dispatch_time, attempt.start_time}:
            return attempt
    return None


def _adds_to(job: Job, record: _Record) -> bool:
    """Whether the record has anything that the job lacks. Known figures are never overruled."""
    if job.report is None or job.agent is None:
        return True
    if isinstance(record, JobGone):
        return job.state not in TERMINATED and bool(record.cause)
    if record.job and _with_labels(job.report, record.job) is not job.report:
        return True
    if record.end is None:
        return not task_records.has_recorded(job, record)
    assert record.job
    attempt = _same_attempt(job, record)
    if attempt is None or attempt.end is None or attempt.end.end is None:
        return True
    pairs = (
        (attempt.end.end.final or None, record.end.final or None),
        (attempt.end.finish_time, record.finish_time),
        (attempt.end.cpu_time, record.cpu_time),
        (attempt.billing, record.job.billing),
        (attempt.planned_memory, record.job.planned_memory or None),
        (attempt.gpus or None, (record.job.allocated_gpus and attempt.gpus is not None) or None),
        (attempt.machines or None, record.job.allocated_machines or None),
    )
    return any(known is None and given is not None for known, given in pairs)


def _with_labels(known: JobReport, given: JobReport) -> JobReport:
    """The report, with any name, account, project or QOS that only the books have."""
    if known.job_name is None and given.job_name is not None:
        known = replace(known, job_name=given.job_name)
    if not (known.current and given.current):
        return known
    old, new = known.current, given.current
    lacking = {
        name: value
        for name in ("accounting_id", "project")
        if getattr(old, name) is None and (value := getattr(new, name))
    }
    if "qos" in new.drms_specific and "qos" not in old.drms_specific:
        lacking["drms_specific"] = old.drms_specific | {"qos": new.drms_specific["qos"]}
    return replace(known, current=replace(old, **lacking)) if lacking else known


def _put_in_order(attempts: list[Attempt], new: Attempt) -> None:
    """Live records come in order, but an import may bring an earlier attempt after a later one."""
    began = new.started or new.dispatched or new.finished
    for index, other in enumerate(attempts):
        if other is new:
            return
        final = other.end and other.end.end and other.end.end.final
        if (other.started or other.dispatched or 0) > began if began else final:
            attempts[:] = [*attempts[:index], new, *(a for a in attempts[index:] if a is not new)]
            return
