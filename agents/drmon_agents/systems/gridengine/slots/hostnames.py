"""Matches names against lists of names, patterns and host groups."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from drmon_agents.systems.gridengine.parse import qconf


def is_pattern(name: str) -> bool:
    return any(character in name for character in "*?[")


class NameSet:
    def __init__(self, entries: Collection[str]) -> None:
        self._names, self._patterns = frozenset(entries), [*filter(is_pattern, entries)]

    def __contains__(self, name: str) -> bool:
        return name in self._names or any(fnmatchcase(name, each) for each in self._patterns)


class HostNames:
    def __init__(self, groups: Mapping[str, Sequence[str]], bootstrap: str) -> None:
        """`bootstrap` is the text of the cell's file of that name."""
        settings = qconf.settings(bootstrap.lower())
        self._groups = groups
        self._ignore_fqdn = settings.get("ignore_fqdn", "true") in ("true", "1")
        self._default_domain = settings.get("default_domain", "none")

    def key(self, name: str) -> str:
        """The form in which the cell compares host names."""
        if self._ignore_fqdn:
            name = name.partition(".")[0]
        elif self._default_domain not in ("", "none") and "." not in name:
            name = f"{name}.{self._default_domain}"
        return name.lower()

    def select(self, entries: Iterable[str]) -> NameSet:
        """The keys of the hosts that the entries stand for."""
        seen, waiting = set(), list(entries)
        while waiting:
            if (entry := waiting.pop()) not in seen and entry.startswith("@"):
                matching = (g for g in self._groups if fnmatchcase(g, entry))
                for group in matching if is_pattern(entry) else [entry]:
                    waiting += self._groups.get(group, ())
            seen.add(entry)
        return NameSet([e if e == "*" else self.key(e) for e in seen if not e.startswith("@")])
