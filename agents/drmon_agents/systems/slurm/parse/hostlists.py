"""Host lists such as `node[001-016,020],gpu7`."""

import math
import re

from drmon_agents.systems.slurm.parse import values

MAX_HOSTS = 200_000

_BRACKETS = re.compile(r"\[([^\]]*)\]")
_TERM = re.compile(r"(?:[\w.-]|\[[0-9,-]+\])+", re.ASCII)
_OUTER_COMMA = re.compile(r",(?![0-9,-]*\])")


def expand(given: str | None) -> list[str]:
    """The names, with their zero padding. Empty if the text is not a host list."""
    if given and "[" not in given and _TERM.fullmatch(given):
        return [given] if values.text(given) else []
    terms = _OUTER_COMMA.split(given) if given and values.text(given) else []
    counts = (map(values.range_count, _BRACKETS.findall(term)) for term in terms)
    sizes = (math.prod(count or MAX_HOSTS + 1 for count in each) for each in counts)
    if not all(map(_TERM.fullmatch, terms)) or sum(sizes) > MAX_HOSTS:
        return []
    if not any("[" in term for term in terms):
        return list(dict.fromkeys(terms))
    # Imported here, so that the host agent never loads ClusterShell.
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

    try:
        # One term at a time, because a NodeSet sorts its hosts.
        sets = [NodeSet(t, resolver=RESOLVER_NOGROUP) if "[" in t else [t] for t in terms]
        return list(dict.fromkeys(name for names in sets for name in names))
    except (NodeSetException, ValueError):
        return []
