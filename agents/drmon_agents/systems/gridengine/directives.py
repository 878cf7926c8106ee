"""How a job script spells a limit: the site's usual forms, and the forms that one job needs."""

import math
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec.structs import replace

from drmon_agents.systems.gridengine.parse.defaults import MEMORY_RESOURCES, Defaults
from drmon_agents.systems.gridengine.parse.limits import LARGEST, NAMES, Bounds
from drmon_schemas.directives import DirectiveForm, LimitName
from drmon_schemas.jobs import JobTemplate
from drmon_schemas.reports import JobReport

RESOURCE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,63}")

_MIB = 2**20
_PE_NAME = re.compile(r"[\w.*?+-]{1,128}", re.ASCII)
_CACHE_SIZE = 4096
#: The limit that a request for each resource sets.
_LIMITS: dict[str, LimitName] = {
    **dict.fromkeys(("h_rt", "s_rt", "d_rt"), "wallclock_limit"),
    **dict.fromkeys(("h_cpu", "s_cpu"), "cpu_limit"),
    **dict.fromkeys(MEMORY_RESOURCES, "memory_limit"),
    # These limit the address space. Set to a job's resident size, any of them would kill the job.
    **dict.fromkeys(("h_vmem", "s_vmem", "h_data", "s_data"), "virtual_memory_limit"),
}
#: The resources with which a script may already set each limit. Soft limits count, because adding
#: a hard limit below one would kill the job before its warning signal.
_SET_BY: dict[LimitName, str] = {
    "wallclock_limit": "[hsd]_rt",
    "cpu_limit": "[hs]_cpu",
    "memory_limit": "[hs]_rss|virtual_free|vf|(?:m_)?mem_free|mf|mem|memory",
    "virtual_memory_limit": "[hs]_vmem",
}


def forms(memory_resource: str | None, per_job: bool = False) -> list[DirectiveForm]:
    """For a site that plans memory with this consumable, which is per slot unless `per_job`.

    Under h_vmem, s_vmem or h_data, only the virtual memory limit reaches the scheduler's plan.
    """

    def form(resource: str) -> DirectiveForm:
        plain = _plain_form(resource)
        # Grid Engine multiplies any other resource by the job's slots on each host.
        whole_job = resource.endswith(("_rt", "_rss")) or (per_job and resource == memory_resource)
        # qsub takes any resources together, and the last value of each.
        any_script = "memory" in plain.limit
        return replace(plain, slot_text=None if whole_job else plain.text, any_script=any_script)

    resources = ("h_rt", "h_cpu", "h_rss", "h_vmem", memory_resource)
    return [form(resource) for resource in dict.fromkeys(resources) if resource]


def left_out(script: str) -> dict[LimitName, str]:
    """The limits that must get no directive in this script, each with the reason."""
    # qsub reads directives anywhere in the script.
    text = " ".join(line[2:].partition("#")[0] for line in script.split("\n") if line[:2] == "#$")
    if "-clear" in text.split():
        return dict.fromkeys(_SET_BY, "the script's -clear would drop it")
    return {
        limit: f"the script sets {found[1]}"
        for limit, names in _SET_BY.items()
        if (found := re.search(rf"""[\s,'"]({names})\s*=""", text))
    }


class SiteLimits(NamedTuple):
    """The facts of a cell that decide whether a request is granted. An absent value is unknown."""

    defaults: Defaults
    #: By cluster queue: the highest value of each limit on any of the queue's hosts.
    queues: Mapping[str, Bounds] = {}
    #: The physical memory of the largest host.
    memory: int | None = None
    #: By reservation: how long a job in it may run.
    reservations: Mapping[str, float] = {}
    #: Open Cluster Scheduler makes h_rss the job's cgroup limit, without multiplying it.
    rss_per_job: bool = False


class DirectiveForms:
    """Gives a job forms of its own where the site's forms would not get it the intended limit."""

    def __init__(self, site: SiteLimits) -> None:
        self.site = site
        resource = next(iter(site.defaults.in_use), None)
        consumable = site.defaults.consumable(resource or "")
        usual = forms(resource, consumable is not None and not consumable.per_slot)
        self.site_forms = [f for f in usual if _resource(f) not in site.defaults.unrequestable]
        #: By request, which many jobs share.
        self._cache: dict[object, list[DirectiveForm]] = {}

    def apply(self, report: JobReport) -> JobReport:
        """Only a job that holds slots, or has held them, gets forms."""
        request, slots = report.current, report.slots
        if not request or request.hard_values is None or not slots or not report.allocated_machines:
            return report
        key = (
            *(slots, request.min_slots, request.max_slots, request.parallel_environment),
            *(request.queue_name, request.reservation_id, *request.hard_values.items()),
        )
        if key not in self._cache:
            if len(self._cache) >= _CACHE_SIZE:
                self._cache.clear()
            self._cache[key] = list(self._job_forms(request, slots))
        return replace(report, directives=found) if (found := self._cache[key]) else report

    def _job_forms(self, request: JobTemplate, slots: int) -> Iterator[DirectiveForm]:
        """The forms of each limit for which the job's differ from the site's."""
        for limit in dict.fromkeys(_LIMITS.values()):
            usual = [form for form in self.site_forms if form.limit == limit]
            names = self._resources(limit, request.hard_values or {}, [*map(_resource, usual)])
            needed = [self._form(name, request, slots) for name in names]
            usual_for_job = [
                replace(f, parts=slots if f.slot_text else 1, slot_text=None, any_script=False)
                for f in usual
            ]
            if needed != usual_for_job:
                yield from needed

    def _resources(
        self, limit: LimitName, hard: Mapping[str, float], usual: list[str]
    ) -> list[str]:
        """The resources to set for a limit: the usual ones, and all others that would still bind.

        A resource still binds if the job's script requests it, or if it has a default.
        """
        defaults = self.site.defaults
        with_default = [n for n in defaults.in_use if (c := defaults.consumable(n)) and c.default]
        names = [name for name in (*hard, *with_default) if _LIMITS.get(name) == limit]
        # A job with only a soft limit gets no hard one, which would kill it as its warning comes.
        usual = [n for n in usual if n in names or n.replace("h_", "s_", 1) not in names]
        return [n for n in dict.fromkeys([*usual, *names]) if n not in defaults.unrequestable]

    def _form(self, name: str, request: JobTemplate, slots: int) -> DirectiveForm:
        hard, soft = request.hard_values or {}, name.replace("h_", "s_", 1)
        # The gap between the job's soft and hard limits is kept.
        gap = max(0.0, hard[name] - hard[soft]) if name in hard and soft in hard else 0.0
        # A range of slots is pinned, since usage on this many slots says nothing of fewer.
        pe = request.parallel_environment or ""
        pin = request.min_slots != request.max_slots and _PE_NAME.fullmatch(pe)
        parts = self._multiplier(name, slots)
        most = self._highest_granted(name, request, gap, parts)
        return replace(
            _plain_form(name, f"-pe {pe} {slots} " if pin else ""),
            parts=parts,
            extra=gap * parts,
            most=max(0.0, most) if most < LARGEST else None,
        )

    def _multiplier(self, name: str, slots: int) -> int:
        """The factor by which Grid Engine multiplies a request for the resource."""
        consumable = self.site.defaults.consumable(name)
        if name.endswith("_rt") or (consumable and not consumable.per_slot):
            return 1
        if name.endswith("_rss"):
            return slots if consumable and not self.site.rss_per_job else 1
        return slots

    def _highest_granted(self, name: str, request: JobTemplate, gap: float, parts: int) -> float:
        """The highest limit for the whole job that one of its queues and hosts would grant."""
        site, most = self.site, math.inf
        if name in NAMES:
            hard, soft = f"h{name[1:]}", f"s{name[1:]}"
            each = [min(q[hard] - gap, q[soft]) for q in self._queues(request.queue_name)]
            most = max(each, default=math.inf) * parts
        if name.endswith("_rt"):
            most = min(most, site.reservations.get(request.reservation_id or "", math.inf) - gap)
        if name in site.defaults.largest:
            most = min(most, site.defaults.largest[name] - gap * parts)
        elif name in ("mem_free", "m_mem_free") and site.memory:
            most = min(most, site.memory)
        return most

    def _queues(self, request: str | None) -> list[Bounds]:
        """The limits of the queues that `qsub -q` names; of all queues, for a complex pattern."""
        queues = self.site.queues
        patterns = [each.partition("@")[0] for each in (request or "*").split(",")]
        named = [q for name, q in queues.items() if any(fnmatchcase(name, p) for p in patterns)]
        return named or list(queues.values())


def _plain_form(resource: str, options: str = "") -> DirectiveForm:
    limit = _LIMITS[resource]
    unit, suffix = (_MIB, "M") if "memory" in limit else (1, "")
    return DirectiveForm(limit=limit, text=f"#$ {options}-l {resource}={{}}{suffix}", unit=unit)


def _resource(form: DirectiveForm) -> str:
    return form.text.removeprefix("#$ -l ").partition("=")[0]
