"""Decides whether a host is the one that a name, a pattern or a host group stands for."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase


def is_pattern(name: str) -> bool:
    return any(character in name for character in "*?[")


class HostNames:
    def __init__(
        self, groups: Mapping[str, Sequence[str]], *, ignore_fqdn: bool, default_domain: str = ""
    ) -> None:
        self._groups = groups
        self._ignore_fqdn = ignore_fqdn
        self._default_domain = default_domain

    def key(self, name: str) -> str:
        """The form in which the cell compares host names."""
        if self._ignore_fqdn:
            name = name.partition(".")[0]
        elif self._default_domain and "." not in name:
            name = f"{name}.{self._default_domain}"
        return name.lower()

    def select(self, entries: Iterable[str]) -> "HostSet":
        names, patterns, seen, waiting = set(), [], set(), list(entries)
        while waiting:
            entry = waiting.pop()
            if entry in seen:
                continue
            seen.add(entry)
            if entry.startswith("@"):
                matching = (g for g in self._groups if fnmatchcase(g, entry))
                for group in matching if is_pattern(entry) else [entry]:
                    waiting += self._groups.get(group, ())
            elif is_pattern(entry):
                patterns.append(entry if entry == "*" else self.key(entry))
            else:
                names.add(self.key(entry))
        return HostSet(frozenset(names), tuple(patterns))


class HostSet:
    """A set of hosts, which are looked up by their `HostNames.key`."""

    def __init__(self, names: frozenset[str], patterns: tuple[str, ...]) -> None:
        self._names, self._patterns = names, patterns

    def __contains__(self, key: str) -> bool:
        return key in self._names or any(fnmatchcase(key, each) for each in self._patterns)
