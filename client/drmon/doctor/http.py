"""Checks the daemon's HTTP settings, and that this machine's commands reach the daemon."""

from collections.abc import Iterator

from drmon.api.connection import Api
from drmon.doctor.findings import Finding, Grade
from drmon_bus.config.addresses import parse_listen
from drmon_bus.config.settings import ClientSettings, DaemonSettings
from drmon_bus.errors import FatalError
from drmon_daemon.http.auth import Auth
from drmon_schemas.api import DaemonStatus


def check_http(settings: DaemonSettings) -> Finding:
    """Load the daemon's tokens and TLS certificate as the daemon does."""
    try:
        auth = Auth(settings)
    except FatalError as error:
        return Finding.of(Grade.FAIL, "HTTP", error, "correct that; see docs/admin/security.md")
    address = parse_listen(settings.listen)
    if risk := auth.exposure(address):
        return Finding.of(Grade.WARN, "HTTP", risk)
    tls, token = "TLS" if auth.tls else "no TLS", "a token" if auth.guarded else "no shared token"
    return Finding(Grade.OK, "HTTP", f"set to listen on {address}, with {tls} and {token}")


def check_client(settings: ClientSettings) -> Iterator[Finding]:
    try:
        api = Api.from_settings(settings)
        status = api.get("status", DaemonStatus)
    except FatalError as error:
        yield Finding.of(Grade.FAIL, "daemon", error, "see docs/admin/security.md#who-is-calling")
        return
    yield Finding(Grade.OK, "daemon", f"{api.url} answers")
    whose = "your own jobs" if status.viewer else "everybody's jobs"
    if status.caller or settings.http_token_file:
        who = status.caller or "a token's holder"
        yield Finding(Grade.OK, "login", f"it knows you as {who}, and shows you {whose}")
    else:
        fix = "run munged on both machines, with one key"
        yield Finding(Grade.WARN, "login", "it cannot tell who you are", fix)
