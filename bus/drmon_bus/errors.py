"""The error that ends a command with a one-line message and no traceback."""


class FatalError(Exception):
    """The command cannot go on. The message names the cause, and is all that the user sees."""
