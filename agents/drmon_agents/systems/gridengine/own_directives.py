"""How one job's script must spell a limit, where the site's forms would not grant it."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec.structs import replace

from drmon_agents.systems.gridengine.directives import LIMITS, MIB, forms
from drmon_agents.systems.gridengine.parse.defaults import Defaults
from drmon_agents.systems.gridengine.parse.limits import LARGEST, NAMES, Bounds
from drmon_agents.systems.gridengine.parse.qstat import QueueInstance
from drmon_schemas.directives import DirectiveForm, LimitName
from drmon_schemas.jobs import JobTemplate
from drmon_schemas.reports import JobReport

_ENVIRONMENT = re.compile(r"[\w.*?+-]{1,128}", re.ASCII)
_MOST_KEPT = 4096


class Cluster(NamedTuple):
    """What bears on a request. A limit or a size that is absent is not known."""

    defaults: Defaults
    #: By cluster queue: the highest of each limit on any of its hosts.
    queues: Mapping[str, Bounds] = {}
    #: The physical memory of the largest host.
    memory: int | None = None
    #: By reservation: how long a job in it may run.
    windows: Mapping[str, float] = {}
    #: Open Cluster Scheduler makes h_rss the job's cgroup limit, without multiplying it.
    whole_rss: bool = False


def queue_limits(instances: Iterable[QueueInstance]) -> dict[str, Bounds]:
    queues: dict[str, Bounds] = {}
    for instance in instances:
        highest = queues.setdefault(instance.queue, dict.fromkeys(NAMES, 0.0))
        for name in NAMES:
            highest[name] = max(highest[name], instance.limits.get(name, math.inf))
    return queues


class Speller:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        resource = next(iter(cluster.defaults.in_use), None)
        consumable = (cluster.defaults.consumables or {}).get(resource or "")
        site = forms(resource, consumable is not None and consumable.counted != "YES")
        self.site = [f for f in site if _resource(f) not in cluster.defaults.unrequestable]
        self._known: dict[object, list[DirectiveForm]] = {}

    def put_in(self, report: JobReport) -> JobReport:
        """For a job that holds slots, or has held them."""
        asked, slots = report.current, report.slots
        if not asked or asked.hard_values is None or not slots or not report.allocated_machines:
            return report
        key = (
            *(slots, asked.min_slots, asked.max_slots, asked.parallel_environment),
            *(asked.queue_name, asked.reservation_id, *asked.hard_values.items()),
        )
        if key not in self._known:
            if len(self._known) >= _MOST_KEPT:
                self._known.clear()
            self._known[key] = list(self._own(asked, slots))
        return replace(report, directives=own) if (own := self._known[key]) else report

    def _own(self, asked: JobTemplate, slots: int) -> Iterator[DirectiveForm]:
        for limit in dict.fromkeys(LIMITS.values()):
            site = [form for form in self.site if form.limit == limit]
            names = self._resources(limit, asked.hard_values or {}, [*map(_resource, site)])
            own = [self._form(name, asked, slots) for name in names]
            as_site = [
                replace(f, parts=slots if f.slot_text else 1, slot_text=None, any_script=False)
                for f in site
            ]
            if own != as_site:
                yield from own

    def _resources(self, limit: LimitName, hard: Mapping[str, float], site: list[str]) -> list[str]:
        """Any that the job asks for would keep its old value, and any default its own."""
        defaults = self.cluster.defaults
        given = [n for n in defaults.in_use if (c := (defaults.consumables or {}).get(n)) and c[1]]
        names = [name for name in (*hard, *given) if LIMITS.get(name) == limit]
        # A hard limit at the soft one would kill the job as its warning comes.
        usual = [n for n in site if n in names or n.replace("h_", "s_", 1) not in names]
        return [n for n in dict.fromkeys([*usual, *names]) if n not in defaults.unrequestable]

    def _form(self, name: str, asked: JobTemplate, slots: int) -> DirectiveForm:
        limit, hard = LIMITS[name], asked.hard_values or {}
        is_size, parts = "memory" in limit, self._parts(name, slots)
        soft = name.replace("h_", "s_", 1)
        notice = max(0.0, hard[name] - hard[soft]) if name in hard and soft in hard else 0.0
        # What the runs needed on this many slots says nothing of fewer.
        environment = asked.parallel_environment or ""
        fixed = asked.min_slots == asked.max_slots or not _ENVIRONMENT.fullmatch(environment)
        size = "" if fixed else f"-pe {environment} {slots} "
        most = self._most(name, asked, notice, parts)
        return DirectiveForm(
            limit=limit,
            text=f"#$ {size}-l {name}={{}}{'M' if is_size else ''}",
            unit=MIB if is_size else 1,
            parts=parts,
            extra=notice * parts,
            most=max(0.0, most) if most < LARGEST else None,
        )

    def _parts(self, name: str, slots: int) -> int:
        consumable = (self.cluster.defaults.consumables or {}).get(name)
        if name.endswith("_rt") or (consumable and consumable.counted != "YES"):
            return 1
        if name.endswith("_rss"):
            return slots if consumable and not self.cluster.whole_rss else 1
        return slots

    def _most(self, name: str, asked: JobTemplate, notice: float, parts: int) -> float:
        """The highest limit that a queue which the job may use would grant."""
        cluster, most = self.cluster, math.inf
        if name in NAMES:
            hard, soft = f"h{name[1:]}", f"s{name[1:]}"
            each = [min(own[hard] - notice, own[soft]) for own in self._queues(asked.queue_name)]
            most = max(each, default=math.inf) * parts
        if name.endswith("_rt"):
            most = min(most, cluster.windows.get(asked.reservation_id or "", math.inf) - notice)
        if name in cluster.defaults.largest:
            most = min(most, cluster.defaults.largest[name] - notice * parts)
        elif name in ("mem_free", "m_mem_free") and cluster.memory:
            most = min(most, cluster.memory)
        return most

    def _queues(self, request: str | None) -> list[Bounds]:
        """All of them, for a request whose pattern is not a plain one."""
        queues = self.cluster.queues
        patterns = [each.partition("@")[0] for each in (request or "*").split(",")]
        named = [own for name, own in queues.items() if any(fnmatchcase(name, p) for p in patterns)]
        return named or list(queues.values())


def _resource(form: DirectiveForm) -> str:
    return form.text.removeprefix("#$ -l ").partition("=")[0]
