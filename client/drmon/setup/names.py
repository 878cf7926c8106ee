"""Parses the machine names that admins type, and turns them into broker logins."""

import ipaddress
import re
from collections.abc import Iterable

from drmon_agents.systems.slurm.parse import hostlists
from drmon_bus.errors import FatalError
from drmon_bus.mqtt.access import DAEMON_LOGIN, SCHEDULER_LOGIN
from drmon_schemas.topics import level

OBSERVER_LOGIN, NATS_LOGIN = "drmon-observer", "drmon-nats"
MAX_NODES = 20_000
#: X.509's limit for a common name.
MAX_LOGIN = 64

_RESERVED = (DAEMON_LOGIN, SCHEDULER_LOGIN, OBSERVER_LOGIN, NATS_LOGIN)
#: Commas and white space separate names, except inside brackets.
_TERM = re.compile(r"(?:\[[^\[\]]*\]|[^\s,])+")
_DNS_NAME = re.compile(r"(?:[a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z0-9_][a-z0-9_-]{0,62}")


def expand(lists: Iterable[str]) -> list[str]:
    """The names in host lists such as `node[001-200],gpu7`."""
    names: dict[str, None] = {}
    for term in _TERM.findall(" ".join(lists).replace("\ufeff", "")):
        if "[" not in term and "]" not in term:
            names[term] = None
        elif listed := hostlists.expand("".join(term.split())):
            names.update(dict.fromkeys(listed))
        else:
            raise FatalError(
                f"{term!r} is not a host list like node[001-200,207], of up to {MAX_NODES:,} names"
            )
        if len(names) > MAX_NODES:
            raise FatalError(f"that is more than {MAX_NODES:,} names; check the ranges")
    return list(names)


def login_of(name: str) -> str:
    """Escape a name as a topic level, so that `/`, `+` and `#` mean nothing in an ACL or a path."""
    if not name.isprintable() or name[:1] in ("", "."):
        raise FatalError(f"{name!r} cannot be a machine's name")
    login = level(name)
    if login.lower() in _RESERVED:
        raise FatalError(f"a machine cannot be called {name}: that is the login of a service")
    if len(login) > MAX_LOGIN:
        raise FatalError(
            f"the login {login} has {len(login)} characters, and a certificate takes {MAX_LOGIN}"
        )
    return login


def server_name(text: str) -> str:
    """Normalise a DNS name or an IP address for use in a certificate."""
    try:
        return str(ipaddress.ip_address(text.strip().strip("[]")))
    except ValueError:
        pass
    try:
        name = text.strip().removesuffix(".").encode("idna").decode().lower()
    except UnicodeError:
        name = ""
    if len(name) > 253 or not _DNS_NAME.fullmatch(name):
        raise FatalError(f"{text!r} is not a host name or an IP address; leave out scheme and port")
    return name
