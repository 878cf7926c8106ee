"""The time and memory that Slurm plans a job with, and whether they are just the defaults.

Slurm writes its defaults into a job at submission, and keeps no sign of having done so. So drmon
can only compare the job's values with the defaults of that time.
"""

import math
from collections.abc import Iterable

from drmon_agents.systems.slurm.jobs import memory
from drmon_agents.systems.slurm.jobs.requests import Request
from drmon_agents.systems.slurm.jobs.saved import RequestOrigins, SavedJob
from drmon_agents.systems.slurm.parse import values
from drmon_agents.systems.slurm.parse.configuration import TimeLimits
from drmon_agents.systems.slurm.parse.partitions import Defaults, Memory
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_agents.systems.slurm.plans.site import Site
from drmon_schemas.enums import Origin
from drmon_schemas.jobs import Origins
from drmon_schemas.reports import JobReport


def origins_at(row: Row, when: float | None, site: Site) -> RequestOrigins:
    """Compares the row's limits with the defaults at the time when the job asked for them."""
    names = values.names(row.partition) or []
    possible, now = site.defaults_at(when, names), site.defaults
    counts_memory = {now[name].counts_memory if name in now else None for name in names}
    return RequestOrigins(
        time=_origin(_is_default_time(row, each, site.time_limits) for each in possible),
        memory=_origin(_is_default_memory(row, each) for each in possible),
        counts_memory=counts_memory.pop() if len(counts_memory) == 1 else None,
    )


def updated_origins(
    old: SavedJob | None, row: Row, request: Request, now: float, site: Site
) -> RequestOrigins:
    """A limit keeps its known origin until the limit is altered, even if the defaults change."""
    if old and (row.merged or row.has_ended):
        return old.origins
    submitted = origins_at(row, values.instant(row.submit), site)
    if not old:
        return submitted
    same_time = old.request.asked.time_limit == request.asked.time_limit
    same_memory = old.request.asked.min_memory == request.asked.min_memory
    altered = submitted if same_time and same_memory else origins_at(row, now, site)
    kept = old.origins
    running = old.dispatch is not None and kept.counts_memory is not None
    return RequestOrigins(
        time=(kept.time or submitted.time) if same_time else altered.time,
        memory=(kept.memory or submitted.memory) if same_memory else altered.memory,
        counts_memory=kept.counts_memory if running else submitted.counts_memory,
    )


def add_plan(report: JobReport, row: Row, found: RequestOrigins) -> None:
    limit = values.time_limit(row.time_limit)
    resources = values.tres(row.tres)
    size = values.size(resources.get("mem")) or None
    # The jobcomp file has the TRES of the request, which whole cores may have enlarged. A job that
    # waits for all of a node's memory shows the size of an arbitrary node.
    exact = resources.get("cpu") == row.cpus if row.has_nodes else row.min_memory != "0"
    set_aside = size if found.counts_memory and exact else None
    origins = Origins(
        wallclock_limit=found.time if limit else None,
        memory_limit=found.memory if size else None,
        planned_duration=found.time if limit else None,
        planned_memory=found.memory if set_aside else None,
    )
    report.planned_duration, report.planned_memory = limit or None, set_aside
    report.origins = None if origins == Origins() else origins


def _origin(is_default: Iterable[bool | None]) -> Origin | None:
    """A value counts as declared only if it is known to differ from every possible default."""
    found = set(is_default)
    if True in found:
        return Origin.EQUALS_DEFAULT
    return Origin.DECLARED if found == {False} else None


def _is_default_time(row: Row, defaults: Defaults, limits: TimeLimits | None) -> bool | None:
    if not (limit := values.time_limit(row.time_limit)):
        return None
    if defaults.time or limits is None:
        return limit == (defaults.time or defaults.max_time)
    # With no DefaultTime, a job may get the limit of its partition's QOS, its own, or its account.
    unknown: set[float | None] = {None}
    times = set(limits.by_qos.get(defaults.qos, unknown)) if defaults.qos else set()
    if qos := values.free_text(row.qos):
        times |= limits.by_qos.get(qos, unknown)
    elif any({limit, None} & each for each in limits.by_qos.values()):
        # The record of an ended job does not name its QOS, and some QOS may give this limit.
        times.add(None)
    # A QOS's limit overrides the account's.
    if not any(times):
        times |= limits.by_account.get(row.account, unknown)
    if limit == defaults.max_time or limit in times:
        return True
    return None if None in times else False


def _is_default_memory(row: Row, defaults: Defaults) -> bool | None:
    resources = values.tres(row.asked_tres or row.tres)
    if not (total := values.size(resources.get("mem"))):
        return None
    # The size for each CPU or each node, which sacct and the jobcomp file lack.
    each = values.size(values.text(row.min_memory))
    if gpus := values.gpu_count(resources):
        if defaults.memory_per_gpu and total == gpus * defaults.memory_per_gpu:
            return True
        if each == 0:
            return None
    default = defaults.memory
    if default == Memory():
        # With no default, a job gets the maximum, or else all of a node's memory, shown as 0.
        if each == 0:
            return True
        default = defaults.max_memory
        if default == Memory():
            return None if each is None else False
    count = values.number(resources.get("cpu" if default.per_cpu else "node"))
    if not count:
        return None
    size, most = default.per_cpu or default.per_node or 0, defaults.max_memory.per_cpu
    if default.per_cpu and most and size > most:
        # Above MaxMemPerCPU, Slurm gives the job more CPUs and divides the default among them.
        share = math.ceil(size / math.ceil(size / most) / values.MIB) * values.MIB
        return each == share if each else total in (size * count, share * count)
    if default.per_cpu and row.has_nodes and row.threads not in ("", "*"):
        # Slurm multiplies by the threads that the job may use, not by all threads of its cores.
        request = memory.request_of(row)
        return each == size and (request is None or request.option == "--mem-per-cpu")
    return each in (None, size) and total == size * count
