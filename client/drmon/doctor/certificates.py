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

from drmon.doctor.findings import Finding, Grade
from drmon_bus.config.addresses import Broker
from drmon_bus.config.settings import DaemonSettings, ServiceSettings
from drmon_bus.errors import FatalError
from drmon_bus.mqtt.access import Access
from drmon_schemas.units import counted

WARN_BEFORE = timedelta(days=30)
_HANDSHAKE_SECONDS = 10
_SEE_MANUAL = "see docs/admin/install.md#what-setup-writes"


class _CertificateInUse(NamedTuple):
    label: str
    certificate: x509.Certificate
    fix: str


def check_certificates(settings: ServiceSettings, access: Access) -> Iterator[Finding]:
    files = [(access.cert_file, f"renew it; {_SEE_MANUAL}")]
    if isinstance(settings, DaemonSettings):
        files.append((settings.http_cert_file, f"renew it, and restart the daemon; {_SEE_MANUAL}"))
    used = [
        _CertificateInUse(f"an issuer in {path}" if place else path, certificate, fix)
        for path, fix in files
        for place, certificate in enumerate(_read(path))
    ]
    fix = f"renew it, and restart the broker; {_SEE_MANUAL}"
    for broker in access.brokers:
        if broker.tls and (presented := _broker_certificate(broker, access)):
            used.append(_CertificateInUse(f"that of {broker}", presented, fix))
    fix = f"replace the CA's certificate on every machine; {_SEE_MANUAL}"
    used += [
        _CertificateInUse(f"the CA in {access.ca_file}", certificate, fix)
        for certificate in _relevant_cas(_read(access.ca_file), [each.certificate for each in used])
    ]
    now = datetime.now(UTC)
    if faults := [fault for each in used if (fault := _check_dates(each, now))]:
        yield from faults
    elif used:
        first = min(used, key=lambda each: each.certificate.not_valid_after_utc)
        end = first.certificate.not_valid_after_utc.date()
        yield Finding(Grade.OK, "certificate", f"the first to expire is {first.label}, on {end}")


def _read(path: str) -> list[x509.Certificate]:
    """The file's certificates, or none if it cannot be loaded. Other checks report that."""
    with contextlib.suppress(OSError, ValueError, x509.InvalidVersion):
        return x509.load_pem_x509_certificates(Path(os.path.expanduser(path)).read_bytes())
    return []


def _broker_certificate(broker: Broker, access: Access) -> x509.Certificate | None:
    """The broker's certificate, unverified so that an expired one is read too. No data is sent."""
    with contextlib.suppress(OSError, ValueError, FatalError, x509.InvalidVersion):
        context = access.context()
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        with (
            socket.create_connection(broker.address, _HANDSHAKE_SECONDS) as plain,
            context.wrap_socket(plain, server_hostname=broker.address.host) as secure,
        ):
            return x509.load_der_x509_certificate(secure.getpeercert(binary_form=True) or b"")
    return None


def _relevant_cas(
    trusted: list[x509.Certificate], issued: list[x509.Certificate]
) -> list[x509.Certificate]:
    """The CAs in the chains of `issued`. A CA file may also hold unrelated or replaced ones."""
    latest = {ca.subject: ca for ca in sorted(trusted, key=lambda ca: ca.not_valid_after_utc)}
    if len(latest) == 1:
        return list(latest.values())
    names = list(dict.fromkeys(certificate.issuer for certificate in issued))
    # The loop appends each issuer's own issuer, and so follows every chain to its root.
    for name in names:
        if name in latest and latest[name].issuer not in names:
            names.append(latest[name].issuer)
    return [latest[name] for name in names if name in latest]


def _check_dates(used: _CertificateInUse, now: datetime) -> Finding | None:
    start, end = used.certificate.not_valid_before_utc, used.certificate.not_valid_after_utc
    if now < start:
        text = f"{used.label} is not valid until {start:%Y-%m-%d %H:%M} UTC"
        fix = "check the clocks of this machine and of the one that issued it"
        return Finding(Grade.FAIL, "certificate", text, fix)
    if now > end:
        return Finding(Grade.FAIL, "certificate", f"{used.label} expired on {end.date()}", used.fix)
    if end - now < WARN_BEFORE:
        left = counted((end - now).days + 1, "day")
        text = f"{used.label} expires within {left}, on {end.date()}"
        return Finding(Grade.WARN, "certificate", text, used.fix)
    return None
