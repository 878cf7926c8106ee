"""How a Grid Engine job script spells a limit."""

import re

from drmon_agents.systems.gridengine.parse.defaults import MEMORY_RESOURCES
from drmon_schemas.directives import DirectiveForm, LimitName

MIB = 2**20
RESOURCE = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,63}")

#: What each resource limits, or sets aside.
LIMITS: dict[str, LimitName] = {
    **dict.fromkeys(("h_rt", "s_rt", "d_rt"), "wallclock_limit"),
    **dict.fromkeys(("h_cpu", "s_cpu"), "cpu_limit"),
    **dict.fromkeys(MEMORY_RESOURCES, "memory_limit"),
    # A job's resident size, asked for as any of these, would kill it.
    **dict.fromkeys(("h_vmem", "s_vmem", "h_data", "s_data"), "virtual_memory_limit"),
}


def forms(memory_resource: str | None, per_job: bool = False) -> list[DirectiveForm]:
    """For a site that plans memory with this consumable: per slot, or `per_job`.

    Under h_vmem, s_vmem or h_data, only the virtual memory limit reaches the scheduler's plan.
    """

    def form(resource: str) -> DirectiveForm:
        is_size = "memory" in LIMITS[resource]
        text = f"#$ -l {resource}={{}}{'M' if is_size else ''}"
        # Grid Engine multiplies the rest by the job's slots on each host.
        whole = resource.endswith(("_rt", "_rss")) or (per_job and resource == memory_resource)
        return DirectiveForm(
            limit=LIMITS[resource],
            text=text,
            unit=MIB if is_size else 1,
            slot_text=None if whole else text,
            # qsub takes any resources together, and the last value of each.
            any_script=is_size,
        )

    resources = ("h_rt", "h_cpu", "h_rss", "h_vmem", memory_resource)
    return [form(resource) for resource in dict.fromkeys(resources) if resource]


FORMS = forms(None)

#: What a script may set each limit with. A hard limit below its soft one would spoil the warning.
_RESOURCES: dict[LimitName, str] = {
    "wallclock_limit": "[hsd]_rt",
    "cpu_limit": "[hs]_cpu",
    "memory_limit": "[hs]_rss|virtual_free|vf|(?:m_)?mem_free|mf|mem|memory",
    "virtual_memory_limit": "[hs]_vmem",
}


def taken(script: str) -> dict[LimitName, str]:
    """The limits that must be left to this script, and why."""
    # qsub reads directives anywhere in the script.
    own = " ".join(line[2:].partition("#")[0] for line in script.split("\n") if line[:2] == "#$")
    if "-clear" in own.split():
        return dict.fromkeys(_RESOURCES, "the script's -clear would drop it")
    return {
        limit: f"the script sets {found[1]}"
        for limit, names in _RESOURCES.items()
        if (found := re.search(rf"""[\s,'"]({names})\s*=""", own))
    }
