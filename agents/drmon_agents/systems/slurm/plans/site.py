"""The cluster's settings that decide a job's limits, and whether a job just has the defaults.

Slurm writes its defaults into a job at submission, and keeps no sign of having done so. So drmon
can only compare the job's values with the defaults of that time.
"""

import math
import re
import time
from collections.abc import Iterable, Mapping

from drmon_agents.delivery.saved_state import SavedState, json_codec
from drmon_agents.scheduler import setting_history
from drmon_agents.scheduler.setting_history import Period
from drmon_agents.systems.slurm.jobs import memory
from drmon_agents.systems.slurm.jobs.requests import Request
from drmon_agents.systems.slurm.jobs.saved import RequestOrigins, SavedJob
from drmon_agents.systems.slurm.parse import values
from drmon_agents.systems.slurm.parse.configuration import Configuration, TimeLimits
from drmon_agents.systems.slurm.parse.machines import Node
from drmon_agents.systems.slurm.parse.partitions import Defaults, Memory, Partition, defaults_of
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_schemas.enums import Origin


class Site:
    """Only `update` changes the attributes."""

    def __init__(self, saved: SavedState) -> None:
        codec = json_codec(tuple[Period[dict[str, Defaults]], ...])
        self._history = saved.value("slurm-defaults", codec)
        #: Whether the cluster's settings have been read.
        self.is_known = False
        #: By partition.
        self.defaults: dict[str, Defaults] = {}
        self.nodes: Mapping[str, Node] = {}
        #: None where Slurm does not enforce the limits of QOSes and accounts.
        self.time_limits: TimeLimits | None = None
        #: A job's enforced memory limit is its allocation times this. None if there is no limit.
        self.memory_factor: float | None = None
        #: Whether a job's TRES, and so its accounting record, counts its GPUs.
        self.counts_gpus = False

    def update(
        self,
        config: Configuration,
        partitions: Mapping[str, Partition],
        nodes: Mapping[str, Node],
        time_limits: TimeLimits | None,
    ) -> None:
        self.defaults = {name: defaults_of(each, config.given) for name, each in partitions.items()}
        self.is_known, self.nodes, self.time_limits = True, nodes, time_limits
        self.memory_factor = _memory_factor(config.given)
        self.counts_gpus = "gres/gpu" in config.given.get("AccountingStorageTRES", "")
        periods = self._history.get() or ()
        self._history.put(setting_history.observed(periods, self.defaults, time.time()))

    def origins_at(self, row: Row, when: float | None) -> RequestOrigins:
        """Compares the row's limits with the defaults at the time when the job asked for them."""
        names = values.names(row.partition) or []
        periods, now = setting_history.possible(self._history.get() or (), when), self.defaults
        # A partition that is missing from a period did not exist yet, and so had no job then.
        possible = [period[name] for period in periods for name in names if name in period]
        counts_memory = {now[name].counts_memory if name in now else None for name in names}
        return RequestOrigins(
            time=_origin(_is_default_time(row, each, self.time_limits) for each in possible),
            memory=_origin(_is_default_memory(row, each) for each in possible),
            counts_memory=counts_memory.pop() if len(counts_memory) == 1 else None,
        )

    def updated_origins(
        self, old: SavedJob | None, row: Row, request: Request, now: float
    ) -> RequestOrigins:
        """A limit keeps its known origin until it is altered, even if the defaults change."""
        if old and (row.merged or row.has_ended):
            return old.origins
        submitted = self.origins_at(row, values.instant(row.submit))
        if not old:
            return submitted
        same_time = old.request.asked.time_limit == request.asked.time_limit
        same_memory = old.request.asked.min_memory == request.asked.min_memory
        altered = submitted if same_time and same_memory else self.origins_at(row, now)
        kept = old.origins
        running = old.dispatch is not None and kept.counts_memory is not None
        return RequestOrigins(
            time=(kept.time or submitted.time) if same_time else altered.time,
            memory=(kept.memory or submitted.memory) if same_memory else altered.memory,
            counts_memory=kept.counts_memory if running else submitted.counts_memory,
        )


def _memory_factor(settings: Mapping[str, str]) -> float | None:
    factors = []
    gathers = settings.get("JobAcctGatherType", "").endswith(("linux", "cgroup"))
    if gathers and "overmemorykill" in settings.get("JobAcctGatherParams", "").lower():
        factors.append(1.0)
    if "cgroup" in settings.get("TaskPlugin", ""):
        if settings.get("ConstrainRAMSpace") == "yes":
            factors.append(_fraction(settings.get("AllowedRAMSpace"), 1.0))
        elif settings.get("ConstrainSwapSpace") == "yes":
            # The limit on memory plus swap is then the only limit on memory.
            factors.append(1.0 + _fraction(settings.get("AllowedSwapSpace"), 0.0))
    return min(factors, default=None)


def _fraction(percent: str | None, default: float) -> float:
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?)%?", percent or "")
    return float(match[1]) / 100 if match else default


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
    """Slurm takes DefMemPerGPU first, and then DefMemPerCPU or DefMemPerNode."""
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
