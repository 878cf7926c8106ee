"""Checks the dates of a service's certificates, and of those that its brokers present."""

import contextlib
import os
import socket
import ssl
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509

from drmon.display.units import counted
from drmon.doctor.findings import Finding, Grade
from drmon_bus.config.addresses import Broker
from drmon_bus.config.settings import DaemonSettings, ServiceSettings
from drmon_bus.errors import FatalError
from drmon_bus.mqtt.access import Access

NOTICE = timedelta(days=30)
_HANDSHAKE_SECONDS = 10
_HOW = "see docs/admin/install.md#what-setup-writes"


class _Used(NamedTuple):
    what: str
    certificate: x509.Certificate
    cure: str


def check_certificates(settings: ServiceSettings, access: Access) -> Iterator[Finding]:
    files = [(access.cert_file, f"renew it; {_HOW}")]
    if isinstance(settings, DaemonSettings):
        files.append((settings.http_cert_file, f"renew it, and restart the daemon; {_HOW}"))
    used = [
        _Used(f"an issuer in {path}" if place else path, certificate, cure)
        for path, cure in files
        for place, certificate in enumerate(_read(path))
    ]
    used += (
        _Used(f"that of {broker}", certificate, f"renew it, and restart the broker; {_HOW}")
        for broker in access.brokers
        if broker.tls and (certificate := _presented(broker, access))
    )
    cure = f"replace the CA's certificate on every machine; {_HOW}"
    used += [
        _Used(f"the CA in {access.ca_file}", certificate, cure)
        for certificate in _authorities(_read(access.ca_file), [each.certificate for each in used])
    ]
    now = datetime.now(UTC)
    if faults := [fault for each in used if (fault := _fault(each, now))]:
        yield from faults
    elif used:
        first = min(used, key=lambda each: each.certificate.not_valid_after_utc)
        text = f"the first to expire is {first.what}, on "
        yield Finding(Grade.OK, "certificate", text + _day(first.certificate.not_valid_after_utc))


def _read(path: str) -> list[x509.Certificate]:
    """Other checks report a file that cannot be loaded."""
    with contextlib.suppress(OSError, ValueError, x509.InvalidVersion):
        return x509.load_pem_x509_certificates(Path(os.path.expanduser(path)).read_bytes())
    return []


def _presented(broker: Broker, access: Access) -> x509.Certificate | None:
    """It is not verified, since an expired one must be read too. Nothing is sent to the broker."""
    with contextlib.suppress(OSError, ValueError, FatalError, x509.InvalidVersion):
        context = access.context()
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        with (
            socket.create_connection(broker.address, _HANDSHAKE_SECONDS) as plain,
            context.wrap_socket(plain, server_hostname=broker.address.host) as secure,
        ):
            return x509.load_der_x509_certificate(secure.getpeercert(binary_form=True) or b"")
    return None


def _authorities(
    trusted: list[x509.Certificate], issued: list[x509.Certificate]
) -> list[x509.Certificate]:
    """Those that matter. A file may also have unrelated CAs, and a renewed CA's old certificate."""
    latest = {ca.subject: ca for ca in sorted(trusted, key=lambda ca: ca.not_valid_after_utc)}
    if len(latest) == 1:
        return list(latest.values())
    names = list(dict.fromkeys(certificate.issuer for certificate in issued))
    # The list grows as it is walked, up to each root.
    for name in names:
        if name in latest and latest[name].issuer not in names:
            names.append(latest[name].issuer)
    return [latest[name] for name in names if name in latest]


def _fault(used: _Used, now: datetime) -> Finding | None:
    start, end = used.certificate.not_valid_before_utc, used.certificate.not_valid_after_utc
    if now < start:
        text = f"{used.what} is not valid until {start:%Y-%m-%d %H:%M} UTC"
        cure = "check the clocks of this machine and of the one that issued it"
        return Finding(Grade.FAIL, "certificate", text, cure)
    if now > end:
        return Finding(Grade.FAIL, "certificate", f"{used.what} expired on {_day(end)}", used.cure)
    if end - now < NOTICE:
        left = counted((end - now).days + 1, "day")
        text = f"{used.what} expires within {left}, on {_day(end)}"
        return Finding(Grade.WARN, "certificate", text, used.cure)
    return None


def _day(moment: datetime) -> str:
    return moment.date().isoformat()
