"""Parses resource quota sets, as `qconf -srqs` prints them."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.gridengine.parse import qconf
from drmon_agents.systems.gridengine.parse.quantities import amount

_FILTERS = ("users", "projects", "pes", "queues", "hosts")
_TERM = re.compile(r"([+-]?)(?:\$([A-Za-z_]\w*)(?:\*(\d+\.?\d*|\.\d+))?|(\d+\.?\d*|\.\d+))")


@dataclass(frozen=True)
class Filter:
    """A rule's list of users, hosts or the like. With none included, all but the excluded match."""

    included: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    #: The list is in braces, so the limit applies to each member separately.
    each: bool = False

    @property
    def entries(self) -> tuple[str, ...]:
        return self.included + self.excluded

    @property
    def matches_all(self) -> bool:
        """For users or queues: whether the filter has no effect."""
        return not (self.each or self.excluded) and "*" in (self.included or ["*"])

    def __str__(self) -> str:
        return ",".join([*self.included, *(f"!{entry}" for entry in self.excluded)])


@dataclass(frozen=True)
class Rule:
    quota_set: str
    #: As qquota spells it: the set, then the rule's name or position.
    name: str
    users: Filter
    projects: Filter
    pes: Filter
    queues: Filter
    hosts: Filter
    #: A number or a formula. A rule with none still hides the later rules of its set.
    slots: str | None

    @property
    def variables(self) -> list[str]:
        return re.findall(r"\$([A-Za-z_]\w*)", self.slots or "")

    def limit(self, values: Mapping[str, float]) -> int | None:
        """The slots on a host that has these values; None if the formula needs other values."""
        text = self.slots or ""
        total = _formula(text, values) if "$" in text else amount(text)
        return None if total is None else math.floor(min(max(total, 0), 2**31))


def parse_rules(text: str) -> tuple[Rule, ...]:
    """The rules of the enabled sets, in order. One rule of an unknown form fails them all."""
    rules: list[Rule] = []
    fields: dict[str, str] | None = None
    limits: list[str] = []
    for word, rest in qconf.lines(text):
        if word == "{" and fields is None:
            fields, limits = {}, []
        elif fields is None:
            raise PollError(f"qconf printed {word!r} outside a quota set")
        elif word == "limit":
            limits.append(rest)
        elif word != "}":
            fields[word] = rest
        else:
            if fields.get("enabled", "").lower() in ("true", "1"):
                name = fields.get("name", "")
                rules += (_rule(name, number, line) for number, line in enumerate(limits, 1))
            fields = None
    if fields is not None:
        raise PollError("qconf did not print a whole quota set")
    return tuple(rules)


def _rule(quota_set: str, number: int, line: str) -> Rule:
    words = re.sub(r"\s*,\s*", ",", line).split()
    fields = dict(zip(words[::2], words[1::2], strict=False))
    name = f"{quota_set}/{fields.get('name', number)}"
    if len(words) % 2 or "to" not in fields or fields.keys() - {"name", "to", *_FILTERS}:
        raise PollError(f"the rule {name} has a form that drmon does not know")
    users, projects, pes, queues, hosts = (_filter(fields.get(key, "")) for key in _FILTERS)
    if any(re.search("[!&()]", entry) for entry in hosts.entries):
        raise PollError(f"the rule {name} selects hosts with a logical expression")
    hosts = Filter(_alternatives(hosts.included), _alternatives(hosts.excluded), hosts.each)
    limits = dict(limit.partition("=")[::2] for limit in fields["to"].split(","))
    return Rule(quota_set, name, users, projects, pes, queues, hosts, limits.get("slots"))


def _filter(text: str) -> Filter:
    entries = [entry for entry in text.strip("{}").split(",") if entry]
    return Filter(
        included=tuple(entry for entry in entries if not entry.startswith("!")),
        excluded=tuple(entry[1:] for entry in entries if entry.startswith("!")),
        each=text.startswith("{"),
    )


def _alternatives(entries: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(part for entry in entries for part in entry.split("|"))


def _formula(text: str, values: Mapping[str, float]) -> float | None:
    terms = list(_TERM.finditer(text))
    if "".join(term[0] for term in terms) != text:
        return None
    total = 0.0
    for sign, name, weight, number in (term.groups() for term in terms):
        value = values.get(name) if name else float(number)
        if value is None:
            return None
        total += value * float(weight or 1) * (-1 if sign == "-" else 1)
    return total if math.isfinite(total) else None
