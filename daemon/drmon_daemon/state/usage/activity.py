"""Works out a task's present rates, and for how long it has been quiet, from its samples."""

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.figures.series import GAP
from drmon_daemon.state.model import Job, TaskRecord
from drmon_daemon.state.signs_model import Activity
from drmon_schemas.enums import JobState, Role
from drmon_schemas.jobs import TaskUsage

#: A task is quiet while its work stays below this rate, in CPU seconds per second. Idle runtimes
#: and polling loops stay below it.
QUIET = 0.02
#: The work that a byte of I/O, a page of a mapped file and a second's wait for a CPU count as.
BYTE, FAULT, WAIT = 1e-6, 1e-2, 0.1
#: Work beyond that rate that is still no sign of life, since /proc counts in ticks.
SLACK = 0.03
_SUSPENDED = JobState.SUSPENDED


def note_pace(cluster: Cluster, job: Job, record: TaskRecord, interval: float) -> None:
    """Call this once the record has a fresh reading, and its time."""
    usage, own, now = record.usage, record.activity, record.seen
    if usage.finish_time is not None:
        # A rank or a failed task that ends while it is quiet may have hung.
        if own and not (own.quiet_time and (usage.exit_status != 0 or is_rank(usage))):
            record.activity = None
        return
    if usage.stale:
        return
    cpu, read, written = usage.cpu_time or 0.0, usage.read_bytes or 0, usage.written_bytes or 0
    if own is None or now < own.time:
        record.activity = Activity(now, cpu, read, written, now)
        return
    # An agent sends extra samples when tasks start, and those are too close for a rate.
    if (seconds := now - own.time) < interval / 2 or not seconds:
        return
    used, got, put = cpu - own.cpu_time, read - own.read_bytes, written - own.written_bytes
    if seconds <= GAP * interval:
        own.cpu_rate, own.read_rate, own.write_rate = used / seconds, got / seconds, put / seconds
    else:
        own.cpu_rate = own.read_rate = own.write_rate = None
    work = own.work + used + BYTE * (got + put) - QUIET * seconds
    threads = usage.threads
    if work <= SLACK:
        if waiting := usage.run_queue_wait:
            work += WAIT * min(used * waiting / max(0.01, 1 - waiting), seconds)
        if threads and own.major_faults is not None:
            work += FAULT * max(0, threads.major_faults - own.major_faults)
    own.major_faults = threads.major_faults if threads else None
    suspended = job.state is _SUSPENDED
    if work > SLACK or suspended:
        if not suspended:
            own.active_time += seconds
            if own.time - own.active_at > own.longest_pause:
                own.longest_pause = own.time - own.active_at
        own.active_at, own.work, own.quiet_cpu_time = now, 0.0, 0.0
        own.blocked_time = threads.blocked_time if threads else 0.0
    else:
        own.work, own.quiet_cpu_time = max(0.0, work), own.quiet_cpu_time + used
        lately = now - own.active_at <= 2 * cluster.site.thresholds.stall_time
        if lately and own.active_time > interval:
            cluster.at_risk[job.number] = None
    own.time, own.cpu_time, own.read_bytes, own.written_bytes = now, cpu, read, written


def is_rank(task: TaskUsage) -> bool:
    """Where a batch system has no steps, the tasks that it starts for a job are its ranks."""
    return task.rank is not None or (task.role is Role.SLAVE and not (task.step_id or task.part_of))
