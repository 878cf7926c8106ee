"""A ClassAd expression as a tree, before and after evaluation."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

#: The deepest nesting of an expression or of references between attributes. Each level takes a few
#: frames of Python's stack.
DEPTH_LIMIT = 150


class Special(Enum):
    UNDEFINED = auto()
    ERROR = auto()


UNDEFINED, ERROR = Special.UNDEFINED, Special.ERROR
Scalar = bool | int | float | str | Special


@dataclass(frozen=True, slots=True)
class Span:
    source: str
    start: int
    end: int

    def __str__(self) -> str:
        """The text on one line, cut to 160 characters."""
        text = " ".join(self.source[self.start : min(self.end, self.start + 2000)].split())
        return text if len(text) <= 160 else f"{text[:157]}..."


@dataclass(frozen=True, slots=True)
class Node:
    span: Span


@dataclass(frozen=True, slots=True)
class Constant(Node):
    value: Scalar


@dataclass(frozen=True, slots=True)
class Name(Node):
    name: str


@dataclass(frozen=True, slots=True)
class Target(Node):
    """An unknown attribute of `other`, the queue or machine. `other` itself has an empty key."""

    #: In lower case, without dots.
    key: str


@dataclass(frozen=True, slots=True)
class Operation(Node):
    """An operator or, by its name in lower case, a function.

    `&&` and `||` take any number of operands. `{}` makes a list, `[]` picks from a list or an ad,
    and `?` is the conditional.
    """

    operator: str
    operands: tuple[Node, ...]


@dataclass(frozen=True, slots=True)
class Ad(Node):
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
