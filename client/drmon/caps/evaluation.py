"""Evaluates as much of an expression as does not depend on the queue or the machine."""

from collections.abc import Mapping

from msgspec.structs import replace

from drmon.caps import operators
from drmon.caps.errors import CapsError
from drmon.caps.operators import ERROR, UNDEFINED, Scalar, Special, truth
from drmon.caps.tree import DEPTH_LIMIT, Ad, Constant, Name, Node, Operation, Target

#: Limits the work: attributes that each refer to the next one twice expand exponentially.
STEP_LIMIT = 100_000


class Evaluator:
    """A partial evaluator. `targets` has the known attributes of `other`, by `Target.key`."""

    def __init__(self, targets: Mapping[str, Scalar]) -> None:
        self._targets = dict(targets)
        self._steps = 0
        self._in_progress: set[int] = set()
        #: The names that evaluated to undefined, as written, each with the reason.
        self.undefined: dict[str, str] = {}

    def count_steps(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > STEP_LIMIT:
            raise CapsError(f"the expression takes more than {STEP_LIMIT:,} steps to work out")

    def evaluate_with(self, node: Node, key: str, value: int) -> Scalar | None:
        """The value of a reduced expression if the attribute `key` were `value`, if known."""
        self._targets[key] = value
        result = self.reduce(node, None)
        del self._targets[key]
        return result.value if isinstance(result, Constant) else None

    def reduce(self, node: Node, scope: Ad | None, depth: int = 0) -> Node:
        """Resolve every `Name`, and replace each part whose value is known by a `Constant`."""
        self.count_steps()
        if depth > DEPTH_LIMIT:
            raise CapsError(f"with the attributes that it names, this is over {DEPTH_LIMIT} deep")
        match node:
            case Constant(_, str(text)):
                self.count_steps(len(text) // 256)
            case Target(span, key) if key in self._targets:
                return Constant(span, self._targets[key])
            case Ad():
                return replace(node, parent=scope)
            case Name():
                return self._resolve(node, scope, depth + 1)
            case Operation(_, "&&" | "||"):
                return self._and_or(node, scope, depth + 1)
            case Operation(_, "?" | "?:"):
                return self._conditional(node, scope, depth + 1)
            case Operation(span, operator, operands):
                reduced = tuple([self.reduce(operand, scope, depth + 1) for operand in operands])
                if operator == "[]":
                    return self._subscript(Operation(span, operator, reduced), depth + 1)
                value = _apply(operator, reduced)
                return replace(node, operands=reduced) if value is None else Constant(span, value)
        return node

    def _resolve(self, node: Name, scope: Ad | None, depth: int) -> Node:
        chain = []
        while scope:
            if node.name in scope.attributes:
                return self._attribute(node, scope, node.name, depth)
            chain.append(scope)
            scope = scope.parent
        place = {"self": 0, "my": 0, "parent": 1, "root": -1, "toplevel": -1}.get(node.name)
        if place is not None and chain[place:]:
            return chain[place]
        if node.name in ("other", "target"):
            return Target(node.span, "")
        # Users often omit `other.`, and the BLAH gateway accepts that.
        if node.name.startswith("glue"):
            return self.reduce(Target(node.span, node.name), None)
        return self._undefined(node, "it is not defined")

    def _attribute(self, reference: Node, ad: Ad, name: str, depth: int) -> Node:
        if (definition := ad.attributes.get(name)) is None:
            return self._undefined(reference, "it is not defined")
        if id(definition) in self._in_progress:
            return self._undefined(reference, "it is defined in terms of itself")
        self._in_progress.add(id(definition))
        value = self.reduce(definition, ad, depth)
        self._in_progress.remove(id(definition))
        return value

    def _undefined(self, reference: Node, why: str) -> Node:
        self.undefined[str(reference.span)] = why
        return Constant(reference.span, UNDEFINED)

    def _subscript(self, node: Operation, depth: int) -> Node:
        match node.operands:
            case Target(_, key), Constant(_, str(name)):
                # GLUE 2 is also written as a path: other.GLUE2.Computing.Share.MaxWallTime.
                return self.reduce(Target(node.span, key + name.lower()), None)
            case Ad() as ad, Constant(_, str(name)):
                return self._attribute(node, ad, name.lower(), depth)
            case Operation(_, "{}", items), Constant(_, index) if type(index) is int:
                if abs(index) >= 2**31:
                    # HTCondor truncates an index to 32 bits, so the result counts as unknown.
                    return node
                return items[index] if 0 <= index < len(items) else Constant(node.span, ERROR)
            case whole, part if _is_known(whole) and _is_known(part):
                return Constant(node.span, _special((whole, part)) or ERROR)
        return node

    def _and_or(self, node: Operation, scope: Ad | None, depth: int) -> Node:
        decisive = node.operator == "||"
        so_far = Constant(node.span, not decisive)
        for index, operand in enumerate(node.operands):
            reduced = self.reduce(operand, scope, depth)
            if not _is_known(reduced):
                rest = [self.reduce(later, scope, depth) for later in node.operands[index + 1 :]]
                return Operation(node.span, node.operator, (so_far, reduced, *rest))
            value = _truth_of(reduced)
            if value is decisive or value is ERROR:
                return Constant(reduced.span, value)
            if value is UNDEFINED:
                so_far = Constant(reduced.span, value)
        return so_far

    def _conditional(self, node: Operation, scope: Ad | None, depth: int) -> Node:
        first, *branches = node.operands
        first = self.reduce(first, scope, depth)
        if not _is_known(first):
            rest = [self.reduce(branch, scope, depth) for branch in branches]
            return Operation(node.span, node.operator, (first, *rest))
        value = _truth_of(first)
        if node.operator == "?:":
            return self.reduce(branches[0], scope, depth) if value is UNDEFINED else first
        if isinstance(value, Special):
            return Constant(node.span, value)
        return self.reduce(branches[0 if value else 1], scope, depth)


def _is_known(node: Node) -> bool:
    """Whether the node is a constant, a list or an ad. The items of those may be unknown."""
    is_list = isinstance(node, Operation) and node.operator == "{}"
    return is_list or isinstance(node, Constant | Ad)


def _truth_of(known: Node) -> bool | Special:
    return truth(known.value) if isinstance(known, Constant) else ERROR


def _special(nodes: tuple[Node, ...]) -> Special | None:
    values = [node.value for node in nodes if isinstance(node, Constant)]
    return next((special for special in (ERROR, UNDEFINED) if special in values), None)


def _value(node: Node) -> operators.Value | None:
    if isinstance(node, Constant):
        return node.value
    if isinstance(node, Operation) and node.operator == "{}":
        items = tuple(item.value for item in node.operands if isinstance(item, Constant))
        return items if len(items) == len(node.operands) else None
    return None


def _apply(operator: str, operands: tuple[Node, ...]) -> Scalar | None:
    if operator in operators.STRICT or operator in operators.IDENTITIES:
        match operands:
            case (Constant(_, value),):
                return operators.unary(operator, value)
            case Constant(_, left), Constant(_, right):
                return operators.binary(operator, left, right)
        if operator in operators.IDENTITIES:
            return None
        special = _special(operands)
        # Error takes precedence over undefined, and an unevaluated operand may still give an error.
        evaluated = all(_is_known(o) or isinstance(o, Target) for o in operands)
        if special is UNDEFINED and not evaluated:
            return None
        return special or (ERROR if all(map(_is_known, operands)) else None)
    values = [value for value in map(_value, operands) if value is not None]
    return operators.call(operator, values) if len(values) == len(operands) else None
