"""Keeps an array's own record in step with its tasks.

That record is also the array's remainder: the job that stands for its waiting tasks.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from drmon_daemon.state.array_model import (
    DROPPED,
    ERROR,
    LOST,
    NEVER_RAN,
    UNFINISHED,
    UNREPORTED,
    WITHDRAWN,
    Array,
)
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.figures.survived import survived_failure
from drmon_daemon.state.model import TIME_TOLERANCE, Counted, Job
from drmon_daemon.state.task_map import TaskMap
from drmon_daemon.state.views.array import unreported_tasks
from drmon_schemas.enums import JobState, SubState
from drmon_schemas.jobs import JobTemplate
from drmon_schemas.reports import JobReport, TasksCancelled
from drmon_schemas.task_ids import task_ranges
from drmon_schemas.topics import Sender

#: Changes to tasks republish their array at most this often. Its end is published at once.
ANNOUNCE_EVERY = 10.0


def record_for(same_id: Sequence[Job], report: JobReport) -> Job | None:
    """The record of the array that a report belongs to, among the jobs with the array's id."""
    records = (job for job in reversed(same_id) if job.array and not _is_another(job, report))
    return next((job for job in records if not _predates(job, report)), None)


def _is_another(record: Job, report: JobReport) -> bool:
    """Whether the report is of a later array that has been given the same id."""
    array = record.array
    assert array
    if None not in (record.owner, report.job_owner) and record.owner != report.job_owner:
        return True
    # A requeue gives a task a new submission time, even after its array's end.
    if report.restarted or report.drms_specific.get("restarts"):
        return False
    latest = max(array.latest_submission, array.finish_time or 0) or array.changed_at
    if (report.submission_time or 0) <= latest:
        return False
    if array.ended_at is not None:
        return True
    number = report.array_task_id
    awaited = number is not None and array.tasks.mark_of(number) == UNREPORTED
    return has_no_active_tasks(record) and not awaited


def _predates(record: Job, report: JobReport) -> bool:
    """Whether the report is of a task that ran before this array was submitted."""
    assert record.array
    placed, first = report.dispatch_time, record.submission_time
    if placed is None or first is None or placed >= first - TIME_TOLERANCE:
        return False
    # A requeue overwrites an array's submission time, but no id is reused while its array lives.
    return record.array.reused


def lost_remainder(same_id: Sequence[Job], report: JobReport) -> Job | None:
    """A plain job that is really this array's cancelled remainder.

    Slurm lists an array that was cancelled before any task started like any other cancelled job.
    """
    for job in same_id:
        plain = job.report and job.report.array_job_id is None and not job.has_started
        same = job.submission_time == report.submission_time and job.owner == report.job_owner
        if plain and same and job.end and job.state is JobState.FAILED:
            return job
    return None


def as_remainder(report: JobReport) -> JobReport:
    return replace(report, array_job_id=report.job_id, array_remainder=True, task_count=0)


def adopt(job: Job) -> None:
    """Make a `lost_remainder` its array's record. Its end stands for one of the tasks' ends."""
    assert job.report
    job.report = as_remainder(job.report)
    job.array = Array(counted=int(bool(job.counted & Counted.END)))


def new_record(cluster: Cluster, sender: Sender | None, report: JobReport, now: float) -> Job:
    """Create the record of an array that is first reported with no remainder. It starts emptied."""
    assert report.array_job_id
    record = cluster.jobs.create(report.array_job_id, now)
    with cluster.jobs.updating(record, now):
        record.report = JobReport(
            job_id=record.job_id,
            job_name=report.job_name,
            job_owner=report.job_owner,
            job_state=JobState.QUEUED,
            queue_name=report.queue_name,
            submission_machine=report.submission_machine,
            submission_time=report.submission_time,
            array_job_id=record.job_id,
            array_remainder=True,
            task_count=0,
            current=_charged_to(report.current),
        )
        record.submission_time = record.latest_submission = report.submission_time
        record.agent, record.has_tasks = sender, True
        record.gone_at = record.ended_at = now
        _array_of(cluster, record, 0.0).latest_submission = report.submission_time or 0.0
    return record


def _charged_to(task: JobTemplate | None) -> JobTemplate | None:
    """An array's account and project decide which leaders see it, and where its ends count."""
    if task is None:
        return None
    qos = {"qos": task.drms_specific["qos"]} if "qos" in task.drms_specific else {}
    if task.accounting_id or task.project or qos:
        return JobTemplate(
            accounting_id=task.accounting_id, project=task.project, drms_specific=qos
        )
    return None


def _array_of(cluster: Cluster, record: Job, now: float) -> Array:
    if record.array is None:
        reused = any(job.array for job in cluster.jobs.with_id(record.job_id))
        record.array = Array(changed_at=now, reused=reused)
    return record.array


def note_waiting(cluster: Cluster, record: Job, now: float) -> None:
    """Update the array's tasks and size from a poll of its remainder."""
    report, array = record.report, _array_of(cluster, record, now)
    assert report
    numbers = _waiting(report)
    if not (numbers and array.tasks.set(numbers, UNREPORTED, [None])):
        reported = array.numbered - array.tasks.count([UNREPORTED])
        array.least_size = max(array.least_size, array.departed + report.task_count)
        array.listed_size, array.departed = reported + report.task_count, reported


def _waiting(report: JobReport) -> list[range]:
    numbers = _numbers(report.waiting_task_ids)
    return numbers if sum(map(len, numbers)) == report.task_count else []


def note_remainder(cluster: Cluster, record: Job, now: float) -> None:
    """Update the array after any change to its remainder."""
    report = record.report
    assert report
    array = _array_of(cluster, record, now)
    _note_facts(array, report)
    if record.gone_at is not None:
        array.listed_size = 0
    if record.end and record.end.state is JobState.FAILED and not array.cancelled:
        _note_cancelled_remainder(record, _waiting(report))
    if (record.gone_at or 0) > array.changed_at:
        array.changed_at = now
    array.ended_at = (array.ended_at or now) if has_ended(cluster, record, now) else None
    array.announced_at, array.announced_revision = now, array.revision


def _note_cancelled_remainder(record: Job, numbers: list[range]) -> None:
    array = record.array
    assert array and record.report and record.end
    array.cancelled = True
    if not (numbers and array.tasks.set(numbers, DROPPED, [None, UNREPORTED])):
        array.unnumbered_dropped = record.report.task_count
    _note_finish(array, record.end.finish_time)
    # Other records may report the same tasks, so accounts.py counts them through the array.
    if record.counted & Counted.END:
        array.counted += record.report.task_count
    record.counted |= Counted.END.value


def note_task(cluster: Cluster, task: Job, now: float) -> Job | None:
    """Update the array after any change to a task. Return the array's record if that changed."""
    report = task.report
    assert report and report.array_job_id
    joins = task.in_array is None
    if task.in_array is None:
        same_id = cluster.jobs.with_id(report.array_job_id)
        record = record_for(same_id, report)
        if record is None and any(job.array and _predates(job, report) for job in same_id):
            return None
        task.in_array = (record or new_record(cluster, task.agent, report, now)).number
    record = cluster.jobs.get(task.in_array)
    if record is None or record.array is None:
        return None
    array, mark = record.array, _mark(task)
    changed = _note_facts(array, report) or joins
    if joins and record.emptied:
        if record.state and record.owner is None and report.job_owner:
            cluster.changes.abandoned_topics.append((None, record.job_id))
        fill_in(record, report)
    if report.array_task_ids is not None:
        # The array now has the task ids, which can be long, so the task need not keep them.
        task.report = replace(report, array_task_ids=None)
    if (number := report.array_task_id) is not None:
        old = array.tasks.mark_of(number)
        # A task that is requeued after its end gets a second job, which then sets its mark.
        superseded = any(
            other.order > task.order
            and other.in_array == task.in_array
            and other.report
            and other.report.array_task_id == number
            for other in cluster.jobs.with_id(task.job_id)
        )
        if not superseded and _note_survived(array, number, task):
            cluster.changes.jobs[record.number] = record
        if old != mark and not superseded:
            changed = array.tasks.set([range(number, number + 1)], mark)
            array.departed += old in (None, UNREPORTED) and task.polled and task.ended_at is None
            if mark == NEVER_RAN and array.counted > dropped(record):
                # The array has already counted this task as failed.
                array.counted -= 1
                task.counted |= Counted.END.value
    if task.attempts and (start := task.attempts[0].started or task.attempts[0].dispatch_time):
        array.start_time = min(start, array.start_time or start)
    _note_finish(array, task.end.finish_time if task.end else None)
    if not changed:
        return None
    # The poll that takes a task out of the remainder changes the remainder too, and announces both.
    with_remainder = joins and mark in UNFINISHED and record.gone_at is None
    touch(cluster, record, now, announce=not with_remainder)
    return record


def fill_in(record: Job, report: JobReport) -> None:
    """Fill in the name and owner of a record that was made from a list of cancelled tasks."""
    own = record.report
    assert own
    names = ("job_name", "job_owner", "queue_name", "submission_machine")
    if lacking := {n: getattr(report, n) for n in names if not getattr(own, n)}:
        own = replace(own, **lacking)
    record.report = own if own.current else replace(own, current=_charged_to(report.current))


def report_of(record: TasksCancelled) -> JobReport:
    return JobReport(
        job_id=record.array_job_id,
        job_owner=record.job_owner,
        job_state=JobState.QUEUED,
        submission_time=record.submission_time,
        array_job_id=record.array_job_id,
    )


def mark_cancelled(
    array: Array, task_ids: str, finish_time: float | None, *, only_unknown: bool = False
) -> None:
    array.tasks.set(_numbers(task_ids), DROPPED, [None] if only_unknown else [None, UNREPORTED])
    _note_finish(array, finish_time)


def _mark(task: Job) -> str:
    assert task.report and task.state
    if task.end is None:
        return ERROR if task.report.job_sub_state == SubState.ERROR else task.state
    if task.state is JobState.UNDETERMINED:
        return LOST
    # A task that was requeued after its end has run, though as an earlier job.
    ran = task.attempts or task.task_records or task.report.drms_specific.get("restarts")
    return task.state if ran else NEVER_RAN


def _note_survived(array: Array, number: int, task: Job) -> bool:
    """Return True if the task's mark in `survived` has changed. No event shows that."""
    failure = survived_failure(task) if task.state is JobState.DONE else None
    old = array.survived.mark_of(number) if array.survived else None
    if (failure or WITHDRAWN) == (old or WITHDRAWN):
        return False
    array.survived = array.survived or TaskMap()
    return array.survived.set([range(number, number + 1)], failure or WITHDRAWN)


def _note_facts(array: Array, report: JobReport) -> bool:
    """Note a report's submission time and declared tasks. Return True if the declaration is new."""
    array.latest_submission = max(array.latest_submission, report.submission_time or 0)
    if report.array_task_ids in (None, array.declared):
        return False
    numbers = _numbers(report.array_task_ids)
    array.declared = report.array_task_ids
    if array.tasks.set(numbers, UNREPORTED, [None]):
        array.declared_size = max(array.declared_size, sum(map(len, numbers)))
    array.revision += 1
    return True


def _note_finish(array: Array, time: float | None) -> None:
    if time is not None:
        array.finish_time = max(time, array.finish_time or time)


def _numbers(text: str | None) -> list[range]:
    try:
        return task_ranges(text or "")
    except ValueError:
        return []


def touch(cluster: Cluster, record: Job, now: float, *, announce: bool = True) -> None:
    assert record.array
    record.array.revision += announce
    record.array.changed_at = now
    cluster.changes.jobs[record.number] = record
    cluster.jobs.reopen_array(record)


def has_no_active_tasks(record: Job) -> bool:
    """Whether none of the array's tasks is known to be waiting or running."""
    assert record.array
    return record.ended_at is not None and not record.array.tasks.count(UNFINISHED)


def has_ended(cluster: Cluster, record: Job, now: float) -> bool:
    """Whether the array has ended.

    Unless every task is accounted for, this waits out the grace period: a task may have run between
    two polls, and be reported late.
    """
    array = record.array
    assert array
    if not has_no_active_tasks(record):
        return False
    if array.ended_at is not None or (array.whole and not unreported_tasks(record).awaited):
        return True
    return now - array.changed_at >= cluster.end_grace and not cluster.agent_is_silent(record)


def is_due(cluster: Cluster, record: Job, now: float) -> bool:
    """Whether the array should be announced now."""
    array = record.array
    assert array
    if has_ended(cluster, record, now) != (array.ended_at is not None):
        return True
    fresh = array.revision != array.announced_revision
    return fresh and abs(now - array.announced_at) >= ANNOUNCE_EVERY


def dropped(record: Job) -> int:
    assert record.array
    return record.array.tasks.count([DROPPED]) + unreported_tasks(record).dropped
