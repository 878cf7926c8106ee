"""Writes caps as a batch system's directives, alone or within a job script."""

import re
from dataclasses import dataclass

from drmon.caps.attributes import LIMIT_WORDS
from drmon.caps.derivation import Caps, Ignored
from drmon.caps.errors import CapsError
from drmon_agents.systems.registry import SYSTEMS
from drmon_schemas.directives import directives
from drmon_schemas.resources import Limits

#: The #! line must stay first, and Python's coding line second.
_HEAD = re.compile(r"(#!.*(\n|\Z))?(#.*coding[:=].*\n)?")


@dataclass(frozen=True)
class Directives:
    lines: list[str]
    #: The caps that could not be written as a directive.
    ignored: list[Ignored]

    def added_to(self, script: str) -> str:
        """Insert the lines above the script's own directives, which win because they come later."""
        if not self.lines:
            return script
        body = _HEAD.sub("", script, count=1)
        head = script.removesuffix(body)
        return "\n".join([*([head.removesuffix("\n")] if head else []), *self.lines, body])


def spell(
    caps: Caps,
    system: str,
    *,
    script: str = "",
    slots_per_host: int = 1,
    memory_resource: str | None = None,
) -> Directives:
    """The directives for `caps`, less those for limits that `script` sets itself.

    `slots_per_host` is the fewest slots that the job has on any of its hosts. `memory_resource`
    is the consumable that a Grid Engine site plans memory with.
    """
    if system not in SYSTEMS:
        raise CapsError(f"unknown batch system {system!r}; there is {', '.join(SYSTEMS)}")
    if slots_per_host < 1:
        raise CapsError("slots per host must be at least 1")
    try:
        forms, reasons = SYSTEMS[system].directives(script, memory_resource)
    except ValueError as error:
        raise CapsError(str(error)) from None
    amounts = {name: getattr(caps, name) for name in LIMIT_WORDS if getattr(caps, name)}
    limits = Limits(**{name: amount for name, amount in amounts.items() if name not in reasons})
    lines = []
    for form in forms:
        # A form with a separate text for each slot limits the whole host, so it is not divided.
        lines += directives([form], limits, slots_per_host if form.slot_text == form.text else 1)
    ignored = [Ignored(f"the {LIMIT_WORDS[n]} cap", reasons[n]) for n in amounts if n in reasons]
    return Directives(lines, ignored)
