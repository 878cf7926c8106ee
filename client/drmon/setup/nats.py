"""Sets up one node of a NATS cluster, with the shipped configuration."""

import json
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from drmon.setup import files, systemd
from drmon.setup.files import Permissions
from drmon.setup.installer import Installer
from drmon_bus.config.addresses import Address
from drmon_bus.errors import FatalError

UNIT = "nats-server"
FOLDER = Path("/etc/nats/drmon")
ROUTE_PORT = 6222

_PROGRAM = "/usr/sbin/nats-server"


def key_permissions() -> Permissions:
    if not (group := files.group_of("nats")):
        raise FatalError("NATS is not installed; install the package nats-server first")
    return Permissions(0o640, group=group)


def install(installer: Installer, name: str, peers: Iterable[str], logins: Iterable[str]) -> None:
    installer.put_config(FOLDER / "logins.conf", logins_conf(logins), actions=[f"reload {UNIT}"])
    installer.put_config(FOLDER / "drmon.conf", node_conf(name, peers), systemd.restart(UNIT))
    text = files.shipped("deploy/nats/systemd-drop-in.conf")
    text = text.replace(_PROGRAM, shutil.which("nats-server") or _PROGRAM)
    systemd.add_drop_in(installer, UNIT, "drmon", text)


def node_conf(name: str, peers: Iterable[str]) -> str:
    routes = json.dumps([f"nats://{Address(peer, ROUTE_PORT)}" for peer in peers])
    text = files.shipped("deploy/nats/drmon.conf")
    # NATS uses a server's name in subjects, so `.` and `:` are replaced.
    text = text.replace('"nats1"', json.dumps(re.sub(r"[.:]", "_", name)))
    return re.sub(r"routes: .*", lambda _: f"routes: {routes}", text)


def logins_conf(logins: Iterable[str]) -> str:
    """The NATS users file. Logins need no escaping: a topic level has no quote or wildcard."""

    def repeat(example: re.Match[str]) -> str:
        head, _, tail = example[0].partition("node1")
        return "".join(
            head + login + tail.replace("node1", login.replace(".", "//")) for login in logins
        )

    return re.sub(r'.*"CN=node1".*\n', repeat, files.shipped("deploy/nats/logins.conf"))
