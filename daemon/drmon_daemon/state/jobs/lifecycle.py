"""Applies an agent's reports on a job: polls, departures and accounting records."""

from msgspec.structs import replace

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.jobs import arrays
from drmon_daemon.state.jobs.attempts import closed_by, note_absence, note_end, note_poll
from drmon_daemon.state.jobs.events import changing, update_array
from drmon_daemon.state.jobs.templates import note_template
from drmon_daemon.state.model import Attempt, Job, JobEnd
from drmon_daemon.state.suspicion.outcomes import note_outcome
from drmon_schemas.enums import TERMINATED, JobState, SubState
from drmon_schemas.reports import Accounting, JobGone, JobReport, TasksCancelled
from drmon_schemas.topics import Kind, Sender

_MEASURED = (
    *("task_records", "misses", "idle_machines", "memory_by_host", "peak_memory", "series"),
    *("unplaced", "cpu_floor", "charged", "account", "parts"),
)


def job_changed(
    cluster: Cluster, sender: Sender, report: JobReport, now: float, polled: float | None = None
) -> None:
    report = _as_allowed(sender, report)
    job = _job_named(cluster, report.job_id, report, now)
    first_sight = job.agent is None
    with changing(cluster, job, now):
        if job.emptied or job.state not in TERMINATED:
            job.gone_at = job.ended_at = job.end = None
        if first_sight:
            _join_array(cluster, job, report)
        note_poll(job, report, now, polled)
        known = job.report
        if known and report.current is None:
            report = _filled(report, known)
        note_template(job, known.current if known and job.polled else None, report, now)
        _set_report(job, sender, report)
        job.polled, job.hidden = True, False
        _note_lost_records(cluster, sender.name, job)
        if job.report and job.report.array_remainder and job.gone_at is None:
            arrays.note_waiting(cluster, job, now)


def job_gone(cluster: Cluster, sender: Sender, record: JobGone, now: float) -> None:
    if record.cause and record.job and record.job.array_job_id is None:
        # See `lost_remainder`: an import may have brought the array first.
        array = arrays.record_for(cluster.jobs.with_id(record.job_id), record.job)
        if array and array.imported and array.submission_time == record.job.submission_time:
            record = replace(record, job=arrays.as_remainder(record.job))
    job = _job_named(cluster, record.job_id, record.job, now) if record.job else None
    job = job or _listed(cluster, record.job_id)
    if job is None or (not record.cause if job.emptied else job.state in TERMINATED):
        if job and job.imported and record.cause:
            # The end is known already, but has not been announced.
            with changing(cluster, job, now):
                pass
        if job and job.end and record.cancelled_by and job.end.sub_state == record.cause:
            with changing(cluster, job, now):
                job.end.cancelled_by = job.end.cancelled_by or record.cancelled_by
        return
    with changing(cluster, job, now):
        fill_from_record(cluster, job, sender, record.job, now)
        note_absence(job, record.time)
        job.gone_at, job.hidden = job.gone_at or now, False
        if record.cause:
            job.end, job.ended_at = end_of_wait(record), now
            if job.report and record.job:
                # Tasks may have started between an array's last poll and its deletion.
                count, numbers = record.job.task_count, record.job.waiting_task_ids
                job.report = replace(job.report, task_count=count, waiting_task_ids=numbers)
        elif job.has_tasks:
            job.ended_at = now


def end_of_wait(record: JobGone) -> JobEnd:
    end = JobEnd(JobState.FAILED, record.cause, record.annotation)
    return replace(end, finish_time=record.finish_time, cancelled_by=record.cancelled_by)


def _listed(cluster: Cluster, job_id: str) -> Job | None:
    """The job that a departure is about: the newest unfinished one, or else the newest.

    An older poll, applied after the last task's end, can still show an array's remainder.
    """
    named = [job for job in reversed(cluster.jobs.with_id(job_id)) if job.state]
    return next((job for job in named if job.ended_at is None), named[0] if named else None)


def tasks_cancelled(cluster: Cluster, sender: Sender, record: TasksCancelled, now: float) -> None:
    report = arrays.report_of(record)
    same_id = cluster.jobs.with_id(record.array_job_id)
    if lost := arrays.lost_remainder(same_id, report):
        with changing(cluster, lost, now):
            arrays.adopt(lost)
            assert lost.array
            arrays.mark_cancelled(lost.array, record.task_ids, record.finish_time)
        return
    array = arrays.record_for(same_id, report) or arrays.new_record(cluster, sender, report, now)
    assert array.array
    arrays.mark_cancelled(array.array, record.task_ids, record.finish_time)
    arrays.touch(cluster, array, now)
    update_array(cluster, array, now)


def review_arrays(cluster: Cluster, now: float) -> None:
    """Announce arrays' pending changes, and end the arrays whose grace period has passed."""
    for record in cluster.jobs.open_arrays():
        if record.array and record.array.ended_at is None and cluster.agent_is_silent(record):
            # The tasks' records may be waiting in an outbox, so the grace period starts again.
            record.array.changed_at = now
        if arrays.is_due(cluster, record, now):
            with changing(cluster, record, now):
                pass


def accounting(cluster: Cluster, sender: Sender, record: Accounting, now: float) -> None:
    offset = cluster.clock_offset(record.machine_name)
    assert record.end
    job = _job_named(cluster, record.job_id, record.job, now)
    first_sight = job.agent is None
    with changing(cluster, job, now):
        bare = JobReport(job_id=record.job_id, job_state=JobState.RUNNING)
        fill_from_record(cluster, job, sender, record.job or job.report or bare, now)
        attempt = note_end(job, record, offset, now)
        if first_sight and job.report and not record.end.final:
            # The attempt is over, and only a poll can say what became of the job.
            job.report = replace(job.report, job_state=JobState.QUEUED)
        end_with(job, attempt, now)
    # A backfill may have brought the same record first, and imports count for no host.
    if attempt := attempt or closed_by(job, record):
        note_outcome(cluster, job, attempt, now)


def end_with(job: Job, attempt: Attempt | None, now: float) -> None:
    """End the job, if the attempt that a record has just closed was its last."""
    if attempt and attempt is job.attempts[-1]:
        if attempt.end and attempt.end.end and attempt.end.end.final:
            _end_job(job, _job_end(attempt), now)
        elif job.state is JobState.UNDETERMINED:
            end_vanished(job, now)


def give_up(cluster: Cluster, job: Job, now: float) -> None:
    """End a job that vanished, and whose end record did not come within the grace period."""
    with changing(cluster, job, now):
        end_vanished(job, now)


def end_vanished(job: Job, now: float) -> None:
    _end_job(job, _end_of_vanished(job), now)


def _job_named(cluster: Cluster, job_id: str, report: JobReport | None, now: float) -> Job:
    """The job that a report is about. An id that returns after its job's end is a new job."""
    same_id = cluster.jobs.with_id(job_id)
    if report and report.array_remainder and (record := arrays.record_for(same_id, report)):
        return record
    same_id = [job for job in same_id if not job.emptied]
    for job in same_id:
        ended = job.ended_at is not None and not (report and report.array_remainder)
        if ended and report and not _is_last_task(job, report) and is_same_job(job, report):
            return job
    newest = same_id[-1] if same_id else None
    if newest and report and newest.ended_at is None and _is_last_task(newest, report):
        return _last_task(cluster, newest, now)
    if newest and (report is None or newest.agent is None):
        return newest
    if newest and report and newest.ended_at is None:
        if None in (newest.owner, report.job_owner) or newest.owner == report.job_owner:
            return newest
        # A job never changes its owner, so the old job must have ended unseen.
        give_up(cluster, newest, now)
    return cluster.jobs.create(job_id, now)


def _is_last_task(job: Job, report: JobReport) -> bool:
    """Whether a report is of an array's last task, which runs under the id of the remainder."""
    return bool(job.report and job.report.array_remainder and report.array_task_id is not None)


def _last_task(cluster: Cluster, remainder: Job, now: float) -> Job:
    """Empty the remainder, and move the usage measured under its id to a new job for the task."""
    task = cluster.jobs.create(remainder.job_id, now)
    with changing(cluster, remainder, now):
        for name in _MEASURED:
            blank = getattr(task, name)
            setattr(task, name, getattr(remainder, name))
            setattr(remainder, name, blank)
        remainder.has_tasks = True
        remainder.gone_at, remainder.ended_at = remainder.gone_at or now, now
    if task.unplaced:
        cluster.unplaced_since[task.number] = now
    if remainder.array:
        # The remainder was just announced without this task, so the next announcement is urgent.
        remainder.array.announced_at = 0.0
    return task


def is_same_job(ended: Job, report: JobReport) -> bool:
    """Whether a report is of this ended job. Nodes' times are avoided, as they may be wrong."""
    assert ended.ended_at is not None
    if None not in (ended.owner, report.job_owner) and ended.owner != report.job_owner:
        return False
    if report.dispatch_time is not None:
        if any(attempt.dispatch_time == report.dispatch_time for attempt in ended.attempts):
            return True
        if ended.state in TERMINATED and report.dispatch_time > ended.ended_at:
            return False
    # A sibling's requeue overwrites a task's submission time, even while that task runs.
    placed = report.dispatch_time or report.submission_time
    started = ended.attempts[-1].started if ended.attempts else None
    if report.array_task_id is not None and placed and started and placed <= started:
        return placed <= ended.ended_at
    if report.submission_time is None or ended.latest_submission is None:
        return (report.submission_time or 0) <= ended.ended_at
    # A late record may be of an attempt that no poll showed, and that overwrote the time.
    requeued = ended.state not in TERMINATED and report.submission_time <= (ended.gone_at or 0)
    return report.submission_time <= ended.latest_submission or requeued


def fill_from_record(
    cluster: Cluster, job: Job, sender: Sender, report: JobReport | None, now: float
) -> None:
    """Take from an end record whatever no poll has said of the job."""
    if report is None:
        return
    report = _as_allowed(sender, report)
    if job.agent is None or job.report is None:
        _join_array(cluster, job, report)
        if job.report and job.polled:
            report = _filled(replace(report, current=None), job.report)
        note_template(job, None, report, now)
        _set_report(job, sender, report)
    else:
        known = _filled(job.report, report) if job.report.current is None else job.report
        job.polled = job.polled and job.report.current is not None
        if report.array_task_ids and report.array_job_id == known.array_job_id:
            # Slurm's accounting may be the first to tell an array's size.
            known = replace(known, array_task_ids=report.array_task_ids)
        if report.error_file and not known.error_file:
            known = replace(known, error_file=report.error_file)
        # A job that polls saw only waiting lacks the directives that depend on its placement.
        given = {form.limit for form in known.directives}
        forms = known.directives + [form for form in report.directives if form.limit not in given]
        known = replace(known, submission_time=report.submission_time, directives=forms)
        _set_report(job, sender, known)


def _as_allowed(sender: Sender, report: JobReport) -> JobReport:
    """Strip a local job of any array or reservation, so that a host cannot change a scheduler's."""
    if sender.kind is Kind.SCHEDULER:
        return report
    alone = replace(report, array_job_id=None, array_task_id=None, array_remainder=False)
    return replace(alone, reservation_id=None)


def _set_report(job: Job, sender: Sender, report: JobReport) -> None:
    job.report, job.agent = replace(report, submitted=None), sender
    if (time := report.submission_time) is not None:
        job.submission_time = min(time, job.submission_time or time)
        job.latest_submission = max(time, job.latest_submission or time)


def _filled(report: JobReport, other: JobReport) -> JobReport:
    names = ("job_name", "job_owner", "submission_machine", "reservation_id", "current", "context")
    return replace(report, **{n: getattr(other, n) for n in names if getattr(report, n) is None})


def _join_array(cluster: Cluster, job: Job, report: JobReport) -> None:
    """Copy a starting task's history from the remainder that it waited in."""
    if report.array_remainder or not report.array_job_id:
        return
    remainder = arrays.record_for(cluster.jobs.with_id(report.array_job_id), report)
    if remainder and remainder.polled:
        job.report, job.polled = remainder.report, remainder.polled
        job.submission_time, job.alterations = remainder.submission_time, remainder.alterations
        job.submitted, job.original = remainder.submitted, remainder.original


def _end_job(job: Job, job_end: JobEnd, now: float) -> None:
    if job.end is None or job.end.state is not job_end.state:
        job.ended_at = now
    job.end = job_end
    job.memory_by_host.clear()


def _job_end(attempt: Attempt) -> JobEnd:
    assert attempt.end and attempt.end.end
    end = attempt.end.end
    cause, finish = end.cause, attempt.finished
    if cause is None and end.terminating_signal:
        cause = SubState.SIGNALLED
    elif cause is None and end.exit_status is None:
        why = end.annotation or "its end record gives no exit status"
        return JobEnd(JobState.UNDETERMINED, SubState.NO_END_RECORD, why, finish_time=finish)
    elif cause is None and end.exit_status:
        cause = SubState.NONZERO_EXIT
    state = JobState.FAILED if cause else JobState.DONE
    how = end.annotation, end.exit_status, end.terminating_signal
    return JobEnd(state, cause, *how, finish, end.cancelled_by)


def _end_of_vanished(job: Job) -> JobEnd:
    last = job.attempts[-1] if job.attempts else None
    if last and last.end and last.cause != SubState.RESCHEDULED:
        return _job_end(last)
    when = "" if job.current_attempt or job.task_records else " while it waited"
    annotation = f"it vanished{when}, with no record of how it ended"
    return JobEnd(JobState.UNDETERMINED, SubState.NO_END_RECORD, annotation)


def _note_lost_records(cluster: Cluster, listed_by: str, job: Job) -> None:
    """Mark the latest attempt if it began while a store that is now lost took the records."""
    scheduler = cluster.schedulers.get(listed_by)
    if scheduler and scheduler.missed_until and job.attempts and job.is_scheduled:
        attempt = job.attempts[-1]
        if attempt.dispatch_time is not None and attempt.dispatch_time < scheduler.missed_until:
            attempt.records_lost = True
