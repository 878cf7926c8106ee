"""Writes samples, ended tasks and accounting records into their jobs' task records."""

from collections.abc import Iterator

from drmon_daemon.state.bounds import known_sum
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.figures import series
from drmon_daemon.state.figures.matching import usage_of
from drmon_daemon.state.jobs import placement
from drmon_daemon.state.jobs.events import changing
from drmon_daemon.state.model import TIME_TOLERANCE, Job, Source, TaskRecord, short_name
from drmon_daemon.state.usage import activity, job_lookup, one_record, signs
from drmon_daemon.state.usage.crowding import note_crowding
from drmon_daemon.state.usage.job_lookup import record_key, start_of
from drmon_daemon.state.usage.part_records import write_parts
from drmon_schemas.base import MAX_COUNT
from drmon_schemas.enums import JobState, Role
from drmon_schemas.jobs import LOCAL_PREFIX, TaskUsage
from drmon_schemas.reports import Accounting, JobReport
from drmon_schemas.resources import SlotInfo
from drmon_schemas.topics import Kind, Sender

#: A local job's record normally comes within this many seconds of its first sample.
LOCAL_PATIENCE = 10.0
MAX_TASK_RECORDS = 250_000
_SOURCES = {Kind.HOST: Source.HOST, Kind.SCHEDULER: Source.SCHEDULER}


def note_sample(
    cluster: Cluster, sender: Sender, tasks: list[TaskUsage], offset: float, now: float
) -> None:
    """Write a sample's tasks. `offset` turns the sender's times into the daemon's."""
    source = _SOURCES[sender.kind]
    running: list[tuple[Job, list[TaskRecord]]] = []
    for job, own in _placed_tasks(cluster, sender, tasks, offset, now):
        if job.ended_at is not None or _is_usage_only(cluster, job, now):
            with changing(cluster, job, now, tasks_only=True):
                _write_sample(cluster, job, source, own, offset, now)
                _derive_report(cluster, job, now)
            continue
        known = len(job.task_records)
        if live := _write_sample(cluster, job, source, own, offset, now):
            running.append((job, live))
        job.update_time = now
        cluster.jobs.mark_unsaved(job)
        # Two cases cannot wait for a checkpoint. After a crash, only a saved record shows that the
        # job's totals await a sample. And a host that returns may count less than the scheduler.
        standing_in = sender.kind is Kind.SCHEDULER and any(
            record.source is Source.HOST for record in job.task_records.values()
        )
        if len(job.task_records) > known or standing_in:
            cluster.changes.jobs[job.number] = job
    if source is Source.HOST:
        note_crowding(cluster, cluster.host(sender.name), running, now)


def note_final_usage(
    cluster: Cluster, sender: Sender, tasks: list[TaskUsage], offset: float, now: float
) -> None:
    """Write ended tasks. A job is changed once for all, since each change visits all its tasks."""
    for job, own in _placed_tasks(cluster, sender, tasks, offset, now):
        with changing(cluster, job, now, tasks_only=True):
            _write(cluster, job, _SOURCES[sender.kind], own, offset, now)
            for task in own:
                job.memory_by_host.pop(task.machine_name, None)
            _derive_report(cluster, job, now)


def note_recorded_usage(
    cluster: Cluster, sender: Sender, lines: list[Accounting], now: float
) -> None:
    """Write the accounting records of tasks or steps, with one change for each job."""
    source = Source.ACCOUNTING
    by_job: dict[int, list[tuple[Accounting, float]]] = {}
    for line in lines:
        usage = _usage_in(line)
        offset = cluster.clock_offset(line.machine_name)
        job = job_lookup.job_using(cluster, source, usage, offset, now)
        job_lookup.note_usage_sender(job, sender)
        by_job.setdefault(job.number, []).append((line, offset))
    for number, own in by_job.items():
        with changing(cluster, job := cluster.jobs[number], now):
            for line, offset in own:
                write_recorded(cluster, job, line, offset, now)
            _derive_report(cluster, job, now)


def write_recorded(cluster: Cluster, job: Job, line: Accounting, offset: float, now: float) -> None:
    usage = _usage_in(line)
    for record in _write(cluster, job, Source.ACCOUNTING, [usage], offset, now):
        record.step = line.step
    if line.step is None:
        job.memory_by_host.pop(usage.machine_name, None)


def has_recorded(job: Job, line: Accounting) -> bool:
    return record_key(Source.ACCOUNTING, _usage_in(line)) in job.task_records


def _usage_in(line: Accounting) -> TaskUsage:
    return usage_of(line, line.machine_name or "unknown")


def _placed_tasks(
    cluster: Cluster, sender: Sender, tasks: list[TaskUsage], offset: float, now: float
) -> Iterator[tuple[Job, list[TaskUsage]]]:
    """Each job with the tasks that count for it. Others go to `Job.unplaced` or `Job.parts`."""
    source = _SOURCES[sender.kind]
    for job, own in job_lookup.group_by_job(cluster, source, tasks, offset, now):
        job_lookup.note_usage_sender(job, sender)
        if parts := [task for task in own if task.part_of]:
            if source is Source.HOST:
                write_parts(cluster, job, parts, offset, now, most=MAX_TASK_RECORDS)
            if not (own := [task for task in own if not task.part_of]):
                continue
        if sender.kind is Kind.SCHEDULER or job.number in cluster.jobs.slots_on(sender.name):
            yield job, own
            continue
        allows, placed = placement.Placement(cluster, job).allows, []
        for task in own:
            key = record_key(source, task)
            if key in job.task_records or allows(sender.name, start_of(task, offset, now)):
                placed.append(task)
                continue
            _write(cluster, job, source, [task], offset, now, placed=False)
            placement.note_unplaced(cluster, job, sender.name, now)
            # The next sample repeats a running task, but an ended one is not sent again.
            if task.finish_time:
                cluster.changes.jobs[job.number] = job
            else:
                cluster.jobs.mark_unsaved(job)
        if placed:
            yield job, placed


def _write_sample(
    cluster: Cluster, job: Job, source: Source, tasks: list[TaskUsage], offset: float, now: float
) -> list[TaskRecord]:
    """Return the records of the tasks that a host shows running in the job's latest attempt."""
    records, machine = _write(cluster, job, source, tasks, offset, now), tasks[0].machine_name
    if source is not Source.HOST or job.ended_at is not None:
        return []
    if live := _running(job, machine, records, offset):
        held, usages = job.memory_by_host, [record.usage for record in live]
        before, interval = held.get(machine), cluster.hosts[machine].interval
        _note_memory(job, machine, usages, now)
        if signs.is_due(job, usages, before, held.get(machine, 0), interval, now):
            signs.note_signs(cluster, job, usages, now)
    return live


def _write(
    cluster: Cluster,
    job: Job,
    source: Source,
    tasks: list[TaskUsage],
    offset: float,
    now: float,
    *,
    placed: bool = True,
) -> list[TaskRecord]:
    """Write one sender's tasks of one job, and return their records."""
    records = job.task_records if placed else job.unplaced
    host = cluster.host(tasks[0].machine_name) if source is Source.HOST else None
    # An accounting record is written inside a change, which has already raised the floor.
    written, guarded = [], not placed or source is Source.ACCOUNTING
    # The CPU time used, by the times of the two readings. Most of a sample's tasks share those.
    used: dict[tuple[float, float], float] = {}
    for task in tasks:
        record = records.get(key := record_key(source, task))
        if record is None:
            if not guarded:
                _guard_cpu_total(cluster, job, source, tasks)
                guarded = True
            record = job.unplaced.pop(key, None) or one_record.new_record(
                job, source, task, offset, now
            )
            if len(records) < MAX_TASK_RECORDS:
                records[key] = record
            else:
                # The task adds to no total, but its memory is still part of its host's.
                _note_overflow(cluster, job, placed=placed)
                one_record.update(record, task, offset, now)
                written.append(record)
                continue
        before = record.usage.cpu_time or 0
        one_record.update(record, task, offset, now)
        written.append(record)
        if host and task.cpu_time is not None:
            seconds = (record.usage.cpu_time or 0) - before
            host.cpu_seconds += seconds
            span = one_record.note_reading(record, host, now)
            activity.note_pace(cluster, job, record, host.interval)
            if len(job.attempts) < 2 or job.is_of_last_attempt(record):
                used[span] = used.get(span, 0.0) + seconds
    if host and placed:
        for (since, until), seconds in used.items():
            series.note_cpu(job, seconds, since, until, host.interval)
    return written


def _guard_cpu_total(cluster: Cluster, job: Job, source: Source, tasks: list[TaskUsage]) -> None:
    """A second record of a task can change how the first is matched, and so lower the total."""
    new = {task.task_id for task in tasks if record_key(source, task) not in job.task_records}
    if not new.isdisjoint([record.usage.task_id for record in job.task_records.values()]):
        cluster.raise_cpu_floor(job)


def _note_overflow(cluster: Cluster, job: Job, *, placed: bool) -> None:
    cluster.losses["limit"] += 1
    if placed and not job.overflowed:
        job.overflowed = True
        cluster.changes.notices.append(
            f"job {job.job_id} has over {MAX_TASK_RECORDS} tasks, so its totals are partial"
        )


def _running(job: Job, machine: str, records: list[TaskRecord], offset: float) -> list[TaskRecord]:
    """The records of one host's tasks that run in the job's latest attempt."""
    attempt = job.attempts[-1] if job.attempts else None
    # A host that is already counted has passed this check, which visits every host of the job.
    unchecked = attempt and attempt.machines and machine not in job.memory_by_host
    if attempt and unchecked and short_name(machine) not in attempt.hosts:
        return []
    live = [record for record in records if record.usage.finish_time is None]
    if attempt and len(job.attempts) > 1:
        # A requeued job's old processes may overlap its new ones, and must not add to their peak.
        since = (attempt.dispatch_time or 0) - TIME_TOLERANCE - offset
        live = [record for record in live if (record.usage.start_time or since) >= since]
    return live


def _note_memory(job: Job, machine: str, live: list[TaskUsage], now: float) -> None:
    """Update the job's memory on one host, and the peak of the sum over its hosts."""
    newest = {usage.task_id: usage.memory for usage in live}
    if len(newest) < len(live):
        newest = {u.task_id: u.memory for u in sorted(live, key=lambda u: u.start_time or 0)}
    if (memory := known_sum(newest.values())) is not None:
        job.memory_by_host[machine] = memory
        total = min(sum(job.memory_by_host.values()), MAX_COUNT)
        job.peak_memory = max(job.peak_memory or 0, total)
        series.note_memory(job, total, now)


def _is_usage_only(cluster: Cluster, job: Job, now: float) -> bool:
    """Whether usage alone defines the job, as it does in a cluster with no scheduler agent."""
    if job.agent:
        return False
    if job.job_id.startswith(LOCAL_PREFIX):
        return any(record.began < now - LOCAL_PATIENCE for record in job.task_records.values())
    return job.report is not None or not cluster.schedulers


def _derive_report(cluster: Cluster, job: Job, now: float) -> None:
    if not _is_usage_only(cluster, job, now):
        return
    usages = [record.usage for record in job.task_records.values()]
    usages.sort(key=lambda usage: (usage.role is not Role.MASTER, usage.machine_name))
    job.report = JobReport(
        job_id=job.job_id,
        job_state=JobState.RUNNING,
        job_owner=next((usage.job_owner for usage in usages if usage.job_owner), None),
        allocated_machines=[SlotInfo(n) for n in dict.fromkeys(u.machine_name for u in usages)],
    )
    if any(usage.finish_time is None for usage in usages):
        job.gone_at = job.ended_at = job.end = None
    else:
        job.gone_at = job.gone_at or now
