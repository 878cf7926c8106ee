"""The cluster's settings that decide a job's limits, as of the last poll."""

import re
from collections.abc import Mapping

from drmon_agents.delivery.saved_state import SavedState, json_codec
from drmon_agents.scheduler import setting_history
from drmon_agents.scheduler.setting_history import Period
from drmon_agents.systems.slurm.parse.configuration import Configuration, TimeLimits
from drmon_agents.systems.slurm.parse.machines import Node
from drmon_agents.systems.slurm.parse.partitions import Defaults, Partition, defaults_of


class Site:
    """Only `update` changes the attributes."""

    def __init__(self, saved: SavedState) -> None:
        codec = json_codec(tuple[Period[dict[str, Defaults]], ...])
        self._history = saved.value("slurm-defaults", codec)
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
        now: float,
    ) -> None:
        self.defaults = {name: defaults_of(each, config.given) for name, each in partitions.items()}
        self.nodes, self.time_limits = nodes, time_limits
        self.memory_factor = _memory_factor(config.given)
        self.counts_gpus = "gres/gpu" in config.given.get("AccountingStorageTRES", "")
        self._history.put(setting_history.observed(self._history.get() or (), self.defaults, now))

    def max_time(self, partition: str) -> float | None:
        return self.defaults[partition].max_time if partition in self.defaults else None

    def defaults_at(self, when: float | None, partitions: list[str]) -> list[Defaults]:
        """Each set of defaults that one of these partitions may have had at that time."""
        periods = setting_history.possible(self._history.get() or (), when)
        # A partition that is missing from a period did not exist yet, and so had no job then.
        return [period[name] for period in periods for name in partitions if name in period]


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
