"""The lines that open `drmon job`: what the job is, what happened, and its use against request."""

import math
from collections.abc import Iterator

import click

from drmon.api.job_ids import shown_id
from drmon.display.host_memory import memory_by_host
from drmon.display.jobs import COLOURS, WAITING, detail, marked_current, state_of
from drmon.display.table import Cell, marked_total, prose
from drmon.display.tasks import is_quiet
from drmon.display.units import cpu_time, cpus, marked, share, some_hosts, timestamp
from drmon_schemas.arrays import progress_text
from drmon_schemas.enums import PLACED, TERMINATED, JobState, Total
from drmon_schemas.jobs import JobInfo, TaskInfo
from drmon_schemas.resources import Limits
from drmon_schemas.units import counted, duration, exact_duration, percent, size
from drmon_schemas.wording import Wording

#: How many hosts, tasks or GPUs a line names before it counts the rest.
NAMED = 3


def headline(job: JobInfo, words: Wording, width: int | None) -> list[str]:
    state = state_of(job)
    name = f" ({job.job_name})" if job.job_name else ""
    owner = f" of {job.job_owner}" if job.job_owner else ""
    who = f"{'Array' if job.array else 'Job'} {shown_id(job)}{name}{owner}"
    shown = marked(state, stale=job.stale)
    verb = "" if state is JobState.FAILED else "is "
    ran = job.wallclock_time if state in TERMINATED and not job.array else None
    after = "" if ran is None else f" after {duration(ran)}"
    reasons = ", ".join(_reasons(job))
    lines = prose(f"{who} {verb}{shown}{after}{reasons and f': {reasons}'}.", width)
    coloured = click.style(shown, fg=COLOURS.get(state), bold=True)
    lines = [line.replace(shown, coloured) for line in lines]
    return lines + (prose(text, width) if (text := " ".join(_placement(job, words))) else [])


def _reasons(job: JobInfo) -> list[str]:
    if array := job.array:
        at_least = "at least " * ("size" in array.floors)
        tasks = f"{array.size:,} task{'s' * (array.size != 1)}"
        return [f"{progress_text(array)}, of {at_least}{tasks}"]
    return detail(job, whole=True)


def _placement(job: JobInfo, words: Wording) -> Iterator[str]:
    """Sentences on what the job has or had, and since when."""
    state = state_of(job)
    slots = counted(job.slots, words.slot) + " for each task" * bool(job.array) if job.slots else ""
    shares = job.allocated_machines
    hosts = shares[0].machine_name if len(shares) == 1 else some_hosts(shares)
    queue = job.queue_name and f"in {words.queue} {job.queue_name}"
    if place := " ".join(filter(None, [slots, hosts and f"on {hosts}", queue])):
        yield f"{place[0].upper()}{place[1:]}."
    if state in TERMINATED:
        event, when = "Ended", job.finish_time
    elif state in WAITING or job.start_time is None:
        event, when = "Submitted", job.submission_time
    else:
        event, when = "Started", job.start_time
    if when is not None:
        yield f"{event} {timestamp(when)}."


def use_lines(job: JobInfo, words: Wording) -> list[tuple[str, Cell]]:
    """Each resource of which something is known, with what the job asked for."""
    # Altering a running job can change its requests without changing the limits that are enforced.
    limits = job.enforced or job.current or Limits()
    lines = {
        "Time": _time(job, limits),
        "CPU": _cpu(job, limits, words),
        "Memory": _memory(job, limits, words),
        "Virtual": _virtual(job, limits),
        "GPUs": _gpus(job),
        "I/O": _io(job),
        "Commands": _commands(job),
        "Quiet": _quiet(job),
        "Unmeasured": iter(job.unseen_machines),
    }
    return [(label, items) for label, parts in lines.items() if (items := list(parts))]


def _time(job: JobInfo, limits: Limits) -> Iterator[str]:
    limit = limits.wallclock_limit and exact_duration(limits.wallclock_limit)
    if job.wallclock_time is None:
        yield from [f"{limit} asked for"] if limit else []
        return
    ran = marked(duration(job.wallclock_time), stale=job.stale)
    if len(job.attempts) > 1:
        yield f"{ran} in {len(job.attempts)} attempts" + (f" of up to {limit}" if limit else "")
    else:
        yield f"{ran} of {limit}" if limit else ran
    if job.suspended_time:
        yield f"suspended for {duration(job.suspended_time)}"
    if job.wallclock_remaining is not None:
        yield f"{marked(duration(job.wallclock_remaining), stale=job.stale)} left"


def _cpu(job: JobInfo, limits: Limits, words: Wording) -> Iterator[str]:
    if job.efficiency and job.efficiency.cpu is not None and job.slots:
        asked = counted(job.slots - job.spare_slots, words.slot)
        yield f"{marked(share(job.efficiency.cpu), stale=job.stale)} of {asked}"
    if job.cpu_time is not None:
        limit = f" of {exact_duration(limits.cpu_limit)}" if limits.cpu_limit else ""
        yield f"{marked_total(job, Total.CPU_TIME, cpu_time)}{limit} in all"
    rates = [task.cpu_rate for task in _live(job)]
    if rates and None not in rates:
        yield f"{marked_current(job, cpus(sum(filter(None, rates))))} busy now"


def _memory(job: JobInfo, limits: Limits, words: Wording) -> Iterator[str]:
    limit, is_spread = limits.memory_limit or job.planned_memory, bool(job.allocated_machines[1:])
    hosts = memory_by_host(job) if is_spread else []
    for index, host in enumerate(hosts[:NAMED]):
        of = f" of {size(host.limit)}" if host.limit else ""
        yield f"{'peak ' * (not index)}{host.peak_text}{of} on {host.name}"
    if more := len(hosts[NAMED:]):
        yield f"less on {counted(more, f'more {words.host}')}"
    in_all = " in all" * is_spread
    if job.peak_memory is not None and not hosts:
        of = f" of {size(limit)}" if limit and not is_spread else ""
        yield f"peak {marked_total(job, Total.PEAK_MEMORY, size)}{of}{in_all}"
    if job.memory is not None:
        yield f"{marked_current(job, size(job.memory))}{in_all} now"
    if job.swap:
        yield f"{marked_current(job, size(job.swap))} in swap"
    is_told = any(host.limit for host in hosts) if is_spread else job.peak_memory is not None
    if limit and not is_told:
        yield f"{size(limit)} asked for{in_all}"


def _virtual(job: JobInfo, limits: Limits) -> Iterator[str]:
    if limit := limits.virtual_memory_limit:
        in_all = " in all" * bool(job.allocated_machines[1:])
        if job.virtual_memory is not None:
            yield f"{marked_current(job, size(job.virtual_memory))}{in_all} now"
        yield f"{size(limit)} asked for{in_all}"


def _gpus(job: JobInfo) -> Iterator[str]:
    if not job.gpus:
        yield from [f"held for {duration(job.gpu_time)} in all"] if job.gpu_time else []
        return
    rates = sorted(gpu.utilization for gpu in job.gpus if gpu.utilization is not None)
    yield f"{len(job.gpus)}"
    if rates:
        spread = " to ".join(dict.fromkeys(map(percent, (rates[0], rates[-1]))))
        unknown = len(job.gpus) - len(rates)
        yield f"{spread} busy" + (f" ({unknown} not known)" if unknown else "")
    if idle := sum(bool(gpu.idle) for gpu in job.gpus):
        yield f"{idle} idle"


def _io(job: JobInfo) -> Iterator[str]:
    if job.read_bytes is not None:
        yield f"read {marked_total(job, Total.READ_BYTES, size)}"
    if job.written_bytes is not None:
        yield f"wrote {marked_total(job, Total.WRITTEN_BYTES, size)}"


def _commands(job: JobInfo) -> Iterator[str]:
    """Each time is a lower bound, unless together they leave no room for more."""
    named = sum(command.cpu_time for command in job.commands)
    is_whole = Total.CPU_TIME not in job.floors and named >= 0.98 * (job.cpu_time or math.inf)
    for command in job.commands:
        if command.cpu_time > 0.01 * named:
            yield f"{command.name} {marked(cpu_time(command.cpu_time), partial=not is_whole)}"


def _quiet(job: JobInfo) -> Iterator[str]:
    live = _live(job)
    quiet = [task for task in live if is_quiet(task, len(live))]
    quiet.sort(key=lambda task: task.quiet_time or 0, reverse=True)
    if quiet and all(task.quiet_time for task in live):
        times = [task.quiet_time or 0 for task in live]
        # A task that has ended since may have worked until then.
        times += [(job.update_time or 0) - t.finish_time for t in job.tasks if t.finish_time]
        yield f"the whole job for {duration(int(max(0, min(times))))}"
        return
    for task in quiet[:NAMED]:
        what = f"task {task.task_id}" if task.rank is None else f"rank {task.rank}"
        yield f"{what} on {task.machine_name} for {duration(int(task.quiet_time or 0))}"
    if more := len(quiet[NAMED:]):
        yield f"and {more} more"


def _live(job: JobInfo) -> list[TaskInfo]:
    tasks = job.tasks if job.job_state in PLACED else []
    return [task for task in tasks if task.finish_time is None and task.attempt == job.attempt]
