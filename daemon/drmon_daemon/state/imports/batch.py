"""Applies one batch of past jobs.

A job that is new, or only in the store, changes in silence: it has no event and moves no counter.
A job in memory has a retained topic and perhaps a waiting subscriber, so it is announced as usual.
"""

import math
from itertools import chain

from drmon_daemon.state.imports import identity
from drmon_daemon.state.imports.arrays import PastArrays
from drmon_daemon.state.imports.identity import LONGEST_REQUEUE, MAX_ATTEMPTS, Run
from drmon_daemon.state.imports.known import Known, Outcome, task_of
from drmon_daemon.state.imports.merging import adds_to, merge
from drmon_daemon.state.jobs import lifecycle, placement
from drmon_daemon.state.jobs.attempts import note_ratings
from drmon_daemon.state.jobs.events import changing
from drmon_daemon.state.model import TIME_TOLERANCE, Counted, Job
from drmon_schemas.enums import TERMINATED
from drmon_schemas.history import PastJob
from drmon_schemas.jobs import LOCAL_PREFIX, StateChange
from drmon_schemas.reports import Accounting, JobGone, TasksCancelled

#: Importing an old job again renews its retention, unless it was imported within these seconds.
RENEW_AFTER = 3600.0


class InvalidJobError(ValueError):
    pass


class Import:
    """Its changes must be committed before the fold or another batch goes on."""

    def __init__(self, known: Known) -> None:
        self._known, self._arrays = known, PastArrays(known)

    def add(self, past: PastJob) -> Outcome:
        """Raises InvalidJobError."""
        runs, cancelled = _sorted_out(past)
        outcomes = []
        for start in range(0, len(runs), MAX_ATTEMPTS):
            own = runs[start : start + MAX_ATTEMPTS]
            outcomes += [
                self._add_runs(past.job_id, *each) for each in self._by_job(past.job_id, own)
            ]
        outcomes += map(self._arrays.cancel, cancelled)
        return min(outcomes, key=lambda outcome: outcome.value, default=Outcome.KNOWN)

    def _by_job(self, job_id: str, runs: list[Run]) -> list[tuple[Job | None, list[Run]]]:
        known, report = self._known, runs[-1][-1].job
        if not (same_id := known.with_id(job_id, task_of(report))):
            return [(None, runs)]
        span = identity.span_of_runs(runs)
        same_id = [job for job in same_id if not job.array and identity.may_have_run(job, runs)]
        near = [
            job
            for job in same_id
            if span is None or identity.overlap(known.span(job), span) >= -TIME_TOLERANCE
        ]
        if len(same_id) == 1 and (shift := identity.zone_shift(same_id[0], runs)):
            raise InvalidJobError(
                f"job {job_id} is known with times {abs(shift) / 3600:g} h "
                f"{'earlier' if shift > 0 else 'later'}; one of the two has the wrong time zone"
            )
        return identity.assign(near, runs)

    def _add_runs(self, job_id: str, job: Job | None, runs: list[Run]) -> Outcome:
        known = self._known
        if job and len(job.attempts) >= MAX_ATTEMPTS:
            own = [run for run in runs if _is_in(job, run)]
            if (others := [run for run in runs if not _is_in(job, run)]) and job.ended_at:
                self._add_runs(job_id, job, own)
                return self._add_runs(job_id, None, others)
        if job is None:
            if (report := next(filter(None, [run[-1].job for run in runs]), None)) is None:
                raise InvalidJobError(f"job {job_id} is not known, and has no record of its end")
            began = min(span[0], known.now) if (span := identity.span_of_runs(runs)) else known.now
            job = Job(known.new_number(), job_id, began, first_seen=int(began))
            known.add(job, task_of(report))
            self._change_quietly(job, list(chain(*runs)))
            return Outcome.ADDED
        runs = [run for run in runs if not (identity.is_final(run) and self._is_followed(job))]
        if not (new := [record for record in chain(*runs) if adds_to(job, record)]):
            self._renew(job)
            return Outcome.KNOWN
        if not known.in_memory(job):
            self._change_quietly(job, new)
        elif job.imported:
            with known.cluster.jobs.updating(job, known.now):
                self._change_quietly(job, new)
        else:
            self._change_in_memory(job, new)
        return Outcome.COMPLETED

    def _is_followed(self, job: Job) -> bool:
        """Whether a running agent will report the job's end, with more that it has observed."""
        if not (job.polled and job.agent) or job.ended_at or job.gone_at:
            return False
        scheduler = self._known.cluster.schedulers.get(job.agent.name)
        return bool(scheduler and scheduler.listed and not scheduler.stale)

    def _renew(self, job: Job) -> None:
        if job.imported and job.kept_from and job.kept_from < self._known.now - RENEW_AFTER:
            self._save(job, job.ended_at or 0.0)

    def _change_in_memory(self, job: Job, records: list[Accounting | JobGone]) -> None:
        known = self._known
        cluster, end, unnamed = known.cluster, job.end, job.agent is None
        before = cluster.totals(job).cpu_time or 0.0
        with changing(cluster, job, known.now):
            merge(cluster, known.sender, job, records, known.now)
            if unnamed and job.end is None:
                # No agent follows the job. If it still runs, a poll opens it again.
                job.gone_at = known.now
                lifecycle.end_vanished(job, known.now)
        last = max(record.finish_time or 0 for record in records)
        if job.end == end and last < (cluster.began or math.inf):
            # Attempts from before drmon began to watch are history, which the counters leave out.
            job.charged += (cluster.totals(job).cpu_time or 0.0) - before
            job.counted |= Counted.WAIT.value if job.attempts else 0

    def _change_quietly(self, job: Job, records: list[Accounting | JobGone]) -> None:
        known = self._known
        cluster, now, state, unnamed = known.cluster, known.now, job.state, job.agent is None
        last = min(now, max([record.finish_time or 0 for record in records]) or job.update_time)
        merge(cluster, known.sender, job, records, last)
        if job.end is None or (job.end.state not in TERMINATED and not job.end.finish_time):
            job.gone_at = job.gone_at or min(now, last + LONGEST_REQUEUE)
            lifecycle.end_vanished(job, last)
        assert job.end
        if unnamed and job.state:
            placement.note_naming(cluster, job, now)
        if job.unplaced:
            placement.review(cluster, job)
        note_ratings(cluster, job)
        job.state, job.update_time = job.end.state, max(job.update_time, last)
        if job.state_changes and state is not job.state:
            job.state_changes += (StateChange(now, job.state, job.end.sub_state),)
        if not job.state_changes:
            # If a poll shows that the job runs on, its earlier attempts must move no counter.
            ends = [attempt.end for attempt in job.attempts if attempt.end and attempt.end.end]
            job.charged = sum([e.cpu_time or 0.0 for e in ends if e.end and not e.end.final], 0.0)
        self._save(job, job.ended_at or last)

    def _save(self, job: Job, closed: float) -> None:
        self._known.save_quietly(job, closed)
        if job.report and job.report.array_job_id:
            self._arrays.join(job, job.report)


def _is_in(job: Job, run: Run) -> bool:
    return isinstance(end := run[-1], Accounting) and bool(identity.same_attempt(job, end))


def _sorted_out(past: PastJob) -> tuple[list[Run], list[TasksCancelled | JobGone]]:
    """The job's own runs, and the records of an array's cancelled tasks."""
    if past.job_id.startswith(LOCAL_PREFIX):
        raise InvalidJobError(f"{past.job_id} is not the id of a batch job")
    runs: list[Run] = [[]]
    cancelled: list[TasksCancelled | JobGone] = []
    for record in past.records:
        _check(past.job_id, record)
        if isinstance(record, Accounting):
            runs[-1].append(record)
            if record.end:
                runs.append([])
        elif isinstance(record, TasksCancelled) or (record.job and record.job.array_remainder):
            cancelled.append(record)
        elif record.job:
            runs[-1].append(record)
            runs.append([])
    return [run for run in runs if run], cancelled


def _check(job_id: str, record: Accounting | JobGone | TasksCancelled) -> None:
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
