"""What tasks have used: samples, and the records of tasks that ended."""

import functools
from collections.abc import Iterable

from msgspec.structs import replace

from drmon_daemon.state.cluster import MAX_UNNAMED, Cluster
from drmon_daemon.state.figures import series
from drmon_daemon.state.figures.totals import hosts_of, known_max, known_sum, usage_of
from drmon_daemon.state.jobs import placement
from drmon_daemon.state.jobs.events import changing
from drmon_daemon.state.model import (
    MAX_MISSES,
    TIME_TOLERANCE,
    Attempt,
    Job,
    MissedTask,
    Source,
    TaskRecord,
    short_name,
)
from drmon_daemon.state.senders.liveness import CLOCK_TOLERANCE
from drmon_schemas.enums import JobState, Role, Total
from drmon_schemas.jobs import LOCAL_PREFIX, TaskUsage
from drmon_schemas.reports import Accounting, JobReport, TasksMissed
from drmon_schemas.resources import SlotInfo
from drmon_schemas.topics import Kind, Sender

#: A local job's record normally comes within moments of its first sample.
LOCAL_PATIENCE = 10.0
#: A job that the scheduler has not named yet has normally started within this time.
NAMING_TIME = 60.0
MAX_TASK_RECORDS = 250_000


def note_sample(
    cluster: Cluster, sender: Sender, tasks: list[TaskUsage], offset: float, now: float
) -> None:
    source = _witness(sender)
    for job, own in _by_job(cluster, sender, tasks, offset, now):
        if job.ended_at is None and (job.agent or not _is_usage_only(cluster, job, now)):
            known = len(job.task_records)
            _merge_live(cluster, job, source, own, offset, now)
            job.update_time = now
            cluster.unsaved[job.number] = job
            # A host that returns after a crash may count a little less than its stand-in did.
            standing_in = source is Source.SCHEDULER and any(
                record.source is Source.HOST for record in job.task_records.values()
            )
            # After a crash, only a saved run shows that the job's totals await a sample.
            if len(job.task_records) > known or standing_in:
                cluster.changes.jobs[job.number] = job
            elif source is Source.HOST:
                _settle(cluster, job, cluster.host(own[0].machine_name).interval, now)
            continue
        with changing(cluster, job, now):
            _merge_live(cluster, job, source, own, offset, now)
            _derive_report(cluster, job, now)


def _settle(cluster: Cluster, job: Job, interval: float, now: float) -> None:
    """Once all its hosts have had time to report, a tally opens the short way for their samples."""
    if now - cluster.unsteady.setdefault(job.number, now) >= 0.9 * interval:
        del cluster.unsteady[job.number]
        cluster.totals(job)


def note_final_usage(
    cluster: Cluster, sender: Sender, tasks: list[TaskUsage], offset: float, now: float
) -> None:
    """Tasks of one job make one change, since a change costs as much as the job has tasks."""
    source = _witness(sender)
    for job, own in _by_job(cluster, sender, tasks, offset, now):
        with changing(cluster, job, now):
            for task in own:
                _merge(cluster, job, source, task, offset, now)
                job.memory_by_host.pop(task.machine_name, None)
            _derive_report(cluster, job, now)


def note_recorded_usage(
    cluster: Cluster, sender: Sender, records: list[Accounting], now: float
) -> None:
    """From the accounting records of tasks or steps. Those of one job make one change."""
    by_job: dict[int, list[tuple[Accounting, TaskUsage, float]]] = {}
    for record in records:
        usage = usage_of(record, record.machine_name or "unknown")
        offset = cluster.clock_offset(record.machine_name)
        job = _job_using(cluster, Source.ACCOUNTING, usage, offset, now)
        _note_reporter(job, sender)
        by_job.setdefault(job.number, []).append((record, usage, offset))
    for number, own in by_job.items():
        with changing(cluster, job := cluster.jobs[number], now):
            for record, usage, offset in own:
                _merge(cluster, job, Source.ACCOUNTING, usage, offset, now)
                if own_record := job.task_records.get(_key(Source.ACCOUNTING, usage)):
                    own_record.step = record.step
                if record.step is None:
                    job.memory_by_host.pop(usage.machine_name, None)
            _derive_report(cluster, job, now)


def _witness(sender: Sender) -> Source:
    return Source.HOST if sender.kind is Kind.HOST else Source.SCHEDULER


def _by_job(
    cluster: Cluster, sender: Sender, tasks: list[TaskUsage], offset: float, now: float
) -> Iterable[tuple[Job, list[TaskUsage]]]:
    """The tasks that count. Those that have no place yet are merged into `Job.unplaced`."""
    by_job: dict[int, tuple[Job, list[TaskUsage]]] = {}
    source = _witness(sender)
    places: dict[int, placement.Placement] = {}

    def counts(job: Job, task: TaskUsage) -> bool:
        if job.number not in places:
            places[job.number] = placement.Placement(cluster, job)
        allowed = places[job.number].allows(sender.name, _began(task, offset, now))
        return allowed or _key(source, task) in job.task_records

    for task in tasks:
        if task.unverified and not _is_owners(cluster, task):
            continue
        job = _job_using(cluster, source, task, offset, now)
        _note_reporter(job, sender)
        if source is not Source.HOST or counts(job, task):
            by_job.setdefault(job.number, (job, []))[1].append(task)
        else:
            _merge(cluster, job, source, task, offset, now, placed=False)
            # The next sample restores a live task, but a record does not come again.
            (cluster.changes.jobs if task.finish_time else cluster.unsaved)[job.number] = job
    return by_job.values()


def _note_reporter(job: Job, sender: Sender) -> None:
    if job.agent is None and sender.kind is Kind.SCHEDULER:
        job.usage_senders.add(sender.name)


def _is_owners(cluster: Cluster, task: TaskUsage) -> bool:
    job = cluster.newest(task.job_id)
    return bool(job and job.agent and job.owner and job.owner == task.job_owner)


def note_idle(cluster: Cluster, machine: str, job_id: str) -> None:
    job = cluster.newest(job_id)
    if job and job.ended_at is None and short_name(machine) not in job.idle_machines:
        job.idle_machines.add(short_name(machine))
        cluster.unsettle(job)
        cluster.unsaved[job.number] = job


def note_traces(cluster: Cluster, machine: str, traced: list[str] | None, now: float) -> list[str]:
    """The jobs that hold slots on a host which has no trace of them.

    Such a job may just have ended, unmeasured. So it counts once a later poll still has it there.
    """
    before = cluster.untraced.pop(machine, {})
    if traced is None:
        return []
    known, idle = set(traced), []
    for job in cluster.on_machine.get(machine, {}).values():
        if job.job_id not in known and job.agent and job.agent.kind is Kind.SCHEDULER:
            since = before.get(job.number, now)
            cluster.untraced.setdefault(machine, {})[job.number] = since
            scheduler = cluster.schedulers.get(job.agent.name)
            if (
                scheduler
                and (scheduler.last_success or 0) - (scheduler.poll_duration or 0)
                > since + TIME_TOLERANCE
            ):
                idle.append(job.job_id)
    return idle


def forget(cluster: Cluster, job: Job) -> None:
    """Drop the usage of a job that nobody has named."""
    cluster.evict(job)
    cluster.changes.jobs.pop(job.number, None)
    cluster.changes.forgotten_jobs.append(job.number)
    cluster.losses["unnamed"] += 1


def _key(source: Source, task: TaskUsage) -> str:
    return f"{source} {task.start_time} {task.machine_name} {task.task_id}"


def _began(task: TaskUsage, offset: float, now: float) -> float:
    time = task.finish_time if task.start_time is None else task.start_time
    return now if time is None else time + offset


def _job_using(cluster: Cluster, source: Source, task: TaskUsage, offset: float, now: float) -> Job:
    # An array's last task may take the id of its emptied remainder.
    jobs = [job for job in cluster.by_id.get(task.job_id, ()) if not job.emptied]
    if len(jobs) == 1 and jobs[0].ended_at is None:
        return jobs[0]
    key, began = _key(source, task), _began(task, offset, now)
    for job in jobs:
        if key in job.task_records or key in job.unplaced:
            return job
    for job, successor in zip(jobs, [*jobs[1:], None], strict=False):
        if job.ended_at is None:
            return job
        superseded = successor and successor.submission_time and began >= successor.submission_time
        # A scheduler's usage and records are never of a job that it has yet to name.
        timeless = source is not Source.HOST and successor is None and task.start_time is None
        if timeless or (began <= _end_of(job) + TIME_TOLERANCE and not superseded):
            return job
    return unnamed_job(cluster, task.job_id, now)


def unnamed_job(cluster: Cluster, job_id: str, now: float) -> Job:
    if len(cluster.unnamed) >= MAX_UNNAMED:
        forget(cluster, cluster.jobs[next(iter(cluster.unnamed))])
    return cluster.new_job(job_id, now)


def _end_of(job: Job) -> float:
    """The daemon may have learnt of the end long after it; a node's clock may be far behind."""
    assert job.ended_at is not None
    finished = job.end and job.end.finish_time
    plausible = finished and finished >= (job.latest_submission or 0)
    return min(finished, job.ended_at) if finished and plausible else job.ended_at


def _merge_live(
    cluster: Cluster, job: Job, source: Source, tasks: list[TaskUsage], offset: float, now: float
) -> None:
    usages = [_merge(cluster, job, source, task, offset, now) for task in tasks]
    if source is Source.HOST and job.ended_at is None:
        _note_memory(job, tasks[0].machine_name, usages, offset, now)


def _note_memory(
    job: Job, machine: str, usages: list[TaskUsage], offset: float, now: float
) -> None:
    """A requeued job's old processes may overlap its new ones, and must not add to their peak."""
    attempt = job.attempts[-1] if job.attempts else Attempt()
    if attempt.machines and short_name(machine) not in hosts_of(attempt):
        return
    since = (attempt.dispatch_time or 0) - TIME_TOLERANCE - offset if job.attempts[1:] else 0
    live = [u for u in usages if u.finish_time is None and (u.start_time or since) >= since]
    newest = {u.task_id: u for u in sorted(live, key=lambda u: u.start_time or 0)}
    if (memory := known_sum(usage.memory for usage in newest.values())) is not None:
        job.memory_by_host[machine] = memory
        total = known_sum(job.memory_by_host.values()) or 0
        job.peak_memory = known_max(job.peak_memory, total)
        series.note_memory(job, total, now)


def _merge(
    cluster: Cluster,
    job: Job,
    source: Source,
    task: TaskUsage,
    offset: float,
    now: float,
    *,
    placed: bool = True,
) -> TaskUsage:
    """No total falls, and nothing revives a task that has ended."""
    key, records = _key(source, task), job.task_records if placed else job.unplaced
    if placed:
        cluster.unsettle(job)
        if key in job.unplaced:
            records[key] = job.unplaced.pop(key)
    record = records.get(key)
    own = record.offset if record else _offset_of_start(job, task, offset, now)
    if own != offset and task.finish_time is not None:
        task = replace(task, finish_time=_finish_across_step(task, own, offset, now))
    if record is None and len(records) >= MAX_TASK_RECORDS:
        cluster.losses["limit"] += 1
        if placed and not job.overflowed:
            job.overflowed = True
            notice = (
                f"job {job.job_id} has over {MAX_TASK_RECORDS} tasks, so its totals are partial"
            )
            cluster.changes.notices.append(notice)
        return task
    if (
        record
        and not record.confirmed
        and task.finish_time
        and Total.CPU_TIME in (task.floors or ())
    ):
        # If its agent crashed as well as the daemon, this can be below a figure that was shown.
        task = replace(task, stale=True)
    old = record.usage if record else task
    cpu_before = old.cpu_time if record else None
    latest = task if old.finish_time is None or _ran_on(old, task, source) else old
    usage = replace(
        latest,
        job_id=job.job_id,
        task_id=_shared(latest.task_id),
        machine_name=_shared(latest.machine_name),
        source=_shared(latest.source),
        job_owner=latest.job_owner and _shared(latest.job_owner),
        cpu_time=known_max(old.cpu_time, task.cpu_time),
        peak_memory=known_max(old.peak_memory, task.peak_memory, task.memory),
        job_peak_memory=known_max(old.job_peak_memory, task.job_peak_memory),
        read_bytes=known_max(old.read_bytes, task.read_bytes),
        written_bytes=known_max(old.written_bytes, task.written_bytes),
        oom_kills=known_max(old.oom_kills, task.oom_kills),
        throttled_time=known_max(old.throttled_time, task.throttled_time),
    )
    if record:
        record.usage, record.confirmed = usage, record.confirmed or not task.stale
    elif placed:
        record = records[key] = TaskRecord(source, usage, own, _began(task, own, now))
        cluster.started[job.number] = job
    else:
        record = TaskRecord(source, usage, own, _began(task, own, now))
    if not placed:
        placement.set_aside(cluster, job, key, record, now)
    if source is Source.HOST and task.cpu_time is not None:
        host, used = cluster.host(task.machine_name), (usage.cpu_time or 0) - (cpu_before or 0)
        host.cpu_seconds += used
        since = min(record.seen or record.began, now)
        finish = usage.finish_time
        record.seen = now if finish is None else max(since, min(finish + own, now))
        if finish is None and now - since <= series.GAP * host.interval:
            record.watched += now - since
        record.peak_virtual = max(record.peak_virtual, usage.virtual_memory or 0)
        if placed and job.is_of_last_attempt(record):
            series.note_cpu(job, used, since, record.seen, host.interval)
    return usage


def _ran_on(ended: TaskUsage, task: TaskUsage, source: Source) -> bool:
    """Whether a host has reported a second end, which shows that the first was none."""
    later = (task.finish_time or 0) > (ended.finish_time or 0)
    used = (task.cpu_time or 0) > (ended.cpu_time or 0)
    return source is Source.HOST and later and used and not task.stale


@functools.lru_cache(2**16)
def _shared(name: str) -> str:
    """One copy of a name for all the tasks that bear it."""
    return name


def _offset_of_start(job: Job, task: TaskUsage, offset: float, now: float) -> float:
    """A start can be by a true clock: a file server's, or the host's own before it stepped."""
    if not offset or (start := task.start_time) is None:
        return offset
    earliest = job.submission_time - TIME_TOLERANCE if job.submission_time else now - NAMING_TIME
    as_given, corrected = (earliest <= t <= now + CLOCK_TOLERANCE for t in (start, start + offset))
    return 0.0 if as_given and not corrected else offset


def _finish_across_step(task: TaskUsage, own: float, offset: float, now: float) -> float:
    """The finish by the clock that dated the start. It may be from either side of the step."""
    assert task.finish_time is not None
    began, finishes = _began(task, own, now), (task.finish_time + o for o in (offset, own))
    return max(0.0, next((t for t in finishes if began < t <= now + CLOCK_TOLERANCE), now) - own)


def _is_usage_only(cluster: Cluster, job: Job, now: float) -> bool:
    """With no scheduler agent at all, usage alone makes a job."""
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


def note_missed(cluster: Cluster, machine: str, record: TasksMissed, now: float) -> None:
    time = record.time + cluster.clock_offset(machine)
    lag = NAMING_TIME + cluster.host(machine).interval
    job = _job_at(cluster, record.job_id, time, lag) or unnamed_job(cluster, record.job_id, now)
    room = max(0, MAX_MISSES - len(job.misses))
    new = [MissedTask(time, machine, step_id, record.covered) for step_id in record.step_ids[:room]]
    # An outbox that has gone back tells some again.
    new = [miss for miss in new if miss not in job.misses]
    since = (job.attempts[-1].dispatch_time if job.attempts[1:] else None) or 0
    if not (record.covered or any(not m.covered and m.time >= since for m in job.misses + new)):
        new.append(MissedTask(time, machine, None, covered=False))
    if new:
        with changing(cluster, job, now):
            cluster.unsettle(job)
            job.misses = job.misses + new


def _job_at(cluster: Cluster, job_id: str, time: float, lag: float) -> Job | None:
    """A host may notice only at its next sample, up to `lag` after the job's end."""
    for job in reversed(cluster.by_id.get(job_id, ())):
        if not job.emptied and (job.submission_time or 0) <= time + TIME_TOLERANCE:
            return job if time <= (job.ended_at or time) + lag else None
    return None
