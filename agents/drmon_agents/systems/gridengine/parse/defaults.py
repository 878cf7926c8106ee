"""What a cell gives a job that asks for nothing, and the parsers of where it says so."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from drmon_agents.systems.gridengine.parse import limits, qconf
from drmon_agents.systems.gridengine.parse.quantities import amount

#: The resources that sites plan memory with. Those for resident memory come first. Type alone
#: does not tell: scratch space and a GPU's memory are MEMORY consumables too.
MEMORY_RESOURCES = (
    *("mem_free", "m_mem_free", "h_rss", "s_rss", "ram_free", "ram", "mem", "memory"),
    *("virtual_free", "h_data", "h_vmem", "s_vmem"),
)


class Consumable(NamedTuple):
    #: YES for each slot, JOB once, or HOST for each host.
    counted: str
    default: float


class Requests(NamedTuple):
    """The hard requests of the cell's sge_request file, which qsub adds as if they were typed."""

    amounts: Mapping[str, float] = {}
    #: From when the file is known to have said so, in Unix seconds.
    since: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Defaults:
    """None is what could not be read."""

    #: `default_duration`, which may be infinity.
    duration: float | None = None
    consumables: Mapping[str, Consumable] | None = None
    requests: Requests | None = None
    #: By `queue@host`: whether it, its host or the cell has a capacity for a memory resource.
    #: Without one, nothing is set aside and no default applies. An absent name is not known.
    capacities: Mapping[str, Mapping[str, bool]] = field(default_factory=dict)
    #: The most of each memory consumable that one host has, where every host's is known.
    largest: Mapping[str, float] = field(default_factory=dict)
    #: The resources that qsub refuses a request for.
    unrequestable: frozenset[str] = frozenset()
    #: From when `duration` and `consumables` are known to have been so, in Unix seconds.
    since: float = 0.0

    @cached_property
    def in_use(self) -> list[str]:
        """The consumables that the cell plans memory with, the most telling first."""
        used = {name for own in self.capacities.values() for name, has in own.items() if has}
        return [name for name in MEMORY_RESOURCES if name in used]


def parse_default_duration(text: str) -> float | None:
    """From `qconf -ssconf`."""
    return amount(dict(qconf.lines(text)).get("default_duration", ""))


def parse_flush_time(text: str) -> float | None:
    """From `qconf -sconf`: how long an accounting line may wait. None if none is written."""
    params = dict(qconf.lines(text)).get("reporting_params", "").lower()
    values = dict(re.findall(r"(\w+)=([^\s,;]+)", params))
    if values.get("accounting", "true") not in ("true", "1"):
        return None
    return amount(values.get("accounting_flush_time") or values.get("flush_time", "15"))


def parse_complex(text: str) -> tuple[dict[str, Consumable], dict[str, str]]:
    """From `qconf -sc`: the memory consumables, and all names by their shortcuts."""
    consumables, names = {}, {}
    for line in text.splitlines():
        if line.startswith("#") or len(words := line.split()) < 7:
            continue
        name, shortcut, kind, _, _, counted, default = words[:7]
        names[shortcut] = name
        if name in MEMORY_RESOURCES and kind == "MEMORY" and counted != "NO":
            consumables[name] = Consumable(counted, amount(default) or 0.0)
    return consumables, names


def parse_unrequestable(text: str) -> frozenset[str]:
    """From `qconf -sc`."""
    rows = (line.split() for line in text.splitlines() if not line.startswith("#"))
    return frozenset(words[0] for words in rows if words[4:5] == ["NO"])


def parse_requests(text: str, shortcuts: Mapping[str, str]) -> dict[str, float]:
    """From an sge_request file. It raises ValueError for an open quote."""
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
        texts = dict(item.partition("=")[::2] for item in qconf.items(values))
        found[host] = {k: v for k, v in limits.amounts(texts).items() if k in MEMORY_RESOURCES}
    return found


def parse_cpu_scaling(text: str) -> dict[str, float]:
    """From `qconf -se`: what each host's `usage_scaling` multiplies CPU time by in `qstat -j`."""
    return {
        host: amount(dict(item.partition("=")[::2] for item in qconf.items(value)).get("cpu", "1"))
        or 0.0
        for host, value in qconf.attribute(text, "hostname", "usage_scaling").items()
    }


def shows_reserved_usage(text: str) -> bool:
    """From `qconf -sconf`: whether `qstat -j` has the slots' time in place of CPU time."""
    params = dict(qconf.lines(text)).get("execd_params", "")
    return bool(re.search(r"\bSHARETREE_RESERVED_USAGE(?:=(?:true|1)\b|(?!=))", params, re.I))
