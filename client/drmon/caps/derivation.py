"""Derives a job's caps from the text of its requirements."""

import math

from drmon.caps import attributes
from drmon.caps.bounds import Analysis, Bounds
from drmon.caps.errors import CapsError
from drmon.caps.evaluation import Evaluator
from drmon.caps.operators import truth
from drmon.caps.parsing import parse, parse_quoted
from drmon.caps.tree import Ad, Constant, Node, Operation, Span, walk
from drmon_schemas.base import Record

#: Larger limits overflow the batch systems' counters, and are a way of writing "no limit".
_MAX_SECONDS, _MAX_BYTES = 2**31 - 1, 2**49
_REQUIREMENTS = ("requirements", "cerequirements")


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
    conditions, replaced, own_slots = _read_description(text, evaluator)
    analysis = Analysis(evaluator, slots or own_slots)
    for span in replaced:
        analysis.ignore(span, "a later definition of the attribute replaces it")
    for name, why in evaluator.undefined.items():
        analysis.ignore(name, why)
    bounds = _bounds_of(conditions, analysis)
    caps = _to_caps(bounds, analysis)
    if wallclock_from_cpu and "cpu_limit" in caps and "wallclock_limit" not in caps:
        # The cap must also cover a wallclock bound that only some alternatives have.
        floor = bounds["wallclock_limit"].largest if "wallclock_limit" in bounds else 0
        if (wallclock := max(floor, caps["cpu_limit"] * wallclock_from_cpu)) <= _MAX_SECONDS:
            caps["wallclock_limit"] = _round_up(wallclock)
        else:
            analysis.ignore("--wallclock-from-cpu", "the job may need longer than any cap")
    return Caps(**caps, ignored=[Ignored(*entry) for entry in analysis.ignored])


def _bounds_of(conditions: list[Node], analysis: Analysis) -> Bounds:
    if not conditions:
        analysis.ignore("the job description", "it has no Requirements or CERequirements")
        return {}
    bounds = analysis.bounds(Operation(conditions[0].span, "&&", tuple(conditions)))
    if bounds is None:
        clause = _failing_clause(conditions)
        analysis.ignore(clause.span, "the requirements never hold, so there is no cap")
    return bounds or {}


def _failing_clause(conditions: list[Node]) -> Node:
    """The clause that is never true or, if none is obviously so, the first condition."""
    pending = list(conditions)
    for clause in pending:
        if isinstance(clause, Constant) and truth(clause.value) is not True:
            return clause
        if isinstance(clause, Operation) and clause.operator == "&&":
            pending += clause.operands
    return conditions[0]


def _to_caps(bounds: Bounds, analysis: Analysis) -> dict[str, int]:
    caps: dict[str, int] = {}
    for limit, bound in bounds.items():
        word = attributes.LIMIT_WORDS[limit]
        if bound.largest == math.inf:
            # The analysis has already recorded the reason.
            continue
        if bound.largest == 0:
            analysis.ignore(bound.span, f"0 stands for a queue with no limit on {word}")
        elif not bound.in_every_branch:
            analysis.ignore(bound.span, f"an alternative to it has no lower bound on {word}")
        elif bound.largest > (_MAX_BYTES if "memory" in limit else _MAX_SECONDS):
            analysis.ignore(bound.span, f"it is too large to be a cap on {word}")
        else:
            caps[limit] = _round_up(bound.largest)
    return caps


def _round_up(amount: float) -> int:
    """Round up, ignoring a floating-point error such as that in 600 * 1.1."""
    return max(1, math.ceil(round(amount, 6)))


def _read_description(text: str, evaluator: Evaluator) -> tuple[list[Node], list[Span], int | None]:
    """The reduced conditions, those that a later definition replaced, and the slots if fixed."""
    # A caller that reads a file as plain UTF-8 leaves its byte order mark in the text.
    root = parse(text.removeprefix("\ufeff"))
    if not isinstance(root, Ad):
        return [_condition(root, None, evaluator)], [], 1
    nodes = walk(root.attributes["nodes"]) if "nodes" in root.attributes else ()
    if any(isinstance(n, Ad) and n.attributes.keys() & {*_REQUIREMENTS, "file"} for n in nodes):
        raise CapsError("the jobs under Nodes may each have their own requirements; give one job")
    found = [root.attributes[name] for name in _REQUIREMENTS if name in root.attributes]
    replaced = [node.span for name, node in root.replaced if name in _REQUIREMENTS]
    return [_condition(node, root, evaluator) for node in found], replaced, _slots(root, evaluator)


def _condition(node: Node, scope: Ad | None, evaluator: Evaluator) -> Node:
    match reduced := evaluator.reduce(node, scope):
        # CREAM takes CERequirements as a string.
        case Constant(span, str(text)):
            if not text.strip():
                return Constant(span, True)
            return evaluator.reduce(parse_quoted(text, span), scope)
    return reduced


def _slots(ad: Ad, evaluator: Evaluator) -> int | None:
    def value(name: str, default: int) -> object:
        if name not in ad.attributes:
            return default
        reduced = evaluator.reduce(ad.attributes[name], ad)
        return reduced.value if isinstance(reduced, Constant) else None

    counts = [value(key, 1) for key in ("cpunumber", "nodenumber", "smpgranularity", "hostnumber")]
    known = [count for count in counts if type(count) is int and count > 0]
    if value("wholenodes", False) is not False or len(known) < len(counts):
        return None
    cpus, nodes, on_each, hosts = known
    return max(cpus, nodes, on_each * hosts)
