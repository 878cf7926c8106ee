"""From the text of a job's requirements to its caps."""

import math

from drmon.caps import attributes, jdl
from drmon.caps.bounds import Analysis, Needs
from drmon.caps.errors import CapsError
from drmon.caps.evaluation import Evaluator
from drmon.caps.operators import truth
from drmon.caps.tree import Constant, Node, Operation
from drmon_schemas.base import Record
from drmon_schemas.directives import LimitName

#: Past these, a batch system's own counters overflow, and the bound is a way to write "no limit".
_LONGEST, _LARGEST = 2**31 - 1, 2**49


class Ignored(Record):
    """A part of the requirements, or a cap, that does not reach the batch system."""

    text: str
    reason: str


class Caps(Record, kw_only=True):
    """Seconds and bytes; None for no cap. CPU time is the whole job's, and memory is per host."""

    cpu_limit: int | None = None
    wallclock_limit: int | None = None
    memory_limit: int | None = None
    virtual_memory_limit: int | None = None
    ignored: list[Ignored] = []


def derive(
    text: str,
    *,
    si00: float | None = None,
    slots: int | None = None,
    wallclock_from_cpu: float | None = None,
) -> Caps:
    """The caps that a JDL file's text, or one expression, implies. Raises `CapsError`.

    `si00` is the machine's speed, and `slots` overrides the JDL's CpuNumber. A job with no
    wallclock cap gets `wallclock_from_cpu` times its CPU cap as one.
    """
    given = {"the rating": si00, "slots": slots, "the wallclock factor": wallclock_from_cpu}
    for name, number in given.items():
        if number is not None and not 0 < number < 1e9:
            raise CapsError(f"{name} must be above 0 and below 1e9")
    # GLUE's rating is an integer, which decides how a division by it rounds.
    rating = {attributes.RATING.lower(): math.floor(round(si00, 6)) or si00} if si00 else {}
    evaluator = Evaluator(rating)
    description = jdl.read(text, evaluator)
    analysis = Analysis(evaluator, slots or description.slots)
    for span in description.replaced:
        analysis.ignore(span, "a later definition of the attribute replaces it")
    for name, why in evaluator.undefined.items():
        analysis.ignore(name, why)
    needs = _needs(description.conditions, analysis)
    caps = _settled(needs, analysis)
    if wallclock_from_cpu and "cpu_limit" in caps and "wallclock_limit" not in caps:
        # A bound that holds in only some alternatives is still a floor.
        floor = needs["wallclock_limit"].largest if "wallclock_limit" in needs else 0
        if (wallclock := max(floor, caps["cpu_limit"] * wallclock_from_cpu)) <= _LONGEST:
            caps["wallclock_limit"] = _whole(wallclock)
        else:
            analysis.ignore("--wallclock-from-cpu", "the job may need longer than any cap")
    return Caps(
        cpu_limit=caps.get("cpu_limit"),
        wallclock_limit=caps.get("wallclock_limit"),
        memory_limit=caps.get("memory_limit"),
        virtual_memory_limit=caps.get("virtual_memory_limit"),
        ignored=[Ignored(*entry) for entry in analysis.ignored],
    )


def _needs(conditions: list[Node], analysis: Analysis) -> Needs:
    if not conditions:
        analysis.ignore("the job description", "it has no Requirements or CERequirements")
        return {}
    needs = analysis.needs(Operation(conditions[0].span, "&&", tuple(conditions)))
    if needs is None:
        analysis.ignore(
            _culprit(conditions).span, "the requirements never hold, so there is no cap"
        )
    return needs or {}


def _culprit(conditions: list[Node]) -> Node:
    """The clause that is never true, if it is plain which."""
    waiting = list(conditions)
    for clause in waiting:
        if isinstance(clause, Constant) and truth(clause.value) is not True:
            return clause
        if isinstance(clause, Operation) and clause.operator == "&&":
            waiting += clause.operands
    return conditions[0]


def _settled(needs: Needs, analysis: Analysis) -> dict[LimitName, int]:
    caps = {}
    for limit, need in needs.items():
        word = attributes.WORDS[limit]
        if need.largest == math.inf:
            # The analysis has given the reason.
            continue
        if need.largest == 0:
            analysis.ignore(need.span, f"0 stands for a queue with no limit on {word}")
        elif not need.everywhere:
            analysis.ignore(need.span, f"an alternative to it has no lower bound on {word}")
        elif need.largest > (_LARGEST if "memory" in limit else _LONGEST):
            analysis.ignore(need.span, f"it is too large to be a cap on {word}")
        else:
            caps[limit] = _whole(need.largest)
    return caps


def _whole(amount: float) -> int:
    """Rounded up, but not for the error in 600 * 1.1."""
    return max(1, math.ceil(round(amount, 6)))
