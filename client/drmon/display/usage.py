"""The tables of a job's usage against its limits, and of the scheduler's plan for it."""

from operator import itemgetter
from typing import Any

from drmon.display.jobs import marked_current
from drmon.display.table import Column, marked_total, table
from drmon.display.units import capitalised, cpu_time, hours, marked, or_unknown
from drmon_schemas.enums import Origin, Total
from drmon_schemas.jobs import JobInfo, JobSummary, Origins
from drmon_schemas.resources import Limits
from drmon_schemas.units import UNKNOWN, exact_duration, size
from drmon_schemas.wording import Wording

_ORIGINS = {
    Origin.DECLARED: "declared",
    Origin.INHERITED: "inherited",
    Origin.EQUALS_DEFAULT: "equals the default",
}


def plan_table(job: JobSummary, width: int | None) -> list[str]:
    if job.origins is None and job.planned_duration is None and job.planned_memory is None:
        return []
    limits, origins = job.enforced or job.current or Limits(), job.origins or Origins()
    # A plan that equals its limit would only repeat it.
    figures = []
    if job.planned_duration != limits.wallclock_limit:
        figures += [
            ("Planned time", exact_duration(job.planned_duration), origins.planned_duration)
        ]
    if job.planned_memory != limits.memory_limit:
        figures += [("Planned memory", size(job.planned_memory), origins.planned_memory)]
    figures += [
        ("Time limit", exact_duration(limits.wallclock_limit), origins.wallclock_limit),
        ("CPU time limit", exact_duration(limits.cpu_limit), origins.cpu_limit),
        ("Memory limit", size(limits.memory_limit), origins.memory_limit),
        ("Virtual memory limit", size(limits.virtual_memory_limit), origins.virtual_memory_limit),
    ]
    columns: list[Column[tuple[Any, ...]]] = [
        Column("WHAT", itemgetter(0)),
        Column("VALUE", itemgetter(1), right=True),
        Column("ORIGIN", lambda row: _ORIGINS.get(row[2])),
    ]
    return table(columns, [row for row in figures if row[1:] != (UNKNOWN, None)], width)


def usage_table(job: JobInfo, words: Wording, width: int | None) -> list[str]:
    def elapsed(seconds: float | None) -> str:
        return marked(exact_duration(seconds), stale=job.stale)

    held = capitalised(f"{words.slot}s held")
    times = {"Suspended": job.suspended_time, held: job.slot_time, "GPUs held": job.gpu_time}
    sizes = {"Page cache": job.cache_memory, "Shared memory": job.shared_memory, "Swap": job.swap}
    used = {"Time": elapsed(job.wallclock_time)}
    used |= {name: elapsed(seconds) for name, seconds in times.items() if seconds}
    used["CPU time"] = marked_total(job, Total.CPU_TIME, lambda time: cpu_time(time, exact=True))
    if job.normalized_cpu_time is not None:
        used["CPU, HS06-hours"] = marked_total(job, Total.NORMALIZED_CPU_TIME, hours)
    used |= {
        "Memory": marked_current(job, size(job.memory)),
        "Peak memory": marked_total(job, Total.PEAK_MEMORY, size),
        "Virtual memory": marked_current(job, size(job.virtual_memory)),
        "Read": marked_total(job, Total.READ_BYTES, size),
        "Written": marked_total(job, Total.WRITTEN_BYTES, size),
        "Processes": marked_current(job, or_unknown(job.processes)),
        **{name: marked_current(job, size(count)) for name, count in sizes.items() if count},
    }
    if job.oom_kills:
        used["OOM kills"] = marked_total(job, Total.OOM_KILLS, str)
    if job.throttled_time:
        used["CPU throttled"] = marked_total(job, Total.THROTTLED_TIME, exact_duration)
    # Altering a running job can change its requests without changing the limits that are enforced.
    limits = job.enforced or job.current or Limits()
    allowed = {
        "Time": exact_duration(limits.wallclock_limit),
        "CPU time": exact_duration(limits.cpu_limit),
    }
    if not job.allocated_machines[1:]:
        # On several hosts, each has a limit of its own.
        allowed["Memory" if job.peak_memory is None else "Peak memory"] = size(limits.memory_limit)
        allowed["Virtual memory"] = size(limits.virtual_memory_limit)
    left = {"Time": elapsed(job.wallclock_remaining)}
    columns: list[Column[str]] = [
        Column("RESOURCE", str),
        Column("USED", used.get, right=True),
        Column("LIMIT" if job.enforced else "ASKED", allowed.get, right=True),
        Column("LEFT", left.get, right=True, shown=job.wallclock_remaining is not None),
    ]
    known = [name for name in used if {used[name], allowed.get(name, UNKNOWN)} != {UNKNOWN}]
    return table(columns, known, width) if set(used.values()) != {UNKNOWN} else []
