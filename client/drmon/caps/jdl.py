"""Extracts the requirements and the slot count from a JDL job description."""

from dataclasses import dataclass

from drmon.caps.errors import CapsError
from drmon.caps.evaluation import Evaluator
from drmon.caps.parsing import parse, parse_quoted
from drmon.caps.tree import Ad, Constant, Node, Span, walk

_REQUIREMENTS = ("requirements", "cerequirements")


@dataclass(frozen=True)
class Description:
    #: The reduced conditions, all of which must hold.
    conditions: list[Node]
    #: Requirements that a later definition replaced.
    replaced: list[Span]
    #: None if the description does not fix the number.
    slots: int | None


def read(text: str, evaluator: Evaluator) -> Description:
    # A caller that reads a file as plain UTF-8 leaves its byte order mark in the text.
    root = parse(text.removeprefix("\ufeff"))
    if not isinstance(root, Ad):
        return Description([_condition(root, None, evaluator)], [], 1)
    nodes = walk(root.attributes["nodes"]) if "nodes" in root.attributes else ()
    if any(isinstance(n, Ad) and n.attributes.keys() & {*_REQUIREMENTS, "file"} for n in nodes):
        raise CapsError("the jobs under Nodes may each have their own requirements; give one job")
    found = [root.attributes[name] for name in _REQUIREMENTS if name in root.attributes]
    return Description(
        [_condition(node, root, evaluator) for node in found],
        [node.span for name, node in root.replaced if name in _REQUIREMENTS],
        _slots(root, evaluator),
    )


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

    counts = [
        value(name, 1) for name in ("cpunumber", "nodenumber", "smpgranularity", "hostnumber")
    ]
    known = [count for count in counts if type(count) is int and count > 0]
    if value("wholenodes", False) is not False or len(known) < len(counts):
        return None
    cpus, nodes, on_each, hosts = known
    return max(cpus, nodes, on_each * hosts)
