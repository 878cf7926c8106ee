"""The four limits: how a new one is rounded, and which lines of a script ask for it."""

import math
from typing import NamedTuple

from drmon_schemas.directives import DirectiveForm, LimitName

MIB = 2**20


class Kind(NamedTuple):
    field: LimitName
    words: str
    #: A suggestion is a multiple of `step`, and at least `headroom` above the need.
    step: int
    headroom: int

    def formatted(self, figure: float) -> str:
        return f"{figure / MIB:.0f} MiB" if "memory" in self.field else f"{figure:.0f} s"

    def with_margin(self, need: float, margin: float, forms: list[DirectiveForm]) -> int:
        """`forms` are those for this limit."""
        least = max((form.least or 0 for form in forms), default=0)
        return math.ceil(max(need * margin, need + self.headroom, least) / self.step) * self.step


TIME = Kind("wallclock_limit", "run time", 60, 10)
CPU_TIME = Kind("cpu_limit", "CPU time", 60, 10)
# Page tables and the batch system's own processes may count against a job's memory.
MEMORY = Kind("memory_limit", "memory", 16 * MIB, 48 * MIB)
VIRTUAL_MEMORY = Kind("virtual_memory_limit", "virtual memory", 16 * MIB, 48 * MIB)
#: In the order of `Limits`.
KINDS = (TIME, CPU_TIME, MEMORY, VIRTUAL_MEMORY)


def forms_for(site: list[DirectiveForm], own: list[DirectiveForm]) -> list[DirectiveForm]:
    """A script can ask for memory in several ways, and the scheduler may refuse a second one."""
    overridden = {form.limit for form in own}
    safe = [form for form in site if form.any_script or "memory" not in form.limit]
    order = [kind.field for kind in KINDS]
    kept = [form for form in safe if form.limit not in overridden]
    return sorted([*kept, *own], key=lambda form: order.index(form.limit))


def most_granted(forms: list[DirectiveForm]) -> float:
    """`forms` are those for one limit. Infinite if none of them has a bound."""
    return min([math.inf, *(form.most for form in forms if form.most is not None)])
