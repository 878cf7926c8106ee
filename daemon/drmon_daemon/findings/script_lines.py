"""Advice on a job's requests, with the lines to paste into its script."""

import math
from typing import Any

from drmon_daemon.findings.evidence import Evidence
from drmon_daemon.report.limits import MEMORY, MIB, Kind, forms_for, most_granted
from drmon_schemas.directives import DirectiveForm, directives
from drmon_schemas.resources import Limits
from drmon_schemas.units import counted, exact_duration, size
from drmon_schemas.wording import Wording

#: A kill shows only that the job needed more. The advice is to try this many times as much.
RAISE = 2.0
#: The longest list of tasks in an option to paste.
LONGEST_PASTED = 400
#: No cut goes below these, since a small change to a job or a slow start would then kill it.
LEAST_TIME, LEAST_MEMORY, LEAST_MEMORY_PER_SLOT = 600, 256 * MIB, 64 * MIB


def ask_for_more(evidence: Evidence, kind: Kind, had: float | None, otherwise: str) -> str:
    """One sentence with no full stop. `otherwise` is what to do if no more would be granted."""
    forms = _forms(evidence, kind)
    most = _most(evidence, kind, forms)
    if had and most <= had:
        figure = size(had) if "memory" in kind.field else exact_duration(had)
        return f"The scheduler would grant no more {kind.words} than {figure}, so {otherwise}"
    # An imported job's queue may have had a maximum that its record does not show.
    unchecked = evidence.job.imported and most_granted(forms) == math.inf
    if not had or unchecked:
        return f"Ask for more {kind.words}"
    limit = min(most, kind.with_margin(had, RAISE, forms))
    lines = _lines(evidence, kind, forms, limit)
    how = "; the most that it can get is" if limit == most else ", for example with"
    return f"Ask for more {kind.words}" + (f"{how} {lines}" if lines else "")


def ask_for_less(evidence: Evidence, kind: Kind, need: float, had: float, margin: float) -> str:
    """One sentence with no full stop."""
    forms = _forms(evidence, kind)
    memory = max(LEAST_MEMORY, LEAST_MEMORY_PER_SLOT * _slots(evidence))
    limit = max(kind.with_margin(need, margin, forms), memory if kind is MEMORY else LEAST_TIME)
    lines = _lines(evidence, kind, forms, limit) if limit < had else ""
    return f"Ask for less {kind.words}" + (f", for example with {lines}" if lines else "")


def array_option(words: Wording, task_ids: str) -> str | None:
    """The option that submits these tasks, if one short one can."""
    if not words.array or len(task_ids) > LONGEST_PASTED or (words.one_range and "," in task_ids):
        return None
    return f"`{words.array.replace('{}', task_ids)}`"


def exclude_option(words: Wording, host: str) -> str | None:
    return words.exclude and f"`{words.exclude.replace('{}', host)}`"


def _forms(evidence: Evidence, kind: Kind) -> list[DirectiveForm]:
    job = evidence.job
    if not (job.report and job.is_scheduled):
        return []
    forms = forms_for(evidence.cluster.directives, job.report.directives)
    return [form for form in forms if form.limit == kind.field]


def _most(evidence: Evidence, kind: Kind, forms: list[DirectiveForm]) -> float:
    """Where the scheduler names no maximum for memory, the largest host sets one."""
    most, attempts = most_granted(forms), evidence.job.attempts
    if kind is not MEMORY or most < math.inf or not attempts:
        return most
    listed = (host.listed for host in evidence.cluster.hosts.values() if host.listed)
    largest = max((info.phys_memory or 0 for info in listed), default=0)
    return largest * len(attempts[-1].machines) // kind.step * kind.step or math.inf


def _slots(evidence: Evidence) -> int:
    job = evidence.job
    return (job.attempts and job.attempts[-1].slots) or (job.report and job.report.slots) or 1


def _lines(evidence: Evidence, kind: Kind, forms: list[DirectiveForm], limit: float) -> str:
    slots = _slots(evidence)
    # A line's value is rounded up to a whole unit for each part, which must not pass the maximum.
    for form in forms:
        if form.most is not None:
            unit = form.unit * (slots if form.slot_text else form.parts)
            limit = min(limit, (form.most + form.extra) // unit * unit - form.extra)
    asked: dict[str, Any] = {kind.field: limit}
    lines = " and ".join(f"`{line}`" for line in directives(forms, Limits(**asked), slots))
    # Other advice may be to ask for fewer slots, which would cut a limit that is for each.
    per_slot = slots > 1 and any(form.slot_text or form.parts == slots for form in forms)
    return f"{lines} on the same {counted(slots, evidence.words.slot)}" if per_slot else lines
