"""The errors that `derive` and `spell` raise."""

from drmon_bus.errors import FatalError


class CapsError(FatalError, ValueError):
    pass


class JdlSyntaxError(CapsError):
    """`line` and `column` count from 1. `excerpt` is the line of text, and a caret under it."""

    def __init__(self, problem: str, text: str, offset: int) -> None:
        start = text.rfind("\n", 0, offset) + 1
        self.problem, self.offset = problem, offset
        self.line, self.column = text.count("\n", 0, offset) + 1, offset - start + 1
        start = max(start, offset - 70)
        near = text[start : offset + 25].partition("\n")[0]
        shown = "".join(c if c.isprintable() else " " for c in near).rstrip()
        self.excerpt = [shown, " " * (offset - start) + "^"]
        super().__init__(f"line {self.line}, column {self.column}: {problem}")


class MissingRatingError(CapsError):
    """A cap depends on the machine's speed, and none was given."""
