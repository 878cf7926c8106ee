"""A cell's defaults for jobs, and the parsers of the qconf output and the file that hold them."""

import math
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from drmon_agents.systems.gridengine.parse import limits, qconf
from drmon_agents.systems.gridengine.parse.quantities import amount

#: How long before a reservation's end its jobs are killed, unless the site says otherwise.
DEFAULT_DURATION_OFFSET = 60.0
#: The resources that sites plan memory with, those for resident memory first. They are listed by
#: name because scratch space and a GPU's memory are also consumables of the type MEMORY.
MEMORY_RESOURCES = (
    *("mem_free", "m_mem_free", "h_rss", "s_rss", "ram_free", "ram", "mem", "memory"),
    *("virtual_free", "h_data", "h_vmem", "s_vmem"),
)


class Consumable(NamedTuple):
    #: YES for each slot, JOB once, or HOST for each host.
    counted: str
    default: float

    @property
    def per_slot(self) -> bool:
        return self.counted == "YES"


class SiteRequests(NamedTuple):
    """The hard requests of the cell's sge_request file, which qsub adds as if they were typed."""

    amounts: Mapping[str, float] = {}
    #: Since when the file is known to have held these requests, in Unix seconds.
    since: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Defaults:
    """A field is None if its source could not be read."""

    #: `default_duration`, which may be infinity.
    duration: float | None = None
    consumables: Mapping[str, Consumable] | None = None
    requests: SiteRequests | None = None
    #: By `queue@host`, then by memory resource: see `has_capacity`.
    capacities: Mapping[str, Mapping[str, bool]] = field(default_factory=dict)
    #: The largest host capacity of each memory consumable whose capacity is known on every host.
    largest: Mapping[str, float] = field(default_factory=dict)
    #: The resources that qsub refuses a request for.
    unrequestable: frozenset[str] = frozenset()
    #: Since when `duration` and `consumables` are known to have had these values, in Unix seconds.
    since: float = 0.0

    @cached_property
    def in_use(self) -> list[str]:
        """The consumables that the cell plans memory with, in the order of MEMORY_RESOURCES."""
        used = {name for own in self.capacities.values() for name, has in own.items() if has}
        return [name for name in MEMORY_RESOURCES if name in used]

    def consumable(self, name: str) -> Consumable | None:
        return (self.consumables or {}).get(name)

    def has_capacity(self, instance: str, resource: str) -> bool | None:
        """Whether a queue instance, its host or the cell has a capacity. None if not known.

        Without a capacity, the scheduler sets nothing aside and the default does not apply.
        """
        return self.capacities.get(instance, {}).get(resource)

    def requests_at(self, submitted: float | None) -> Mapping[str, float] | None:
        """The requests that sge_request added to a job. None if the file is newer than the job."""
        # Submission times are cut to seconds.
        if self.requests and submitted and submitted >= math.floor(self.requests.since):
            return self.requests.amounts
        return None


def parse_duration_offset(text: str) -> float:
    """From `qconf -ssconf`."""
    setting = re.search(r"DURATION_OFFSET=([\d:]+)", text, re.I)
    offset = amount(setting[1]) if setting else None
    return DEFAULT_DURATION_OFFSET if offset is None else offset


def parse_flush_time(text: str) -> float | None:
    """From `qconf -sconf`: how long the qmaster may buffer a line. None if accounting is off."""
    params = qconf.settings(text).get("reporting_params", "").lower()
    values = dict(re.findall(r"(\w+)=([^\s,;]+)", params))
    if values.get("accounting", "true") not in ("true", "1"):
        return None
    return amount(values.get("accounting_flush_time") or values.get("flush_time", "15"))


def parse_complex(text: str) -> tuple[dict[str, Consumable], dict[str, str], frozenset[str]]:
    """From `qconf -sc`: the memory consumables, all names by shortcut, and the unrequestable."""
    consumables, names, unrequestable = {}, {}, set()
    for line in text.splitlines():
        if line.startswith("#") or len(words := line.split()) < 7:
            continue
        name, shortcut, kind, _, requestable, counted, default = words[:7]
        names[shortcut] = name
        if requestable == "NO":
            unrequestable.add(name)
        if name in MEMORY_RESOURCES and kind == "MEMORY" and counted != "NO":
            consumables[name] = Consumable(counted, amount(default) or 0.0)
    return consumables, names, frozenset(unrequestable)


def parse_requests(text: str, shortcuts: Mapping[str, str]) -> dict[str, float]:
    """From an sge_request file. Raises ValueError for an unclosed quote."""
    texts: dict[str, str] = {}
    hard = True
    words = iter(shlex.split(text, comments=True))
    for word in words:
        if word in ("-hard", "-soft"):
            hard = word == "-hard"
        elif word == "-clear":
            texts.clear()
        elif word == "-l" and hard:
            listed = next(words, "")
            while listed.endswith(",") and (more := next(words, "")):
                listed += more
            for request in qconf.items(listed):
                name, _, value = request.partition("=")
                texts[shortcuts.get(name, name)] = value
    return limits.amounts(texts)


def parse_capacities(text: str, name_key: str) -> dict[str, frozenset[str]]:
    """From `qconf -se` or `-sq`: the memory resources that each object's complex_values name."""
    return {
        name: frozenset(
            resource
            for item in qconf.items(values.replace("[", " ").replace("]", " "))
            for resource in item.split("=")[:-1]
            if resource in MEMORY_RESOURCES
        )
        for name, values in qconf.attribute(text, name_key, "complex_values").items()
    }


def parse_host_memory(text: str) -> dict[str, dict[str, float]]:
    """From `qconf -se`: each host's capacities of the memory resources."""
    found = {}
    for host, values in qconf.attribute(text, "hostname", "complex_values").items():
        amounts = limits.amounts(qconf.assignments(values))
        found[host] = {k: v for k, v in amounts.items() if k in MEMORY_RESOURCES}
    return found


def parse_cpu_scaling(text: str) -> dict[str, float]:
    """From `qconf -se`: each host's `usage_scaling` factor, which `qstat -j` applies to CPU."""
    return {
        host: amount(qconf.assignments(value).get("cpu", "1")) or 0.0
        for host, value in qconf.attribute(text, "hostname", "usage_scaling").items()
    }


def shows_reserved_usage(text: str) -> bool:
    """From `qconf -sconf`: whether `qstat -j` shows slots times wallclock as the CPU time."""
    params = qconf.settings(text).get("execd_params", "")
    return bool(re.search(r"\bSHARETREE_RESERVED_USAGE(?:=(?:true|1)\b|(?!=))", params, re.I))
