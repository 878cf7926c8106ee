"""A ClassAd expression as a tree, before and after evaluation."""

from collections.abc import Iterator

from msgspec import Struct

from drmon.caps.operators import Scalar

#: The deepest nesting of an expression or of references between attributes. Each level takes a few
#: frames of Python's stack.
DEPTH_LIMIT = 150


class Span(Struct, frozen=True):
    source: str
    start: int
    end: int

    def __str__(self) -> str:
        """The text on one line, cut to 160 characters."""
        text = " ".join(self.source[self.start : min(self.end, self.start + 2000)].split())
        return text if len(text) <= 160 else f"{text[:157]}..."


class Node(Struct, frozen=True):
    span: Span


class Constant(Node, frozen=True):
    value: Scalar


class Name(Node, frozen=True):
    name: str


class Target(Node, frozen=True):
    """An unknown attribute of `other`, the queue or machine. `other` itself has an empty key."""

    #: In lower case, without dots.
    key: str


class Operation(Node, frozen=True):
    """An operator or, by its name in lower case, a function.

    `&&` and `||` take any number of operands. `{}` makes a list, `[]` picks from a list or an ad,
    and `?` is the conditional.
    """

    operator: str
    operands: tuple[Node, ...]


class Ad(Node, frozen=True):
    #: By name in lower case.
    attributes: dict[str, Node]
    #: The definitions that a later one replaced.
    replaced: tuple[tuple[str, Node], ...] = ()
    #: The enclosing ad, which evaluation sets.
    parent: "Ad | None" = None


def walk(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        yield (node := pending.pop())
        if isinstance(node, Operation):
            pending += reversed(node.operands)
        elif isinstance(node, Ad):
            pending += node.attributes.values()
