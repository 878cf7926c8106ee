"""Checks the daemon's tokens and TLS identity, by loading them as it does."""

from drmon.doctor.findings import Finding, Grade
from drmon_bus.config.addresses import parse_listen
from drmon_bus.config.settings import DaemonSettings
from drmon_bus.errors import FatalError
from drmon_daemon.http.auth import Auth


def check_http(settings: DaemonSettings) -> Finding:
    try:
        auth = Auth(settings)
    except FatalError as error:
        return Finding.of(Grade.FAIL, "HTTP", error, "correct that; see docs/admin/security.md")
    address = parse_listen(settings.listen)
    if risk := auth.exposure(address):
        return Finding.of(Grade.WARN, "HTTP", risk)
    tls, token = "TLS" if auth.tls else "no TLS", "a token" if auth.guarded else "no shared token"
    return Finding(Grade.OK, "HTTP", f"set to listen on {address}, with {tls} and {token}")
