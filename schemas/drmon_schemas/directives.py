"""The syntax of limits in job scripts. Agents send it, since the daemon knows no batch system."""

import math
from typing import Annotated, Literal

from msgspec import Meta

from drmon_schemas.base import Positive, Record
from drmon_schemas.resources import Limits

LimitName = Literal["wallclock_limit", "cpu_limit", "memory_limit", "virtual_memory_limit"]
Line = Annotated[str, Meta(max_length=255)]


class DirectiveForm(Record, kw_only=True, omit_defaults=True):
    limit: LimitName
    #: `{}` stands for the limit as a whole number of units, rounded up.
    text: Line
    #: The size of one unit, in seconds or bytes.
    unit: Annotated[int, Meta(ge=1, le=2**40)] = 1
    #: Replaces `text` for a job of several slots, if the batch system takes the limit per slot.
    slot_text: Line | None = None
    #: In a site's form for memory: the line is valid whatever else the script asks for.
    any_script: bool = False
    #: In a form for time: a note to add to a suggestion that leaves little time to spare.
    if_close: Line | None = None
    #: In one job's form: the factor by which the scheduler multiplies the value for that job.
    parts: Positive = 1
    #: In one job's form: an amount added to the limit, to keep a hard limit above its soft one.
    extra: Annotated[float, Meta(ge=0, le=2**62)] = 0.0
    #: In one job's form: the least and the most that the scheduler accepts, for the whole job.
    least: Annotated[float, Meta(ge=0, le=2**61)] | None = None
    most: Annotated[float, Meta(ge=0)] | None = None


def directives(forms: list[DirectiveForm], limits: Limits, slots: int = 1) -> list[str]:
    """The script lines that request `limits`, which are for the whole job."""
    lines = []
    for form in forms:
        if (limit := getattr(limits, form.limit)) is not None:
            text, parts = (
                (form.slot_text, slots) if form.slot_text and slots > 1 else (form.text, form.parts)
            )
            # At least 1, since some batch systems read 0 as no limit.
            units = max(1, math.ceil((limit + form.extra) / (form.unit * parts)))
            lines.append(text.replace("{}", str(units)))
    return lines
