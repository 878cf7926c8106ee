"""What signals and exit statuses mean."""

import signal
from typing import NamedTuple


class Meaning(NamedTuple):
    what: str
    #: One sentence with no full stop. None where the error output is the place to look.
    advice: str | None = None


_BAD_ADDRESS = "Find the bad memory access with a debugger, or raise `ulimit -s` for a deep stack"
_WARNING = "Schedulers send this ahead of a limit or a suspension, so trap it or ask for more time"
SIGNALS = {
    "SIGSEGV": Meaning("a segmentation fault", _BAD_ADDRESS),
    "SIGBUS": Meaning(
        "a bus error",
        "Check whether a program or a mapped file was replaced in use, or /dev/shm was full",
    ),
    "SIGILL": Meaning(
        "an illegal instruction",
        "The program may be built for a newer CPU, so rebuild it without `-march=native`",
    ),
    "SIGFPE": Meaning(
        "an arithmetic error", "Look for a division by zero or an overflow, with a debugger"
    ),
    "SIGABRT": Meaning("an abort, usually by the program itself"),
    "SIGTRAP": Meaning("a trap or breakpoint"),
    "SIGSYS": Meaning("a forbidden system call"),
    "SIGKILL": Meaning(
        "a forced kill",
        "No cancellation or limit is on record, so look for a kill in the script, or ask the "
        "admins whether the machine ran out of memory",
    ),
    "SIGTERM": Meaning("a request to stop"),
    "SIGINT": Meaning("an interrupt, as by Ctrl-C"),
    "SIGHUP": Meaning("a lost terminal", "Submit it as a batch job, which needs no terminal"),
    "SIGQUIT": Meaning("a request to quit"),
    "SIGPIPE": Meaning(
        "a write to a closed pipe", "Check the command that reads the pipe, which ended first"
    ),
    "SIGALRM": Meaning("an expired timer"),
    "SIGUSR1": Meaning("often a scheduler's warning", _WARNING),
    "SIGUSR2": Meaning("often a scheduler's warning", _WARNING),
    "SIGXCPU": Meaning("a soft limit on CPU time or memory", "Raise the soft limit"),
    "SIGXFSZ": Meaning("a file over the size limit", "Write smaller files, or raise `ulimit -f`"),
}
#: The signals that a program brings on itself.
FAULTS = frozenset({"SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT", "SIGTRAP", "SIGSYS"})

STATUSES = {
    126: Meaning(
        "a command could not be executed",
        "Check that the command has execute permission and is built for this machine",
    ),
    127: Meaning(
        "a command or a library was not found",
        "Check the command's name, and the PATH and modules that the script sets",
    ),
}
_BY_STATUS = {128 + each: each.name for each in signal.Signals if each.name in SIGNALS}


class Exit(NamedTuple):
    """How a process ended."""

    status: int | None
    killed_by: str | None

    @property
    def failed(self) -> bool:
        return bool(self.status or self.killed_by)

    @property
    def signal(self) -> str | None:
        """A shell exits with 128 plus the number of the signal that killed its last command."""
        return self.killed_by or _BY_STATUS.get(self.status or 0)

    @property
    def meaning(self) -> Meaning | None:
        return SIGNALS.get(self.signal) if self.signal else STATUSES.get(self.status or 0)

    def told(self, *, plural: bool = False) -> str:
        """A sentence's predicate. A program may exit with any status, so that is no proof."""
        meaning = self.meaning
        if self.killed_by:
            what = f" ({meaning.what})" if meaning else ""
            return f"{'were' if plural else 'was'} killed by {self.killed_by}{what}"
        if not self.status:
            return "failed"
        exited = f"exited with status {self.status}"
        if meaning and self.signal:
            return f"{exited}, which usually means {self.signal} ({meaning.what})"
        return f"{exited}, which usually means that {meaning.what}" if meaning else exited
