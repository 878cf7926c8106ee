"""Runs the checks for one service, with the settings that it would have."""

import os
import socket
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any

from drmon.doctor.batch_system import check_node, check_scheduler
from drmon.doctor.broker import check_brokers
from drmon.doctor.certificates import check_certificates
from drmon.doctor.descriptors import check_descriptors
from drmon.doctor.findings import Finding, Grade
from drmon.doctor.http import check_client, check_http
from drmon.doctor.installation import check_files, check_privileges, check_program, check_readable
from drmon.setup import systemd
from drmon_agents.delivery.uplink import default_login
from drmon_agents.host.hardware.machine import machine_name
from drmon_agents.systems.registry import find_node
from drmon_bus.config.loading import find_file, load
from drmon_bus.config.settings import (
    ClientSettings,
    DaemonSettings,
    HostSettings,
    SchedulerSettings,
    ServiceSettings,
)
from drmon_bus.errors import FatalError
from drmon_bus.mqtt.access import DAEMON_LOGIN, Access
from drmon_schemas.topics import Kind, Sender, Topics

_ROLES: dict[str, tuple[type[ServiceSettings], str]] = {
    "daemon": (DaemonSettings, systemd.DAEMON),
    "scheduler": (SchedulerSettings, systemd.SCHEDULER_AGENT),
    "host": (HostSettings, systemd.HOST_AGENT),
}
_ROOT = Path("/")


def enabled_roles() -> list[str]:
    return [role for role, (_, unit) in _ROLES.items() if systemd.is_enabled(unit)]


def is_login_host(flags: Mapping[str, Any], config: str | None) -> bool:
    """Whether the settings name a remote daemon, and no service's certificate is present."""
    try:
        wanted = [load(kind, flags, config).cert_file for kind, _ in _ROLES.values()]
        remote = load(ClientSettings, {}, config).url != ClientSettings().url
    except FatalError:
        return False
    return remote and all(path and not os.path.exists(path) for path in wanted)


async def run_checks(
    role: str, flags: Mapping[str, Any], config: str | None, *, expected: bool
) -> AsyncIterator[Finding]:
    """Run one role's checks. `expected` means that the service should run on this machine."""
    try:
        if role == "client":
            for finding in check_client(load(ClientSettings, {}, config)):
                yield finding
            return
        settings = load(_ROLES[role][0], flags, config)
        sender = None
        if isinstance(settings, HostSettings):
            node = find_node(settings, _ROOT)
            sender = Sender(Kind.HOST, machine_name(settings, node, _ROOT))
            findings = [*check_node(node, sender.name), *check_privileges()]
        elif isinstance(settings, SchedulerSettings):
            sender = Sender(Kind.SCHEDULER, settings.name or socket.gethostname())
            findings = [finding async for finding in check_scheduler(settings, expected=expected)]
        else:
            assert isinstance(settings, DaemonSettings)
            findings = [check_http(settings)]
        access = Access.of(settings, default_login(sender) if sender else DAEMON_LOGIN)
    except FatalError as error:
        fix = "correct that; see docs/reference/settings.md"
        yield Finding.of(Grade.FAIL, "settings", error, fix)
        return
    yield Finding(Grade.OK, "settings", f"from {find_file(config) or 'flags and variables'}")
    # The host agent's capabilities let it read any file.
    if role != "host" and os.geteuid() == 0 and role in enabled_roles():
        findings += check_readable(settings)
    findings += check_program(f"{_ROLES[role][1]}.service")
    if isinstance(settings, DaemonSettings):
        findings += check_descriptors(settings, access.brokers)
    for finding in (*check_files(settings), *findings, *check_certificates(settings, access)):
        yield finding
    async for finding in check_brokers(access, Topics(settings.cluster), sender):
        yield finding
