"""Keeps arrays' own records in step with their past tasks."""

import contextlib

from drmon_daemon.state.array_model import UNREPORTED
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.imports.identity import LONGEST_REQUEUE, may_own, overlap
from drmon_daemon.state.imports.known import Known, Outcome
from drmon_daemon.state.jobs import arrays
from drmon_daemon.state.jobs.events import changing, update_array
from drmon_daemon.state.model import Job
from drmon_daemon.state.views.array import array_state
from drmon_schemas.enums import JobState
from drmon_schemas.history import Span
from drmon_schemas.reports import JobGone, JobReport, TasksCancelled

#: Requeues move tasks' submission times, so this far apart they may still be of one array.
LONGEST_ARRAY = 30 * 86400.0


class PastArrays:
    def __init__(self, known: Known) -> None:
        self._known = known
        #: Holds the records that are not in memory, where nothing is announced.
        self._scratch = Cluster(known.cluster.store_id)

    def join(self, task: Job, report: JobReport) -> None:
        known = self._known
        record = self._record_for(report, known.span(task), task.in_array)
        task.in_array = record.number
        # A task that was requeued after its end has a second job, which decides its mark.
        same = (job for job in known.with_id(task.job_id) if job.in_array == task.in_array)
        if any(job.order > task.order for job in same):
            return
        if known.in_memory(record):
            update_array(known.cluster, arrays.note_task(known.cluster, task, known.now), known.now)
            return
        arrays.note_task(self._scratch, task, known.now)
        if record.state is JobState.UNDETERMINED:
            # A remainder that vanished was not lost: its tasks started.
            record.end, record.has_tasks = None, True
        self._close(record)

    def cancel(self, given: TasksCancelled | JobGone) -> Outcome:
        known = self._known
        if isinstance(given, TasksCancelled):
            report, numbers = arrays.report_of(given), given.task_ids
        else:
            assert given.job
            report, numbers = given.job, given.job.waiting_task_ids or ""
        finish = given.finish_time or report.submission_time or known.now
        last_number = known.cluster.jobs.last_number
        if lost := arrays.lost_remainder(known.with_id(report.job_id), report):
            self._adopt(lost, numbers, given.finish_time)
            return Outcome.COMPLETED
        record = self._record_for(report, (report.submission_time or finish, finish), None)
        array, before, is_new = record.array, arrays.dropped(record), record.number > last_number
        assert array
        # While some tasks wait, their agent reports on all those that it knows of.
        waits = record.gone_at is None
        if not (numbers or waits) and isinstance(given, JobGone):
            array.unnumbered_dropped = max(array.unnumbered_dropped, report.task_count)
        arrays.mark_cancelled(array, numbers, given.finish_time, only_unknown=waits)
        array.counted += (more := arrays.dropped(record) - before)
        if not (more or is_new):
            return Outcome.KNOWN
        if known.in_memory(record):
            arrays.touch(known.cluster, record, known.now)
        else:
            self._close(record)
        return Outcome.ADDED if is_new else Outcome.COMPLETED

    def _adopt(self, job: Job, numbers: str, finish: float | None) -> None:
        known = self._known
        announced = known.in_memory(job) and not job.imported
        with changing(known.cluster, job, known.now) if announced else contextlib.nullcontext():
            arrays.adopt(job)
            assert job.array
            arrays.mark_cancelled(job.array, numbers, finish)
            job.array.counted = max(job.array.counted, arrays.dropped(job))
        if not announced:
            self._close(job)

    def _record_for(self, report: JobReport, span: Span, number: int | None) -> Job:
        known, scratch = self._known, self._scratch
        assert report.array_job_id
        records = [job for job in known.with_id(report.array_job_id) if job.array]
        records.sort(key=lambda job: (job.number != number, -overlap(known.span(job), span)))
        for record in records:
            if record.number == number or self._may_hold(record, report, span):
                if not (known.in_memory(record) or record.number in scratch.jobs):
                    scratch.jobs.add(record, known.now)
                home = known.cluster if known.in_memory(record) else scratch
                with home.jobs.updating(record, known.now):
                    arrays.fill_in(record, report)
                return record
        scratch.jobs.last_number = known.new_number() - 1
        record = arrays.new_record(scratch, known.sender, report, min(span[0], known.now))
        record.first_seen = int(record.update_time)
        known.add(record)
        return record

    def _may_hold(self, record: Job, report: JobReport, span: Span) -> bool:
        assert record.array
        task, apart = report.array_task_id, -overlap(self._known.span(record), span)
        lacks_it = task is not None and record.array.tasks.mark_of(task) in (None, UNREPORTED)
        near = apart <= (LONGEST_ARRAY if lacks_it and not record.array.whole else LONGEST_REQUEUE)
        return near and may_own(record, report.job_owner)

    def _close(self, record: Job) -> None:
        array, now = record.array, self._known.now
        assert array
        closed = max(array.ended_at or 0, min(now, array.finish_time or record.update_time))
        array.ended_at = array.changed_at = closed
        array.announced_revision = array.revision
        if record.emptied:
            record.state = array_state(record)
        self._known.save_quietly(record, closed)
