"""Which arguments and variables may be published. They often hold secrets, so none by default."""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from posixpath import basename

from drmon_bus.config.settings import SchedulerSettings


@dataclass(frozen=True)
class Redaction:
    """The commands whose arguments are shown, and the variables that are, as shell patterns."""

    commands: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()

    @classmethod
    def of(cls, settings: SchedulerSettings) -> "Redaction":
        return cls(settings.show_arguments, settings.show_environment)

    def arguments(self, command: str | None, given: list[str]) -> list[str] | None:
        names = (command, basename(command)) if command else ()
        return given if any(_allowed(name, self.commands) for name in names) else None

    def environment(self, given: Mapping[str, str]) -> dict[str, str] | None:
        if not self.variables:
            return None
        return {name: value for name, value in given.items() if _allowed(name, self.variables)}


HIDE_ALL = Redaction()


def _allowed(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
