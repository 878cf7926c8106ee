"""The cluster's CA on the server, and the certificates that it has issued."""

from collections.abc import Collection
from pathlib import Path

from cryptography import x509

from drmon.setup import certificates, files
from drmon.setup.certificates import Identity, Key
from drmon.setup.files import ETC, PUBLIC, ROOT_ONLY, Permissions
from drmon.setup.installer import Actions, Installer
from drmon_bus.errors import FatalError

CA_FILE = ETC / "ca.pem"
#: Only root can read this folder. It has the CA's key and, in a subfolder for each role, every
#: node's key and certificates.
FOLDER = ETC / "ca"
KEY_FILE = FOLDER / "ca.key"
REVOKED_FILE = FOLDER / "revoked.pem"

_NO_KEY = f"the CA's key is not here; copy it to {KEY_FILE} and run this again"


class Authority:
    """The CA. Its key may be absent, because a hand-made CA's key is often kept off the cluster."""

    def __init__(self, trusted: list[x509.Certificate], key: Key | None) -> None:
        self.trusted, self.key = trusted, key
        own = (ca for ca in trusted if key and certificates.has_key(ca, key))
        self._certificate = next(own, None)
        if key and not self._certificate:
            raise FatalError(f"{KEY_FILE} is not the key of {CA_FILE}")

    @classmethod
    def load(cls) -> "Authority":
        """Load the CA with its key, for a command that has to sign."""
        if not CA_FILE.exists():
            raise FatalError("no CA is here; run this on the server, after drmon setup server")
        if not (key := _read_key(KEY_FILE)):
            raise FatalError(f"run this on the server; if this is the server, {_NO_KEY}")
        return cls(_read_certificates(CA_FILE), key)

    @classmethod
    def load_or_create(
        cls, installer: Installer, broker_copy: Path, actions: Actions
    ) -> "Authority":
        """Load or renew the CA. Create one only if neither its key nor a certificate exists."""
        files.make_folder(FOLDER, Permissions(0o700))
        installer.fix_permissions(FOLDER, Permissions(0o700))
        if not CA_FILE.exists() and (content := files.read(broker_copy)):
            installer.put(CA_FILE, content, PUBLIC, actions)
        key, trusted = _read_key(KEY_FILE), _read_certificates(CA_FILE)
        if key:
            installer.fix_permissions(KEY_FILE, ROOT_ONLY)
        elif not trusted:
            key = certificates.new_key()
            installer.put(KEY_FILE, certificates.key_pem(key), ROOT_ONLY)
        if key and (not trusted or _is_renewable(trusted, key)):
            if trusted:
                installer.note("the CA is renewed; make every bundle again, and join with it")
            trusted = [certificates.self_sign(key, trusted[0].subject if trusted else None)]
            installer.put(CA_FILE, certificates.pem(*trusted), PUBLIC, actions)
        elif all(map(certificates.needs_renewal, trusted)):
            installer.note(f"{CA_FILE} {_expiry(trusted[0])}, and cannot be renewed here")
        return cls(trusted, key)

    def ensure_certificate(
        self,
        installer: Installer,
        stem: Path,
        identity: Identity,
        secret: Permissions,
        actions: Actions = (),
    ) -> None:
        """Create or renew STEM.pem and STEM.key. A new certificate keeps the old one's names."""
        pem_file, key_file = stem.with_suffix(".pem"), stem.with_suffix(".key")
        old = next(iter(_read_certificates(pem_file)), None)
        key = _read_key(key_file)
        if key:
            installer.fix_permissions(key_file, secret, actions)
        is_foreign = old and not self._has_signed(old)
        is_admin_file = installer.is_admin_file(pem_file)
        defect = _defect(old, key, identity)
        if is_foreign and not is_admin_file:
            defect = defect or "is of an earlier CA"
        if not defect:
            return
        if is_foreign and is_admin_file:
            installer.note(f"kept {pem_file}, which another CA signed, though it {defect}")
        elif not self.key:
            installer.note(f"{pem_file} {defect}, and {_NO_KEY}")
        else:
            if not key:
                key = certificates.new_key()
                installer.put(key_file, certificates.key_pem(key), secret, actions)
            hosts = dict.fromkeys([*(certificates.hosts_of(old) if old else ()), *identity.hosts])
            wanted = identity._replace(hosts=tuple(hosts)) if identity.hosts else identity
            installer.put(pem_file, certificates.pem(self._sign(wanted, key)), PUBLIC, actions)

    def issue(self, role: str, login: str, identity: Identity) -> tuple[bytes, bytes]:
        """A node's certificate and key. They stay the same until the certificate needs renewal."""
        pem_file, key_file = issued_files(role, login)
        history, key = _read_certificates(pem_file), _read_key(key_file)
        if not key:
            key = certificates.new_key()
            files.write(key_file, certificates.key_pem(key), ROOT_ONLY)
        last = history[0] if history else None
        if not last or _defect(last, key, identity) or not self._has_signed(last):
            # Earlier certificates stay valid, so they are kept for `revoke`.
            history.insert(0, self._sign(identity, key))
            files.write(pem_file, certificates.pem(*history), ROOT_ONLY)
        return certificates.pem(history[0]), certificates.key_pem(key)

    def revoke(self, installer: Installer, issued: Collection[tuple[Path, Path]]) -> None:
        """Put these certificates on the revocation list, and delete their keys."""
        assert self._certificate and self.key
        if not certificates.may_revoke(self._certificate):
            # A CA made with only keyUsage=keyCertSign needs a new certificate to sign a list.
            is_root = certificates.is_signed_by(self._certificate, [self._certificate])
            if not is_root or len(self.trusted) > 1:
                raise FatalError(f"the CA in {CA_FILE} may not sign a revocation list")
            self._certificate = certificates.self_sign(self.key, self._certificate.subject)
            self.trusted = [self._certificate]
            installer.put(CA_FILE, certificates.pem(self._certificate), PUBLIC)
        # Delete the keys first, so that `issue` returns no revoked certificate after a crash.
        for _, key_file in issued:
            key_file.unlink(missing_ok=True)
        before = files.read(REVOKED_FILE)
        serials = certificates.revoked_serials(before, REVOKED_FILE) if before else set()
        serials |= {old.serial_number for file, _ in issued for old in _read_certificates(file)}
        listing = certificates.revocation_list(sorted(serials), self._certificate, self.key)
        files.write(REVOKED_FILE, certificates.pem(listing), ROOT_ONLY)

    def _has_signed(self, certificate: x509.Certificate) -> bool:
        return certificates.is_signed_by(certificate, self.trusted)

    def _sign(self, identity: Identity, key: Key) -> x509.Certificate:
        assert self._certificate and self.key
        return certificates.sign(identity, key, self._certificate, self.key)


def issued_files(role: str, login: str) -> tuple[Path, Path]:
    return FOLDER / role / f"{login}.pem", FOLDER / role / f"{login}.key"


def issued_logins(role: str) -> list[str]:
    return sorted(file.stem for file in (FOLDER / role).glob("*.pem"))


def hosts_in(path: Path) -> list[str]:
    """The names that a certificate serves, without wildcards."""
    found = [host for own in _read_certificates(path)[:1] for host in certificates.hosts_of(own)]
    return [host for host in found if "*" not in host]


def _defect(
    certificate: x509.Certificate | None, key: Key | None, identity: Identity
) -> str | None:
    """Why the certificate must be replaced, or None if it is fine."""
    if not certificate:
        return "is missing"
    if not key or not certificates.has_key(certificate, key):
        return "lacks its key"
    if certificates.needs_renewal(certificate):
        return _expiry(certificate)
    known = {host.lower() for host in certificates.hosts_of(certificate)}
    lacking = [host for host in identity.hosts if host not in known]
    return f"lacks the names {', '.join(lacking)}" if lacking else None


def _expiry(certificate: x509.Certificate) -> str:
    return f"is valid only until {certificate.not_valid_after_utc:%Y-%m-%d}"


def _is_renewable(trusted: list[x509.Certificate], key: Key) -> bool:
    ca, *others = trusted
    is_root = not others and certificates.is_signed_by(ca, [ca])
    return is_root and certificates.has_key(ca, key) and certificates.needs_renewal(ca)


def _read_key(path: Path) -> Key | None:
    return certificates.load_key(content, path) if (content := files.read(path)) else None


def _read_certificates(path: Path) -> list[x509.Certificate]:
    return certificates.load_certificates(content, path) if (content := files.read(path)) else []
