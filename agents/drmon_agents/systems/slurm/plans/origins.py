"""What Slurm plans a job with, and whether that is more than a default.

Slurm writes its defaults into a job when it is submitted, and keeps no sign of having done so.
"""

import math
from collections.abc import Iterable, Mapping

import msgspec
from msgspec.structs import replace

from drmon_agents.delivery.saved_state import SavedState, json_codec
from drmon_agents.scheduler import setting_history
from drmon_agents.scheduler.setting_history import Period
from drmon_agents.systems.slurm.commands.cluster import TimeLimits, Times
from drmon_agents.systems.slurm.jobs import memory
from drmon_agents.systems.slurm.parse import values
from drmon_agents.systems.slurm.parse.defaults import Defaults, Memory
from drmon_agents.systems.slurm.parse.machines import Node
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_schemas.enums import Origin
from drmon_schemas.jobs import Origins
from drmon_schemas.reports import JobReport

_MIB = 2**20


class RequestOrigins(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What was made of a job's request when it was first seen. None is not known."""

    time: Origin | None = None
    memory: Origin | None = None
    counts_memory: bool | None = None


class Site:
    """The cluster's settings that decide what a job is planned with."""

    def __init__(self, saved: SavedState) -> None:
        self._history = saved.value(
            "slurm-defaults", json_codec(tuple[Period[dict[str, Defaults]], ...])
        )
        #: None where Slurm enforces no limits of QOSes and accounts.
        self.walls: TimeLimits | None = None
        self.nodes: Mapping[str, Node] = {}
        #: The part of its memory that a job is held to, or None if it is not.
        self.memory_share: float | None = None
        #: Whether a job's TRES, and so its record, has its GPUs.
        self.counts_gpus = False

    @property
    def history(self) -> tuple[Period[dict[str, Defaults]], ...]:
        """The partitions' defaults, as they have been over time."""
        return self._history.get() or ()

    @property
    def defaults(self) -> dict[str, Defaults]:
        return self.history[-1].value if self.history else {}

    def max_time(self, partition: str) -> float | None:
        return self.defaults[partition].max_time if partition in self.defaults else None

    def observe(self, defaults: dict[str, Defaults], now: float) -> None:
        self._history.put(setting_history.observed(self.history, defaults, now))

    def basis(self, row: Row, when: float | None) -> RequestOrigins:
        """For a request that was made at that time."""
        names = values.names(row.partition) or []
        then = [
            period.get(name)
            for period in setting_history.possible(self.history, when)
            for name in names
        ]
        now = self.defaults
        counts = {now[name].counts_memory if name in now else None for name in names}
        # A partition that was made since has had no job before.
        known = [each for each in then if each]
        return RequestOrigins(
            time=_origin(_is_default_time(row, each, self.walls) for each in known),
            memory=_origin(_is_default_memory(row, each) for each in known),
            counts_memory=counts.pop() if len(counts) == 1 else None,
        )


def planned(report: JobReport, row: Row, basis: RequestOrigins) -> JobReport:
    limit = values.time_limit(row.time_limit)
    resources = values.tres(row.tres)
    size = values.size(resources.get("mem")) or None
    # The jobcomp file has the request, to which whole cores may have added. A job that waits for
    # all of a node's memory shows that of some node.
    sure = resources.get("cpu") == row.cpus if row.has_nodes else row.min_memory != "0"
    set_aside = size if basis.counts_memory and sure else None
    origins = Origins(
        wallclock_limit=basis.time if limit else None,
        memory_limit=basis.memory if size else None,
        planned_duration=basis.time if limit else None,
        planned_memory=basis.memory if set_aside else None,
    )
    return replace(
        report,
        planned_duration=limit or None,
        planned_memory=set_aside,
        origins=None if origins == Origins() else origins,
    )


def _origin(verdicts: Iterable[bool | None]) -> Origin | None:
    found = set(verdicts)
    if True in found:
        return Origin.EQUALS_DEFAULT
    return Origin.DECLARED if found == {False} else None


def _is_default_time(row: Row, defaults: Defaults, walls: TimeLimits | None) -> bool | None:
    if not (limit := values.time_limit(row.time_limit)):
        return None
    if defaults.time or walls is None:
        return limit == (defaults.time or defaults.max_time)
    unknown: Times = {None}
    qos = values.free_text(row.qos)
    times = set(walls.by_qos.get(defaults.qos, unknown)) if defaults.qos else set()
    if qos:
        times |= walls.by_qos.get(qos, unknown)
    elif any({limit, None} & each for each in walls.by_qos.values()):
        # A record of an ended job does not name its QOS.
        times.add(None)
    # A QOS's limit stands in for the account's.
    if not any(times):
        times |= walls.by_account.get(row.account, unknown)
    most = defaults.max_time or math.inf
    if limit == most or limit in times:
        return True
    return None if None in times else False


def _is_default_memory(row: Row, defaults: Defaults) -> bool | None:
    resources = values.tres(row.asked_tres or row.tres)
    if not (total := values.size(resources.get("mem"))):
        return None
    # For each CPU or each node. Records of ended jobs lack it.
    each = values.size(values.text(row.min_memory))
    if gpus := values.gpu_count(resources):
        if defaults.memory_per_gpu and total == gpus * defaults.memory_per_gpu:
            return True
        if each == 0:
            return None
    default = defaults.memory
    if default == Memory():
        # With no default, a job gets all that it may have.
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
        # Slurm gives the job more CPUs, with a share of the default for each.
        share = math.ceil(size / math.ceil(size / most) / _MIB) * _MIB
        return each == share if each else total in (size * count, share * count)
    if default.per_cpu and row.has_nodes and row.threads not in ("", "*"):
        # Slurm multiplies by the threads that the job may use, not by all those of its cores.
        form = memory.asked(row)
        return each == size and (form is None or form.option == "--mem-per-cpu")
    return each in (None, size) and total == size * count
