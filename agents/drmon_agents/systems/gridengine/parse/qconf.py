"""Parses the objects that qconf prints: queues, host groups, access lists and hosts."""

import re
from collections.abc import Iterable

#: How many hosts one poll asks `qconf -se` about. Each is a request of its own to the qmaster.
HOSTS_PER_POLL = 200

_CONTINUATION = re.compile(r"(,?)[ \t]*\\\n[ \t]*")


def repeated(flag: str, names: Iterable[str]) -> list[str]:
    """Arguments for a flag that takes one name. qconf accepts any number of such flags."""
    return [word for name in names for word in (flag, name)]


def lines(text: str) -> list[tuple[str, str]]:
    """Each line's first word and its rest. qconf breaks long lines after a comma or a space."""
    joined = _CONTINUATION.sub(lambda match: match[1] or " ", text)
    parts = (line.split(maxsplit=1) for line in joined.splitlines())
    return [(words[0], "".join(words[1:]).strip()) for words in parts if words]


def settings(text: str) -> dict[str, str]:
    """The attributes of a single object, such as the scheduler's configuration."""
    return dict(lines(text))


def attribute(text: str, name_key: str, key: str) -> dict[str, str]:
    """One attribute of each object, by the object's name. Nothing separates two objects."""
    found, name = {}, None
    for word, rest in lines(text):
        if word == name_key:
            name = rest
        elif word == key and name is not None:
            found[name] = rest
    return found


def items(value: str) -> list[str]:
    return [item for item in re.split(r"[\s,]+", value) if item and item.upper() != "NONE"]


def assignments(value: str) -> dict[str, str]:
    """From a list such as `slots=2,mem_free=4G`."""
    return dict(item.partition("=")[::2] for item in items(value))


def overridden(value: str) -> tuple[str, dict[str, str]]:
    """`a,[node1=b],[@group=c]` as the default and the values for hosts and host groups."""
    default = value.partition("[")[0].rstrip(", ")
    return default, dict(re.findall(r"\[\s*([^=\]\s]+)\s*=([^\]]*)\]", value))
