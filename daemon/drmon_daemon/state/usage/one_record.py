"""Makes one task record, and applies each new report of its task to it."""

import functools

from msgspec.structs import replace

from drmon_daemon.state.figures import series
from drmon_daemon.state.model import TIME_TOLERANCE, Host, Job, Source, TaskRecord
from drmon_daemon.state.senders.liveness import CLOCK_TOLERANCE
from drmon_daemon.state.usage.job_lookup import NAMING_TIME, start_of
from drmon_schemas.enums import Total
from drmon_schemas.jobs import TaskUsage


def new_record(job: Job, source: Source, task: TaskUsage, offset: float, now: float) -> TaskRecord:
    """A record that has yet to be given the task's CPU time and end, by `update`."""
    own = _offset_of_start(job, task, offset, now)
    usage = replace(
        task,
        job_id=job.job_id,
        task_id=_shared(task.task_id),
        machine_name=_shared(task.machine_name),
        source=_shared(task.source),
        job_owner=task.job_owner and _shared(task.job_owner),
        cpu_time=None,
        finish_time=None,
    )
    return TaskRecord(source, usage, own, start_of(task, own, now))


def update(record: TaskRecord, task: TaskUsage, offset: float, now: float) -> None:
    """Apply a new report of a task. No total falls, and an ended task stays ended."""
    if task.finish_time is not None and record.offset != offset:
        task = replace(task, finish_time=_finish_across_step(task, record.offset, offset, now))
    if not record.confirmed:
        # If the agent crashed as well as the daemon, a final floor can be below what was shown.
        if task.finish_time and Total.CPU_TIME in (task.floors or ()):
            task = replace(task, stale=True)
        record.confirmed = not task.stale
    old = record.usage
    if old.finish_time is None or _ran_on(old, task, record.source):
        new, other = replace(task), old
    else:
        new, other = replace(old), task
    # Keep the strings that are already in memory, not the message's copies of them.
    new.job_id, new.task_id, new.machine_name = old.job_id, old.task_id, old.machine_name
    if new.source == old.source and new.job_owner == old.job_owner:
        new.source, new.job_owner = old.source, old.job_owner
    # Spelt out, because a loop over the names would double the cost of a sample.
    if other.cpu_time is not None and other.cpu_time >= (new.cpu_time or 0):
        new.cpu_time = other.cpu_time
    if other.read_bytes is not None and other.read_bytes >= (new.read_bytes or 0):
        new.read_bytes = other.read_bytes
    if other.written_bytes is not None and other.written_bytes >= (new.written_bytes or 0):
        new.written_bytes = other.written_bytes
    if other.oom_kills is not None and other.oom_kills >= (new.oom_kills or 0):
        new.oom_kills = other.oom_kills
    if other.throttled_time is not None and other.throttled_time >= (new.throttled_time or 0):
        new.throttled_time = other.throttled_time
    if other.job_peak_memory is not None and other.job_peak_memory >= (new.job_peak_memory or 0):
        new.job_peak_memory = other.job_peak_memory
    if other.peak_memory is not None and other.peak_memory >= (new.peak_memory or 0):
        new.peak_memory = other.peak_memory
    if task.memory is not None and task.memory >= (new.peak_memory or 0):
        new.peak_memory = task.memory
    record.usage = new


def note_reading(record: TaskRecord, host: Host, now: float) -> tuple[float, float]:
    """Date a host's new reading of a task. Return the times of the last two readings."""
    usage, since = record.usage, record.seen or record.began
    if since > now:
        since = now
    if usage.finish_time is None:
        record.seen = now
        if now - since <= series.GAP * host.interval:
            record.watched += now - since
    else:
        record.seen = max(since, min(usage.finish_time + record.offset, now))
    if usage.virtual_memory and usage.virtual_memory > record.peak_virtual:
        record.peak_virtual = usage.virtual_memory
    return since, record.seen


def _ran_on(ended: TaskUsage, task: TaskUsage, source: Source) -> bool:
    """Whether a host reports a later end with more CPU time, which disproves the first."""
    later = (task.finish_time or 0) > (ended.finish_time or 0)
    used = (task.cpu_time or 0) > (ended.cpu_time or 0)
    return source is Source.HOST and later and used and not task.stale


@functools.lru_cache(2**16)
def _shared(name: str) -> str:
    """Return one shared copy of a name, to save memory."""
    return name


def _offset_of_start(job: Job, task: TaskUsage, offset: float, now: float) -> float:
    """The offset for a task's start, which may be by a correct clock even if the host's is wrong.

    The start may come from a file server's clock, or from the host's own before that was stepped.
    """
    if not offset or (start := task.start_time) is None:
        return offset
    earliest = job.submission_time - TIME_TOLERANCE if job.submission_time else now - NAMING_TIME
    as_given, corrected = (earliest <= t <= now + CLOCK_TOLERANCE for t in (start, start + offset))
    return 0.0 if as_given and not corrected else offset


def _finish_across_step(task: TaskUsage, own: float, offset: float, now: float) -> float:
    """The finish by the clock that dated the start. That clock was stepped before or after it."""
    assert task.finish_time is not None
    began, finishes = start_of(task, own, now), (task.finish_time + o for o in (offset, own))
    return max(0.0, next((t for t in finishes if began < t <= now + CLOCK_TOLERANCE), now) - own)
