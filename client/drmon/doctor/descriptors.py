"""Checks that a broker on this machine may open a connection for each host."""

import contextlib
import ipaddress
import re
import socket
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from drmon.doctor.findings import Finding, Grade
from drmon.setup.systemd import daemon_state_dirs
from drmon_bus.config.addresses import Address, Broker
from drmon_bus.config.settings import SYSTEM_STATE_DIR, DaemonSettings
from drmon_daemon.storage.schema import FILE_NAME
from drmon_schemas.units import counted

#: Descriptors for the broker's own files and listeners, the daemon and the scheduler agent.
OVERHEAD = 16
#: Warn above this share of the limit. The rest is for subscribers, new hosts, and agents that
#: reconnect before their old socket has closed.
SAFE_SHARE = 0.8
_CHECK = "descriptors"


def check_descriptors(settings: DaemonSettings, brokers: Sequence[Broker]) -> Iterator[Finding]:
    """Read each broker's limit from /proc, since a broker at its limit accepts no connection."""
    hosts = _count_hosts(settings)
    for broker in brokers:
        try:
            yield from _check(broker, hosts)
        except (PermissionError, psutil.AccessDenied):
            text = f"this user cannot see the process that listens on {broker}"
            yield Finding(Grade.SKIP, _CHECK, text, "run this as root")
        except (FileNotFoundError, ProcessLookupError, psutil.NoSuchProcess):
            yield Finding(Grade.SKIP, _CHECK, f"{broker} stopped as it was looked at")


def _check(broker: Broker, hosts: int | None) -> Iterator[Finding]:
    # After a failover, one node of a broker cluster may have all the hosts.
    needed = (hosts or 0) + OVERHEAD
    if not (own := _own_addresses(broker.address)):
        fix = f"there, see that /proc/PID/limits allows well over {needed:,} open files"
        yield Finding(Grade.SKIP, _CHECK, f"{broker} is not on this machine", fix if hosts else "")
        return
    if not (process := _listener(own, broker.address.port)):
        return
    # Any user may read this file, while prlimit needs a capability that a container's root lacks.
    limits = Path(f"/proc/{process.pid}/limits").read_text()
    limit, held = int(re.findall(r"Max open files +(\d+)", limits)[0]), process.num_fds()
    name = process.name()
    text = f"{name} (pid {process.pid}) may open {limit:,} files and has {held:,} open"
    if hosts is not None:
        text += f"; with {counted(hosts, 'host')} it needs {needed:,}"
    wanted = max(65536, 2 * max(needed, held))
    fix = f"set LimitNOFILE={wanted} with `systemctl edit {name}`, and restart it"
    # Debian's Mosquitto opens hosts.allow for each new client, so it needs one spare descriptor.
    if needed > limit or held >= limit - 1:
        yield Finding(Grade.FAIL, _CHECK, text, fix)
    elif max(needed, held) > SAFE_SHARE * limit:
        yield Finding(Grade.WARN, _CHECK, f"{text}, which leaves little room", fix)
    elif hosts is None:
        text += "; there is no store that this user can count the hosts in"
        yield Finding(Grade.SKIP, _CHECK, text, "run this as root, with the daemon's --state-dir")
    else:
        yield Finding(Grade.OK, _CHECK, text)


def _count_hosts(settings: DaemonSettings) -> int | None:
    """Count the hosts in the daemon's store, which includes those that have no agent yet."""
    folders = daemon_state_dirs(settings, SYSTEM_STATE_DIR)
    counts = []
    for store in (folder.absolute() / FILE_NAME for folder in folders):
        with contextlib.suppress(OSError, sqlite3.Error):
            # With no daemon there is no WAL file, and even a read-only connection would make one.
            mode = "mode=ro" if Path(f"{store}-wal").exists() else "mode=ro&immutable=1"
            with contextlib.closing(sqlite3.connect(f"{store.as_uri()}?{mode}", uri=True)) as db:
                counts += db.execute("SELECT count(*) FROM things WHERE kind = 'host'").fetchone()
    return max(counts, default=None)


def _own_addresses(address: Address) -> set[str]:
    """The broker's IP addresses that belong to this machine."""
    own = set()
    with contextlib.suppress(OSError):
        for family, kind, _, _, at in socket.getaddrinfo(address.host, 0, type=socket.SOCK_STREAM):
            with contextlib.suppress(OSError), socket.socket(family, kind) as probe:
                probe.bind(at)
                own.add(str(at[0]))
    return own


def _listener(addresses: set[str], port: int) -> psutil.Process | None:
    for found in psutil.net_connections("tcp"):
        if found.status != psutil.CONN_LISTEN or not found.laddr or found.laddr.port != port:
            continue
        if found.laddr.ip in addresses or ipaddress.ip_address(found.laddr.ip).is_unspecified:
            if found.pid is None:
                raise PermissionError
            return psutil.Process(found.pid)
    return None
