"""Makes and parses keys and X.509 certificates. This module touches no file."""

import contextlib
import ipaddress
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from drmon_bus.errors import FatalError

Key = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey

LIFETIME = timedelta(days=3650)
CA_LIFETIME = 2 * LIFETIME
RENEW_BEFORE = timedelta(days=90)
#: A certificate starts this early, for machines whose clocks are behind.
_SKEW = timedelta(days=1)


class Identity(NamedTuple):
    """A certificate's subject and uses: logging in to the broker, serving `hosts`, or both."""

    common_name: str
    is_login: bool = True
    #: The DNS names and IP addresses of a server's certificate.
    hosts: tuple[str, ...] = ()


def new_key() -> Key:
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: Key) -> bytes:
    form = serialization.PrivateFormat.PKCS8
    return key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption())


def pem(*items: x509.Certificate | x509.CertificateRevocationList) -> bytes:
    return b"".join(item.public_bytes(serialization.Encoding.PEM) for item in items)


def load_key(content: bytes, origin: object) -> Key:
    with contextlib.suppress(ValueError, TypeError, UnsupportedAlgorithm):
        if isinstance(key := serialization.load_pem_private_key(content, None), Key):
            return key
    raise FatalError(f"{origin} must hold an EC or RSA key, in PEM form and with no passphrase")


def load_certificates(content: bytes, origin: object) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(content)
    except ValueError:
        raise FatalError(f"{origin} holds no certificate in PEM form") from None


def hosts_of(certificate: x509.Certificate) -> list[str]:
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return []
    return [str(name.value) for name in names if isinstance(name, x509.DNSName | x509.IPAddress)]


def needs_renewal(certificate: x509.Certificate) -> bool:
    return certificate.not_valid_after_utc < datetime.now(UTC) + RENEW_BEFORE


def has_key(certificate: x509.Certificate, key: Key) -> bool:
    return certificate.public_key() == key.public_key()


def is_signed_by(certificate: x509.Certificate, issuers: Iterable[x509.Certificate]) -> bool:
    for issuer in issuers:
        with contextlib.suppress(ValueError, TypeError, InvalidSignature):
            certificate.verify_directly_issued_by(issuer)
            return True
    return False


def self_sign(key: Key, subject: x509.Name | None = None) -> x509.Certificate:
    """Make a CA certificate. With the same key and subject, earlier signatures stay valid."""
    subject = subject or _name("drmon-ca")
    return (
        _builder(subject, subject, key, CA_LIFETIME)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_usage(is_ca=True), critical=True)
        .sign(key, hashes.SHA256())
    )


def sign(identity: Identity, key: Key, ca: x509.Certificate, ca_key: Key) -> x509.Certificate:
    purposes = [ExtendedKeyUsageOID.CLIENT_AUTH] if identity.is_login else []
    builder = _builder(_name(identity.common_name), ca.subject, key, LIFETIME)
    if identity.hosts:
        purposes.append(ExtendedKeyUsageOID.SERVER_AUTH)
        names = x509.SubjectAlternativeName(map(_host, identity.hosts))
        builder = builder.add_extension(names, critical=False)
    return (
        builder.add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(_usage(is_ca=False), critical=True)
        .add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
        .add_extension(_issuer_id(ca, ca_key), critical=False)
        .sign(ca_key, hashes.SHA256())
    )


def revocation_list(
    serials: Iterable[int], ca: x509.Certificate, ca_key: Key
) -> x509.CertificateRevocationList:
    """Make a list that outlives the CA: OpenSSL refuses every login once a list has expired."""
    start = datetime.now(UTC) - _SKEW
    entries = [x509.RevokedCertificateBuilder(serial, start).build() for serial in serials]
    builder = x509.CertificateRevocationListBuilder(
        ca.subject, start, start + 5 * CA_LIFETIME, revoked_certificates=entries
    )
    builder = builder.add_extension(_issuer_id(ca, ca_key), critical=False)
    return builder.sign(ca_key, hashes.SHA256())


def revoked_serials(content: bytes, origin: object) -> set[int]:
    try:
        return {entry.serial_number for entry in x509.load_pem_x509_crl(content)}
    except ValueError:
        raise FatalError(f"{origin} holds no revocation list in PEM form") from None


def _builder(
    subject: x509.Name, issuer: x509.Name, key: Key, lifetime: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _SKEW)
        .not_valid_after(now + lifetime)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _issuer_id(ca: x509.Certificate, ca_key: Key) -> x509.AuthorityKeyIdentifier:
    """The authority key identifier. Python 3.13 refuses a certificate that has none."""
    try:
        own = ca.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value
    except x509.ExtensionNotFound:
        own = x509.SubjectKeyIdentifier.from_public_key(ca_key.public_key())
    return x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(own)


def _usage(*, is_ca: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=not is_ca,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )


def may_revoke(ca: x509.Certificate) -> bool:
    try:
        return ca.extensions.get_extension_for_class(x509.KeyUsage).value.crl_sign
    except x509.ExtensionNotFound:
        return True


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _host(text: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(text))
    except ValueError:
        return x509.DNSName(text)
